"""Where capture lines go: the inspector's ring, the capture file, or both.

The newest lines are in FILE, and those before them in FILE.1. Each takes at most half of the limit.
"""

import asyncio
import errno
import os
import stat
import threading
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from queue import SimpleQueue

import structlog

from proxy.capture import detected
from proxy.capture.inspector.server import Ring
from proxy.config import Config
from proxy.telemetry.outcomes import PROBLEMS
from proxy.wire import jsonio
from proxy.wire.operator_input import SettingsError

log = structlog.get_logger()

_MOST_WAITING_BYTES = 64 << 20
_PRIVATE = 0o600

_FLUSH_SECS = 3.0


class CaptureFile:
    def __init__(self, path: Path, most_bytes: int, kept: str = "all") -> None:
        self._path = path
        self._most_file_bytes = most_bytes // 2
        self._kept = kept  # the value of --capture-filter
        self._lines: SimpleQueue[bytes | None] = SimpleQueue()
        # Each has one writer, so they need no lock.
        self._bytes_added = self._bytes_done = 0
        self._trouble: str | None = None
        self._check_path()
        # A daemon, since a hung disk must not keep the process from ending.
        self._thread = threading.Thread(target=self._work, name="capture", daemon=True)
        self._thread.start()

    def add(self, line: bytes) -> None:
        if self._bytes_added - self._bytes_done > _MOST_WAITING_BYTES:
            self._warn("the disk does not keep up")
            return
        self._bytes_added += len(line)
        self._lines.put(line)

    def close(self, timeout_secs: float) -> None:
        """Blocks until the waiting lines are written, or the time is up."""
        self._lines.put(None)
        self._thread.join(timeout_secs)

    def _check_path(self) -> None:
        """A wrong path stops the start. A full disk does not: the pod must still come up."""
        try:
            self._append(b"")
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise SettingsError(f"capture-file: cannot write {self._path}: {error.strerror}") from None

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
        descriptor = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, _PRIVATE)
        try:
            status = os.fstat(descriptor)
            size = status.st_size
            if stat.S_ISREG(status.st_mode):
                if stat.S_IMODE(status.st_mode) != _PRIVATE:
                    os.fchmod(descriptor, _PRIVATE)
                if line and size and os.pread(descriptor, 1, size - 1) != b"\n":
                    line = b"\n" + line  # a crash cut the last line
                if line and size + len(line) > self._most_file_bytes:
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
        self.inspector_url: str | None = None
        self._config: Config | None = None
        self._file: CaptureFile | None = None
        self._ring: Ring | None = None
        self._detected: tuple[bytes, float] | None = None  # the last line, and when it came
        self._inspector = AsyncExitStack()

    def add(self, line: bytes) -> None:
        """It neither blocks nor raises."""
        if line.startswith(detected.START):
            self._detected = line, time.monotonic()
            return
        if self._file:
            self._file.add(line)
        if self._ring:
            self._ring.add(line)

    async def configure(self, config: Config) -> None:
        """Opens and closes what has changed. If it raises SettingsError, nothing has."""
        old, file = self._config, self._file
        if old is None or _file_settings(old) != _file_settings(config):
            path, most_bytes, kept = _file_settings(config)
            file = CaptureFile(path, most_bytes, kept) if path else None
        try:
            if old is None or old.debug_port != config.debug_port:
                await self._move_inspector(config)
        except BaseException:
            await self._close_file(None if file is self._file else file)
            raise
        if self._ring:
            self._ring.most_lines = config.debug_requests
        self._config, self._file, closing = config, file, self._file
        await self._close_file(None if closing is file else closing)

    async def close(self) -> None:
        await self._inspector.aclose()
        await self._close_file(self._file)

    async def _move_inspector(self, config: Config) -> None:
        opened, ring, url = AsyncExitStack(), None, None
        if config.debug_port is not None:
            from proxy.capture.inspector.server import inspecting

            ring = self._ring or Ring(config.debug_requests)
            page = inspecting(config, ring, lambda: self._config or config, lambda: self._detected)
            url = await opened.enter_async_context(page)
            log.info("inspector_listening", url=url)
        await self._inspector.aclose()
        self._inspector, self._ring, self.inspector_url = opened, ring, url

    async def _close_file(self, file: CaptureFile | None) -> None:
        if file:
            await asyncio.to_thread(file.close, _FLUSH_SECS)


def _file_settings(config: Config) -> tuple[Path | None, int, str]:
    return config.capture_file, config.capture_max_bytes, config.capture_filter


@asynccontextmanager
async def recording(config: Config) -> AsyncIterator[Recorder]:
    recorder = Recorder()
    await recorder.configure(config)
    try:
        yield recorder
    finally:
        await recorder.close()
