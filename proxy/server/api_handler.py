"""The routes that the proxy reads: a request is rewritten and its reply repaired, or both only observed."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import structlog
from aiohttp import web

from proxy.apis.base import Api
from proxy.apis.messages import MESSAGES
from proxy.attempts import refusals
from proxy.attempts.recovery import Recovery
from proxy.attempts.refusals import Refusal
from proxy.attempts.rules import GRAMMAR_REFUSED, Attempts
from proxy.capture.trace import Trace
from proxy.catalog.target import Target
from proxy.config import Config
from proxy.engines.transport import EngineRequest
from proxy.guidance.fitting import DEADLINE, OutOfTimeError
from proxy.relay.intake import parse_object, take_in
from proxy.relay.reply import Reply
from proxy.request.changes import NO_CHANGES, Changes
from proxy.request.recall import NotReadyError
from proxy.request.record import FIRST_ATTEMPT, Record
from proxy.rewrites import prepare_chat
from proxy.rewrites.draft import Draft
from proxy.server import headers
from proxy.server.bodies import identify, json_response
from proxy.server.engine_client import EngineClient, respond
from proxy.server.exchange import Exchange
from proxy.server.sinks import ObservedSink, RawSink, RepairedSink
from proxy.server.storing import StoreAccess, StoreUse
from proxy.wire.errors import ApiError
from proxy.wire.large_json import LARGE_BYTES

log = structlog.get_logger()

_LOOP_SECS = 0.02  # after this, new schemas are fitted in a thread, which gives way to running streams
_TRACED_COPIES = 5  # a trace keeps the request as it came, parsed and rewritten
_ASIDE_SECS = 5.0  # for a question of the proxy's own
_COUNTING = Changes(without_grammar=True)


@dataclass(slots=True)
class ClientRequest:
    """What outlives each attempt at the engine. All of them have the settings and the target of the first."""

    request: web.BaseRequest
    record: Record
    api: Api
    trace: Trace | None
    config: Config
    attempts: Attempts
    body: bytes = b""  # the client's; emptied once no other attempt can follow
    target: Target | None = None
    sink: RepairedSink | None = None  # of the attempt that began the client's reply
    store: StoreUse | None = None
    prompt_tokens: int | None = None  # the answer to a request that only counts
    unknown_fields: list[str] = field(default_factory=list)  # to remember, if leaving them out helps

    @property
    def size(self) -> int:
        """With what the store has added."""
        return len(self.body) + (self.store.recall.found_bytes if self.store else 0)

    def drop_body(self) -> None:
        self.body = b""
        if self.store:
            self.store.recall.let_go()


class ApiHandler:
    def __init__(self, config: Config, engine_client: EngineClient, storing: StoreAccess | None) -> None:
        self.storing = storing
        self._config = config
        self._engine_client = engine_client

    async def generate(
        self, request: web.BaseRequest, record: Record, api: Api, trace: Trace | None
    ) -> web.StreamResponse:
        attempts = Attempts(_COUNTING if api.count_body else NO_CHANGES)
        asked = ClientRequest(request, record, api, trace, self._config, attempts)
        asked.body = await self._engine_client.read_body(request, record)
        if trace:
            trace.request = asked.body
        if asked.config.observe:
            return await self._observe(asked)
        if self.storing is None:
            return await self._answer(asked)
        asked.store = store = self.storing.begin(request, asked.body)
        try:
            response = await self._answer(asked)
            if store.saving:
                await asyncio.wait([store.saving])  # the reply's last bytes wait for it
            return response
        finally:
            if trace:
                trace.recalled = list(store.recall.found.values())
            store.close()

    async def _answer(self, asked: ClientRequest) -> web.StreamResponse:
        api, record, attempts = asked.api, asked.record, asked.attempts
        try_once = self._count if api.count_body else self._attempt
        while await try_once(asked):
            if refusal := attempts.refusal:
                await self._learn_from(asked, refusal)
            if not (asked.body and attempts.go_on()):
                break
            if attempts.cause == GRAMMAR_REFUSED and refusal and refusals.names_grammar(refusal.error):
                record.guidance = "refused"
            del refusal  # it holds a parsed prompt

        if api.count_body and asked.prompt_tokens is not None:
            record.status = 200
            return json_response(200, api.count_body(asked.prompt_tokens))
        if asked.sink is None:
            assert attempts.refusal
            raise attempts.refusal.error
        if recovery := attempts.withheld:
            await self._conclude(asked, asked.sink, recovery)
        return respond(asked.sink)

    async def _attempt(self, asked: ClientRequest) -> bool:
        """Asks the engine once. False if a second try could not be made."""
        client, record, trace = self._engine_client, asked.record, asked.trace
        attempts = asked.attempts
        cause, changes = attempts.cause, attempts.changes
        if trace:
            trace.next_attempt()
        try:
            draft, body, reply = await self._take_in(asked)
        except ApiError:
            if changes.second_try:
                return False
            raise
        transcript = trace.to_client if trace else None
        writer = asked.sink.writer if asked.sink else client.writer(asked.request, transcript)
        sink = RepairedSink(writer, record, reply)
        attempts.begin(asked.api, draft, reply, record)
        if not changes.second_try:
            asked.sink, record.guidance = sink, draft.guidance or record.guidance
        if asked.store:
            asked.store.watch(draft, writer)
        sent = self._engine_request(asked, draft, body)
        del body  # so that `let_go` frees it
        exchange = Exchange(sink, client.bodies, trace)
        # The client's own timeout cannot see that a later attempt hangs, because keep-alives go out.
        exchange.is_timed = cause != FIRST_ATTEMPT and (record.stream or changes.second_try is not None)
        exchange.on_began = None if trace else partial(self._let_go, asked, sent)
        try:
            await client.attempt(asked.request, exchange, sent, cause)
        finally:
            if changes is not NO_CHANGES and sink.began:  # so what was left out is what it had refused
                refusals.remember_unknown(draft.target, asked.unknown_fields)
                record.guidance = "refused" if changes.without_grammar else record.guidance

        attempts.end()
        if changes.second_try and not attempts.withheld:
            asked.sink = sink
        if sink.error and not sink.began and (attempts.withheld or not writer.opened):
            await client.parse_again(sent)
            attempts.refusal = Refusal(sink.error, exchange.status, draft)
        return True

    def _let_go(self, asked: ClientRequest, sent: EngineRequest) -> None:
        """So that a stream does not keep its prompt."""
        sent.let_go()
        if asked.store:
            asked.store.save()
        bodies = self._engine_client.bodies
        bodies.release_prompt(asked.record)
        if asked.attempts.recovery and asked.body:
            bodies.keep_spare(asked.record, asked.size, asked.drop_body)
        else:
            asked.drop_body()

    async def _count(self, asked: ClientRequest) -> bool:
        draft, body, _ = await self._take_in(asked)
        try:
            asked.prompt_tokens = await self._count_tokens(asked, draft, body)
        except ApiError as error:
            asked.attempts.refusal = Refusal(error.with_traceback(None), error.status, draft)
        else:
            refusals.remember_unknown(draft.target, asked.unknown_fields)
        return True

    async def _count_tokens(self, asked: ClientRequest, draft: Draft, body: bytes | None) -> int:
        sent = self._engine_request(asked, draft, body)
        return await self._engine_client.upstream.transport.count_tokens(sent, draft.target)

    async def _learn_from(self, asked: ClientRequest, refusal: Refusal) -> None:
        """Looks for what holds for every request."""
        if name := refusals.unknown_field(refusal):
            asked.unknown_fields.append(name)
        if probe := refusals.image_probe(refusal):
            target = refusal.draft.target
            try:
                async with asyncio.timeout(_ASIDE_SECS):
                    await self._count_tokens(asked, prepare_chat(probe, target, asked.config, None), None)
            except ApiError as error:
                refusals.note_image_probe(target, error)
            except TimeoutError:
                return
            else:
                refusals.note_image_probe(target, None)

    async def _conclude(self, asked: ClientRequest, sink: RepairedSink, recovery: Recovery) -> None:
        """Gives the client the best of the attempts whose endings were withheld."""
        record = asked.record
        # The other APIs can leave out the usage of a stream that was stopped, but Messages cannot.
        is_uncounted = record.usage_is_partial and record.tokens("prompt_tokens") is None
        if asked.body and asked.api is MESSAGES and is_uncounted:
            own = Record(record.api, record.path, "")
            apart = replace(asked, record=own, trace=None, attempts=Attempts(_COUNTING))
            try:
                with suppress(ApiError, TimeoutError):
                    async with asyncio.timeout(_ASIDE_SECS):
                        await self._count(apart)
            finally:
                self._engine_client.bodies.release(apart.record)
            if apart.prompt_tokens is not None:
                record.usage = (record.usage or {}) | {"prompt_tokens": apart.prompt_tokens}
        sink.conclude(recovery.conclude)

    async def _take_in(self, asked: ClientRequest) -> tuple[Draft, bytes, Reply]:
        changes = asked.attempts.changes
        if (store := asked.store) is None:
            return await self._read(asked, changes)
        if not changes.second_try:
            store.recall.unsaved.clear()  # of an attempt that was refused
        changes = (
            Changes(recall=store.recall) if changes is NO_CHANGES else replace(changes, recall=store.recall)
        )
        while True:
            try:
                return await self._read(asked, changes)
            except NotReadyError as error:
                sought, keys = error.sought, error.keys
            if keys:
                await store.fetch(sought, keys)
            # A small request may bring a large history with it.
            self._engine_client.bodies.hold(asked.record, max(asked.size - asked.record.buffered_bytes, 0))

    async def _read(self, asked: ClientRequest, changes: Changes) -> tuple[Draft, bytes, Reply]:
        raw, record = asked.body, asked.record
        target = asked.target or self._engine_client.upstream.target
        if target is None:
            await self._identify(record, raw)
            if len(raw) <= LARGE_BYTES:
                parse_object(raw)  # a malformed body gets its 400 even while the engine is down
            target = await self._engine_client.discover(asked.request)
        asked.target = target
        header_id = asked.request.headers.get("X-Request-Id")
        arguments = (raw, header_id, asked.api, target, asked.config, record, changes, asked.attempts.output)
        bodies, taken = self._engine_client.bodies, None
        try:
            if asked.size > LARGE_BYTES:
                whole = asked.store.recall.joined() if asked.store else raw
                taken = await bodies.parse_large(record, whole, partial(take_in, *arguments))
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
                await self._identify(record, raw)
            raise
        size = max(len(raw), len(taken[1]))
        bodies.count_taken(record, size * _TRACED_COPIES if asked.trace else size, taken[0].turn.tools)
        if asked.trace:
            taken[0].rendered = []
            # A copy, because the transport empties the one that it is given.
            asked.trace.target, asked.trace.draft = taken[0].target, replace(taken[0])
        return taken

    async def _identify(self, record: Record, raw: bytes) -> None:
        if len(raw) <= LARGE_BYTES:
            identify(record, raw)
        else:
            with suppress(ApiError):
                await self._engine_client.bodies.parse_large(record, raw, partial(identify, record, raw))

    def _engine_request(self, asked: ClientRequest, draft: Draft, body: bytes | None) -> EngineRequest:
        sent_headers = self._engine_client.headers(asked.request, headers.READ_REQUEST)
        sent_headers.append(("content-type", "application/json"))
        if draft.engine_id:
            sent_headers.append(("x-request-id", draft.engine_id))
        if draft.target.dialect.traces_for_id and not asked.record.traceparent:
            sent_headers.append(("traceparent", headers.trace_for(asked.record.request_id)))
        query = asked.request.rel_url.raw_query_string if asked.api.native else ""
        path = f"{asked.api.engine_path}?{query}" if query else asked.api.engine_path
        return EngineRequest("POST", path, sent_headers, body, draft)

    async def _observe(self, asked: ClientRequest) -> web.StreamResponse:
        request, record, trace = asked.request, asked.record, asked.trace
        reply = None
        try:
            if not asked.api.count_body:
                _, _, reply = await self._take_in(asked)
        except ApiError as error:
            log.info("not_observed", request_id=record.request_id, cause=error.message)
        except Exception:
            log.exception("observation_failed", request_id=record.request_id)
        record.observed, record.engine_id = True, None
        if trace:
            trace.observed = True
        writer = self._engine_client.writer(request)
        repaired = trace.to_client if trace else None
        sink = ObservedSink(writer, record, reply, repaired) if reply else RawSink(writer, record)
        return await self._engine_client.run(
            request, sink, self._engine_client.as_it_came(request, record, asked.body), trace
        )
