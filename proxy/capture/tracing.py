"""Takes finished traces to the inspector and the capture file. With workers, those have their own process."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING

import structlog

from proxy.capture import detected
from proxy.capture.trace import Trace
from proxy.catalog.target import Target
from proxy.config import Config

if TYPE_CHECKING:
    from proxy.capture.recorder import Recorder

log = structlog.get_logger()

_MOST_UNSENT_BYTES = 64 << 20
_FLUSH_SECS = 3.0
_REPORT_SECS = 0.5
_SPOILED = b"\0\n"  # ends the half line that a dead worker may have left; JSON holds no NUL


def wants_traces(config: Config) -> bool:
    return config.debug_port is not None or config.capture_file is not None


class TraceSink:
    """Turns traces into lines, for this process's recorder or for the pipe to the one that has it."""

    def __init__(self, stack: AsyncExitStack, pipe: socket.socket | None) -> None:
        self._stack = stack  # closes what it opens
        self._pipe = pipe
        self._recorder: Recorder | None = None
        self.add: Callable[[bytes], None] = lambda line: None
        self.target: Callable[[], Target | None] = lambda: None  # a process that serves requests sets it
        self._is_open = False
        self._reporting: asyncio.Task[None] | None = None

    async def configure(self, config: Config) -> Callable[[Trace], None] | None:
        """What to do with each trace from now on, which neither blocks nor raises. Raises SettingsError."""
        if self._recorder:
            await self._recorder.configure(config)
        if not wants_traces(config):
            self._stop_reporting()
            return None
        from proxy.capture.entries import entry_of
        from proxy.capture.recorder import recording

        if not self._is_open and self._pipe:
            self.add = await self._stack.enter_async_context(_to_pipe(self._pipe))
        elif not self._is_open:
            self._recorder = await self._stack.enter_async_context(recording(config))
            self.add = self._recorder.add
        if not self._is_open:
            self._stack.callback(self._stop_reporting)
        self._is_open = True
        self._stop_reporting()
        if config.debug_port is not None:
            self._reporting = asyncio.create_task(self._report_target())

        def keep(trace: Trace) -> None:
            try:
                self.add(entry_of(trace, config))
            except Exception:
                log.exception("trace_failed", request_id=trace.record.request_id)

        return keep

    async def _report_target(self) -> None:
        """Again and again, so that an inspector which starts later has it too, and sees when it is gone."""
        while True:
            if target := self.target():
                self.add(detected.line_of(target))
            await asyncio.sleep(_REPORT_SECS)

    def _stop_reporting(self) -> None:
        if self._reporting:
            self._reporting.cancel()


async def record_from(pipes: Sequence[socket.socket], sink: TraceSink) -> None:
    """Returns when the other end of every pipe is closed."""

    async def drain(pipe: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=pipe, limit=_MOST_UNSENT_BYTES * 4)
        while (line := await reader.readline()).endswith(b"\n"):
            if line.startswith(b'{"') and not line.endswith(_SPOILED):
                sink.add(line)
        writer.close()

    await asyncio.gather(*map(drain, pipes))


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
