"""The named request rows: a coding agent's turn in each API."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from bench.peers import Setup
from bench.texts import MARKDOWN, PROSE, SOURCE, THOUGHT
from bench.traffic import MODEL, Json, compact, tool

# The sizes of a recorded Claude Code request: 7 kB of system text, and 12 tools in 32 kB.
SYSTEM = PROSE * 10
TOOLS = [
    (
        name,
        {
            "type": "object",
            "additionalProperties": False,
            "required": ["file_path"],
            "properties": {
                key: {"type": kind, "description": THOUGHT}
                for key, kind in [
                    ("file_path", "string"),
                    ("offset", "integer"),
                    ("old_string", "string"),
                    ("new_string", "string"),
                    ("replace_all", "boolean"),
                ]
            },
        },
        PROSE * 2 + MARKDOWN,
    )
    for name in ("Read", "Edit", *(f"Tool{i}" for i in range(10)))
]


@dataclass(frozen=True)
class Turn:
    """A coding agent's request with 400 kB of history, answered with one token."""

    api: str
    strict: bool = False
    setup: Setup = field(default_factory=Setup)
    last_result: str = ""
    drops_reasoning: bool = False  # as LangChain does, so the store has to restore it

    def body(self, api: str) -> Json:
        history: list[Json] = [{"role": "user", "content": "Fix the failing test."}]
        listing = "\n".join(f"{n + 1}\t{line}" for n, line in enumerate((SOURCE + "\n").splitlines() * 8))
        for i in range(110):
            name, given, result = "Read", {"file_path": f"src/module_{i}.py", "offset": 1}, listing
            if i % 2:
                name, result = "Edit", "The file has been updated — no need to read it back."
                given = {
                    "file_path": given["file_path"],
                    "old_string": SOURCE[:200],
                    "new_string": SOURCE[:400],
                }
            result += self.last_result if i == 109 else ""
            call_id = (
                f"functions.{name}:{i}" if self.drops_reasoning else f"toolu_29edf3b05c3fa8f68442e{i:03x}"
            )
            history += exchange(api, call_id, name, given, result)
            if self.drops_reasoning:
                del history[-2]["reasoning_content"]
        body: Json = {
            "model": MODEL,
            "stream": True,
            "tools": [tool(api, *each, self.strict) for each in TOOLS],
        }
        if api == "messages":
            return body | {
                "system": [{"type": "text", "text": SYSTEM}],
                "messages": history,
                "max_tokens": 32000,
                "thinking": {"type": "adaptive"},
            }
        if api == "responses":
            return body | {"instructions": SYSTEM, "input": history, "store": False}
        return body | {"messages": [{"role": "system", "content": SYSTEM}, *history]}

    def earlier_steps(self) -> Iterator[tuple[Json, str]]:
        """Each request that led to this one, and what the model wrote for it."""
        body = self.body("chat")
        for place, message in enumerate(body["messages"]):
            for call in message.get("tool_calls", ()):
                written = (
                    f"{THOUGHT}</think>{message['content']}<|tool_calls_section_begin|><|tool_call_begin|>"
                    f"{call['id']}<|tool_call_argument_begin|>{call['function']['arguments']}"
                    "<|tool_call_end|><|tool_calls_section_end|>"
                )
                yield body | {"messages": body["messages"][:place]}, written


def exchange(api: str, call_id: str, name: str, given: Json, result: str) -> list[Json]:
    if api == "messages":
        return [
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": THOUGHT, "signature": "dW5zaWduZWQ="},
                    {"type": "text", "text": "Next file."},
                    {"type": "tool_use", "id": call_id, "name": name, "input": given},
                ],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": result}]},
        ]
    function = {"name": name, "arguments": compact(given)}
    if api == "responses":
        return [
            {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": THOUGHT}]},
            {"role": "assistant", "content": [{"type": "output_text", "text": "Next file."}]},
            {"type": "function_call", "call_id": call_id, **function},
            {"type": "function_call_output", "call_id": call_id, "output": result},
        ]
    return [
        {
            "role": "assistant",
            "content": "Next file.",
            "reasoning_content": THOUGHT,
            "tool_calls": [{"id": call_id, "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": call_id, "content": result},
    ]


TURNS = {
    "agent_chat": Turn("chat"),
    "agent_chat_restored": Turn("chat", drops_reasoning=True),
    "agent_messages": Turn("messages"),
    "agent_responses": Turn("responses"),
    "agent_messages_strict": Turn("messages", strict=True),
    "agent_responses_strict": Turn("responses", strict=True),
    "agent_messages_debug": Turn("messages", setup=Setup(debug=True)),
    "agent_messages_digits": Turn("messages", last_result=" mtime_ns=1798172827123456789"),
}


def is_rewritten(turn: Turn, sent: bytes) -> bool:
    """The last call has Kimi's form of id, each step its reasoning, and strict tools their grammar."""
    has_reasoning = sent.count(b'"reasoning_content"') == 110
    return b"functions.Edit:109" in sent and has_reasoning and turn.strict == (b"structural_tag" in sent)
