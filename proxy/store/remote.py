"""Valkey or Redis, which replicas share. While it is slow or away, every look-up is a quick miss."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import structlog
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError, ResponseError

from proxy.request.recall import Keys, Values

log = structlog.get_logger()

# The version of the entries' format. Proxies of two versions can share a server, and miss each other's.
_PREFIX = b"tokenmend:1:"
_TIMEOUT_SECS = 0.5
_CONNECTIONS = 32
# What is in use must not expire, or a long loop's prompt would change under it.
_GET_AND_RENEW = """
local values = {}
for i, key in ipairs(KEYS) do values[i] = redis.call('GETEX', key, 'PX', ARGV[1]) end
return values
"""


class Remote:
    def __init__(self, url: str, max_age_secs: float) -> None:
        """It connects on first use, so it may be made before the workers fork. Raises ValueError."""
        pool = BlockingConnectionPool.from_url(
            url.replace("valkey", "redis", 1) if url.startswith("valkey") else url,
            max_connections=_CONNECTIONS,
            protocol=2,
            retry=Retry(NoBackoff(), 1),  # for a connection from before the server restarted
        )
        pool.connection_kwargs["decode_responses"] = False  # whatever the URL says
        pool.connection_class(**pool.connection_kwargs)  # so that a wrong option shows now
        self._client = Redis.from_pool(pool)
        self._max_age_ms = int(max_age_secs * 1000)
        self._is_away = False
        self._refusals: set[str] = set()
        self.on_failure: Callable[[], None] = lambda: None

    async def get(self, keys: Keys) -> Values:
        names = [_name(key) for key in keys]
        found = await self._ask(
            lambda: self._client.eval(_GET_AND_RENEW, len(keys), *names, self._max_age_ms)
        )
        return found or [None] * len(keys)

    async def put(self, entries: Mapping[bytes, bytes]) -> None:
        pipeline = self._client.pipeline(transaction=False)
        for key, value in entries.items():
            pipeline.set(_name(key), value, px=self._max_age_ms)
        await self._ask(pipeline.execute)

    async def delete(self, keys: Keys) -> bool:
        """Whether the server did it."""
        return await self._ask(lambda: self._client.delete(*map(_name, keys))) is not None

    async def watch(self) -> None:
        """Only this waits for a server that is away. It also shows a wrong address at the start."""
        await self._try(self._client.ping)
        while True:
            await asyncio.sleep(_TIMEOUT_SECS)
            if self._is_away and await self._try(self._client.ping):
                self._is_away = False
                log.info("store_back")

    async def close(self) -> None:
        await self._client.aclose()

    async def _ask(self, command: Callable[[], Any]) -> Any:
        """None if it failed."""
        answer = None if self._is_away else await self._try(command)
        if answer is None:
            self.on_failure()
        return answer

    async def _try(self, command: Callable[[], Awaitable[Any]]) -> Any:
        try:
            async with asyncio.timeout(_TIMEOUT_SECS):
                return await command()
        except ResponseError as error:  # it is there, and may be full or forbid the command
            if (cause := type(error).__name__) not in self._refusals:
                self._refusals.add(cause)
                log.warning("store_refused", cause=cause)
            return None
        except (RedisError, OSError) as error:
            if not self._is_away:  # the library's message may quote the address or an entry
                log.warning("store_away", cause=type(error).__name__)
            self._is_away = True
            return None


def _name(key: bytes) -> bytes:
    return _PREFIX + key.hex().encode()
