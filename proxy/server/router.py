"""Admits each request, and owns it from arrival to its log line."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import cast

import structlog
from aiohttp import web

from proxy.apis.base import Api
from proxy.apis.chat import CHAT
from proxy.apis.routes import APIS
from proxy.capture.trace import Trace
from proxy.request.record import Record, Traced
from proxy.rewrites.fields import check_id
from proxy.server import paths
from proxy.server.access import Access
from proxy.server.activity import Activity
from proxy.server.api_handler import ApiHandler
from proxy.server.bodies import identify_unread, json_response
from proxy.server.connections import ClientConnection
from proxy.server.forwarding import Forwarder
from proxy.telemetry.outcomes import client_kind, outcome_of
from proxy.telemetry.request_log import log_request
from proxy.wire.errors import ApiError

log = structlog.get_logger()

Route = Callable[[web.BaseRequest], Awaitable[web.Response]]
BeginSpans = Callable[[Record, Mapping[str, str]], Traced]


class Router:
    def __init__(
        self,
        open_routes: Mapping[str, Route],
        access: Access,
        activity: Activity,
        api_handler: ApiHandler,
        forwarder: Forwarder,
        keep_trace: Callable[[Trace], None] | None,
        begin_spans: BeginSpans | None = None,
    ) -> None:
        """`open_routes` need no key, count against no limit and leave no log line."""
        self._open_routes = open_routes
        self._access = access
        self._activity = activity
        self._api_handler = api_handler
        self._forwarder = forwarder
        self._keep_trace = keep_trace
        self._begin_spans = begin_spans

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.rel_url.raw_path
        if path not in APIS:
            path = paths.canonical(path)
        if route := self._open_routes.get(path):
            return await route(request)

        # TensorRT-LLM's router sends its workers MessagePack, which is relayed as it came.
        is_json = request.method == "POST" and "X-TRTLLM-Msgpack" not in request.headers
        api = APIS.get(path) if is_json else None
        record = _new_record(request, path, api)
        trace = Trace(record, b"") if api and self._keep_trace else None
        self._activity.begin()
        try:
            if self._begin_spans:
                record.spans = self._begin_spans(record, request.headers)
            try:
                self._access.check(request, path)
                self._activity.check_capacity()
            except ApiError:
                if api:
                    with self._activity.uncounted():
                        await identify_unread(record, request)
                raise
            if api is None:
                storing = self._api_handler.storing
                stored = await storing.answer(request, record) if storing else None
                return await self._forwarder.forward(request, record) if stored is None else stored
            return await self._api_handler.generate(request, record, api, trace)
        except (asyncio.CancelledError, ConnectionError):
            record.client_left = not record.answered
            raise
        except Exception as error:
            if self._access.mask and isinstance(error, ApiError):
                self._access.mask.over_error(error)
            return _refuse(request, error, record, api or CHAT, trace)
        finally:
            record.duration_secs, record.outcome = record.elapsed(), outcome_of(record)
            self._activity.end(record)
            log_request(record)
            if record.spans:
                record.spans.end(record)
            if trace and self._keep_trace:
                trace.keys = self._access.keys_of(request)
                self._keep_trace(trace)


def _new_record(request: web.BaseRequest, path: str, api: Api | None) -> Record:
    request_id = None
    if given := request.headers.get("X-Request-Id"):
        with suppress(ApiError):  # refused later, on the routes that use it
            request_id = check_id(given, "X-Request-Id")
    record = Record(api.name if api else "forwarded", path, request_id or f"{random.getrandbits(96):024x}")
    record.client = client_kind(request.headers.get("User-Agent", ""))
    record.traceparent = request.headers.get("traceparent")
    return record


def _refuse(
    request: web.BaseRequest, error: Exception, record: Record, api: Api, trace: Trace | None
) -> web.Response:
    if not isinstance(error, ApiError):
        log.error("request_failed", request_id=record.request_id, exc_info=error)
        error = ApiError(500, "The proxy failed on this request. Its log has the request id.")
    record.status, record.error = error.status, error.with_traceback(None)
    body = api.error_body(error)
    if trace:
        trace.to_client.add(body)
    response = json_response(error.status, body)
    response.headers.extend(error.headers)
    response.headers.update(dict.fromkeys(api.id_headers, record.request_id))
    if error.status == 401:
        response.headers.setdefault("www-authenticate", "Bearer")
    if error.status == 429:
        response.headers.setdefault("retry-after", "1")
    if not request.content.is_eof():
        cast(ClientConnection, request.protocol).discard_rest()
        response.force_close()
    return response
