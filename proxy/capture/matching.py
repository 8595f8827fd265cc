"""Which tokens two texts share. difflib is quadratic at worst, so it only gets short stretches."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

_SHORT = 300
_ANCHOR = 12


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


def _runs(old: str, new: str, was: int, now: int) -> Iterator[tuple[int, int, int]]:
    """Each shared run's two starts and its size. `old` starts at `was`, and `new` at `now`."""
    shortest = min(len(old), len(new))
    head = next((at for at in range(shortest) if old[at] != new[at]), shortest)
    tail = next((at for at in range(shortest - head) if old[~at] != new[~at]), shortest - head)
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
