// The item browser: each item's prompts and arms, with a search, an order, and filters by right and wrong.

const ITEMS_ON_A_PAGE = 10;
const ARMS_IN_VIEW = 4;
const GRADES = ["right", "wrong", "mixed"];

const textOf = (arm) => arm.slice(5).join("");
const promptsOf = ({ prompts = {}, fields }) => Object.entries(prompts).map(([form, text]) => [form, typeof text === "number" ? fields[text][1] : text]);

function gradeOf(entry, cell) {
  const grades = new Set(entry.arms.filter((arm) => arm[0] === cell).map((arm) => arm[2]));
  return grades.size > 1 ? "mixed" : grades.has(1) ? "right" : grades.has(0) ? "wrong" : "";
}

function showArm(entry, n, { kind, job }, baselines) {
  const [cell, label, correct, cut, token, before, word, after] = entry.arms[n];
  const grade = correct === null ? "" : correct ? "right" : "wrong";
  const baseline = baselines[cell];
  const isAlike = baseline !== cell && entry.arms.some((arm) => arm[0] === baseline && textOf(arm) === before);
  const parting = token ? `differs from ${baseline} at token ${token}` : isAlike && `the same text as ${baseline}`;
  const facts = [grade, cut && "cut off at the token limit", kind === "generate" && parting].filter(Boolean).join(" · ");
  const middle = (word) => (token ? html("mark", {}, word ? visible(word) : "[ends here]") : visible(word));
  const text = word === undefined ? [before || (kind === "generate" ? html("i", {}, "[no text]") : "")] : [before, middle(word), after];
  const notes = (entry.notes?.[n] ?? []).map((note) => html("small", {}, note));
  const grid = gridOf(job, entry.name, cell + label);
  const link = grid ? html("a", { href: linkWith(`${job}/readout`, "trial", grid.name) }, "Its readout") : [];
  return html("div", { class: `arm ${grade}` }, html("b", {}, cell + label), html("small", {}, facts), html("p", {}, text), notes, link);
}

function showItem(entry, section, baselines, effect) {
  const { name, fields, arms, words = {} } = entry;
  const prompts = promptsOf(entry);
  const given = [...prompts.map(([form, text]) => [prompts.length > 1 ? `prompt in ${form}` : "prompt", text]), ...Object.entries(words)];
  const isNews = ([, text, isUsed]) => isUsed && !given.some(([, shown]) => shown.trim() === text.trim() || (text.length > 20 && shown.includes(text)));
  const cells = [...new Set(arms.map((arm) => arm[0]))].flatMap((cell) => {
    const own = arms.flatMap((arm, n) => (arm[0] === cell ? [showArm(entry, n, section.dataset, baselines)] : []));
    if (own.length <= ARMS_IN_VIEW) return own;
    const grades = arms.filter((arm) => arm[0] === cell && arm[2] !== null);
    const right = grades.length ? `, ${grades.filter((arm) => arm[2]).length} right` : "";
    return html("details", {}, html("summary", {}, html("b", {}, cell), `: ${own.length} trials${right}`), html("div", { class: "arms" }, own));
  });
  return html(
    "article",
    {},
    html("h3", {}, html("a", { href: linkWith(section.id, "item", name) }, name)),
    html("dl", {}, definitions([...given, ...fields.filter(isNews), ...effect])),
    html("div", { class: "arms" }, cells),
    html("details", {}, html("summary", {}, "All its fields"), html("dl", {}, definitions(fields))),
  );
}

function startBrowser(section) {
  if (!dataOf(section.id)) return sayThereIsNothing(section);
  const { entries, total, graded, orders, baselines } = dataOf(section.id);
  const [search, order, filterBox, back, on, all, shown, list] = ["input", "select", ".filters", ".back", ".on", ".all", "output", ".entries"].map(
    (selector) => section.querySelector(selector),
  );
  const filters = graded.map((cell) =>
    html("select", { name: `in-${cell}`, autocomplete: "off", "data-cell": cell }, html("option", { value: "" }, "any"), GRADES.map((grade) => html("option", {}, grade))),
  );
  filterBox.querySelector("p").append(...filters.map((filter) => html("label", {}, `${filter.dataset.cell} `, filter)));
  const sortings = orders
    .flatMap((name, at) => [{ name: `largest ${name}`, at, sign: -1 }, { name: `smallest ${name}`, at, sign: 1 }])
    .filter(({ at }) => entries.some(({ effects }) => effects[at] !== null));
  [filterBox.hidden, filterBox.open, order.parentNode.hidden] = [!graded.length, graded.length <= 6, !sortings.length];
  order.append(...sortings.map(({ name }) => html("option", { value: name }, name)));
  const controls = [search, order, ...filters];
  const searched = (entry) => [entry.name, ...entry.fields.map((field) => field[1]), ...promptsOf(entry).map((prompt) => prompt[1]), ...entry.arms.map(textOf)];

  const choose = addView(section, (chosen) => {
    for (const control of controls) {
      const value = chosen.get(control.name) ?? "";
      if (control.value !== value) control.value = value;
      if (control.selectedIndex < 0) control.selectedIndex = 0;
    }
    filterBox.open ||= filters.some((filter) => filter.value);
    const [wanted, only, sorting] = [search.value.toLowerCase(), chosen.get("item"), sortings[order.selectedIndex - 1]];
    const found = entries.filter(
      (entry) =>
        (!only || entry.name === only) &&
        filters.every((filter) => !filter.value || filter.value === gradeOf(entry, filter.dataset.cell)) &&
        (!wanted || searched(entry).some((text) => text.toLowerCase().includes(wanted))),
    );
    const place = ({ effects }) => (effects[sorting.at] === null ? Number.MAX_VALUE : sorting.sign * Math.abs(effects[sorting.at]));
    if (sorting) found.sort((one, other) => place(one) - place(other));
    const last = Math.max(0, Math.ceil(found.length / ITEMS_ON_A_PAGE) - 1);
    const page = Math.max(0, Math.min(parseInt(chosen.get("page")) - 1 || 0, last));
    const onThePage = found.slice(page * ITEMS_ON_A_PAGE, (page + 1) * ITEMS_ON_A_PAGE);
    const effect = ({ effects }) => (sorting ? [[`its ${orders[sorting.at]}`, `${effects[sorting.at] ?? "no value"}`]] : []);
    list.replaceChildren(...onThePage.map((entry) => showItem(entry, section, baselines, effect(entry))));

    const range = `${page * ITEMS_ON_A_PAGE + 1}-${page * ITEMS_ON_A_PAGE + onThePage.length} of ${count(found.length)}`;
    shown.value = only ? (found.length ? `Only the item ${only}.` : `This page has no item ${only}.`) : found.length ? range : "No item matches.";
    if (sorting && found.length) shown.value += ", by size whatever the sign; of a sweep's windows, the largest counts";
    offer(back, page > 0, () => choose({ page }));
    offer(on, page < last, () => choose({ page: page + 2 }));
    offer(all, found.length < entries.length, () => choose({ ...Object.fromEntries([search, ...filters].map(({ name }) => [name, ""])), item: "", page: "" }));
  });
  for (const control of controls) control.oninput = () => choose({ [control.name]: control.value, item: "", page: "" });

  const table = { generate: "generations", score: "scores", read: "readouts" }[section.dataset.kind];
  if (entries.length < total) {
    tell(
      section,
      `To stay small, the page has the first ${count(entries.length)} of ${count(total)} items, and searches and sorts only those.`,
      `The results above rest on all. For the rest, run: jsvc query "FROM ${table} WHERE job = '${section.dataset.job}'"`,
    );
  }
}

document.querySelectorAll(".browser").forEach(startBrowser);
