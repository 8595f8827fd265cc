"""Finding where reasoning ends: at its closing tag, or at a call that the model makes without closing it.

A marker that the model only talks about ends nothing. That is a closing tag that is a code span, as in
"it splits at `</think>`", and a call's opener that no call follows.
"""

from proxy.catalog.family import Span
from proxy.events import CallStart, Text
from proxy.fixers.fixer import Context
from proxy.formats.markers import markers_of
from proxy.formats.parser import CallParser, Markup
from proxy.formats.quoting import QuotedTags, closes_span

_LONGEST_TRIAL = 1024  # of the text behind an opener


class ReasoningEnd:
    def __init__(self, context: Context, tags: Span | None, markup: Markup | None) -> None:
        """Without `tags` only a call ends the reasoning, and without `markup` only the closing tag."""
        self._context = context
        self._tags = tags
        self._markup = markup
        self.markers = markers_of(*([tags.close] if tags else []), *(markup.ends_reasoning if markup else ()))
        self.held = ""  # part of a marker, or a marker that what follows has yet to confirm
        self._quoted = QuotedTags(tags.open if tags else "")

    def another(self) -> "ReasoningEnd":
        """One that looks for the same markers, and has read nothing."""
        return ReasoningEnd(self._context, self._tags, self._markup)

    def feed(self, text: str, last: bool = False) -> tuple[str, str, str]:
        """The reasoning that is certain. If it has ended, also its marker and the text from there on."""
        text, at = self.held + text, 0
        while True:
            start, marker = self.markers.find(text, at)
            self._quoted.read(text[at:start])
            ends = self._ends(text, start, marker, last) if marker else None
            if ends:
                self.held = ""
                return text[:start], marker, text[start:]
            if ends is None:
                start = len(text) if last else start
                self.held = text[start:]
                return text[:start], "", ""
            self._quoted.read(marker)
            at = start + len(marker)

    def _ends(self, text: str, start: int, marker: str, last: bool) -> bool | None:
        """None if that takes more text to tell."""
        if self._tags is None or marker != self._tags.close:
            return self._opens_call(text[start : start + _LONGEST_TRIAL], marker, last)
        closer = self._quoted.closer()
        if not closer:
            return True
        after = start + len(marker)
        following = text[after : after + len(closer) + 1]
        if closer.startswith(following) and not last:
            return None
        return not closes_span(following, closer)

    def _opens_call(self, text: str, marker: str, last: bool) -> bool | None:
        markup = self._markup
        assert markup
        if marker in markup.section_open and text[len(marker) :].lstrip().startswith(tuple(markup.shapes)):
            return True
        trial = CallParser(markup, self._context.for_parser())
        for event in trial.feed(text):
            if type(event) in (CallStart, Text):
                return type(event) is CallStart
        return True if last or len(text) == _LONGEST_TRIAL else None
