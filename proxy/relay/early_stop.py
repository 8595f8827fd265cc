"""Makes an engine's reply end as if the engine had met the stop string in the answer itself.

It only finds the place. The text is cut by the fixers, which then read an ordinary, finished reply.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import count
from typing import cast

from proxy.events import Event, Finish
from proxy.fixers import order
from proxy.fixers.fixer import Context, Fixer
from proxy.fixers.stop_strings import StopStrings
from proxy.request.options import Options
from proxy.request.turn import Turn
from proxy.wire import engine_errors, frames, jsonio, large_json, sse
from proxy.wire.frames import Part
from proxy.wire.jsonio import JsonObject

_HEADER_KEYS = ("id", "object", "created", "model")


@dataclass(slots=True)
class _Choice:
    fixers: list[Fixer]  # the last is StopStrings
    tokens: int = 0  # the engine's count, or else its events
    engine_finished: bool = False

    @property
    def matched(self) -> str | None:
        return cast(StopStrings, self.fixers[-1]).matcher.matched

    def read(self, events: list[Event]) -> None:
        for fixer in self.fixers:
            given, events = events, []
            for event in given:
                fixer.feed(event, events)


class EarlyStop:
    def __init__(self, turn: Turn, config: Options, choices: int) -> None:
        assert turn.stops
        self._turn, self._stops = turn, turn.stops
        self.config = config
        self.expected_choices = choices
        self._choices: dict[int, _Choice] = {}
        self._usage: JsonObject = {}
        self.ended = False  # the engine is still generating, and nothing more of it is needed

    def event(self, event: bytes) -> bytes:
        """What stands for one of the engine's events."""
        if self.ended:
            return b""
        doc = _chunk(sse.payload(event))
        parts = frames.decode(event, doc).parts if doc else []
        if not doc or not parts:
            return event
        usage = doc.pop("usage", None) if self._stops.hides_usage else doc.get("usage")
        header = {key: doc[key] for key in _HEADER_KEYS if key in doc}
        endings: list[JsonObject] = []
        doc["choices"] = []
        for part in parts:
            choice = self._choice(part.index)
            self._count(choice, part, usage)
            if choice.matched:
                continue
            doc["choices"].append(part.choice)
            choice.read(part.sent)
            if choice.matched and choice.engine_finished:
                _mark(part.choice, choice.matched)
            elif choice.matched:
                endings.append(_mark({"index": part.index, "delta": {}}, choice.matched))
        out = sse.with_payload(event, jsonio.dumps(doc)) if doc["choices"] else b""
        if endings:
            out += sse.encode(jsonio.dumps({**header, "choices": endings}))
        return out + self._end(header) if self._is_wasting() else out

    def whole(self, body: bytes) -> bytes:
        """The same for a reply that came in one piece."""
        doc, changed = _chunk(body), False
        for part in frames.decode(body, doc).parts if doc else ():
            choice = _Choice(self._fixers())
            is_finished = part.sent and type(part.sent[-1]) is Finish
            choice.read(part.sent if is_finished else [*part.sent, Finish(None)])
            if choice.matched:
                _mark(part.choice, choice.matched)
                changed = True
        return jsonio.dumps(doc) if changed else body

    def _fixers(self) -> list[Fixer]:
        rows = order.up_to_stop_strings(tuple(self.config.disable_fixer))
        return order.build(rows, Context(self._turn, self.config, Counter(), count(-1, -1)))

    def _choice(self, index: int) -> _Choice:
        if index not in self._choices:
            self._choices[index] = _Choice(self._fixers())
        return self._choices[index]

    def _count(self, choice: _Choice, part: Part, usage: object) -> None:
        if type(usage) is dict and type(usage.get("completion_tokens")) is int:
            self._usage, choice.tokens = usage, usage["completion_tokens"]
        elif part.sent:
            choice.tokens += 1
        choice.engine_finished |= bool(part.sent) and type(part.sent[-1]) is Finish

    def _is_wasting(self) -> bool:
        running = [choice for choice in self._choices.values() if not choice.engine_finished]
        all_began = len(self._choices) >= self.expected_choices
        return all_began and bool(running) and all(choice.matched for choice in running)

    def _end(self, header: JsonObject) -> bytes:
        self.ended = True
        if not self._stops.sends_usage:
            return sse.DONE
        given = self._usage.get("prompt_tokens")
        prompt = given if type(given) is int else 0
        completion = sum(choice.tokens for choice in self._choices.values())
        counts = {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
        }
        return sse.encode(jsonio.dumps({**header, "choices": [], "usage": self._usage | counts})) + sse.DONE


def _mark(choice: JsonObject, matched: str) -> JsonObject:
    choice["finish_reason"], choice["matched_stop"] = "stop", matched
    if "stop_reason" in choice:  # vLLM's name for it
        choice["stop_reason"] = matched
    return choice


def _chunk(data: bytes | None) -> JsonObject | None:
    if not data:
        return None
    try:
        doc = large_json.loads_reply(data) if len(data) > large_json.LARGE_BYTES else jsonio.loads(data)
    except ValueError:
        return None
    return doc if type(doc) is dict and not engine_errors.is_error(doc) else None
