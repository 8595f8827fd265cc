"""Two sets of labelled values, side by side on a terminal."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import zip_longest

BOLD, DIM, RED, GREEN = 1, 2, 31, 32

_LABEL_WIDTH = 12
_GAP = " | "
# A line may break after a space, and on either side of a marker.
_BREAKS = re.compile(r"(?<= )|(?=<[|/])|(?<=>)")


@dataclass(frozen=True)
class Columns:
    width: int
    colours: bool

    def paint(self, code: int, text: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self.colours else text

    def compare(self, headings: tuple[str, str], left: Mapping[str, str], right: Mapping[str, str]) -> str:
        """Both sides have the same labels. A value that differs is red on the left and green on the right."""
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
        for word in _BREAKS.split(paragraph):
            for piece in (word[at : at + width] for at in range(0, len(word), width)):
                if len(lines[-1] + piece.rstrip()) > width:
                    lines.append("")
                lines[-1] += piece
    return [line.rstrip() for line in lines]
