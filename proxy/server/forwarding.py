"""The routes that the proxy does not read: relayed as bytes, or refused."""

import re
from datetime import UTC, datetime

from aiohttp import web

from proxy.catalog.target import Target
from proxy.config import Config
from proxy.engines.discovery import model_cards, text_of
from proxy.engines.transport import EngineRequest, Headers, collect
from proxy.request.record import Record
from proxy.server import paths
from proxy.server.bodies import json_response
from proxy.server.engine_client import EngineClient
from proxy.server.response_writer import ResponseWriter
from proxy.server.sinks import RawSink
from proxy.wire import engine_errors, jsonio
from proxy.wire.errors import ApiError
from proxy.wire.jsonio import JsonObject
from proxy.wire.secrets import without_secrets

_RESEND = "keep each response's output items, and send the whole conversation in `input` with `store: false`"
_ADVICE = {
    re.compile(r"/v1/responses"): "There is no WebSocket mode: POST to /v1/responses, with `stream: true`.",
    re.compile(r"/v1/responses/compact"): (
        "Compaction is not served: ask the model for a summary, and send that in place of the older items."
    ),
    re.compile(r"/v1/responses/.+"): f"This is not served, or the store is off: {_RESEND}.",
    re.compile(r"/v1/conversations(/.+)?"): f"No conversation is stored: {_RESEND}.",
}
_NO_SUCH_ROUTE = (404, 405)
# What web frameworks say of a route that they lack. An engine that has the route names what is missing.
_BARE = re.compile(
    r"\W*(40[45]\W*)?((file |page )?not found|method not allowed|The engine answered 40[45])\W*|\s*<.*",
    re.IGNORECASE | re.DOTALL,
)
_LONGEST_BARE_BODY = 4096

_MODELS = "/v1/models"
_LAST_SECOND = 253_402_300_799  # of the year 9999

_REFUSAL = "This route is not forwarded to the engine. An operator can allow it with --forward-route."


def advice_for(path: str) -> str | None:
    return next((advice for pattern, advice in _ADVICE.items() if pattern.fullmatch(path)), None)


class StatefulSink(RawSink):
    """Holds a 404 back until its body shows whether the engine has anything to say."""

    __slots__ = ("_advice", "_body", "_head", "_status")

    def __init__(self, writer: ResponseWriter, record: Record, advice: str) -> None:
        super().__init__(writer, record)
        self._advice = advice
        self._status = 0
        self._head: Headers = []
        self._body = b""

    def on_head(self, status: int, headers: Headers) -> None:
        if status in _NO_SUCH_ROUTE:
            self._status, self._head = status, headers
        else:
            super().on_head(status, headers)

    def on_body(self, data: bytes) -> None:
        if not self._holding:
            super().on_body(data)
            return
        self._body += data
        if len(self._body) > _LONGEST_BARE_BODY:
            self._release()

    @property
    def _holding(self) -> bool:
        return self._status in _NO_SUCH_ROUTE and not self.writer.opened

    def _release(self) -> None:
        super().on_head(self._status, self._head)
        super().on_body(self._body)

    def finish(self, error: ApiError | None) -> None:
        if error and error.code == "route_not_supported":  # over gRPC
            error = ApiError(404, self._advice, code="state_not_stored")
        elif self._holding and not error:
            if _BARE.fullmatch(engine_errors.from_body(self._status, self._body).message):
                error = ApiError(self._status, self._advice, code="state_not_stored")
            else:
                self._release()
        super().finish(error)


class Forwarder:
    def __init__(self, config: Config, engine_client: EngineClient) -> None:
        self._engine_client = engine_client
        self._observes = config.observe
        self._named_routes = {paths.canonical(path) for path in config.forward_route}

    async def forward(self, request: web.BaseRequest, record: Record) -> web.StreamResponse:
        if not paths.may_forward(request.method, record.path, self._named_routes):
            raise ApiError(403, _REFUSAL, code="route_not_forwarded")
        body = await self._engine_client.read_body(request, record)
        sent = self._engine_client.as_it_came(request, record, body)
        if record.path in paths.LAUNCH_INFO:
            return await self._launch_info(sent, record)
        asks_for_models = request.method == "GET" and f"{record.path}/".startswith(f"{_MODELS}/")
        if asks_for_models and "anthropic-version" in request.headers and not self._observes:
            return await self._anthropic_models(request, sent, record)
        writer, advice = self._engine_client.writer(request), advice_for(record.path)
        sink = StatefulSink(writer, record, advice) if advice else RawSink(writer, record)
        return await self._engine_client.run(request, sink, sent)

    async def _anthropic_models(
        self, request: web.BaseRequest, sent: EngineRequest, record: Record
    ) -> web.Response:
        """The list, or one entry of it. Both APIs have these paths, and only Anthropic's has the header."""
        target = await self._engine_client.discover(request)
        sent.path, sent.headers = _MODELS, [each for each in sent.headers if each[0] != "accept-encoding"]
        status, body = await collect(self._engine_client.upstream.transport, sent)
        if status != 200:
            raise engine_errors.from_body(status, body)
        try:
            cards = [card for card in model_cards(jsonio.loads(body)) if text_of(card, "id")]
        except ValueError:
            raise engine_errors.broken_reply("is not JSON") from None
        models = {card["id"]: _anthropic_model(card, target) for card in cards}
        if name := record.path[len(_MODELS) + 1 :]:
            if (answer := models.get(target.served_name(name))) is None:
                raise ApiError(404, "The engine serves no model of that name.", code="model_not_found")
        else:
            ends = {"first_id": next(iter(models), None), "last_id": next(reversed(models), None)}
            answer = {"object": "list", "data": list(models.values()), "has_more": False, **ends}
        record.status = 200
        return json_response(200, jsonio.dumps(answer))

    async def _launch_info(self, sent: EngineRequest, record: Record) -> web.Response:
        """An engine may list its keys among its launch arguments, and clients were not given those."""
        sent.headers = [header for header in sent.headers if header[0] != "accept-encoding"]
        record.status, body = await collect(self._engine_client.upstream.transport, sent)
        body, mask = without_secrets(body), self._engine_client.mask
        return json_response(record.status, mask.over(body) if mask else body)


def _anthropic_model(card: JsonObject, target: Target) -> JsonObject:
    created = card.get("created")
    seconds = created if type(created) is int and 0 <= created <= _LAST_SECOND else 0  # 0 stands for unknown
    return card | {
        "type": "model",
        "display_name": card["id"],
        "created_at": f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}",
        "lifecycle": "active",
        "max_input_tokens": card.get("max_model_len") or target.for_model(card["id"]).context_length,
    }
