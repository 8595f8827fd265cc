"""Each engine's gRPC service: how it spells a request, and where its replies keep things."""

from proxy.engines.grpc.services.base import Service
from proxy.engines.grpc.services.sglang import Sglang
from proxy.engines.grpc.services.trtllm import Trtllm
from proxy.engines.grpc.services.vllm import Vllm

SERVICES: tuple[Service, ...] = (Sglang(), Trtllm(), Vllm())
