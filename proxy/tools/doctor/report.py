"""Checkups as a table or as JSON. Of two, the first is of the bare engine, and the last of the proxy."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import get_args

from proxy import __version__
from proxy.capture.answers import BOLD, DIM, GREEN, RED, YELLOW, Columns, printable
from proxy.catalog.target import Target
from proxy.tools.doctor.checkup import GROUP_OF, Checkup, Result
from proxy.tools.doctor.probe import Verdict
from proxy.wire.jsonio import JsonObject

_VERSION = 1
_COLOURS = {"pass": GREEN, "fail": RED, "weak": YELLOW, "skip": DIM}
_NAME_WIDTH = 2 + max(map(len, GROUP_OF)) + 2
_VERDICT_WIDTH = 8
_NARROWEST_EVIDENCE = 24
_LEGEND = (
    "fail: the server did what no model's output excuses. weak: the model did not do what it was asked,"
    " so the server was not put to the test. skip: the probe does not apply."
)


def as_json(url: str, checkups: Sequence[Checkup], target: Target | None) -> JsonObject:
    *bare, judged = checkups
    report = {"tokenmend_doctor": _VERSION, "tokenmend": __version__, "url": url, "model": judged.model}
    report |= {"ok": not judged.counts["fail"], **_results(judged)}
    if target:
        why, warnings = target.reasons["profile"], list(target.warnings)
        report |= {"profile": {"name": target.family.name, "why": why, "warnings": warnings}}
    return report | {"bare": _results(bare[0])} if bare else report


def as_table(url: str, checkups: Sequence[Checkup], columns: Columns, target: Target | None) -> str:
    compared = len(checkups) > 1
    headings = ["BARE", "PROXIED"] if compared else ["RESULT"]
    lines = [columns.paint(BOLD, f"{printable(checkups[-1].model)} at {url}")]
    if target:
        notes = [f"Profile: {target.family.name} ({target.reasons['profile']}).", *target.warnings]
        lines += [columns.fill(printable(note)) for note in notes]
    rows = zip(*(checkup.results for checkup in checkups), strict=True)
    for group, members in groupby(rows, lambda results: GROUP_OF[results[0].probe.name]):
        cells = "".join(heading.ljust(_VERDICT_WIDTH) for heading in headings)
        lines += ["", columns.paint(DIM, f"{group.upper().ljust(_NAME_WIDTH)}{cells}EVIDENCE")]
        lines += [line for results in members for line in _row(results, columns)]
    lines += ["", columns.paint(DIM, columns.fill(_LEGEND)), ""]
    labels = ["Bare: ", "Through tokenmend: "] if compared else [""]
    lines += [label + _totals(checkup) for label, checkup in zip(labels, checkups, strict=True)]
    return "\n".join([*lines, columns.paint(BOLD, columns.fill(_conclusion(checkups)))])


def _results(checkup: Checkup) -> JsonObject:
    return {
        "counts": {verdict: checkup.counts[verdict] for verdict in get_args(Verdict)},
        "probes": [
            {
                "name": result.probe.name,
                "group": GROUP_OF[result.probe.name],
                "expects": result.probe.expects,
                "verdict": result.verdict,
                "evidence": result.evidence,
                "fix": result.fix,
            }
            for result in checkup.results
        ],
    }


def _row(results: Sequence[Result], columns: Columns) -> Iterator[str]:
    first, last = results[0], results[-1]
    margin = _NAME_WIDTH + _VERDICT_WIDTH * len(results)
    width = max(columns.width - margin, _NARROWEST_EVIDENCE)
    notes = [printable(last.evidence)]
    if first.verdict != last.verdict:
        notes = [f"Bare: {printable(first.evidence)}", f"Proxied: {notes[0]}"]
    if last.verdict == "fail":
        notes.append(f"Expected: {last.probe.expects}")
    if last.fix:
        notes.append(f"Fix: {last.fix}")
    most = 1 if first.verdict == last.verdict == "pass" else None
    lines = [
        line
        for note in notes
        for line in textwrap.wrap(note, width, max_lines=most, placeholder=" …", break_on_hyphens=False)
    ]
    verdicts = [columns.paint(_COLOURS[each.verdict], each.verdict.ljust(_VERDICT_WIDTH)) for each in results]
    yield f"  {last.probe.name}".ljust(_NAME_WIDTH) + "".join(verdicts + lines[:1])
    yield from (" " * margin + line for line in lines[1:])


def _totals(checkup: Checkup) -> str:
    return ", ".join(f"{checkup.counts[verdict]} {verdict}" for verdict in get_args(Verdict))


def _conclusion(checkups: Sequence[Checkup]) -> str:
    first, last = checkups[0], checkups[-1]
    moves = [(was.verdict, now.verdict) for was, now in zip(first.results, last.results, strict=True)]
    sentences = []
    if fixed := moves.count(("fail", "pass")):
        sentences.append(
            f"tokenmend turns {fixed} of the engine's {first.counts['fail']} failures into passes."
        )
    if broken := sum(was != "fail" and now == "fail" for was, now in moves):
        sentences.append(f"Failing only through tokenmend: {broken}. Check --profile.")
    sentences.append("The server has faults." if last.counts["fail"] else "No fault was found in the server.")
    if weak := last.counts["weak"]:
        sentences.append(f"The model is too weak for {weak} of the probes.")
    unproven = [each.probe.name for each in last.results if each.verdict in ("weak", "skip")]
    if unproven := [name for name in unproven if GROUP_OF[name] == "agents"]:
        sentences.append(f"For agents, these were not put to the test: {', '.join(unproven)}.")
    return " ".join(sentences)
