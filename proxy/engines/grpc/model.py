"""The model behind a gRPC engine: its files, its tokenizer and its limits."""

import asyncio
import hashlib
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import grpc
import structlog

from proxy.catalog.dialects import SGLANG, SGLANG_WITHOUT_TRANSFER, Dialect
from proxy.catalog.model_files import find_model_folder, read_object
from proxy.catalog.request_fields import by_route, names
from proxy.catalog.target import ALL_MEDIA, Target
from proxy.config import Config
from proxy.engines.discovery import discover
from proxy.engines.grpc.channel import Channel, Identity, Metadata, unsupported
from proxy.engines.grpc.sampling import usable_defaults
from proxy.engines.grpc.services.base import Service
from proxy.engines.grpc.stubs import common_pb2
from proxy.prompts import files
from proxy.prompts.loading import Prompter, load_prompter
from proxy.wire import jsonio
from proxy.wire.errors import ApiError
from proxy.wire.jsonio import JsonObject

log = structlog.get_logger()

_ARCHIVE_SECS = 120.0
_LARGEST_ARCHIVE = 256 << 20
_RETRY_SECS = 10.0  # a failed load may have cost a download
_ASSUMED_CONTEXT = 1 << 20  # when nothing says; the engine then enforces its own
# What a dialect says of the engine itself, and not of its HTTP server.
_BELOW_HTTP = names("""
    aborts_by_prefix takes_required takes_structural_tag grammar_waits_for_reasoning needs_grammar_backend
    thinks xgrammar
""")


@dataclass(frozen=True)
class Model:
    identity: Identity
    target: Target
    prompter: Prompter
    sampling_defaults: JsonObject
    context_length: int
    vocabulary_size: int  # the embedding table's
    reasoning_end_id: int | None  # of the closing tag, if that is one token


class ModelLoader:
    """Loads a model once, however often the same engine is discovered again."""

    def __init__(self, config: Config, channel: Channel) -> None:
        self._config = config
        self._channel = channel
        self._folders: dict[Identity, tuple[Path, str]] = {}
        self._retry_at = 0.0
        self._is_stale = False
        self.model: Model | None = None

    def configure(self, config: Config) -> None:
        """The loaded model serves until the next `load` has replaced it."""
        self._config, self._is_stale = config, True

    async def load(self, identity: Identity, metadata: Metadata) -> Model:
        """Raises ApiError."""
        if self.model and self.model.identity == identity and not self._is_stale:
            return self.model
        chosen, found = self._config.engine, identity.service.http_dialect.name
        if chosen not in ("auto", "generic", found):
            raise unsupported(f"--engine is {chosen}, but the gRPC server is {found}'s.")
        if time.monotonic() >= self._retry_at:
            try:
                self.model = await self._load(identity, metadata)
                self._is_stale = False
                return self.model
            except ValueError as error:
                log.error("tokenizer_unavailable", cause=str(error))
                self._retry_at = time.monotonic() + _RETRY_SECS
        message = "The model's tokenizer could not be loaded: see the proxy's log, and set --model-dir."
        raise ApiError(503, message, code="tokenizer_unavailable")

    async def _load(self, identity: Identity, metadata: Metadata) -> Model:
        if identity not in self._folders:
            self._folders[identity] = await self._find_folder(identity, metadata)
        folder, why = self._folders[identity]
        target = await _describe(self._config, identity, folder)
        prompter = await asyncio.to_thread(
            load_prompter, folder, target.family, self._config, runs_template=not target.template_fault
        )
        info = identity.info
        eos_ids = [
            *target.eos_ids,
            *prompter.tokenizer.eos_ids,
            *(token for token in info.eos_ids if token >= 0),
        ]
        reasons = {
            "engine": f"it serves {identity.service.name}",
            "parsers": "a gRPC engine sends token ids",
            "model_dir": why,
        }
        target = replace(
            target,
            dialect=_token_dialect(target.dialect, identity.service),
            eos_ids=tuple(dict.fromkeys(eos_ids)),
            unreadable_media=set(ALL_MEDIA - {"image"} if prompter.vision else ALL_MEDIA),
            reasons={**target.reasons, **reasons},
        )
        return _with_limits(identity, target, prompter)

    async def _find_folder(self, identity: Identity, metadata: Metadata) -> tuple[Path, str]:
        """The tokenizer's folder, and why it was chosen. Raises ValueError."""
        config = self._config
        if config.tokenizer:
            return await asyncio.to_thread(files.download, config.tokenizer), "set by --tokenizer"
        if config.model_dir and files.has_tokenizer(config.model_dir):
            return config.model_dir, "set by --model-dir"
        local = [folder for folder in map(find_model_folder, identity.info.locations) if folder]
        if named := next(filter(files.has_tokenizer, local), None):
            return named, "named by the engine"
        if archive := await self._fetch_archive(identity, metadata):
            return await asyncio.to_thread(files.unpack_archive, archive), "sent by the engine"
        if config.model_dir:  # Harmony needs no tokenizer there, and any other loader names what is missing
            return config.model_dir, "set by --model-dir"
        raise ValueError("the engine sends no tokenizer: set --model-dir or --tokenizer")

    async def _fetch_archive(self, identity: Identity, metadata: Metadata) -> bytes | None:
        call = self._channel.stream(identity.service.method("GetTokenizer"), b"", metadata, _ARCHIVE_SECS)
        archive, digest = bytearray(), ""
        try:
            async for data in call:
                piece = common_pb2.GetTokenizerChunk.FromString(data)
                archive += piece.data
                digest = piece.sha256
                if len(archive) > _LARGEST_ARCHIVE:
                    raise ValueError("the engine's tokenizer archive is too large")
        except grpc.aio.AioRpcError as error:
            if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.UNAUTHENTICATED):
                raise self._channel.explain(error) from None
            return None  # TensorRT-LLM never has one, and the others only if theirs is a local folder
        finally:
            call.cancel()
        if digest and digest.lower() != hashlib.sha256(archive).hexdigest():
            raise ValueError("the engine's tokenizer archive does not match its digest")
        return bytes(archive)


def model_card(identity: Identity) -> JsonObject:
    owner = identity.service.http_dialect.owned_by
    return {"id": identity.info.name, "object": "model", "created": 0, "owned_by": owner}


async def _describe(config: Config, identity: Identity, tokenizer_folder: Path) -> Target:
    """Discovery as over HTTP, with the answers that the engine's HTTP server would have given."""
    info = identity.info

    async def fetch(path: str, body: JsonObject | None) -> Any:
        if path == "/v1/models":
            return {"data": [model_card(identity) | {"root": info.locations[-1]}]}
        return {"model_type": info.model_type}

    folder = config.model_dir or tokenizer_folder
    return await discover(replace(config, engine="auto", engine_parsers="off", model_dir=folder), fetch)


def _token_dialect(dialect: Dialect, service: Service) -> Dialect:
    """Rewritten requests are read by this package, which has no call parser and takes any spelling."""
    return Dialect(
        name=dialect.name,
        owned_by=dialect.owned_by,
        renders_prompt=False,
        tools_need_parser=True,
        id_field="rid" if dialect.aborts_by_prefix else None,
        # Its service does not tell the worker's role, and a whole engine ignores these fields.
        alone_fields=SGLANG_WITHOUT_TRANSFER if dialect.name == SGLANG.name else {},
        acts_on=by_route(
            f"truncate_prompt_tokens {' '.join(service.carries)}",
            chat="add_generation_prompt documents",
            completion="echo add_special_tokens",
        ),
        **{name: getattr(dialect, name) for name in _BELOW_HTTP},
    )


def _with_limits(identity: Identity, target: Target, prompter: Prompter) -> Model:
    info, folder = identity.info, target.model_dir
    shape = read_object(folder / "config.json") if folder else {}
    if isinstance(text_shape := shape.get("text_config"), dict):
        shape |= text_shape
    defaults = usable_defaults(read_object(folder / "generation_config.json") if folder else {})
    with suppress(ValueError):  # it is often empty
        if isinstance(reported := jsonio.loads_text(info.sampling_defaults), dict):
            defaults |= usable_defaults(reported)
    trained = _positive(shape.get("max_position_embeddings"))
    stated = _positive(info.context_length)
    context = (trained or stated) if info.length_is_guess else (stated or trained)
    # What TensorRT-LLM reports leaves out the added tokens.
    vocabulary = _positive(shape.get("vocab_size")) or prompter.tokenizer.vocabulary_size
    tags = target.family.reasoning
    closing = prompter.tokenizer.encode(tags.close) if tags else []
    return Model(
        identity,
        target,
        prompter,
        sampling_defaults=defaults,
        context_length=context or _ASSUMED_CONTEXT,
        vocabulary_size=max(vocabulary, info.vocabulary_size),
        reasoning_end_id=closing[0] if len(closing) == 1 else None,
    )


def _positive(value: Any) -> int:
    return value if type(value) is int and value > 0 else 0
