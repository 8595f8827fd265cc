"""A Messages or Responses reply in Chat's shape.

The inspector reads what a client got through it, and observe mode what an engine's own route answered.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from proxy.apis.responses.tools import CALLS, function_name
from proxy.capture.answers import chunk, is_stream, json_object
from proxy.wire import engine_errors, jsonio, sse
from proxy.wire.jsonio import JsonObject


class AsChat(ABC):
    """Converts one reply. If `literal`, finish reasons and calls stay as the API spells them."""

    finishes: ClassVar[dict[str, str]]  # Chat's word for each early end

    def __init__(self, literal: bool) -> None:
        self._literal = literal
        self._splitter = sse.Splitter()
        self._calls = 0

    def feed(self, data: bytes) -> bytes:
        """The next bytes of a stream."""
        docs = [json_object(sse.payload(event) or b"") for event in self._splitter.feed(data)]
        return b"".join(each for doc in docs if doc for each in self._chunks(doc))

    def whole(self, body: bytes) -> bytes:
        doc = json_object(body)
        if doc is None or engine_errors.is_error(doc):
            return body
        message: JsonObject = {}
        for delta in self._deltas(doc):
            message |= {key: message[key] + part if key in message else part for key, part in delta.items()}
        choice = {"index": 0, "message": message, "finish_reason": self._finish(self._reason(doc))}
        return jsonio.dumps({"choices": [choice], "usage": self._usage(doc.get("usage") or {})})

    @abstractmethod
    def _chunks(self, event: JsonObject) -> Iterator[bytes]: ...

    @abstractmethod
    def _deltas(self, reply: JsonObject) -> Iterator[JsonObject]: ...

    @abstractmethod
    def _reason(self, reply: JsonObject) -> str | None: ...

    def _usage(self, usage: JsonObject) -> JsonObject:
        return {"prompt_tokens": usage.get("input_tokens"), "completion_tokens": usage.get("output_tokens")}

    def _finish(self, reason: str | None) -> str | None:
        if self._literal or reason is None:
            return reason
        return self.finishes.get(reason) or ("tool_calls" if self._calls else "stop")

    def _call(self, call_id: Any, name: Any, arguments: Any) -> JsonObject:
        self._calls += 1
        function = {"name": name, "arguments": arguments}
        call = {"index": self._calls - 1, "id": call_id, "type": "function", "function": function}
        return {"tool_calls": [call]}

    def _arguments(self, text: Any) -> JsonObject:
        return {"tool_calls": [{"index": self._calls - 1, "function": {"arguments": text}}]}

    def _last_chunk(self, reply: JsonObject, usage: JsonObject) -> bytes:
        return chunk({}, self._finish(self._reason(reply)), usage=self._usage(usage))


class _Messages(AsChat):
    finishes: ClassVar = {
        "max_tokens": "length",
        "model_context_window_exceeded": "length",
        "refusal": "content_filter",
    }
    _first_usage: JsonObject | None = None
    _opening_input: str | None = None  # of the open call; it stands unless a delta follows

    def _chunks(self, event: JsonObject) -> Iterator[bytes]:
        match event:
            case {"type": "message_start", "message": {"usage": dict(usage)}}:
                self._first_usage = usage
            case {"type": "content_block_start", "content_block": {"type": "tool_use"} as block}:
                self._opening_input = jsonio.dumps_text(block.get("input") or {})
                yield chunk(self._call(block.get("id"), block.get("name"), ""))
            case {"type": "content_block_delta", "delta": {"partial_json": str(text)}} if text:
                self._opening_input = None
                yield chunk(self._arguments(text))
            case {"type": "content_block_delta", "delta": dict(delta)}:
                yield from map(chunk, self._text(delta))
            case {"type": "content_block_stop"} if self._opening_input:
                yield chunk(self._arguments(self._opening_input))
                self._opening_input = None
            case {"type": "message_delta", "delta": dict(delta)}:
                yield self._last_chunk(delta, (self._first_usage or {}) | (event.get("usage") or {}))
            case {"type": "message_stop"}:
                yield sse.DONE
            case {"type": "error"}:
                yield sse.encode(jsonio.dumps(event))

    def _deltas(self, reply: JsonObject) -> Iterator[JsonObject]:
        for block in reply.get("content") or ():
            if block.get("type") == "tool_use":
                yield self._call(block.get("id"), block.get("name"), jsonio.dumps_text(block.get("input")))
            yield from self._text(block)

    def _text(self, block: JsonObject) -> Iterator[JsonObject]:
        for own, chats in (("thinking", "reasoning_content"), ("text", "content")):
            if block.get(own):
                yield {chats: block[own]}

    def _reason(self, reply: JsonObject) -> str | None:
        return reply.get("stop_reason")

    def _usage(self, usage: JsonObject) -> JsonObject:
        counts = [usage.get(f"{kind}input_tokens") or 0 for kind in ("", "cache_read_", "cache_creation_")]
        return super()._usage({**usage, "input_tokens": sum(counts)})


class _Responses(AsChat):
    finishes: ClassVar = {"max_output_tokens": "length", "content_filter": "content_filter"}

    def _chunks(self, event: JsonObject) -> Iterator[bytes]:
        match str(event.get("type")).removeprefix("response."):
            case "output_text.delta":
                yield chunk({"content": event["delta"]})
            case "reasoning_text.delta" | "reasoning_summary_text.delta":
                yield chunk({"reasoning_content": event["delta"]})
            case "function_call_arguments.delta":
                yield chunk(self._arguments(event["delta"]))
            case "output_item.added" if event["item"].get("type") == "function_call":
                yield from map(chunk, self._item_call(event["item"]))
            case "output_item.done" if event["item"].get("type") != "function_call":
                yield from map(chunk, self._item_call(event["item"]))
            case "failed" if not self._literal:
                yield sse.encode(jsonio.dumps({"error": event["response"].get("error") or "It failed."}))
            case "completed" | "incomplete" | "failed":
                yield self._last_chunk(event["response"], event["response"].get("usage") or {}) + sse.DONE

    def _deltas(self, reply: JsonObject) -> Iterator[JsonObject]:
        for item in reply.get("output") or ():
            key = "reasoning_content" if item.get("type") == "reasoning" else "content"
            for part in item.get("content") or item.get("summary") or ():
                yield {key: part.get("text") or ""}
            yield from self._item_call(item)

    def _item_call(self, item: JsonObject) -> Iterator[JsonObject]:
        kind, call_id = item.get("type"), item.get("call_id")
        if kind in CALLS:
            action = jsonio.dumps_text(item.get("action") or item.get("operation"))
            yield self._call(call_id, kind if self._literal else CALLS[kind], action)
        elif kind in ("function_call", "custom_tool_call"):
            arguments = item.get("arguments") or item.get("input") or ""
            if kind == "custom_tool_call" and not self._literal:
                arguments = jsonio.dumps_text({"input": arguments})
            yield self._call(call_id, item["name"] if self._literal else function_name(item, ""), arguments)

    def _reason(self, reply: JsonObject) -> str | None:
        return (reply.get("incomplete_details") or {}).get("reason") or reply.get("status")


CONVERTERS: dict[str, type[_Messages | _Responses]] = {"messages": _Messages, "responses": _Responses}


def as_chat(api: str, body: bytes, literal: bool) -> bytes:
    """A stream stays a stream. Raises ValueError if the reply is not in that API's shape."""
    if api not in CONVERTERS:
        return body
    converter = CONVERTERS[api](literal)
    try:
        return converter.feed(body) if is_stream(body) else converter.whole(body)
    except (KeyError, TypeError, AttributeError):
        raise ValueError(f"the reply is not in the shape of the {api} API") from None
