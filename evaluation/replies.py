"""A streamed Chat Completions reply as a client reads it. It shares no code with the proxy that it judges."""

import json
from dataclasses import dataclass, field
from typing import Any

from jsonschema import Draft202012Validator


@dataclass
class Call:
    name: str = ""
    arguments: str = ""

    @property
    def parsed(self) -> dict[str, Any] | None:
        try:
            value = json.loads(self.arguments)
        except ValueError:
            return None
        return value if isinstance(value, dict) else None

    def is_valid(self, tools: list[Any]) -> bool:
        schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
        if self.name not in schemas or self.parsed is None:
            return False
        return bool(Draft202012Validator(schemas[self.name]).is_valid(self.parsed))


@dataclass
class Reply:
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    finish: str | None = None  # None when the request failed
    tokens: int = 0

    @property
    def finished_calls(self) -> list[Call]:
        """All but a last call that the token limit cut."""
        is_cut = self.finish == "length" and self.calls and self.calls[-1].parsed is None
        return self.calls[:-1] if is_cut else self.calls


def read_stream(stream: str) -> Reply:
    reply = Reply()
    calls: dict[int, Call] = {}
    for line in stream.split("\n"):
        data = line.removeprefix("data:").strip()
        if not line.startswith("data:") or data == "[DONE]":
            continue
        event = json.loads(data)
        if "error" in event:
            return Reply()
        reply.tokens = (event.get("usage") or {}).get("completion_tokens", reply.tokens)
        for choice in event.get("choices") or ():
            reply.finish = choice.get("finish_reason") or reply.finish
            delta = choice.get("delta") or {}
            reply.text += delta.get("content") or ""
            for piece in delta.get("tool_calls") or ():
                call = calls.setdefault(piece["index"], Call())
                call.name += piece["function"].get("name") or ""
                call.arguments += piece["function"].get("arguments") or ""
    reply.calls = list(calls.values())
    return reply
