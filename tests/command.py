"""Runs `tokenmend serve` as its own process."""

import contextlib
import json
import subprocess
import sys
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from tests.support.sockets import free_port

TOKENMEND = [sys.executable, "-m", "proxy"]
ROOT = Path(__file__).parents[1]


@dataclass
class Served:
    process: subprocess.Popen
    url: str
    log: Path

    def records(self):
        return [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]


def eventually(probe, seconds=30):
    """The probe's first true result."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


def status_of(url, data=None):
    """None when nothing answers."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            url, data, timeout=30
        ) as reply:
            return reply.status
    except OSError as error:
        return getattr(error, "code", None)


@contextlib.contextmanager
def serving(log, *flags, env=None):
    address = f"127.0.0.1:{free_port()}"
    argv = [*TOKENMEND, "serve", "--listen", address, *flags]
    with log.open("wb") as stderr, subprocess.Popen(argv, stderr=stderr, env=env or {}, cwd=ROOT) as process:
        try:
            eventually(lambda: process.poll() is not None or status_of(f"http://{address}/livez") == 200)
            assert process.poll() is None, log.read_text()
            yield Served(process, f"http://{address}", log)
        finally:
            process.kill()
