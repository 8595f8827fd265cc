"""Whether a call's marker is only shown: it is in Markdown code, or in an example that began there."""

from proxy.formats.fences import Fences
from proxy.formats.markers import Markers

_LAYOUT = " \t\r\n>`~"  # all that lies between an example's outer and inner opener


class Quoting:
    __slots__ = ("_closers", "_in_example", "_opener_left", "_openers", "_shown", "_tail", "fences")

    def __init__(self, section_open: set[str], section_close: Markers) -> None:
        self.fences = Fences()
        self._openers = section_open
        self._closers = section_close
        self._shown = False  # a section's opener was, and its example may go on
        self._opener_left = 0  # how much of that opener is still to be read
        self._in_example = False  # an inner marker followed it, so it was more than a mention
        self._tail = ""

    def read(self, text: str) -> None:
        self.fences.read(text)
        if not self._shown:
            return
        if self._in_example:
            text = self._tail + text
            start, closer = self._closers.find(text)
            self._shown, self._tail = not closer, text[start:]
        else:
            self._shown = not text[self._opener_left :].strip(_LAYOUT)
            self._opener_left = max(0, self._opener_left - len(text))

    def verdict(self, marker: str) -> bool | None:
        """About the marker that comes next. None if only a `Lookahead` can tell."""
        verdict = self.fences.verdict()
        if marker in self._openers:
            self._shown, self._in_example = verdict is not False, False
            self._opener_left, self._tail = len(marker), ""
        elif self._shown:
            self._in_example = True
            return True
        return verdict

    def end_example(self) -> None:
        """The marker that was in doubt is real."""
        self._shown = False
