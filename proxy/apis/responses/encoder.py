"""Repaired events as a response."""

from itertools import count

import orjson

from proxy.apis.blocks import Block, BlockEncoder, Head, named_event
from proxy.apis.responses.items import (
    BuiltInCall,
    CustomCall,
    FunctionCall,
    Item,
    Message,
    ScoredMessage,
    Thought,
)
from proxy.apis.responses.logprobs import Logprobs
from proxy.apis.responses.stored import Stored
from proxy.apis.responses.tools import Toolbox
from proxy.events import CallStart, Event, Reasoning
from proxy.request.record import Record
from proxy.rewrites.draft import Draft
from proxy.wire import jsonio
from proxy.wire.engine_errors import CONTEXT_LENGTH_EXCEEDED
from proxy.wire.errors import ApiError, invalid_json
from proxy.wire.frames import Frame
from proxy.wire.jsonio import JsonObject

_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
# The request's fields that a response repeats, and the API's defaults. An engine may sample by others.
_ECHOED: JsonObject = {
    "frequency_penalty": 0.0,
    "instructions": None,
    "max_output_tokens": None,
    "max_tool_calls": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "presence_penalty": 0.0,
    "prompt_cache_key": None,
    "safety_identifier": None,
    "temperature": 1.0,
    "tool_choice": "auto",
    "top_logprobs": 0,
    "top_p": 1.0,
}
# The keys that Open Responses requires of an object in a response, by its type. A request may omit them.
_REQUIRED: dict[str, JsonObject] = {
    "function": dict.fromkeys(("description", "parameters", "strict")),
    "json_schema": {"name": "answer", "description": None, "strict": False},
}
_LARGE = ("instructions", "metadata", "text", "tools")  # kept as bytes, which take a fraction of the memory
_FIXED = {"background": False, "truncation": "disabled"}
_SHOWN_OF_ID = len("resp_") + 8


class ResponsesEncoder(BlockEncoder):
    def __init__(
        self, request: JsonObject, toolbox: Toolbox, stored: Stored, draft: Draft, record: Record
    ) -> None:
        super().__init__(draft, record)
        response_id = stored.begin(request, draft.response_id)
        # The whole id opens the stored conversation, so logs and spans get only its start.
        record.response_id = response_id[:_SHOWN_OF_ID] if stored.keeps_response else response_id
        self._stored = stored
        self._header = {"id": response_id, "object": "response", "created_at": int(record.received_at)}
        reasoning, text = request.get("reasoning"), request.get("text") or {}
        self._settings = {
            **_ECHOED,
            **{key: request[key] for key in _ECHOED if request.get(key) is not None},
            **_FIXED,
            "previous_response_id": stored.previous_id,
            "store": stored.keeps_response,
            "reasoning": None if reasoning is None else {"effort": None, "summary": None} | reasoning,
            "service_tier": "default",
            "text": text | {"format": _completed(text.get("format") or {"type": "text"})},
            "tools": [*map(_completed, toolbox.declared)],
        }
        record.echoed_bytes = 0
        for key in _LARGE:
            if self._settings[key]:
                written = _written(self._settings[key])
                self._settings[key] = orjson.Fragment(written)
                record.echoed_bytes += len(written)
        toolbox.close()
        self._toolbox = toolbox
        # With `store: false` the AI SDK drops a reasoning item that has no such content, asked for or not.
        is_included = "reasoning.encrypted_content" in (request.get("include") or ())
        self._seals = is_included or request.get("store") is False
        self._logprobs = Logprobs(draft.stream) if draft.body.get("logprobs") else None
        self._numbers = count()
        self._items: list[Item] = []

    def frame(self, frame: Frame) -> bytes:
        if self._logprobs and frame.parts:
            self._logprobs.add(frame.parts[0].choice.get("logprobs"))
        return super().frame(frame)

    def _event(self, event: Event) -> bytes:
        if self._logprobs and type(event) is Reasoning:
            self._logprobs.take(event.text)  # so that the answer is not looked for in it
        return super()._event(event)

    def _start(self) -> bytes:
        response = self._response("in_progress")
        return self._lifecycle("created", response) + self._lifecycle("in_progress", response)

    def _new_block(self, head: Head) -> Block:
        place = len(self._items), self._numbers
        if isinstance(head, CallStart):
            tool = self._toolbox.find(head.name)
            kind = BuiltInCall if tool.built_in else CustomCall if tool.custom else FunctionCall
            self._items.append(kind(*place, head.id, tool))
        elif isinstance(head, Reasoning):
            self._items.append(Thought(*place, self._seals))
        else:
            self._items.append(ScoredMessage(*place, self._logprobs) if self._logprobs else Message(*place))
        return self._items[-1]

    def _ping(self) -> bytes:
        """An event, since Codex gives up on a stream of comments."""
        return self._lifecycle("in_progress", self._response("in_progress"))

    def _stop(self, error: ApiError | None) -> bytes:
        response = self._body() | self._handover
        if not error:
            return self._last_event(response)
        cause = {"code": _failure_code(error), "message": error.message}
        response |= {"status": "failed", "error": cause, "incomplete_details": None, "completed_at": None}
        # OpenAI's schema has the fields at the top. Its SDK raises only if they are under `error` too.
        kind = "invalid_request_error" if error.status < 500 else "server_error"
        fields: JsonObject = cause | {"param": error.param}
        fields["error"] = {"type": kind, **fields}
        event = named_event("error", sequence_number=next(self._numbers), **fields)
        return event + self._last_event(response)

    def _last_event(self, response: JsonObject) -> bytes:
        return self._lifecycle(response["status"], orjson.Fragment(self._write_whole(response)))

    def _write_whole(self, body: JsonObject) -> bytes:
        written = jsonio.dumps(body)
        self._stored.keep_output(body, written)
        return written

    def _body(self) -> JsonObject:
        if reason := _INCOMPLETE.get(self._finish_reason or ""):
            outcome = self._response("incomplete") | {"incomplete_details": {"reason": reason}}
        else:
            now = self._record.received_at + self._record.elapsed()
            outcome = self._response("completed") | {"completed_at": int(now)}
        return outcome | {"usage": self._tokens()}

    def _lifecycle(self, step: str, response: JsonObject | orjson.Fragment) -> bytes:
        return named_event(f"response.{step}", sequence_number=next(self._numbers), response=response)

    def _response(self, status: str) -> JsonObject:
        return {
            **self._header,
            "model": self._model,
            "status": status,
            "output": [item.value for item in self._items],
            **dict.fromkeys(("error", "incomplete_details", "completed_at", "usage")),
            **self._settings,
        }

    def _tokens(self) -> JsonObject | None:
        record, usage = self._record, self._usage()
        if record.usage_is_partial or None in map(record.tokens, ("prompt_tokens", "completion_tokens")):
            return None
        # Left out as a whole if it is not known, since Codex takes no null inside it.
        details = {"output_tokens_details": {"reasoning_tokens": usage.reasoning}}
        return {
            "input_tokens": usage.prompt,
            "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
            "output_tokens": usage.completion,
            **({} if usage.reasoning is None else details),
            "total_tokens": usage.prompt + usage.completion,
        }


def _completed(given: JsonObject) -> JsonObject:
    return _REQUIRED.get(given["type"], {}) | given


def _written(value: object) -> bytes:
    try:
        return jsonio.dumps_shallow(value)
    except ValueError as error:
        raise invalid_json(error) from None


def _failure_code(error: ApiError) -> str:
    """Clients decide by it whether to compact, wait, give up or retry."""
    if error.code == CONTEXT_LENGTH_EXCEEDED:
        return CONTEXT_LENGTH_EXCEEDED
    if error.status == 429:
        return "rate_limit_exceeded"
    return "invalid_prompt" if error.status in (400, 413, 422) else "server_error"
