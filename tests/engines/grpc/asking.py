import json

import pytest

from tests.support import wire

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def only(*engines):
    return pytest.mark.parametrize("engine", engines, indirect=True, ids=lambda kind: kind.name)


async def ask(proxy, stream=False, **fields):
    """The body of a Chat reply that succeeded."""
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    response = await proxy.chat(**options, **fields)
    assert response.status == 200, response.data
    assert not any("error" in doc for doc in documents(response.data))
    return response.data


async def complete(proxy, **fields):
    async with proxy.post("/v1/completions", json={"model": "m", **fields}) as response:
        return response.status, documents(await response.read())


async def refusal(proxy, **fields):
    response = await proxy.chat(**fields)
    return response.status, json.loads(response.data)["error"]


async def status(proxy, path):
    async with proxy.get(path) as response:
        return response.status


def documents(body):
    return [json.loads(body)] if body.startswith(b"{") else wire.documents(body)


def choices(docs, index=0):
    return [choice for doc in docs for choice in doc["choices"] if choice["index"] == index]


def usage(body):
    return documents(body)[-1]["usage"]
