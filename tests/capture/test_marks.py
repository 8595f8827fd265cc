"""The marks' laws, on every case of tests/cases."""

from dataclasses import replace

import pytest

from proxy.capture import cases, marks, replay
from proxy.capture.answers import read_answers
from proxy.request.turn import SPELLED_BRACKET
from tests.fixers.harness import CASES
from tests.support import wire


def rerun_of(case):
    return cases.rerun_of({"expect": {}, **case}, replay.Given({}))


def marked(rerun, sent=None):
    return marks.marked_choices(rerun, sent or rerun.run().answers, lambda *_: None)[0]


def joined(side):
    return {label: "".join(piece.text for piece in pieces) for label, pieces in side.items()}


def kept(side):
    return sorted(
        char
        for label, pieces in side.items()
        if not label.startswith(("id", "finish"))
        for piece in pieces
        if piece.mark is None or piece.mark.how == "moved"
        for char in piece.text
    )


@pytest.mark.parametrize("case", [case for case in CASES if "expect" in case], ids=lambda case: case["id"])
def test_marks_account_for_every_change(case):
    rerun = rerun_of(case)
    outcome = rerun.run()
    raw, repaired = marked(rerun, outcome.answers)
    assert joined(raw) == joined(marks.plain(read_answers(rerun.reply)[0]))
    assert joined(repaired) == joined(marks.plain(outcome.answers[0]))
    assert kept(raw) == kept(repaired)
    found = {piece.mark for side in (raw, repaired) for pieces in side.values() for piece in pieces} - {None}
    assert {name for mark in found for name in mark.repair.split(", ")} <= set(outcome.repairs)


def test_text_after_a_call_is_not_marked():
    text = f"Soon.{wire.kimi_call('tides', '{}')}Done."
    case = {"profile": "kimi-k2", "engine": {"text": text}, "request": {"tools": [wire.tool("tides")]}}
    raw, repaired = marked(rerun_of(case))
    assert [piece.text for piece in raw["content"] if not piece.mark] == ["Soon.", "Done."]
    assert repaired["content"] == [marks.MarkedText("Soon.Done.")]


def test_a_spelled_marker_is_shown_as_written():
    rerun = rerun_of(
        {"profile": "kimi-k2.5", "engine": {"text": f"Hm.</think>Write {SPELLED_BRACKET}/think>."}}
    )
    raw, repaired = marked(replace(rerun, turn={"marks_spelled_brackets": True}))
    assert raw["content"][-1] == repaired["content"][0] == marks.MarkedText("Write </think>.")


def test_a_long_reply_keeps_its_marks_small():
    thought = "".join(f"Step {number} is a tide.\n" for number in range(3000))
    case = {"profile": "qwen3", "engine": {"text": f"<think>{thought}</think>{'Noon. ' * 9000}<|im_end|>"}}
    raw, _ = marked(rerun_of(case))
    removed = [piece.text.strip() for piece in raw["content"] if piece.mark and piece.mark.how == "removed"]
    assert removed == ["<think>", "</think>", "<|im_end|>"]


def test_long_arguments_are_moved_and_not_rewritten():
    body = " ".join(f"line{number % 97}" for number in range(5000))
    text = f'<tool_call>\n{{"name": "write", "arguments": {{"body": "{body}"}}}}\n</tool_call>'
    case = {"profile": "qwen3", "engine": {"text": text}, "request": {"tools": [wire.tool("write")]}}
    _, repaired = marked(rerun_of(case))
    assert [piece.mark for piece in repaired["arguments"]] == [marks.Mark("moved", "calls.markup")]
