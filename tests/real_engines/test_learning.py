"""granite-4.0-350m under an alias, with no --model-dir: its template alone gives the profile."""

import contextlib
import http.client
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import openai
import pytest

from tests.command import eventually, serving

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "The current weather in a city.", "parameters": CITY}
TOOLS = [{"type": "function", "function": WEATHER}]


@contextlib.contextmanager
def with_its_model_hidden(engine_url):
    """An engine on this host reveals its folder. This relay refuses the routes that describe the model."""

    class Relay(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, reply = 404, b"{}"
            if not self.path.endswith("model_info"):
                with contextlib.closing(http.client.HTTPConnection(urlsplit(engine_url).netloc)) as engine:
                    engine.request(self.command, self.path, body, {"content-type": "application/json"})
                    response = engine.getresponse()
                    status, reply = response.status, response.read()
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(reply)))
            self.send_header("connection", "close")
            self.end_headers()
            self.wfile.write(reply)

        do_GET = do_POST = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("route", "source"),
    [(contextlib.nullcontext, "the chat template"), (with_its_model_hidden, "the engine's rendering")],
    ids=["folder", "engine"],
)
def test_an_aliased_model_completes_a_tool_loop(engine_url, tmp_path, route, source):
    with route(engine_url) as upstream, serving(tmp_path / "log", "--upstream", upstream) as served:
        (found,) = eventually(
            lambda: [line for line in served.records() if line["event"] == "engine_found"], 120
        )
        assert found["model"] == "assistant"
        assert (found["model_dir"] is None) == (route is with_its_model_hidden)
        assert f"reads back {source}" in found["why"]["profile"]
        assert not found["engine_parses_calls"]

        messages = [{"role": "user", "content": "What is the weather in Lisbon?"}]
        with openai.OpenAI(base_url=f"{served.url}/v1", api_key="unused", max_retries=0) as client:
            settings = {"model": "assistant", "tools": TOOLS, "temperature": 0, "max_tokens": 48}
            first = client.chat.completions.create(messages=messages, **settings).choices[0]
            (call,) = first.message.tool_calls
            assert (first.finish_reason, call.function.name) == ("tool_calls", "get_weather")
            assert json.loads(call.function.arguments) == {"city": "Lisbon"}

            result = {"role": "tool", "tool_call_id": call.id, "content": '{"celsius": 23, "sky": "clear"}'}
            messages += [first.message.model_dump(exclude_none=True), result]
            second = client.chat.completions.create(messages=messages, **settings).choices[0]
    assert (second.finish_reason, second.message.tool_calls) == ("stop", None)
    assert "23" in second.message.content
