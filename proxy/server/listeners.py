"""Listening sockets. They are bound before any worker starts, and outlive a worker that dies."""

import resource
import socket
from contextlib import suppress
from dataclasses import dataclass

import structlog

from proxy.config import Config
from proxy.settings.addresses import split_address

log = structlog.get_logger()

BACKLOG = 4096


@dataclass
class Listeners:
    main: list[socket.socket]  # one for each worker
    metrics: socket.socket | None
    url: str


def listen(config: Config, workers: int) -> Listeners:
    """Raises OSError when the main address cannot be bound."""
    _raise_file_limit(2 * config.max_concurrent_requests)
    main = [_bind(*config.listen_address)]
    host, port = main[0].getsockname()[:2]
    if workers > 1:
        # The kernel spreads connections evenly over sockets that share a port. Binding it alone first
        # showed that no other server is among them.
        main[0].close()
        main = [_bind(host, port, shared=True) for _ in range(workers)]
    scheme = "https" if config.tls_cert else "http"
    url = f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
    return Listeners(main, _bind_metrics(config.metrics_listen), url)


def _bind(host: str, port: int, shared: bool = False) -> socket.socket:
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    family, *_, address = min(found, key=lambda entry: entry[0])  # IPv4, where a name has both
    both = host == "::" and socket.has_dualstack_ipv6()
    listener = socket.create_server(
        address, family=family, backlog=BACKLOG, reuse_port=shared, dualstack_ipv6=both
    )
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return listener


def _bind_metrics(address: str | None) -> socket.socket | None:
    try:
        return _bind(*split_address(address)) if address else None
    except OSError as error:
        log.warning("metrics_port_unavailable", address=address, cause=error.strerror)
        return None


def _raise_file_limit(sockets: int) -> None:
    """A stream takes two sockets, and the usual soft limit is 1,024 files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = max(soft, 4 * sockets) if hard == resource.RLIM_INFINITY else hard
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
