// What every view is built from. Strings enter the page only through el(), as text nodes.

const TIMEOUT_MS = 30_000; // a dead port-forward may hang, and not refuse
const MOST_BREAKS = 100;
const KEPT = { chars: 280, lines: 4 }; // at each end of a folded text

export const $ = (id) => document.getElementById(id);

export function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

export function button(className, label, onclick) {
  return Object.assign(el("button", className, label), { onclick });
}

export const duration = (secs) => (secs < 1 ? `${Math.round(secs * 1000) || "<1"} ms` : `${secs.toFixed(2)} s`);
export const clock = (at) => new Date(at * 1000).toLocaleTimeString([], { hourCycle: "h23" });
export const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
export const dotted = (parts) => parts.filter(Boolean).join("  ·  ");
export const none = (text = "none") => el("span", "none", text);

// The error has a `status` if the proxy answered.
export async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response;
}

// For the proxy's own sentences, which set names in backticks.
export const prose = (text) => text.split("`").map((part, at) => (at % 2 ? el("code", "", part) : part));

export function section(title, beside, ...content) {
  return el("section", "", el("div", "heading", el("h3", "", title), beside), content);
}

export function table(kind, headings, rows) {
  const head = el("tr", "", headings.map((heading) => el("th", "", heading)));
  const line = ([name, ...cells]) =>
    el("tr", "", el("th", "", name), cells.map((cell) => el("td", "", el("div", "text", cell))));
  return el("table", `sides ${kind}`, el("thead", "", head), el("tbody", "", rows.map(line)));
}

// The content is built when it is first opened, since it may be large.
export function fold(summary, build) {
  const details = el("details", "", el("summary", "", summary));
  details.addEventListener("toggle", () => details.append(...[build()].flat().filter(Boolean)), { once: true });
  return details;
}

// Offers a line break before each match, so that markers and paths do not break mid-word.
export function breakable(text, before) {
  const parts = text.split(before, MOST_BREAKS + 1);
  return parts.length > MOST_BREAKS ? [text] : parts.flatMap((part) => [el("wbr"), part]);
}

// A long text keeps its two ends, where repairs are, and a button stands for its middle.
export function folded(text) {
  const head = text.slice(0, KEPT.chars).split("\n").slice(0, KEPT.lines).join("\n").replace(/[\ud800-\udbff]$/, "");
  const tail = text.slice(-KEPT.chars).split("\n").slice(-KEPT.lines).join("\n").replace(/^[\udc00-\udfff]/, "");
  const middle = text.slice(head.length, Math.max(text.length - tail.length, 0));
  if (middle.length < KEPT.chars && middle.split("\n").length <= 2 * KEPT.lines) return breakable(text, /(?=<)/);
  const rest = Object.assign(el("span", "", middle), { hidden: true });
  const toggle = button("more", "", () => {
    rest.hidden = !rest.hidden;
    describe();
  });
  const describe = () => {
    toggle.dataset.label = rest.hidden ? `Show ${count(middle.length, "more character")}` : "Fold";
    toggle.setAttribute("aria-label", toggle.dataset.label);
    toggle.setAttribute("aria-expanded", !rest.hidden);
  };
  describe();
  return [head, toggle, rest, tail];
}
