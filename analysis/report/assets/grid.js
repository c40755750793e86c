// One trial's readout: its text, shaded by a tracked word's rank, and its grid of layers and positions.

const [TOP, NEAR] = [10, 100];
const BOXES_IN_VIEW = 4000;

// The grid of an item's arm. A grid's name leaves out a seed or a sample of 0.
function gridOf(job, item, arm) {
  const data = dataOf(`${job}/readout`);
  if (!data) return undefined;
  data.byArm ??= new Map(data.entries.map((entry) => [`${entry.item}\n${entry.arm}`, entry]));
  const parts = arm.split(/(?=, (?:seed|sample|window) \d+)/);
  return data.byArm.get(`${item}\n${parts.filter((part) => !/^, (seed|sample) 0$/.test(part)).join("")}`);
}

const ranksAt = ({ tracked }, row, column) =>
  tracked.map(([name, , values, isVector]) => {
    const value = values[row][column];
    return { text: `${name} ${isVector ? value : count(value)}`, isTop: !isVector && value <= TOP, isVector };
  });

function describeBox(entry, row, column) {
  const [[position, token], words] = [entry.tokens[column], entry.words[row][column]];
  const ranks = ranksAt(entry, row, column).map(({ text, isVector }) => `${isVector ? "Projection" : "Rank"} of ${text.replace(" ", ": ")}`);
  const top = words.length ? [`Top words: ${words.map(visible).join(", ")}`] : [];
  return [`Layer ${entry.layers[row]}, position ${position} (${visible(token)})`, ...top, ...ranks].join("\n");
}

function drawGrid(entry, columns, chosen) {
  const { tokens, layers, words } = entry;
  const heading = (column) => html("th", { scope: "col" }, html("small", {}, `${tokens[column][0]}`), visible(tokens[column][1]));
  const box = (row, column) => {
    const ranks = ranksAt(entry, row, column).map(({ text, isTop }) => html("small", {}, isTop ? html("mark", {}, text) : text));
    return html("td", { "aria-label": describeBox(entry, row, column) }, words[row][column].slice(0, 1).map(visible), ranks);
  };
  const rows = layers.map((layer, row) =>
    html("tr", row === chosen ? { class: "chosen" } : {}, html("th", { scope: "row" }, `layer ${layer}`), columns.map((column) => box(row, column))),
  );
  const lists = columns.map((column) => html("td", {}, words[chosen][column].map(visible).join("\n")));
  const foot = words[0][0].length > 1 ? html("tfoot", {}, html("tr", {}, html("th", { scope: "row" }, `top at ${layers[chosen]}`), lists)) : [];
  const head = html("thead", {}, html("tr", {}, html("th", {}, html("small", {}, "position"), "token"), columns.map(heading)));
  return html("table", {}, head, html("tbody", {}, rows.reverse()), foot);
}

function drawText({ tokens, layers, generated_from }, concept, goTo) {
  return tokens.flatMap(([position, token], column) => {
    const ranks = concept ? concept[2].map((row) => row[column]) : [];
    const best = Math.min(...ranks);
    const kinds = [position < generated_from && "of-the-prompt", best <= TOP ? "top" : best <= NEAR && "near"];
    const rank = concept ? `\nBest rank of ${concept[0]}: ${count(best)}, at layer ${layers[ranks.indexOf(best)]}` : "";
    const attributes = { class: kinds.filter(Boolean).join(" "), "aria-label": `Position ${position} (${visible(token)})${rank}` };
    const span = html("span", attributes, token.replaceAll("\n", "↵\n"));
    span.onclick = () => goTo(column);
    span.onkeydown = ({ key }) => key === "Enter" && goTo(column);
    return column && position > tokens[column - 1][0] + 1 ? [" … ", span] : [span];
  });
}

// The grid as it is on the page, drawn again as SVG.
function pictureOf(table) {
  const rows = [...table.rows].map((row) =>
    [...row.cells].map((cell) =>
      [...cell.childNodes].flatMap((part) =>
        part.textContent.split("\n").map((text) => ({ text, isTop: Boolean(part.querySelector?.("mark")), weight: cell.matches("th") ? "bold" : "normal" })),
      ),
    ),
  );
  const widths = rows[0].map((_, n) => 12 + Math.max(...rows.flatMap((row) => row[n].map(({ text }) => widthOf(text, "bold 11px")))));
  const parts = [];
  let y = 1;
  for (const row of rows) {
    const height = 5 + 13 * Math.max(...row.map((lines) => lines.length));
    let x = 1;
    row.forEach((lines, n) => {
      parts.push(svg("rect", { x, y, width: widths[n], height, fill: "none", stroke: "#d9dbde" }));
      lines.forEach(({ text, isTop, weight }, line) => {
        if (isTop) parts.push(svg("rect", { x: x + 2, y: y + 3 + 13 * line, width: widths[n] - 4, height: 13, fill: "#ffdf80" }));
        parts.push(svg("text", { x: x + 5, y: y + 13 * (line + 1), "font-weight": weight }, text));
      });
      x += widths[n];
    });
    y += height;
  }
  return svg("svg", { width: Math.ceil(widths.reduce((sum, width) => sum + width, 2)), height: y + 1, "font-size": 11 }, parts);
}

function startReadout(section) {
  if (!dataOf(section.id)) return sayThereIsNothing(section);
  const { entries, total, top, stored_top } = dataOf(section.id);
  const [trial, word, slider] = ["trial", "word", "layer"].map((name) => section.querySelector(`[name=${name}]`));
  const [about, shading, text, paging, grid, saver] = ["dl", ".shading", ".text", ".paging", ".grid", ".save"].map((selector) => section.querySelector(selector));
  const { job } = section.dataset;
  for (const { name } of entries) trial.append(html("option", { value: name }, name));
  const cuts = [
    entries.length < total && `To stay small, the page has the first ${count(entries.length)} of ${count(total)} trials.`,
    top < stored_top && `It has the top ${top} of the ${stored_top} words that are stored.`,
  ];
  const whereTheRestIs = `For the rest, run: jsvc query "FROM readouts WHERE job = '${job}'", and the same of the table ranks.`;
  let drawnText;

  const choose = addView(section, (chosen) => {
    trial.value = chosen.get("trial") ?? entries[0].name;
    const entry = entries[trial.selectedIndex];
    for (const part of [about, shading, text, paging, grid, saver, word.parentNode, slider.parentNode]) part.hidden = !entry;
    if (!entry) return tell(section, `This page has no trial ${chosen.get("trial")}.`, cuts[0], whereTheRestIs);
    const { tokens, layers, tracked, positions } = entry;
    const left = [...cuts, tokens.length < positions && `Of this trial it has the last ${count(tokens.length)} of ${count(positions)} positions.`];
    tell(section, ...left, left.some(Boolean) && whereTheRestIs);

    const ranked = tracked.filter((concept) => !concept[3]);
    const concept = ranked.find(([name]) => name === chosen.get("word")) ?? ranked[0];
    const row = layers.includes(Number(chosen.get("layer"))) ? layers.indexOf(Number(chosen.get("layer"))) : layers.length - 1;
    [slider.max, slider.value, slider.nextElementSibling.value] = [layers.length - 1, row, layers[row]];
    slider.setAttribute("aria-valuetext", layers[row]);
    slider.oninput = () => choose({ layer: `${layers[slider.valueAsNumber]}` });
    slider.parentNode.hidden = entry.words[0][0].length < 2;
    text.hidden = shading.hidden = tokens.length < 2;
    word.parentNode.hidden = text.hidden || ranked.length < 2;

    const width = Math.max(10, Math.floor(BOXES_IN_VIEW / layers.length));
    const last = Math.ceil(tokens.length / width) - 1;
    const page = Math.max(0, Math.min(parseInt(chosen.get("page")) - 1 || 0, last));
    const columns = [...tokens.keys()].slice(page * width, (page + 1) * width);
    const range = `Positions ${tokens[columns[0]][0]}-${tokens[columns.at(-1)][0]}`;
    paging.hidden = !last;
    paging.querySelector("output").value = `${range}, of ${tokens[0][0]}-${tokens.at(-1)[0]}`;
    offer(paging.querySelector(".back"), page > 0, () => choose({ page }));
    offer(paging.querySelector(".on"), page < last, () => choose({ page: page + 2 }));
    grid.replaceChildren(drawGrid(entry, columns, row));
    makeReachable(grid);

    const facts = [["prompt", entry.prompt], ...tracked.map(([name, words]) => [`tracked as ${name}`, words])];
    saver.onclick = () => {
      const key = [section.querySelector(".quiet").textContent, ...facts.map(([name, value]) => `${name}: ${value.slice(0, 2000)}`)];
      save(`${job}-readout-${entries.indexOf(entry) + 1}-${entry.name}-${range}`, `Readout of ${entry.name}`, [pictureOf(grid.firstChild)], [...key, section.dataset.about]);
    };
    if (drawnText === (drawnText = `${entry.name}\n${concept?.[0]}`)) return;
    const options = ranked.map(([name]) => html("option", {}, name));
    word.replaceChildren(...options);
    word.value = concept?.[0];
    about.replaceChildren(...definitions([["item", html("a", { href: linkWith(`${job}/items`, "item", entry.item) }, entry.item)], ...facts]));
    const shades = concept ? ` A token is marked where ${concept[0]} is in the top ${TOP} at some layer, and faintly in the top ${NEAR}.` : "";
    shading.textContent = `The tokens that were read${tokens[0][0] < entry.generated_from ? ", with the prompt's in grey" : ""}.${shades} Choose one to see its column.`;
    text.replaceChildren(html("div", {}, drawText(entry, concept, (column) => {
      choose({ page: Math.floor(column / width) + 1 });
      grid.querySelector("tbody tr").cells[(column % width) + 1].focus();
    })));
    makeReachable(text);
  });
  trial.oninput = () => choose({ trial: trial.value, page: "" });
  word.oninput = () => choose({ word: word.value });
}

document.querySelectorAll(".readout").forEach(startReadout);
