"""A Chat request as every prompt format reads it. The rewrites have already checked the messages' types."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from proxy import jsonio
from proxy.errors import bad_field
from proxy.jsonio import JsonObject
from proxy.rewrites.fields import optional, required
from proxy.turn import Turn

# The key that holds each kind of part's text.
_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_OTHER_MEDIA = ("video_url", "video", "audio_url", "input_audio", "audio", "file", "image_embeds")


@dataclass(slots=True)
class Conversation:
    # Copies, whose `content` is a string or a list of text and image_url parts, and whose reasoning is
    # under both of its names.
    messages: list[JsonObject]
    tools: list[JsonObject]
    options: JsonObject  # chat_template_kwargs, and reasoning_effort
    response_format: JsonObject | None  # the caller's, if it asks for JSON
    turn: Turn
    opens_reply: bool  # add_generation_prompt
    continues: bool  # the last message is the start of the reply

    @property
    def callable_tools(self) -> list[JsonObject]:
        """For formats that cannot forbid a call: a model that sees no tools calls none."""
        return [] if self.turn.tool_choice == "none" else self.tools


def read_conversation(body: JsonObject, turn: Turn) -> Conversation:
    messages = [_read_message(message, index) for index, message in enumerate(body["messages"])]
    options = dict(optional(body, "chat_template_kwargs", dict) or {})
    for key in ("reasoning_effort", "documents"):
        if body.get(key) is not None:
            options.setdefault(key, body[key])
    last = messages[-1] if messages else {}
    continues = bool(optional(body, "continue_final_message", bool)) and last.get("role") == "assistant"
    if continues and last.get("tool_calls"):
        raise bad_field("continue_final_message", "cannot continue a message that has tool calls")
    return Conversation(
        messages=messages,
        tools=body.get("tools") or [],
        options=options,
        response_format=body.get("response_format") if turn.constraint == "json" else None,
        turn=turn,
        opens_reply=not continues and optional(body, "add_generation_prompt", bool) is not False,
        continues=continues,
    )


def image_parts(messages: list[JsonObject]) -> Iterator[tuple[str, str]]:
    """Each image's place in the request, and its URL. Raises ApiError for other media."""
    for index, message in enumerate(messages):
        if type(content := message.get("content")) is list:
            for position, part in enumerate(content):
                path = f"messages[{index}].content[{position}]"
                if (read := _read_part(part, path))["type"] == "image_url":
                    yield path, read["image_url"]["url"]


def texts_of(message: JsonObject) -> list[str]:
    content = message["content"]
    return [content] if type(content) is str else [part["text"] for part in content if part["type"] == "text"]


def arguments_text(call: JsonObject) -> str:
    arguments = call["function"].get("arguments")
    return arguments if isinstance(arguments, str) else jsonio.dumps_text(arguments or {})


def arguments_object(call: JsonObject) -> JsonObject:
    text = arguments_text(call)
    try:
        arguments = jsonio.loads_text(text) if text.strip() else {}
    except ValueError:
        arguments = None
    if not isinstance(arguments, dict):
        raise bad_field("messages", "holds a tool call whose `arguments` are not a JSON object")
    return arguments


def _read_message(original: JsonObject, index: int) -> JsonObject:
    # Templates test `is defined` and `in`, so a null must look like a field that was left out.
    message = {key: value for key, value in original.items() if value is not None}
    path = f"messages[{index}]."
    content = message.setdefault("content", "")
    if type(content) is list:
        message["content"] = [_read_part(part, f"{path}content[{at}]") for at, part in enumerate(content)]
    optional(message, "name", str, path)
    if message["role"] != "assistant":
        return message
    reasoning = optional(message, "reasoning_content", str, path) or message.get("reasoning")
    if reasoning and isinstance(reasoning, str):
        message["reasoning_content"] = message["reasoning"] = reasoning
    if calls := message.pop("tool_calls", None):
        for position, call in enumerate(calls):
            if not call.get("function"):
                raise bad_field(f"{path}tool_calls[{position}]", "must be a call to a function")
        message["tool_calls"] = calls
    return message


def _read_part(part: Any, path: str) -> JsonObject:
    if type(part) is str:
        return {"type": "text", "text": part}
    if type(part) is not dict:
        raise bad_field(path, "must be an object")
    kind = required(part, "type", str, f"{path}.")
    if kind in _TEXT_KEYS:
        return {"type": "text", "text": required(part, _TEXT_KEYS[kind], str, f"{path}.")}
    if kind == "image_url":
        image = part.get("image_url")
        url = image.get("url") if type(image) is dict else image
        if type(url) is not str:
            raise bad_field(f"{path}.image_url.url", "must be a string")
        return {"type": "image_url", "image_url": {"url": url}}
    what = f"a part of type {kind}" if kind in _OTHER_MEDIA else "neither text nor an image_url"
    raise bad_field(path, f"is {what}, which cannot be sent to an engine over gRPC")
