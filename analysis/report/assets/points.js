// Shows a mark's label on hover and on focus. A chart or a grid is one stop for Tab, and the arrow keys move within it.

const POINT = "[data-points] [aria-label]";
const tip = document.getElementById("tip");

function showTip(point) {
  tip.hidden = !point;
  if (!point) return;
  tip.textContent = point.getAttribute("aria-label");
  const [box, room] = [point.getBoundingClientRect(), document.documentElement];
  const left = Math.max(8, Math.min(box.left, room.clientWidth - tip.offsetWidth - 8));
  const fitsBelow = box.bottom + tip.offsetHeight + 8 < room.clientHeight;
  tip.style.left = `${scrollX + left}px`;
  tip.style.top = `${scrollY + (fitsBelow ? box.bottom + 6 : Math.max(0, box.top - tip.offsetHeight - 6))}px`;
}

function makeReachable(chart) {
  chart.querySelectorAll(POINT).forEach((point, n) => point.setAttribute("tabindex", n ? -1 : 0));
}

function neighbour(point, key) {
  if (point.matches("td") && ["ArrowUp", "ArrowDown"].includes(key)) {
    return point.parentNode[key === "ArrowUp" ? "previousElementSibling" : "nextElementSibling"]?.cells[point.cellIndex] ?? point;
  }
  const points = [...point.closest("[data-points]").querySelectorAll(POINT)];
  const at = points.indexOf(point);
  const to = { ArrowLeft: at - 1, ArrowUp: at - 1, ArrowRight: at + 1, ArrowDown: at + 1, Home: 0, End: points.length - 1 }[key];
  return to === undefined ? null : (points[to] ?? point);
}

// A mark is small, so the nearest within a finger's reach will do.
function pointedAt({ target, clientX, clientY }) {
  const distance = (point) => {
    const { left, right, top, bottom } = point.getBoundingClientRect();
    return Math.hypot(Math.max(left - clientX, 0, clientX - right), Math.max(top - clientY, 0, clientY - bottom));
  };
  const near = [...(target.closest(".drawn svg")?.querySelectorAll(POINT) ?? [])].filter((point) => distance(point) < 16);
  return target.closest(POINT) ?? near.sort((one, other) => distance(one) - distance(other))[0];
}

for (const kind of ["pointermove", "pointerdown"]) document.addEventListener(kind, (event) => showTip(pointedAt(event)));
document.addEventListener("focusout", () => showTip(null));
document.addEventListener("focusin", ({ target }) => {
  if (!target.matches(POINT)) return;
  target.closest("[data-points]").querySelector("[tabindex='0']").setAttribute("tabindex", -1);
  target.setAttribute("tabindex", 0);
  showTip(target);
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") showTip(null);
  const next = event.target.matches(POINT) && !event.altKey && !event.metaKey && neighbour(event.target, event.key);
  if (!next) return;
  event.preventDefault();
  next.focus();
  showTip(next);
});
document.querySelectorAll(".chart [data-points]").forEach(makeReachable);
