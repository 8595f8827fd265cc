"""What the three services have in common. Where two of them agree, that is the default."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from operator import attrgetter
from types import ModuleType
from typing import Any, ClassVar, Literal, NamedTuple

from google.protobuf.message import Message

from proxy.catalog.dialects import Dialect
from proxy.engines.grpc.sampling import Guide, Sampling
from proxy.prompts.base import ImageForm, Prompt
from proxy.wire.fields import FieldPath


@dataclass(frozen=True)
class ModelInfo:
    """What an engine says of its model. Empty or 0 stands for unknown."""

    name: str
    locations: tuple[str, ...]  # paths or hub ids, the tokenizer's first
    context_length: int
    model_type: str = ""
    eos_ids: tuple[int, ...] = ()
    sampling_defaults: str = ""  # JSON
    vocabulary_size: int = 0
    length_is_guess: bool = False


@dataclass(slots=True)
class Job:
    """One call of Generate."""

    id: str
    prompt: Prompt
    images: Sequence[bytes]
    sampling: Sampling
    stop_ids: list[int]
    guide: Guide | None
    stream: bool
    reasons_first: bool  # the guide is for what follows the reasoning
    room: int  # for output, in the context
    vocabulary_size: int  # the model's, which may be padded beyond the tokenizer's


class Logprob(NamedTuple):
    token: int
    value: float
    top: Sequence[tuple[int, float]]


class Service(ABC):
    stubs: ModuleType
    http_dialect: Dialect
    image_form: ImageForm = "tensors"
    # The fields of one engine that its service has a place for, and that place in GenerateRequest.
    carries: ClassVar[Mapping[str, FieldPath]] = {}
    # Which values of `model` select a LoRA adapter on the engine's HTTP server.
    adapter_names: Literal["after_colon", "any_other"] | None = None
    health_check_generates = False

    # Both kinds of reply name their choice, and the last holds the ids of a reply that is not streamed.
    index_of = attrgetter("index")
    output_ids = attrgetter("output_ids")

    def __init__(self) -> None:
        (service,) = self.stubs.DESCRIPTOR.services_by_name.values()
        self.name: str = service.full_name

    def method(self, name: str) -> str:
        return f"/{self.name}/{name}"

    @abstractmethod
    def generate_request(self, job: Job) -> Message: ...

    def abort_request(self, job_id: str) -> Message:
        request: Message = self.stubs.AbortRequest(request_id=job_id)
        return request

    def model_info(self, reply: bytes) -> ModelInfo:
        info = self.stubs.GetModelInfoResponse.FromString(reply)
        return ModelInfo(
            name=info.served_model_name or info.model_path,
            locations=(info.tokenizer_path, info.model_path),
            context_length=getattr(info, "max_req_input_len", 0) or info.max_context_length,
            model_type=info.model_type,
            eos_ids=tuple(info.eos_token_ids),
            sampling_defaults=info.default_sampling_params_json,
        )

    def is_healthy(self, reply: bytes) -> bool:
        return bool(self.stubs.HealthCheckResponse.FromString(reply).healthy)

    def logprobs(self, part: Any) -> list[Logprob]:
        found = part.output_logprobs
        tops = [list(zip(top.token_ids, top.values, strict=False)) for top in found.top_logprobs]
        return list(map(Logprob, found.token_ids, found.token_logprobs, chain(tops, repeat([]))))
