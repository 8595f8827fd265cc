"""Whether the text so far has left Markdown code open."""

import re

_SIGNS = re.compile(r"`+|~+|\n")


class Fences:
    __slots__ = ("_last", "_open", "_run", "_run_opens_line", "_same_line")

    def __init__(self) -> None:
        self._open = ""  # the run that opened the code: one or two backticks for a span, more for a block
        self._same_line = False  # as that run
        self._run = ""  # at the very end of the text, so it may grow
        self._run_opens_line = False
        self._last = "\n"

    def in_code(self) -> bool:
        """Asked when a marker comes next."""
        self._end_run("\n")
        return bool(self._open)

    def read(self, text: str) -> None:
        if self._run and text[0] != self._run[0]:
            self._end_run(text[0])
        for sign in _SIGNS.finditer(text):
            if sign[0] == "\n":
                self._same_line = False
                self._open = self._open if len(self._open) > 2 else ""
                continue
            if not self._run:
                self._run_opens_line = (text[sign.start() - 1] if sign.start() else self._last) == "\n"
            self._run = (self._run + sign[0])[:64]
            if sign.end() < len(text):
                self._end_run(text[sign.end()])
        self._last = text[-1]

    def _end_run(self, following: str) -> None:
        run, self._run = self._run, ""
        if not self._open:
            if run.startswith("`") or (len(run) > 2 and self._run_opens_line):
                self._open, self._same_line = run, True
        elif run.startswith(self._open) and (self._same_line or following.isspace()):
            self._open = ""
