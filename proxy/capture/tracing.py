"""Takes finished traces to the inspector and the capture file. With workers, those have their own process."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

import structlog

from proxy.capture.trace import Trace
from proxy.config import Config

log = structlog.get_logger()

_MOST_UNSENT_BYTES = 64 << 20
_FLUSH_SECS = 3.0
_SPOILED = b"\0\n"  # ends the half line that a dead worker may have left; JSON holds no NUL


def wants_traces(config: Config) -> bool:
    return config.debug_port is not None or config.capture_file is not None


@asynccontextmanager
async def keeping(
    config: Config, pipe: socket.socket | None
) -> AsyncIterator[Callable[[Trace], None] | None]:
    """What to do with each trace. It neither blocks nor raises."""
    if not wants_traces(config):
        yield None
        return
    from proxy.capture.entries import entry_of

    def keep(trace: Trace) -> None:
        try:
            add(entry_of(trace, config))
        except Exception:
            log.exception("trace_failed", request_id=trace.record.request_id)

    async with _to_pipe(pipe) if pipe else _to_recorder(config) as add:
        yield keep


async def record_from(pipes: Sequence[socket.socket], config: Config) -> None:
    """Returns when the other end of every pipe is closed."""

    async def drain(pipe: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=pipe, limit=_MOST_UNSENT_BYTES * 4)
        while (line := await reader.readline()).endswith(b"\n"):
            if line.startswith(b'{"') and not line.endswith(_SPOILED):
                add(line)
        writer.close()

    async with _to_recorder(config) as add:
        await asyncio.gather(*map(drain, pipes))


@asynccontextmanager
async def _to_recorder(config: Config) -> AsyncIterator[Callable[[bytes], None]]:
    from proxy.capture.recorder import recording

    async with recording(config) as recorder:
        yield recorder.add


@asynccontextmanager
async def _to_pipe(pipe: socket.socket) -> AsyncIterator[Callable[[bytes], None]]:
    _, writer = await asyncio.open_connection(sock=pipe)
    writer.write(_SPOILED)

    def add(line: bytes) -> None:
        if writer.transport.get_write_buffer_size() > _MOST_UNSENT_BYTES:
            log.warning("trace_dropped", cause="the recorder is not keeping up")
        else:
            writer.write(line)

    yield add
    writer.close()
    with suppress(OSError):  # the recorder is gone, or too slow
        await asyncio.wait_for(writer.wait_closed(), _FLUSH_SECS)
