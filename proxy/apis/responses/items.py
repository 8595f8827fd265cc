"""The output items of a response, and the events of each."""

from collections.abc import Iterator
from typing import ClassVar

from proxy.apis.base import PLACEHOLDER, Shortcut
from proxy.apis.blocks import escaped, named_event, new_id, seal, unescaped
from proxy.apis.client_tools import InputStream, whole_input
from proxy.apis.responses.logprobs import Logprobs
from proxy.apis.responses.tools import Tool, item_fields
from proxy.wire import jsonio
from proxy.wire.jsonio import JsonObject


class Item:
    """`value` is the item as the client last saw it."""

    id_prefix: ClassVar[str]
    stream: ClassVar[str]  # its events are response.STREAM.delta and response.STREAM.done
    event_fields: ClassVar[JsonObject] = {}

    def __init__(self, index: int, numbers: Iterator[int], fields: JsonObject) -> None:
        self.value: JsonObject = {"id": new_id(self.id_prefix), **fields, "status": "in_progress"}
        self._index = index
        self._numbers = numbers  # the stream's sequence numbers
        self._escaped = bytearray()
        self._delta = self._delta_writer()

    @property
    def shortcut(self) -> Shortcut:
        return self._delta

    def open(self) -> bytes:
        return self._item_event("added")

    def write(self, text: str) -> bytes:
        return self._delta(escaped(text))

    def close(self, cut: bool) -> bytes:
        text = unescaped(self._escaped)
        self._escaped.clear()
        self.value["status"] = "incomplete" if cut else "completed"
        return self._fill(text) + self._item_event("done")

    def _fill(self, text: str) -> bytes:
        """Puts the whole text in `value`, and gives the events that say so."""
        raise NotImplementedError

    def _event(self, kind: str, **fields: object) -> bytes:
        place = {"item_id": self.value["id"], "output_index": self._index}
        return named_event(f"response.{kind}", sequence_number=next(self._numbers), **place, **fields)

    def _done(self, **fields: object) -> bytes:
        return self._event(f"{self.stream}.done", **self.event_fields, **fields)

    def _item_event(self, step: str) -> bytes:
        fields = {"sequence_number": next(self._numbers), "output_index": self._index, "item": self.value}
        return named_event(f"response.output_item.{step}", **fields)

    def _delta_writer(self) -> Shortcut:
        sample = named_event(
            f"response.{self.stream}.delta",
            sequence_number=PLACEHOLDER,
            item_id=self.value["id"],
            output_index=self._index,
            **self.event_fields,
            delta=PLACEHOLDER,
        )
        template = sample.replace(jsonio.dumps(PLACEHOLDER), b"%d", 1).replace(PLACEHOLDER.encode(), b"%b")
        keep, numbers = self._escaped.extend, self._numbers

        def delta(text: bytes) -> bytes:
            keep(text)
            return template % (next(numbers), text)

        return delta


class _Prose(Item):
    """An item whose text is its one content part."""

    part_fields: ClassVar[JsonObject] = {}

    def open(self) -> bytes:
        return super().open() + self._event("content_part.added", content_index=0, part=self._part(""))

    def _fill(self, text: str) -> bytes:
        part = self._part(text)
        self.value["content"] = [part]
        return self._done(text=text) + self._event("content_part.done", content_index=0, part=part)

    def _part(self, text: str) -> JsonObject:
        return {"type": self.stream, "text": text, **self.part_fields}


class Message(_Prose):
    id_prefix, stream = "msg", "output_text"
    event_fields: ClassVar[JsonObject] = {"content_index": 0, "logprobs": []}
    part_fields: ClassVar[JsonObject] = {"annotations": [], "logprobs": []}

    def __init__(self, index: int, numbers: Iterator[int]) -> None:
        super().__init__(index, numbers, {"type": "message", "role": "assistant", "content": []})


class ScoredMessage(Message):
    def __init__(self, index: int, numbers: Iterator[int], logprobs: Logprobs) -> None:
        super().__init__(index, numbers)
        self._logprobs = logprobs
        self._scores: list[JsonObject] = []

    def write(self, text: str) -> bytes:
        scores = self._logprobs.take(text)
        self._scores += scores
        self._escaped += escaped(text)
        return self._event("output_text.delta", content_index=0, logprobs=scores, delta=text)

    def _done(self, **fields: object) -> bytes:
        return self._event("output_text.done", content_index=0, logprobs=self._scores, **fields)

    def _part(self, text: str) -> JsonObject:
        return super()._part(text) | {"logprobs": self._scores}


class Thought(_Prose):
    id_prefix, stream = "rs", "reasoning_text"
    event_fields: ClassVar[JsonObject] = {"content_index": 0}

    def __init__(self, index: int, numbers: Iterator[int], sealed: bool) -> None:
        super().__init__(index, numbers, {"type": "reasoning", "summary": [], "content": []})
        self._sealed = sealed

    def _fill(self, text: str) -> bytes:
        if self._sealed:
            self.value["encrypted_content"] = seal(text)
        return super()._fill(text)


class FunctionCall(Item):
    id_prefix, stream = "fc", "function_call_arguments"

    def __init__(self, index: int, numbers: Iterator[int], call_id: str, tool: Tool) -> None:
        super().__init__(index, numbers, {"type": "function_call", **_header(call_id, tool), "arguments": ""})

    def _fill(self, text: str) -> bytes:
        self.value["arguments"] = text
        return self._done(name=self.value["name"], arguments=text)


class CustomCall(Item):
    id_prefix, stream = "ctc", "custom_tool_call_input"

    def __init__(self, index: int, numbers: Iterator[int], call_id: str, tool: Tool) -> None:
        super().__init__(index, numbers, {"type": "custom_tool_call", **_header(call_id, tool), "input": ""})
        self._arguments: list[str] = []
        self._input = InputStream()

    @property
    def shortcut(self) -> Shortcut:
        # Not stored on the item, which would make a reference cycle.
        return lambda text: self.write(unescaped(text))

    def write(self, text: str) -> bytes:
        self._arguments.append(text)
        piece = self._input.feed(text)
        return super().write(piece) if piece else b""

    def _fill(self, text: str) -> bytes:
        whole = self.value["input"] = whole_input("".join(self._arguments))
        rest = whole[len(text) :] if whole.startswith(text) else ""
        return (super().write(rest) if rest else b"") + self._done(input=whole)


class BuiltInCall(Item):
    """It goes out whole, at its end. With arguments that do not fit, it is a plain function call."""

    id_prefix, stream = "fc", "function_call_arguments"
    _ID_PREFIXES: ClassVar[dict[str, str]] = {"shell": "sh", "local_shell": "lsh", "apply_patch": "apc"}

    def __init__(self, index: int, numbers: Iterator[int], call_id: str, tool: Tool) -> None:
        super().__init__(index, numbers, {})
        self._call_id = call_id or new_id("call")
        self._tool = tool

    @property
    def shortcut(self) -> Shortcut:
        return self._keep

    def open(self) -> bytes:
        return b""

    def write(self, text: str) -> bytes:
        return self._keep(escaped(text))

    def close(self, cut: bool) -> bytes:
        arguments, name = unescaped(self._escaped), self._tool.name
        fields = None if cut else item_fields(name, arguments)
        if fields is None:
            call = FunctionCall(self._index, self._numbers, self._call_id, self._tool)
            self.value = call.value
            return call.open() + call.write(arguments) + call.close(cut)
        header = {"id": new_id(self._ID_PREFIXES[name]), "type": f"{name}_call", "call_id": self._call_id}
        self.value |= header | fields
        added = self._item_event("added")
        self.value["status"] = "completed"
        return added + self._item_event("done")

    def _keep(self, text: bytes) -> bytes:
        self._escaped.extend(text)
        return b""


def _header(call_id: str, tool: Tool) -> JsonObject:
    header = {"call_id": call_id or new_id("call"), "name": tool.name}
    return header | {"namespace": tool.namespace} if tool.namespace else header
