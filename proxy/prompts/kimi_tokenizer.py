"""Kimi's tiktoken.model, read as the checkpoint's tokenization_kimi.py would read it."""

import base64
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import tiktoken

from proxy.catalog.model_files import TokenizerConfig, read_bytes
from proxy.prompts.detokenizing import Vocabulary

_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_WORDS = "|".join(
    (
        r"[\p{Han}]+",
        f"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}",
        f"{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}",
        r"\p{N}{1,3}",
        r" ?[^\s\p{L}\p{N}]+[\r\n]*",
        r"\s*[\r\n]+",
        r"\s+(?!\S)",
        r"\s+",
    )
)
_RESERVED_IDS = 256

# Kimi cuts long texts and long runs before it encodes them, and the ids depend on where.
_LONGEST_TEXT = 400_000
_LONGEST_RUN = 25_000
_LONG_RUN = re.compile(rf"(?<!\S)\S{{{_LONGEST_RUN},}}|(?<!\s)\s{{{_LONGEST_RUN},}}")
_RUN_END = re.compile(r"\s\S|\S\s")


class KimiTokenizer(Vocabulary):
    def __init__(self, path: Path, config: TokenizerConfig) -> None:
        ranks = _read_ranks(path)
        first = len(ranks)
        names = {token: f"<|reserved_token_{token}|>" for token in range(first, first + _RESERVED_IDS)}
        names |= {token: entry["content"] for token, entry in config.added.items() if token >= first}
        hidden = {
            token for token, name in names.items() if name in config.special or token not in config.added
        }
        super().__init__(special=hidden, added=names.keys())
        self._ids = {name: token for token, name in names.items()}
        self._inner = tiktoken.Encoding(
            "kimi", pat_str=_WORDS, mergeable_ranks=ranks, special_tokens=self._ids
        )
        ranks.clear()  # tiktoken has its own copy, and keeps this one only to be pickled
        self.vocabulary_size = self._inner.n_vocab

    def token_id(self, text: str) -> int | None:
        return self._ids.get(text)

    def encode(self, text: str, add_bos: bool = False) -> list[int]:
        """Kimi adds nothing to a bare completion."""
        ids: list[int] = []
        for piece in self._pieces(text):
            ids += self._inner.encode(piece, allowed_special="all")
        return ids

    def encode_plain(self, text: str) -> list[int]:
        ids: list[int] = []
        for piece in self._pieces(text):
            ids += self._inner.encode_ordinary(piece)
        return ids

    def token_bytes(self, token: int) -> bytes:
        try:
            return self._inner.decode_single_token_bytes(token)
        except (KeyError, OverflowError):
            return b""

    def _pieces(self, text: str) -> Iterator[str]:
        cuts = [0, *(self._outside_special(text, cut) for cut in _cuts(text)), len(text)]
        return (text[start:end] for start, end in pairwise(cuts))

    def _outside_special(self, text: str, cut: int) -> int:
        """Kimi's own code would cut a marker in two, and send both halves as text."""
        for name in self._ids:
            start = text.find(name, max(0, cut - len(name) + 1), cut + len(name) - 1)
            if start >= 0:
                return start
        return cut


def _cuts(text: str) -> Iterator[int]:
    for start in range(0, len(text), _LONGEST_TEXT):
        if start:
            yield start
        piece = text[start : start + _LONGEST_TEXT]
        for run in _LONG_RUN.finditer(piece) if _may_have_long_run(piece) else ():
            yield from range(start + run.start() + _LONGEST_RUN, start + run.end(), _LONGEST_RUN)


def _may_have_long_run(text: str) -> bool:
    """A full scan holds the GIL for long. Such a run would fill one of these blocks."""
    size = _LONGEST_RUN // 2
    return not all(_RUN_END.search(text, at, at + size) for at in range(0, len(text) - size + 1, size))


def _read_ranks(path: Path) -> dict[bytes, int]:
    lines = (line.split() for line in (read_bytes(path) or b"").splitlines() if line)
    try:
        ranks = {base64.b64decode(token, validate=True): int(rank) for token, rank in lines}
    except ValueError:
        raise ValueError(f"{path} must hold a token in base64 and its rank on each line") from None
    # tiktoken would panic on either fault.
    has_every_byte = all(bytes([byte]) in ranks for byte in range(256))
    if not has_every_byte or set(ranks.values()) != set(range(len(ranks))):
        raise ValueError(f"{path} is incomplete: its ranks must count from 0, and cover every byte")
    return ranks
