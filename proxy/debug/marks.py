"""Which repair changed which characters.

The fixers are switched on one at a time, in the chain's order. What differs between two such runs is the work
of the fixer that was added, so this needs no knowledge of any family's markup.
"""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import accumulate, groupby
from typing import Literal, NamedTuple

from proxy.debug.answers import Answer, read_answers
from proxy.debug.rerun import Outcome, Rerun
from proxy.fixers.chain import FIXER_NAMES

_CHAIN_ORDER = ("reasoning", "calls", "leaks", "json_answer", "call_shape", "coercion")
_LEAVE_TEXT_ALONE = {"id", "finish_reason", "field_name", "field_type", "empty_entry"}
_UNEXPLAINED = "not seen in a replay"

_MARKER = r"<[|｜][^<>\s]{1,60}>|</?\w{1,60}>"
_WORDS = re.compile(rf"{_MARKER}|\w+|.", re.DOTALL)
_JSON_VALUES = re.compile(r'"(?:[^"\\]|\\.)*+"|[\w.+-]+|.', re.DOTALL)
_LINES = re.compile(rf"{_MARKER}|[^<\n]+|.", re.DOTALL)
# A diff is quadratic at worst. Longer texts are compared by line, and longer ones still as one piece.
_MOST_TOKENS = 6000


class Mark(NamedTuple):
    how: Literal["removed", "added", "moved"]
    repair: str


class Piece(NamedTuple):
    text: str
    mark: Mark | None = None


Side = dict[str, list[Piece]]  # by the labels of Answer.labelled


class _Token(NamedTuple):
    text: str
    channel: str


def marked_choices(rerun: Rerun, sent: dict[int, Answer] | None) -> dict[int, tuple[Side, Side]]:
    """Each choice, raw and repaired. `sent` is what the client got, where that is known."""
    final = rerun.run()
    stages = list(_stages(rerun, final))
    choices = {}
    for index, raw in read_answers(rerun.reply).items():
        tracker = _Tracker(raw)
        for outcome, repairs in stages:
            tracker.advance(outcome.answers.get(index, Answer()), repairs)
        repaired = (final.answers if sent is None else sent).get(index, Answer())
        tracker.advance(repaired, [_UNEXPLAINED])
        choices[index] = tracker.sides(final.repairs)
    return choices


def plain(answer: Answer) -> Side:
    return {label: [Piece(text)] for label, text in answer.labelled().items() if text}


def _stages(rerun: Rerun, final: Outcome) -> Iterator[tuple[Outcome, list[str]]]:
    order = [*_CHAIN_ORDER, *(name for name in FIXER_NAMES if name not in _CHAIN_ORDER)]
    for at, fixer in enumerate(order):
        if repairs := [name for name in final.repairs if name.startswith(f"{fixer}.")]:
            in_text = [name for name in repairs if name.partition(".")[2] not in _LEAVE_TEXT_ALONE]
            yield rerun.run(without=tuple(order[at + 1 :])), in_text or repairs
    yield final, final.repairs or [_UNEXPLAINED]


class _Tracker:
    """Follows each character of the raw answer through the stages."""

    def __init__(self, raw: Answer) -> None:
        self._raw = self._now = raw
        size = sum(map(len, _texts(raw).values()))
        self._raw_marks: list[Mark | None] = [None] * size
        self._marks: list[Mark | None] = [None] * size
        self._origins: list[int | None] = list(range(size))

    def advance(self, answer: Answer, repairs: list[str]) -> None:
        before, self._now = self._now, answer
        if _texts(before) == _texts(answer):
            return
        old, new = _tokens(before, answer, by_value=repairs[0].startswith("coercion."))
        starts = [0, *accumulate(len(token.text) for token in old)]
        blocks = _blocks([token.text for token in old], [token.text for token in new])
        together = ", ".join(dict.fromkeys(repairs))
        # With one change for each repair, they came in the same order.
        names = iter(repairs if len(repairs) == sum(not same for same, _, _ in blocks) else ())
        marks: list[Mark | None] = []
        origins: list[int | None] = []
        for same, olds, news in blocks:
            if not same:
                name = next(names, together)
                self._mark_raw(slice(starts[olds.start], starts[olds.stop]), Mark("removed", name))
                size = sum(len(new[at].text) for at in news)
                marks += [Mark("added", name)] * size
                origins += [None] * size
                continue
            for was, now in zip(olds, news, strict=True):
                chars = slice(starts[was], starts[was + 1])
                origins += self._origins[chars]
                if old[was].channel == new[now].channel:
                    marks += self._marks[chars]
                else:
                    self._mark_raw(chars, Mark("moved", together))
                    marks += [Mark("moved", together)] * len(old[was].text)
        self._marks, self._origins = marks, origins

    def sides(self, repairs: list[str]) -> tuple[Side, Side]:
        raw, now = self._raw, self._now
        parsed = next((name for name in repairs if name.startswith("calls.")), "call_shape.id")
        whole = {
            "id": "call_shape.id" if "call_shape.id" in repairs else parsed,
            "finish": "call_shape.finish_reason" if raw.finish and now.finish else _UNEXPLAINED,
        }
        return (
            _side(raw, self._raw_marks, now, {key: Mark("removed", name) for key, name in whole.items()}),
            _side(now, self._marks, raw, {key: Mark("added", name) for key, name in whole.items()}),
        )

    def _mark_raw(self, chars: slice, mark: Mark) -> None:
        for origin in self._origins[chars]:
            if origin is not None:
                self._raw_marks[origin] = mark


def _channel(label: str) -> str:
    return label.partition(" ")[0]


def _texts(answer: Answer) -> dict[str, str]:
    """Ids and the finish are compared whole, and not followed."""
    return {key: text for key, text in answer.labelled().items() if _channel(key) not in ("id", "finish")}


def _tokens(before: Answer, after: Answer, by_value: bool) -> tuple[list[_Token], list[_Token]]:
    for pattern in (_JSON_VALUES if by_value else _WORDS, _LINES):
        old, new = (
            [_Token(word, _channel(key)) for key, text in texts.items() for word in pattern.findall(text)]
            for texts in (_texts(before), _texts(after))
        )
        if max(len(old), len(new)) <= _MOST_TOKENS:
            break
    return old, new


def _blocks(old: list[str], new: list[str]) -> list[tuple[bool, range, range]]:
    """Runs of tokens, and whether each is the same on both sides."""
    shortest = min(len(old), len(new))
    head = next((at for at in range(shortest) if old[at] != new[at]), shortest)
    tail = next((at for at in range(shortest - head) if old[~at] != new[~at]), shortest - head)
    olds, news = range(head, len(old) - tail), range(head, len(new) - tail)
    middle = [(False, olds, news)]
    if max(len(olds), len(news)) <= _MOST_TOKENS:
        matcher = SequenceMatcher(None, old[head : olds.stop], new[head : news.stop], len(news) > 1000)
        middle = [(tag == "equal", olds[a:b], news[c:d]) for tag, a, b, c, d in matcher.get_opcodes()]
    ends = (True, range(olds.stop, len(old)), range(news.stop, len(new)))
    return [(True, range(head), range(head)), *middle, ends]


def _side(answer: Answer, marks: list[Mark | None], other: Answer, whole: dict[str, Mark]) -> Side:
    kept = {(_channel(label), text) for label, text in other.labelled().items()}
    side: Side = {}
    at = 0
    for label, text in answer.labelled().items():
        if not text:
            continue
        if (channel := _channel(label)) in whole:
            side[label] = [Piece(text, None if (channel, text) in kept else whole[channel])]
            continue
        runs = groupby(zip(text, marks[at : at + len(text)], strict=True), lambda pair: pair[1])
        side[label] = [Piece("".join(char for char, _ in run), mark) for mark, run in runs]
        at += len(text)
    return side
