"""A stand-in for an engine: it runs no model, and streams each scene's fixed reply."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Any

import orjson
from aiohttp import web

from proxy.debug.scenes import Scene


@contextlib.asynccontextmanager
async def scripted_engine(scenes: Sequence[Scene]) -> AsyncIterator[str]:
    """Serves on loopback until the block ends, and yields the base URL."""
    by_question = {scene.question: scene for scene in scenes}

    async def chat(request: web.Request) -> web.StreamResponse:
        body = await request.json()
        scene = by_question[body["messages"][-1]["content"]]
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for delta in ({"role": "assistant"}, *scene.deltas):
            await response.write(_event(body["model"], delta, None))
        await response.write(_event(body["model"], {}, "stop") + b"data: [DONE]\n\n")
        return response

    async def health(_: web.Request) -> web.Response:
        return web.Response()

    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", chat), web.get("/health", health)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def _event(model: str, delta: dict[str, Any], finish_reason: str | None) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    chunk = {
        "id": "scripted",
        "object": "chat.completion.chunk",
        "created": 0,
        "model": model,
        "choices": [choice],
    }
    return b"data: " + orjson.dumps(chunk) + b"\n\n"
