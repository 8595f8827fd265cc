"""Requests, discovery, token counts and health over HTTP."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

from proxy.catalog.request_fields import TRANSFER_FIELDS
from proxy.catalog.target import Target
from proxy.config import Config
from proxy.config.credentials import engine_tls
from proxy.engines.discovery import discover
from proxy.engines.http.call import HttpCall
from proxy.engines.http.pool import Pool
from proxy.engines.transport import DiscoveryStatus, EngineRequest, Flow, Headers, Receiver, collect
from proxy.wire import engine_errors, jsonio
from proxy.wire.errors import ApiError
from proxy.wire.jsonio import JsonObject

_HEALTH_PATHS = ("/ready", "/health", "/v1/models")  # for an engine that is not yet known
_ASK_SECS = 10.0
_TRY_LATER = frozenset({408, 425, 429, *range(500, 600)} - {501})
_MODEL_KEYS = ("id", "root", "owned_by", "max_model_len")  # `created` changes with each answer

Ask = Callable[[str, JsonObject], Awaitable[tuple[int, bytes]]]  # a POST: its status and body

# A count must not stream, nor hand a cache to another worker or wait for one.
_LEFT_OUT = TRANSFER_FIELDS | {"stream", "stream_options", "max_tokens"}


class HttpTransport:
    def __init__(self, config: Config) -> None:
        url = urlsplit(config.upstream)
        tls = engine_tls(config)
        self._config = config
        self._host = url.netloc.rpartition("@")[2]
        self._base_path = url.path.rstrip("/")
        self._pool = Pool(url.hostname or "", url.port or (443 if tls else 80), tls)
        self._listed: list[list[Any]] = []  # the models at the last discovery
        self._unanswered = False

    def configure(self, config: Config, reread_model: bool) -> None:
        self._config = config

    def send(self, request: EngineRequest, receiver: Receiver) -> Flow:
        body = request.body
        if body is None:
            body = jsonio.dumps(request.draft.body) if request.draft else b""
        lines = [f"{request.method} {self._base_path}{request.path} HTTP/1.1", f"host: {self._host}"]
        lines += [f"{name}: {value}" for name, value in request.headers]
        if body or request.method not in ("GET", "HEAD"):
            lines.append(f"content-length: {len(body)}")
        is_read = request.draft is not None
        if is_read:  # with no such header, any encoding would do
            lines.append("accept-encoding: identity")
        head = "\r\n".join([*lines, "\r\n"]).encode(errors="surrogateescape")
        request.keep_only_bytes()
        return HttpCall(self._pool, (head, body), receiver, is_read)

    async def discover(self, authorization: str | None) -> Target:
        headers = [("authorization", authorization)] if authorization else []
        # With nothing left to choose, the answers only add to what the flags say.
        optional = "auto" not in (self._config.engine, self._config.profile, self._config.engine_parsers)

        listed: list[list[Any]] = []
        statuses: set[int] = set()

        async def fetch(path: str, body: JsonObject | None) -> Any:
            status, reply = await self._ask(path, body, headers)
            if (path, status) != ("/tokenize", 500):  # an engine may answer so when its template refuses
                statuses.add(status)
            if path == "/v1/models" and status == 200:
                listed[:] = _models_in(reply)
            if status in (401, 403) and (authorization is None or not optional):
                raise ApiError(401, "The engine wants a valid API key.", code="invalid_api_key")
            if status in _TRY_LATER and path == "/v1/models" and not optional:
                raise ApiError(503, "The engine is still starting.", code="engine_unreachable")
            try:
                return jsonio.loads(reply) if status == 200 else None
            except ValueError:
                return None

        target = await discover(self._config, fetch)
        self._listed, self._unanswered = listed, not statuses.isdisjoint(_TRY_LATER)
        return target

    async def recheck(self, authorization: str | None) -> DiscoveryStatus:
        headers = [("authorization", authorization)] if authorization else []
        try:
            async with asyncio.timeout(_ASK_SECS):
                status, reply = await collect(self, EngineRequest("GET", "/v1/models", headers))
        except TimeoutError:
            return "holds"  # a busy engine is still the same engine
        if status == 200 and _models_in(reply) != self._listed:
            return "changed"
        return "incomplete" if self._unanswered else "holds"

    async def healthy(self, target: Target | None) -> bool:
        for path in target.dialect.health_paths if target else _HEALTH_PATHS:
            status, _ = await self._ask(path, None, [])
            if status not in (401, 403, 404, 405):
                return status == 200
        return status in (401, 403)  # it is up, and has no check that works without a key

    async def count_tokens(self, request: EngineRequest, target: Target) -> int:
        assert request.draft

        async def ask(path: str, body: JsonObject) -> tuple[int, bytes]:
            return await collect(self, EngineRequest("POST", path, request.headers, jsonio.dumps(body)))

        return await count_prompt_tokens(ask, target, request.draft.body)

    async def close(self) -> None:
        self._pool.close()

    async def _ask(self, path: str, body: JsonObject | None, headers: Headers) -> tuple[int, bytes]:
        if body is None:
            request = EngineRequest("GET", path, headers)
        else:
            typed = [*headers, ("content-type", "application/json")]
            request = EngineRequest("POST", path, typed, jsonio.dumps(body))
        try:
            async with asyncio.timeout(_ASK_SECS):
                return await collect(self, request)
        except TimeoutError:
            if path == "/v1/models":
                raise engine_errors.unreachable() from None
            return 504, b""


def _models_in(listing: bytes) -> list[list[Any]]:
    try:
        return sorted(
            ([card.get(key) for key in _MODEL_KEYS] for card in jsonio.loads(listing)["data"]), key=str
        )
    except (ValueError, TypeError, KeyError, AttributeError):
        return []


async def count_prompt_tokens(ask: Ask, target: Target, body: JsonObject) -> int:
    """By /tokenize where that renders the same prompt, else from the usage of a one-token reply."""
    body = {key: value for key, value in body.items() if key not in _LEFT_OUT}
    if _tokenize_is_exact(target, body):
        status, reply = await ask("/tokenize", body)
        # Older versions take no messages there. Any other fault shows again below.
        if status == 200 and (count := _number(reply, "count")):
            return count
    status, reply = await ask(
        "/v1/chat/completions", {**body, **target.dialect.alone_fields, "max_tokens": 1}
    )
    if status != 200:
        raise engine_errors.from_body(status, reply)
    if count := _number(reply, "usage", "prompt_tokens"):
        return count
    raise engine_errors.broken_reply("has no count of the prompt's tokens")


def _tokenize_is_exact(target: Target, body: JsonObject) -> bool:
    if any(isinstance(message.get("content"), list) for message in body["messages"]):
        return False  # an image becomes tokens only on its way to the model
    if target.dialect.tokenizes == "template":
        return target.family.prompt != "harmony" and "reasoning_effort" not in body
    return target.dialect.tokenizes == "chat"


def _number(reply: bytes, *path: str) -> int | None:
    try:
        value: Any = jsonio.loads(reply)
        for key in path:
            value = value[key]
    except (ValueError, KeyError, TypeError):
        return None
    return value if type(value) is int and value > 0 else None
