"""Replies as a strict client reads them: the order of events is checked, then the official SDK folds them."""

import json
from dataclasses import dataclass

import anthropic
import httpx2
import openai
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from proxy.apis.messages import MESSAGES
from proxy.apis.responses import RESPONSES
from tests.support import wire
from tests.support.offline import new_reply, relayed

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}, "size": {"type": "integer"}}}
GO = [{"role": "user", "content": "Go."}]


@dataclass
class Seen:
    blocks: list  # ("text" or "reasoning" or a tool's name, its text)
    end: str  # "stop", "length" or "failed"


def events_of(body):
    """The stream's documents. Each event is named after its type."""
    events = []
    for event in body.split(b"\n\n")[:-1]:
        if not event.startswith(b":"):
            name, data = event.split(b"\n")
            events.append(json.loads(data.removeprefix(b"data: ")))
            assert name == b"event: " + events[-1]["type"].encode()
    return events


def validated(response):
    """The SDK's model demands a count of reasoning tokens, which is left out when it is not known."""
    usage = response["usage"] and {"output_tokens_details": {"reasoning_tokens": 0}} | response["usage"]
    return Response.model_validate(response | {"usage": usage})


class _Canned:
    """An SDK client that is answered with `body`."""

    def __init__(self, sdk):
        self.body = b""
        http = httpx2.Client(transport=httpx2.MockTransport(self._answer))
        self.sdk = sdk(api_key="unused", base_url="http://127.0.0.1:1", http_client=http, max_retries=0)

    def _answer(self, request):
        return httpx2.Response(200, content=self.body, headers={"content-type": "text/event-stream"})


class _Api:
    def stream(self, pieces, *args, request=None, **options):
        return relayed(
            pieces, {**self.ask, "stream": True, **(request or {})}, *args, api=self.api, **options
        )

    def whole(self, completion, *args, request=None, **options):
        reply, _ = new_reply({**self.ask, **(request or {})}, *args, api=self.api, **options)
        return json.loads(reply.whole(json.dumps(completion).encode()))


class Messages(_Api):
    api, path = MESSAGES, "/v1/messages"

    def __init__(self):
        self.ask = {
            "model": "m",
            "max_tokens": 99,
            "messages": GO,
            "thinking": {"type": "adaptive"},
            "tools": [{"name": "write", "input_schema": SCHEMA}],
        }
        self._client = _Canned(anthropic.Anthropic)
        self._event = TypeAdapter(anthropic.types.RawMessageStreamEvent)

    def read(self, body):
        first, *events = events_of(body)
        assert first["type"] == "message_start"
        events = [event for event in events if event["type"] != "ping"]
        failed = events[-1]["type"] == "error"
        if not failed:
            assert [event["type"] for event in events[-2:]] == ["message_delta", "message_stop"]
        blocks, is_open = [], False
        for event in events[: -1 if failed else -2]:
            assert is_open == (event["type"] != "content_block_start")
            if not is_open:
                block = event["content_block"]
                blocks.append([block.get("name") or block["type"].replace("thinking", "reasoning"), ""])
            assert event["index"] == len(blocks) - 1
            delta = event.get("delta", {})
            blocks[-1][1] += delta.get("text") or delta.get("thinking") or delta.get("partial_json") or ""
            is_open = event["type"] != "content_block_stop"
        assert not is_open
        end = "failed" if failed else self._end(events[-2]["delta"])
        return Seen([tuple(block) for block in blocks], end)

    def accumulate(self, body):
        """The SDK's final message, or the error that it raises."""
        for event in events_of(body):
            if event["type"] not in ("ping", "error"):
                self._event.validate_python(event)
        self._client.body = body
        try:
            with self._client.sdk.messages.stream(model="m", max_tokens=1, messages=GO) as stream:
                return stream.get_final_message()
        except anthropic.APIStatusError as error:
            return error

    def read_whole(self, doc):
        anthropic.types.Message.model_validate(doc)
        blocks = [
            (block["name"], json.dumps(block["input"]))
            if block["type"] == "tool_use"
            else (block["type"].replace("thinking", "reasoning"), block[block["type"]])
            for block in doc["content"]
        ]
        return Seen(blocks, self._end(doc))

    @staticmethod
    def _end(doc):
        return {"end_turn": "stop", "tool_use": "stop", "max_tokens": "length"}[doc["stop_reason"]]


class Responses(_Api):
    api, path = RESPONSES, "/v1/responses"

    def __init__(self):
        tool = {"type": "function", "name": "write", "parameters": SCHEMA}
        self.ask = {"model": "m", "input": GO, "tools": [tool, {"type": "custom", "name": "patch"}]}
        self._client = _Canned(openai.OpenAI)
        self._event = TypeAdapter(ResponseStreamEvent)

    def read(self, body):
        events = events_of(body)
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        assert [event["type"] for event in events[:2]] == ["response.created", "response.in_progress"]
        items, opened, text = [], None, ""
        if events[-1]["type"] == "response.failed":
            assert events.pop(-2)["error"]["message"] == events[-1]["response"]["error"]["message"]
        for event in events[2:-1]:
            if event["type"] == "response.in_progress":
                continue
            assert event["output_index"] == len(items)
            assert (opened is None) == (event["type"] == "response.output_item.added")
            if opened is None:
                opened, text = event["item"]["id"], ""
            elif event["type"] == "response.output_item.done":
                item = event["item"]
                assert item["id"] == opened
                assert (
                    text == self._block(item)[1]
                    or item.get("input", "").startswith("{")
                    or item["status"] == "incomplete"
                )
                items.append(item)
                opened = None
            else:
                assert event["item_id"] == opened
                text += event.get("delta", "")
        response = events[-1]["response"]
        assert (opened, response["output"]) == (None, items)
        assert events[-1]["type"] == f"response.{response['status']}"
        return self._seen(response)

    def accumulate(self, body):
        """The last event, as the SDK gives it, or the error that it raises."""
        for event in events_of(body):
            self._event.validate_python(
                event | ({"response": validated(event["response"])} if "response" in event else {})
            )
        self._client.body = body
        try:
            with self._client.sdk.responses.stream(model="m", input="Go.") as stream:
                return list(stream)[-1]
        except openai.APIError as error:
            return error

    def read_whole(self, doc):
        validated(doc)
        return self._seen(doc)

    def _seen(self, response):
        end = {"completed": "stop", "incomplete": "length", "failed": "failed"}[response["status"]]
        return Seen([self._block(item) for item in response["output"]], end)

    @staticmethod
    def _block(item):
        if "name" in item:
            return item["name"], item.get("arguments", item.get("input"))
        return item["type"].replace("message", "text"), item["content"][0]["text"]


messages, responses = Messages(), Responses()


def call(index, arguments, name=None):
    """A delta with one fragment of a call that the engine parsed."""
    header = {"id": f"call_{index}", "type": "function"} if name else {}
    function = {"name": name, "arguments": arguments} if name else {"arguments": arguments}
    return {"tool_calls": [{"index": index, **header, "function": function}]}


def said(*deltas, finish="stop"):
    return wire.stream(*deltas, finish=finish, usage=True)
