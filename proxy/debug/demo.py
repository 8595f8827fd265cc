"""Sends each scene to a scripted engine, directly and through the real proxy, and shows both replies."""

from dataclasses import replace

import aiohttp

from proxy.capture.answers import Answer, read_answers
from proxy.capture.columns import BOLD, Columns
from proxy.config import Config
from proxy.debug.scenes import SCENES, Scene
from proxy.debug.scripted_engine import scripted_engine
from proxy.server.run import running

_INTRODUCTION = (
    "The engine here is scripted: it runs no model, and streams fixed, broken replies in Kimi K2.5's format."
    " The proxy is the real one. Each request goes to the engine twice: directly, then through the proxy."
)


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
