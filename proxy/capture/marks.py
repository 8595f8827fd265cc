"""Which repair changed which characters.

The fixers are switched on one at a time, in the chain's order. What differs between two such runs is the work
of the fixer that was added, so this needs no knowledge of any family's markup.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, groupby
from typing import Literal, NamedTuple

from proxy.capture.answers import Answer
from proxy.capture.delivery import UNEXPLAINED
from proxy.capture.replay import Rerun, Result
from proxy.formats.json_scanner import type_of
from proxy.request.options import FIXER_NAMES

_SHORT = 300
_ANCHOR = 12

_CHAIN_ORDER = ("reasoning", "calls", "leaks", "json_answer", "call_shape", "coercion")
_LEAVE_TEXT_ALONE = {"id", "finish_reason", "cut_call", "field_name", "field_type", "empty_entry"}
_STOP_STRING = "reasoning.stop_string"  # it ends the reply, and moves nothing
_ID_CAUSES = ("call_shape.id", "calls.", "call_shape.repeated_header", "call_shape.", "")
_FINISH_CAUSES = ("call_shape.cut_call", "call_shape.finish_reason", _STOP_STRING)

_WORDS = re.compile(r"<[|｜][^<>\s]{1,60}>|</?\w{1,60}>|\w+|.", re.DOTALL)
_JSON_VALUES = re.compile(r'"(?:[^"\\]|\\.)*+"|[\w.+-]+|.', re.DOTALL)


class Matching(NamedTuple):
    sources: dict[int, int]  # the old position of each new token that has one
    changes: list[tuple[range, range]]  # the old and new runs between those


def match(old: list[str], new: list[str]) -> Matching:
    # One character for each token, so that str.find can search for a run of them.
    letters = {token: chr(number) for number, token in enumerate(dict.fromkeys(old + new))}
    before, after = ("".join(map(letters.__getitem__, tokens)) for tokens in (old, new))
    matching, old_end, new_end = Matching({}, []), 0, 0
    for was, now, size in (*sorted(_runs(before, after, 0, 0)), (len(old), len(new), 0)):
        if (was, now) != (old_end, new_end):
            matching.changes.append((range(old_end, was), range(new_end, now)))
        old_end, new_end = was + size, now + size
        matching.sources.update(zip(range(now, new_end), range(was, old_end), strict=True))
    return matching


def shared_start(old: Sequence[object], new: Sequence[object]) -> int:
    shortest = min(len(old), len(new))
    return next((at for at in range(shortest) if old[at] != new[at]), shortest)


def shared_ends(old: str, new: str) -> tuple[int, int]:
    """The lengths of the start and of the end that both have. They do not overlap."""
    head = shared_start(old, new)
    return head, shared_start(old[head:][::-1], new[head:][::-1])


def _runs(old: str, new: str, was: int, now: int) -> Iterator[tuple[int, int, int]]:
    """Each shared run's two starts and its size. `old` starts at `was`, and `new` at `now`."""
    head, tail = shared_ends(old, new)
    ends = (was, now, head), (was + len(old) - tail, now + len(new) - tail, tail)
    yield from (run for run in ends if run[2])
    old, new, was, now = old[head : len(old) - tail], new[head : len(new) - tail], was + head, now + head
    if len(old) * len(new) <= _SHORT**2:
        blocks = SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
        yield from ((was + a, now + b, size) for a, b, size in blocks if size)
    elif cut := _shared_point(old, new):
        yield from _runs(old[: cut[0]], new[: cut[1]], was, now)
        yield from _runs(old[cut[0] :], new[cut[1] :], was + cut[0], now + cut[1])


def _shared_point(old: str, new: str) -> tuple[int, int] | None:
    """Repairs mostly take text away, so a piece of the new text is likely just further on in the old."""
    for eighths in (4, 3, 5, 2, 6, 1, 7):
        at = len(new) * eighths // 8
        anchor = new[at : at + _ANCHOR]
        found = old.find(anchor, at)
        if at and (found := found if found >= 0 else old.rfind(anchor)) >= 0:
            return found, at
    return None


class Mark(NamedTuple):
    how: Literal["removed", "added", "moved"]
    repair: str


class MarkedText(NamedTuple):
    text: str
    mark: Mark | None = None


Side = dict[str, list[MarkedText]]  # by the labels of Answer.labelled
Cause = Callable[[str, Answer, Answer], str | None]  # why a label's value, as repaired, is not the one sent


class _Token(NamedTuple):
    text: str
    channel: str
    label: str


class _Change(NamedTuple):
    """Tokens that went, and those that came in their place."""

    olds: range
    news: range
    name: str


class _Alignment(NamedTuple):
    sources: dict[int, int]  # the old position of each new token that has one
    changes: list[_Change]  # those whose repair is known


def marked_choices(rerun: Rerun, sent: dict[int, Answer], cause: Cause) -> dict[int, tuple[Side, Side]]:
    """Each choice, raw and repaired. `sent` is what the client got."""
    final = rerun.run()
    stages = list(_stages(rerun, final))
    choices = {}
    for index, raw in rerun.raw.items():
        tracker = _Tracker(raw)
        for outcome, repairs in stages:
            tracker.advance(outcome.answers.get(index, Answer()), repairs)
        repaired, got = final.answers.get(index, Answer()), sent.get(index, Answer())
        causes = {label: cause(label, repaired, got) for label in repaired.labelled() | got.labelled()}
        tracker.deliver(got, causes)
        choices[index] = tracker.sides(repaired, final.repairs, causes)
    return choices


def plain(answer: Answer) -> Side:
    return {label: [MarkedText(text)] for label, text in answer.labelled().items() if text}


def _stages(rerun: Rerun, final: Result) -> Iterator[tuple[Result, list[str]]]:
    order = [*_CHAIN_ORDER, *(name for name in FIXER_NAMES if name not in _CHAIN_ORDER)]
    for at, fixer in enumerate(order):
        if repairs := [name for name in final.repairs if name.startswith(f"{fixer}.")]:
            in_text = [name for name in repairs if name.partition(".")[2] not in _LEAVE_TEXT_ALONE]
            yield rerun.run(without=tuple(order[at + 1 :])), in_text or repairs
    yield final, final.repairs or [UNEXPLAINED]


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
        is_coercion = all(name.startswith("coercion.") for name in repairs)
        old, new = (_tokens(each, _JSON_VALUES if is_coercion else _WORDS) for each in (before, answer))
        aligned = _coerced_values(old, new, repairs) if is_coercion else None
        self._follow(old, new, aligned or _alignment(old, new, repairs), ", ".join(dict.fromkeys(repairs)))

    def deliver(self, answer: Answer, causes: dict[str, str | None]) -> None:
        """The last step, in which no text moves to another label."""
        before, self._now = self._now, answer
        if _texts(before) != _texts(answer):
            old, new = _tokens(before, _WORDS), _tokens(answer, _WORDS)
            self._follow(old, new, _by_label(old, new, causes), UNEXPLAINED)

    def _follow(self, old: list[_Token], new: list[_Token], aligned: _Alignment, together: str) -> None:
        starts = [0, *accumulate(len(token.text) for token in old)]
        sources = aligned.sources
        removers = {was: change.name for change in aligned.changes for was in change.olds}
        adders = {now: change.name for change in aligned.changes for now in change.news}
        for was in set(range(len(old))) - set(sources.values()):
            self._mark_raw(slice(starts[was], starts[was + 1]), Mark("removed", removers.get(was, together)))
        moved = Mark("moved", ", ".join(name for name in together.split(", ") if name != _STOP_STRING))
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
                self._mark_raw(chars, moved)
                marks += [moved] * len(token.text)
        self._marks, self._origins = marks, origins

    def sides(self, repaired: Answer, repairs: list[str], causes: dict[str, str | None]) -> tuple[Side, Side]:
        raw, now = self._raw, self._now
        by_id = next((name for cause in _ID_CAUSES for name in repairs if name.startswith(cause)), None)
        by_finish = next((name for name in _FINISH_CAUSES if name in repairs), None)
        whole = {label: causes.get(label) or by_id for label in raw.labelled() | now.labelled()}
        steps = (by_finish if repaired.finish != raw.finish else None, causes["finish"])
        whole["finish"] = ", ".join(filter(None, steps))
        return (
            _side(raw, self._raw_marks, now, "removed", whole),
            _side(now, self._marks, raw, "added", whole),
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
    texts = ((_channel(label), label, text) for label, text in _texts(answer).items())
    return [_Token(word, channel, label) for channel, label, text in texts for word in pattern.findall(text)]


def _alignment(old: list[_Token], new: list[_Token], repairs: list[str]) -> _Alignment:
    sources, changes = match([token.text for token in old], [token.text for token in new])
    # Content that followed a call now stands before it, and one diff cannot see both in order.
    moves = {now: was for now, was in sources.items() if {old[was].channel, new[now].channel} != {"content"}}
    taken = set(moves.values())
    olds = [at for at, token in enumerate(old) if token.channel == "content" and at not in taken]
    news = [at for at, token in enumerate(new) if token.channel == "content" and at not in moves]
    stays, _ = match([old[at].text for at in olds], [new[at].text for at in news])
    # With one change for each repair, they came in the same order.
    named = zip(changes, repairs, strict=True) if len(repairs) == len(changes) else ()
    sources = moves | {news[now]: olds[was] for now, was in stays.items()}
    return _Alignment(sources, [_Change(*change, name) for change, name in named])


def _coerced_values(old: list[_Token], new: list[_Token], repairs: list[str]) -> _Alignment | None:
    """A coercion replaces whole values and nothing else, and the new value's type names it."""
    aligned, was, now = _Alignment({}, []), 0, 0
    while was < len(old) and now < len(new):
        if old[was] == new[now]:
            aligned.sources[now] = was
            was, now = was + 1, now + 1
            continue
        change = _Change(_value(old, was), _value(new, now), f"coercion.to_{type_of(new[now].text)}")
        if change.name not in repairs:
            return None
        aligned.changes.append(change)
        was, now = change.olds.stop, change.news.stop
    return aligned if (was, now) == (len(old), len(new)) else None


def _value(tokens: list[_Token], start: int) -> range:
    depth = 0
    for at in range(start, len(tokens)):
        depth += (tokens[at].text in "[{") - (tokens[at].text in "]}")
        if depth <= 0:
            return range(start, at + 1)
    return range(start, len(tokens))


def _by_label(old: list[_Token], new: list[_Token], causes: dict[str, str | None]) -> _Alignment:
    aligned, old_spans, new_spans = _Alignment({}, []), _spans(old), _spans(new)
    for label in old_spans | new_spans:
        olds, news = old_spans.get(label, range(0)), new_spans.get(label, range(0))
        sources, _ = match([old[at].text for at in olds], [new[at].text for at in news])
        aligned.sources.update({news[now]: olds[was] for now, was in sources.items()})
        aligned.changes.append(_Change(olds, news, causes.get(label) or UNEXPLAINED))
    return aligned


def _spans(tokens: list[_Token]) -> dict[str, range]:
    spans, start = {}, 0
    for label, run in groupby(token.label for token in tokens):
        spans[label] = range(start, start + sum(1 for _ in run))
        start = spans[label].stop
    return spans


def _side(
    answer: Answer,
    marks: list[Mark | None],
    other: Answer,
    how: Literal["removed", "added"],
    whole: dict[str, str | None],
) -> Side:
    kept = {(_channel(label), text) for label, text in other.labelled().items()}
    side: Side = {}
    at = 0
    for label, text in answer.labelled().items():
        if not text:
            continue
        if (channel := _channel(label)) in ("id", "finish"):
            mark = None if (channel, text) in kept else Mark(how, whole[label] or UNEXPLAINED)
            side[label] = [MarkedText(text, mark)]
            continue
        runs = groupby(zip(text, marks[at : at + len(text)], strict=True), lambda pair: pair[1])
        side[label] = [MarkedText("".join(char for char, _ in run), mark) for mark, run in runs]
        at += len(text)
    return side
