// What the rewrites changed in a request, where its prompt left the previous turn's, and its bodies.

import { breakable, count, el, fold, none, section, table } from "./parts.js";

const API_NAMES = { messages: "Messages", count_tokens: "Messages", responses: "Responses", input_tokens: "Responses" };
const PREVIEW_CHARS = 120;

const path = (text) => breakable(text, /(?=\.)/);

export function rewrites(request) {
  const api = API_NAMES[request.api];
  const dropped = request.dropped.map((name) => el("span", "chip warn", `dropped ${name}`));
  const say = (text) => section("Request", [el("span", "quiet", text), dropped]);
  if (!request.target) return null;
  if (!request.rewrite_groups.length) {
    if (request.rewrites.length) return say(`Too little was kept to show the changes of ${request.rewrites.join(", ")}.`);
    return say(api ? `Translated from ${api} to Chat. No rewrite was needed.` : "No rewrite was needed.");
  }
  const headings = ["", api ? "As translated" : "From the client", request.observed ? "Would be sent as" : "To the engine"];
  let start = 0;
  const lines = request.rewrite_groups.map((group) => rewrite(group, request.changes.slice(start, (start += group.changes)), headings));
  return section(
    "Request",
    [api && el("span", "quiet", `Translated from ${api} to Chat, then rewritten. The paths are Chat's.`), dropped],
    el("div", "folds rewrites", lines),
  );
}

function rewrite(group, changes, headings) {
  const value = (text, how) => (text === null ? none("absent") : el("span", how, text));
  const brief = (text) => text?.replace(/\s+/g, " ").slice(0, PREVIEW_CHARS);
  // What the engine got comes first, since the line may have room for no more.
  const first = changes.slice(0, group.is_switch ? 3 : 1).sort((one, other) => (one.after === null) - (other.after === null));
  const preview = first.map(({ path, before, after }) =>
    el("span", "", path, " ", before !== null && el("del", "removed", brief(before)), " ", after !== null && el("ins", "added", brief(after))),
  );
  const summary = [el("b", "", group.count > 1 ? `${group.name} ×${group.count}` : group.name), el("span", "preview", preview)];
  const row = (change) => [path(change.path), value(change.before, "removed"), value(change.after, "added")];
  const unlisted = group.count - changes.length;
  return fold(summary, () => [
    el("div", "scroller", table("changes", headings, changes.map(row))),
    unlisted > 0 && el("p", "notice", `${count(unlisted, "more change")} of this rewrite ${unlisted > 1 ? "are" : "is"} not listed. The capture has both requests.`),
  ]);
}

export function prefix({ previous_turn: previous, has_history: hasHistory }, addressOf) {
  const titled = (tone, verdict, text, ...more) =>
    Object.assign(section("Prompt prefix", el("span", tone, verdict), el("p", "quiet", text), more), { id: "prefix" });
  if (!previous) return hasHistory && titled("chip", "unknown", "No earlier turn of this conversation is in the list.");
  const link = Object.assign(el("a", "link", previous.request_id), { href: addressOf(previous.id) });
  const { breaks, messages_before: before, messages_now: now, messages_kept: kept } = previous;
  if (!breaks.length) {
    const added = now > before ? (now - before).toLocaleString() : "none";
    return titled("status", "intact", [`It repeats all ${count(before, "message")} of the previous turn, `, link, `, and adds ${added}.`]);
  }
  const side = (parts, how) => (parts ? [parts[0], parts[1] ? el("span", how, parts[1]) : el("span", "caret"), parts[2]] : none("absent"));
  const place = (found) => [path(found.path), el("div", "quiet", [found.role, found.offset > 0 && `after ${count(found.offset, "character")}`].filter(Boolean).join(", "))];
  const lost = breaks[0].path.startsWith("messages")
    ? `A prefix cache misses from there on: ${(before - kept).toLocaleString()} of that turn's ${count(before, "message")}, or ${100 - Math.floor(previous.share_kept * 100)}% by size.`
    : "If the template prints that ahead of the messages, a prefix cache misses them all.";
  return titled(
    "status warn",
    "differs",
    ["It first differs from the previous turn, ", link, `, at ${breaks[0].path}. ${lost}`],
    table("prefix", ["", "Previous turn", "This turn"], breaks.map((found) => [place(found), side(found.before, "removed"), side(found.after, "added")])),
  );
}

export function bodies(request) {
  const tried = request.attempts.length > 1 ? request.attempts : [];
  const named = [
    ["Request from the client", request.request],
    ...tried.flatMap((attempt, at) => [
      [`Attempt ${at + 1}: request to the engine`, attempt.request],
      [`Attempt ${at + 1}: reply from the engine`, attempt.from_engine],
    ]),
    !tried.length && [request.observed ? "Request as it would be rewritten" : "Request to the engine", request.rewritten],
    !tried.length && ["Reply from the engine", request.from_engine],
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
