"""The engine as the server sees it: a transport, and what discovery found at its other end."""

import asyncio
import time
from contextlib import suppress
from functools import partial

import structlog

from proxy.catalog.target import Target
from proxy.config import Config
from proxy.engines.http.transport import HttpTransport
from proxy.engines.probes import with_missing_options
from proxy.engines.transport import Transport
from proxy.wire.errors import ApiError

log = structlog.get_logger()

_RETRY_SECS = 1.0
_RECHECK_SECS = 2.0
_LONGEST_BACKOFF_SECS = 60.0  # between discoveries that stay incomplete, since each may generate


class Upstream:
    def __init__(self, config: Config) -> None:
        """`configure` brings the engine's key."""
        self.transport: Transport = _transport_for(config)
        self.target: Target | None = None
        self._authorization: str | None = None
        self._discoveries: dict[str | None, asyncio.Task[Target]] = {}  # those that run, by their key
        self._backoff_secs = _RETRY_SECS
        self._complete_after = 0.0
        self._waiting_for: str | None = None
        self._outdated = False  # the target was found under other settings
        self._woken = asyncio.Event()

    def configure(self, config: Config, key: str | None, rediscover: bool) -> None:
        """Requests use the old target until a new one is found."""
        self.transport.configure(config, rediscover)
        self._authorization = key and f"Bearer {key}"
        if self._waiting_for == "invalid_api_key":
            self._waiting_for = None
        if rediscover:
            self._outdated = True
            self._woken.set()

    async def discover(self, authorization: str | None = None) -> Target:
        """An engine that guards its info routes is asked with the key of the first request that has one."""
        return self.target or await self._shared_discovery(self._authorization or authorization)

    def forget(self) -> None:
        """The engine went away, and may come back with another model."""
        self.target = None

    async def watch(self) -> None:
        """Discovers the engine whenever it comes up or changes, so that no request has to wait for that."""
        try:
            while True:
                if self._outdated:
                    await self._discover_anew()
                elif self.target:
                    await self._recheck()
                elif self._waiting_for != "invalid_api_key":
                    await self._try_discovery()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._woken.wait(), _RECHECK_SECS if self.target else _RETRY_SECS)
                self._woken.clear()
        finally:
            for discovery in self._discoveries.values():
                discovery.cancel()

    async def healthy(self) -> bool:
        try:
            is_up = await self.transport.healthy(self.target)
        except ApiError as error:
            if error.code == "engine_unreachable":  # an unready pod gets no request that would notice
                self.forget()
            return False
        # Until discovery has ended, requests would wait for it or get a 503.
        if is_up and self.target is None and self._waiting_for in (None, "engine_unreachable"):
            await self._try_discovery()
        return is_up and self._waiting_for != "engine_unreachable"

    async def _shared_discovery(self, authorization: str | None) -> Target:
        """Those who wait share one result, also a failure, so that none waits for another's turn."""
        if authorization not in self._discoveries:
            discovery = self._discoveries[authorization] = asyncio.create_task(self._find(authorization))
            discovery.add_done_callback(partial(self._discovery_ended, authorization))
        return await asyncio.shield(self._discoveries[authorization])

    def _discovery_ended(self, authorization: str | None, discovery: asyncio.Task[Target]) -> None:
        del self._discoveries[authorization]
        if not discovery.cancelled():
            discovery.exception()  # or asyncio would log it when nobody waits any more

    async def _find(self, authorization: str | None) -> Target:
        target = await self.transport.discover(authorization)
        target = await with_missing_options(target, self.transport, authorization)
        if target != self.target:
            for model in target.models:
                _announce(model)
        self.target, self._waiting_for = target, None
        return target

    async def _discover_anew(self) -> None:
        if self._discoveries:  # they began under the old settings
            await asyncio.wait(list(self._discoveries.values()))
        self._outdated, before = False, self.target
        await self._try_discovery(replacing=True)
        self._outdated |= before is not None and self.target is before

    async def _recheck(self) -> None:
        try:
            status = await self.transport.recheck(self._authorization)
        except ApiError as error:
            if error.code == "engine_unreachable":
                self.forget()
            return
        if status == "holds":
            self._backoff_secs = _RETRY_SECS
        elif status == "changed" or time.monotonic() >= self._complete_after:
            await self._try_discovery(replacing=True)  # requests use the old target meanwhile
            self._complete_after = time.monotonic() + self._backoff_secs
            self._backoff_secs = min(2 * self._backoff_secs, _LONGEST_BACKOFF_SECS)

    async def _try_discovery(self, replacing: bool = False) -> None:
        try:
            await self._shared_discovery(self._authorization)
        except ApiError as error:
            if replacing and error.code == "invalid_api_key":
                self.forget()  # the next request brings a key
            if self.target is None:
                if error.code != self._waiting_for:
                    log.info("waiting_for_engine", cause=error.message)
                self._waiting_for = error.code
        except Exception:
            log.exception("discovery_failed")


def _transport_for(config: Config) -> Transport:
    if not config.speaks_grpc:
        return HttpTransport(config)
    from proxy.engines.grpc.transport import GrpcTransport  # HTTP mode loads neither grpc nor a tokenizer

    return GrpcTransport(config)


def _announce(target: Target) -> None:
    log.info(
        "engine_found",
        engine=target.dialect.name,
        model=target.model,
        profile=target.family.name,
        engine_splits_reasoning=target.splits_reasoning,
        engine_parses_calls=target.parses_calls,
        model_dir=target.model_dir and str(target.model_dir),
        eos_ids=list(target.eos_ids),
        why=dict(target.reasons),
    )
    for warning in target.warnings:
        log.warning("discovery_warning", detail=warning, model=target.model)
