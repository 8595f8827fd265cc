"""gpt-oss's tokenizer, through openai-harmony."""

import base64
import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import openai_harmony
from openai_harmony import HarmonyEncoding

from proxy.catalog.model_files import read_bytes
from proxy.prompts.detokenizing import Vocabulary, byte_level_bytes
from proxy.prompts.files import TOKENIZER_JSON

_VOCABULARY_FILE = "o200k_base.tiktoken"
_VOCABULARY_SHA256 = "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d"
_FOLDER_VARIABLE = "TIKTOKEN_ENCODINGS_BASE"
_SPECIAL_IDS = range(199_998, 201_088)
_MARKER = re.compile(r"<\|\w+\|>")

# The library holds the GIL, and takes quadratic time over a long word, so it gets a text in pieces. They end
# where no token can straddle: after a word, between a letter and a digit, or before a line's first character.
_PIECE_CHARS = 512
_LONGEST_PIECE = 2048
_TOKEN_END = re.compile(r"[^\W_](?=[\s!-&(-/:-@，。、！？；：])|[A-Za-z](?=[0-9])|\n(?=[^\s/])")


class HarmonyTokenizer(Vocabulary):
    vocabulary_size = _SPECIAL_IDS.stop

    def __init__(self, folder: Path, vocabulary: Path | None) -> None:
        super().__init__(special=_SPECIAL_IDS, added=_SPECIAL_IDS)
        self.encoding = _load(_given_vocabulary(vocabulary) if vocabulary else _model_vocabulary(folder))
        self._special_names = self.encoding.special_tokens_set

    def token_id(self, text: str) -> int | None:
        if text not in self._special_names:
            return None
        return self.encoding.encode(text, allowed_special={text}, disallowed_special=())[0]

    def encode(self, text: str, add_bos: bool = False) -> list[int]:
        """gpt-oss adds nothing to a bare completion."""
        ids: list[int] = []
        start = 0
        for marker in _MARKER.finditer(text):
            if (token := self.token_id(marker[0])) is not None:
                ids += [*self.encode_plain(text[start : marker.start()]), token]
                start = marker.end()
        return ids + self.encode_plain(text[start:])

    def encode_plain(self, text: str) -> list[int]:
        ids: list[int] = []
        for piece in _pieces(text):
            ids += self.encoding.encode(piece, disallowed_special=())
        return ids

    def token_bytes(self, token: int) -> bytes:
        if not 0 <= token < self.vocabulary_size:
            return b""
        return self.encoding.decode([token], "surrogateescape").encode(errors="surrogateescape")


def _pieces(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        boundary = _TOKEN_END.search(text, start + _PIECE_CHARS, start + _LONGEST_PIECE)
        end = boundary.end() if boundary else start + _LONGEST_PIECE
        yield text[start:end]
        start = end


def _given_vocabulary(path: Path) -> bytes:
    if (data := read_bytes(path)) is None:
        raise ValueError(f"--harmony-vocabulary: {path} does not exist")
    if not _is_vocabulary(data := data.replace(b"\r\n", b"\n")):
        raise ValueError(f"--harmony-vocabulary: {path} is not {_VOCABULARY_FILE}")
    return data


def _model_vocabulary(folder: Path) -> bytes | None:
    """gpt-oss's tokenizer.json has the same ranks, which saves a download."""
    text = (read_bytes(folder / TOKENIZER_JSON) or b"").decode(errors="replace")
    start = re.search(r'"vocab"\s*:\s*(?=\{)', text)
    if not start:
        return None
    try:
        ranks, _ = json.JSONDecoder().raw_decode(text, start.end())  # the merges are most of the file
        data = b"".join(
            b"%b %d\n" % (base64.b64encode(byte_level_bytes(piece)), ranks[piece])
            for piece in sorted(ranks, key=ranks.get)[: _SPECIAL_IDS.start]
        )
    except (ValueError, TypeError):
        return None
    return data if _is_vocabulary(data) else None


def _is_vocabulary(data: bytes) -> bool:
    return hashlib.sha256(data).hexdigest() == _VOCABULARY_SHA256


def _load(vocabulary: bytes | None) -> HarmonyEncoding:
    """The library reads a file of one name from a folder named in the environment, or downloads it."""
    name = openai_harmony.HarmonyEncodingName.HARMONY_GPT_OSS
    before = os.environ.get(_FOLDER_VARIABLE)
    try:
        if vocabulary is None:
            return openai_harmony.load_harmony_encoding(name)
        with tempfile.TemporaryDirectory(prefix="tokenmend-") as folder:
            Path(folder, _VOCABULARY_FILE).write_bytes(vocabulary)
            os.environ[_FOLDER_VARIABLE] = folder
            return openai_harmony.load_harmony_encoding(name)
    except OSError:
        raise ValueError("no temporary folder for Harmony's vocabulary: mount one") from None
    except RuntimeError:
        raise ValueError(
            f"{_VOCABULARY_FILE} cannot be downloaded: give it with --harmony-vocabulary"
        ) from None
    finally:
        os.environ.pop(_FOLDER_VARIABLE, None)
        if before is not None:
            os.environ[_FOLDER_VARIABLE] = before
