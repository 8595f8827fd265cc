"""The fields by which a router pairs one of SGLang's prefill workers with a decode worker."""

from typing import NamedTuple

from proxy.wire.errors import bad_field
from proxy.wire.fields import optional, required
from proxy.wire.jsonio import JsonObject

_LARGEST = {"bootstrap_port": 65535, "bootstrap_room": 2**31 - 1}  # over HTTP a room has 63 bits


class Bootstrap(NamedTuple):
    host: str
    port: int  # 0 is the engine's default
    room: int


def read_bootstrap(body: JsonObject) -> Bootstrap | None:
    """Raises ApiError."""
    if all(body.get(key) is None for key in ("bootstrap_host", *_LARGEST)):
        return None
    host = required(body, "bootstrap_host", str)
    if not host.isascii():
        raise bad_field("bootstrap_host", "must be a host name or an address")
    for key, largest in _LARGEST.items():
        if not 0 <= (optional(body, key, int) or 0) <= largest:
            raise bad_field(key, f"must be from 0 to {largest} for a gRPC engine")
    return Bootstrap(host, body.get("bootstrap_port") or 0, required(body, "bootstrap_room", int))
