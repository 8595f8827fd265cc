"""Routes each request, and owns it from arrival to its log line."""

import asyncio
import secrets
from contextlib import suppress

import structlog
from aiohttp import web

from proxy.apis.base import Api
from proxy.apis.chat import CHAT
from proxy.apis.routes import APIS
from proxy.config import Config
from proxy.engines.transport import EngineRequest
from proxy.engines.upstream import Upstream
from proxy.errors import ApiError
from proxy.record import Record
from proxy.relay.reply import Reply
from proxy.rewrites import Prepared
from proxy.rewrites.ids import check_id
from proxy.server import headers, paths
from proxy.server.bodies import json_response, parse_object, read_body
from proxy.server.exchange import Forwarding, Generation
from proxy.server.health import Health
from proxy.server.request_log import log_request

log = structlog.get_logger()


class Gateway:
    def __init__(self, config: Config, upstream: Upstream) -> None:
        self._config = config
        self._upstream = upstream
        self._probes = Health(upstream).routes()
        self._named_routes = {paths.canonical(path) for path in config.forward_route}

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.rel_url.raw_path
        if path not in APIS:
            path = paths.canonical(path)
        if probe := self._probes.get(path):
            return await probe()

        api = APIS.get(path) if request.method == "POST" else None
        record = _new_record(request, path, api)
        try:
            response = await (self._generate(request, record, api) if api else self._forward(request, record))
        except (asyncio.CancelledError, ConnectionError):
            record.client_left = record.error is None
            raise
        except Exception as error:
            response = _refuse(error, record, api or CHAT)
        finally:
            record.duration_secs = record.elapsed()
            log_request(record)
        return response

    async def _generate(self, request: web.BaseRequest, record: Record, api: Api) -> web.StreamResponse:
        raw = await read_body(request)
        body = parse_object(raw)
        target = self._upstream.target or await self._upstream.discover(request.headers.get("Authorization"))
        prepared, encoder = api.begin(body, request.headers.get("X-Request-Id"), target, self._config, record)
        _note(record, prepared)

        sent_headers = headers.crossing(request.headers.items(), headers.READ_REQUEST)
        sent_headers.append(("content-type", "application/json"))
        if prepared.engine_id:
            sent_headers.append(("x-request-id", prepared.engine_id))
        untouched = api.native and not prepared.rewrites and not raw.startswith(b"\xef\xbb\xbf")
        path = paths.encoded(api.engine_path, request.rel_url.raw_query_string if api.native else "")
        sent = EngineRequest("POST", path, sent_headers, raw if untouched else None, prepared)

        if api.count_body:
            record.status = 200
            return json_response(
                200, api.count_body(await self._upstream.transport.count_tokens(sent, target))
            )
        generation = Generation(request, record, Reply(api, prepared, encoder, self._config, record))
        try:
            response = await generation.run(self._upstream.transport, sent)
        except ApiError as error:
            if error.code == "engine_unreachable":
                self._upstream.forget()
            response = _refuse(error, record, api)
            response.headers.extend(generation.headers)
        record.status = response.status
        return response

    async def _forward(self, request: web.BaseRequest, record: Record) -> web.StreamResponse:
        if not paths.may_forward(request.method, record.path, self._named_routes):
            message = (
                "This route is not forwarded to the engine. An operator can allow it with --forward-route."
            )
            raise ApiError(403, message, code="route_not_forwarded")
        sent = EngineRequest(
            request.method,
            paths.encoded(record.path, request.rel_url.raw_query_string),
            headers.crossing(request.headers.items(), headers.RELAYED_REQUEST),
            await read_body(request),
        )
        return await Forwarding(request, record).run(self._upstream.transport, sent)


def _new_record(request: web.BaseRequest, path: str, api: Api | None) -> Record:
    request_id = None
    if given := request.headers.get("X-Request-Id"):
        with suppress(ApiError):  # refused later, on the routes that use it
            request_id = check_id(given, "X-Request-Id")
    record = Record(api.name if api else "forwarded", path, request_id or secrets.token_hex(12))
    record.traceparent = request.headers.get("traceparent")
    return record


def _note(record: Record, prepared: Prepared) -> None:
    record.request_id = prepared.request_id or record.request_id
    record.engine_id = prepared.engine_id
    record.stream = prepared.stream
    record.rewrites = prepared.rewrites
    record.dropped = prepared.dropped
    record.message_hashes = prepared.message_hashes


def _refuse(error: Exception, record: Record, api: Api) -> web.Response:
    if not isinstance(error, ApiError):
        log.error("request_failed", request_id=record.request_id, exc_info=error)
        error = ApiError(500, "The proxy failed on this request. Its log has the request id.")
    record.status, record.error = error.status, error.with_traceback(None)
    response = json_response(error.status, api.error_body(error))
    response.headers["x-request-id"] = record.request_id
    return response
