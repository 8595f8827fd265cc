"""Repaired events as a Messages reply, and errors in its shape."""

import re
from typing import cast

from proxy.apis.base import PLACEHOLDER, Shortcut, fill_in
from proxy.apis.blocks import Block, BlockEncoder, Head, escaped, named_event, new_id, seal, unescaped
from proxy.events import CallArgs, CallEnd, CallStart, Event, Reasoning, Text
from proxy.request.record import Record
from proxy.rewrites.draft import Draft
from proxy.wire import engine_errors, jsonio, sse
from proxy.wire.engine_errors import CONTEXT_LENGTH_EXCEEDED, read_sizes
from proxy.wire.errors import ApiError
from proxy.wire.jsonio import JsonObject

_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}

_TOOL_USE_ID = re.compile(r"[a-zA-Z0-9_-]+")
# Clients drop a thinking block that has no signature. The proxy never checks it.
_SIGNATURE = "dW5zaWduZWQ="
THREAD_REFUSED = "thread_unsupported_request"  # on this code the SDK goes on without a thread
_EARLY_STOPS = {"length": "max_tokens", "content_filter": "refusal"}


def error_body(error: ApiError) -> bytes:
    kind = _TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
    message = _too_long(error.message) if error.code == CONTEXT_LENGTH_EXCEEDED else error.message
    details = {"details": {"error_code": error.code}} if error.code == THREAD_REFUSED else {}
    return jsonio.dumps({"type": "error", "error": {"type": kind, "message": message, **details}})


def _too_long(message: str) -> str:
    """Agents know these words, and read from the numbers how far to compact or to lower `max_tokens`."""
    limit, prompt, output = read_sizes(message)
    if prompt > limit > 0:
        message = f"{prompt} tokens > {limit} maximum"
    elif prompt and prompt + output > limit > 0:
        message = f"input length and `max_tokens` exceed context limit: {prompt} + {output} > {limit}"
    return message if message.startswith("prompt is too long") else f"prompt is too long: {message}"


class _Text:
    kind, delta_kind, delta_key = "text", "text_delta", "text"

    def __init__(self, index: int, streamed: bool) -> None:
        self._index = index
        self._kept: list[str] = []  # what is not streamed
        self.shortcut: Shortcut | None = self._deltas() if streamed else None

    def open(self) -> bytes:
        return named_event("content_block_start", index=self._index, content_block=self._empty())

    def write(self, text: str) -> bytes:
        if self.shortcut:
            return self.shortcut(escaped(text))
        self._kept.append(text)
        return b""

    def close(self, cut: bool) -> bytes:
        return named_event("content_block_stop", index=self._index)

    def whole(self) -> JsonObject:
        return {"type": self.kind, self.delta_key: "".join(self._kept)}

    def _empty(self) -> JsonObject:
        return {"type": self.kind, self.delta_key: ""}

    def _delta(self, kind: str, key: str, text: str) -> bytes:
        return named_event("content_block_delta", index=self._index, delta={"type": kind, key: text})

    def _deltas(self) -> Shortcut:
        return fill_in(self._delta(self.delta_kind, self.delta_key, PLACEHOLDER))


class _Thinking(_Text):
    kind, delta_kind, delta_key = "thinking", "thinking_delta", "thinking"

    def close(self, cut: bool) -> bytes:
        return self._delta("signature_delta", "signature", self._signature()) + super().close(cut)

    def whole(self) -> JsonObject:
        return super().whole() | {"signature": self._signature()}

    def _empty(self) -> JsonObject:
        return super()._empty() | {"signature": ""}

    def _signature(self) -> str:
        return _SIGNATURE


class _OmittedThinking(_Thinking):
    """Its text goes in the signature, which the client sends back."""

    def __init__(self, index: int) -> None:
        super().__init__(index, streamed=False)
        hidden = self._hidden = bytearray()

        def keep(text: bytes) -> bytes:
            hidden.extend(text)
            return b""

        self.shortcut = keep

    def _signature(self) -> str:
        return seal(unescaped(self._hidden))


class _ToolUse(_Text):
    kind, delta_kind, delta_key = "tool_use", "input_json_delta", "partial_json"

    def __init__(self, index: int, streamed: bool, call: CallStart) -> None:
        super().__init__(index, streamed)
        self._has_begun = False
        # Kimi's ids do not fit. The call_ids rewrite gives history the family's form, whatever the id.
        self.id = call.id if _TOOL_USE_ID.fullmatch(call.id) else new_id("toolu")
        self._name = call.name

    def write(self, text: str) -> bytes:
        if not self._has_begun:
            text = text.lstrip()  # the SDK cannot parse a blank start
            self._has_begun = bool(text)
        return super().write(text) if text else b""

    def whole(self) -> JsonObject:
        return self._empty() | {"input": jsonio.loads_text("".join(self._kept))}

    def _empty(self) -> JsonObject:
        return {"type": self.kind, "id": self.id, "name": self._name, "input": {}}


class MessagesEncoder(BlockEncoder):
    def __init__(self, draft: Draft, record: Record, shows_reasoning: bool, omits_text: bool) -> None:
        super().__init__(draft, record, shows_reasoning)
        self._id = record.response_id = draft.response_id or new_id("msg")
        self._streamed = draft.stream
        self._omits_text = omits_text
        self._recall = draft.changes.recall
        self._blocks: list[_Text] = []

    def _start(self) -> bytes:
        usage = self._tokens() | {"output_tokens_details": None}
        if self._turn.usage_so_far and not self._record.usage:
            usage["input_tokens"] = self._turn.usage_so_far()["prompt_tokens"]
        return named_event("message_start", message=self._message([], None, None) | {"usage": usage})

    def _new_block(self, head: Head) -> Block:
        place = len(self._blocks), self._streamed
        if isinstance(head, CallStart):
            self._blocks.append(call := _ToolUse(*place, head))
            if self._recall:
                self._recall.call_ids[head.id] = call.id
        elif isinstance(head, Reasoning) and self._omits_text:
            self._blocks.append(_OmittedThinking(len(self._blocks)))
        else:
            self._blocks.append(_Thinking(*place) if isinstance(head, Reasoning) else _Text(*place))
        return self._blocks[-1]

    def _in_this_api(self, events: list[Event]) -> list[Event]:
        """Clients complete or strip an input that they cannot read, so a broken call goes out as text."""
        out: list[Event] = []
        start = None  # in `out`, of the call that has not ended
        for event in events:
            if start is not None and type(event) is not CallArgs:
                arguments = "".join(each.text for each in out[start:] if type(each) is CallArgs)
                if type(event) is not CallEnd or not arguments.lstrip().startswith("{"):
                    out[start:] = [Text(f"{cast(CallStart, out[start]).name} {arguments}")]
                    self._has_broken_call = True
                start = None
            if type(event) is CallStart:
                start = len(out)
            out.append(event)
        return out

    def _failure(self) -> ApiError | None:
        is_explained = self._finish_reason in _EARLY_STOPS
        return engine_errors.broken_call() if self._has_broken_call and not is_explained else None

    def _ping(self) -> bytes:
        return named_event("ping")

    def _stop(self, error: ApiError | None) -> bytes:
        if error:
            return sse.encode(error_body(error), "error")
        reason, sequence = self._why_it_stopped()
        delta = {"stop_reason": reason, "stop_sequence": sequence}
        last = named_event("message_delta", delta=delta, usage=self._tokens(), **self._handover)
        return last + named_event("message_stop")

    def _body(self) -> JsonObject:
        return self._message([block.whole() for block in self._blocks], *self._why_it_stopped())

    def _message(self, content: list[JsonObject], reason: str | None, sequence: str | None) -> JsonObject:
        return {
            "id": self._id,
            "type": "message",
            "role": "assistant",
            "model": self._model,
            "content": content,
            "stop_reason": reason,
            "stop_sequence": sequence,
            "usage": self._tokens(),
        }

    def _why_it_stopped(self) -> tuple[str, str | None]:
        if self._is_at_limit and self._has_filled_context():
            return "model_context_window_exceeded", None
        if self._finish_reason in _EARLY_STOPS:
            return _EARLY_STOPS[self._finish_reason], None
        if self._stop_string is not None:
            return "stop_sequence", self._stop_string
        return "tool_use" if any(isinstance(block, _ToolUse) for block in self._blocks) else "end_turn", None

    def _has_filled_context(self) -> bool:
        """The limit was lowered to what fits. A loop and a call that breaks off end as `length` too."""
        record, written = self._record, self._turn.written
        is_cut = record.repairs["call_shape", "cut_call"] or (written and written.loop)
        return "token_limit" in record.rewrites and not is_cut

    def _tokens(self) -> JsonObject:
        """Clients refuse a reply without the counts of input and output, so there 0 stands for unknown."""
        usage, has_cache = self._usage(), self._record.cached_tokens() is not None
        has_details = usage.completion and usage.reasoning is not None
        return {
            "input_tokens": usage.prompt - usage.cached,  # Anthropic's counts add up to the prompt
            "cache_creation_input_tokens": 0 if has_cache else None,
            "cache_read_input_tokens": usage.cached if has_cache else None,
            "output_tokens": usage.completion,
            "output_tokens_details": {"thinking_tokens": usage.reasoning} if has_details else None,
        }
