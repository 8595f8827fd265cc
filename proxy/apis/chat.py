"""Chat Completions and Completions. Engines speak them, so a frame that needs no change keeps its bytes."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from proxy.apis import chat_delta
from proxy.apis.base import Api, MakeEncoder, Shortcut, fill_in
from proxy.apis.chat_delta import CallForms
from proxy.catalog.target import Target
from proxy.events import CallArgs, Finish
from proxy.request.changes import Changes
from proxy.request.options import Options
from proxy.request.record import Record
from proxy.rewrites import prepare_chat, prepare_completion
from proxy.rewrites.draft import Draft
from proxy.rewrites.tool_forms import ReplyForms
from proxy.wire import jsonio, sse
from proxy.wire.errors import ApiError
from proxy.wire.frames import Frame, as_delta
from proxy.wire.jsonio import JsonObject

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_SAY_NOTHING = frozenset(
    {"id", "object", "created", "model", "system_fingerprint", "service_tier", "choices", "usage"}
)


class Nvext:
    def __init__(self, wanted: frozenset[str], record: Record, worker_id: int | None) -> None:
        self._wanted = wanted
        self._record = record
        self._worker_id = worker_id

    def apply(self, frame: Frame, doc: JsonObject) -> bool:
        """Sets or removes the frame's `nvext`, and says whether that changed it."""
        had_key, sent = "nvext" in doc, doc.get("nvext")
        fields = self._fields(frame, doc, sent if isinstance(sent, dict) else {})
        if fields:
            doc["nvext"] = fields
            return fields != sent
        doc.pop("nvext", None)
        return had_key

    def _fields(self, frame: Frame, doc: JsonObject, sent: JsonObject) -> JsonObject:
        known = {
            "routed_experts": _engine_field(frame, doc, "routed_experts"),
            "token_ids": _engine_field(frame, doc, "prompt_token_ids")
            or _engine_field(frame, doc, "input_ids"),
        }
        if self._worker_id is not None:
            known["worker_id"] = {"prefill_worker_id": self._worker_id, "decode_worker_id": self._worker_id}
        known |= {name: value for name, value in sent.items() if value is not None}
        finishing = any(isinstance(event, Finish) for part in frame.parts for event in part.sent)
        known["timing"] = self._timing(known.get("timing")) if finishing else None
        return {name: value for name, value in known.items() if name in self._wanted and value is not None}

    def _timing(self, sent: Any) -> JsonObject:
        record = self._record
        timing: JsonObject = {"request_received_ms": int(record.received_at * 1000)}
        if record.first_token_secs is not None:
            timing["ttft_ms"] = round(record.first_token_secs * 1000, 3)
        timing["total_time_ms"] = round(record.elapsed() * 1000, 3)
        return timing | sent if isinstance(sent, dict) else timing


def _engine_field(frame: Frame, doc: JsonObject, name: str) -> Any:
    """SGLang puts its extras under `sglext` or on a choice; vLLM at the top or on a choice."""
    for holder in (doc.get("sglext"), doc, *(part.choice for part in frame.parts)):
        if isinstance(holder, dict) and holder.get(name) is not None:
            return holder[name]
    return None


def error_body(error: ApiError) -> bytes:
    kind = _ERROR_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "server_error")
    fields = {"message": error.message, "type": kind, "param": error.param, "code": error.code}
    return jsonio.dumps({"error": fields})


class ChatEncoder:
    error: ApiError | None = None

    def __init__(self, draft: Draft, record: Record) -> None:
        config = draft.options
        self._id = draft.response_id
        self._nvext = Nvext(draft.nvext_fields, record, config.worker_id) if draft.nvext_fields else None
        self._reasoning_keys = chat_delta.REASONING_KEYS[config.reasoning_field]
        self._disabled = config.disable_fixer
        self._record = record

    def frame(self, frame: Frame) -> bytes:
        doc = frame.doc
        if doc is None:
            return frame.raw
        patched = self._patch_choices(frame, streamed=True)
        if not self._patch_header(frame, doc) and not patched:
            return frame.raw
        if patched and _is_empty(frame, doc):
            return b""
        return sse.with_payload(frame.raw, jsonio.dumps(doc))

    def shortcut(self, sample: Frame) -> Shortcut | Literal["as_it_came"] | None:
        out = self.frame(sample)
        return "as_it_came" if out is sample.raw else fill_in(out)

    def keep_alive(self) -> bytes:
        return sse.KEEP_ALIVE

    def end(self, error: ApiError | None) -> bytes:
        return sse.encode(error_body(error)) + sse.DONE if error else sse.DONE

    def whole(self, frame: Frame) -> bytes:
        doc = frame.doc or {}
        patched = self._patch_choices(frame, streamed=False)
        return jsonio.dumps(doc) if self._patch_header(frame, doc) or patched or not frame.raw else frame.raw

    def _patch_choices(self, frame: Frame, streamed: bool) -> bool:
        patched = False
        for part in frame.parts:
            keys = self._reasoning_keys
            if self._disabled and "reasoning" in self._disabled:
                keys = chat_delta.reasoning_keys_in(part) or keys
            fault = chat_delta.wire_fault(part, keys)
            if fault and fault[0] in self._disabled:
                fault = None
            if fault:
                self._record.repairs[fault] = 1
            elif part.fixed == part.sent:
                continue
            delta = part.fixed and as_delta(part.fixed)
            if fault or delta != part.sent:
                chat_delta.patch(part, delta, keys, streamed)
                patched = True
        return patched

    def _patch_header(self, frame: Frame, doc: JsonObject) -> bool:
        if self._nvext:
            changed = self._nvext.apply(frame, doc)
        elif changed := "nvext" in doc:
            del doc["nvext"]
        sent_id = doc.get("id")
        # With n > 1 SGLang gives each choice an id of its own: the first one stands for all.
        if self._id is None:
            self._id = sent_id if sent_id and isinstance(sent_id, str) else None
        elif sent_id != self._id and "choices" in doc:
            doc["id"] = self._id
            changed = True
        self._record.response_id = self._id
        return changed


class _OtherFormsEncoder(ChatEncoder):
    """For a request with legacy functions or custom tools."""

    def __init__(self, draft: Draft, record: Record, forms: ReplyForms) -> None:
        super().__init__(draft, record)
        self._forms = CallForms(forms)

    def shortcut(self, sample: Frame) -> Shortcut | Literal["as_it_came"] | None:
        return None if CallArgs in map(type, sample.parts[0].fixed) else super().shortcut(sample)

    def _patch_choices(self, frame: Frame, streamed: bool) -> bool:
        patched = super()._patch_choices(frame, streamed)
        for part in frame.parts:
            patched |= self._forms.patch(part, streamed)
        return patched


def _is_empty(frame: Frame, doc: JsonObject) -> bool:
    """Whether the fixers hold or dropped all that the frame said. The next has its running counts too."""
    for part in frame.parts:
        if not chat_delta.says_nothing(part) or (
            part.sent and type(part.sent[-1]) is Finish and doc.get("usage")
        ):
            return False
    return chat_delta.is_null_beyond(doc, _SAY_NOTHING)


def _begin(
    prepare: Callable[[JsonObject, Target, Options, str | None, Changes], Draft],
    body: JsonObject,
    header_id: str | None,
    target: Target,
    config: Options,
    changes: Changes,
) -> tuple[Draft, MakeEncoder]:
    draft = prepare(body, target, config, header_id, changes)
    forms = draft.reply_forms
    if forms and (forms.legacy or forms.custom_tools):
        return draft, partial(_OtherFormsEncoder, draft, forms=forms)
    return draft, partial(ChatEncoder, draft)


CHAT = Api("chat", partial(_begin, prepare_chat), error_body, native=True)
# The caller wrote the prompt, so only the caller knows what the markers in the output mean.
COMPLETIONS = Api(
    "completions",
    partial(_begin, prepare_completion),
    error_body,
    engine_path="/v1/completions",
    native=True,
    repaired=False,
)
