"""A reply that is not streamed is held until it is complete, so its size is limited and counted."""

import asyncio

import structlog

from proxy.engines.transport import Receiver
from proxy.relay.reader import ReplyReader
from proxy.request.record import Record
from proxy.server.bodies import Bodies
from proxy.wire.errors import ApiError
from proxy.wire.large_json import LARGE_BYTES

log = structlog.get_logger()


class WholeReply:
    """A Receiver in front of the exchange that owns `reader`. A large reply is parsed in a thread."""

    __slots__ = ("_bodies", "_counted", "_parsing", "_reader", "_receiver", "_record", "_size", "on_head")

    def __init__(self, receiver: Receiver, reader: ReplyReader, bodies: Bodies, record: Record) -> None:
        self._receiver = receiver
        self._reader = reader
        self._bodies = bodies
        self._record = record
        self._size = self._counted = 0
        self._parsing: asyncio.Task[None] | None = None
        self.on_head = receiver.on_head

    @property
    def is_large(self) -> bool:
        return self._size > LARGE_BYTES

    def on_body(self, data: bytes) -> None:
        self._size += len(data)
        if self._size > self._bodies.uncounted_reply_bytes:
            uncounted, self._counted = self._size - self._counted, self._size
            try:
                self._bodies.hold_reply(self._record, uncounted, self._size)
            except ApiError as error:
                self._receiver.on_end(error.with_traceback(None))
                return
        self._receiver.on_body(data)

    def on_end(self, error: ApiError | None) -> None:
        if error or self._size <= LARGE_BYTES:
            self._receiver.on_end(error)
        else:
            self._parsing = asyncio.create_task(self._parse())

    def close(self) -> None:
        if self._parsing:
            self._parsing.cancel()
            self._parsing = None

    async def _parse(self) -> None:
        try:
            await self._bodies.in_turn(self._reader.parse_ahead)
        except Exception:
            log.exception("relay_failed", request_id=self._record.request_id)
            self._receiver.on_end(ApiError(500, "The proxy failed while relaying the reply."))
        else:
            self._receiver.on_end(None)
