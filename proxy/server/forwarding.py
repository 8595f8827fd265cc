"""The routes that the proxy does not read: relayed as bytes, or refused."""

from aiohttp import web

from proxy.config import Config
from proxy.engines.collect import collect
from proxy.engines.transport import EngineRequest
from proxy.request.record import Record
from proxy.server import paths
from proxy.server.bodies import json_response
from proxy.server.engine_client import EngineClient
from proxy.server.exchange import RawExchange
from proxy.server.stateful_routes import StatefulExchange, advice_for
from proxy.wire.errors import ApiError

_REFUSAL = "This route is not forwarded to the engine. An operator can allow it with --forward-route."


class Forwarder:
    def __init__(self, config: Config, engine_client: EngineClient, engine_key: str | None) -> None:
        self._engine_client = engine_client
        self._engine_key = engine_key
        self._named_routes = {paths.canonical(path) for path in config.forward_route}

    async def forward(self, request: web.BaseRequest, record: Record) -> web.StreamResponse:
        if not paths.may_forward(request.method, record.path, self._named_routes):
            raise ApiError(403, _REFUSAL, code="route_not_forwarded")
        body = await self._engine_client.read_body(request, record)
        sent = self._engine_client.as_it_came(request, record, body)
        if self._engine_key and record.path in paths.LAUNCH_INFO:
            return await self._without_key(sent, record, self._engine_key)
        writer, advice = self._engine_client.writer(request), advice_for(record.path)
        exchange = StatefulExchange(writer, record, advice) if advice else RawExchange(writer, record)
        return await self._engine_client.run(request, exchange, sent)

    async def _without_key(self, sent: EngineRequest, record: Record, key: str) -> web.Response:
        """An engine may list its own key among its launch arguments, and clients were not given that key."""
        sent.headers = [header for header in sent.headers if header[0] != "accept-encoding"]
        record.status, body = await collect(self._engine_client.upstream.transport, sent)
        return json_response(record.status, body.replace(key.encode(), b"<hidden>"))
