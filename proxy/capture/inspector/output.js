// The engine's output beside what the client got, with each change marked and explained.

import { button, el, folded, none, prose, section, table } from "./parts.js";

const RESPELLED = ["messages.stop_reason", "responses.status"]; // every such reply has one, so it gets no colour

export function output(request) {
  if (!request.choices.length) {
    const isPlain = request.error || request.client_left; // a card has said why
    return !isPlain && section("Output", el("span", "quiet", `Nothing to compare: ${request.unmarked}.`));
  }
  const tables = request.choices.map((rows, index) =>
    table(
      "output",
      [request.choices.length > 1 ? `Choice ${index}` : "", "From the engine", request.observed ? "Would be repaired to" : "To the client"],
      rows.map((row) => [row.label, pieces(row.raw, ["removed"]), pieces(row.repaired, ["added", "moved"])]),
    ),
  );
  const repairs = Object.entries(request.repairs).map(([name, times]) => meaning("repair", name, times, request.meanings[name]));
  const others = Object.entries(request.other_meanings).map(([name, text]) => meaning("encoding", name, 1, text));
  const legend = el("p", "legend", ["removed", "added", "moved"].map((how) => el("span", how, how)));
  const isMarked = repairs.length + others.length > 0;
  return section(
    "Output",
    [!repairs.length && el("span", "quiet", "No repair was made."), isMarked && legend],
    request.from_engine.cut && el("p", "notice", "Only the start of this long reply was kept."),
    request.unmarked && el("p", "notice", `Repairs are not marked: ${request.unmarked}`),
    tables,
    isMarked && el("dl", "meanings", repairs, others),
  );
}

function meaning(kind, name, times, text) {
  const own = () => [...document.querySelectorAll("mark")].filter((mark) => mark.title.split(", ").includes(name));
  const light = (on) => () => own().forEach((mark) => mark.classList.toggle("lit", on));
  const chip = button(`chip ${kind}`, times > 1 ? `${name} ×${times}` : name, () => own()[0]?.scrollIntoView({ block: "center" }));
  chip.onmouseenter = chip.onfocus = light(true);
  chip.onmouseleave = chip.onblur = light(false);
  return [el("dt", "", chip), el("dd", "", prose(text ?? ""))];
}

// Each coerced value is named. Any other repair is named once in a cell, after the last of its marks.
function pieces(list, named) {
  if (!list.length) return none();
  const labelled = list.filter((piece) => named.includes(piece.how));
  const last = new Map(labelled.map((piece) => [piece.repair, piece]));
  return list.map((piece) => {
    if (!piece.how) return folded(piece.text);
    const mark = el("mark", RESPELLED.includes(piece.repair) ? "respelled" : piece.how, folded(piece.text));
    mark.title = piece.repair;
    const isCoerced = piece.repair.startsWith("coercion.") && named.includes(piece.how);
    if (isCoerced || last.get(piece.repair) === piece) mark.dataset.name = piece.repair;
    return mark;
  });
}
