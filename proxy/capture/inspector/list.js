// The list of requests and its filters. While the reader is in the list, new requests wait behind a button.

import { $, clock, dotted, duration, el } from "./parts.js";
import { badges, PROBLEMS, status } from "./problems.js";

const repairsOf = (request) => Object.keys(request.repairs);
const GROUPS = {
  "": ["All requests", () => true],
  problem: ["Any problem", (request) => request.problems.length > 0],
  ...Object.fromEntries(
    Object.entries(PROBLEMS).map(([name, { label }]) => [name, [label, (request) => request.problems.includes(name)]]),
  ),
  rescued: ["Rescued", (request) => request.outcome === "rescued"],
  wrong: ["Still wrong", (request) => request.outcome === "wrong"],
  repaired: ["Any repair", (request) => repairsOf(request).length > 0],
  clean: ["No repair", (request) => repairsOf(request).length === 0],
};

let latest = []; // as the proxy last listed them
let listed = []; // those that the list is drawn from
let rows = new Map(); // by id; a row is kept, so that a click or the focus on it survives a poll
let marked = { selected: null, addressOf: (id) => `#${id}` };

export const visible = () => listed.filter(matches);
const searched = () => $("search").value.trim();

// The newest with exactly that id, whatever else it is a part of and whichever filter is chosen.
export const named = () =>
  latest.find((request) => request.request_id === searched()) ?? latest.find((request) => request.ids.includes(searched()));

export function setRequests(requests, isNewRun) {
  latest = requests;
  const list = $("list");
  const isInUse = list.scrollTop > 0 || list.matches(":hover") || list.querySelector(":focus-visible");
  if (isNewRun || !isInUse || !visible().length) listed = latest;
  render();
}

export function catchUp() {
  listed = latest;
  render();
  $("list").scrollTop = 0;
}

export function setSelected(selected, addressOf) {
  const isNew = selected !== marked.selected;
  marked = { selected, addressOf };
  render();
  if (isNew) rows.get(selected)?.scrollIntoView({ block: "nearest" });
}

export function setFilter(search, group) {
  if (search === $("search").value && group === $("repair").value) return;
  $("search").value = search;
  renderChoices(group);
  catchUp();
}

export const focusRow = () => $("list").querySelector('[tabindex="0"]')?.focus();

function matches(request) {
  const choice = $("repair").value;
  if (!(Object.hasOwn(GROUPS, choice) ? GROUPS[choice][1](request) : Object.hasOwn(request.repairs, choice))) return false;
  const { ids, words, api, status: code, error, outcome, problems } = request;
  const labels = problems.map((name) => PROBLEMS[name]?.label);
  const texts = [...ids, ...words, api, String(code ?? ""), error?.code, error?.message, outcome, ...labels, ...repairsOf(request)];
  const wanted = searched().toLowerCase();
  return texts.some((text) => text?.toLowerCase().includes(wanted));
}

function row(request) {
  const fixers = new Set(repairsOf(request).map((name) => name.split(".")[0]));
  const chips = [...badges(request), ...[...fixers].map((name) => el("span", "chip repair", name))];
  return el(
    "a",
    "row",
    el("div", "", el("span", "id", request.request_id), status(request)),
    el("div", "quiet", dotted([clock(request.received_at), request.api, duration(request.duration_secs), request.outcome])),
    request.error && el("div", "why", request.error.message),
    chips.length > 0 && el("div", "chips", chips),
  );
}

function render() {
  renderChoices($("repair").value);
  const shown = visible();
  const list = $("list");
  rows = new Map(shown.map((request) => [request.id, rows.get(request.id) ?? row(request)]));
  const kept = new Set(rows.values());
  [...list.children].filter((child) => !kept.has(child)).forEach((child) => child.remove());
  // One row is the list's only tab stop, so that Tab leads on to the detail.
  const tabStop = rows.has(marked.selected) ? marked.selected : shown[0]?.id;
  [...rows].forEach(([id, link], at) => {
    if (list.children[at] !== link) list.insertBefore(link, list.children[at] ?? null);
    Object.assign(link, { href: marked.addressOf(id), tabIndex: id === tabStop ? 0 : -1, ariaCurrent: id === marked.selected ? "true" : null });
  });
  if (listed.length && !shown.length) list.append(el("p", "empty", "No request matches."));

  const known = new Set(listed.map((request) => request.id));
  const waiting = latest.filter((request) => !known.has(request.id) && matches(request)).length;
  $("newer").hidden = !waiting;
  $("newer").textContent = `↑ ${waiting} new`;
  const tally = (group) => listed.filter(GROUPS[group][1]).length;
  $("count").textContent = dotted([`${shown.length} of ${listed.length}`, `${tally("problem")} with problems`, `${tally("rescued")} rescued`]);
}

function renderChoices(chosen) {
  const select = $("repair");
  const repairs = [...new Set([...latest.flatMap(repairsOf), chosen])].filter((name) => !Object.hasOwn(GROUPS, name));
  const values = [...Object.keys(GROUPS), ...repairs.sort()];
  const isSame = values.length === select.length && values.every((value, at) => select[at].value === value);
  const label = (value) => (Object.hasOwn(GROUPS, value) ? GROUPS[value][0] : value);
  if (!isSame) select.replaceChildren(...values.map((value) => Object.assign(el("option", "", label(value)), { value })));
  if (select.value !== chosen) select.value = chosen;
}
