"""A Chat request as every prompt format reads it. The rewrites have already checked the messages' types."""

import binascii
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote_to_bytes

from proxy.request.turn import Turn
from proxy.wire import jsonio
from proxy.wire.errors import ApiError, bad_field
from proxy.wire.fields import optional, required
from proxy.wire.jsonio import JsonObject

_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_LONGEST_HEADER = 1024

# The key that holds each kind of part's text.
_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_OTHER_MEDIA = ("video_url", "video", "audio_url", "input_audio", "audio", "file", "image_embeds")


def is_data_url(url: str) -> bool:
    return url[:5].lower() == "data:"


def read_data_url(url: str, max_bytes: int) -> bytes:
    """Raises ApiError. The declared media type is ignored: clients often get it wrong."""
    comma = url.find(",", 0, _LONGEST_HEADER)
    if comma < 0 or not url.isascii():
        raise bad_image("An image's data: URL must look like data:image/png;base64,DATA.")
    payload = url[comma + 1 :]
    data = unquote_to_bytes(payload) if "%" in payload else payload.encode()
    if url[:comma].lower().endswith(";base64"):
        digits = data.translate(_URL_SAFE, b" \t\r\n").rstrip(b"=")
        check_size(len(digits) * 3 // 4, max_bytes)
        try:
            return binascii.a2b_base64(digits + b"=" * (-len(digits) % 4), strict_mode=True)
        except binascii.Error:
            raise bad_image("An image's data: URL is not valid base64.") from None
    check_size(len(data), max_bytes)
    return data


def check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise bad_image(f"An image has {size} bytes, and --max-image-bytes allows {max_bytes}.")


def bad_image(message: str) -> ApiError:
    return ApiError(400, message, param="messages", code="invalid_image")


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
    image_sizes: Sequence[tuple[int, int]] = ()  # width and height, in prompt order

    @property
    def reasons(self) -> bool:
        return self.turn.family.reasons(self.turn.thinking)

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
    answer_format = body.get("response_format")
    if answer_format and answer_format.get("type") == "structural_tag":
        answer_format = turn.answer_format
    return Conversation(
        messages=messages,
        tools=body.get("tools") or [],
        options=options,
        response_format=answer_format if turn.constraint == "json" else None,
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


def response_schema(response_format: JsonObject) -> Any:
    """None if any JSON will do."""
    if response_format.get("type") == "json_object":
        return None
    wrapper = optional(response_format, "json_schema", dict, "response_format.")
    return wrapper.get("schema", wrapper) if wrapper else response_format.get("schema")


def spaced_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def sorted_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: sorted_keys(value[key]) for key in sorted(value)}
    return [sorted_keys(item) for item in value] if isinstance(value, list) else value


def unknown_role() -> ApiError:
    return bad_field("messages", "may hold only the roles system, developer, user, assistant and tool")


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
