"""Sends each scene to a scripted engine, directly and through the real proxy, and shows both replies."""

from dataclasses import dataclass, field, replace

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer

from proxy.capture.answers import BOLD, Answer, Columns, chunk, read_answers
from proxy.config import Config
from proxy.server.run import running
from proxy.wire import sse
from proxy.wire.jsonio import JsonObject

PROFILE = "kimi-k2.5"

_HEADER: JsonObject = {"id": "scripted", "object": "chat.completion.chunk", "created": 0, "model": PROFILE}
_SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}, "days": {"type": "integer"}}}
_TOOLS = [{"type": "function", "function": {"name": "tide_table", "parameters": _SCHEMA}}]

_INTRODUCTION = (
    "The engine here is scripted: it runs no model, and streams fixed, broken replies in Kimi K2.5's format."
    " The proxy is the real one. Each request goes to the engine twice: directly, then through the proxy."
)


@dataclass(frozen=True)
class Scene:
    title: str
    question: str
    deltas: list[JsonObject]
    options: JsonObject = field(default_factory=dict)

    @property
    def request(self) -> JsonObject:
        messages = [{"role": "user", "content": self.question}]
        return {"model": PROFILE, "messages": messages, "stream": True, **self.options}


def _tokens(text: str) -> list[JsonObject]:
    """Small pieces, so that markers arrive cut, as they do from a real engine."""
    return [{"content": text[at : at + 3]} for at in range(0, len(text), 3)]


def _call(**function: str) -> JsonObject:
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


def _scripted_engine() -> TestServer:
    by_question = {scene.question: scene for scene in SCENES}

    async def chat(request: web.Request) -> web.StreamResponse:
        scene = by_question[(await request.json())["messages"][-1]["content"]]
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for delta in ({"role": "assistant"}, *scene.deltas):
            await response.write(chunk(delta, **_HEADER))
        await response.write(chunk({}, "stop", **_HEADER) + sse.DONE)
        return response

    app = web.Application()
    app.router.add_post("/v1/chat/completions", chat)
    return TestServer(app)


async def play(config: Config) -> list[tuple[Scene, Answer, Answer]]:
    """Each scene with its broken and its repaired reply. The config's upstream is replaced."""
    async with (
        _scripted_engine() as server,
        running(replace(config, upstream=(engine := f"http://{server.host}:{server.port}"))) as proxy,
        aiohttp.ClientSession(raise_for_status=True) as client,
    ):
        return [
            (scene, await _ask(client, engine, scene), await _ask(client, proxy, scene)) for scene in SCENES
        ]


def render(played: list[tuple[Scene, Answer, Answer]], columns: Columns, command: str) -> str:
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
