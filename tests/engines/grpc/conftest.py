"""Here `engine` is each gRPC engine in turn, and `start_proxy` leaves all but the profile to discovery."""

import pytest

from tests.engines.grpc.model import THINKING_TEMPLATE, write_model
from tests.engines.grpc.servers import ENGINES


@pytest.fixture(scope="session")
def model_dir(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def thinking_model_dir(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"), THINKING_TEMPLATE)


@pytest.fixture(params=ENGINES, ids=lambda kind: kind.name)
async def engine(request, model_dir):
    engine = request.param(model_dir)
    await engine.start()
    yield engine
    await engine.stop()


@pytest.fixture
def start_proxy(start_proxy, model_dir):
    def start(**settings):
        return start_proxy(**{"engine": "auto", "engine_parsers": "auto", "model_dir": model_dir, **settings})

    return start


@pytest.fixture
async def kimi(start_proxy, thinking_model_dir):
    """With no second tries, so that the engine is asked once whatever it says."""
    return await start_proxy(profile="kimi-k2.5", model_dir=thinking_model_dir, recover=())
