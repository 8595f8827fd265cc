"""The real command in front of the real SGLang that with_sglang.sh starts."""

import os
from pathlib import Path

import openai
import pytest

from tests.command import eventually, serving, status_of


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
def kimi_sidecar(tmp_path_factory, engine_url):
    yield from _sidecar(tmp_path_factory, "--upstream", engine_url, "--profile", "kimi-k2.5")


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
