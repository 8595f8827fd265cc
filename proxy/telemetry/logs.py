"""Logs go to stderr: JSON in a pod, readable on a terminal.

An exception is logged as its type and frames, never its message or locals, which may hold a prompt.
"""

import json
import logging
import os
import re
import select
import stat
import sys
import threading
import time
import traceback
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TextIO

import orjson
import structlog
from structlog.typing import EventDict

from proxy.config import Config

_MOST_WAITING_BYTES = 1 << 20
_LEVELS = {name.lower(): level for name, level in logging.getLevelNamesMapping().items()}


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


class _LevelFilter:
    """A processor. structlog's own filter is fixed when a logger is made, so a reload could not change it."""

    lowest = logging.NOTSET

    def __call__(self, _logger: object, level: str, fields: EventDict) -> EventDict:
        if _LEVELS[level] < self.lowest:
            raise structlog.DropEvent
        return fields


OUTPUT = LogOutput()
_FILTER = _LevelFilter()


def set_level(config: Config) -> None:
    _FILTER.lowest = _LEVELS[config.log_level]
    # Libraries quote requests below the warning level.
    logging.getLogger().setLevel(max(_FILTER.lowest, logging.WARNING))


def configure(config: Config) -> None:
    as_json = config.log_format == "json" or (config.log_format == "auto" and not sys.stderr.isatty())
    set_level(config)
    OUTPUT.open()
    structlog.configure(
        processors=[_FILTER, _json_line if as_json else _ConsoleLine(takes_colour(sys.stderr))],
        wrapper_class=structlog.make_filtering_bound_logger(logging.NOTSET),
        logger_factory=lambda *_: OUTPUT,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_Bridge(structlog.get_logger())], force=True)
    logging.captureWarnings(True)


def takes_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


class _Bridge(logging.Handler):
    """Passes on the records of aiohttp, asyncio and other users of `logging`."""

    def __init__(self, log: Any) -> None:
        super().__init__()
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        # The arguments, and the lines that asyncio adds after the first, are reprs of live objects.
        template = record.getMessage() if record.name == "py.warnings" else str(record.msg)
        event = re.split(r"\n|(?<=Exception in callback) ", template, maxsplit=1)[0]
        level = min(record.levelno // 10 * 10, logging.CRITICAL)
        self._log.log(level, event, logger=record.name, exc_info=record.exc_info)


def _json_line(_logger: object, level: str, fields: EventDict) -> bytes:
    line = {"timestamp": datetime.now(UTC), "level": level, "event": fields.pop("event", None), **fields}
    if "exc_info" in line:
        _replace_exc_info(line)
    try:
        return orjson.dumps(line, default=_plain, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z)
    except TypeError:  # a lone surrogate, a huge integer or a key that is not a string
        return json.dumps(line, default=_plain, separators=(",", ":")).encode() + b"\n"


class _ConsoleLine:
    """structlog's renderer prints what it is given, so it gets only escaped text and no live exception."""

    def __init__(self, colours: bool) -> None:
        self._render = structlog.dev.ConsoleRenderer(colors=colours, sort_keys=False)

    def __call__(self, logger: object, level: str, fields: EventDict) -> bytes:
        _replace_exc_info(fields)
        traceback_lines = []
        for exception in fields.pop("exception", ()):
            traceback_lines.append(f"  {exception['type']}")
            traceback_lines.extend(f"    {_printable(frame)}" for frame in exception["frames"])
        event = _printable(str(fields.pop("event", "")))
        line = {_printable(key): _console_value(value) for key, value in fields.items()}
        head = {"timestamp": time.strftime("%H:%M:%S"), "level": level, "event": event}
        return "\n".join([self._render(logger, level, line | head), *traceback_lines]).encode() + b"\n"


def _console_value(value: object) -> object:
    """Plain data only: the renderer calls `repr`, which would show an exception's message."""
    if isinstance(value, str):
        return _printable(value)
    if isinstance(value, dict):
        return {str(key): _console_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_console_value(item) for item in value]
    return value if isinstance(value, int | float | None) else _console_value(_plain(value))


def _printable(text: str) -> str:
    """A client's text can neither forge a line nor drive the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _plain(value: object) -> object:
    if isinstance(value, BaseException):
        return type(value).__name__
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    return list(value) if isinstance(value, set | frozenset) else str(value)


def _replace_exc_info(fields: EventDict) -> None:
    """`exception` lists the error, then what caused it."""
    info = fields.pop("exc_info", None)
    error = sys.exception() if info is True else info[1] if isinstance(info, tuple) else info
    chain: list[BaseException] = []
    while isinstance(error, BaseException) and error not in chain:
        chain.append(error)
        error = error.__cause__ if error.__suppress_context__ else error.__context__
    if chain:
        fields["exception"] = [{"type": type(each).__name__, "frames": _frames(each)} for each in chain]


def _frames(error: BaseException) -> list[str]:
    frames = traceback.walk_tb(error.__traceback__)
    return [f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}" for frame, line in frames]
