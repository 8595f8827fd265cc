"""The requests that clients send, and the tokens that the engine answers with."""

import json
from itertools import cycle, islice
from typing import Any

Json = dict[str, Any]

MODEL = "moonshotai/Kimi-K2.5"
STEP_SECS = 0.025  # between two tokens of a stream
PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}

_PROSE = [" The", " test", " fails", " because", " the", " 缓存", " is", " stale", ",", " so", ".\n"]
_CODE = ["if", " size", " <", " limit", ":\\n", "   ", " return", " None", "\\n", "\\n"]
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
_TOOL_OUTPUT = "a line of some source file\n" * 145


def _repeat(tokens: list[str], count: int) -> list[str]:
    return list(islice(cycle(tokens), count))


def _unparsed_kimi(argument_tokens: int) -> list[str]:
    return [
        *_repeat(_PROSE, 70),
        "</think>",
        *_repeat(_PROSE, 20),
        *("<|tool_calls_section_begin|>", "<|tool_call_begin|>", "functions.write:0"),
        *("<|tool_call_argument_begin|>", '{"text": "', *_repeat(_CODE, argument_tokens), '"}'),
        *("<|tool_call_end|>", "<|tool_calls_section_end|>"),
    ]


SCRIPTS = {
    "short": ["ok"],
    "clean": _repeat(_PROSE, 150),
    "raw": _unparsed_kimi(51),
    "long": _repeat(_PROSE, 2000),
    "argument": _unparsed_kimi(2000),
    "argument_x10": _unparsed_kimi(20_000),
}


def request(script: str, number: int = 0, turns: int = 0) -> bytes:
    """The prompt names the script and the stream, for the engine. A turn of history is 4 kB."""
    messages: list[dict[str, Any]] = [{"role": "user", "content": f"play:{script}:{number}"}]
    for turn in range(turns):
        call = {"id": f"call_{turn}", "type": "function", "function": {"name": "write", "arguments": "{}"}}
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": f"call_{turn}", "content": _TOOL_OUTPUT})
    body: Json = {"model": MODEL, "stream": True, "messages": messages}
    if "</think>" in SCRIPTS[script]:
        body["tools"] = [tool("chat", "write", SCHEMA)]
    else:
        body["chat_template_kwargs"] = {"thinking": False}
    return post("chat", json.dumps(body))


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def tool(api: str, name: str, schema: Json, description: str = "", strict: bool = False) -> Json:
    named: Json = {"name": name, "description": description}
    if strict:
        named["strict"] = True
    if api == "messages":
        return named | {"input_schema": schema}
    named["parameters"] = schema
    return {"type": "function", "function": named} if api == "chat" else {"type": "function", **named}


def post(api: str, body: str) -> bytes:
    data = body.encode()
    head = f"POST {PATHS[api]} HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-type: application/json\r\n"
    return f"{head}content-length: {len(data)}\r\n\r\n".encode() + data
