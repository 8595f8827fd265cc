"""Remembers replies for a while, in the proxy's own memory or on a server that replicas share."""

import asyncio
import hashlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from proxy.config import Config
from proxy.request.recall import CALLER_BYTES, Keys, Recall, Values
from proxy.store.memory import Memory
from proxy.wire.errors import ApiError
from proxy.wire.operator_input import SettingsError

if TYPE_CHECKING:
    from proxy.store.remote import Remote

_LARGEST_SHARE = 8  # no entry takes more than one part in this many
_ERASE_EVERY_SECS = 1.0


class Store:
    """It must be made before the workers fork. Raises SettingsError."""

    def __init__(self, config: Config) -> None:
        self._most_entry_bytes = config.store_max_bytes // _LARGEST_SHARE
        self._saving: set[asyncio.Task[None]] = set()
        self._backend: Memory | Remote
        if config.store_url:
            self._backend = _remote(config.store_url, config.store_max_age_secs)
            return
        try:
            self._backend = Memory(config.store_max_bytes, config.store_max_age_secs, config.workers > 1)
        except (OSError, OverflowError):
            raise SettingsError("store-max-bytes: the system does not give that much memory") from None

    def recall(self, headers: Mapping[str, str], most_found_bytes: int) -> Recall:
        read = self._backend.get if isinstance(self._backend, Memory) else None
        return Recall(partial(_caller, headers), read, self._most_entry_bytes, most_found_bytes)

    async def get(self, keys: Keys) -> Values:
        backend = self._backend
        return backend.get(keys) if isinstance(backend, Memory) else await backend.get(keys)

    def save(self, recall: Recall) -> asyncio.Task[None] | None:
        """What is still on its way to a server comes back as a task, which never fails and soon ends."""
        entries, recall.unsaved = recall.unsaved, {}
        if not entries:
            return None
        if isinstance(self._backend, Memory):
            self._backend.put(entries)
            return None
        task = asyncio.create_task(self._backend.put(entries))
        self._saving.add(task)
        task.add_done_callback(self._saving.discard)
        return task

    async def delete(self, keys: Keys) -> None:
        if isinstance(self._backend, Memory):
            self._backend.delete(keys)
        elif not await self._backend.delete(keys):
            raise ApiError(
                503, "The store does not answer, so nothing was deleted.", code="store_unavailable"
            )

    async def watch(self, on_failure: Callable[[], None]) -> None:
        """Runs beside each worker."""
        while isinstance(self._backend, Memory):
            await asyncio.sleep(_ERASE_EVERY_SECS)
            self._backend.erase_expired()
        self._backend.on_failure = on_failure
        await self._backend.watch()

    async def close(self) -> None:
        if not isinstance(self._backend, Memory):
            await self._backend.close()


def open_store(config: Config) -> Store | None:
    return Store(config) if config.store == "on" else None


def _remote(url: str, max_age_secs: float) -> "Remote":
    try:
        from proxy.store.remote import Remote
    except ImportError:
        raise SettingsError("store-url needs its client: pip install 'tokenmend[redis]'") from None
    try:
        return Remote(url, max_age_secs)
    except (ValueError, TypeError):  # whose message may quote the password
        form = "redis://[USER:PASSWORD@]HOST[:PORT][/DB], or the same with rediss, valkey or valkeys"
        raise SettingsError(f"store-url: must be {form}; percent-encode the password") from None


def _caller(headers: Mapping[str, str]) -> bytes:
    """One key is one caller, in either header. Callers with no key are all the same one."""
    scheme, _, token = (authorization := headers.get("Authorization", "")).partition(" ")
    keys = {token.strip() if scheme.lower() == "bearer" else authorization, headers.get("X-Api-Key", ""), ""}
    return hashlib.sha256("\n".join(sorted(keys)).encode(errors="surrogateescape")).digest()[:CALLER_BYTES]
