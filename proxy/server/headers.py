"""Which headers cross the proxy."""

import hashlib
import os
from collections.abc import Iterable

from proxy.engines.transport import Headers

_HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection"}
    | {"te", "trailer", "transfer-encoding", "upgrade"}
)
# aiohttp has already decompressed the request's body.
RELAYED_REQUEST = _HOP_BY_HOP | {"host", "content-length", "content-encoding", "expect"}
READ_REQUEST = RELAYED_REQUEST | {"content-type", "accept-encoding", "x-request-id"}
KEYS = frozenset({"authorization", "x-api-key"})
RELAYED_RESPONSE = _HOP_BY_HOP | {"content-length"}
READ_RESPONSE = RELAYED_RESPONSE | {"content-type", "content-encoding", "x-request-id", "request-id"}


def trace_for(request_id: str) -> str:
    """A `traceparent` whose trace id anyone can work out from the request's id."""
    return f"00-{hashlib.sha256(request_id.encode()).hexdigest()[:32]}-{os.urandom(8).hex()}-01"


def crossing(headers: Iterable[tuple[str, str]], dropped: frozenset[str]) -> Headers:
    kept: Headers = []
    named: list[str] = []  # Connection may name more headers that belong to this hop
    for name, value in headers:
        if (name := name.lower()) not in dropped:
            kept.append((name, value))
        elif name == "connection" and value != "keep-alive":
            named += value.lower().replace(",", " ").split()
    return [header for header in kept if header[0] not in named] if named else kept
