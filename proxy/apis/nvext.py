"""Dynamo's `nvext` extension: a reply carries only the fields that its request asked for."""

from typing import Any

from proxy.request.record import Record
from proxy.wire.events import Finish
from proxy.wire.frames import Frame
from proxy.wire.jsonio import JsonObject


class Nvext:
    def __init__(self, wanted: frozenset[str], record: Record, worker_id: int | None) -> None:
        self._wanted = wanted
        self._record = record
        self._worker_id = worker_id

    def apply(self, frame: Frame, doc: JsonObject) -> bool:
        """Sets or removes the frame's `nvext`, and says whether that changed it."""
        if not self._wanted and "nvext" not in doc:
            return False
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
