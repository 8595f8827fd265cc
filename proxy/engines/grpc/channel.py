"""The connection to the engine, which service answers on it, and gRPC's statuses as HTTP errors."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc import StatusCode

from proxy.config import Config
from proxy.engines.grpc.services import SERVICES
from proxy.engines.grpc.services.base import ModelInfo, Service
from proxy.engines.grpc.stubs import health_pb2
from proxy.engines.transport import Headers
from proxy.wire import engine_errors
from proxy.wire.errors import ApiError

Metadata = Sequence[tuple[str, str]]

_ASK_SECS = 10.0

_PASSED_HEADERS = ("authorization", "traceparent", "tracestate")
_OPTIONS = {
    "grpc.enable_http_proxy": 0,
    "grpc.use_local_subchannel_pool": 1,
    # The default backoff grows to two minutes while a model loads.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 500,
    # Each of these costs CPU for every message. A fixed window also lets a stalled client pause the engine.
    "grpc.enable_retries": 0,
    "grpc.enable_channelz": 0,
    "grpc.http2.bdp_probe": 0,
}
_STATUSES = {
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.FAILED_PRECONDITION: 400,  # SGLang's word for a grammar that failed
    StatusCode.OUT_OF_RANGE: 400,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.INTERNAL: 500,
    StatusCode.UNKNOWN: 500,
    StatusCode.DEADLINE_EXCEEDED: 504,
}

_STANDARD_HEALTH = "/grpc.health.v1.Health/Check"
_OTHER_APIS = {
    "sglang.api.v1.SglangService": "SGLang 1.0's gRPC API (sglang.api.v1)",
    "sglang.runtime.v1.SglangService": "SGLang's --grpc-port API (sglang.runtime.v1)",
}


class Channel:
    """It carries bytes. Method names are whole paths, such as /trtllm.TrtllmService/Generate."""

    def __init__(self, config: Config) -> None:
        scheme, _, address = config.upstream.partition("://")
        largest = min(config.max_event_bytes, 2**31 - 1)
        options = [*_OPTIONS.items(), ("grpc.max_receive_message_length", largest)]
        if scheme == "grpcs":
            roots = config.upstream_ca.read_bytes() if config.upstream_ca else None
            credentials = grpc.ssl_channel_credentials(roots)
            self._channel: Any = grpc.aio.secure_channel(f"dns:///{address}", credentials, options)
        else:
            self._channel = grpc.aio.insecure_channel(f"dns:///{address}", options)
        self._epoch = 0
        self._told: set[asyncio.Task[None]] = set()

    def epoch(self) -> int:
        """A number that stays the same only for as long as the connection does."""
        # A lost connection stays down until the next call, and every call comes through here.
        self._epoch += self._channel.get_state() is not grpc.ChannelConnectivity.READY
        return self._epoch

    async def ask(self, method: str, request: bytes, metadata: Metadata = ()) -> bytes | None:
        """None if the engine lacks the method. Raises ApiError."""
        self.epoch()
        try:
            reply: bytes = await self._channel.unary_unary(method)(
                request, metadata=metadata, timeout=_ASK_SECS
            )
        except grpc.aio.AioRpcError as error:
            if error.code() is StatusCode.UNIMPLEMENTED:
                return None
            if error.code() is StatusCode.DEADLINE_EXCEEDED:
                raise engine_errors.unreachable() from None
            raise self.explain(error) from None
        return reply

    def tell(self, method: str, request: bytes, metadata: Metadata) -> None:
        """A call whose answer changes nothing."""

        async def call() -> None:
            await asyncio.gather(self.ask(method, request, metadata), return_exceptions=True)

        task = asyncio.create_task(call())
        self._told.add(task)
        task.add_done_callback(self._told.discard)

    def stream(self, method: str, request: bytes, metadata: Metadata, timeout: float | None = None) -> Any:
        """A grpc.aio.UnaryStreamCall of bytes."""
        self.epoch()
        return self._channel.unary_stream(method)(request, metadata=metadata, timeout=timeout)

    def explain(self, error: grpc.aio.AioRpcError, mid_reply: bool = False) -> ApiError:
        code, details = error.code(), error.details() or ""
        if code is StatusCode.UNAUTHENTICATED:
            return ApiError(401, "The engine wants a valid API key.", code="invalid_api_key")
        if code in (StatusCode.UNAVAILABLE, StatusCode.UNIMPLEMENTED):
            # The details may hold the engine's address.
            return engine_errors.broken_reply() if mid_reply else engine_errors.unreachable()
        if code is StatusCode.RESOURCE_EXHAUSTED and "larger than max" in details:
            if details.startswith(("CLIENT", "Stream removed")):
                return engine_errors.broken_reply("has a message that is too large")
            return ApiError(413, "The request is larger than the engine takes.", code="request_too_large")
        return engine_errors.from_doc({"error": details}, _STATUSES.get(code, 502))

    async def close(self) -> None:
        if self._told:
            await asyncio.wait(self._told, timeout=1)
        await self._channel.close()


def metadata_from(headers: Headers) -> Metadata:
    """gRPC refuses a value that is not printable ASCII."""
    return [
        (name, value)
        for name, value in headers
        if name in _PASSED_HEADERS and value.isascii() and value.isprintable()
    ]


@dataclass(frozen=True)
class Identity:
    service: Service
    info: ModelInfo


async def identify(channel: Channel, metadata: Metadata) -> Identity:
    """Raises ApiError."""
    for service in SERVICES:
        if (reply := await channel.ask(service.method("GetModelInfo"), b"", metadata)) is not None:
            try:
                return Identity(service, service.model_info(reply))
            except DecodeError:
                raise engine_errors.broken_reply("is not a valid message") from None
    for name, description in _OTHER_APIS.items():
        if await channel.ask(f"/{name}/GetModelInfo", b"", metadata) is not None:
            raise unsupported(f"The engine speaks {description}, which is not supported. Use its HTTP port.")
    names = ", ".join(service.name for service in SERVICES)
    raise unsupported(f"The gRPC server has none of the supported services: {names}.")


async def is_healthy(channel: Channel, service: Service) -> bool:
    """Raises ApiError."""
    if service.health_check_generates:
        request = health_pb2.HealthCheckRequest(service=service.name).SerializeToString()
        if (reply := await channel.ask(_STANDARD_HEALTH, request)) is not None:
            answer = health_pb2.HealthCheckResponse.FromString(reply)
            return answer.status == answer.SERVING
    reply = await channel.ask(service.method("HealthCheck"), b"")
    return reply is not None and service.is_healthy(reply)


def unsupported(message: str) -> ApiError:
    return ApiError(503, message, code="engine_unsupported")
