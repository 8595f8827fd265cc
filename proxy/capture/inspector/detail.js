// One request in full. Strings enter the page only through el(), as text nodes.

const MOST_BREAKS = 100;

export function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

export const duration = (secs) => (secs < 1 ? `${Math.round(secs * 1000)} ms` : `${secs.toFixed(2)} s`);
export const clock = (at) => new Date(at * 1000).toLocaleTimeString([], { hour12: false });

export function status(request) {
  if (request.client_left) return el("span", "status left", "client left");
  const failed = request.error || request.status >= 400;
  const broke = failed && request.status === 200;
  return el("span", failed ? "status bad" : "status", broke ? "200, then an error" : request.status);
}

export function renderDetail(request, number) {
  const download = el("a", "button", "Download capture");
  download.href = `api/requests/${number}/capture`;
  download.title = "For tokenmend replay. It holds the prompt and the output.";
  const { target, observed } = request;
  const about = [clock(request.received_at), request.path, request.stream ? "streamed" : "not streamed"];
  if (target) about.push(target.engine, `profile ${target.profile}`);
  if (request.error?.code) about.push(request.error.code);
  return [
    el("div", "title", el("h2", "", request.request_id), status(request), download),
    el("p", "about", about.join("  ·  ")),
    observed && el("p", "notice", "Observed only: nothing was changed. This shows what tokenmend would have done."),
    facts(request),
    output(request),
    changes(request),
    bodies(request),
  ].filter(Boolean);
}

function facts(request) {
  const { first_token_secs: first, duration_secs: total, completion_tokens: written } = request;
  const paced = request.stream && first !== null && written > 1 && total > first;
  const checks = Object.entries(request.call_checks).map(([result, count]) => `${count} ${result}`);
  const known = [
    ["First token", first === null ? null : duration(first)],
    ["Total", duration(total)],
    ["Prompt tokens", request.prompt_tokens?.toLocaleString()],
    ["Output tokens", written?.toLocaleString()],
    ["Tokens/s", paced ? ((written - 1) / (total - first)).toFixed(1) : null],
    ["Calls against schema", checks.join(", ")],
    ["Still wrong", Object.keys(request.unrepaired ?? {}).join(", ")],
    ["Call grammar", request.guidance],
  ].filter(([, value]) => value);
  return el("dl", "facts", known.map(([name, value]) => el("div", "", el("dt", "", name), el("dd", "", value))));
}

function section(title, chips, ...content) {
  return el("section", "", el("div", "heading", el("h3", "", title), chips), ...content);
}

function table(kind, headings, rows) {
  const head = el("tr", "", headings.map((heading) => el("th", "", heading)));
  const line = ([name, ...cells]) =>
    el("tr", "", el("th", "", name), cells.map((cell) => el("td", "", el("div", "text", cell))));
  return el("table", `sides ${kind}`, el("thead", "", head), el("tbody", "", rows.map(line)));
}

function output(request) {
  const chips = Object.entries(request.repairs).map(([name, count]) => repairChip(name, count));
  const meanings = Object.entries(request.meanings)
    .filter(([, meaning]) => meaning)
    .map(([name, meaning]) => el("p", "quiet", `${name}: ${meaning.replaceAll("`", "")}`));
  const tables = request.choices.map((rows, index) =>
    table(
      "output",
      [request.choices.length > 1 ? `Choice ${index}` : "", "From the engine", request.observed ? "Would be repaired to" : "Repaired"],
      rows.map((row) => [row.label, pieces(row.raw, ["removed"]), pieces(row.repaired, ["added", "moved"])]),
    ),
  );
  const legend = el("p", "legend", ["removed", "added", "moved"].map((how) => el("span", how, how)));
  if (!tables.length) return section("Output", [el("span", "quiet", `Nothing to compare: ${request.unmarked}.`)]);
  return section(
    "Output",
    chips.length ? [...chips, legend] : [el("span", "quiet", "No repair was needed.")],
    request.from_engine.cut && el("p", "notice", "Only the start of this long reply was kept."),
    request.unmarked && el("p", "notice", `Repairs are not marked: ${request.unmarked}`),
    ...tables,
    ...meanings,
  );
}

function repairChip(name, count) {
  const chip = el("button", "chip repair", count > 1 ? `${name} ×${count}` : name);
  const own = () => [...document.querySelectorAll("mark")].filter((mark) => mark.title.split(", ").includes(name));
  const light = (on) => () => own().forEach((mark) => mark.classList.toggle("lit", on));
  chip.onmouseenter = chip.onfocus = light(true);
  chip.onmouseleave = chip.onblur = light(false);
  chip.onclick = () => own()[0]?.scrollIntoView({ block: "center", inline: "nearest" });
  return chip;
}

// Offers a line break before each match, so that markers and paths do not break mid-word.
const breakable = (text, before) => text.split(before, MOST_BREAKS + 1).length > MOST_BREAKS
  ? [text]
  : text.split(before).flatMap((part) => [el("wbr"), part]);

// Each repair is named once in a cell, after the last of its marks.
function pieces(list, named) {
  if (!list.length) return el("span", "none", "none");
  const labelled = list.filter((piece) => named.includes(piece.how));
  const last = new Map(labelled.map((piece) => [piece.repair, piece]));
  return list.map((piece) => {
    if (!piece.how) return piece.text;
    const mark = el("mark", piece.how, breakable(piece.text, /(?=<)/));
    mark.title = piece.repair;
    if (last.get(piece.repair) === piece) mark.dataset.name = piece.repair;
    return mark;
  });
}

function changes(request) {
  const chips = [
    ...request.rewrites.map((name) => el("span", "chip", name)),
    ...request.dropped.map((name) => el("span", "chip dropped", `dropped ${name}`)),
  ];
  if (!request.changes.length) {
    const reached = request.engine_status !== null;
    return section("Request", [...chips, el("span", "quiet", reached ? "It was sent on unchanged." : "The engine did not answer it.")]);
  }
  const value = (text, how) => (text === null ? el("span", "none", "absent") : el("span", how, text));
  const rows = request.changes.map((change) => [
    breakable(change.path, /(?=\.)/),
    value(change.before, "removed"),
    value(change.after, "added"),
  ]);
  const headings = ["", "From the client", request.observed ? "Would be sent as" : "To the engine"];
  return section("Request", chips, table("changes", headings, rows));
}

function bodies(request) {
  const names = {
    request: "Request from the client",
    rewritten: request.observed ? "Request as it would be rewritten" : "Request to the engine",
    from_engine: "Reply from the engine",
    to_client: request.observed ? "Reply as it would be repaired" : "Reply to the client",
  };
  const folds = Object.entries(names)
    .filter(([key]) => request[key]?.bytes)
    .map(([key, name]) => {
      const { bytes, cut, text } = request[key];
      const size = `${bytes.toLocaleString()} bytes${cut ? ", not all kept" : ""}`;
      return el("details", "", el("summary", "", name, el("span", "quiet", size)), el("pre", "text", text));
    });
  return section("Bodies", [], el("div", "folds", folds));
}
