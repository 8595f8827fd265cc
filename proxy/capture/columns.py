"""Text for a terminal, and two answers side by side."""

import re
import shutil
import sys
import textwrap
from dataclasses import dataclass
from itertools import zip_longest

from proxy.capture.answers import Answer
from proxy.telemetry import logs
from proxy.wire import jsonio

BOLD, DIM, RED, GREEN, YELLOW = 1, 2, 31, 32, 33

_NARROWEST, _WIDEST = 40, 120
_LABEL_WIDTH = 15
_GAP = " | "
# A line may break after a space, and on either side of a marker.
_BREAKS = re.compile(r"(?<= )|(?=<[|/])|(?<=>)")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufdd0]")


def printable(text: str) -> str:
    """A model or a server must not be able to drive the terminal."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def show(text: str) -> None:
    """Like print, but a character that the locale lacks is escaped."""
    print(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))


def show_json(value: object) -> None:
    """JSON is UTF-8 in any locale."""
    sys.stdout.buffer.write(jsonio.dumps(value) + b"\n")


@dataclass(frozen=True)
class Columns:
    width: int
    colours: bool

    @classmethod
    def for_stdout(cls) -> "Columns":
        width = min(max(shutil.get_terminal_size().columns, _NARROWEST), _WIDEST)
        return cls(width, logs.takes_colour(sys.stdout))

    def fill(self, text: str, indent: int = 0) -> str:
        margin = " " * indent
        return textwrap.fill(
            text, self.width, initial_indent=margin, subsequent_indent=margin, break_on_hyphens=False
        )

    def paint(self, code: int, text: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self.colours else text

    def compare(self, headings: tuple[str, str], raw: Answer, repaired: Answer) -> str:
        """A value that differs is red on the left and green on the right."""
        labels = max(raw.labelled(), repaired.labelled(), key=len)
        left, right = (dict.fromkeys(labels, "") | answer.labelled() for answer in (raw, repaired))
        lines = [self.paint(DIM, "-" * self.width), self._line("", *headings, (DIM, DIM))]
        for label in left:
            if not (left[label] or right[label]):
                continue
            codes = (0, 0) if left[label] == right[label] else (RED, GREEN)
            before, after = (_wrap(side[label] or "(none)", self._cell_width) for side in (left, right))
            lines += [self._line(*row, codes) for row in zip_longest([label], before, after, fillvalue="")]
        return "\n".join(lines)

    @property
    def _cell_width(self) -> int:
        return (self.width - _LABEL_WIDTH - len(_GAP)) // 2

    def _line(self, label: str, left: str, right: str, codes: tuple[int, int]) -> str:
        parts = (
            self.paint(DIM, f"  {label}".ljust(_LABEL_WIDTH)),
            self.paint(codes[0], left.ljust(self._cell_width)),
            self.paint(DIM, _GAP),
            self.paint(codes[1], right),
        )
        return "".join(parts).rstrip()


def _wrap(text: str, width: int) -> list[str]:
    lines: list[str] = []
    for paragraph in text.split("\n"):
        lines.append("")
        for word in _BREAKS.split(printable(paragraph)):
            for piece in (word[at : at + width] for at in range(0, len(word), width)):
                if len(lines[-1] + piece.rstrip()) > width:
                    lines.append("")
                lines[-1] += piece
    return [line.rstrip() for line in lines]
