"""Writes capture lines on a thread of its own, so that a slow or full disk costs lines and no request.

The newest lines are in FILE, and those before them in FILE.1. Each takes at most half of the limit.
"""

import errno
import os
import stat
import threading
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

import structlog

from proxy.settings.schema import SettingsError
from proxy.wire import jsonio

log = structlog.get_logger()

_MOST_WAITING_BYTES = 64 << 20
_PRIVATE = 0o600


class CaptureFile:
    def __init__(self, path: Path, most_bytes: int, only_repaired: bool) -> None:
        self._path = path
        self._most_file_bytes = most_bytes // 2
        self._only_repaired = only_repaired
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
            if not self._only_repaired or jsonio.loads(line)["repairs"]:
                self._write(line)
            self._bytes_done += len(line)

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
