"""Sends each scene to a scripted engine, directly and through the real proxy, and shows both replies."""

import textwrap
from dataclasses import replace
from typing import NamedTuple

import aiohttp
import orjson

from proxy.config import Config
from proxy.debug.columns import BOLD, Columns
from proxy.debug.scenes import SCENES, Scene
from proxy.debug.scripted_engine import scripted_engine
from proxy.server.run import running

_INTRODUCTION = (
    "The engine here is scripted: it runs no model, and streams fixed, broken replies in Kimi K2.5's format."
    " The proxy is the real one. Each request goes to the engine twice: directly, then through the proxy."
)
_NEXT_STEP = "In front of a real engine: tokenmend serve --upstream http://127.0.0.1:30000"


class Reply(NamedTuple):
    """A streamed reply, as a client puts it together."""

    reasoning: str = ""
    content: str = ""
    tool: str = ""
    id: str = ""
    arguments: str = ""
    finish: str = ""


async def play(config: Config) -> list[tuple[Scene, Reply, Reply]]:
    """Each scene with its broken and its repaired reply. The config's upstream is replaced."""
    async with (
        scripted_engine(SCENES) as engine,
        running(replace(config, upstream=engine)) as proxy,
        aiohttp.ClientSession(raise_for_status=True) as client,
    ):
        return [
            (scene, await _ask(client, engine, scene), await _ask(client, proxy, scene)) for scene in SCENES
        ]


def render(played: list[tuple[Scene, Reply, Reply]], columns: Columns) -> str:
    blocks = [f"{columns.paint(BOLD, 'tokenmend demo')}\n{textwrap.fill(_INTRODUCTION, columns.width)}"]
    for number, (scene, broken, repaired) in enumerate(played, 1):
        title = columns.paint(BOLD, textwrap.fill(f"{number}. {scene.title}", columns.width))
        table = columns.compare(
            ("SCRIPTED ENGINE", "THROUGH TOKENMEND"), broken._asdict(), repaired._asdict()
        )
        blocks.append(f"{title}\n{table}")
    return "\n\n".join([*blocks, textwrap.fill(_NEXT_STEP, columns.width)])


async def _ask(client: aiohttp.ClientSession, base_url: str, scene: Scene) -> Reply:
    async with client.post(f"{base_url}/v1/chat/completions", json=scene.request) as response:
        parts = [part async for line in response.content for part in _parts(line)]
    return Reply(*("".join(filter(None, pieces)) for pieces in zip(*parts, strict=True)))


def _parts(line: bytes) -> list[Reply]:
    """What one line of the stream adds. No scene has more than one call."""
    if not line.startswith(b"data: {"):
        return []
    parts = []
    for choice in orjson.loads(line.removeprefix(b"data: "))["choices"]:
        delta = choice["delta"]
        parts.append(
            Reply(delta.get("reasoning_content"), delta.get("content"), finish=choice.get("finish_reason"))
        )
        for call in delta.get("tool_calls") or ():
            function = call["function"]
            parts.append(
                Reply(tool=function.get("name"), id=call.get("id"), arguments=function.get("arguments"))
            )
    return parts
