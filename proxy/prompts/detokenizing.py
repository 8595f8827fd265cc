"""Token ids to text, one at a time. The pieces joined are what decoding all ids at once would give."""

from abc import ABC, abstractmethod
from codecs import utf_8_decode
from collections.abc import Callable, Container, Sequence

from proxy.prompts.base import Detokenizer
from proxy.request.turn import SPELLED_BRACKET

_REPLACEMENT = "\ufffd"
_LONGEST_CHARACTER = 4  # in bytes, so at most as many tokens

# Byte-level vocabularies write a printable byte as itself, and the others as U+0100 onwards.
_UNPRINTABLE = [*range(33), *range(127, 161), 173]
_AS_LATIN_1 = {256 + position: byte for position, byte in enumerate(_UNPRINTABLE)}


def byte_level_bytes(piece: str) -> bytes:
    try:
        return piece.translate(_AS_LATIN_1).encode("latin-1")
    except UnicodeEncodeError:  # a marker that sits in the vocabulary as plain text
        return piece.encode()


class Vocabulary(ABC):
    """The decoding half of a tokenizer."""

    eos_ids: tuple[int, ...] = ()

    def __init__(self, special: Container[int], added: Container[int]) -> None:
        self.special = special
        self.added = added  # tokens that the model cannot have spelled out, the special ones included
        # For each pair of options, the text of the tokens that are whole characters. Streams fill and share
        # it: a model writes a small part of its vocabulary, and loading stays quick.
        self._tables: dict[tuple[bool, bool], dict[int, str]] = {}

    @abstractmethod
    def token_bytes(self, token: int) -> bytes: ...

    def detokenizer(self, skip_special: bool, mark_spelled: bool = False) -> Detokenizer:
        table = self._tables.setdefault((skip_special, mark_spelled), {})
        return _TableDetokenizer(self, table, skip_special, mark_spelled)


class _TableDetokenizer:
    __slots__ = ("_mark_spelled", "_pending", "_skip_special", "_table", "_vocabulary")

    def __init__(
        self, vocabulary: Vocabulary, table: dict[int, str], skip_special: bool, mark_spelled: bool
    ) -> None:
        self._vocabulary = vocabulary
        self._table = table
        self._skip_special = skip_special
        self._mark_spelled = mark_spelled
        self._pending = b""

    def push(self, token: int) -> str:
        text = self._table.get(token)
        if text is None or self._pending:
            return self._decode(token)
        return text

    def push_all(self, ids: Sequence[int]) -> str:
        try:
            return "".join(map(self.push if self._pending else self._table.__getitem__, ids))
        except KeyError:
            return "".join(map(self.push, ids))

    def _decode(self, token: int) -> str:
        vocabulary = self._vocabulary
        if self._skip_special and token in vocabulary.special:
            return ""
        piece = vocabulary.token_bytes(token)
        data = self._pending + piece
        text, used = utf_8_decode(data, "replace", False)
        if self._mark_spelled and token not in vocabulary.added:
            text = text.replace("<", SPELLED_BRACKET)
        if piece and not self._pending and used == len(data):
            self._table[token] = text
        self._pending = data[used:]
        return text

    def flush(self) -> str:
        pending, self._pending = self._pending, b""
        return pending.decode(errors="replace")


class WindowDetokenizer:
    """For decoders in which a token's text depends on its neighbour, such as WordPiece."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        decode: Callable[[list[int]], str],
        skip_special: bool,
        mark_spelled: bool,
    ) -> None:
        self._vocabulary = vocabulary
        self._decode = decode
        self._skip_special = skip_special
        self._mark_spelled = mark_spelled
        self._sent: list[int] = []
        self._held: list[int] = []

    def push(self, token: int) -> str:
        vocabulary = self._vocabulary
        if (self._skip_special and token in vocabulary.special) or not vocabulary.token_bytes(token):
            return ""
        self._held.append(token)
        text = self._held_text()
        if text.endswith(_REPLACEMENT) and len(self._held) < _LONGEST_CHARACTER:
            return ""
        self._sent, self._held = self._held, []
        if self._mark_spelled and token not in vocabulary.added:
            return text.replace("<", SPELLED_BRACKET)
        return text

    def push_all(self, ids: Sequence[int]) -> str:
        return "".join(map(self.push, ids))

    def flush(self) -> str:
        text, self._held = self._held_text(), []
        return text

    def _held_text(self) -> str:
        return self._decode(self._sent + self._held)[len(self._decode(self._sent)) :]
