"""The engine as the server sees it: a transport, and what discovery found at its other end."""

import asyncio

import structlog

from proxy.catalog.target import Target
from proxy.config import Config
from proxy.config.credentials import engine_key
from proxy.engines.http.transport import HttpTransport
from proxy.engines.transport import Transport
from proxy.wire.errors import ApiError

log = structlog.get_logger()

_RETRY_SECS = 1.0


class Upstream:
    def __init__(self, config: Config) -> None:
        self.transport: Transport = _transport_for(config)
        self.target: Target | None = None
        key = engine_key(config)
        self._authorization = key and f"Bearer {key}"
        self._discovering = asyncio.Lock()
        self._waiting_for: str | None = None

    async def discover(self, authorization: str | None = None) -> Target:
        """An engine that guards its info routes is asked with the key of the first request that has one."""
        async with self._discovering:
            if self.target is None:
                self.target = await self.transport.discover(self._authorization or authorization)
                self._waiting_for = None
                _announce(self.target)
            return self.target

    def forget(self) -> None:
        """The engine went away, and may come back with another model."""
        self.target = None

    async def watch(self) -> None:
        """Discovers the engine whenever it comes up, so that no request has to wait for that."""
        while True:
            if self.target is None and self._waiting_for != "invalid_api_key":
                await self._try_discovery()
            await asyncio.sleep(_RETRY_SECS)

    async def healthy(self) -> bool:
        try:
            return await self.transport.healthy(self.target)
        except ApiError as error:
            if error.code == "engine_unreachable":  # an unready pod gets no request that would notice
                self.forget()
            return False

    async def _try_discovery(self) -> None:
        try:
            await self.discover()
        except ApiError as error:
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
        log.warning("discovery_warning", detail=warning)
