"""Keeps child processes running. It has no event loop and no thread, so it is always safe to fork."""

import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn

import structlog

from proxy.server.reloading import POLL_SECS
from proxy.wire.operator_input import SettingsError

log = structlog.get_logger()

STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}
_BAD_SETTINGS = 2  # an exit status that starting again cannot cure
_LEAST_SECS_BETWEEN_STARTS = 0.5


@dataclass
class Child:
    main: Callable[[], None]  # it starts with STOP_SIGNALS and SIGHUP blocked
    sockets: Sequence[socket.socket]  # the other children's are closed in it
    died: Callable[[], None] = lambda: None
    started_at: float = 0.0
    is_wanted: Callable[[], bool] = lambda: True  # it is started once this holds


class Supervisor:
    def __init__(self, children: Sequence[Child], reload: Callable[[bool], bool]) -> None:
        """`reload` is called about once a second, and with True on SIGHUP. If it did, so do the children."""
        self._unstarted = list(children)
        self._reload = reload
        self._sockets = {each for child in children for each in child.sockets}
        self._running: dict[int, Child] = {}
        self._stopping = False
        self._status = 0

    def run(self) -> int:
        """Passes stop signals on, and returns once every child has ended after one."""
        awaited = {*STOP_SIGNALS, signal.SIGCHLD, signal.SIGHUP, signal.SIGALRM}
        signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
        signal.setitimer(signal.ITIMER_REAL, POLL_SECS, POLL_SECS)
        self._start_wanted()
        while self._running:
            number = signal.sigwait(awaited)
            if number == signal.SIGCHLD:
                self._reap()
            elif number in STOP_SIGNALS:
                self._stop(number)
            elif not self._stopping and self._reload(number == signal.SIGHUP):
                for pid in self._running:
                    os.kill(pid, signal.SIGHUP)
                self._start_wanted()
        signal.setitimer(signal.ITIMER_REAL, 0)
        return self._status

    def _start_wanted(self) -> None:
        for child in [child for child in self._unstarted if child.is_wanted()]:
            self._unstarted.remove(child)
            self._start(child)

    def _start(self, child: Child) -> None:
        time.sleep(max(child.started_at + _LEAST_SECS_BETWEEN_STARTS - time.monotonic(), 0))
        child.started_at = time.monotonic()
        if pid := os.fork():
            self._running[pid] = child
        else:
            self._become(child)

    def _become(self, child: Child) -> NoReturn:
        status = 1
        try:
            for other in self._sockets.difference(child.sockets):
                other.close()
            child.main()
            status = 0
        except SettingsError as error:
            print(f"tokenmend: {error}", file=sys.stderr, flush=True)
            status = _BAD_SETTINGS
        except Exception:
            log.exception("worker_failed")
        finally:
            os._exit(status)

    def _reap(self) -> None:
        # As process 1 of a container, it is also handed orphans.
        while self._running and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            child, status = self._running.pop(ended[0], None), os.waitstatus_to_exitcode(ended[1])
            if child is None or (self._stopping and status == 0):
                continue
            child.died()
            if status == _BAD_SETTINGS:
                self._status = status
                self._stop(signal.SIGINT)
            log.warning("worker_died", pid=ended[0], status=status, replaced=not self._stopping)
            if not self._stopping:
                self._start(child)

    def _stop(self, number: int) -> None:
        self._stopping = True
        for each in self._sockets:  # left open, they would queue connections that nobody accepts
            each.close()
        for pid in self._running:
            os.kill(pid, number)
