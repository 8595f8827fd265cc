"""Sends each scene to a scripted engine, directly and through the real proxy, and shows both replies."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import aiohttp
import orjson
from aiohttp import web

from proxy.capture.answers import BOLD, Answer, Columns, read_answers
from proxy.config import Config
from proxy.server.run import running

PROFILE = "kimi-k2.5"

_TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "tide_table",
            "parameters": {
                "type": "object",
                "properties": {"port": {"type": "string"}, "days": {"type": "integer"}},
            },
        },
    }
]

_INTRODUCTION = (
    "The engine here is scripted: it runs no model, and streams fixed, broken replies in Kimi K2.5's format."
    " The proxy is the real one. Each request goes to the engine twice: directly, then through the proxy."
)


@dataclass(frozen=True)
class Scene:
    title: str
    question: str
    deltas: list[dict[str, Any]]
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def request(self) -> dict[str, Any]:
        messages = [{"role": "user", "content": self.question}]
        return {"model": PROFILE, "messages": messages, "stream": True, **self.options}


def _tokens(text: str) -> list[dict[str, Any]]:
    """Small pieces, so that markers arrive cut, as they do from a real engine."""
    return [{"content": text[at : at + 3]} for at in range(0, len(text), 3)]


def _call(**function: str) -> dict[str, Any]:
    return {"tool_calls": [{"index": 0, "function": function}]}


SCENES = (
    Scene(
        "Reasoning and an end token leak into the answer",
        "When is high tide in Oban?",
        _tokens("The table says 14:05.</think>High tide is at 14:05.<|im_end|>"),
    ),
    Scene(
        "A tool call arrives as text, so the agent never runs it",
        "Get the tides for Oban.",
        _tokens(
            "I need the table.<|tool_calls_section_begin|><|tool_call_begin|>functions.tide_table:0"
            '<|tool_call_argument_begin|>{"port": "Oban"}<|tool_call_end|><|tool_calls_section_end|>'
        ),
        {"tools": _TOOLS},
    ),
    Scene(
        "A call has no id, the wrong argument types and the wrong finish",
        "Get two days of tides for port 372.",
        [_call(name="tide_table"), _call(arguments='{"port": 37'), _call(arguments='2, "days": "2"}')],
        {"tools": _TOOLS},
    ),
    Scene(
        "A JSON answer comes in a fence, with chatter after it",
        "Give high tide as JSON.",
        _tokens('```json\n{"high": "14:05"}\n```\nHope that helps!'),
        {"response_format": {"type": "json_object"}, "thinking": {"type": "disabled"}},
    ),
)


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


async def play(config: Config) -> list[tuple[Scene, Answer, Answer]]:
    """Each scene with its broken and its repaired reply. The config's upstream is replaced."""
    async with (
        scripted_engine(SCENES) as engine,
        running(replace(config, upstream=engine)) as proxy,
        aiohttp.ClientSession(raise_for_status=True) as client,
    ):
        return [
            (scene, await _ask(client, engine, scene), await _ask(client, proxy, scene)) for scene in SCENES
        ]


def render(played: list[tuple[Scene, Answer, Answer]], columns: Columns, command: str = "tokenmend") -> str:
    blocks = [f"{columns.paint(BOLD, 'tokenmend demo')}\n{columns.fill(_INTRODUCTION)}"]
    for number, (scene, broken, repaired) in enumerate(played, 1):
        title = columns.paint(BOLD, columns.fill(f"{number}. {scene.title}"))
        table = columns.compare(("SCRIPTED ENGINE", "THROUGH TOKENMEND"), broken, repaired)
        blocks.append(f"{title}\n{table}")
    # Never wrapped, so that it can be pasted.
    serve = f"{command} serve --upstream http://127.0.0.1:30000"
    return "\n\n".join([*blocks, f"In front of a real engine:\n  {serve}"])


async def _ask(client: aiohttp.ClientSession, base_url: str, scene: Scene) -> Answer:
    async with client.post(f"{base_url}/v1/chat/completions", json=scene.request) as response:
        return read_answers(await response.read())[0]
