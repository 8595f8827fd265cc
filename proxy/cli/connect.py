"""`tokenmend connect`"""

import argparse
import asyncio
import sys

import aiohttp

from proxy.capture.answers import json_object, printable
from proxy.cli.arguments import http_url, read_key
from proxy.config import KEY_VARIABLE
from proxy.engines.discovery import model_cards, text_of
from proxy.tools.connect import AGENTS, CLIENTS, Served
from proxy.wire.jsonio import JsonObject
from proxy.wire.operator_input import SettingsError, one_of

_TIMEOUT_SECS = 30
_SMALLEST_CONTEXT = 256


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s CLIENT URL [options]"
    parser.epilog = f"It prints shell commands, and changes no file. A key is read from {KEY_VARIABLE}."
    add = parser.add_argument
    add("client", metavar="CLIENT", help=f"One of {', '.join(CLIENTS)}.")
    add("url", metavar="URL", help="The base URL of a running proxy. A trailing /v1 is ignored.")
    add("--model", metavar="NAME", help="The model to use. Default: the first that is listed.")
    add("--context-tokens", type=int, metavar="N", help="The size of its context. Default: the engine's.")


def run(arguments: argparse.Namespace) -> int:
    try:
        client = one_of(arguments.client, CLIENTS)
    except ValueError as error:
        raise SettingsError(f"CLIENT: {error}") from None
    if arguments.context_tokens is not None and arguments.context_tokens < _SMALLEST_CONTEXT:
        raise SettingsError(f"--context-tokens: must be at least {_SMALLEST_CONTEXT}")
    url, key = http_url(arguments.url, "connect"), read_key(None)
    cards = asyncio.run(_models(url, key))
    model = arguments.model or next(iter(cards))
    if model not in cards:
        raise SettingsError(printable(f"--model: {model!r} is not served. Choose from {', '.join(cards)}"))
    # A proxy that only observes gives the engine's own entry.
    sizes = (
        arguments.context_tokens,
        cards[model].get("max_input_tokens"),
        cards[model].get("max_model_len"),
    )
    context = next((size for size in sizes if type(size) is int and size > 0), None)
    print("\n".join(CLIENTS[client](Served(url, model, context, needs_key=key is not None))))
    if context is None and client in AGENTS:
        advice = f"give --context-tokens, or {client} will not compact in time"
        print(f"note: the engine does not tell the size of its context; {advice}", file=sys.stderr)
    return 0


async def _models(url: str, key: str | None) -> dict[str, JsonObject]:
    headers = {"anthropic-version": "2023-06-01"} | ({"authorization": f"Bearer {key}"} if key else {})
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TIMEOUT_SECS)) as http,
            http.get(f"{url}/v1/models", headers=headers, allow_redirects=False) as response,
        ):
            status, listing = response.status, json_object(await response.read())
    except (aiohttp.ClientError, TimeoutError) as error:
        cause = str(error) or f"no answer in {_TIMEOUT_SECS} s"
        raise SettingsError(
            printable(f"cannot reach {url}: {cause}; is `tokenmend serve` running?")
        ) from None
    if status in (401, 403):
        raise SettingsError(f"{url} {'refuses the key' if key else 'wants a key'}; set {KEY_VARIABLE}")
    if status == 503:
        raise SettingsError(f"the engine behind {url} is down or still loading")
    cards = {
        name: card for card in model_cards(listing) if (name := text_of(card, "id")) and name.isprintable()
    }
    if not cards:
        raise SettingsError(f"{url}/v1/models names no model (HTTP {status})")
    return cards
