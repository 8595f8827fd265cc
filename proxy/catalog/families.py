"""The built-in families. A variant is its base with a few fields replaced."""

from collections.abc import Sequence
from dataclasses import replace

from proxy.catalog.detection import identify
from proxy.catalog.family import THINK_TAGS, Family, Span
from proxy.formats.harmony import Harmony
from proxy.formats.shapes.json import JsonCalls
from proxy.formats.shapes.named_json import NamedJsonCalls
from proxy.formats.shapes.python import BracedCalls, PythonCalls
from proxy.formats.shapes.tagged import TaggedCalls
from proxy.formats.xtml import Xtml

GENERIC = Family("generic")

_KIMI_K2 = Family(
    "kimi-k2",
    calls=NamedJsonCalls(
        section_open=("<|tool_calls_section_begin|>", "<|tool_call_section_begin|>"),
        call_open=("<|tool_call_begin|>",),
        name_prefix="functions.",
        numbered=True,
        arguments_open=("<|tool_call_argument_begin|>", "<|func_start|>"),
        call_close=("<|tool_call_end|>", "<|func_end|>"),
        section_close=("<|tool_calls_section_end|>", "<|tool_call_section_end|>"),
    ),
    leaks=(
        "<|im_end|>",
        "[EOS]",
        "[BOS]",
        "<|im_user|>",
        "<|im_assistant|>",
        "<|im_system|>",
        "<|im_middle|>",
    ),
    call_ids="kimi",
    names_tool_results=True,
)
_KIMI_K25 = replace(_KIMI_K2, name="kimi-k2.5", reasoning=THINK_TAGS, prefilled=True, prompt="kimi-k2.5")

_KIMI_K3 = Family(
    "kimi-k3",
    Span("<|open|>think<|sep|>", "<|close|>think<|sep|>"),
    prefilled=True,
    channels=Xtml(),
    calls=TaggedCalls(
        section_open=("<|open|>tools<|sep|>",),
        call_open=("<|open|>call ",),
        name_attribute="tool",
        name_close="<|sep|>",
        key_open=("<|open|>argument ",),
        key_attribute="key",
        type_attribute="type",
        escapes_attributes=True,
        key_close="<|sep|>",
        value_close=("<|close|>argument<|sep|>",),
        call_close=("<|close|>call<|sep|>",),
        section_close=("<|close|>tools<|sep|>",),
    ),
    leaks=("<|end_of_msg|>", "[EOS]"),
    prompt="kimi-k3",
)

_GPT_OSS = Family(
    "gpt-oss",
    thinks="always",
    efforts={"none": "low", "off": "low", "minimal": "low", "xhigh": "high", "ultra": "high", "max": "high"},
    channels=Harmony(),
    prompt="harmony",
)

_QWEN3 = Family(
    "qwen3",
    THINK_TAGS,
    padded=True,
    switch="enable_thinking",
    calls=JsonCalls(
        call_open=("<tool_call>",),
        call_close=("</tool_call>",),
        control_tokens=False,
        bare=True,
        lead="\n",
        padding="\n",
        separator="\n",
    ),
    leaks=("<|im_end|>", "<|endoftext|>"),
)

_QWEN3_CODER = replace(
    _QWEN3,
    name="qwen3-coder",
    calls=TaggedCalls(
        section_open=("<tool_call>",),
        call_open=("<function=",),
        name_close=">",
        key_open=("<parameter=",),
        key_close=">",
        value_padding="\n",
        value_close=("</parameter>",),
        forgets_value_close=True,
        call_close=("</function>",),
        section_close=("</tool_call>",),
        control_tokens=False,
    ),
)

_DEEPSEEK_CALLS = NamedJsonCalls(
    section_open=("<｜tool▁calls▁begin｜>",),
    call_open=("<｜tool▁call▁begin｜>",),
    arguments_open=("<｜tool▁sep｜>",),
    call_close=("<｜tool▁call▁end｜>",),
    section_close=("<｜tool▁calls▁end｜>",),
)
_DEEPSEEK_V3 = Family(
    "deepseek-v3",
    THINK_TAGS,
    "if_on",
    padded=True,
    calls=replace(
        _DEEPSEEK_CALLS,
        name_prefix="function<｜tool▁sep｜>",
        arguments_open=("\n```json\n",),
        arguments_close="\n```",
        separator="\n",
    ),
    leaks=("<｜end▁of▁sentence｜>",),
)
_DEEPSEEK_V31 = replace(
    _DEEPSEEK_V3,
    name="deepseek-v3.1",
    prefilled=True,
    prefilled_after_results=False,
    padded=False,
    calls=_DEEPSEEK_CALLS,
)

# Each release has its own spelling, and every profile reads all of them: V3.2's, V4's and V4.1's.
_DEEPSEEK_V32 = replace(
    _DEEPSEEK_V31,
    name="deepseek-v3.2",
    prefilled_after_results=None,
    calls=TaggedCalls(
        lead="\n\n",
        section_open=("<｜DSML｜function_calls>", "<｜DSML｜tool_calls>", "<｜DSML｜ calls>"),
        call_open=("<｜DSML｜invoke ", "<｜DSML｜ invoke "),
        name_attribute="name",
        name_close=">",
        key_open=("<｜DSML｜parameter ", "<｜DSML｜ parameter "),
        key_attribute="name",
        type_attribute="string",
        text_type="true",
        key_close=">",
        value_close=("</｜DSML｜parameter>", "</｜DSML｜ parameter>"),
        call_close=("</｜DSML｜invoke>", "</｜DSML｜ invoke>"),
        section_close=("</｜DSML｜function_calls>", "</｜DSML｜tool_calls>", "</｜DSML｜ calls>"),
    ),
    prompt="deepseek-v3.2",
)

_GLM = Family(
    "glm-4.5",
    THINK_TAGS,
    padded=True,
    switch="enable_thinking",
    calls=TaggedCalls(
        call_open=("<tool_call>",),
        name_close="\n",
        key_open=("<arg_key>",),
        key_close="</arg_key>",
        value_open="<arg_value>",
        value_close=("</arg_value>",),
        call_close=("</tool_call>",),
        control_tokens=False,
    ),
    leaks=("<|endoftext|>", "<|user|>", "<|observation|>"),
)

_MINIMAX_M2 = Family(
    "minimax-m2",
    THINK_TAGS,
    "always",
    prefilled=True,
    padded=True,
    calls=TaggedCalls(
        section_open=("<minimax:tool_call>",),
        call_open=("<invoke ",),
        name_attribute="name",
        name_close=">",
        key_open=("<parameter ",),
        key_attribute="name",
        key_close=">",
        value_close=("</parameter>",),
        call_close=("</invoke>",),
        section_close=("</minimax:tool_call>",),
        control_tokens=False,
    ),
    leaks=("[e~[", "]~b]"),
)

_LLAMA_JSON = JsonCalls(call_open=("<|python_tag|>",), bare=True, arguments_key="parameters", separator="; ")
_LLAMA_PYTHON = PythonCalls(section_open=("<|python_start|>",), section_close=("<|python_end|>",))
_LLAMA3 = Family(
    "llama3",
    calls=_LLAMA_JSON,
    other_calls=PythonCalls(section_open=_LLAMA_JSON.call_open),  # Llama 3.2's small models
    leaks=("<|end_of_text|>", "<|eom_id|>", "<|eot_id|>"),
)
_LLAMA4 = Family(
    "llama4", calls=_LLAMA_PYTHON, other_calls=_LLAMA_JSON, leaks=("<|end_of_text|>", "<|eom|>", "<|eot|>")
)

_MISTRAL = Family(
    "mistral",
    Span("[THINK]", "[/THINK]"),
    switch="reasoning_effort",
    lacks_switch=r"devstral|magistral|mixtral|ministral|nemo|-7b|small-?3|-2[345][01][0-9]",
    efforts={"off": "none", **dict.fromkeys(("minimal", "low", "medium", "xhigh", "ultra", "max"), "high")},
    calls=NamedJsonCalls(call_open=("[TOOL_CALLS]",), id_open="[CALL_ID]", arguments_open=("[ARGS]",)),
    other_calls=JsonCalls(call_open=("[TOOL_CALLS]",), listed=True),
    leaks=("</s>",),
    call_ids="mistral",
)

_GEMMA4 = Family(
    "gemma4",
    Span("<|channel>thought", "<channel|>"),
    "if_on",
    padded=True,
    label="thought\n",
    switch="enable_thinking",
    calls=BracedCalls(
        call_open=("<|tool_call>",), name_prefix="call:", quote='<|"|>', call_close=("<tool_call|>",)
    ),
    leaks=("<eos>", "<turn|>", "<|tool_response>"),
)

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        GENERIC,
        _KIMI_K2,
        _KIMI_K25,
        # It writes the opening tag itself; starting inside reasoning is right whether or not the tag comes.
        replace(_KIMI_K25, name="kimi-k2-thinking", thinks="always", prompt="template"),
        _KIMI_K3,
        _GPT_OSS,
        _QWEN3,
        replace(_QWEN3, name="qwen3-thinking", thinks="always", prefilled=True),
        replace(_QWEN3, name="qwen3-instruct", thinks="if_on"),
        _QWEN3_CODER,
        replace(_QWEN3_CODER, name="qwen3.5", prefilled=True),
        replace(_QWEN3_CODER, name="qwen3.5-small", thinks="if_on", prefilled=True),
        _DEEPSEEK_V3,
        replace(_DEEPSEEK_V3, name="deepseek-r1", thinks="always", prefilled=True),
        _DEEPSEEK_V31,
        _DEEPSEEK_V32,
        replace(_DEEPSEEK_V32, name="deepseek-v4", prompt="template"),
        replace(_DEEPSEEK_V32, name="deepseek-v4.1", prompt="template"),
        _GLM,
        replace(_GLM, name="glm-4.7", prefilled=True),
        replace(_GLM, name="glm-5", prefilled=True),
        replace(_GLM, name="glm-5.3", thinks="always", prefilled=True),
        _MINIMAX_M2,
        _LLAMA3,
        _LLAMA4,
        _MISTRAL,
        _GEMMA4,
        replace(_GEMMA4, name="gemma4-prefilled", prefilled_after_results=True),
    )
}


def detect(names: Sequence[str], model_type: str | None, template: str | None) -> tuple[Family, str] | None:
    """The built-in family of a model, and the evidence in a few words."""
    found = identify(names, model_type, template)
    return (FAMILIES[found[0]], found[1]) if found else None
