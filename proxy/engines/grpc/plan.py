"""A request as calls of Generate, and what is left for the proxy to do to their output."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from google.protobuf import json_format
from google.protobuf.message import Message

from proxy.config import Config
from proxy.engines.grpc.images import load_images
from proxy.engines.grpc.model import Model
from proxy.engines.grpc.sampling import (
    Sampling,
    check_token_ids,
    is_paired,
    kept_tokens,
    read_guide,
    read_sampling,
)
from proxy.engines.grpc.services.base import Job, Service
from proxy.prompts.base import Prompt
from proxy.request.stops import read_stops
from proxy.rewrites.draft import Draft
from proxy.rewrites.fields import new_engine_id
from proxy.rewrites.strict import KEEPS_STOP
from proxy.wire.engine_errors import CONTEXT_LENGTH_EXCEEDED
from proxy.wire.errors import ApiError, bad_field
from proxy.wire.fields import optional, put
from proxy.wire.jsonio import JsonObject

T = TypeVar("T")

_MOST_CHOICES = 1024  # of all the prompts in a batch

# A tokenizer takes about a hundred bytes for each character, so few long prompts may be encoded at once.
_LONG, _HUGE = 64 << 10, 1 << 20
# A pool for each size, so that a prompt waits only behind its like. Their threads start on first use.
_LONG_POOL, _HUGE_POOL = ThreadPoolExecutor(3), ThreadPoolExecutor(1)
_NOT_ALWAYS_TEXT = ("image_url", "reasoning_content", "reasoning")  # templates drop old reasoning

_USE_HTTP = "cannot be carried to this gRPC engine: use its HTTP server"


@dataclass(slots=True)
class GenerateCall:
    id: str
    request: bytes
    prompt_tokens: int
    prompt_ids: list[int] | None  # only if the reply is to show them
    echo: str  # what each of its choices starts with


@dataclass(slots=True)
class Plan:
    calls: list[GenerateCall]
    sampling: Sampling
    engine_streams: bool
    stop_ids: frozenset[int]
    stops: list[str]
    keep_stop: bool
    skip_special: bool
    mark_spelled: bool
    reasoning_end_id: int | None  # None if the model is not to reason


async def make_plan(model: Model, draft: Draft, size: int, chat: bool, config: Config) -> Plan:
    """Raises ApiError. The work that grows with the request's `size` is done in a thread."""
    images = await _images(model, draft, config) if chat else []
    return await in_thread(size, _plan, model, draft, chat, images)


async def count_tokens(model: Model, draft: Draft, size: int, config: Config) -> int:
    refuse_other_model(model, draft.body)
    prompt = await in_thread(size, _render, model, draft, await _images(model, draft, config))
    return len(prompt.ids)


async def _images(model: Model, draft: Draft, config: Config) -> list[bytes]:
    urls = model.prompter.image_urls(draft.body)
    return await load_images(urls, config) if urls else []


def _plan(model: Model, draft: Draft, chat: bool, images: Sequence[bytes]) -> Plan:
    body, turn, service = draft.body, draft.turn, model.identity.service
    refuse_other_model(model, body)
    sampling = read_sampling(body, chat, model.sampling_defaults, model.vocabulary_size)
    guide, stops = read_guide(body), read_stops(body)
    prompts = [_render(model, draft, images)] if chat else _completion_prompts(model, body, sampling)
    if kept := kept_tokens(body, model.context_length - (sampling.max_tokens or 1)):
        if images:
            raise bad_field("truncate_prompt_tokens", "cannot be used with images for a gRPC engine")
        prompts = [replace(prompt, ids=prompt.ids[-kept:]) for prompt in prompts]
    if draft.rendered is not None:
        draft.rendered += [_text_of(model, replace(prompt, tail="")) for prompt in prompts]
    if is_paired(body) and len(prompts) * sampling.n > 1:
        raise bad_field("bootstrap_room", "serves one choice of one prompt")
    stop_ids = _stop_ids(model, body, sampling, prompts[0])
    # One message for a whole reply saves both sides much CPU. SGLang's would not say which choice it is.
    engine_streams = draft.engine_streams or bool(stops) or sampling.n > 1
    reasons = turn.may_reason
    # A structural tag describes the whole output, reasoning included.
    reasons_first = chat and reasons and guide is not None and guide.kind != "structural_tag"
    echo = not chat and optional(body, "echo", bool)

    engine_id, calls = draft.engine_id or new_engine_id(""), []
    for number, prompt in enumerate(prompts):
        job = Job(
            id=f"{engine_id}/{number}/" if len(prompts) > 1 else engine_id,
            prompt=prompt,
            images=images,
            sampling=sampling,
            stop_ids=stop_ids,
            guide=guide,
            stream=engine_streams,
            reasons_first=reasons_first,
            room=_room(model, prompt, "messages" if chat else "prompt"),
            vocabulary_size=model.vocabulary_size,
        )
        _carry(service, body, message := service.generate_request(job))
        request = message.SerializeToString()
        if (sampling.max_tokens or 0) > job.room and "token_limit" not in draft.rewrites:
            draft.rewrites.append("token_limit")  # each service lowers it
        shown_ids = prompt.ids if "token_ids" in draft.nvext_fields else None
        calls.append(
            GenerateCall(job.id, request, len(prompt.ids), shown_ids, _text_of(model, prompt) if echo else "")
        )

    return Plan(
        calls,
        sampling,
        engine_streams,
        frozenset(stop_ids),
        stops,
        keep_stop=any(optional(body, key, bool) for key in KEEPS_STOP),
        skip_special=optional(body, "skip_special_tokens", bool) is not False,
        mark_spelled=turn.marks_spelled_brackets,
        reasoning_end_id=model.reasoning_end_id if chat and reasons else None,
    )


def _render(model: Model, draft: Draft, images: Sequence[bytes]) -> Prompt:
    body, turn = draft.body, draft.turn
    refuse_hopeless(model, [body["messages"], body.get("tools")], "messages")
    prompt = model.prompter.render(body, turn, images, model.identity.service.image_form)
    turn.prompt_tail, turn.marks_spelled_brackets = prompt.tail, model.prompter.marks_spelled
    return prompt


def _completion_prompts(model: Model, body: JsonObject, sampling: Sampling) -> list[Prompt]:
    if body.get("suffix"):
        raise bad_field("suffix", "is not supported for a gRPC engine")
    if body.get("echo") and sampling.top_logprobs is not None:
        raise bad_field("echo", "cannot be used with `logprobs` for a gRPC engine")
    given = body.get("prompt")
    batch = given if isinstance(given, list) and given and isinstance(given[0], str | list) else [given]
    if len(batch) * sampling.n > _MOST_CHOICES:
        raise bad_field("prompt", f"times `n` must make at most {_MOST_CHOICES} choices")
    add_bos = optional(body, "add_special_tokens", bool) is not False
    return [_completion_prompt(model, entry, add_bos) for entry in batch]


def _completion_prompt(model: Model, given: Any, add_bos: bool) -> Prompt:
    if isinstance(given, str):
        refuse_hopeless(model, given, "prompt")
        return Prompt(model.prompter.tokenizer.encode(given, add_bos), tail=given)
    if isinstance(given, list):
        return Prompt(check_token_ids(given, "prompt", model.vocabulary_size), tail="")
    raise bad_field("prompt", "must be a string, an array of token ids, or an array of either")


def _text_of(model: Model, prompt: Prompt) -> str:
    detokenizer = model.prompter.tokenizer.detokenizer(skip_special=False)
    return prompt.tail or detokenizer.push_all(prompt.ids) + detokenizer.flush()


def _stop_ids(model: Model, body: JsonObject, sampling: Sampling, prompt: Prompt) -> list[int]:
    """Without the merged EOS ids, TensorRT-LLM lets Kimi K2.5 run past the end of its turn."""
    known = [*model.target.eos_ids, *prompt.stop_ids]
    given = optional(body, "stop_token_ids", list) or []
    check_token_ids([token for token in given if token not in known], "stop_token_ids", model.vocabulary_size)
    return list(dict.fromkeys(map(int, given if sampling.ignore_eos else [*given, *known])))


def _room(model: Model, prompt: Prompt, param: str) -> int:
    length, context = len(prompt.ids), model.context_length
    if not length:
        raise bad_field(param, "must make at least one token")
    if length >= context:
        raise too_long(model, f"{length} tokens", param)
    return context - length


async def in_thread(request_bytes: int, work: Callable[..., T], *arguments: Any) -> T:
    pool = _HUGE_POOL if request_bytes > _HUGE else _LONG_POOL if request_bytes > _LONG else None
    return await asyncio.get_running_loop().run_in_executor(pool, work, *arguments)


def refuse_hopeless(model: Model, source: Any, param: str) -> None:
    """Raises ApiError if the text in `source` fills the context twice over, without tokenizing all of it."""
    texts = list(_strings(source))
    chars, limit = sum(map(len, texts)), 2 * model.context_length
    if chars <= max(_HUGE, 4 * limit):
        return
    read = tokens = 0
    for piece in (text[at : at + _LONG] for text in texts for at in range(0, len(text), _LONG)):
        read, tokens = read + len(piece), tokens + len(model.prompter.tokenizer.encode(piece))
        if tokens > limit:
            raise too_long(model, f"{tokens * chars // read} tokens, by estimate", param)


def too_long(model: Model, length: str, param: str) -> ApiError:
    message = f"The prompt has {length}, and the model's maximum context length is {model.context_length}."
    return ApiError(400, message, param=param, code=CONTEXT_LENGTH_EXCEEDED)


def _strings(source: Any) -> Iterator[str]:
    pending = [source]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            pending += [item for key, item in value.items() if key not in _NOT_ALWAYS_TEXT]


def _carry(service: Service, body: JsonObject, request: Message) -> None:
    for name, path in service.carries.items():
        if body.get(name) is not None:
            fields: JsonObject = {}
            put(fields, path, body[name])
            try:
                json_format.ParseDict(fields, request)
            except (json_format.ParseError, TypeError, ValueError):
                raise bad_field(name, "has the wrong type") from None


def refuse_other_model(model: Model, body: JsonObject) -> None:
    """The service has no field for a model's name, so the base model would answer in an adapter's place."""
    name, info = optional(body, "model", str), model.identity.info
    if not name or name == info.name or name in info.locations:
        return
    adapter_names = model.identity.service.adapter_names
    if adapter_names == "after_colon" and ":" in name:
        raise bad_field("model", f"names a LoRA adapter after its colon, which {_USE_HTTP}")
    if adapter_names == "any_other":
        message = (
            f"The engine serves only `{info.name}`. An operator can give it another name with --model-alias."
            f" A LoRA adapter {_USE_HTTP}."
        )
        raise ApiError(404, message, param="model", code="model_not_found")
