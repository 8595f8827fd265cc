// The pane with one request. It changes only when the reader opens another.

import { output } from "./output.js";
import { $, button, clock, dotted, duration, el, get } from "./parts.js";
import { badges, cards, status } from "./problems.js";
import { bodies, prefix, prefixVerdict, rewrites } from "./request.js";

export const RESTARTED = "The proxy has restarted since this request.";
export const LEFT_THE_RING = "This request has left the ring: newer ones have taken its place.";

export const pane = { id: null, state: "empty" }; // then "loading", "shown", "failed" or "gone"

const say = (text) => $("detail").replaceChildren(el("p", "empty", text));

export function showNothing(text) {
  Object.assign(pane, { id: null, state: "empty" });
  say(text);
}

export async function show(id, addressOf) {
  if (id !== pane.id) say("Loading…"); // the last request must not stand under this one's address
  Object.assign(pane, { id, state: "loading" });
  let request, failure;
  try {
    request = await (await get(`api/requests/${id}`)).json();
  } catch (error) {
    failure = error;
  }
  if (pane.id !== id) return;
  if (failure) {
    pane.state = failure.status === 404 ? "gone" : "failed";
    say(pane.state === "gone" ? failure.message : "This request could not be loaded. Trying again…");
  } else {
    pane.state = "shown";
    $("detail").replaceChildren(el("article", "", render(request, addressOf)));
    $("detail").scrollTop = 0;
  }
}

export function noteGone(reason) {
  if (pane.state !== "shown") return;
  warn(`${reason} What is shown stays, but it can no longer be downloaded.`);
  $("download").disabled = true;
}

function warn(text) {
  $("notice").hidden = !text;
  if ($("notice").textContent !== text) $("notice").textContent = text;
}

function render(request, addressOf) {
  const { target } = request;
  const save = Object.assign(button("button", "Download capture", () => download(request.id)), { id: "download" });
  save.title = "For tokenmend replay. It holds the prompt and the output.";
  const notice = Object.assign(el("p", "notice"), { id: "notice", hidden: true, role: "alert" });
  const streamed = request.stream ? "streamed" : request.request.bytes > 0 && "not streamed";
  const about = [clock(request.received_at), request.path, streamed, request.client !== "other" && request.client];
  if (target) about.push(target.model, `${target.engine} over ${target.transport === "grpc" ? "gRPC" : "HTTP"}`, `profile ${target.profile}`);
  return [
    el("div", "title", el("h2", "", request.request_id), el("div", "chips", status(request), badges(request)), save),
    el("p", "about", dotted(about)),
    notice,
    cards(request),
    request.observed && el("p", "notice", "Observed only: nothing was changed. This shows what tokenmend would have done."),
    facts(request),
    output(request),
    rewrites(request),
    prefix(request, addressOf),
    bodies(request),
  ];
}

async function download(id) {
  let failure = "";
  try {
    const href = URL.createObjectURL(await (await get(`api/requests/${id}/capture`)).blob());
    Object.assign(el("a"), { href, download: `capture-${id}.jsonl` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    failure = `Nothing was downloaded. ${error.status ? error.message : "The proxy does not answer."}`;
  }
  if (pane.id === id && pane.state === "shown") warn(failure);
}

function facts(request) {
  const { first_token_secs: first, duration_secs: total, completion_tokens: written } = request;
  const paced = request.stream && first !== null && written > 1 && total > first;
  const checks = Object.entries(request.call_checks).map(([result, times]) => `${times} ${result}`);
  const toPrefix = () => $("prefix").scrollIntoView({ block: "center" });
  const previous = request.previous_turn;
  const verdict = previous && prefixVerdict(request);
  const known = [
    ["Outcome", request.outcome === "wrong" ? "still wrong" : request.outcome],
    ["First token", first === null ? null : duration(first)],
    ["Total", duration(total)],
    ["Prompt tokens", request.prompt_tokens?.toLocaleString()],
    ["Cached tokens", request.cached_tokens?.toLocaleString()],
    ["Prefix", previous && (verdict === "intact" ? verdict : button("jump", verdict, toPrefix))],
    ["Output tokens", written?.toLocaleString()],
    ["Tokens/s", paced ? ((written - 1) / (total - first)).toFixed(1) : null],
    ["Calls", checks.join(", ")],
    ["Call grammar", request.guidance?.replaceAll("_", " ")],
  ].filter(([, value]) => value);
  return el("dl", "facts", known.map(([name, value]) => el("div", "", el("dt", "", name), el("dd", "", value))));
}
