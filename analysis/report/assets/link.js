// The address holds all that the reader has chosen, as `#place?job.control=value`. Controls and data are both drawn from
// it, and the browser is told to restore no control, so the two agree after Back, a reload or a pasted link.

let choices = new URLSearchParams();
const views = [];

function parseLink(hash) {
  const [place, ...query] = hash.slice(1).split("?");
  return [new URLSearchParams(`place=${place.replaceAll("+", "%2B")}`).get("place"), new URLSearchParams(query.join("?"))];
}

const linkTo = (place, chosen) => `#${place}${`${chosen}` && `?${chosen}`}`;

// A section's choices are those named after it: `demo.items.find` is the `find` of `demo/items`.
const prefixOf = (place) => `${place.replace("/", ".")}.`;
const linkWith = (place, name, value) => linkTo(place, new URLSearchParams({ [prefixOf(place) + name]: value }));

// Has `draw(chosen)` called whenever a section's choices change. Returns the function that changes them.
function addView(section, draw) {
  const prefix = prefixOf(section.id);
  let drawn;
  views.push((always) => {
    const own = [...choices].filter(([name]) => name.startsWith(prefix)).map(([name, value]) => [name.slice(prefix.length), value]);
    if (drawn !== (drawn = JSON.stringify(own)) || always) draw(new Map(own));
  });
  return (changes) => {
    for (const [name, value] of Object.entries(changes)) value ? choices.set(prefix + name, value) : choices.delete(prefix + name);
    views.forEach((view) => view());
    history.replaceState(null, "", linkTo(section.id, choices));
  };
}

function followLink({ scroll, always }) {
  let place;
  [place, choices] = parseLink(location.hash);
  views.forEach((view) => view(always));
  const target = scroll && document.getElementById(place);
  if (!target) return;
  target.tabIndex = -1;
  target.focus({ preventScroll: true });
  target.scrollIntoView();
}

// A link within the page keeps the reader's choices, but for those of a section in which it makes its own.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const [place, own] = parseLink(link.getAttribute("href"));
  const kept = [...choices].filter(([name]) => !`${own}` || !name.startsWith(prefixOf(place)));
  history.pushState(null, "", linkTo(place, new URLSearchParams([...kept, ...own])));
  followLink({ scroll: true });
});

addEventListener("DOMContentLoaded", () => followLink({ scroll: performance.getEntriesByType("navigation")[0]?.type !== "back_forward" }));
addEventListener("pageshow", (event) => event.persisted && followLink({ always: true }));
addEventListener("hashchange", () => followLink({ scroll: true }));
