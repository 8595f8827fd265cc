import pytest


@pytest.fixture
def inspected(start_proxy, logs):
    """Starts a Kimi proxy whose `inspector` is the page's URL."""

    async def start(**settings):
        proxy = await start_proxy(**{"debug_port": 0, "profile": "kimi-k2.5", **settings})
        proxy.inspector = [line["url"] for line in logs if line["event"] == "inspector_listening"][-1]
        return proxy

    return start
