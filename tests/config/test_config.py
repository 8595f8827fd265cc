import dataclasses
import re
from pathlib import Path

import pytest

from docs.generate import settings_page
from proxy.cli.arguments import Parser, add_flags, sources_of
from proxy.config import SETTINGS, Config
from proxy.wire.operator_input import SettingsError

URL = "http://127.0.0.1:30000"


@pytest.fixture
def read(monkeypatch, tmp_path):
    def read(*argv, env=None, file=None, upstream=URL):
        env = {**({"TOKENMEND_UPSTREAM": upstream} if upstream else {}), **(env or {})}
        if file is not None:
            (tmp_path / "settings.toml").write_bytes(file if isinstance(file, bytes) else file.encode())
            argv += ("--config", str(tmp_path / "settings.toml"))
        parser = Parser("tokenmend serve", "")
        add_flags(parser)
        with monkeypatch.context() as patch:
            patch.setattr("os.environ", env)
            return sources_of(parser.read(argv)).config()

    return read


def test_only_the_upstream_is_needed(read):
    assert read() == Config(upstream=URL)
    with pytest.raises(SettingsError, match="--upstream URL is required"):
        read(upstream=None)


def test_flags_beat_the_environment_which_beats_the_file(read):
    config = read(
        "--worker-id=1",
        env={"TOKENMEND_WORKER_ID": "2", "TOKENMEND_ENGINE": "vllm"},
        file='worker-id = 3\nengine = "sglang"\nlog_level = "debug"',
    )
    assert (config.worker_id, config.engine, config.log_level) == (1, "vllm", "debug")


def test_a_switch_turns_off_as_well_as_on(read):
    on = {"TOKENMEND_ENABLE_MESSAGE_HASH": "Yes"}
    assert read(env=on).enable_message_hash is True
    assert read("--enable-message-hash").enable_message_hash is True
    assert read(file="enable_message_hash = true").enable_message_hash is True
    assert read("--no-enable-message-hash", env=on).enable_message_hash is False


def test_lists(read):
    assert read("--forward-route", "/a, b/", "--forward-route=/c,/a").forward_route == ("/a", "/b", "/c")
    assert read(file='forward-route = ["/a", "/b"]').forward_route == ("/a", "/b")
    assert read(env={"TOKENMEND_FORWARD_ROUTE": "/a,/b"}, file='forward-route = "/c"').forward_route == (
        "/a",
        "/b",
    )
    assert read("--forward-route=", file='forward-route = "/c"').forward_route == ()


def test_every_default_reads_back_as_itself():
    shown = [setting for setting in SETTINGS.values() if setting.shown_default]
    assert [setting.parse([setting.shown_default]) for setting in shown] == [
        setting.default for setting in shown
    ]


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("upstream", "http://engine:30000/", "http://engine:30000"),
        ("upstream", "https://engine/v1/", "https://engine"),
        ("upstream", "HTTP://[::1]:1/v1/chat/completions", "http://[::1]:1"),
        ("upstream", "http://v1/", "http://v1"),
        ("upstream", "http://gateway/kimi/v1\n", "http://gateway/kimi"),
        ("listen", "9000", "127.0.0.1:9000"),
        ("listen", ":9000", "0.0.0.0:9000"),
        ("listen", "[::1]:0", "[::1]:0"),
        ("engine", "SGLang", "sglang"),
        ("engine_parsers", "false", "off"),
        ("max_held_chars", "4e+06", 4_000_000),
        ("worker_id", str(2**64 - 1), 2**64 - 1),
        ("worker_id", "", None),
        ("health_generate_timeout_secs", "0.5", 0.5),
    ],
)
def test_spellings(read, name, text, value):
    assert getattr(read(env={f"TOKENMEND_{name.upper()}": text}), name) == value


def test_listen_address(read):
    assert read("--listen", "[::1]:81").listen_address == ("::1", 81)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--upstream=engine:30000", "no scheme; did you mean http://engine:30000?"),
        ("--upstream=ftp://engine", "ftp:// is not supported"),
        ("--upstream=http://engine:port", "invalid host or port"),
        ("--upstream=http://", "needs a host"),
        ("--upstream=", "--upstream: needs a value"),
        ("--upstream", "--upstream: expected one argument"),
        ("--listen=0.0.0.0", "is not HOST:PORT"),
        ("--listen=localhost:70000", "is not HOST:PORT"),
        ("--forward-route=http://engine/flush_cache", "is not the path of one route"),
        ("--forward-route=/update_*", "is not the path of one route"),
        ("--engine=sglnag", "did you mean sglang?"),
        ("--engine=x", "Choose from auto, sglang, trtllm, vllm, generic"),
        ("--worker-id=-1", "must be at least 0"),
        ("--worker-id=1.5", "is not a whole number"),
        ("--debug-port=65536", "must be at most 65535"),
        ("--health-generate-timeout-secs=nan", "is not a number"),
        ("--model_dir=/m", "unknown flag --model_dir; did you mean --model-dir?"),
        ("--health=3", "did you mean --health-generate-timeout-secs?"),
        ("--config=/no/such.toml", "cannot read /no/such.toml: No such file"),
    ],
)
def test_a_bad_flag_is_explained(read, argument, message):
    with pytest.raises(SettingsError, match=re.escape(message)):
        read(argument)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"TOKENMEND_PROFIL": "generic"}, "TOKENMEND_PROFIL; did you mean TOKENMEND_PROFILE?"),
        ({"TOKENMEND_ENABLE_MESSAGE_HASH": "maybe"}, "TOKENMEND_ENABLE_MESSAGE_HASH: must be true or false"),
    ],
)
def test_a_bad_variable_is_explained(read, env, message):
    with pytest.raises(SettingsError, match=re.escape(message)):
        read(env=env)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ('profle = "generic"', "unknown setting 'profle'; did you mean profile?"),
        ("version = 2\nlater = 1", "format version 2"),
        ('version = "2"', "format version 2"),
        ('version = "one"', "write version = 1"),
        ("\nengine = sglang", "line 2"),
        ('[serve]\nengine = "vllm"', "not in a table such as [serve]"),
        ("worker-id = 1\nworker_id = 2", "are the same setting"),
        ("worker-id = [1]", "takes one value"),
        ("worker-id = true", "is not a whole number"),
        ("profile = true", "takes text"),
        (b"# caf\xe9\n", "save it as UTF-8"),
    ],
)
def test_a_bad_file_is_explained(read, file, message):
    with pytest.raises(SettingsError, match=rf"settings\.toml.*{re.escape(message)}"):
        read(file=file)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_editors_save_them(read, encoding, newline):
    text = f'version = 1{newline}model-dir = "/modèles"{newline}'
    assert read(file=text.encode(encoding)).model_dir == Path("/modèles")


def test_paths_in_the_file_start_at_its_folder(read, tmp_path):
    (tmp_path / "a").write_text('name = "acme"')
    config = read(file='model-dir = "model"\nprofile-file = ["a"]\ntls-key = "/b"')
    assert (config.model_dir, config.profile_file) == (tmp_path / "model", (tmp_path / "a",))
    assert config.tls_key == Path("/b")
    assert read(env={"TOKENMEND_CONFIG": str(tmp_path / "settings.toml")}) == config
    assert read("--model-dir", "model").model_dir == Path("model")


@pytest.mark.parametrize("service", ["TOKENMEND", "TOKENMEND_METRICS", "TOKENMEND_KIMI_K2"])
def test_kubernetes_service_links_are_not_settings(read, service):
    links = {
        "SERVICE_HOST": "192.0.2.1",
        "SERVICE_PORT": "8000",
        "SERVICE_PORT_HTTP_API": "8000",
        "PORT": "tcp://192.0.2.1:8000",
        "PORT_8000_TCP": "tcp://192.0.2.1:8000",
        "PORT_8000_TCP_ADDR": "192.0.2.1",
        "PORT_8000_TCP_PORT": "8000",
        "PORT_53_UDP_PROTO": "udp",
    }
    assert read(env={f"{service}_{name}": value for name, value in links.items()}) == read()


def test_a_setting_named_like_a_service_link_still_works(read):
    assert read(env={"TOKENMEND_DEBUG_PORT": "9090"}).debug_port == 9090


def test_secrets_are_hidden(read):
    config = read("--api-key=31337", "--model-dir=/m", "--forward-route=/a")
    shown = config.effective_settings()
    assert config.api_key == ("31337",)
    assert (shown["api_key"], shown["model_dir"], shown["forward_route"]) == ("<hidden>", "/m", ["/a"])
    assert "31337" not in repr(config)


@pytest.mark.parametrize(
    "argument", ["--api-key=s3cret", "--api-ky=s3cret", "s3cret", "--upstream=me:s3cret@engine"]
)
def test_errors_quote_no_secret(read, argument, monkeypatch):
    monkeypatch.setitem(SETTINGS, "api_key", dataclasses.replace(SETTINGS["api_key"], check=int))
    with pytest.raises(SettingsError) as caught:
        read(argument)
    assert "s3cret" not in str(caught.value)


def test_the_manuals_example_loads(read):
    example = re.search(r"```toml\n(.*?)```", settings_page(), re.DOTALL)[1]
    assert read(file=example, upstream=None).forward_route == ("/flush_cache",)
