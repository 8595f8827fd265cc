"""Stop strings, matched on the text: an engine that matches token ids misses other spellings of them."""

from collections.abc import Sequence

from proxy.request.turn import SPELLED_BRACKET
from proxy.wire.errors import bad_field
from proxy.wire.jsonio import JsonObject

_MOST_STOPS = 64
_LONGEST_STOP = 1024


def read_stops(body: JsonObject) -> list[str]:
    given = body.get("stop")
    stops = [] if given is None else given if isinstance(given, list) else [given]
    if any(type(stop) is not str for stop in stops):
        raise bad_field("stop", "must be a string or an array of strings")
    if len(stops) > _MOST_STOPS or any(len(stop) > _LONGEST_STOP for stop in stops):
        raise bad_field("stop", f"takes at most {_MOST_STOPS} strings of {_LONGEST_STOP} characters")
    return [stop for stop in stops if stop]


class StopMatcher:
    """Holds back the longest tail that could still become a stop string."""

    def __init__(self, stops: Sequence[str], keep: bool) -> None:
        self._stops = stops
        self._keep = keep
        self._held = ""
        self.matched: str | None = None

    @property
    def holding(self) -> bool:
        return bool(self._held)

    def push(self, text: str) -> str:
        marked = self._held + text
        plain = marked.replace(SPELLED_BRACKET, "<")
        found = [(at + len(stop), at) for stop in self._stops if (at := plain.find(stop)) >= 0]
        if found:
            end, start = min(found)
            self.matched, self._held = plain[start:end], ""
            return marked[: _marked_length(marked, end if self._keep else start)]
        cut = _marked_length(marked, min(_start_of_partial(plain, stop) for stop in self._stops))
        self._held = marked[cut:]
        return marked[:cut]

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held


def _start_of_partial(text: str, stop: str) -> int:
    at = text.find(stop[0], max(len(text) - len(stop) + 1, 0))
    while at >= 0 and not stop.startswith(text[at:]):
        at = text.find(stop[0], at + 1)
    return at if at >= 0 else len(text)


def _marked_length(marked: str, length: int) -> int:
    """The length of the same start of the text, with its spelled brackets marked."""
    at = marked.find(SPELLED_BRACKET)
    while 0 <= at < length:
        length += 1
        at = marked.find(SPELLED_BRACKET, at + 1)
    return length
