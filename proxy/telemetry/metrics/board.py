"""Numbers in memory that every worker shares, so that any of them can answer for all.

Each worker writes only to its own sheet, so nothing is locked. A worker that replaces a dead one counts on
from where that one stopped. prometheus-client's own way to do this needs a writable folder.
"""

import mmap
from collections import defaultdict

Key = tuple[str, ...]  # a series' name, then its labels' values

_IN_FLIGHT, _LAST_TOKEN, _OVERFLOW, _FIRST_NAMED = range(4)
_CELLS = 4096
_CELL_BYTES = 8
_DIRECTORY_BYTES = _CELLS * 128  # one line for each named cell, in the cells' order


class Board:
    def __init__(self, sheets: int = 1) -> None:
        self._cells = memoryview(mmap.mmap(-1, sheets * _CELLS * _CELL_BYTES)).cast("d")
        self._directories = [mmap.mmap(-1, _DIRECTORY_BYTES) for _ in range(sheets)]
        self._in_flight = self._cells[_IN_FLIGHT::_CELLS]

    def sheet(self, number: int) -> "Sheet":
        return Sheet(self._cells[number * _CELLS : (number + 1) * _CELLS], self._directories[number])

    def in_flight(self) -> int:
        return int(sum(self._in_flight))

    def last_token_at(self) -> float:
        """By time.monotonic(); 0 before the first."""
        return max(self._cells[_LAST_TOKEN::_CELLS])

    def totals(self) -> dict[Key, float]:
        totals: dict[Key, float] = defaultdict(float)
        for number, directory in enumerate(self._directories):
            for cell, key in enumerate(_keys(directory), number * _CELLS + _FIRST_NAMED):
                totals[key] += self._cells[cell]
        return totals


class Sheet:
    def __init__(self, cells: "memoryview[float]", directory: mmap.mmap) -> None:
        self._cells = cells
        self._directory = directory
        self._places = {key: cell for cell, key in enumerate(_keys(directory), _FIRST_NAMED)}
        self.model_labels: dict[str | None, str] = {}  # of the models that have series here

    def add(self, key: Key, amount: float = 1) -> None:
        self._cells[self._places.get(key) or self._place(key)] += amount

    def set_in_flight(self, count: int) -> None:
        self._cells[_IN_FLIGHT] = count

    def note_token(self, at: float) -> None:
        if at > self._cells[_LAST_TOKEN]:
            self._cells[_LAST_TOKEN] = at

    def _place(self, key: Key) -> int:
        cell = _FIRST_NAMED + len(self._places)
        line = "\t".join(key).encode() + b"\n"
        start = self._directory.rfind(b"\n", 0, self._directory.find(b"\0", 0)) + 1
        if cell >= _CELLS or start + len(line) >= _DIRECTORY_BYTES:
            return _OVERFLOW
        self._directory[start : start + len(line) + 1] = line + b"\0"
        self._places[key] = cell
        return cell


def _keys(directory: mmap.mmap) -> list[Key]:
    """A line that is still being written has no end yet, and is left out."""
    lines = directory[: directory.find(b"\0", 0)].split(b"\n")[:-1]
    return [tuple(line.decode().split("\t")) for line in lines]
