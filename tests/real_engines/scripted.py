"""The proxy in front of the vLLM that with_vllm.sh starts, whose model writes what a test tells it to."""

import contextlib
import json
import os
from pathlib import Path

import openai

from tests.command import eventually, serving, status_of
from tests.real_engines.asking import ask

OVER_GRPC = os.environ.get("ENGINE_URL", "").startswith("grpc")
HAS_PARSERS = "-parser" in os.environ.get("VLLM_ARGS", "")

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
# What pydantic writes for `set[str]` and `Path`, and what some clients write for no required keys.
AWKWARD = CITY | {
    "properties": CITY["properties"]
    | {
        "tags": {"type": "array", "items": {"type": "string"}, "uniqueItems": True},
        "file": {"type": "string", "format": "path"},
        "more": {"type": "object", "required": None},
    }
}
OBAN = {"city": "Oban"}
NAMED = {"type": "function", "function": {"name": "weather"}}


def tools(schema=CITY, **more):
    return [
        {"type": "function", "function": {"name": name, "parameters": schema, **more}}
        for name in ("weather", "tides")
    ]


def answering(schema=CITY):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def calls_of(message):
    return [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or ()]


def script(*texts):
    """One text for each request that the engine gets next."""
    Path(os.environ["ENGINE_SAYS"]).write_text(json.dumps(texts))
    Path(os.environ["ENGINE_HEARD"]).write_text("")


def heard():
    """The requests since the last `script`."""
    return [json.loads(line) for line in Path(os.environ["ENGINE_HEARD"]).read_text().splitlines()]


class Sidecar:
    def __init__(self, served, client, model, fields):
        self.served, self.client, self._model, self._fields = served, client, model, fields

    def ask(self, *texts, stream=False, **fields):
        """The reply's message, when the model writes these texts, one for each attempt."""
        script(*texts)
        known = {key: fields.pop(key) for key in ("messages", "max_tokens") if key in fields}
        options = {"max_tokens": 150, **known, "extra_body": self._fields | fields}
        return ask(self.client, stream, model=self._model, **options).choices[0].message


@contextlib.contextmanager
def sidecar(folder, model, *flags, probes=(), fields=None):
    """`probes` are the model's texts during discovery, and `fields` go into each request."""
    script(*probes)
    with serving(folder / "log", "--upstream", os.environ["ENGINE_URL"], *flags) as served:
        eventually(lambda: any(line["event"] == "engine_found" for line in served.records()), 120)
        eventually(lambda: status_of(f"{served.url}/health") == 200)
        with openai.OpenAI(base_url=f"{served.url}/v1", api_key="unused", max_retries=0) as client:
            yield Sidecar(served, client, model, fields or {})
