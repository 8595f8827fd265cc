"""Chat Completions on the wire: what engines send, and what a client makes of it."""

import json
from dataclasses import dataclass, field

DONE = b"data: [DONE]\n\n"
USAGE = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}
HEADER = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1790000000, "model": "m"}
ASK = {"model": "m", "messages": [{"role": "user", "content": "Go."}]}


def event(doc, ascii_only=False):
    return f"data: {json.dumps(doc, ensure_ascii=ascii_only)}\n\n".encode()


def chunk(delta, finish=None, index=0, ascii_only=False, **extra):
    choice = {"index": index, "delta": delta, "finish_reason": finish}
    return event({**HEADER, "choices": [choice], **extra}, ascii_only)


def stream(*deltas, finish="stop", usage=False):
    """The events of a whole stream. A string is a piece of content."""
    return [
        chunk({"role": "assistant", "content": ""}),
        *(chunk({"content": delta} if isinstance(delta, str) else delta) for delta in deltas),
        chunk({}, finish),
        *([event({**HEADER, "choices": [], "usage": USAGE})] if usage else []),
        DONE,
    ]


def completion(message, finish="stop", **extra):
    """A reply that is not streamed. A string is its content."""
    fields = {"content": message} if isinstance(message, str) else message
    choice = {"index": 0, "message": {"role": "assistant", **fields}, "finish_reason": finish}
    return {**HEADER, "object": "chat.completion", "choices": [choice], "usage": USAGE, **extra}


def tool(name, **types):
    properties = {key: {"type": kind} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def kimi_call(name, arguments, number=0):
    return (
        f"<|tool_calls_section_begin|><|tool_call_begin|>functions.{name}:{number}"
        f"<|tool_call_argument_begin|>{arguments}<|tool_call_end|><|tool_calls_section_end|>"
    )


def documents(body):
    lines = [line[5:].strip() for line in body.splitlines() if line.startswith(b"data:")]
    return [json.loads(line) for line in lines if line != b"[DONE]"]


@dataclass
class Answer:
    reasoning: str = ""
    content: str = ""
    calls: list = field(default_factory=list)  # [name, arguments]
    finish: str | None = None


def fold(body, index=0):
    """What a client has after reading one choice of a stream, or of a whole reply."""
    answer = Answer()
    for doc in [json.loads(body)] if body.startswith(b"{") else documents(body):
        for choice in doc.get("choices", []):
            if choice["index"] != index:
                continue
            message = choice.get("delta") or choice.get("message") or {}
            answer.reasoning += message.get("reasoning_content") or ""
            answer.content += message.get("content") or ""
            answer.finish = choice.get("finish_reason") or answer.finish
            for call in message.get("tool_calls") or []:
                if name := call["function"].get("name"):
                    answer.calls.append([name, ""])
                answer.calls[call.get("index", -1)][1] += call["function"].get("arguments") or ""
    return answer


def error_of(body):
    """The error event of a stream that must still have ended properly."""
    assert body.endswith(DONE)
    return documents(body)[-1]["error"]
