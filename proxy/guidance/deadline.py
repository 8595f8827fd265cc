"""Lets the server try a request on its event loop, and move it to a thread if its schemas are slow to fit."""

import time
from contextvars import ContextVar

DEADLINE: ContextVar[float | None] = ContextVar("deadline", default=None)  # by time.monotonic()


class OutOfTimeError(Exception):
    pass


def check() -> None:
    deadline = DEADLINE.get()
    if deadline is not None and time.monotonic() > deadline:
        raise OutOfTimeError
