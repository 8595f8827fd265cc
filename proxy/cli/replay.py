"""`tokenmend replay`"""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from proxy.capture import replay
from proxy.capture.answers import BOLD, Answer, Columns, json_object, printable, show, show_json
from proxy.capture.cases import beyond_a_case, case_of
from proxy.capture.replay import Outcome, Rerun
from proxy.capture.saved import Saved, UnreadableError, decode, read_saved
from proxy.config.sources import REPAIR_FLAGS, add_settings, given_settings, offline_config
from proxy.telemetry import logs
from proxy.wire import jsonio
from proxy.wire.errors import ApiError
from proxy.wire.jsonio import JsonObject
from proxy.wire.operator_input import SettingsError

_Sent = dict[int, Answer] | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s FILE [options]"
    add = parser.add_argument
    add("file", metavar="FILE", help="A capture, a saved stream or reply, or model text. - is stdin.")
    add("--id", metavar="TEXT", help="Of a capture, only the requests whose id contains this.")
    add(
        "--request",
        metavar="FILE",
        help="The JSON request that the reply answers, for its tools.",
    )
    add("--thinking", choices=("on", "off"), help="Whether the request had thinking on.")
    add("--finish-reason", choices=("stop", "length"), default="stop", help="How model text ended.")
    add("--json", action="store_true", help="Print a line of JSON for each reply.")
    add("--write-case", metavar="FILE", help="Append a test case for each reply to this JSON Lines file.")
    add_settings(parser, "As for serve; a capture brings its own", REPAIR_FLAGS)


def run(arguments: argparse.Namespace) -> int:
    settings = given_settings(arguments, REPAIR_FLAGS)
    logs.configure(offline_config(settings))
    thinking = None if arguments.thinking is None else arguments.thinking == "on"
    given = replay.Given(settings, _read_request(arguments.request), thinking)
    notes: list[str] = []
    cases: list[JsonObject] = []
    try:
        saved = read_saved(_read(arguments.file))
        notes = saved.notes
        for name, rerun, outcome, sent in _replays(saved, given, arguments):
            if arguments.json:
                show_json(_as_json(name, rerun, outcome, sent))
            else:
                show(_table(name, rerun, outcome, sent))
            if arguments.write_case:
                cases += _cases(name, rerun, notes)
    except (UnreadableError, ApiError) as error:
        raise SettingsError(printable(f"cannot replay {arguments.file}: {error}")) from None
    finally:
        for note in dict.fromkeys(notes):
            print(f"note: {printable(note)}", file=sys.stderr)
    if arguments.write_case:
        _append(Path(arguments.write_case), cases)
    return 0


def _replays(
    saved: Saved, given: replay.Given, arguments: argparse.Namespace
) -> Iterator[tuple[str, Rerun, Outcome, _Sent]]:
    if not saved.entries:
        rerun = (
            replay.from_reply(saved.reply, given, saved.notes)
            if saved.reply
            else replay.from_text(saved.text, arguments.finish_reason, given, saved.notes)
        )
        yield "stdin" if arguments.file == "-" else Path(arguments.file).stem, rerun, rerun.run(), None
        return
    entries = [entry for entry in saved.entries if (arguments.id or "") in str(entry.get("request_id"))]
    skipped = 0
    for entry in entries:
        name = str(entry.get("request_id"))
        try:
            rerun = replay.from_entry(entry, given)
            if entry["from_engine"].get("cut"):
                saved.notes.append(f"the capture has only the start of the reply to request {name}")
            yield name, rerun, rerun.run(), replay.sent_answers(entry)
        except (UnreadableError, ApiError) as error:
            saved.notes.append(f"request {name} is left out: {error}")
            skipped += 1
    if skipped == len(entries):
        raise UnreadableError("no request can be replayed" if entries else "no request's id contains --id")


def _differs(outcome: Outcome, sent: _Sent) -> bool | None:
    if sent is None:
        return None
    then, now = ([answer.without_ids() for answer in side.values()] for side in (sent, outcome.answers))
    return then != now


def _as_json(name: str, rerun: Rerun, outcome: Outcome, sent: _Sent) -> JsonObject:
    choices = [
        {"index": index, "raw": asdict(raw), "repaired": asdict(outcome.answers.get(index, Answer()))}
        for index, raw in rerun.raw.items()
    ]
    report = {"id": name, "profile": rerun.target.family.name, "repairs": dict(Counter(outcome.repairs))}
    return {**report, "differs_from_capture": _differs(outcome, sent), "choices": choices}


def _table(name: str, rerun: Rerun, outcome: Outcome, sent: _Sent) -> str:
    columns, raws = Columns.for_stdout(), rerun.raw
    counted = [key if count == 1 else f"{key} ×{count}" for key, count in Counter(outcome.repairs).items()]
    lines = [
        columns.paint(BOLD, f"{printable(name)} ({rerun.target.family.name})"),
        columns.fill(f"Repairs: {', '.join(counted) or 'none'}"),
    ]
    if _differs(outcome, sent):
        lines.append(columns.fill("This differs from what the client got when it was captured."))
    for index, raw in raws.items():
        heading = f"ENGINE, CHOICE {index}" if len(raws) > 1 else "ENGINE"
        lines.append(columns.compare((heading, "REPAIRED"), raw, outcome.answers.get(index, Answer())))
    return "\n".join([*lines, ""])


def _cases(name: str, rerun: Rerun, notes: list[str]) -> list[JsonObject]:
    if not rerun.api.repaired:
        notes.append(f"no case is written for {name}: its API is not repaired")
        return []
    notes += [f"a case cannot state {what}, so it may not pass" for what in beyond_a_case(rerun)]
    indexes = rerun.raw
    return [case_of(f"replay/{name}{f'-{index}' if index else ''}", rerun, index) for index in indexes]


def _read(name: str) -> bytes:
    try:
        return sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    except OSError as error:
        raise SettingsError(f"cannot read {name}: {error.strerror}") from None


def _read_request(name: str | None) -> JsonObject | None:
    if name is None:
        return None
    try:
        request = json_object(decode(_read(name), []).encode())
    except UnreadableError as error:
        raise SettingsError(f"--request: {error}") from None
    if request is None:
        raise SettingsError(f"--request: {name} is not a JSON object")
    return request


def _append(path: Path, cases: list[JsonObject]) -> None:
    try:
        with path.open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            separator = b"" if file.read(1) in (b"", b"\n") else b"\n"
            file.write(separator + b"".join(jsonio.dumps(case) + b"\n" for case in cases))
    except OSError as error:
        raise SettingsError(f"--write-case: cannot write {path}: {error.strerror or error}") from None
    print(f"Cases written to {path}: {len(cases)}. Check what each expects.", file=sys.stderr)
