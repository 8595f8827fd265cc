"""Keeps the engine's key, and the other secrets that it was started with, from the clients."""

import json
import re
from typing import Any

from proxy.wire import jsonio
from proxy.wire.errors import ApiError

_TELLING_CHARS = 8  # of a key, in a row
_MOST_HELD_BYTES = 1 << 20
# Inside a JSON string the quotes would be escaped, so this is never the model's text.
_ERROR_EVENT = re.compile(rb'"(?:error"\s*:\s*[{"]|(?:object|type)"\s*:\s*"error")')

_HIDDEN = "<hidden>"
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
    """Stars out a key that the engine quotes, whole or in part. Lengths stay, so Content-Length holds."""

    def __init__(self, key: str) -> None:
        escaped = json.dumps(key)[1:-1]
        whole = map(re.escape, (escaped.replace("/", "\\/"), escaped, key))
        if len(key) < _TELLING_CHARS:
            pattern = rf"(?<!\w)(?:{'|'.join(whole)})(?!\w)"
        else:
            # Half of an escape must stay, or the JSON would break.
            parts = re.findall(rf'(?=([^"\\]{{{_TELLING_CHARS}}}))', key)
            pattern = "|".join([*whole, *map(re.escape, parts)])
        self._quoted = re.compile(pattern.encode())

    def over(self, data: bytes) -> bytes:
        return self._quoted.sub(lambda found: b"*" * len(found[0]), data)

    def over_text(self, text: str) -> str:
        return self.over(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def over_error(self, error: ApiError) -> None:
        if error.from_engine:
            error.message = self.over_text(error.message)


class MaskedReply:
    """The errors in one reply. Each is held to its end, since a read may stop inside the key."""

    def __init__(self, mask: KeyMask) -> None:
        self.mask = mask
        self._held = bytearray()

    def feed(self, status: int, data: bytes) -> bytes:
        start = 0
        if status < 400 and not self._held:
            if b'"error"' not in data or not (found := _ERROR_EVENT.search(data)):
                return data
            start = found.start()
        self._held += data[start:]
        is_whole = status < 400 and data.endswith(b"\n")
        return data[:start] + (self.rest() if is_whole or len(self._held) > _MOST_HELD_BYTES else b"")

    def rest(self) -> bytes:
        held, self._held = self._held, bytearray()
        return self.mask.over(bytes(held))


def without_secrets(body: bytes) -> bytes:
    """An engine's launch settings, with the value of each that is named as a secret hidden."""
    try:
        settings = jsonio.loads(body)
    except ValueError:
        return str(_hide(body.decode(errors="replace"))).encode()
    return body if (shown := _hide(settings)) == settings else jsonio.dumps(shown)


def _hide(value: Any, is_secret: bool = False) -> Any:
    if is_secret and value and value is not True:
        return _HIDDEN
    if isinstance(value, dict):
        return {name: _hide(each, bool(_SECRET_FIELD.search(name))) for name, each in value.items()}
    if isinstance(value, list):
        after_flag = [
            False,
            *(isinstance(each, str) and bool(_SECRET_FLAG.fullmatch(each)) for each in value),
        ]
        return list(map(_hide, value, after_flag))
    return _SECRET_TEXT.sub(rf"\1\2{_HIDDEN}", value) if isinstance(value, str) else value
