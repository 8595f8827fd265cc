"""tokenmend, smg and nginx as processes in front of one engine."""

import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

_START_SECS = 90


@dataclass(frozen=True)
class Setup:
    """How tokenmend is started. Every other setting has its default."""

    engine: str = "sglang"
    profile: str = "kimi-k2.5"
    parsers: str = "off"
    debug: bool = False


@dataclass
class Peer:
    name: str
    port: int
    pid: int
    start_secs: float

    def cpu_secs(self) -> float:
        """From the scheduler, which counts nanoseconds rather than ticks."""
        threads = Path(f"/proc/{self.pid}/task").glob("*/schedstat")
        return sum(int(path.read_text().split()[0]) for path in threads) / 1e9

    def memory_mb(self) -> float:
        return float(psutil.Process(self.pid).memory_info().rss) / 1e6


@contextmanager
def started(name: str, upstream: str, folder: Path, setup: Setup) -> Iterator[Peer]:
    """Over gRPC, `folder` holds the model's files."""
    port = _free_port()
    log = folder / f"{name}-{port}.log"
    if name == "tokenmend":
        argv = _tokenmend(port, upstream, folder, setup)
    else:
        argv = {"smg": _smg, "nginx": _nginx}[name](port, upstream, folder)
    if not shutil.which(argv[0]):
        raise SystemExit(f"{name} is not installed: install it, or leave it out of --peers")
    ready = f"http://127.0.0.1:{port}/{'readiness' if name == 'smg' else 'health'}"
    began = time.monotonic()
    with log.open("wb") as output, subprocess.Popen(argv, stdout=output, stderr=output) as process:
        try:
            while not _answers(ready):
                if process.poll() is not None or time.monotonic() > began + _START_SECS:
                    raise SystemExit(f"{name} did not start:\n{log.read_text()[-1000:]}")
                time.sleep(0.01)
            yield Peer(name, port, process.pid, time.monotonic() - began)
        finally:
            process.kill()


def _tokenmend(port: int, upstream: str, folder: Path, setup: Setup) -> list[str]:
    flags = f"--listen {port} --upstream {upstream} --engine {setup.engine} --profile {setup.profile}"
    flags += f" --engine-parsers {setup.parsers}"
    if setup.debug:
        flags += f" --debug-port {_free_port()}"
    model = ["--model-dir", str(folder)] if upstream.startswith("grpc") else []
    return [sys.executable, "-m", "proxy", "serve", *flags.split(), *model]


def _smg(port: int, upstream: str, folder: Path) -> list[str]:
    flags = f"""--host 127.0.0.1 --port {port} --worker-urls {upstream} --policy round_robin --log-level warn
        --prometheus-host 127.0.0.1 --prometheus-port {_free_port()}"""
    parsing = ["--model-path", str(folder), "--tool-call-parser", "kimik2", "--reasoning-parser", "kimi_k25"]
    mode = parsing if upstream.startswith("grpc") else ["--disable-tokenizer-autoload"]
    return ["smg", "launch", *flags.split(), *mode]


def _nginx(port: int, upstream: str, folder: Path) -> list[str]:
    temporary = " ".join(
        f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {folder}/nginx.pid;
        events {{ worker_connections 8192; }}
        http {{
            access_log off; client_max_body_size 0; client_body_buffer_size 1m; {temporary}
            upstream engine {{ server {upstream.removeprefix("http://")}; keepalive 512; }}
            server {{
                listen 127.0.0.1:{port} backlog=4096;
                location / {{
                    proxy_pass http://engine; proxy_buffering off;
                    proxy_http_version 1.1; proxy_set_header Connection "";
                }}
            }}
        }}""")
    return ["nginx", "-e", "stderr", "-c", str(folder / "nginx.conf")]


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _answers(url: str) -> bool:
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=2):
            return True
    except OSError:
        return False
