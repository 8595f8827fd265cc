"""A running proxy takes new settings, keys, profiles and certificates."""

import asyncio
import contextlib
import os
import signal
import socket
import ssl

import aiohttp
import psutil
import pytest
import trustme

from proxy.config.sources import Sources
from proxy.server.reloading import Reloader
from proxy.telemetry.metrics.board import Board
from proxy.telemetry.metrics.series import RELOAD_FAILING
from proxy.wire.operator_input import SettingsError
from tests import command
from tests.conftest import Proxy
from tests.support import sockets, wire
from tests.support.metrics import scrape

TOOLS = [wire.tool("f", n="integer")]
ACME = 'name = "acme"\nreasoning = ["<{0}>", "</{0}>"]\n'


@pytest.fixture
def reloader(tmp_path, logs):
    """Has `write`; `poll`, which gives the counts of reloads after the next two polls; and `restarted`."""
    file = tmp_path / "settings.toml"
    (tmp_path / "acme.toml").write_text(ACME.format("a"))
    file.write_text('profile-file = "acme.toml"\nprofile = "acme"\n')

    sources = Sources({"upstream": ["http://engine"]}, {}, file)

    def start():
        def poll():
            for _ in range(2):
                if made.is_due():
                    made.reload(board.sheet(0), lambda loaded: None)
            totals = board.totals()
            assert totals.pop(RELOAD_FAILING, 0) == made.is_failing
            return {key[1]: count for key, count in totals.items()}

        made, board = Reloader(sources, tmp_path / "last-good"), Board()
        made.poll, made.write = poll, lambda name, text: (tmp_path / name).write_text(text)
        made.restarted = start
        made.save()
        return made

    return start()


def test_a_change_counts_once_it_has_stood_for_a_poll(reloader):
    assert reloader.poll() == {}
    reloader.write("settings.toml", "")
    assert not reloader.is_due()
    reloader.write("settings.toml", 'profile = "qwen3"')
    assert reloader.poll() == reloader.poll() == {"applied": 1}
    assert reloader.loaded.config.profile == "qwen3"


def test_a_bad_file_changes_nothing_and_is_reported_once(reloader, logs):
    before = reloader.loaded
    reloader.write("acme.toml", 'name = "renamed"')
    assert reloader.poll() == reloader.poll() == {"failed": 1}
    assert reloader.loaded is before
    assert "acme" in before.config.profiles.families
    assert [line["event"] for line in logs] == ["reload_failed"]


def test_a_file_that_comes_late_is_waited_for(reloader):
    reloader.write("settings.toml", 'api-key-file = "keys"')
    assert reloader.poll() == {"failed": 1}
    reloader.write("keys", "k")
    assert reloader.poll() == {"failed": 1, "applied": 1}


def test_a_setting_that_needs_a_restart_says_so_and_the_others_apply(reloader, logs):
    reloader.write("settings.toml", "workers = 3\nobserve = true")
    reloader.poll()
    assert (reloader.loaded.config.workers, reloader.loaded.config.observe) == (1, True)
    assert (logs[-1]["event"], logs[-1]["settings"]) == ("restart_needed", ["workers"])


@pytest.mark.parametrize("setting", ["api-key", "admin-api-key", "upstream-api-key"])
def test_a_key_can_be_rotated_and_the_last_cannot_be_removed(reloader, logs, setting):
    reloader.write("keys", "old")
    reloader.write("settings.toml", f'{setting}-file = "keys"')
    reloader.poll()
    reloader.write("keys", "new")
    reloader.poll()
    assert logs[-1]["changed"] == [setting]

    rotated = reloader.loaded.access.keys
    reloader.write("settings.toml", "")
    assert reloader.poll() == {"applied": 2, "failed": 1}
    assert logs[-1]["cause"].startswith(f"{setting}: a reload never removes the last key")
    assert reloader.loaded.access.keys == reloader.restarted().loaded.access.keys == rotated


@pytest.mark.parametrize(
    "mistake", ["mistake", "obsreve = true", 'profile = "kimi-k25"', 'admin-api-key-file = "missing"', None]
)
@pytest.mark.parametrize("setting", ["api-key", "upstream-api-key"])
def test_a_key_file_is_rotated_while_the_settings_are_refused(reloader, logs, setting, mistake):
    reloader.write("keys", "old")
    reloader.write("settings.toml", good := f'{setting}-file = "keys"\n')
    reloader.poll()
    reloader.write("settings.toml", f"{good}observe = true\n{mistake}" if mistake else "")
    reloader.poll()
    reloader.write("keys", "new")
    reloader.poll()
    assert (logs[-1]["event"], logs[-1]["changed"]) == ("keys_rotated", [setting])
    assert reloader.loaded.access.keys[setting.replace("-", "_")] == ("new",)
    assert (reloader.is_failing, reloader.loaded.config.observe) == (True, False)


def test_a_key_that_a_refused_file_revokes_never_comes_back(reloader):
    reloader.write("settings.toml", 'api-key = ["old", "kept"]')
    reloader.poll()
    for text in ('api-key = ["kept", "new"]\nworkers = 0\n[table]', "mistake", ""):
        reloader.write("settings.toml", text)
        for each in (reloader.restarted(), reloader):
            each.poll()
            assert (each.is_failing, each.loaded.access.keys["api_key"]) == (True, ("kept", "new"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('capture-file = "~capture.jsonl"', "capture-file"),
        ('tls-cert = "a\\u0000b"', "tls-cert"),
        ('capture-file = "missing/capture.jsonl"', "capture-file: cannot write"),
        ("debug-port = {port}", "debug-port: cannot listen"),
        ('listen = ":1"\nprofile = "kimi-k25"', "did you mean kimi-k2.5"),
        pytest.param("recover = " + "[" * 5000, "RecursionError", id="unforeseen"),
    ],
)
def test_any_mistake_changes_nothing_and_outlasts_no_correction(reloader, logs, line, cause):
    before = reloader.loaded.config
    with socket.create_server(("127.0.0.1", 0)) as taken:
        reloader.write("settings.toml", "observe = true\n" + line.format(port=taken.getsockname()[1]))
        for each in (reloader, restarted := reloader.restarted()):
            logs.clear()
            assert (each.poll(), each.loaded.config) == ({"failed": 1}, before)
            assert cause in logs[0]["cause"]
    reloader.write("settings.toml", "observe = true")
    assert restarted.poll() == {"failed": 1, "applied": 1}
    assert restarted.loaded.config.observe


def test_a_restart_has_the_last_good_profile_and_never_a_revoked_key(reloader, tmp_path):
    reloader.write("keys", "old")
    reloader.write("settings.toml", 'profile-file = "acme.toml"\napi-key-file = "keys"')
    reloader.poll()
    reloader.write("acme.toml", "mistake")
    reloader.write("keys", "new")
    restarted, before = reloader.restarted().loaded, reloader.loaded
    assert restarted.config.profiles == before.config.profiles
    assert "acme" in restarted.config.profiles.families
    assert restarted.access.keys != before.access.keys
    assert (tmp_path / "last-good").stat().st_mode & 0o77 == 0

    (tmp_path / "last-good").unlink()
    with pytest.raises(SettingsError, match="not valid TOML"):
        reloader.restarted()


@pytest.mark.parametrize(
    "text", ["observe = true", "[]", '{"tokenmend_last_good": 2, "texts": {}, "keys": []}']
)
def test_another_file_is_not_taken_for_the_last_good_one(reloader, text):
    reloader.write("last-good", text)
    with pytest.raises(SettingsError, match="last-good: "):
        reloader.restarted()


@contextlib.asynccontextmanager
async def serving(tmp_path, engine, settings, *flags):
    (file := tmp_path / "settings.toml").write_text(settings)
    with contextlib.ExitStack() as stack:
        started = command.serving(tmp_path / "log", "--upstream", engine.url, "--config", file, *flags)
        served = await asyncio.to_thread(stack.enter_context, started)
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as http:
            yield served, Proxy(served.url, http)


async def eventually(probe):
    async with asyncio.timeout(60):
        while not await probe():  # noqa: ASYNC110
            await asyncio.sleep(0.05)


@pytest.mark.parametrize("workers", ["1", "2"])
async def test_reloads_under_load_break_no_stream(tmp_path, engine, workers):
    @engine.on_chat
    async def answer(asked):
        asked.begin()
        for event in wire.stream(*["word "] * 5, wire.kimi_call("f", '{"n": "1"}')):
            await asked.send(event)
            await asyncio.sleep(0.03)
        asked.end()

    port, answers, enough = sockets.free_port(), [], asyncio.Event()
    async with serving(tmp_path, engine, "", "--profile", "kimi-k2", "--workers", workers) as (served, proxy):

        async def ask_again_and_again():
            for _ in range(1000):
                answers.append(wire.fold((await proxy.chat(stream=True, tools=TOOLS)).data))
                if enough.is_set():
                    return

        def only_uncoerced():
            return all(answer.calls == [["f", '{"n": "1"}']] for answer in answers[-16:])

        async with asyncio.TaskGroup() as group:
            for _ in range(8):
                group.create_task(ask_again_and_again())
            await sockets.until(lambda: len(answers) > 16, 60)
            served.process.send_signal(signal.SIGHUP)
            (tmp_path / "settings.toml").write_text(f'disable-fixer = ["coercion"]\ndebug-port = {port}')
            await sockets.until(only_uncoerced, 60)
            enough.set()

        url = f"http://127.0.0.1:{port}/api/requests"
        await asyncio.to_thread(command.eventually, lambda: command.status_of(url) == 200)
        assert (await scrape(proxy)).total("reloads_total", outcome="applied") >= 1
        if workers == "2":  # those that replace them have the last good settings
            (tmp_path / "settings.toml").write_text("mistake")
            for child in psutil.Process(served.process.pid).children():
                os.kill(child.pid, signal.SIGKILL)
            await sockets.until(
                lambda: sum(line["event"] == "worker_died" for line in served.records()) == 3, 60
            )
            assert wire.fold((await proxy.chat(stream=True, tools=TOOLS)).data).calls == [["f", '{"n": "1"}']]

    assert answers[0].calls == [["f", '{"n": 1}']]
    assert {(answer.content, len(answer.calls)) for answer in answers} == {("word " * 5, 1)}


async def test_keys_profiles_and_the_log_level_change(tmp_path, engine):
    engine.says("<b>Hm.</b>Yes.")
    (tmp_path / "keys").write_text("old")
    (tmp_path / "acme.toml").write_text(ACME.format("a"))
    settings = 'api-key-file = "keys"\nprofile-file = "acme.toml"\nprofile = "acme"\n'
    async with serving(tmp_path, engine, settings + 'log-level = "error"') as (served, proxy):
        assert wire.fold((await proxy.chat({"x-api-key": "old"})).data).content == "<b>Hm.</b>Yes."
        assert served.records() == []
        (tmp_path / "keys").write_text("new")
        (tmp_path / "acme.toml").write_text(ACME.format("b"))
        (tmp_path / "settings.toml").write_text(settings)
        served.process.send_signal(signal.SIGHUP)

        async def is_split():
            reply = await proxy.chat({"x-api-key": "new"})
            return reply.status == 200 and wire.fold(reply.data).content == "Yes."

        await eventually(is_split)
        assert (await proxy.chat({"x-api-key": "old"})).status == 401
        assert "request" in [line["event"] for line in served.records()]


async def test_workers_rotate_keys_and_take_nothing_else_of_a_refused_file(tmp_path, engine):
    engine.says("Hm.</think>Yes.")
    flags = ("--profile", "kimi-k2.5", "--workers", "2")
    async with serving(tmp_path, engine, 'api-key = "old"', *flags) as (served, proxy):
        # Only the supervisor tries the file, so a worker would find no mistake.
        (tmp_path / "settings.toml").write_text('api-key = "new"\nobserve = true\ncapture-file = "no/file"')
        served.process.send_signal(signal.SIGHUP)

        async def is_revoked():
            return {(await proxy.chat({"x-api-key": "old"})).status for _ in range(16)} == {401}

        await eventually(is_revoked)
        assert wire.fold((await proxy.chat({"x-api-key": "new"})).data).content == "Yes."


async def test_a_certificate_is_rotated_also_while_the_settings_are_refused(tmp_path, engine):
    old, new, port = trustme.CA(), trustme.CA(), sockets.free_port()

    def issue(authority):
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "tls.pem")

    async def is_trusted(authority):
        authority.configure_trust(trust := ssl.create_default_context())
        with contextlib.suppress(aiohttp.ClientError):
            async with (
                aiohttp.ClientSession() as http,
                http.get(f"https://127.0.0.1:{port}/livez", ssl=trust) as reply,
            ):
                return reply.status == 200

    issue(old)
    flags = ["--upstream", engine.url, "--listen", f"127.0.0.1:{port}", "--tls-cert", tmp_path / "tls.pem"]
    (file := tmp_path / "settings.toml").touch()
    flags += ["--config", file]
    process = await asyncio.create_subprocess_exec(*command.TOKENMEND, "serve", *flags, cwd=command.ROOT)
    try:
        await eventually(lambda: is_trusted(old))
        issue(new)
        await eventually(lambda: is_trusted(new))
        assert not await is_trusted(old)
        file.write_text("mistake")
        issue(old)
        process.send_signal(signal.SIGHUP)
        await eventually(lambda: is_trusted(old))
    finally:
        process.kill()
        await process.wait()
