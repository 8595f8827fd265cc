"""Takes finished traces to the inspector and the capture file. With workers, those have their own process."""

import asyncio
import errno
import os
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import structlog

from proxy.capture.trace import Trace
from proxy.catalog.target import Target
from proxy.config import Config
from proxy.wire import jsonio
from proxy.wire.jsonio import JsonObject
from proxy.wire.operator_input import SettingsError

if TYPE_CHECKING:
    from proxy.capture.recorder import Recorder

log = structlog.get_logger()

DETECTED = b'{"detected":'  # starts a line that says what discovery found, and travels beside the captures
PRIVATE = 0o600
MOST_WAITING_BYTES = 64 << 20  # for a pipe or a disk
FLUSH_SECS = 3.0

_REPORT_SECS = 0.5
_SPOILED = b"\0\n"  # ends the half line that a dead worker may have left; JSON holds no NUL


def wants_traces(config: Config) -> bool:
    return config.debug_port is not None or config.capture_file is not None


def check_capture_file(path: Path) -> None:
    """A wrong path raises SettingsError. A full disk does not: the pod must still come up."""
    try:
        os.close(os.open(path, os.O_RDWR | os.O_CREAT, PRIVATE))
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise SettingsError(f"capture-file: cannot write {path}: {error.strerror}") from None


def debug_socket(port: int) -> socket.socket:
    """Raises SettingsError."""
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise SettingsError(f"debug-port: cannot listen on {port}: {os.strerror(error.errno or 0)}") from None


class TraceSink:
    """Turns traces into lines, for this process's recorder or for the pipe to the one that has it."""

    def __init__(self, stack: AsyncExitStack, pipe: socket.socket | None) -> None:
        self._stack = stack  # closes what it opens
        self._pipe = pipe
        self._recorder: Recorder | None = None
        self.add: Callable[[bytes], None] = lambda line: None
        self.target: Callable[[], Target | None] = lambda: None  # a process that serves requests sets it
        self._is_open = False
        self._is_inspected = False

    async def configure(self, config: Config) -> Callable[[Trace], None] | None:
        """What to do with each trace from now on, which neither blocks nor raises. Raises SettingsError."""
        if wants_traces(config) and not self._is_open:
            await self._open()
        if self._recorder:
            await self._recorder.configure(config)
        self._is_inspected = config.debug_port is not None
        if not wants_traces(config):
            return None
        from proxy.capture.entries import entry_of

        def keep(trace: Trace) -> None:
            try:
                self.add(entry_of(trace, config))
            except Exception:
                log.exception("trace_failed", request_id=trace.record.request_id)

        return keep

    async def _open(self) -> None:
        self._is_open = True
        if self._pipe:
            self.add = await self._stack.enter_async_context(_to_pipe(self._pipe))
        else:
            from proxy.capture.recorder import Recorder

            self._recorder = Recorder()
            self._stack.push_async_callback(self._recorder.close)
            self.add = self._recorder.add
        self._stack.callback(asyncio.create_task(self._report_target()).cancel)

    async def _report_target(self) -> None:
        """Again and again, so that an inspector which starts later has it too, and sees when it is gone."""
        while True:
            if self._is_inspected and (target := self.target()):
                self.add(DETECTED + jsonio.dumps(list(map(_found, target.models))) + b"}\n")
            await asyncio.sleep(_REPORT_SECS)


def _found(target: Target) -> JsonObject:
    return {
        "model": target.model,
        "engine": target.dialect.name,
        "profile": target.family.name,
        "splits_reasoning": target.splits_reasoning,
        "parses_calls": target.parses_calls,
        "model_dir": target.model_dir and str(target.model_dir),
        "eos_ids": target.eos_ids,
        "refused_fields": sorted(target.unknown_fields),
        "unreadable_media": sorted(target.unreadable_media),
        "learned": target.learned and dict(target.learned),
        "reasons": dict(target.reasons),
        "warnings": target.warnings,
    }


async def record_from(pipes: Sequence[socket.socket], sink: TraceSink) -> None:
    """Returns when the other end of every pipe is closed."""

    async def drain(pipe: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=pipe, limit=MOST_WAITING_BYTES * 4)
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
        if writer.transport.get_write_buffer_size() > MOST_WAITING_BYTES:
            log.warning("trace_dropped", cause="the recorder is not keeping up")
        else:
            writer.write(line)

    yield add
    writer.close()
    with suppress(OSError):  # the recorder is gone, or too slow
        await asyncio.wait_for(writer.wait_closed(), FLUSH_SECS)
