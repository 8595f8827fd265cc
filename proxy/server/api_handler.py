"""The routes that the proxy reads: a request is rewritten and its reply repaired, or both only observed."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import structlog
from aiohttp import web

from proxy.apis.base import Api
from proxy.capture.trace import Trace
from proxy.config import Config
from proxy.engines.transport import EngineRequest
from proxy.guidance.fitting import DEADLINE, OutOfTimeError
from proxy.relay.intake import parse_object, take_in
from proxy.relay.recovery import Recovery, can_recover
from proxy.relay.reply import Reply
from proxy.request.record import FIRST_ATTEMPT, Record
from proxy.rewrites import Prepared
from proxy.server import headers
from proxy.server.attempts import Configs, Plan, next_attempt, next_recovery, note_refusal
from proxy.server.bodies import identify, json_response
from proxy.server.engine_client import EngineClient, respond
from proxy.server.exchange import RawExchange
from proxy.server.observed_exchange import ObservedExchange
from proxy.server.refit import Refit
from proxy.server.refused_media import MEDIA_REFUSED, RefusedMedia
from proxy.server.repaired_exchange import RepairedExchange
from proxy.server.response_writer import ResponseWriter
from proxy.wire import jsonio
from proxy.wire.errors import ApiError
from proxy.wire.large_json import LARGE_BYTES

log = structlog.get_logger()

_LOOP_SECS = 0.02  # after this, new schemas are fitted in a thread, which gives way to running streams
_TRACED_COPIES = 5  # a trace keeps the request as it came, parsed and rewritten
_COUNT_SECS = 5.0


@dataclass(slots=True)
class Recovering:
    """What --recover keeps between attempts."""

    recovery: Recovery
    body: bytes  # the client's
    exchange: RepairedExchange  # the one that began the client's reply


@dataclass(slots=True)
class ClientRequest:
    """What outlives each attempt at the engine."""

    request: web.BaseRequest
    record: Record
    api: Api
    trace: Trace | None
    writer: ResponseWriter | None = None  # made for the first attempt
    refit: Refit = field(default_factory=Refit)
    recovering: Recovering | None = None
    media: RefusedMedia | None = None  # made when an attempt with media fails


class ApiHandler:
    def __init__(self, config: Config, engine_client: EngineClient) -> None:
        self._configs = Configs.of(config)
        self._engine_client = engine_client

    async def generate(self, asked: ClientRequest) -> web.StreamResponse:
        configs = self._configs
        raw = await self._engine_client.read_body(asked.request, asked.record)
        if asked.trace:
            asked.trace.request = raw
        if configs.usual.observe:
            return await self._observe(asked, raw, configs.usual)
        if asked.api.count_body:
            count = await self._count_tokens(asked, raw, configs.unguided)
            return json_response(200, asked.api.count_body(count))

        plan = Plan(FIRST_ATTEMPT, configs.usual, raw)
        del raw  # so that `let_go` frees it
        while True:
            try:
                sent, exchange = await self._prepare(asked, plan)
            except ApiError:
                if plan.mends and asked.recovering:
                    return await self._conclude(asked, asked.recovering, configs.unguided)
                raise
            try:
                outcome = await self._engine_client.attempt(
                    asked.request, exchange, sent, asked.trace, plan.cause
                )
            finally:
                note_refusal(plan, exchange.began, asked.record)
                if asked.refit.refused and exchange.began:
                    asked.refit.confirm(sent.prepared)
            if (kept := asked.recovering) and kept.recovery.reply.set_aside:
                following = next_recovery(kept.recovery, plan, kept.body, asked.record)
                if following is None:
                    return await self._conclude(asked, kept, configs.unguided)
            elif (
                sent.fallback
                and not (plan.mends or outcome.engine_began or outcome.response_opened)
                and self._leaves_media_out(asked, outcome.error, sent.prepared)
            ):
                following = Plan(MEDIA_REFUSED, plan.config, sent.fallback)
            else:
                following = None if plan.mends else next_attempt(outcome, plan, sent, asked.refit, configs)
                if following is None:
                    return respond(exchange, outcome)
            plan = following

    async def _conclude(self, asked: ClientRequest, kept: Recovering, config: Config) -> web.StreamResponse:
        """Gives the client the best of the attempts that were set aside."""
        record = asked.record
        if kept.recovery.reply.wants_usage and record.usage and "prompt_tokens" not in record.usage:
            # The engine was stopped before it gave its usage.
            apart = ClientRequest(asked.request, Record(record.api, record.path, ""), asked.api, None)
            with suppress(ApiError, TimeoutError):
                try:
                    async with asyncio.timeout(_COUNT_SECS):
                        record.usage["prompt_tokens"] = await self._count_tokens(apart, kept.body, config)
                finally:
                    self._engine_client.bodies.release(apart.record)
        kept.exchange.conclude(kept.recovery.conclude())
        return kept.exchange.writer.response

    def _leaves_media_out(
        self, asked: ClientRequest, error: ApiError | None, prepared: Prepared | None
    ) -> bool:
        if error is None or prepared is None or not prepared.media:
            return False
        asked.media = asked.media or RefusedMedia()
        return asked.media.learn(error, prepared, self._engine_client.upstream.target)

    async def _take_in(
        self, asked: ClientRequest, raw: bytes, config: Config
    ) -> tuple[Prepared, bytes, Reply]:
        target = self._engine_client.upstream.target
        if target is None:
            await self._identify(asked.record, raw)
            if len(raw) <= LARGE_BYTES:
                parse_object(raw)  # a malformed body gets its 400 even while the engine is down
            target = await self._engine_client.discover(asked.request)
        if asked.media:
            target = asked.media.applied_to(target)
        arguments = (raw, asked.request.headers.get("X-Request-Id"), asked.api, target, config, asked.record)
        bodies, taken = self._engine_client.bodies, None
        try:
            if len(raw) > LARGE_BYTES:
                taken = await bodies.parse_large(asked.record, raw, partial(take_in, *arguments))
            else:
                earlier = DEADLINE.set(time.monotonic() + _LOOP_SECS)
                try:
                    taken = take_in(*arguments)
                except OutOfTimeError:
                    pass
                finally:
                    DEADLINE.reset(earlier)
            taken = taken or await asyncio.to_thread(take_in, *arguments)
        except ApiError as error:
            if error.status == 400:  # after a 413 or a 429, there is no room to parse it
                await self._identify(asked.record, raw)
            raise
        size = max(len(raw), len(taken[1]))
        bodies.count_taken(asked.record, size * _TRACED_COPIES if asked.trace else size, taken[0].turn.tools)
        if asked.trace:
            # A copy, because the transport empties the one that it is given.
            asked.trace.target, asked.trace.prepared = taken[0].target or target, replace(taken[0])
        return taken

    async def _identify(self, record: Record, raw: bytes) -> None:
        if len(raw) <= LARGE_BYTES:
            identify(record, raw)
        else:
            with suppress(ApiError):
                await self._engine_client.bodies.parse_large(record, raw, partial(identify, record, raw))

    def _engine_request(self, asked: ClientRequest, prepared: Prepared, body: bytes) -> EngineRequest:
        sent_headers = self._engine_client.headers(asked.request, headers.READ_REQUEST)
        sent_headers.append(("content-type", "application/json"))
        if prepared.engine_id:
            sent_headers.append(("x-request-id", prepared.engine_id))
        query = asked.request.rel_url.raw_query_string if asked.api.native else ""
        path = f"{asked.api.engine_path}?{query}" if query else asked.api.engine_path
        return EngineRequest("POST", path, sent_headers, body, prepared)

    async def _prepare(self, asked: ClientRequest, plan: Plan) -> tuple[EngineRequest, RepairedExchange]:
        raw, plan.body = plan.body, b""
        trace = asked.trace
        if trace:
            trace.next_attempt()
        prepared, body, reply = await self._take_in(asked, raw, plan.config)
        if asked.refit.changes:
            body = asked.refit.apply(prepared)
        kept = asked.recovering if plan.mends else None
        if kept and plan.mends:
            kept.recovery.ask_again(plan.mends, prepared)
            reply.join(kept.recovery)
            body = jsonio.dumps_shallow(prepared.body)
        sent = self._engine_request(asked, prepared, body)
        sent.fallback = raw
        if prepared.guidance and not kept:
            asked.record.guidance = prepared.guidance
        if asked.writer is None:
            asked.writer = self._engine_client.writer(asked.request, trace.to_client if trace else None)
        recovery = None
        target = self._engine_client.upstream.target
        if plan.config.recover and not kept and target and can_recover(asked.api, prepared):
            recovery = Recovery(prepared, reply.encoder, target, plan.config, asked.record)
            reply.join(recovery)
        exchange = RepairedExchange(asked.writer, asked.record, reply, None if trace else sent)
        if not kept:
            asked.recovering = Recovering(recovery, raw, exchange) if recovery else None
        return sent, exchange

    async def _count_tokens(self, asked: ClientRequest, raw: bytes, config: Config) -> int:
        prepared, body, _ = await self._take_in(asked, raw, config)
        sent = self._engine_request(asked, prepared, body)
        target = await self._engine_client.discover(asked.request)
        asked.record.status = 200
        try:
            return await self._engine_client.upstream.transport.count_tokens(sent, prepared.target or target)
        except ApiError as error:
            if not self._leaves_media_out(asked, error, prepared):
                raise
        return await self._count_tokens(asked, raw, config)

    async def _observe(self, asked: ClientRequest, raw: bytes, config: Config) -> web.StreamResponse:
        request, record, trace = asked.request, asked.record, asked.trace
        reply = None
        try:
            if not asked.api.count_body:
                _, _, reply = await self._take_in(asked, raw, config)
        except ApiError as error:
            log.info("not_observed", request_id=record.request_id, cause=error.message)
        except Exception:
            log.exception("observation_failed", request_id=record.request_id)
        record.observed, record.engine_id = True, None
        if trace:
            trace.observed = True
        writer = self._engine_client.writer(request)
        repaired = trace.to_client if trace else None
        exchange = ObservedExchange(writer, record, reply, repaired) if reply else RawExchange(writer, record)
        return await self._engine_client.run(
            request, exchange, self._engine_client.as_it_came(request, record, raw), trace
        )
