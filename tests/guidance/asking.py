"""Requests with tools, and the text in which each family calls them, written out from its own format."""

import copy
import json

from tests.rewrites.builders import prepare
from tests.support import wire

PORT = {
    "type": "object",
    "properties": {"port": {"type": "string"}, "days": {"type": "integer"}},
    "required": ["port"],
    "additionalProperties": False,
}


def tool(name="tides", parameters=PORT, strict=True):
    return {"type": "function", "function": {"name": name, "parameters": parameters, "strict": strict}}


def asking(*tools, **fields):
    return copy.deepcopy({**wire.ASK, "tools": list(tools) or [tool()], **fields})


def _kimi(calls):
    inside = "".join(
        f"<|tool_call_begin|>functions.{name}:{number}<|tool_call_argument_begin|>{text}<|tool_call_end|>"
        for number, (name, text) in enumerate(calls, 9)
    )
    return f"<|tool_calls_section_begin|>{inside}<|tool_calls_section_end|>"


def _deepseek(call, separator):
    def write(calls):
        each = [f"<｜tool▁call▁begin｜>{call.format(*pair)}<｜tool▁call▁end｜>" for pair in calls]
        return f"<｜tool▁calls▁begin｜>{separator.join(each)}<｜tool▁calls▁end｜>"

    return write


def _each(call, separator="", before="", after=""):
    return lambda calls: before + separator.join(call.format(*pair) for pair in calls) + after


_QWEN = _each('<tool_call>\n{{"name": "{}", "arguments": {}}}\n</tool_call>', "\n")
_FENCED = _deepseek("function<｜tool▁sep｜>{}\n```json\n{}\n```", "\n")
_LLAMA = '{{"name": "{}", "parameters": {}}}'
_ANALYSIS = "<|channel|>analysis<|message|>{}<|end|><|start|>assistant"

# By profile and form: how reasoning is written by default, and how calls are.
WRITERS = {
    "kimi-k2": ("", _kimi),
    "kimi-k2.5": ("{}</think>", _kimi),
    "kimi-k2-thinking": ("<think>{}</think>", _kimi),
    "qwen3": ("<think>\n{}</think>\n\n", _QWEN),
    "qwen3-thinking": ("{}</think>\n\n", _QWEN),
    "qwen3-instruct": ("", _QWEN),
    "deepseek-v3": ("", _FENCED),
    "deepseek-r1": ("{}</think>\n\n", _FENCED),
    "deepseek-v3.1": ("", _deepseek("{}<｜tool▁sep｜>{}", "")),
    "llama3": ("", _each(_LLAMA, "; ")),
    "llama3/tagged": ("", _each(_LLAMA, "; ", "<|python_tag|>")),
    "mistral": ("[THINK]{}[/THINK]", _each("[TOOL_CALLS]{}[ARGS]{}")),
    "mistral/id": ("", _each("[TOOL_CALLS]{}[CALL_ID]a1B2c3D4e[ARGS]{}")),
    "mistral/array": ("", _each('{{"name": "{}", "arguments": {}}}', ", ", "[TOOL_CALLS][", "]")),
    "gpt-oss": (_ANALYSIS, _each("<|channel|>commentary to=functions.{} <|constrain|>json<|message|>{}")),
    "gpt-oss/role": (_ANALYSIS, _each(" to=functions.{}<|channel|>commentary json<|message|>{}<|call|>")),
}


def profile_of(form):
    return form.partition("/")[0]


def written(form, *calls, thought="Hm."):
    reasoning, write = WRITERS[form]
    texts = [(name, each if isinstance(each, str) else json.dumps(each)) for name, each in calls]
    return reasoning.format(thought) + write(texts)


def rewritten(body, profile="kimi-k2.5", engine="sglang", **facts):
    return prepare(body, engine, profile, **facts)
