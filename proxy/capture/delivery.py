"""What the client got, and why that differs from the repaired reply: its API's encoding, or how it ended."""

from typing import get_args

from proxy.capture.answers import Answer, documents, is_stream, json_object, read_answers
from proxy.capture.as_chat import CONVERTERS, as_chat
from proxy.capture.entries import bytes_of
from proxy.request.options import Fault
from proxy.wire import jsonio, sse
from proxy.wire.jsonio import JsonObject

UNEXPLAINED = "not seen in a replay"
MEANINGS = {
    "messages.hidden_reasoning": "The request's `thinking`, or `--messages-reasoning`, hides reasoning.",
    "messages.tool_use_id": "An id may hold only letters, digits, `_` and `-`, so the call got a new one.",
    "messages.broken_call": "A call with broken arguments goes out as text, so that no client runs it.",
    "messages.input_object": "The arguments go out as the object `input`, without the model's spacing.",
    "messages.stop_reason": "The finish reason goes out as Messages' `stop_reason`.",
    "responses.status": "The finish reason goes out as the response's `status`, or why it is incomplete.",
    "responses.namespace": "The tool's name goes out without its namespace, which has a field of its own.",
    "responses.custom_input": "A custom tool gets the text of `input`, and no JSON around it.",
    "responses.built_in_call": "A call to shell, local_shell or apply_patch goes out as its own item.",
    "chat.custom_input": "A custom tool gets the text of `input`, and no JSON around it.",
    "chat.function_call": "A request with `functions` gets one `function_call`, which has no id.",
    "second_attempt": "The engine was stopped or asked again, and that changed this part.",
    "client_left": "The client had left before this part was sent.",
    "error": "The request failed before this part was sent.",
    "not_kept": "Only the first 4 MiB of each side were kept, and they end in different places.",
    UNEXPLAINED: "Running the fixers again gave something else than the client got.",
}
_FINISH_FIELDS = {"messages": "messages.stop_reason", "responses": "responses.status"}


def client_answers(api: str, body: bytes) -> dict[int, Answer]:
    """As that API spells them. Raises ValueError if the reply is not in its shape."""
    if api in CONVERTERS:
        body = as_chat(api, body, literal=True)
    elif b'"function_call"' in body or b'"custom"' in body:
        body = _with_plain_calls(body)
    return read_answers(body)


def _with_plain_calls(body: bytes) -> bytes:
    """Chat's legacy and custom calls, as the function calls that `read_answers` knows."""
    docs = documents(body)
    for choice in (choice for doc in docs for choice in doc.get("choices") or ()):
        message = choice.get("delta") or choice.get("message") or {}
        if message.get("function_call"):
            message["tool_calls"] = [{"index": 0, "function": message["function_call"]}]
        for call in message.get("tool_calls") or ():
            if custom := call.get("custom"):
                call["function"] = {"name": custom.get("name"), "arguments": custom.get("input")}
    written = map(jsonio.dumps, docs)
    return b"".join(map(sse.encode, written) if is_stream(body) else written)


class Delivery:
    def __init__(self, entry: JsonObject) -> None:
        """Raises ValueError if the client's reply cannot be read."""
        self._api, body = entry["api"], bytes_of(entry["to_client"])
        self._is_legacy = b'"function_call":{' in body
        self._mishap, self._has_failed = _mishap(entry), bool(entry["error"])
        self.answers = client_answers(self._api, body)

    def cause(self, label: str, repaired: Answer, got: Answer) -> str | None:
        """Of a difference in one of Answer.labelled's values. None if it is no more than a new random id."""
        was, now = (side.labelled().get(label, "") for side in (repaired, got))
        channel, api = label.partition(" ")[0], self._api
        if was == now:
            return None
        if self._is_legacy and channel not in ("reasoning", "content") and (not now or channel == "finish"):
            return "chat.function_call"
        if api == "messages" and channel not in ("reasoning", "finish") and _has_call_as_text(repaired, got):
            return "messages.broken_call"
        if channel == "id" and was and now:
            return "messages.tool_use_id" if api == "messages" and now.startswith("toolu_") else None
        if channel == "finish" and now and api in _FINISH_FIELDS and self._mishap != "second_attempt":
            return _FINISH_FIELDS[api]
        if channel == "reasoning" and not now and api == "messages":
            went_on = got.content or got.calls or not self._mishap
            return "messages.hidden_reasoning" if went_on else self._mishap
        if channel in ("tool", "arguments") and was and now:
            tool = label.replace("arguments", "tool")
            is_built_in = got.labelled().get(tool) == f"{repaired.labelled().get(tool)}_call"
            if found := "responses.built_in_call" if is_built_in else self._call_form(channel, was, now):
                return found
        return "error" if self._has_failed and not now else self._mishap or UNEXPLAINED

    def _call_form(self, channel: str, was: str, now: str) -> str | None:
        if channel == "tool":
            return "responses.namespace" if self._api == "responses" and was.endswith(f"__{now}") else None
        before, after = (json_object(text) for text in (was, now))
        if self._api != "messages":
            return f"{self._api}.custom_input" if before and now in before.values() else None
        return "messages.input_object" if before is not None and before == after else None


def _has_call_as_text(repaired: Answer, got: Answer) -> bool:
    return len(got.calls) < len(repaired.calls) and len(got.content) > len(repaired.content)


def _mishap(entry: JsonObject) -> str | None:
    if any(attempt["outcome"] in get_args(Fault) for attempt in entry.get("attempts", ())):
        return "second_attempt"
    if entry["error"]:
        return "error"
    if entry["client_left"]:
        return "client_left"
    return "not_kept" if entry["from_engine"]["cut"] or entry["to_client"]["cut"] else None
