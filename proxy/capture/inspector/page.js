// Polling, keys and the address. The address holds the view: #ID or #settings, then ?q=TEXT&show=FILTER.

import { LEFT_THE_RING, noteGone, pane, RESTARTED, show, showNothing } from "./detail.js";
import { catchUp, focusRow, named, setFilter, setRequests, setSelected, visible } from "./list.js";
import { $, clock, get } from "./parts.js";
import { refreshSettings } from "./settings.js";

const POLL_MS = 1000;
const ID = /^[0-9a-f]{12}-\d{1,18}$/;
const AWAY = "The proxy does not answer. Is the port-forward still up?";

let run = null; // it changes when the proxy restarts, and each id starts with it
let restartedAt = null;
let isAway = false;

function addressOf(view) {
  const filters = Object.entries({ q: $("search").value, show: $("repair").value }).filter(([, value]) => value);
  return `#${view ?? ""}${filters.length ? `?${new URLSearchParams(filters)}` : ""}`;
}

function go(view) {
  history.replaceState(null, "", addressOf(view));
  route();
}

function route() {
  const [view, query] = location.hash.slice(1).split("?");
  const filters = new URLSearchParams(query);
  setFilter(filters.get("q") ?? "", filters.get("show") ?? "");
  const inSettings = view === "settings";
  if (inSettings && $("settings").hidden) refreshSettings().catch(() => {}); // the next poll reports it
  $("settings").hidden = !inSettings;
  $("requests").hidden = inSettings;
  if (ID.test(view) && view !== pane.id) show(view, addressOf);
  setSelected(pane.id, addressOf);
  Object.assign($("to-settings"), { href: addressOf("settings"), ariaCurrent: inSettings ? "page" : null });
  Object.assign($("to-requests"), { href: addressOf(pane.id), ariaCurrent: inSettings ? null : "page" });
  const first = pane.id ?? visible()[0]?.id;
  if (!inSettings && !ID.test(view) && first) go(first);
}

async function refreshList() {
  const opened = pane.state === "shown" && pane.id; // one that opens meanwhile may be newer than this list
  const response = await get("api/requests");
  const requests = await response.json();
  const [before, now] = [run, response.headers.get("Tokenmend-Run")];
  run = now;
  if (before && before !== now) restartedAt = Date.now() / 1000;
  setRequests(requests, before !== now);
  if (opened === pane.id && !requests.some((request) => request.id === opened)) {
    noteGone(opened.startsWith(run) ? LEFT_THE_RING : RESTARTED);
  }
  if (pane.id === null) route();
}

async function refresh() {
  try {
    const before = run;
    if ($("live").checked || run === null || isAway) await refreshList();
    if (!$("settings").hidden || run !== before) await refreshSettings();
    isAway = false;
  } catch {
    isAway = true;
  }
  const trouble = isAway ? AWAY : restartedAt ? `The proxy restarted; seen at ${clock(restartedAt)}.` : "";
  if ($("trouble").textContent !== trouble) $("trouble").textContent = trouble;
  $("trouble").className = isAway ? "bad" : "";
  if (pane.state === "failed") show(pane.id, addressOf);
}

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, POLL_MS);
}

function move(step) {
  const shown = visible();
  const next = shown[shown.findIndex((request) => request.id === pane.id) + step];
  if (!next) return;
  const isInDetail = $("detail").contains(document.activeElement);
  go(next.id);
  if (isInDetail) $("detail").focus(); // what had the focus is gone
  else focusRow(); // which also keeps new rows out of the list
}

function openMatch() {
  catchUp();
  const shown = visible();
  const found = named() ?? (shown.length === 1 && shown[0]);
  if (!found) return focusRow();
  go(found.id);
  $("detail").focus();
}

function actionOf({ key, target }) {
  if (target === $("search")) return { Enter: openMatch, ArrowDown: focusRow }[key];
  if (target.matches("select") || $("requests").hidden) return null;
  const keys = { "/": () => $("search").select(), j: () => move(1), k: () => move(-1), d: () => $("detail").focus(), Escape: focusRow };
  const open = () => {
    location.hash = target.hash;
    keys.d();
  };
  return keys[key] ?? (target.matches(".row") && { ArrowDown: keys.j, ArrowUp: keys.k, Enter: open }[key]);
}

addEventListener("keydown", (event) => {
  const action = !(event.ctrlKey || event.metaKey || event.altKey) && actionOf(event);
  if (!action) return;
  event.preventDefault();
  action();
});
addEventListener("hashchange", route);
$("search").oninput = $("repair").onchange = () => {
  catchUp();
  go(pane.id);
};
$("newer").onclick = catchUp;
$("live").onchange = () => $("live").checked && refresh();
showNothing("No requests yet. Each one appears here when it ends.");
catchUp();
route();
poll();
