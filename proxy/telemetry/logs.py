"""Logs go to stderr: JSON in a pod, readable on a terminal.

An exception is logged as its type and frames, never its message or locals, which may hold a prompt.
"""

import contextlib
import json
import logging
import os
import re
import sys
import time
import traceback
from collections.abc import Iterator
from datetime import UTC, datetime
from types import ModuleType
from typing import TYPE_CHECKING, Any, TextIO, cast

import orjson

from proxy.config import Config

if TYPE_CHECKING:
    from structlog.typing import EventDict

_LEVEL_COLOURS = {"debug": 2, "info": 32, "warning": 33, "error": 31, "critical": 31}
_BARE_VALUE = re.compile(r'[^\s"=]+')


def configure(config: Config) -> None:
    """Call it before anything else imports structlog, which then loads faster and smaller."""
    with _hidden("rich"):
        import structlog

    as_json = config.log_format == "json" or (config.log_format == "auto" and not sys.stderr.isatty())
    level = logging.getLevelNamesMapping()[config.log_level.upper()]
    stderr = _Stderr()
    structlog.configure(
        processors=[_json_line if as_json else _ConsoleLine(takes_colour(sys.stderr))],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: stderr,
        cache_logger_on_first_use=True,
    )
    # Libraries quote requests below the warning level.
    logging.basicConfig(
        handlers=[_Bridge(structlog.get_logger())], level=max(level, logging.WARNING), force=True
    )
    logging.captureWarnings(True)


def takes_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


@contextlib.contextmanager
def _hidden(package: str) -> Iterator[None]:
    """Make an optional import fail. structlog loads rich if it can, for tracebacks that we never print."""
    if package in sys.modules:
        yield
        return
    sys.modules[package] = cast(ModuleType, None)
    try:
        yield
    finally:
        del sys.modules[package]


class _Stderr:
    """structlog's bytes logger, except that a closed pipe or a full disk costs the line, not the request."""

    def _write(self, line: bytes) -> None:
        try:
            stream = sys.stderr.buffer
            stream.write(line)
            stream.flush()
        except (OSError, ValueError):
            pass

    debug = info = warning = error = critical = _write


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


def _json_line(_logger: object, level: str, fields: "EventDict") -> bytes:
    line = {"timestamp": datetime.now(UTC), "level": level, "event": fields.pop("event", None), **fields}
    if "exc_info" in line:
        _replace_exc_info(line)
    try:
        return orjson.dumps(line, default=_plain, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z)
    except TypeError:  # a lone surrogate, a huge integer or a key that is not a string
        return json.dumps(line, default=_plain, separators=(",", ":")).encode() + b"\n"


class _ConsoleLine:
    def __init__(self, colours: bool) -> None:
        self._colours = colours

    def __call__(self, _logger: object, level: str, fields: "EventDict") -> bytes:
        _replace_exc_info(fields)
        exceptions = fields.pop("exception", ())
        head = [
            self._paint(2, time.strftime("%H:%M:%S")),
            self._paint(_LEVEL_COLOURS[level], f"{level:<7}"),
            self._paint(1, _printable(str(fields.pop("event", "")))),
            *(f"{self._paint(36, _printable(key))}={_console_value(value)}" for key, value in fields.items()),
        ]
        lines = [" ".join(head)]
        for exception in exceptions:
            lines.append(f"  {exception['type']}")
            lines.extend(f"    {_printable(frame)}" for frame in exception["frames"])
        return "\n".join(lines).encode() + b"\n"

    def _paint(self, code: int, text: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self._colours else text


def _console_value(value: object) -> str:
    if isinstance(value, str) and _BARE_VALUE.fullmatch(value):
        return _printable(value)
    return _printable(json.dumps(value, default=_plain, ensure_ascii=False, separators=(",", ":")))


def _printable(text: str) -> str:
    """A client's text can neither forge a line nor drive the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _plain(value: object) -> object:
    if isinstance(value, BaseException):
        return type(value).__name__
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    return list(value) if isinstance(value, set | frozenset) else str(value)


def _replace_exc_info(fields: "EventDict") -> None:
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
