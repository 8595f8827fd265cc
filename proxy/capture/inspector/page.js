// The list of requests, its filters, and the settings. The address holds the view: #12 or #settings.

import { clock, duration, el, renderDetail, status } from "./detail.js";

const POLL_MS = 1500;
const $ = (id) => document.getElementById(id);
const GROUPS = {
  "All requests": () => true,
  "Any repair": (request) => repairsOf(request).length > 0,
  "No repair": (request) => repairsOf(request).length === 0,
  Errors: (request) => request.error || request.status >= 400,
};

let requests = [];
let listed = null; // the last answer, to leave the page alone while nothing changes
let selected = null;

const repairsOf = (request) => Object.keys(request.repairs);

async function get(path) {
  const response = await fetch(path);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function visible() {
  const wanted = $("search").value.trim().toLowerCase();
  const choice = $("repair").value;
  return requests
    .filter(GROUPS[choice] ?? ((request) => choice in request.repairs))
    .filter((request) => [request.request_id, ...repairsOf(request)].some((text) => text.toLowerCase().includes(wanted)));
}

function row(request) {
  const fixers = new Set(repairsOf(request).map((name) => name.split(".")[0]));
  const link = el(
    "a",
    "row",
    el("div", "", el("span", "id", request.request_id), status(request)),
    el("div", "quiet", [clock(request.received_at), request.api, duration(request.duration_secs)].join("  ·  ")),
    fixers.size > 0 && el("div", "chips", [...fixers].map((name) => el("span", "chip repair", name))),
  );
  link.href = `#${request.number}`;
  if (request.number === selected) link.setAttribute("aria-current", "true");
  return link;
}

function renderList() {
  const shown = visible();
  const focused = document.activeElement.closest(".row")?.hash;
  $("list").replaceChildren(...shown.map(row));
  if (requests.length && !shown.length) $("list").append(el("p", "empty", "No request matches."));
  [...$("list").children].find((link) => focused && link.hash === focused)?.focus({ preventScroll: true });
  const repaired = requests.filter(GROUPS["Any repair"]).length;
  $("count").textContent = `${shown.length} of ${requests.length} shown  ·  ${repaired} with repairs`;
}

function renderChoices() {
  const chosen = $("repair").value || "All requests";
  const seen = [...new Set([...requests.flatMap(repairsOf), chosen])].filter((name) => !(name in GROUPS));
  const names = [...Object.keys(GROUPS), ...seen.sort()];
  if (names.length === $("repair").length && names.every((name, at) => $("repair")[at].value === name)) return;
  $("repair").replaceChildren(...names.map((name) => el("option", "", name)));
  $("repair").value = chosen;
}

async function select(number) {
  selected = number;
  renderList();
  $("list").querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  const content = await get(`api/requests/${number}`).then(
    (request) => renderDetail(request, number),
    (error) => [el("p", "empty", error.message)],
  );
  if (selected !== number) return;
  $("detail").replaceChildren(...content);
  $("detail").scrollTop = 0;
}

function route() {
  const settings = location.hash === "#settings";
  $("settings").hidden = !settings;
  $("requests").hidden = settings;
  $("to-settings").classList.toggle("current", settings);
  $("to-requests").classList.toggle("current", !settings);
  const number = Number(location.hash.slice(1)) || selected || requests[0]?.number;
  if (number && number !== selected) select(number);
}

async function refresh() {
  try {
    const fresh = await get("api/requests");
    if ($("trouble").textContent || listed === null) await renderSettings();
    $("trouble").textContent = "";
    if (JSON.stringify(fresh) === listed) return;
    const [before, now] = [requests, fresh].map((list) => list.find((request) => request.number === selected));
    if (now && now.received_at !== before?.received_at) selected = null; // a new process counts from 1 again
    [requests, listed] = [fresh, JSON.stringify(fresh)];
    renderChoices();
    renderList();
    route();
  } catch {
    $("trouble").textContent = "The proxy does not answer. Is the port-forward still up?";
  }
}

async function renderSettings() {
  const { version, settings } = await get("api/settings");
  $("version").textContent = version;
  const line = ({ flag, value, changed, help }) => {
    const text = [value ?? []].flat().join(", ");
    const shown = text ? el("span", changed ? "added" : "", text) : el("span", "none", "unset");
    return el("tr", "", el("th", "", flag), el("td", "text", shown), el("td", "quiet", help));
  };
  const group = (name) =>
    el("section", "", el("h3", "", name), el("table", "", settings.filter((each) => each.group === name).map(line)));
  $("settings").replaceChildren(
    el("p", "quiet", "Values that differ from the default are green. Keys are hidden."),
    ...[...new Set(settings.map((each) => each.group))].map(group),
  );
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("#search, select")) return;
  const step = { j: 1, k: -1 }[event.key];
  if (event.key === "/") {
    event.preventDefault();
    $("search").focus();
  } else if (step) {
    const shown = visible();
    const next = shown[shown.findIndex((request) => request.number === selected) + step];
    if (next) location.hash = next.number;
  }
}

async function poll() {
  if ($("live").checked && !document.hidden) await refresh();
  setTimeout(poll, POLL_MS);
}

$("detail").append(el("p", "empty", "No requests yet. Each one appears here when it ends."));
$("search").oninput = $("repair").onchange = renderList;
$("live").onchange = () => $("live").checked && refresh();
addEventListener("hashchange", route);
addEventListener("keydown", onKey);
renderChoices();
route();
poll();
