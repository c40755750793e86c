// What the other scripts build the page from. Users' and models' text enters it only as text nodes.
"use strict";

const maker = (space) => (tag, attributes, ...children) => {
  const node = document.createElementNS(space, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) node.append(child);
  return node;
};
const html = maker("http://www.w3.org/1999/xhtml");
const svg = maker("http://www.w3.org/2000/svg");
const count = (number) => number.toLocaleString("en");
const definitions = (pairs) => pairs.flatMap(([name, text]) => [html("dt", {}, name), html("dd", {}, text)]);

const parsed = new Map();
function dataOf(id) {
  if (!parsed.has(id)) parsed.set(id, JSON.parse(document.getElementById(`${id}/data`)?.textContent ?? "null"));
  return parsed.get(id);
}

// A token as it can be told from every other. A space inside a phrase stays a space.
function visible(token) {
  const signs = { " ": "␣", "\n": "↵", "\t": "⇥" };
  const spelt = (letter) => signs[letter] ?? `\\u${letter.codePointAt(0).toString(16).padStart(4, "0")}`;
  return token.replace(/(?<!\S) | (?!\S)|[^\S ]|[\p{Cc}\p{Cf}]/gu, spelt) || "∅";
}

function tell(section, ...sentences) {
  const note = section.querySelector(".rest");
  note.textContent = sentences.filter(Boolean).join(" ");
  note.hidden = !note.textContent;
}

function sayThereIsNothing(section) {
  for (const part of section.querySelectorAll(":scope > :not(h2, .rest)")) part.hidden = true;
  tell(section, "There is no item with results to show.");
}

// A button that is really disabled would drop the keyboard's focus.
function offer(button, isOffered, action) {
  button.setAttribute("aria-disabled", !isOffered);
  button.onclick = isOffered ? action : null;
}

const closedOnScreen = [];
addEventListener("beforeprint", () => {
  closedOnScreen.push(...document.querySelectorAll("details.printed:not([open])"));
  for (const part of closedOnScreen) part.open = true;
});
addEventListener("afterprint", () => closedOnScreen.splice(0).forEach((part) => (part.open = false)));
