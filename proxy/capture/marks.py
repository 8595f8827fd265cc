"""Which repair changed which characters.

The fixers are switched on one at a time, in the chain's order. What differs between two such runs is the work
of the fixer that was added, so this needs no knowledge of any family's markup.
"""

import re
from collections.abc import Iterator
from itertools import accumulate, groupby
from typing import Literal, NamedTuple

from proxy.capture.answers import Answer
from proxy.capture.matching import Matching, match
from proxy.capture.rerun import Outcome, Rerun
from proxy.fixers.chain import FIXER_NAMES

_CHAIN_ORDER = ("reasoning", "calls", "leaks", "json_answer", "call_shape", "coercion")
_LEAVE_TEXT_ALONE = {"id", "finish_reason", "cut_call", "field_name", "field_type", "empty_entry"}
_ID_CAUSES = ("call_shape.id", "calls.", "call_shape.repeated_header", "call_shape.", "")
_FINISH_CAUSES = ("call_shape.cut_call", "call_shape.finish_reason")
_UNEXPLAINED = "not seen in a replay"

_WORDS = re.compile(r"<[|｜][^<>\s]{1,60}>|</?\w{1,60}>|\w+|.", re.DOTALL)
_JSON_VALUES = re.compile(r'"(?:[^"\\]|\\.)*+"|[\w.+-]+|.', re.DOTALL)


class Mark(NamedTuple):
    how: Literal["removed", "added", "moved"]
    repair: str


class MarkedText(NamedTuple):
    text: str
    mark: Mark | None = None


Side = dict[str, list[MarkedText]]  # by the labels of Answer.labelled


class _Token(NamedTuple):
    text: str
    channel: str


def marked_choices(rerun: Rerun, sent: dict[int, Answer] | None) -> dict[int, tuple[Side, Side]]:
    """Each choice, raw and repaired. `sent` is what the client got, where that is known."""
    final = rerun.run()
    stages = list(_stages(rerun, final))
    choices = {}
    for index, raw in rerun.raw.items():
        tracker = _Tracker(raw)
        for outcome, repairs in stages:
            tracker.advance(outcome.answers.get(index, Answer()), repairs)
        repaired = (final.answers if sent is None else sent).get(index, Answer())
        tracker.advance(repaired, [_UNEXPLAINED])
        choices[index] = tracker.sides(final.repairs)
    return choices


def plain(answer: Answer) -> Side:
    return {label: [MarkedText(text)] for label, text in answer.labelled().items() if text}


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
        pattern = _JSON_VALUES if repairs[0].startswith("coercion.") else _WORDS
        old, new = _tokens(before, pattern), _tokens(answer, pattern)
        starts = [0, *accumulate(len(token.text) for token in old)]
        sources, changes = _alignment(old, new)
        together = ", ".join(dict.fromkeys(repairs))
        # With one change for each repair, they came in the same order.
        named = list(zip(repairs, changes, strict=True)) if len(repairs) == len(changes) else []
        removers = {was: name for name, (olds, _) in named for was in olds}
        adders = {now: name for name, (_, news) in named for now in news}
        for was in set(range(len(old))) - set(sources.values()):
            self._mark_raw(slice(starts[was], starts[was + 1]), Mark("removed", removers.get(was, together)))
        marks: list[Mark | None] = []
        origins: list[int | None] = []
        for now, token in enumerate(new):
            if now not in sources:
                marks += [Mark("added", adders.get(now, together))] * len(token.text)
                origins += [None] * len(token.text)
                continue
            chars = slice(starts[sources[now]], starts[sources[now] + 1])
            origins += self._origins[chars]
            if old[sources[now]].channel == token.channel:
                marks += self._marks[chars]
            else:
                self._mark_raw(chars, Mark("moved", together))
                marks += [Mark("moved", together)] * len(token.text)
        self._marks, self._origins = marks, origins

    def sides(self, repairs: list[str]) -> tuple[Side, Side]:
        raw, now = self._raw, self._now
        whole = {
            "id": next(
                (name for cause in _ID_CAUSES for name in repairs if name.startswith(cause)), _UNEXPLAINED
            ),
            "finish": next((name for name in _FINISH_CAUSES if name in repairs), _UNEXPLAINED),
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


def _tokens(answer: Answer, pattern: re.Pattern[str]) -> list[_Token]:
    channels = ((_channel(label), text) for label, text in _texts(answer).items())
    return [_Token(word, channel) for channel, text in channels for word in pattern.findall(text)]


def _alignment(old: list[_Token], new: list[_Token]) -> Matching:
    sources, changes = match([token.text for token in old], [token.text for token in new])
    # Content that followed a call now stands before it, and one diff cannot see both in order.
    moves = {now: was for now, was in sources.items() if {old[was].channel, new[now].channel} != {"content"}}
    taken = set(moves.values())
    olds = [at for at, token in enumerate(old) if token.channel == "content" and at not in taken]
    news = [at for at, token in enumerate(new) if token.channel == "content" and at not in moves]
    stays, _ = match([old[at].text for at in olds], [new[at].text for at in news])
    return Matching(moves | {news[now]: olds[was] for now, was in stays.items()}, changes)


def _side(answer: Answer, marks: list[Mark | None], other: Answer, whole: dict[str, Mark]) -> Side:
    kept = {(_channel(label), text) for label, text in other.labelled().items()}
    side: Side = {}
    at = 0
    for label, text in answer.labelled().items():
        if not text:
            continue
        if (channel := _channel(label)) in whole:
            side[label] = [MarkedText(text, None if (channel, text) in kept else whole[channel])]
            continue
        runs = groupby(zip(text, marks[at : at + len(text)], strict=True), lambda pair: pair[1])
        side[label] = [MarkedText("".join(char for char, _ in run), mark) for mark, run in runs]
        at += len(text)
    return side
