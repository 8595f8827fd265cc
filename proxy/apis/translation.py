"""Builds the Chat request that stands for another API's request."""

from collections.abc import Callable, Iterator, Set
from typing import Any

from proxy.catalog.target import Target
from proxy.request.options import Options
from proxy.rewrites import Prepared, prepare_chat
from proxy.wire.errors import ApiError, bad_field
from proxy.wire.fields import optional, required, wrong_type
from proxy.wire.jsonio import JsonObject

Content = list[JsonObject]  # Chat's text and image_url parts

# They would change the shape of the engine's reply.
_NEVER_PASSED = frozenset({"n", "stream_options", "messages", "max_completion_tokens"})
_LONGEST_NAME = 64


class Translation:
    """Each message depends only on those before it, so the engine's prefix cache survives."""

    def __init__(self, body: JsonObject, own_fields: Set[str]) -> None:
        """Fields other than the API's `own_fields` pass, as `request_id` and an engine's options must."""
        self.chat = {key: body[key] for key in body if key not in own_fields and key not in _NEVER_PASSED}
        self.messages: list[JsonObject] = []
        self.tools: list[JsonObject] = []
        self._left_out: list[str] = []
        self._result_images: Content = []
        self._turns: list[JsonObject] = []  # the assistant's messages; their texts are lists until `prepare`
        self._assistant_spoke_last = False
        optional(body, "model", str)

    def leave_out(self, name: str) -> None:
        """Notes, for the log, something that no engine can take."""
        self._left_out.append(name[:_LONGEST_NAME])

    def instruct(self, content: Content) -> None:
        """Many templates refuse or move a system message that does not lead, so a later one is the user's."""
        if content:
            leads = not self.messages or self.messages[-1]["role"] == "system"
            self._add({"role": "system" if leads else "user", "content": _joined(content)})

    def user_says(self, content: Content) -> None:
        content, self._result_images = self._result_images + content, []
        self._add({"role": "user", "content": _joined(content)})

    def assistant_says(self, text: str) -> None:
        pieces = self._assistant()["content"]
        if text:
            pieces.append("\n\n" + text if self._assistant_spoke_last else text)
            self._assistant_spoke_last = True

    def assistant_reasons(self, text: str) -> None:
        if text:
            self._assistant().setdefault("reasoning_content", []).append(text)
            self._assistant_spoke_last = False

    def assistant_calls(self, call_id: str, name: str, arguments: str) -> None:
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        self._assistant().setdefault("tool_calls", []).append(call)
        self._assistant_spoke_last = False

    def tool_returns(self, call_id: str, content: Content) -> None:
        """Tool messages hold only text, so images follow in a user message, after the turn's last result."""
        texts = [part for part in content if part["type"] == "text"]
        self._result_images += [part for part in content if part["type"] != "text"]
        self.messages.append({"role": "tool", "tool_call_id": call_id, "content": _joined(texts)})

    def offer(
        self, name: str, description: str | None, schema: JsonObject | None, strict: bool | None
    ) -> None:
        function: JsonObject = {"name": name}
        if description is not None:
            function["description"] = description
        function["parameters"] = {"type": "object", "properties": {}} if schema is None else schema
        if strict:
            function["strict"] = True
        self.tools.append({"type": "function", "function": function})

    def choose(self, mode: str, name: str | None = None) -> None:
        """`mode` is "auto", "none" or "required"; `name` narrows the last to one tool."""
        if name is not None:
            if all(tool["function"]["name"] != name for tool in self.tools):
                raise bad_field("tool_choice.name", "must name one of `tools`, and not a hosted one")
            self.chat["tool_choice"] = {"type": "function", "function": {"name": name}}
        elif self.tools:
            self.chat["tool_choice"] = mode
        elif mode == "required":
            raise bad_field("tool_choice", "demands a call, but `tools` has none that this server can offer")

    def constrain(self, output_format: JsonObject, parent: str) -> None:
        kind = required(output_format, "type", str, parent)
        if kind == "json_schema":
            schema: JsonObject = {"name": "answer", "schema": required(output_format, "schema", dict, parent)}
            for key, expected in (("name", str), ("description", str), ("strict", bool)):
                if (value := optional(output_format, key, expected, parent)) is not None:
                    schema[key] = value
            self.chat["response_format"] = {"type": kind, "json_schema": schema}
        elif kind == "json_object":
            self.chat["response_format"] = {"type": kind}
        elif kind != "text":
            raise bad_field(f"{parent}type", 'must be "json_schema", "json_object" or "text"')

    def limit(self, count: int | None, param: str) -> None:
        if count is not None:
            if count < 1:
                raise bad_field(param, "must be at least 1")
            self.chat["max_tokens"] = count

    def prepare(
        self, fill: Callable[[], None], target: Target, config: Options, header_id: str | None
    ) -> Prepared:
        """Runs `fill`, which reads the request into this translation, and then Chat's own rewrites."""
        try:
            fill()
        except RecursionError:
            raise ApiError(400, "The request is nested too deeply.", code="invalid_value") from None
        if self._result_images:
            self.user_says([])
        for turn in self._turns:
            turn |= {key: "".join(turn[key]) for key in ("content", "reasoning_content") if key in turn}
        chat = self.chat
        chat["messages"] = self.messages
        if self.tools:
            chat["tools"] = self.tools
        if chat.get("stream"):
            chat["stream_options"] = {"include_usage": True}
        if chat.get("model") is None and target.model:
            chat["model"] = target.model
        prepared = prepare_chat(chat, target, config, header_id)
        prepared.dropped = list(dict.fromkeys(self._left_out + prepared.dropped))
        return prepared

    def _assistant(self) -> JsonObject:
        """Blocks and items in a row are one turn: its results must follow the message that has the calls."""
        if not self.messages or self.messages[-1]["role"] != "assistant":
            self._turns.append({"role": "assistant", "content": []})
            self._add(self._turns[-1])
            self._assistant_spoke_last = False
        return self.messages[-1]

    def _add(self, message: JsonObject) -> None:
        if self._result_images:
            self.user_says([])
        self.messages.append(message)


def objects(values: list[Any], param: str) -> Iterator[tuple[JsonObject, str]]:
    """Each entry, with its path as `optional` and `required` take it."""
    for index, value in enumerate(values):
        if type(value) is not dict:
            raise wrong_type(f"{param}[{index}]", dict)
        yield value, f"{param}[{index}]."


def blocks_of(value: Any, param: str) -> Iterator[tuple[JsonObject, str]]:
    """The same for content, where a string is short for one text block."""
    if type(value) is str:
        return iter([({"type": "text", "text": value}, f"{param}.")])
    if type(value) is not list:
        raise bad_field(param, "must be a string or an array")
    return objects(value, param)


def text_part(text: str) -> JsonObject:
    return {"type": "text", "text": text}


def image_part(url: str, detail: str | None = None) -> JsonObject:
    return {"type": "image_url", "image_url": {"url": url, "detail": detail} if detail else {"url": url}}


def _joined(content: Content) -> str | Content:
    """Text alone becomes a string, which every template takes and no engine joins in its own way."""
    if all(part["type"] == "text" for part in content):
        return "\n\n".join([part["text"] for part in content if part["text"]])
    return content
