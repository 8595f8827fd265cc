"""Builds the Chat request that stands for another API's request."""

from collections.abc import Callable, Set
from typing import Any

from proxy.catalog.target import Target
from proxy.request.changes import Changes
from proxy.request.options import Options
from proxy.rewrites import media, prepare_chat, too_deep
from proxy.rewrites.draft import Draft
from proxy.rewrites.tool_forms import only_hosted_tools
from proxy.wire.errors import ApiError, bad_field
from proxy.wire.fields import optional, required
from proxy.wire.jsonio import JsonObject

Content = list[JsonObject]  # Chat's text and image_url parts, and those of `unreadable` and `unknown`

# They would change the shape of the engine's reply.
_NEVER_PASSED = frozenset({"n", "stream_options", "messages", "max_completion_tokens"})
_LONGEST_NAME = 64


class Translation:
    """Each message depends only on those before it, so the engine's prefix cache survives."""

    def __init__(self, body: JsonObject, own_fields: Set[str], logged_fields: tuple[str, ...]) -> None:
        """Fields other than the API's `own_fields` pass, as `request_id` and an engine's options must."""
        self.chat = {key: body[key] for key in body if key not in own_fields and key not in _NEVER_PASSED}
        self.messages: list[JsonObject] = []
        self.tools: dict[str, JsonObject] = {}  # by name
        self._left_out = [key for key in logged_fields if body.get(key)]
        self.withdrawn: set[str] = set()  # tools that the history took away again
        self._has_hosted_tools = False
        self._takes_images = True
        self._waiting: Content = []  # reports, until the turn's last result is in
        self._reports: list[JsonObject] = []  # the messages that they have become
        self._unread: tuple[int, ApiError] | None = None  # the last user message, if it lost a part
        # Each message and key whose text came in several pieces. It is a list of them until `prepare`.
        self._unjoined: list[tuple[JsonObject, str]] = []
        # The assistant's blocks and items in a row are one turn, since results must follow their calls.
        self._turn: JsonObject | None = None
        self._assistant_spoke_last = False
        optional(body, "model", str)

    def leave_out(self, name: str) -> None:
        """Notes, for the log, something that no engine can take."""
        self._left_out.append(name[:_LONGEST_NAME])

    def leave_out_hosted(self, name: str) -> None:
        self._has_hosted_tools = True
        self.leave_out(name)

    def instruct(self, content: Content) -> None:
        if content := self._readable(content):
            self._flush()
            self._add("system", content)

    def user_says(self, content: Content) -> None:
        readable = self._readable(content)
        self._unread = None
        if readable is not content and (lost := next(filter(self._is_lost, content), None)):
            self._unread = len(self.messages), _refusal(lost)
        self._add("user", self._waiting + readable)
        self._waiting = []

    def reports(self, content: Content) -> None:
        """Words from neither the user nor the model, such as a summary. They wait for open calls' results."""
        if content := self._readable(content):
            self._waiting += content
            last = self.messages[-1] if self.messages else {}
            if "tool_calls" not in last and last.get("role") != "tool":
                self._flush()

    def text_of(self, content: Content) -> str:
        """For a place that holds only text."""
        parts = [part if part["type"] == "text" else self._stand_in(part) for part in content]
        return "".join([part["text"] for part in parts])

    def assistant_says(self, text: str) -> None:
        turn = self._turn or self._begin_turn()
        if not text:
            return
        if turn["content"]:
            self._extend(turn, "content", "\n\n" + text if self._assistant_spoke_last else text)
        else:
            turn["content"] = text
        self._assistant_spoke_last = True

    def assistant_reasons(self, text: str) -> None:
        if not text:
            return
        turn = self._turn or self._begin_turn()
        if "reasoning_content" in turn:
            self._extend(turn, "reasoning_content", text)
        else:
            turn["reasoning_content"] = text
        self._assistant_spoke_last = False

    def assistant_calls(self, call_id: str, name: str, arguments: str) -> None:
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        turn = self._turn or self._begin_turn()
        turn.setdefault("tool_calls", []).append(call)
        self._assistant_spoke_last = False

    def tool_returns(self, call_id: str, content: Content | str) -> None:
        if not isinstance(content, str):
            content = _joined(self._readable(content))
        self._turn = None
        self.messages.append({"role": "tool", "tool_call_id": call_id, "content": content})

    def offer(
        self, name: str, description: str | None, schema: JsonObject | None, strict: bool | None
    ) -> None:
        function: JsonObject = {"name": name}
        if description is not None:
            function["description"] = description
        function["parameters"] = {"type": "object", "properties": {}} if schema is None else schema
        if strict:
            function["strict"] = True
        self.tools[name] = {"type": "function", "function": function}

    def drop_withdrawn_tools(self) -> None:
        for name in self.withdrawn:
            self.tools.pop(name, None)

    def choose(self, mode: str, name: str | None = None) -> None:
        """`mode` is "auto", "none" or "required"; `name` narrows the last to one tool."""
        if name is not None:
            if name not in self.tools:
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
        self,
        fill: Callable[[], None],
        target: Target,
        config: Options,
        header_id: str | None,
        changes: Changes,
    ) -> Draft:
        """Runs `fill`, which reads the request into this translation, and then Chat's own rewrites."""
        unreadable = target.unreadable_media | changes.unreadable_media
        self._takes_images = "image" not in unreadable or "media" in config.disable_rewrite
        try:
            fill()
        except RecursionError:
            raise too_deep() from None
        if self._has_hosted_tools and not self.tools and config.hosted_tools == "refuse":
            raise only_hosted_tools()
        self._flush()
        if self._unread:
            self._refuse_if_newest(*self._unread)
        for turn, key in self._unjoined:
            turn[key] = "".join(turn[key])
        chat = self.chat
        chat["messages"] = self.messages
        if self.tools:
            chat["tools"] = [*self.tools.values()]
        if chat.get("stream"):
            chat["stream_options"] = {"include_usage": True}
        if chat.get("model") is None and target.model:
            chat["model"] = target.model
        draft = prepare_chat(chat, target, config, header_id, changes, self._reports)
        draft.turn.ruled_out = self.withdrawn
        draft.dropped = list(dict.fromkeys(self._left_out + draft.dropped))
        return draft

    def _begin_turn(self) -> JsonObject:
        self._flush()
        self._turn = {"role": "assistant", "content": ""}
        self.messages.append(self._turn)
        return self._turn

    def _extend(self, turn: JsonObject, key: str, text: str) -> None:
        """Adding to a string would take quadratic time."""
        if type(turn[key]) is str:
            turn[key] = [turn[key]]
            self._unjoined.append((turn, key))
        turn[key].append(text)

    def _add(self, role: str, content: Content) -> JsonObject:
        self._turn = None
        self.messages.append({"role": role, "content": _joined(content)})
        return self.messages[-1]

    def _flush(self) -> None:
        if self._waiting:
            self._reports.append(self._add("user", self._waiting))
            self._waiting = []

    def _readable(self, content: Content) -> Content:
        """With a note for each part that the model cannot take. Text alone comes back as the same list."""
        for part in content:
            if part["type"] != "text":
                parts = [self._stand_in(each) if self._is_lost(each) else _sent(each) for each in content]
                return [each for each in parts if each.get("text") != ""]
        return content

    def _is_lost(self, part: JsonObject) -> bool:
        return bool(part["type"] != "text" and (part["type"] != "image_url" or not self._takes_images))

    def _stand_in(self, part: JsonObject) -> JsonObject:
        if part["type"] == "unknown":
            self.leave_out(f"content.{part['name']}")
            return text_part("")
        self.leave_out("media.image" if part["type"] == "image_url" else "media.file")
        return media.note(_media_type(part))

    def _refuse_if_newest(self, index: int, error: ApiError) -> None:
        """What comes with tool results is the tools': Claude Code puts a PDF that it read beside them."""
        start = media.newest_turn(self.messages)
        if index >= start and all(message["role"] != "tool" for message in self.messages[start:]):
            self._unread = None  # which would make a reference cycle
            raise error


def as_blocks(value: Any, param: str) -> list[Any]:
    """A string is short for one text block."""
    if type(value) is list:
        return value
    if type(value) is not str:
        raise bad_field(param, "must be a string or an array")
    return [text_part(value)]


def text_part(text: str) -> JsonObject:
    return {"type": "text", "text": text}


def image_part(url: str, detail: str | None = None, path: str = "") -> JsonObject:
    image = {"url": url, "detail": detail} if detail else {"url": url}
    return {"type": "image_url", "image_url": image} | ({"path": path} if path else {})


def unreadable(media_type: str, path: str) -> JsonObject:
    """Media that no engine takes, such as a PDF or a file that the vendor stores."""
    return {"type": "unreadable", "media_type": media_type, "path": path}


def unknown(block: JsonObject, path: str) -> JsonObject:
    """A type of content that is newer than this code. Its text is kept, if it has some."""
    kind, text = required(block, "type", str, path), block.get("text")
    if type(text) is str:
        return text_part(text)
    if block.get("encrypted_content"):
        return unreadable("encrypted text", path)
    return {"type": "unknown", "name": kind, "path": path}


def _sent(part: JsonObject) -> JsonObject:
    return {key: value for key, value in part.items() if key != "path"}


def _media_type(part: JsonObject) -> str:
    return part.get("media_type") or media.media_type_of(part)


def _refusal(part: JsonObject) -> ApiError:
    path = part.get("path", "")
    if part["type"] == "unknown":
        return bad_field(f"{path}type", "must be text, an image or a text document")
    return media.refusal(path[:-1], _media_type(part))


def _joined(content: Content) -> str | Content:
    """Text alone becomes a string, which every template takes and no engine joins in its own way."""
    texts = []
    for part in content:
        if part["type"] != "text":
            return content
        if part["text"]:
            texts.append(part["text"])
    return "\n\n".join(texts)
