// What the rewrites changed in a request, where its prompt left the previous turn's, and its bodies.

import { breakable, count, el, fold, none, prose, section, table } from "./parts.js";

const API_NAMES = { messages: "Messages", count_tokens: "Messages", responses: "Responses", input_tokens: "Responses" };
const PREVIEW_CHARS = 120;

const path = (text) => breakable(text, /(?=\.)/);
const isGrpc = (request) => request.target?.transport === "grpc";

// One side of an excerpt: the shared start, its own part, and the shared rest.
function side(parts, how) {
  if (!parts) return none("absent");
  return [parts[0], parts[1] ? el("span", how, parts[1].replaceAll("\r", "\\r")) : el("span", "caret"), parts[2]];
}

export function rewrites(request) {
  const api = API_NAMES[request.api];
  const dropped = request.dropped.map((name) => el("span", "chip warn", `dropped ${name}`));
  const say = (text) => section("Request", [el("span", "quiet", text), dropped]);
  if (!request.target) return null;
  if (!request.rewrite_groups.length) {
    if (request.rewrites.length) return say(`Too little was kept to show the changes of ${request.rewrites.join(", ")}.`);
    return say(api ? `Translated from ${api} to Chat. No rewrite was needed.` : "No rewrite was needed.");
  }
  const headings = ["", api ? "As translated" : "From the client", request.observed ? "Would be sent as" : isGrpc(request) ? "As rewritten" : "To the engine"];
  let start = 0;
  const lines = request.rewrite_groups.map((group) => rewrite(group, request.changes.slice(start, (start += group.changes)), headings));
  return section(
    "Request",
    [
      api && el("span", "quiet", `Translated from ${api} to Chat, then rewritten. The paths are Chat's.`),
      isGrpc(request) && el("span", "quiet", "Over gRPC, the engine gets the prompt and sampling settings that are made from this."),
      dropped,
    ],
    el("div", "folds rewrites", lines),
  );
}

function rewrite(group, changes, headings) {
  const value = (text, how) => (text === null ? none("absent") : el("span", how, text));
  const brief = (text) => text?.replace(/\s+/g, " ").slice(0, PREVIEW_CHARS);
  // What the engine got comes first, since the line may have room for no more.
  const first = changes.slice(0, group.is_switch ? 3 : 1).sort((one, other) => (one.after === null) - (other.after === null));
  const preview = first.map(({ path, excerpt, ...whole }) => {
    const [before, after] = excerpt ? [excerpt.before[1], excerpt.after[1]] : [whole.before, whole.after];
    return el("span", "", path, " ", before && el("del", "removed", brief(before)), " ", after && el("ins", "added", brief(after)));
  });
  const summary = [el("b", "", group.count > 1 ? `${group.name} ×${group.count}` : group.name), el("span", "preview", preview)];
  const row = ({ path: at, before, after, excerpt }) =>
    excerpt ? excerptRow({ path: at, ...excerpt }) : [path(at), value(before, "removed"), value(after, "added")];
  const unlisted = group.count - changes.length;
  return fold(summary, () => [
    el("p", "meaning quiet", prose(group.meanings.join(" "))),
    el("div", "scroller", table("changes", headings, changes.map(row))),
    unlisted > 0 && el("p", "notice", `${count(unlisted, "more change")} of this rewrite ${unlisted > 1 ? "are" : "is"} not listed. The capture has both requests.`),
  ]);
}

function excerptRow({ path: at, role, offset, why, before, after }) {
  const place = [role, offset > 0 && `after ${count(offset, "character")}`].filter(Boolean).join(", ");
  return [[path(at), el("div", "quiet", place), why && el("div", "quiet named", why)], side(before, "removed"), side(after, "added")];
}

// Caches work in blocks, and a prompt ends by opening the reply, so a few tokens are always missed.
const SLACK_TOKENS = 64;

export function prefixVerdict({ previous_turn: { breaks, prompt_tokens: possible }, cached_tokens: cached }) {
  if (breaks.length) return "differs";
  return cached !== null && possible && cached < possible * 0.9 - SLACK_TOKENS ? "not cached" : "intact";
}

export function prefix(request, addressOf) {
  const { previous_turn: previous, has_history: hasHistory, cached_tokens: cached } = request;
  const titled = (tone, verdict, text, ...more) =>
    Object.assign(section("Prompt prefix", el("span", tone, verdict), el("p", "quiet", text), more), { id: "prefix" });
  if (!previous) return hasHistory && titled("chip", "unknown", "No earlier turn of this conversation is in the list.");
  const link = Object.assign(el("a", "link", previous.request_id), { href: addressOf(previous.id) });
  const { breaks, messages_before: before, messages_now: now, prompt_tokens: possible } = previous;
  const verdict = prefixVerdict(request);
  const measured = cached !== null && possible ? ` The engine found ${count(cached, "token")} in its cache; that turn's prompt had ${possible.toLocaleString()}.` : "";
  if (!breaks.length) {
    const added = now > before ? (now - before).toLocaleString() : "none";
    const causes = `${previous.by_prompt ? "The" : "The template prints that turn otherwise now, or the"} cache has lost it, or another replica had it.`;
    const text = [`It repeats all ${count(before, "message")} of the previous turn, `, link, `, and adds ${added}.${measured}`];
    return verdict === "intact" ? titled("status", verdict, text) : titled("status warn", verdict, [text, ` ${causes}`]);
  }
  const percent = (1 - previous.share_kept) * 100;
  const share = percent < 1 ? "under 1%" : `about ${Math.round(percent)}%`;
  const lost =
    previous.by_prompt || breaks[0].path.startsWith("messages")
      ? `A prefix cache misses from there on: ${share} of that turn's ${previous.by_prompt ? "prompt" : "messages"}, by size.`
      : "If the template prints that ahead of the messages, a prefix cache misses them all.";
  return titled(
    "status warn",
    verdict,
    ["It first differs from the previous turn, ", link, `, at ${breaks[0].path}. ${lost}${measured}`],
    table("prefix", ["", "Previous turn", "This turn"], breaks.map(excerptRow)),
  );
}

export function bodies(request) {
  const tried = request.attempts.length > 1 ? request.attempts : [];
  // Over gRPC no JSON crosses: the engine gets the prompt's token ids, and sends token ids back.
  const exchange = ({ prompt, from_engine: reply }, sent) =>
    isGrpc(request)
      ? [["Prompt, sent to the engine as token ids", prompt], ["Output of the engine, decoded by the proxy", reply]]
      : [[request.observed ? "Request as it would be rewritten" : "Request to the engine", sent], ["Reply from the engine", reply]];
  const numbered = (attempt, at) => exchange(attempt, attempt.request).map(([name, body]) => [`Attempt ${at + 1}: ${name[0].toLowerCase()}${name.slice(1)}`, body]);
  const named = [
    ["Request from the client", request.request],
    ...(tried.length ? tried.flatMap(numbered) : exchange(request, request.rewritten)),
    [request.observed ? "Reply as it would be repaired" : "Reply to the client", request.to_client],
  ];
  const folds = named
    .filter((each) => each?.[1]?.bytes)
    .map(([name, { bytes, cut, text }]) => {
      const note = !cut ? "" : text ? ", not all kept" : ", not kept";
      const content = () => el("pre", "text", text || none("The body of a refusal is not kept, since it may quote a key."));
      return fold([name, el("span", "quiet", count(bytes, "byte") + note)], content);
    });
  return folds.length > 0 && section("Bodies", null, el("div", "folds", folds));
}
