"""Where capture lines go: the inspector's ring, the capture file, or both.

The newest lines are in FILE, and those before them in FILE.1. Each takes at most half of the limit.
"""

import asyncio
import os
import stat
import threading
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING

import structlog

from proxy.capture.tracing import (
    DETECTED,
    FLUSH_SECS,
    MOST_WAITING_BYTES,
    PRIVATE,
    check_capture_file,
    debug_socket,
)
from proxy.config import Config
from proxy.telemetry.outcomes import PROBLEMS
from proxy.wire import jsonio

if TYPE_CHECKING:
    from proxy.capture.inspector.server import Inspector

log = structlog.get_logger()


class CaptureFile:
    def __init__(self, path: Path, most_bytes: int, kept: str = "all") -> None:
        self._path = path
        self._most_file_bytes = most_bytes // 2
        self._kept = kept  # the value of --capture-filter
        self._lines: SimpleQueue[bytes | None] = SimpleQueue()
        # Each has one writer, so they need no lock.
        self._bytes_added = self._bytes_done = 0
        self._trouble: str | None = None
        # A daemon, since a hung disk must not keep the process from ending.
        self._thread = threading.Thread(target=self._work, name="capture", daemon=True)
        self._thread.start()

    def add(self, line: bytes) -> None:
        if self._bytes_added - self._bytes_done > MOST_WAITING_BYTES:
            self._warn("the disk does not keep up")
            return
        self._bytes_added += len(line)
        self._lines.put(line)

    def close(self, timeout_secs: float) -> None:
        """Blocks until the waiting lines are written, or the time is up."""
        self._lines.put(None)
        self._thread.join(timeout_secs)

    def _work(self) -> None:
        while (line := self._lines.get()) is not None:
            if self._is_wanted(line):
                self._write(line)
            self._bytes_done += len(line)

    def _is_wanted(self, line: bytes) -> bool:
        if self._kept == "all":
            return True
        entry = jsonio.loads(line)
        if self._kept == "repaired":
            return bool(entry["repairs"])
        # A caller with no key must not be able to push the problems out of the file.
        return (entry["outcome"] in PROBLEMS or bool(entry["error"])) and not entry["turned_away"]

    def _write(self, line: bytes) -> None:
        if len(line) > self._most_file_bytes:
            self._warn("a request takes more than half of --capture-max-bytes")
            return
        try:
            if not self._append(line):
                file = self._path.resolve()
                file.replace(f"{file}.1")
                self._append(line)
        except OSError as error:
            self._warn(error.strerror or type(error).__name__)
        else:
            if self._bytes_added - self._bytes_done <= len(line):
                self._trouble = None

    def _append(self, line: bytes) -> bool:
        """False if the file has no room. It is opened each time, so that it may be moved away or deleted."""
        descriptor = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, PRIVATE)
        try:
            status = os.fstat(descriptor)
            size = status.st_size
            if stat.S_ISREG(status.st_mode):
                if stat.S_IMODE(status.st_mode) != PRIVATE:
                    os.fchmod(descriptor, PRIVATE)
                if size and os.pread(descriptor, 1, size - 1) != b"\n":
                    line = b"\n" + line  # a crash cut the last line
                if size + len(line) > self._most_file_bytes:
                    return False
            _write_whole(descriptor, line, size)
            return True
        finally:
            os.close(descriptor)

    def _warn(self, reason: str) -> None:
        if reason != self._trouble:
            self._trouble = reason
            log.warning("capture_not_written", file=str(self._path), reason=reason)


def _write_whole(descriptor: int, line: bytes, size_before: int) -> None:
    try:
        while line:
            line = line[os.write(descriptor, line) :]
    except OSError:
        with suppress(OSError):
            os.ftruncate(descriptor, size_before)
        raise


class Recorder:
    def __init__(self) -> None:
        self._file: CaptureFile | None = None
        self._file_settings: tuple[Path | None, int, str] | None = None
        self._inspector: Inspector | None = None
        self._port: int | None = None
        self._serving = AsyncExitStack()

    def add(self, line: bytes) -> None:
        """It neither blocks nor raises."""
        if self._inspector:
            self._inspector.add(line)
        if self._file and not line.startswith(DETECTED):
            self._file.add(line)

    async def configure(self, config: Config) -> None:
        """Opens and closes what has changed. If it raises SettingsError, nothing has."""
        settings = path, most_bytes, kept = (
            config.capture_file,
            config.capture_max_bytes,
            config.capture_filter,
        )
        if path and settings != self._file_settings:
            check_capture_file(path)
        if config.debug_port != self._port:
            await self._move_inspector(config)
        if self._inspector:
            self._inspector.config = config
        if settings != self._file_settings:
            self._file_settings = settings
            await self._use_file(CaptureFile(path, most_bytes, kept) if path else None)

    async def close(self) -> None:
        await self._serving.aclose()
        await self._use_file(None)

    async def _move_inspector(self, config: Config) -> None:
        serving, inspector = AsyncExitStack(), None
        if config.debug_port is not None:
            from proxy.capture.inspector.server import Inspector

            inspector = self._inspector or Inspector(config)
            url = await serving.enter_async_context(inspector.serving(debug_socket(config.debug_port)))
            log.info("inspector_listening", url=url)
        await self._serving.aclose()
        self._serving, self._inspector, self._port = serving, inspector, config.debug_port

    async def _use_file(self, file: CaptureFile | None) -> None:
        closing, self._file = self._file, file
        if closing:
            await asyncio.to_thread(closing.close, FLUSH_SECS)
