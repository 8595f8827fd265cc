"""Writes log lines to stderr. A reader that stalls or goes away costs lines, and never holds a request."""

import os
import select
import stat
import sys
import threading
from collections import deque
from contextlib import suppress

_MOST_WAITING_BYTES = 1 << 20


class LogOutput:
    """A logger for structlog. Lines wait while the reader is behind, and beyond a limit they are dropped."""

    def __init__(self) -> None:
        self._descriptor: int | None = None  # None for a file, which has no reader to wait for
        self._writable = select.poll()
        self._dropped = 0
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def open(self) -> None:
        with suppress(OSError, ValueError):
            descriptor = sys.stderr.fileno()
            mode = os.fstat(descriptor).st_mode
            if self._descriptor is None and not stat.S_ISREG(mode):
                # Another worker may fill the pipe between a poll and a write. Opening it anew gives a
                # non-blocking mode that the other users of stderr do not share.
                if stat.S_ISFIFO(mode):
                    with suppress(OSError):
                        descriptor = os.open(f"/proc/self/fd/{descriptor}", os.O_WRONLY | os.O_NONBLOCK)
                self._descriptor = descriptor
                self._writable.register(descriptor, select.POLLOUT)

    def catch_up(self) -> int:
        """Writes what waits, as far as the reader takes it. Returns the lines dropped since the last call."""
        with self._lock:
            self._write_waiting()
            dropped, self._dropped = self._dropped, 0
        return dropped

    def _write(self, line: bytes) -> None:
        if self._descriptor is None:
            try:
                sys.stderr.buffer.write(line)
                sys.stderr.buffer.flush()
            except (OSError, ValueError):
                self._dropped += 1
            return
        with self._lock:
            if self._waiting_bytes < _MOST_WAITING_BYTES:
                self._waiting.append(line)
                self._waiting_bytes += len(line)
            else:
                self._dropped += 1
            self._write_waiting()

    debug = info = warning = error = critical = _write

    def _write_waiting(self) -> None:
        while self._waiting and self._descriptor is not None and self._writable.poll(0):
            line = self._waiting[0]
            try:
                written = os.write(self._descriptor, line[: select.PIPE_BUF])  # all that a poll promises
            except BlockingIOError:
                return
            except OSError:
                written = len(line)
                self._dropped += 1
            self._waiting_bytes -= written
            if written == len(line):
                self._waiting.popleft()
            else:
                self._waiting[0] = line[written:]

    def _start_afresh(self) -> None:
        self._lock = threading.RLock()
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes: int = 0
        self._dropped = 0


OUTPUT = LogOutput()
