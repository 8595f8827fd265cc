"""One reply from a gRPC engine, from the rendered prompt to the last byte for the receiver."""

import asyncio
from collections.abc import Awaitable, Callable

import grpc
import structlog
from google.protobuf.message import DecodeError

from proxy.engines.grpc.channel import Channel, Metadata
from proxy.engines.grpc.model import Model
from proxy.engines.grpc.plan import Plan
from proxy.engines.grpc.reader import ResponseReader
from proxy.engines.grpc.services.base import Service
from proxy.engines.grpc.writer import Writer
from proxy.engines.transport import Headers, Receiver
from proxy.wire import engine_errors
from proxy.wire.errors import ApiError

log = structlog.get_logger()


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
            error = failure
        except Exception:
            log.exception("relay_failed")
            error = ApiError(500, "The proxy failed while relaying the reply.")
        receiver, self._receiver, self.write = self._receiver, None, _discard
        if receiver:
            receiver.on_end(error)


async def generate(
    channel: Channel, model: Model, plan: Plan, metadata: Metadata, writer: Writer, flow: TaskFlow
) -> None:
    """Raises ApiError."""
    flow.begin(writer.headers)
    readers = [ResponseReader(model, plan, number, writer) for number in range(len(plan.calls))]
    service = model.identity.service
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
    flow.write(
        writer.end(
            prompt_tokens=sum(reader.prompt_tokens for reader in readers),
            cached_tokens=sum(reader.cached_tokens for reader in readers),
            completion_tokens=sum(reader.completion_tokens for reader in readers),
        )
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
