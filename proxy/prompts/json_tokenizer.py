"""tokenizer.json, through the `tokenizers` library."""

import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import tokenizers

from proxy.catalog.model_files import TokenizerConfig
from proxy.prompts.base import Detokenizer, well_formed
from proxy.prompts.detokenizing import Vocabulary, WindowDetokenizer, byte_level_bytes
from proxy.wire import jsonio

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_PIECE_CHARS = 32_768  # while it encodes, the library takes about a hundred bytes for each character
_ADDED_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


class JsonTokenizer(Vocabulary):
    def __init__(self, path: Path, config: TokenizerConfig) -> None:
        # A batch is one prompt, so a pool with a thread for each of the node's cores would only idle.
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
        try:
            inner = self._inner = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # the library raises nothing narrower
            raise ValueError(f"{path} is not a tokenizer: {error}") from None
        inner.no_truncation()
        inner.no_padding()
        for _, token in sorted(config.added.items()):  # some checkpoints list their newest tokens only here
            if inner.token_to_id(token["content"]) is None:
                flags = {flag: bool(token.get(flag)) for flag in _ADDED_TOKEN_FLAGS}
                inner.add_tokens([tokenizers.AddedToken(token["content"], **flags)])
        added = inner.get_added_tokens_decoder()
        super().__init__(
            special={key for key, token in added.items() if token.special or token.content in config.special},
            added=added.keys(),
        )
        self._added_bytes: dict[int, bytes] = {key: token.content.encode() for key, token in added.items()}
        self._firm: dict[int, str] = {  # those that match whatever stands before them
            key: token.content
            for key, token in added.items()
            if not (token.lstrip or token.single_word or (token.normalized and inner.normalizer))
        }
        self._plain = tokenizers.Tokenizer(inner.model)  # it shares the model, and has no added tokens
        self._plain.normalizer, self._plain.pre_tokenizer = inner.normalizer, inner.pre_tokenizer
        self._to_bytes = _byte_reader(inner)
        self.vocabulary_size: int = max(inner.get_vocab_size(False), max(added, default=-1) + 1)

    def token_id(self, text: str) -> int | None:
        token: int | None = self._inner.token_to_id(text)
        return token

    def encode(self, text: str, add_bos: bool = False) -> list[int]:
        if add_bos or len(text) <= _PIECE_CHARS:
            return _encode(self._inner, text, add_bos)
        ids: list[int] = []
        for piece in self._turns(text):
            ids += _encode(self._inner, piece, False)
        return ids

    def _turns(self, text: str) -> Iterator[str]:
        """A long prompt, cut before end-of-turn tokens, where the library starts afresh anyway."""
        ends = [re.escape(self._firm[token]) for token in self.eos_ids if token in self._firm]
        start = 0
        while ends and (end := re.compile("|".join(ends)).search(text, start + _PIECE_CHARS)):
            yield text[start : end.start()]
            start = end.start()
        yield text[start:]

    def encode_plain(self, text: str) -> list[int]:
        return _encode(self._plain, text, False)

    def token_bytes(self, token: int) -> bytes:
        if token in self._added_bytes:
            return self._added_bytes[token]
        piece = self._inner.id_to_token(token) if 0 <= token < 2**32 else None
        if piece is None:
            return b""
        return self._to_bytes(piece) if self._to_bytes else (self._inner.decode([token]) or piece).encode()

    def detokenizer(self, skip_special: bool, mark_spelled: bool = False) -> Detokenizer:
        if self._to_bytes:
            return super().detokenizer(skip_special, mark_spelled)
        decode = partial(self._inner.decode, skip_special_tokens=False)
        return WindowDetokenizer(self, decode, skip_special, mark_spelled)


def _encode(tokenizer: tokenizers.Tokenizer, text: str, add_bos: bool) -> list[int]:
    # Unlike `encode`, the batch call releases the GIL.
    (encoding,) = tokenizer.encode_batch_fast([well_formed(text)], add_special_tokens=add_bos)
    ids: list[int] = encoding.ids
    return ids


def _byte_reader(tokenizer: tokenizers.Tokenizer) -> Callable[[str], bytes] | None:
    """How to read a token's bytes from its name, if they do not depend on its neighbours."""
    if tokenizer.decoder is None:
        return None
    decoder = jsonio.loads(tokenizer.decoder.__getstate__())
    steps = decoder.get("decoders", [decoder])
    kinds = [step["type"] for step in steps]
    if kinds == ["ByteLevel"]:
        return byte_level_bytes
    # SentencePiece drops the space that starts a text. A reply continues its prompt, so there it stays.
    if kinds[-2:] == ["Fuse", "Strip"] and not steps[-1]["stop"]:
        kinds.pop()
    if kinds[1:] not in ([], ["Fuse"], ["ByteFallback"], ["ByteFallback", "Fuse"]) or not kinds:
        return None
    first = steps[0]
    if kinds[0] == "Metaspace":
        return partial(_sentencepiece_bytes, first["replacement"], "ByteFallback" in kinds)
    if kinds[0] == "Replace" and first["content"] == " " and "String" in first["pattern"]:
        return partial(_sentencepiece_bytes, first["pattern"]["String"], "ByteFallback" in kinds)
    return None


def _sentencepiece_bytes(space: str, has_byte_tokens: bool, piece: str) -> bytes:
    if has_byte_tokens and (byte := _BYTE_TOKEN.fullmatch(piece)):
        return bytes.fromhex(byte[1])
    return piece.replace(space, " ").encode()
