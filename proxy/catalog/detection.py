"""Which family a model belongs to, by its names, its `model_type` and its chat template.

An operator may have chosen the name, so it counts only where the checkpoint's own files allow it.
"""

import re
from collections.abc import Iterable, Sequence

# Most specific first. Names are matched in lower case, with "_" and " " read as "-".
# None marks a relative that writes another format.
_POINT = r"[.p-]"
_END = r"(?![0-9]*b|[0-9])"  # of a version, so that the 8 in qwen3-8b is not one
_BY_NAME: tuple[tuple[str, str | None], ...] = (
    (r"kimi-?k3", "kimi-k3"),
    (r"kimi-?k2-thinking", "kimi-k2-thinking"),
    (rf"kimi-?k2{_POINT}?[5-9]{_END}", "kimi-k2.5"),
    (r"kimi-?k2(?!\.?[0-9])", "kimi-k2"),
    (r"gpt-?oss", "gpt-oss"),
    (r"deepseek-?r1", "deepseek-r1"),
    (rf"deepseek-?v4{_POINT}?[1-9]{_END}", "deepseek-v4.1"),
    (r"deepseek-?v4", "deepseek-v4"),
    (rf"deepseek-?v3{_POINT}?(?:1{_END}|2-exp)", "deepseek-v3.1"),
    (rf"deepseek-?v3{_POINT}?2{_END}", "deepseek-v3.2"),
    (r"deepseek-?v3", "deepseek-v3"),
    (r"qwen-?4(?![0-9]*b)|minimax-?m[13]", None),
    (rf"qwen-?3{_POINT}5-(?:0{_POINT}8|2)b", "qwen3.5-small"),
    (rf"qwen-?3{_POINT}[5-9]{_END}", "qwen3.5"),
    (r"qwen-?3-coder", "qwen3-coder"),
    (r"qwen-?3.*-thinking|qwq", "qwen3-thinking"),
    (rf"qwen-?3.*-instruct|qwen-?2{_POINT}5", "qwen3-instruct"),
    (r"qwen-?3|hermes", "qwen3"),
    (rf"glm-?5{_POINT}[3-9]{_END}", "glm-5.3"),
    (r"glm-?5", "glm-5"),
    (rf"glm-?4{_POINT}?7{_END}", "glm-4.7"),
    (rf"glm-?4{_POINT}?[56]{_END}", "glm-4.5"),
    (r"minimax-?m2", "minimax-m2"),
    (rf"llama-?4{_END}", "llama4"),
    (rf"llama-?3{_POINT}[123]{_END}", "llama3"),
    (r"m(?:is|ix|inis|agis)tral|devstral", "mistral"),
    (rf"gemma-?4{_END}", "gemma4"),
)

# The families that report each model_type. The first is taken when nothing else tells them apart.
_KIMI_K2 = ("kimi-k2", "kimi-k2-thinking", "kimi-k2.5")
_QWEN_JSON = ("qwen3", "qwen3-thinking", "qwen3-instruct", "qwen3-coder", "deepseek-r1")
_BY_MODEL_TYPE: tuple[tuple[str, tuple[str, ...]], ...] = (
    ("kimi_k31?", ("kimi-k3",)),
    ("kimi_k25", ("kimi-k2.5",)),
    ("kimi_k2", _KIMI_K2),
    ("gpt_oss", ("gpt-oss",)),
    ("qwen3_5(_moe)?", ("qwen3.5", "qwen3.5-small")),
    ("qwen2|qwen3(_next|_vl)?(_moe)?", _QWEN_JSON),
    ("deepseek_v41", ("deepseek-v4.1",)),
    ("deepseek_v4", ("deepseek-v4", "deepseek-v4.1")),
    ("deepseek_v32", ("deepseek-v3.2", "deepseek-v3.1")),
    ("deepseek_v3", ("deepseek-v3", "deepseek-r1", "deepseek-v3.1", "deepseek-v3.2", *_KIMI_K2)),
    ("glm4_moe", ("glm-4.5", "glm-4.7")),
    ("glm4_moe_lite", ("glm-4.7",)),
    ("glm_moe_dsa|glm5_next", ("glm-5", "glm-5.3")),
    ("minimax_m2", ("minimax-m2",)),
    ("llama4", ("llama4",)),
    ("mistral3?|mixtral|ministral3?", ("mistral", "qwen3")),
    ("gemma4(_unified)?", ("gemma4", "gemma4-prefilled")),
)

# What a template must contain, as patterns, and the families that have such a template.
_QUOTE = r"""['"]"""
_GENERATION = r"add_generation_prompt(?!.*add_generation_prompt).*"
_OPENS_THINK = rf"{_GENERATION}<think>(?:\\n|\n)?{_QUOTE}"
_BY_TEMPLATE: tuple[tuple[tuple[str, ...], tuple[str, ...]], ...] = (
    (("<.tool_calls_section_begin.>", "<think>", "thinking is"), ("kimi-k2.5",)),
    (("<.tool_calls_section_begin.>", "<think>"), ("kimi-k2-thinking", "kimi-k2.5")),
    (("<.tool_calls_section_begin.>",), _KIMI_K2),
    ((r"<\|open\|>", r"<\|sep\|>"), ("kimi-k3",)),
    ((r"<\|channel\|>", r"<\|message\|>"), ("gpt-oss",)),
    (("｜DSML｜",), ("deepseek-v3.2", "deepseek-v4", "deepseek-v4.1")),
    (("<｜tool▁sep｜>", "```json", "</think>"), ("deepseek-r1", "deepseek-v3")),
    (("<｜tool▁sep｜>", "```json"), ("deepseek-v3", "deepseek-r1")),
    (("<｜tool▁sep｜>",), ("deepseek-v3.1", "deepseek-v3.2", "deepseek-v4", "deepseek-v4.1")),
    (("<minimax:tool_call>",), ("minimax-m2",)),
    (("<arg_key>", _OPENS_THINK, "enable_thinking"), ("glm-4.7", "glm-5", "glm-5.3")),
    (("<arg_key>", "enable_thinking"), ("glm-4.5", "glm-4.7", "glm-5", "glm-5.3")),
    (("<arg_key>",), ("glm-5.3", "glm-4.5", "glm-4.7", "glm-5")),
    (
        ("<tool_call>", "<function=", _OPENS_THINK, f"{_GENERATION}enable_thinking is true"),
        ("qwen3.5-small",),
    ),
    (("<tool_call>", "<function=", _OPENS_THINK), ("qwen3.5",)),
    (("<tool_call>", "<function="), ("qwen3-coder", "qwen3.5", "qwen3.5-small")),
    (("<tool_call>", "enable_thinking"), ("qwen3", "qwen3-thinking")),
    (("<tool_call>", _OPENS_THINK), ("qwen3-thinking",)),
    (("<tool_call>",), ("qwen3", "qwen3-instruct", "qwen3-thinking")),
    ((r"<\|tool_call>", f"tool_response{_QUOTE} and enable_thinking"), ("gemma4-prefilled",)),
    ((r"<\|tool_call>",), ("gemma4",)),
    ((r"\[TOOL_CALLS\]",), ("mistral",)),
    ((r"<\|header_start\|>",), ("llama4",)),
    ((r"<\|start_header_id\|>", "ipython"), ("llama3",)),
)


def identify(names: Sequence[str], model_type: str | None, template: str | None) -> tuple[str, str] | None:
    """The built-in profile for a model with these served names and paths, and the evidence for it."""
    named = _named([name.rstrip("/").rpartition("/")[2] for name in names]) or _named(names)
    if named and named[0][0] is None:
        return None
    kind = (model_type or "").removesuffix("_text")
    by_type = next((found for pattern, found in _BY_MODEL_TYPE if re.fullmatch(pattern, kind)), ())
    by_template = next((found for signs, found in _BY_TEMPLATE if _shows(template or "", signs)), ())
    both = [family for family in by_template if family in by_type]
    for family, name in named:
        if family and (family in (both or by_template + by_type) or not (by_template or by_type)):
            return family, f"the model name {name}"
    if by_template:
        return (both or by_template)[0], "the chat template"
    return (by_type[0], f"the model_type {model_type}") if by_type else None


def _named(names: Sequence[str]) -> list[tuple[str | None, str]]:
    return [(family, name) for pattern, family in _BY_NAME for name in matching(pattern, names)]


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if re.search(pattern, plain(name))]


def plain(name: str) -> str:
    return re.sub("[_ ]", "-", name.lower())


def _shows(template: str, signs: tuple[str, ...]) -> bool:
    return all(re.search(sign, template, re.DOTALL) for sign in signs)
