// Saves a figure as one SVG that can be read alone: its title, its panels, its caption, and what its jobs did.

const FONT = "Helvetica, Arial, sans-serif";
const ruler = document.createElement("canvas").getContext("2d");

function widthOf(text, font) {
  ruler.font = `${font} ${FONT}`;
  return ruler.measureText(text).width;
}

function wrapped(text, font, width) {
  const lines = [""];
  for (const word of text.match(/\S{1,60}\s*/gu) ?? []) {
    if (lines.at(-1) && widthOf(lines.at(-1) + word, font) > width) lines.push("");
    lines[lines.length - 1] += word.replace(/\s+/g, " ");
  }
  return lines;
}

function save(name, title, panels, paragraphs) {
  const [margin, across] = [14, Math.min(panels.length, 3)];
  const size = (panel, side) => Number(panel.getAttribute(side));
  const column = Math.max(...panels.map((panel) => size(panel, "width"))) + margin;
  const width = Math.max(across * column + margin, 480);
  const parts = [];
  let y = margin;

  function write(text, points, weight) {
    for (const line of wrapped(text, `${weight} ${points}px`, width - 3 * margin)) {
      parts.push(svg("text", { x: margin, y: (y += 1.3 * points), "font-size": points, "font-weight": weight, fill: "#222222" }, line));
    }
    y += 10;
  }
  write(title, 15, "bold");
  for (let first = 0; first < panels.length; first += across) {
    const row = panels.slice(first, first + across);
    row.forEach((panel, n) => parts.push(svg("g", { transform: `translate(${margin + n * column} ${y})` }, panel)));
    y += Math.max(...row.map((panel) => size(panel, "height"))) + 6;
  }
  for (const text of paragraphs) write(text, 11, "normal");

  const [height, paper] = [Math.ceil(y), svg("rect", { width: "100%", height: "100%", fill: "#fff" })];
  const root = svg("svg", { width, height, viewBox: `0 0 ${width} ${height}`, "font-family": FONT }, svg("title", {}, title), paper, parts);
  // XML has no place for these, even escaped.
  const text = new XMLSerializer().serializeToString(root).replace(/[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]/g, "\ufffd");
  const download = `${name.replace(/[^\p{L}\p{N}_+]+/gu, "-").slice(0, 200)}.svg`;
  html("a", { href: URL.createObjectURL(new Blob([text], { type: "image/svg+xml" })), download }).click();
}

for (const figure of document.querySelectorAll(".chart")) {
  figure.querySelector(".save").onclick = () => {
    const panels = [...figure.querySelectorAll("svg")].map((panel) => panel.cloneNode(true));
    for (const point of panels.flatMap((panel) => [...panel.querySelectorAll("[aria-label]")])) {
      point.removeAttribute("tabindex");
      point.append(svg("title", {}, point.getAttribute("aria-label")));
    }
    const caption = [...figure.querySelectorAll(".says")].map((line) => line.textContent);
    save(figure.id.replace("/figure/", "-"), figure.querySelector("a").textContent, panels, [...caption, figure.dataset.about]);
  };
}
