"""Request bodies and errors, made fit to keep: without credentials, and of bounded size."""

import re
from typing import Any, NamedTuple

from proxy.wire import jsonio

HIDDEN = "<hidden>"

_MOST_BYTES = 4 << 20
_LONGEST_STRINGS = (1 << 16, 1 << 12, 1 << 8)  # tried in turn, until the body fits

# Gateways take `api_key` and `extra_headers`; MCP servers are declared with the others.
_SECRET_KEYS = frozenset({"api_key", "authorization", "authorization_token", "headers", "extra_headers"})
_MAY_HOLD_SECRET = re.compile(b"|".join(b'"%b"' % key.encode() for key in _SECRET_KEYS))
_SERVER_LISTS = ("tools", "mcp_servers")
_KEY_LIKE = re.compile(r"[^\s\"'`,;:()]+(?<!\.)")
_TELLING_CHARS = 8  # of a key, in a row


class Kept(NamedTuple):
    data: bytes
    cut: bool


def request_body(data: bytes) -> Kept:
    """A large body loses the ends of its longest strings, such as images, so that it still replays."""
    if len(data) <= _MOST_BYTES and not _MAY_HOLD_SECRET.search(data):
        return Kept(data, False)
    try:
        body = jsonio.loads(data)
        if _hide_secrets(body):
            data = jsonio.dumps(body)
        return Kept(data, False) if len(data) <= _MOST_BYTES else Kept(_fitted(body), True)
    except (ValueError, RecursionError):
        secret = _MAY_HOLD_SECRET.search(data, 0, _MOST_BYTES)
        return Kept(data[: secret.end() if secret else _MOST_BYTES], True)


def error_message(message: str, keys: list[str]) -> str:
    """An engine may quote the key that it refuses, whole or in part. Each word that does so is hidden."""
    parts = {key[at : at + _TELLING_CHARS] for key in keys for at in range(len(key) - _TELLING_CHARS + 1)}

    def hidden(found: re.Match[str]) -> str:
        word = found[0]
        return HIDDEN if any(word[at : at + _TELLING_CHARS] in parts for at in range(len(word))) else word

    for key in keys:
        message = re.sub(rf"(?<![^\W_]){re.escape(key)}(?![^\W_])", HIDDEN, message)
    return _KEY_LIKE.sub(hidden, message)


def _hide_secrets(body: Any) -> bool:
    """Deeper down, such a key is a tool's parameter or argument, which a replay needs."""
    if not isinstance(body, dict):
        return False
    listed = [item for key in _SERVER_LISTS if isinstance(body.get(key), list) for item in body[key]]
    found = [
        (holder, key)
        for holder in (body, *listed)
        if isinstance(holder, dict)
        for key in _SECRET_KEYS & holder.keys()
    ]
    for holder, key in found:
        holder[key] = HIDDEN
    return bool(found)


def _fitted(body: Any) -> bytes:
    for longest in _LONGEST_STRINGS:
        data = jsonio.dumps(_shortened(body, longest))
        if len(data) <= _MOST_BYTES:
            break
    return data[:_MOST_BYTES]


def _shortened(value: Any, longest: int) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(item, longest) for key, item in value.items()}
    if isinstance(value, list):
        return [_shortened(item, longest) for item in value]
    if isinstance(value, str) and len(value) > longest:
        return f"{value[:longest]}… ({len(value) - longest} more characters)"
    return value
