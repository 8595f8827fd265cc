"""A stream of Chat chunks without calls, put together as the reply that is not streamed."""

from typing import Any

import orjson

from proxy.wire import engine_errors, frames, jsonio, sse
from proxy.wire.jsonio import JsonObject

_TEXTS = ("content", "reasoning_content", "reasoning")


class Assembly:
    def __init__(self) -> None:
        self._splitter = sse.Splitter()
        self._doc: JsonObject = {}
        self._choices: dict[int, JsonObject] = {}
        self._texts: dict[tuple[int, str], list[str]] = {}
        self._error: bytes | None = None

    def feed(self, data: bytes) -> None:
        for event in self._splitter.feed(data):
            try:
                doc = jsonio.loads(sse.payload(event) or b"")
            except ValueError:
                continue  # a comment, or [DONE]
            if type(doc) is dict and engine_errors.is_error(doc):
                self._error = self._error or jsonio.dumps(doc)
            elif type(doc) is dict:
                self._add(doc)

    def body(self, choices: int) -> bytes:
        """The engine's error, if it sent one. Raises ApiError unless that many choices have finished."""
        if self._error:
            return self._error
        if sum(bool(choice.get("finish_reason")) for choice in self._choices.values()) < choices:
            raise engine_errors.broken_reply()
        for (index, key), pieces in self._texts.items():
            self._choices[index]["message"][key] = "".join(pieces)
        ordered = [self._choices[index] for index in sorted(self._choices)]
        return jsonio.dumps({**self._doc, "object": "chat.completion", "choices": ordered})

    def _add(self, doc: JsonObject) -> None:
        for part in frames.decode(b"", doc).parts:
            choice = self._choices.setdefault(part.index, {"message": {"role": "assistant", "content": ""}})
            for key in _TEXTS:
                if (text := part.message.pop(key, None)) and type(text) is str:
                    self._texts.setdefault((part.index, key), []).append(text)
            part.choice.pop("delta", None)
            _pack_entries(part.choice.get("logprobs"))
            _merge(choice, {**part.choice, "message": part.message})
        doc.pop("choices", None)
        _merge(self._doc, doc)


def _pack_entries(logprobs: object) -> None:
    """Each token's entry is kept as bytes, since parsed it takes several times the memory."""
    for entries in logprobs.values() if type(logprobs) is dict else ():
        if type(entries) is list:
            # Copied, because orjson's bytes have room to spare.
            entries[:] = [orjson.Fragment(bytes(memoryview(jsonio.dumps(each)))) for each in entries]


def _merge(whole: JsonObject, more: JsonObject) -> None:
    """Lists, such as logprobs, grow. Of other values the last one that is not null stands."""
    for key, value in more.items():
        before: Any = whole.get(key)
        if type(before) is dict and type(value) is dict:
            _merge(before, value)
        elif type(before) is list and type(value) is list:
            before += value
        elif value is not None or key not in whole:
            whole[key] = value
