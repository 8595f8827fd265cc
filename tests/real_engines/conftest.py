"""The real command in front of the real SGLang that with_sglang.sh starts."""

import json
import os
from pathlib import Path

import openai
import pytest

from tests.command import eventually, serving, status_of

# These reach the engine's HTTP server, or read what only that server logs.
_HTTP_FIXTURES = {"direct", "engine_log"}


def pytest_collection_modifyitems(config, items):
    """test_learning.py and test_histories.py need granite, and test_grpc.py runs over gRPC alone.

    Other tests run over both transports, unless they need HTTP. Only test_recovery.py takes either model.
    """
    over_grpc = os.environ.get("ENGINE_URL", "").startswith("grpc")
    on_granite = "granite" in os.environ.get("MODEL_DIR", "").rpartition("/")[2]

    def applies(item):
        needs_granite = item.path.name in ("test_learning.py", "test_histories.py")
        if item.path.name != "test_recovery.py" and needs_granite != on_granite:
            return False
        if item.path.name == "test_grpc.py":
            return over_grpc
        return not over_grpc or _HTTP_FIXTURES.isdisjoint(item.fixturenames)

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)


@pytest.fixture(scope="session")
def engine_url():
    if "ENGINE_URL" not in os.environ:
        pytest.exit("these tests need an engine: run `make test-engines`")
    return os.environ["ENGINE_URL"]


@pytest.fixture(scope="session")
def engine_log(engine_url):
    return Path(os.environ["ENGINE_LOG"])


def _sidecar(tmp_path_factory, *flags):
    with serving(tmp_path_factory.mktemp("sidecar") / "log", *flags) as served:
        eventually(lambda: status_of(f"{served.url}/health") == 200)
        yield served


@pytest.fixture(scope="session")
def sidecar(tmp_path_factory, engine_url):
    """Told nothing but where the engine is."""
    yield from _sidecar(tmp_path_factory, "--upstream", engine_url)


@pytest.fixture(scope="session")
def kimi_flags(tmp_path_factory, engine_url):
    """Over gRPC the prompt says whether reasoning is open, so the template must open it as Kimi's does."""
    if not engine_url.startswith("grpc"):
        return ("--profile", "kimi-k2.5")
    folder = Path(os.environ["MODEL_DIR"])
    config = json.loads((folder / "tokenizer_config.json").read_text())
    source = config.get("chat_template") or (folder / "chat_template.jinja").read_text()
    template = tmp_path_factory.mktemp("template") / "kimi.jinja"
    template.write_text(source + "{% if thinking is not false %}<think>{% endif %}")
    return ("--profile", "kimi-k2.5", "--chat-template", str(template))


@pytest.fixture(scope="session")
def kimi_sidecar(tmp_path_factory, engine_url, kimi_flags):
    yield from _sidecar(tmp_path_factory, "--upstream", engine_url, *kimi_flags)


@pytest.fixture(scope="session")
def qwen_sidecar(tmp_path_factory, engine_url):
    yield from _sidecar(tmp_path_factory, "--upstream", engine_url, "--profile", "qwen3-instruct")


def _client(url):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0) as client:
        yield client


@pytest.fixture
def direct(engine_url):
    yield from _client(engine_url)


@pytest.fixture
def client(sidecar):
    yield from _client(sidecar.url)


@pytest.fixture
def kimi(kimi_sidecar):
    yield from _client(kimi_sidecar.url)


@pytest.fixture
def qwen(qwen_sidecar):
    yield from _client(qwen_sidecar.url)
