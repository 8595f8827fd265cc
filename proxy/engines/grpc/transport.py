"""Requests, discovery and health over gRPC."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import unquote

import grpc
import structlog
from google.protobuf.message import DecodeError

from proxy.catalog.target import Target
from proxy.config import Config
from proxy.engines.grpc.channel import Channel, Metadata, identify, is_healthy, metadata_from
from proxy.engines.grpc.model import Model, ModelLoader, model_card
from proxy.engines.grpc.plan import count_tokens, make_plan
from proxy.engines.grpc.reader import ResponseReader
from proxy.engines.grpc.services.base import Service
from proxy.engines.grpc.writer import Writer, usage_of
from proxy.engines.transport import DiscoveryStatus, EngineRequest, Flow, Headers, Receiver
from proxy.wire import engine_errors, jsonio
from proxy.wire.errors import ApiError
from proxy.wire.jsonio import JsonObject

log = structlog.get_logger()

_CHAT, _COMPLETIONS, _MODELS = "/v1/chat/completions", "/v1/completions", "/v1/models"


class TaskFlow:
    """A Flow whose reply is written by one task. When that returns or raises, the reply ends."""

    def __init__(self, work: Callable[["TaskFlow"], Awaitable[None]], receiver: Receiver) -> None:
        self._receiver: Receiver | None = receiver
        self.write = receiver.on_body
        self.paused: asyncio.Event | None = None  # set when it may go on
        self._task = asyncio.create_task(self._run(work))

    def pause(self) -> None:
        self.paused = self.paused or asyncio.Event()

    def resume(self) -> None:
        if self.paused:
            self.paused.set()
            self.paused = None

    def tick(self) -> None:
        pass

    def close(self) -> None:
        if self._receiver:
            self._receiver, self.write = None, _discard
            self._task.cancel()

    def begin(self, headers: Headers) -> None:
        if self._receiver:
            self._receiver.on_head(200, headers)

    async def _run(self, work: Callable[["TaskFlow"], Awaitable[None]]) -> None:
        error = None
        try:
            await work(self)
        except ApiError as failure:
            error = failure.with_traceback(None)  # which would make a reference cycle
        except Exception:
            log.exception("relay_failed")
            error = ApiError(500, "The proxy failed while relaying the reply.")
        receiver, self._receiver, self.write = self._receiver, None, _discard
        if receiver:
            receiver.on_end(error)


async def generate(
    channel: Channel,
    service: Service,
    readers: list[ResponseReader],
    metadata: Metadata,
    writer: Writer,
    flow: TaskFlow,
) -> None:
    """Raises ApiError."""
    flow.begin(writer.headers)
    calls = [asyncio.create_task(_call(channel, service, metadata, reader, flow)) for reader in readers]
    try:
        await asyncio.gather(*calls)
    except ApiError:
        if held := b"".join([reader.flush() for reader in readers]):
            flow.write(held)
        raise
    finally:
        for call in calls:
            call.cancel()
    flow.write(writer.end(_usage(readers)))


def _usage(readers: list[ResponseReader]) -> JsonObject:
    reasoning = [output.reasoning_tokens for reader in readers for output in reader.outputs]
    return usage_of(
        prompt_tokens=sum(reader.prompt_tokens for reader in readers),
        cached_tokens=sum(reader.cached_tokens for reader in readers),
        completion_tokens=sum(reader.completion_tokens for reader in readers),
        reasoning_tokens=None if None in reasoning else sum(filter(None, reasoning)),
    )


async def _call(
    channel: Channel, service: Service, metadata: Metadata, reader: ResponseReader, flow: TaskFlow
) -> None:
    call = channel.stream(service.method("Generate"), reader.call.request, metadata)
    reader.call.request = b""  # it may be hundreds of megabytes
    feed, running = reader.feed, True
    try:
        async for data in call:
            if flow.paused:  # gRPC's flow control then holds the engine's stream back
                await flow.paused.wait()
            if out := feed(data):
                flow.write(out)
            if reader.wasting:
                return
        running = False
    except grpc.aio.AioRpcError as error:
        running = False
        if not reader.finished:
            raise channel.explain(error, mid_reply=reader.completion_tokens > 0) from None
    except DecodeError:
        raise engine_errors.broken_reply("is not a valid message") from None
    finally:
        call.cancel()
        if running:  # SGLang overlooks a cancellation that comes while it is writing
            abort = service.abort_request(reader.call.id).SerializeToString()
            channel.tell(service.method("Abort"), abort, metadata)
    if not reader.finished:
        raise engine_errors.broken_reply()


def _discard(data: bytes) -> None:
    pass


class GrpcTransport:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._channel = Channel(config)
        self._loader = ModelLoader(config, self._channel)
        self._checked_epoch = -1  # of the connection on which the engine last had the loaded model

    def configure(self, config: Config, reread_model: bool) -> None:
        self._config = config
        if reread_model:
            self._loader.configure(config)

    async def discover(self, authorization: str | None) -> Target:
        metadata = metadata_from([("authorization", authorization)] if authorization else [])
        identity = await identify(self._channel, metadata)
        return (await self._loader.load(identity, metadata)).target

    async def recheck(self, authorization: str | None) -> DiscoveryStatus:
        return "holds"  # each request checks the model after a new connection

    async def healthy(self, target: Target | None) -> bool:
        """Without its tokenizer, an engine is of no use. Raises ApiError."""
        try:
            if target:
                return await is_healthy(self._channel, (await self._model(())).identity.service)
            await identify(self._channel, ())
        except ApiError as error:
            if error.status in (401, 403):
                return True  # it is up, and has no check that works without a key
            raise
        return False

    def send(self, request: EngineRequest, receiver: Receiver) -> Flow:
        return TaskFlow(partial(self._answer, request), receiver)

    async def count_tokens(self, request: EngineRequest, target: Target) -> int:
        assert request.draft
        model = await self._model(metadata_from(request.headers))
        return await count_tokens(model, request.draft, len(request.body or b""), self._config)

    async def close(self) -> None:
        await self._channel.close()

    async def _answer(self, request: EngineRequest, flow: TaskFlow) -> None:
        path, metadata = request.path.partition("?")[0], metadata_from(request.headers)
        if request.method == "POST" and path in (_CHAT, _COMPLETIONS):
            await self._generate(request, path == _CHAT, metadata, flow)
        elif request.method in ("GET", "HEAD") and f"{path}/".startswith(f"{_MODELS}/"):
            await self._list_models(unquote(path[len(_MODELS) + 1 :]), metadata, flow)
        else:
            message = "A gRPC engine has no such route. It serves generation and /v1/models."
            raise ApiError(404, message, code="route_not_supported")

    async def _generate(self, request: EngineRequest, chat: bool, metadata: Metadata, flow: TaskFlow) -> None:
        if (draft := request.draft) is None:
            raise ApiError(501, "--observe needs an HTTP engine.", code="route_not_supported")
        model = await self._model(metadata)
        plan = await make_plan(model, draft, len(request.body or b""), chat, self._config)
        writer = Writer(model, draft, plan, chat)
        readers = [ResponseReader(model, plan, number, writer) for number in range(len(plan.calls))]
        draft.turn.usage_so_far = partial(_usage, readers)
        request.keep_only_bytes()
        await generate(self._channel, model.identity.service, readers, metadata, writer, flow)

    async def _list_models(self, name: str, metadata: Metadata, flow: TaskFlow) -> None:
        identity, model = await identify(self._channel, metadata), self._loader.model
        card = model_card(identity)
        if model and model.identity == identity:
            card["max_model_len"] = model.context_length
        if name and name != card["id"]:
            raise ApiError(404, "The engine serves no model of that name.", code="model_not_found")
        flow.begin([("content-type", "application/json")])
        flow.write(jsonio.dumps(card if name else {"object": "list", "data": [card]}))

    async def _model(self, metadata: Metadata) -> Model:
        """An engine that has restarted may have another model, to which our token ids would be noise."""
        model = self._loader.model
        if model is None:
            raise engine_errors.unreachable()
        if (epoch := self._channel.epoch()) != self._checked_epoch:
            if await identify(self._channel, metadata) != model.identity:
                # This code makes the server discover the engine anew.
                raise ApiError(503, "The engine has changed its model. Try again.", code="engine_unreachable")
            self._checked_epoch = epoch
        return model
