// The theme, the keys and live updates. A page can be read, and its links followed, without any of this.
"use strict";
const root = document.documentElement;
const one = (selector) => document.querySelector(selector);
const all = (selector, inside = document) => [...inside.querySelectorAll(selector)];
const shown = (selector) => all(selector).filter((element) => element.checkVisibility());

// Storage throws where the browser forbids it, as some do for files.
try {
  root.dataset.theme = localStorage.getItem("sealrun-theme") ?? "";
} catch {}

function switchTheme() {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  try {
    localStorage.setItem("sealrun-theme", root.dataset.theme);
  } catch {}
}

let arrivedAt;

// Opens whatever the address points into, and puts the keyboard there, once for each change of address.
function arrive() {
  if (arrivedAt === location.hash) return;
  arrivedAt = location.hash;
  const target = document.getElementById(location.hash.slice(1));
  if (!target) return;
  for (let fold = target.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  const first = target.matches("tr, .turn, details") && target.querySelector("a, summary");
  if (!first) target.tabIndex = -1;
  (first || target).focus({ preventScroll: true });
  target.scrollIntoView({ block: target.matches("tr, mark span") ? "center" : "start" });
}

function advance(by) {
  const stops = shown(".card > summary, .files summary, .rates th a, .trials th a, .turn .ordinal");
  const side = by > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  stops.filter((stop) => document.activeElement.compareDocumentPosition(stop) & side).at(by > 0 ? 0 : -1)?.focus();
}

// A grid's cells are no tab stops, since there may be thousands.
function moveInGrid(down, across) {
  const cell = document.activeElement.closest(".grid .cell");
  if (!cell) return false;
  cell.closest("table").rows[cell.parentElement.rowIndex + down]?.cells[cell.cellIndex + across]?.querySelector("a")?.focus();
}

function otherTrial(by) {
  const [trial] = shown(".trial");
  const sibling = by > 0 ? trial?.nextElementSibling : trial?.previousElementSibling;
  if (sibling?.matches(".trial")) location.hash = sibling.id;
  else trial?.querySelector(by > 0 ? "[rel=next]" : "[rel=prev]")?.click();
}

// An action returns false to leave the key to the browser.
const actions = {
  j: () => advance(1),
  k: () => advance(-1),
  t: switchTheme,
  "]": () => otherTrial(1),
  "[": () => otherTrial(-1),
  Escape: () => shown(".back")[0]?.click(),
  ArrowUp: () => moveInGrid(-1, 0),
  ArrowDown: () => moveInGrid(1, 0),
  ArrowLeft: () => moveInGrid(0, -1),
  ArrowRight: () => moveInGrid(0, 1),
};

addEventListener("keydown", (event) => {
  // A key can overtake `hashchange`, which would then move the keyboard back.
  arrive();
  // Many keyboards need AltGr for brackets.
  const modified = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  if (!modified && Object.hasOwn(actions, event.key) && actions[event.key]() !== false) event.preventDefault();
});
addEventListener("hashchange", arrive);
one("#theme").addEventListener("click", switchTheme);
one("#theme").hidden = one("#keys").hidden = false;
arrive();

// Names for the elements that hold a reader's state, which stay the same when others are added around them.
function named(selector) {
  const counts = new Map();
  return new Map(all(selector, one("main")).map((element) => {
    const kind = `${element.closest("[id]").id} ${element.tagName} ${element.getAttribute("href")}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    return [`${kind} ${counts.get(kind)}`, element];
  }));
}

function replaceWith(fresh) {
  const stateful = "details, summary, a, .scroll";
  const before = [...named(stateful)].map(([name, element]) => (
    { name, open: element.open, left: element.matches(".scroll") && element.scrollLeft, focused: element === document.activeElement }
  ));
  const top = scrollY;
  for (const id of ["main", "sections"]) one(`#${id}`).replaceChildren(...fresh.getElementById(id).childNodes);
  const after = named(stateful);
  for (const { name, open, left, focused } of before) {
    const element = after.get(name);
    if (element && open !== undefined) element.open = open;
    if (element && left) element.scrollLeft = left;
    if (focused) element?.focus({ preventScroll: true });
  }
  scrollTo(scrollX, top);
  document.title = fresh.title;
  document.body.dataset.stamp = fresh.body.dataset.stamp;
}

// XMLHttpRequest parses the answer itself, so no string is ever turned into markup here.
function poll() {
  if (document.hidden || !getSelection().isCollapsed) return setTimeout(poll, 500);
  const [request, started] = [new XMLHttpRequest(), performance.now()];
  request.open("GET", location.pathname);
  request.responseType = "document";
  request.setRequestHeader("If-None-Match", `"${document.body.dataset.stamp}"`);
  request.onloadend = () => {
    // A viewer that was started again has another token, and refuses this page.
    const isLive = request.status && request.status !== 403;
    const state = isLive ? "live" : "stopped";
    if (one("#live").textContent !== state) one("#live").textContent = state;
    one("#live").className = isLive ? "" : "lost";
    if (request.response?.body.dataset.stamp) replaceWith(request.response);
    // A huge run is asked less often, which leaves the processor to its trials.
    setTimeout(poll, 1000 + 4 * (performance.now() - started));
  };
  request.send();
}
if (document.body.dataset.stamp) poll();
