"""Requests, discovery and health over gRPC."""

from functools import partial
from urllib.parse import unquote

from proxy.catalog.target import Target
from proxy.config import Config
from proxy.engines.grpc.channel import Channel, Metadata, metadata_from
from proxy.engines.grpc.generation import TaskFlow, generate
from proxy.engines.grpc.identity import identify, is_healthy
from proxy.engines.grpc.model import Model, ModelLoader, model_card
from proxy.engines.grpc.plan import count_tokens, make_plan
from proxy.engines.grpc.writer import Writer
from proxy.engines.transport import DiscoveryStatus, EngineRequest, Flow, Receiver
from proxy.wire import engine_errors, jsonio
from proxy.wire.errors import ApiError

_CHAT, _COMPLETIONS, _MODELS = "/v1/chat/completions", "/v1/completions", "/v1/models"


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
        assert request.prepared
        model = await self._model(metadata_from(request.headers))
        return await count_tokens(model, request.prepared, len(request.body or b""), self._config)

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
        if (prepared := request.prepared) is None:
            raise ApiError(501, "--observe needs an HTTP engine.", code="route_not_supported")
        model = await self._model(metadata)
        plan = await make_plan(model, prepared, len(request.body or b""), chat, self._config)
        writer = Writer(model, prepared, plan, chat)
        request.keep_only_bytes()
        await generate(self._channel, model, plan, metadata, writer, flow)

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
