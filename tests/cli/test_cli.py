import signal
import socket
import subprocess
import sys
from contextlib import nullcontext

import pytest

from proxy import __version__
from proxy.cli import main
from proxy.config import SETTINGS, Config
from proxy.config.sources import known_names, with_known_profile
from proxy.server.reloading import load
from proxy.wire.operator_input import SettingsError
from tests.command import TOKENMEND, serving, status_of


@pytest.fixture
def dead_engine():
    """The URL of a port that is ours, and refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def run(*argv):
    return subprocess.run([*TOKENMEND, *argv], capture_output=True, text=True, timeout=60)


def test_overview_and_version(capsys):
    assert main([]) == main(["--version"]) == 0
    printed = capsys.readouterr().out
    assert "  serve " in printed
    assert printed.endswith(f"tokenmend {__version__}\n")


def test_help_lists_every_setting():
    done = run("serve", "--help")
    assert done.returncode == 0
    assert [each.flag for each in SETTINGS.values() if each.flag not in done.stdout] == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--profil", "generic"], "did you mean --profile?"),
        (["--profile", "kimi-k25"], "did you mean kimi-k2.5?"),
        (["--disable-fixer", known_names()["disable_fixer"][0] + "x"], "did you mean"),
        (["--disable-rewrite", known_names()["disable_rewrite"][0] + "x"], "did you mean"),
        (["--model-dir", "/no/such/model"], "/no/such/model"),
        (["--config", "two\nlines"], "cannot read two lines"),
    ],
)
def test_a_mistake_is_one_line_and_exit_code_2(dead_engine, flags, message):
    done = run("serve", "--upstream", dead_engine, "--listen", "127.0.0.1:0", *flags)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert message in line


def test_an_unknown_command(capsys):
    assert main(["server"]) == 2
    assert capsys.readouterr().err == "tokenmend: unknown command 'server'; did you mean serve?\n"


def test_names_take_their_catalogues_spelling():
    assert with_known_profile(Config(upstream="", profile="Kimi-K2.5")).profile == "kimi-k2.5"


def test_a_busy_port(dead_engine):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        done = run("serve", "--upstream", dead_engine, "--listen", address)
    assert done.returncode == 1
    assert done.stderr.endswith(f"cannot listen on {address}: Address already in use; change --listen\n")
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("upstream", "listen", "starts"),
    [
        ("http://127.0.0.1:8000", "127.0.0.1:8000", False),
        ("http://LOCALHOST:8000", "127.0.0.1:8000", False),
        ("http://0.0.0.0:8000", "127.0.0.1:8000", False),
        ("grpc://127.0.0.1:8000", "0.0.0.0:8000", False),
        ("http://[::1]:8000", "[::]:8000", False),
        ("http://kimi.example", "kimi.example:80", False),
        ("http://127.0.0.1:8000", "127.0.0.1:8001", True),
        ("http://127.0.0.2:8000", "127.0.0.1:8000", True),
        ("http://[::1]:8000", "0.0.0.0:8000", True),
        ("http://kimi.example:8000", "0.0.0.0:8000", True),
    ],
)
def test_the_proxy_is_not_its_own_engine(upstream, listen, starts):
    with nullcontext() if starts else pytest.raises(SettingsError, match="own address"):
        load(Config(upstream=upstream, listen=listen))


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_it_serves_before_the_engine_is_up_and_stops_cleanly(tmp_path, dead_engine, stop):
    env = {"TOKENMEND_UPSTREAM": dead_engine, "TOKENMEND_PORT": "tcp://192.0.2.1:8000"}
    with serving(tmp_path / "log", env=env) as served:
        assert status_of(f"{served.url}/health") == 503
        served.process.send_signal(stop)
        assert served.process.wait(30) == 0
    assert {"timestamp", "level", "event"} <= served.records()[0].keys()


def test_http_mode_imports_nothing_heavy(tmp_path, dead_engine):
    with serving(tmp_path / "log", "--upstream", dead_engine, env={"PYTHONPROFILEIMPORTTIME": "1"}) as served:
        imported = {line.rpartition("|")[2].strip() for line in served.log.read_text().splitlines()}
    assert "aiohttp.web" in imported
    assert not imported & {"grpc", "tokenizers", "tiktoken", "jinja2", "rich.console"}
    assert not imported & {"proxy.tools", "proxy.prompts", "proxy.capture.answers", "proxy.capture.entries"}


def test_importing_the_server_leaves_the_process_as_it_was():
    code = """
import gc, sys
from proxy.cli.serve import import_server
import_server()
print(gc.isenabled(), "rich" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], env={}, capture_output=True, text=True, timeout=60)
    assert (done.stderr, done.stdout) == ("", "True False\n")
