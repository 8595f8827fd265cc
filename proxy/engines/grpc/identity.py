"""Which of the services answers on a channel, and whether it is well."""

from dataclasses import dataclass

from google.protobuf.message import DecodeError

from proxy.engines.grpc.channel import Channel, Metadata
from proxy.engines.grpc.services import SERVICES
from proxy.engines.grpc.services.base import ModelInfo, Service
from proxy.engines.grpc.stubs import health_pb2
from proxy.wire import engine_errors
from proxy.wire.errors import ApiError

_STANDARD_HEALTH = "/grpc.health.v1.Health/Check"
_OTHER_APIS = {
    "sglang.api.v1.SglangService": "SGLang 1.0's gRPC API (sglang.api.v1)",
    "sglang.runtime.v1.SglangService": "SGLang's --grpc-port API (sglang.runtime.v1)",
}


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
