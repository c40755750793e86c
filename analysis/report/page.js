// Users' and models' text enters the page only as text nodes.
"use strict";

const PAGE = 10;
const FILLS = ["#fbb4ae", "#b3cde3", "#ccebc5", "#decbe4", "#fed9a6", "#ffffcc", "#e5d8bd", "#fddaec"];

const maker = (space) => (tag, attributes, ...children) => {
  const node = document.createElementNS(space, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
};
const html = maker("http://www.w3.org/1999/xhtml");
const svg = maker("http://www.w3.org/2000/svg");
const dataOf = (section) => JSON.parse(section.querySelector("script").textContent);

function offerToSave(button) {
  button.onclick = () => {
    const figure = button.closest("figure");
    const text = new XMLSerializer().serializeToString(figure.querySelector("svg"));
    const name = figure.querySelector("b").textContent.toLowerCase().match(/[a-z0-9]+/g).join("-");
    html("a", { href: URL.createObjectURL(new Blob([text], { type: "image/svg+xml" })), download: `${name}.svg` }).click();
  };
}

function showArm([cell, label, correct, cut, token, before, word, after]) {
  const grade = correct === null ? "" : correct ? "right" : "wrong";
  const notes = [grade, cut && "cut off", token && `differs from token ${token}`].filter(Boolean).join(" · ");
  const text = word === undefined ? [before] : [before, html("mark", {}, word), after];
  return html("div", { class: `arm ${grade}` }, html("b", {}, cell + label), html("small", {}, notes), html("p", {}, ...text));
}

function showItem({ name, fields, arms }) {
  const list = (fields) => html("dl", {}, ...fields.flatMap(([field, value]) => [html("dt", {}, field), html("dd", {}, value)]));
  const [used, rest] = [true, false].map((wanted) => fields.filter((field) => field[2] === wanted));
  const others = rest.length ? [html("details", {}, html("summary", {}, "Fields that no template uses"), list(rest))] : [];
  return html("article", {}, html("h3", {}, name), list(used), html("div", { class: "arms" }, ...arms.map(showArm)), ...others);
}

function gradeOf(entry, cell) {
  const grades = new Set(entry.arms.filter((arm) => arm[0] === cell).map((arm) => arm[2]));
  return grades.size > 1 ? "mixed" : grades.has(true) ? "right" : grades.has(false) ? "wrong" : "";
}

function startBrowser(section) {
  const { entries } = dataOf(section);
  const [search, back, on, count, list] = ["input", ".back", ".on", "output", ".entries"].map((selector) => section.querySelector(selector));
  const filters = [...section.querySelectorAll("select")];
  const textOf = ({ name, fields, arms }) => [name, ...fields.map((pair) => pair[1]), ...arms.map((arm) => arm.slice(5).join(""))];
  let first = 0;

  function show(from) {
    const wanted = search.value.toLowerCase();
    const chosen = entries.filter(
      (entry) =>
        filters.every((filter) => filter.value === "any" || filter.value === gradeOf(entry, filter.dataset.cell)) &&
        (!wanted || textOf(entry).some((text) => text.toLowerCase().includes(wanted))),
    );
    first = from;
    list.replaceChildren(...chosen.slice(first, first + PAGE).map(showItem));
    count.value = chosen.length ? `${first + 1}-${Math.min(first + PAGE, chosen.length)} of ${chosen.length}` : "No item matches.";
    back.disabled = !first;
    on.disabled = first + PAGE >= chosen.length;
  }
  for (const control of [search, ...filters]) control.oninput = () => show(0);
  back.onclick = () => show(first - PAGE);
  on.onclick = () => show(first + PAGE);
  show(0);
}

function drawGrid({ tokens, layers, words }, chosen) {
  const [left, width, height] = [64, 92, 19];
  const visible = (token = "") => JSON.stringify(token.trim() || token.replaceAll(" ", "␣")).slice(1, -1).replaceAll('\\"', '"');
  const text = (column, row, token, more = {}) => {
    const letters = [...visible(token)];
    const x = column < 0 ? 0 : left + column * width + 4;
    return svg("text", { x, y: row * height + 14, ...more }, letters.length > 12 ? `${letters.slice(0, 11).join("")}…` : letters.join(""));
  };
  const box = (column, row, columns, more) => svg("rect", { x: left + column * width, y: row * height, width: columns * width - 1, height: height - 1, ...more });
  const [bold, grey] = [{ "font-weight": "bold" }, { fill: "#666" }];
  const [below, depth] = [layers.length + 3, words[0][0].length];
  const parts = [text(-1, 0, "position", grey), text(-1, 1, "token", grey), text(-1, below, `at ${layers[chosen]}`, bold)];
  layers.forEach((layer, n) => parts.push(text(-1, layers.length + 1 - n, `layer ${layer}`, n === chosen ? bold : grey)));
  tokens.forEach(([position, token], column) => {
    parts.push(text(column, 0, `${position}`, grey), text(column, 1, token, bold));
    const tops = words.map((layer) => layer[column][0] ?? "");
    const held = [...new Set(tops)].filter((word) => tops.indexOf(word) !== tops.lastIndexOf(word));
    tops.forEach((word, n) => {
      const row = layers.length + 1 - n;
      const fill = held.includes(word) ? FILLS[(column + held.indexOf(word)) % FILLS.length] : "#f6f6f6";
      const title = svg("title", {}, words[n][column].map((word) => visible(word)).join(", "));
      parts.push(svg("g", {}, title, box(column, row, 1, { fill }), text(column, row, word)));
    });
    words[chosen][column].forEach((word, n) => parts.push(text(column, below + n, word, n ? grey : {})));
  });
  parts.push(box(0, layers.length + 1 - chosen, tokens.length, { fill: "none", stroke: "#000" }));
  const size = { width: left + tokens.length * width + 1, height: (below + depth) * height };
  return svg("svg", { ...size, "font-family": "Helvetica, Arial, sans-serif", "font-size": 12 }, ...parts);
}

function startGrid(figure) {
  const { entries } = dataOf(figure);
  const [trial, slider, shown, rest, place] = ["select", "input", "output", ".rest", ".wide"].map((selector) => figure.querySelector(selector));
  trial.append(...entries.map(({ name }) => html("option", {}, name)));

  function show() {
    const entry = entries[trial.selectedIndex];
    slider.max = entry.layers.length - 1;
    shown.value = entry.layers[slider.valueAsNumber];
    rest.textContent = entry.positions > entry.tokens.length ? `The last ${entry.tokens.length} of ${entry.positions} positions.` : "";
    place.replaceChildren(drawGrid(entry, slider.valueAsNumber));
  }
  trial.oninput = slider.oninput = show;
  show();
}

document.querySelectorAll(".save").forEach(offerToSave);
document.querySelectorAll(".browser").forEach(startBrowser);
document.querySelectorAll(".grid").forEach(startGrid);
