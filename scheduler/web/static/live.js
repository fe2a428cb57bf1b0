// Keeps a page current by fetching it again and changing only what differs, so that focus, typed text, scroll,
// selection and opened details stay. A hidden tab asks for nothing. Every page also works without this file.

const FIELDS = "input:not([type=hidden]), textarea, select, [data-keep]";
const SETTLING_MS = 1200;
let timer;
let shown = "";

function sameNode(node, fresh) {
  return node.nodeName === fresh.nodeName && (node.id || "") === (fresh.id || "");
}

function patchAttributes(node, fresh) {
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
}

function patch(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    return;
  }
  if (node.matches(FIELDS) || node.isEqualNode(fresh)) return;
  patchAttributes(node, fresh);
  const ids = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...node.children]) if (child.id && !ids.has(child.id)) child.remove();
  let cursor = node.firstChild;
  for (const wanted of [...fresh.childNodes]) {
    // An element with an id is never moved, as it would lose the focus. The nodes before it are removed instead.
    const kept = wanted.id && document.getElementById(wanted.id);
    while (kept && kept.parentNode === node && cursor && cursor !== kept) cursor = drop(cursor);
    if (cursor && sameNode(cursor, wanted)) {
      patch(cursor, wanted);
      cursor = cursor.nextSibling;
    } else {
      node.insertBefore(wanted, cursor);
    }
  }
  while (cursor) cursor = drop(cursor);
}

function drop(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function show(html) {
  if (html === shown) return;
  shown = html;
  const fresh = new DOMParser().parseFromString(html, "text/html");
  document.title = fresh.title;
  const before = buttonPlaces();
  patch(document.querySelector("main"), fresh.querySelector("main"));
  // A button that has just come under the finger may not be the one that the owner was about to press.
  for (const [button, top] of buttonPlaces()) {
    if (Math.abs(before.get(button) - top) < 4) continue;
    button.animate({ pointerEvents: ["none", "none"], opacity: [0.45, 0.45] }, SETTLING_MS);
  }
}

function buttonPlaces() {
  const buttons = [...document.querySelectorAll("main form[method=post] button")];
  return new Map(buttons.map((button) => [button, button.getBoundingClientRect().top]));
}

async function refresh() {
  const began = performance.now();
  let current = false;
  try {
    const answer = await fetch(location.href, { headers: { "x-refresh": "1" }, signal: AbortSignal.timeout(15000) });
    if (answer.redirected || answer.status === 401) return location.reload();
    current = answer.ok;
    if (current) show(await answer.text());
  } catch {
    // The daemon does not answer. The notice below says so, and the next refresh tries again.
  }
  document.getElementById("offline").hidden = current;
  // A page that is slow to render is refreshed less often.
  scheduleRefresh(Math.min(10 * (performance.now() - began), 15000));
}

function scheduleRefresh(atLeast = 0) {
  clearTimeout(timer);
  const seconds = Number(document.querySelector("main").dataset.refresh);
  if (seconds && !document.hidden) timer = setTimeout(refresh, Math.max(seconds * 1000, atLeast));
}

document.addEventListener("visibilitychange", () => {
  clearTimeout(timer);
  if (!document.hidden && Number(document.querySelector("main").dataset.refresh)) refresh();
});

document.addEventListener("click", (event) => {
  // The second click of a double click is ignored, and so is a click on a button that is still settling.
  const button = event.target.closest("button");
  if (button && (event.detail > 1 || (event.detail && button.getAnimations().length))) event.preventDefault();
});

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.target.matches("textarea")) {
    // Only a marked button is pressed this way, so a reason to deny can never approve.
    event.target.form.querySelector("[data-sends-text]")?.click();
  }
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches(FIELDS)) {
    event.preventDefault();
    search.focus();
  }
});

scheduleRefresh();
