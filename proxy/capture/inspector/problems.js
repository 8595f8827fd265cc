// What went wrong with a request: its status, its badges, and the cards under its title.

import { duration, el, folded, none, prose } from "./parts.js";

// By the names in a request's `problems`. Each is a filter, and all but the first a badge.
export const PROBLEMS = {
  error: { label: "Errors", tone: "bad" },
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
  loop: { label: "Loop", tone: "warn", says: "The model repeated itself, and `--recover` cut that short." },
  second_attempt: { label: "Second attempt", tone: "warn" },
  client_left: { label: "Client left", tone: "warn" },
};

const CAUSES = {
  first: "First",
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

export function badges(request) {
  const names = request.problems.filter((name) => name !== "error" && name in PROBLEMS);
  return names.map((name) => el("span", `chip badge ${PROBLEMS[name].tone}`, PROBLEMS[name].label.toLowerCase()));
}

export function cards(request) {
  const has = (name) => request.problems.includes(name);
  const told = Object.entries(PROBLEMS).filter(([name, { says }]) => says && has(name));
  return [
    request.error && errorCard(request),
    invalidCalls(request),
    told.map(([, { label, tone, says }]) => card(tone, label, el("p", "", prose(says)))),
    has("client_left") && leftCard(request),
    has("second_attempt") && attemptsCard(request),
  ];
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

function invalidCalls(request) {
  const stands = request.problems.includes("invalid_call");
  const wasRetried = request.attempts.some((attempt) => attempt.cause === "invalid_call");
  if (!stands && !wasRetried) return null;
  if (stands && !request.invalid_calls.length) {
    return card("bad", "Invalid call", el("p", "", "A call breaks its tool's schema. Too little was kept to say which."));
  }
  const suffix = !wasRetried ? "is invalid" : stands ? "was invalid in the first attempt" : "was invalid, and the second attempt mended it";
  return request.invalid_calls.map(({ choice, number, tool, reasons }) =>
    card(
      stands ? "bad" : "warn",
      [`Call ${number}${request.choices.length > 1 ? ` of choice ${choice}` : ""}, to `, el("b", "", tool), `, ${suffix}`],
      reasons.map((reason) => el("p", "text", reason)),
    ),
  );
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
