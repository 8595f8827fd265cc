"""The named stream rows: replies as each engine writes them, and what the client must get."""

import json
import re
from dataclasses import dataclass, field, replace
from typing import Any

from bench.peers import Setup
from bench.texts import ANSWER, ARGUMENTS, GLM, HARMONY, KIMI, MARKDOWN, PROSE, QWEN, SOURCE, THOUGHT
from bench.traffic import MODEL, SCHEMA, Json, compact, tool

# A BPE tokenizer's first cut, with the markers that are single tokens.
TOKEN = re.compile(
    r"<\|\w+\|>|</?(?:think|tool_call|arg_key|arg_value)>|[^\r\n\w<]?[^\W\d_]+|\d{1,3}"
    r"| ?(?:(?!<\||</?(?:think|tool_call|arg_))[^\s\w]|_)+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+|.",
    re.S,
)


def said(text: str, key: str = "content", per_event: int = 1) -> list[Json]:
    tokens = TOKEN.findall(text)
    return [{key: "".join(tokens[at : at + per_event])} for at in range(0, len(tokens), per_event)]


def called(arguments: str) -> list[Json]:
    first = {"id": "functions.write:0", "type": "function", "index": 0, "function": {"name": "write"}}
    return [
        {"content": None, "tool_calls": [entry]}
        for entry in (
            first,
            *({"index": 0, "function": {"arguments": token}} for token in TOKEN.findall(arguments)),
        )
    ]


def event(
    engine: str,
    step: int,
    delta: Json,
    finish: str | None,
    usage: bool = False,
    logprobs: int = 0,
    speculative: bool = False,
) -> bytes:
    """TensorRT-LLM adds a running mean, which moves under speculation."""
    choice: Json = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
    token = delta.get("content")
    if logprobs and token:
        top = [
            {"token": t, "logprob": -0.18494334816932678 * (1 + rank + step / 7), "bytes": list(t.encode())}
            for rank, t in enumerate([token, " The", " a", ",", " Paris"][:logprobs])
        ]
        choice["logprobs"] = {"content": [{**top[0], "top_logprobs": top}]}
    if engine == "sglang":
        choice |= {"delta": {"reasoning_content": None, **delta}, "matched_stop": None}
    elif engine == "vllm":
        choice["token_ids"] = None
    else:
        choice = {key: value for key, value in choice.items() if value is not None}
        choice["delta"] = delta | {"reasoning_content": ""}
        choice["avg_decoded_tokens_per_iter"] = 3 - 1 / (step + 1) if speculative else 1.0
    doc: Json = {
        "id": "chatcmpl-b13ab9d55e8e000a",
        "object": "chat.completion.chunk",
        "created": 1790000000,
        "model": MODEL,
        "choices": [choice],
    }
    if usage:
        doc["usage"] = {
            "prompt_tokens": 37,
            "total_tokens": 37 + step,
            "completion_tokens": step,
            "completion_tokens_details": None,
        }
    return b"data: " + compact(doc).encode() + b"\n\n"


@dataclass(frozen=True)
class Stream:
    deltas: list[Json]
    want: tuple[str, str, str]  # the reasoning, text and arguments that the client must get
    setup: Setup = field(default_factory=Setup)
    api: str = "chat"
    extras: dict[str, Any] = field(default_factory=dict)  # for `event`
    ask: Json = field(default_factory=dict)

    def events(self) -> list[bytes]:
        finish = "tool_calls" if "tool_calls" in self.deltas[-1] else "stop"
        steps: list[tuple[Json, str | None]] = [
            ({"role": "assistant", "content": ""}, None),
            *((d, None) for d in self.deltas),
            ({}, finish),
        ]
        return [event(self.setup.engine, i, *step, **self.extras) for i, step in enumerate(steps)]

    def body(self, api: str) -> Json:
        thinks, messages = bool(self.want[0]), [{"role": "user", "content": "Fix the failing test."}]
        body: Json = {"model": MODEL, "stream": True, "input" if api == "responses" else "messages": messages}
        if "response_format" not in self.ask:
            body["tools"] = [tool(api, "write", SCHEMA)]
        if api == "messages":
            return body | {"max_tokens": 32000, "thinking": {"type": "adaptive" if thinks else "disabled"}}
        if api == "responses":
            return body | {"reasoning": {"effort": "high" if thinks else "none"}}
        return body | self.ask | ({} if thinks else {"chat_template_kwargs": {"thinking": False}})


CALL = (THOUGHT, "", ARGUMENTS)
USAGE = {"stream_options": {"include_usage": True, "continuous_usage_stats": True}}
PLAIN = Stream(said(PROSE), ("", PROSE, ""))

STREAMS = {
    "sglang": PLAIN,
    "vllm": replace(PLAIN, setup=Setup("vllm")),
    "trtllm": replace(PLAIN, setup=Setup("trtllm")),
    "usage": replace(PLAIN, setup=Setup("vllm"), extras={"usage": True}, ask=USAGE),
    "usage_raw": Stream(said(KIMI), CALL, Setup("vllm"), extras={"usage": True}, ask=USAGE),
    "logprobs": replace(
        PLAIN, setup=Setup("vllm"), extras={"logprobs": 5}, ask={"logprobs": True, "top_logprobs": 5}
    ),
    "speculative": Stream(said(PROSE * 3, per_event=3), ("", PROSE * 3, "")),
    "speculative_trtllm": Stream(
        said(PROSE * 3, per_event=3), ("", PROSE * 3, ""), Setup("trtllm"), extras={"speculative": True}
    ),
    "speculative_tagged": Stream(
        said(QWEN.replace(SOURCE, SOURCE * 3), per_event=3),
        ("", "", json.dumps({"text": SOURCE * 3})),
        Setup(profile="qwen3-coder"),
    ),
    "kimi_code": Stream(said(KIMI), CALL),
    "qwen_code": Stream(said(QWEN), ("", "", ARGUMENTS), Setup(profile="qwen3-coder")),
    "glm_code": Stream(said(GLM), CALL, Setup(profile="glm-4.7")),
    "harmony": Stream(said(HARMONY), CALL, Setup(profile="gpt-oss")),
    "markdown": Stream(said(MARKDOWN), ("", MARKDOWN, "")),
    "json_mode": Stream(said(ANSWER), ("", ANSWER, ""), ask={"response_format": {"type": "json_object"}}),
    "parsed": Stream(said(THOUGHT, "reasoning") + called(ARGUMENTS), CALL, Setup("vllm", parsers="on")),
    "stop": Stream(
        said(f"{THOUGHT}</think>{PROSE}"), (THOUGHT, PROSE, ""), ask={"stop": ["END", "Observation:"]}
    ),
    "debug": Stream(said(KIMI), CALL, Setup(debug=True)),
}
_VARIANTS = ("kimi_code", "qwen_code", "harmony", "markdown", "parsed", "usage_raw")
STREAMS |= {
    f"{name}_{api}": replace(STREAMS[name], api=api)
    for name in _VARIANTS
    for api in ("messages", "responses")
}


def heard(events: bytes) -> list[str]:
    """The reasoning, text and arguments in a stream of any of the three APIs."""
    parts = ["", "", ""]
    for line in re.findall(rb"^data: (\{.*)$", events, re.M):
        doc = json.loads(line)
        kind, delta = doc.get("type", ""), doc.get("delta") or {}
        if isinstance(delta, str):
            parts[0 if "reasoning" in kind else 2 if "arguments" in kind else 1] += delta
            continue
        for choice in doc.get("choices", ()):
            delta = choice["delta"]
        calls = "".join(call["function"].get("arguments") or "" for call in delta.get("tool_calls") or ())
        found = (
            delta.get("reasoning_content") or delta.get("thinking"),
            delta.get("content") or delta.get("text"),
            calls or delta.get("partial_json"),
        )
        parts = [part + (more or "") for part, more in zip(parts, found, strict=True)]
    return parts


def is_repaired(stream: Stream, events: bytes) -> bool:
    got, want = ([a.strip(), b.strip(), json.loads(c or "null")] for a, b, c in (heard(events), stream.want))
    return got == want
