"""Imports the server without the parts of its libraries that it never uses."""

import gc
import os
import sys
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any


def import_server() -> None:
    gc.disable()  # nearly all that an import makes stays
    try:
        # Wherever rich is installed, structlog loads it and pygments, to print tracebacks that we never log.
        with _replaced(sys.modules, "rich", sys.modules.get("rich")):  # None makes its import fail
            import_module("structlog")
        # aiohttp reads the system's certificates twice for its client, so ours must bring their own context.
        with _replaced(os.environ, "SSL_CERT_FILE", os.devnull):
            import_module("aiohttp")
        import_module("proxy.server.run")
    finally:
        gc.enable()


@contextmanager
def _replaced(table: MutableMapping[str, Any], key: str, value: object) -> Iterator[None]:
    before = {key: table[key]} if key in table else {}
    table[key] = value
    try:
        yield
    finally:
        del table[key]
        table.update(before)
