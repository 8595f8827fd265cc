// What went wrong with a request: its status, its badges, and the cards under its title.

import { duration, el, folded, none } from "./parts.js";

// By the names in a request's `problems`. Each is a filter, and all but the first a badge.
export const PROBLEMS = {
  error: { label: "Errors", tone: "bad" },
  doubt: { label: "Call in doubt", tone: "bad" },
  invalid_call: { label: "Invalid call", tone: "bad" },
  markup: {
    label: "Unrepaired markup",
    tone: "bad",
    says: "The answer holds a call's opener that led to no call, so the client got the markup as text.",
  },
  constraint: {
    label: "Constraint broken",
    tone: "bad",
    says: "The answer is not JSON, or breaks the request's schema, regex or choices.",
  },
  empty_turn: { label: "Empty turn", tone: "bad", says: "The model ended its turn with no call and no answer." },
  loop: { label: "Loop", tone: "bad", says: "The model repeated itself." },
  second_attempt: { label: "Second attempt", tone: "warn" },
  client_left: { label: "Client left", tone: "warn" },
};

const CAUSES = {
  first: "First",
  doubtful_call: "To get a call that is beyond doubt",
  strict_call: "To get the call that the request demands",
  reasoning_loop: "To go on after a loop",
  invalid_call: "To mend an invalid call",
  empty_turn: "To get an answer",
  loop: "To go on after a loop",
  grammar_refused: "Without the refused grammar",
  field_refused: "Without the refused field",
  media_refused: "Without the refused media",
  limit_lowered: "With a lower token limit",
  stream_cut: "Not streamed, to learn the error",
};

export function status(request) {
  if (request.status === null) return null;
  const failed = request.problems.includes("error");
  return el("span", failed ? "status bad" : "status", failed && request.status < 400 ? `${request.status}, then an error` : request.status);
}

const toneOf = (request, name) => (request.mended.includes(name) ? "warn" : PROBLEMS[name].tone);
const labelOf = (request, name) => PROBLEMS[name].label + (request.mended.includes(name) ? ", mended" : "");

export function badges(request) {
  const names = Object.keys(PROBLEMS).filter((name) => name !== "error" && request.problems.includes(name));
  return names.map((name) => el("span", `chip badge ${toneOf(request, name)}`, labelOf(request, name).toLowerCase()));
}

export function cards(request) {
  const has = (name) => request.problems.includes(name);
  const told = Object.entries(PROBLEMS).filter(([name, { says }]) => says && has(name));
  const more = (name) => (name === "loop" ? ` ${loopEnding(request)}` : "");
  return [
    request.error && errorCard(request),
    faultyCalls(request),
    told.map(([name, { says }]) => card(toneOf(request, name), labelOf(request, name), el("p", "", says + more(name)))),
    has("client_left") && leftCard(request),
    has("second_attempt") && attemptsCard(request),
  ];
}

function loopEnding({ attempts }) {
  const wasStopped = attempts.some((attempt) => attempt.outcome?.endsWith("loop") && attempt.was_stopped);
  return wasStopped ? "The proxy cut that short." : "The engine ran to its end before the proxy could stop it.";
}

const card = (tone, title, ...content) => el("div", `problem ${tone}`, el("h3", "", title), content);

function errorCard({ error, status, engine_status: engineStatus, turned_away: turnedAway }) {
  let title = error.status < 500 && engineStatus === null ? "The proxy refused this request" : "The request failed";
  if (error.from_engine) title = engineStatus >= 400 ? `The engine answered ${engineStatus}` : "The engine reported an error";
  if (status === 200) title += " after the reply had begun";
  return card(
    "bad",
    [title, error.code && el("code", "", error.code)],
    el("p", "text cause", folded(error.message)),
    turnedAway && el("p", "quiet", "Its body was not kept."),
  );
}

function faultyCalls(request) {
  const calls = request.invalid_calls;
  if (!calls.length) {
    const doubts = Object.entries(request.doubt_meanings).map(([kind, meaning]) => `${kind}: ${meaning}`);
    const reasons = { doubt: doubts, invalid_call: [request.unmarked ? `Which one is not known: ${request.unmarked}.` : "A replay does not show which one."] };
    const names = Object.keys(reasons).filter((name) => request.problems.includes(name));
    return names.map((name) => card(toneOf(request, name), labelOf(request, name), reasons[name].map((reason) => el("p", "text", reason))));
  }
  const wasRetried = request.attempts.some((attempt) => attempt.cause.endsWith("_call"));
  const fate = request.observed ? "" : request.error ? ", and the request failed" : ", and the client got it";
  return calls.map(({ choice, number, tool, reasons, in_doubt: inDoubt, mended }) => {
    const fault = inDoubt ? "in doubt" : "invalid";
    const verdict = mended ? `was ${fault}, and a second try mended it` : `is ${wasRetried ? "still " : ""}${fault}${fate}`;
    const name = [`Call ${number}${request.choices.length > 1 ? ` of choice ${choice}` : ""}`, tool && [", to ", el("b", "", tool), ","]];
    return card(mended ? "warn" : "bad", [name, ` ${verdict}`], reasons.map((reason) => el("p", "text", reason)));
  });
}

function leftCard({ duration_secs: secs, first_token_secs: first }) {
  const when = first === null ? "before the first token" : "in the middle of the reply";
  return card("warn", "The client left", el("p", "", `It hung up after ${duration(secs)}, ${when}. The engine's work was ended.`));
}

function attemptsCard({ attempts }) {
  const line = (attempt) => {
    const outcome = attempt.outcome === "error" && attempt.engine_status >= 400 ? `error ${attempt.engine_status}` : attempt.outcome;
    const said = attempt.error?.message ?? attempt.output;
    return el(
      "li",
      "",
      el("b", "", CAUSES[attempt.cause] ?? attempt.cause),
      el("span", attempt.outcome === "ok" ? "status" : "status bad", outcome?.replace("_", " ")),
      el("span", "quiet", duration(attempt.end_secs - attempt.start_secs)),
      el("p", "text", said ? folded(said) : none("no output")),
    );
  };
  return card("warn", `The engine was asked ${attempts.length} times`, el("ol", "attempts", attempts.map(line)));
}
