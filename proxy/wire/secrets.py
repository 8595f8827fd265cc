"""Keeps keys that an engine quotes, and the secrets that it was started with, from clients and captures."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from proxy.wire import jsonio
from proxy.wire.errors import ApiError

_TELLING_CHARS = 8  # of a key, in a row
_MOST_PARTS = 200  # of a key: each slows the search, and a client chooses how long its key is
_MOST_HELD_BYTES = 1 << 20
_OVERLAP_BYTES = 64  # of a longer line, in case they begin an error or a key
# Inside a JSON string the quotes would be escaped, so this is never the model's text.
_ERROR_EVENT = re.compile(rb'"(?:error"\s*:\s*[{"]|(?:object|type)"\s*:\s*"error")')

HIDDEN = "<hidden>"
# Not max_total_tokens, eos_token or ssl_keyfile.
_NAME = (
    r"(?:(?:api|access|private|secret|auth)[-_]?keys?|passw(?:or)?d|passphrase|secrets?|credentials?|authorization"
    r"|(?:hf|hub|api|auth|access|admin|bearer|session)[-_]?token|(?<![\w-])token)"
)
_SECRET_FIELD = re.compile(rf"{_NAME}$", re.IGNORECASE)
_SECRET_FLAG = re.compile(rf"--[\w-]*{_NAME}", re.IGNORECASE)
# In a command line, a repr or JSON that is held in a string; and a URL's password.
_SECRET_TEXT = re.compile(
    rf"""({_NAME}["']?\s*[=:]\s*|--[\w-]{{0,40}}{_NAME}\s+)(?!None\b|null\b|--)"""
    r"""(?:"[^"]*"|'[^']*'|\[[^\[\]]*\]|\S+)|(://[^\s/:@]*:)[^\s/@]+(?=@)""",
    re.IGNORECASE,
)


class KeyMask:
    """Stars out keys that the engine quotes, whole or in part. Lengths stay, so Content-Length holds."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = keys

    @cached_property
    def _quoted(self) -> re.Pattern[bytes]:
        return re.compile("|".join(map(_pattern_of, self._keys)).encode(errors="surrogateescape"))

    def over(self, data: bytes) -> bytes:
        return self._quoted.sub(lambda found: b"*" * len(found[0]), data) if self._keys else data

    def over_reply(self, status: int, body: bytes) -> bytes:
        reply = MaskedReply(self)
        return reply.feed(status, body) + reply.rest()

    def over_text(self, text: str) -> str:
        return self.over(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def over_error(self, error: ApiError) -> None:
        if error.from_engine:
            error.message = self.over_text(error.message)


def _pattern_of(key: str) -> str:
    escaped = json.dumps(key)[1:-1]
    whole = "|".join(map(re.escape, (escaped.replace("/", "\\/"), escaped, key)))
    if len(key) < _TELLING_CHARS:
        return rf"(?<!\w)(?:{whole})(?!\w)"
    # Half of an escape must stay, or the JSON would break.
    parts = re.findall(rf'(?=([^"\\]{{{_TELLING_CHARS}}}))', key)[:_MOST_PARTS]
    return "|".join([whole, *map(re.escape, parts)])


def _line_start(data: bytes, at: int) -> int:
    return max(data.rfind(b"\n", 0, at), data.rfind(b"\r", 0, at)) + 1


class MaskedReply:
    """Hands a reply on in whole lines, since a read may stop anywhere, and masks it from its error on."""

    def __init__(self, mask: KeyMask) -> None:
        self.mask = mask
        self.held = bytearray()  # the start of a line
        self._has_failed = False

    def feed(self, status: int, data: bytes) -> bytes:
        self._has_failed |= status >= 400
        end = _line_start(data, len(data))
        self.held += data[:end]
        lines = self.rest() if end else b""
        self.held += data[end:]
        if len(self.held) > _MOST_HELD_BYTES:
            begun = self.rest()
            lines += begun[:-_OVERLAP_BYTES]
            self.held += begun[-_OVERLAP_BYTES:]
        return lines

    def rest(self) -> bytes:
        data, self.held = bytes(self.held), bytearray()
        if self._has_failed:
            return self.mask.over(data)
        if b'"error"' not in data or not (found := _ERROR_EVENT.search(data)):
            return data  # the model may well write a key that is a word
        self._has_failed = True
        start = _line_start(data, found.start())  # the message may come before what marks it
        return data[:start] + self.mask.over(data[start:])


def without_secrets(body: bytes) -> bytes:
    """An engine's launch settings, with the value of each that is named as a secret hidden."""
    try:
        settings = jsonio.loads(body)
    except ValueError:
        return str(_hide(body.decode(errors="replace"))).encode()
    return body if (shown := _hide(settings)) == settings else jsonio.dumps(shown)


def _hide(value: Any, is_secret: bool = False) -> Any:
    if is_secret and value and value is not True:
        return HIDDEN
    if isinstance(value, dict):
        return {name: _hide(each, bool(_SECRET_FIELD.search(name))) for name, each in value.items()}
    if isinstance(value, list):
        after_flag = [
            False,
            *(isinstance(each, str) and bool(_SECRET_FLAG.fullmatch(each)) for each in value),
        ]
        return list(map(_hide, value, after_flag))
    return _SECRET_TEXT.sub(rf"\1\2{HIDDEN}", value) if isinstance(value, str) else value
