"""`tokenmend replay`"""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from proxy.capture import cases, replay
from proxy.capture.answers import BOLD, Answer, Columns, json_object, printable, show, show_json
from proxy.capture.replay import Rerun, Result
from proxy.capture.saved import Saved, UnreadableError, decode, read_saved
from proxy.cli.arguments import REPAIR_FLAGS, add_settings, given_settings
from proxy.config.sources import offline_config
from proxy.telemetry import logs
from proxy.wire import jsonio
from proxy.wire.errors import ApiError
from proxy.wire.jsonio import JsonObject
from proxy.wire.operator_input import SettingsError

_FLAGS = (*REPAIR_FLAGS, "recover")


class _Replayed(NamedTuple):
    name: str
    rerun: Rerun
    result: Result
    differs: bool | None = None  # from the captured or the expected result; None if that is not known


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s FILE [options]"
    add = parser.add_argument
    add("file", metavar="FILE", help="A capture, cases, a stream or reply, or model text. - is stdin.")
    add("--id", metavar="TEXT", help="Only the requests or cases whose id contains this.")
    add("--request", metavar="FILE", help="The JSON request that the reply answers, for its tools.")
    add("--thinking", choices=("on", "off"), help="Whether the request had thinking on.")
    add("--finish-reason", choices=("stop", "length"), default="stop", help="How model text ended.")
    add("--json", action="store_true", help="Print a line of JSON for each reply.")
    add("--write-case", metavar="FILE", help="Append a test case for each reply to this JSON Lines file.")
    add("--check", action="store_true", help="Exit 1 if a result differs from the captured or expected one.")
    add_settings(parser, "As for serve; a capture brings its own", _FLAGS)


def run(arguments: argparse.Namespace) -> int:
    settings = given_settings(arguments, _FLAGS)
    logs.configure(config := offline_config(settings))
    thinking = None if arguments.thinking is None else arguments.thinking == "on"
    given = replay.Given(
        {**settings, "profiles": config.profiles}, _read_request(arguments.request), thinking
    )
    notes: list[str] = []
    written: list[JsonObject] = []
    verdicts: Counter[bool | None] = Counter()
    try:
        saved = read_saved(_read(arguments.file), arguments.finish_reason)
        notes = saved.notes
        if arguments.check and saved.reply:
            raise UnreadableError(
                "--check needs a capture or a case file, which holds a result to compare with"
            )
        for replayed in _replays(saved, given, arguments):
            verdicts[replayed and replayed.differs] += 1
            if replayed is None:
                continue
            if arguments.json:
                show_json(_as_json(replayed))
            elif replayed.differs or not arguments.check:
                standard = "the case expects" if saved.cases else "the client got when it was captured"
                show(_table(replayed, standard))
            if arguments.write_case:
                written += _cases(replayed.name, replayed.rerun, notes)
        if arguments.check and verdicts.keys() == {None}:
            raise UnreadableError("no result can be compared")
    except (UnreadableError, ApiError) as error:
        raise SettingsError(printable(f"cannot replay {arguments.file}: {error}")) from None
    finally:
        for note in dict.fromkeys(notes):
            print(f"note: {printable(note)}", file=sys.stderr)
    if arguments.write_case:
        _append(Path(arguments.write_case), written)
    if arguments.check:
        totals = f"{verdicts[True]} different, {verdicts[False]} the same, {verdicts[None]} not compared"
        print(f"Results: {totals}.", file=sys.stderr)
    return int(arguments.check and verdicts[True] > 0)


def _replays(saved: Saved, given: replay.Given, arguments: argparse.Namespace) -> Iterator[_Replayed | None]:
    """None for one that is left out."""
    if saved.reply:
        rerun = replay.from_reply(saved.reply, given, saved.notes)
        if (result := rerun.play()).error and not result.answers:
            raise result.error
        yield _Replayed("stdin" if arguments.file == "-" else Path(arguments.file).stem, rerun, result)
        return
    noun, key = ("case", "id") if saved.cases else ("request", "request_id")
    chosen = [each for each in saved.cases or saved.entries if (arguments.id or "") in str(each.get(key))]
    skipped = 0
    for each in chosen:
        name = str(each.get(key))
        try:
            yield _case(name, each, given) if saved.cases else _entry(name, each, given, saved.notes)
        except UnreadableError as error:
            saved.notes.append(f"{noun} {name} is left out: {error}")
            skipped += 1
            yield None
    if skipped == len(chosen):
        raise UnreadableError(f"no {noun} can be replayed" if chosen else f"no {noun}'s id contains --id")


def _entry(name: str, entry: JsonObject, given: replay.Given, notes: list[str]) -> _Replayed:
    rerun = replay.from_entry(entry, given)
    result = rerun.play()
    try:
        return _Replayed(name, rerun, result, replay.differs(entry, result))
    except UnreadableError as error:
        notes.append(f"request {name} is not compared: {error}")
        return _Replayed(name, rerun, result)


def _case(name: str, case: JsonObject, given: replay.Given) -> _Replayed:
    """A case is about one reply, so it gets no second try."""
    rerun = cases.rerun_of(case, given)
    try:
        result = rerun.run(holds_calls=False)
    except ApiError as error:
        return _Replayed(name, rerun, Result(error=error), True)
    return _Replayed(name, rerun, result, not cases.is_met(case, result.answers.get(0, Answer())))


def _as_json(replayed: _Replayed) -> JsonObject:
    name, rerun, result, differs = replayed
    return {
        "id": name,
        "profile": rerun.target.family.name,
        "repairs": dict(Counter(result.repairs)),
        "differs_from_capture": differs,
        "error": result.error and result.error.message,
        "would_ask_again": result.unanswered,
        "choices": [
            {"index": index, "raw": asdict(raw), "repaired": asdict(result.answers.get(index, Answer()))}
            for index, raw in rerun.raw.items()
        ],
    }


def _table(replayed: _Replayed, standard: str) -> str:
    name, rerun, result, differs = replayed
    columns, raws = Columns.for_stdout(), rerun.raw
    counted = [key if count == 1 else f"{key} ×{count}" for key, count in Counter(result.repairs).items()]
    remarks = (
        f"Repairs: {', '.join(counted) or 'none'}",
        len(rerun.attempts) > 1
        and f"The engine was asked {len(rerun.attempts)} times. This is its first output.",
        result.unanswered
        and f"It would be asked again ({result.unanswered}). This is what stands if that fails.",
        result.error and f"The client gets an error: {printable(result.error.message)}",
        differs and f"This differs from what {standard}.",
    )
    lines = [columns.paint(BOLD, f"{printable(name)} ({rerun.target.family.name})")]
    lines += [columns.fill(remark) for remark in remarks if remark]
    for index, raw in raws.items():
        heading = f"ENGINE, CHOICE {index}" if len(raws) > 1 else "ENGINE"
        lines.append(columns.compare((heading, "REPAIRED"), raw, result.answers.get(index, Answer())))
    return "\n".join([*lines, ""])


def _cases(name: str, rerun: Rerun, notes: list[str]) -> list[JsonObject]:
    if not rerun.api.repaired:
        notes.append(f"no case is written for {name}: its API is not repaired")
        return []
    try:
        notes += [f"a case cannot state {what}, so it may not pass" for what in cases.beyond_a_case(rerun)]
        return [cases.case_of(f"replay/{name}{f'-{at}' if at else ''}", rerun, at) for at in rerun.raw]
    except ApiError as error:
        notes.append(f"no case is written for {name}: {error}")
        return []


def _read(name: str) -> bytes:
    try:
        return sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    except OSError as error:
        raise SettingsError(f"cannot read {name}: {error.strerror}") from None


def _read_request(name: str | None) -> JsonObject | None:
    if name is None:
        return None
    try:
        request = json_object(decode(_read(name), []))
    except UnreadableError as error:
        raise SettingsError(f"--request: {error}") from None
    if request is None:
        raise SettingsError(f"--request: {name} is not a JSON object")
    return request


def _append(path: Path, written: list[JsonObject]) -> None:
    try:
        with path.open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            separator = b"" if file.read(1) in (b"", b"\n") else b"\n"
            file.write(separator + b"".join(jsonio.dumps(case) + b"\n" for case in written))
    except OSError as error:
        raise SettingsError(f"--write-case: cannot write {path}: {error.strerror or error}") from None
    print(f"Cases written to {path}: {len(written)}. Check what each expects.", file=sys.stderr)
