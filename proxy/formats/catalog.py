"""The built-in families, and which of them a model belongs to."""

import re
from dataclasses import replace

from proxy.formats.family import Family, Span
from proxy.formats.sections import SectionCalls

THINK_TAGS = Span("<think>", "</think>")

GENERIC = Family("generic")

_KIMI_K2 = Family(
    "kimi-k2",
    calls=SectionCalls(
        section_open=("<|tool_calls_section_begin|>", "<|tool_call_section_begin|>"),
        call_open=("<|tool_call_begin|>",),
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
# It writes the opening tag itself; starting inside reasoning is right whether or not the tag comes.
_KIMI_K2_THINKING = replace(_KIMI_K25, name="kimi-k2-thinking", thinks="always", prompt="template")
_QWEN3 = Family("qwen3", THINK_TAGS, switch="enable_thinking")
_DEEPSEEK_V3 = Family("deepseek-v3", THINK_TAGS, "if_on")
_DEEPSEEK_V32 = replace(_DEEPSEEK_V3, name="deepseek-v3.2", prefilled=True, prompt="deepseek-v3.2")

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        GENERIC,
        _KIMI_K2,
        _KIMI_K25,
        _KIMI_K2_THINKING,
        Family(
            "kimi-k3", Span("<|open|>think<|sep|>", "<|close|>think<|sep|>"), prefilled=True, prompt="kimi-k3"
        ),
        Family("gpt-oss", prompt="harmony"),
        _QWEN3,
        replace(_QWEN3, name="qwen3-thinking", thinks="always", prefilled=True),
        replace(_QWEN3, name="qwen3-instruct"),
        replace(_QWEN3, name="qwen3-coder"),
        replace(_QWEN3, name="qwen3.5", prefilled=True),
        _DEEPSEEK_V3,
        replace(_DEEPSEEK_V3, name="deepseek-r1", thinks="always", prefilled=True),
        replace(_DEEPSEEK_V3, name="deepseek-v3.1", prefilled=True),
        _DEEPSEEK_V32,
        replace(_DEEPSEEK_V32, name="deepseek-v4"),
        replace(_DEEPSEEK_V32, name="deepseek-v4.1"),
        replace(_QWEN3, name="glm-4.5"),
        replace(_QWEN3, name="glm-4.7", prefilled=True),
        replace(_QWEN3, name="glm-5", prefilled=True),
        replace(_QWEN3, name="glm-5.3", thinks="always", prefilled=True),
        Family("minimax-m2", THINK_TAGS, "always", prefilled=True),
        Family("llama3"),
        Family("llama4"),
        Family("mistral", Span("[THINK]", "[/THINK]"), call_ids="mistral"),
        Family("gemma4", Span("<|channel>thought\n", "<channel|>"), "if_on", switch="enable_thinking"),
    )
}

# Most specific first. Names are matched in lower case, with "_" and " " read as "-".
_BY_NAME = (
    (r"kimi-?k2-thinking", _KIMI_K2_THINKING),
    (r"kimi-?k2[.p-]?[56](?![0-9b])", _KIMI_K25),
    (r"kimi-?k2(?!\.?[0-9])", _KIMI_K2),
)
_BY_MODEL_TYPE = {"kimi_k25": _KIMI_K25, "kimi_k2": _KIMI_K2}
# A family, and what its chat template must contain.
_BY_TEMPLATE = (
    (_KIMI_K25, ("<|tool_calls_section_begin|>", "<think>", "thinking is")),
    (_KIMI_K2_THINKING, ("<|tool_calls_section_begin|>", "<think>")),
    (_KIMI_K2, ("<|tool_calls_section_begin|>",)),
)


def detect(names: list[str], model_type: str | None, template: str | None) -> tuple[Family, str] | None:
    """The family of a model with these served names and paths, and the evidence in a few words."""
    clues = _clues(names, model_type, template or "")
    # Every later K2 also looks like the first: K2-Thinking has its model_type, and aliases drop the version.
    return next((clue for clue in clues if clue[0] is not _KIMI_K2), clues[0] if clues else None)


def _clues(names: list[str], model_type: str | None, template: str) -> list[tuple[Family, str]]:
    clues = [
        (family, f"the model name {name}")
        for pattern, family in _BY_NAME
        for name in names
        if re.search(pattern, re.sub("[_ ]", "-", name.lower()))
    ]
    if model_type in _BY_MODEL_TYPE:
        clues.append((_BY_MODEL_TYPE[model_type], f"the model_type {model_type}"))
    clues += [
        (family, "the chat template")
        for family, signs in _BY_TEMPLATE
        if all(sign in template for sign in signs)
    ]
    return clues
