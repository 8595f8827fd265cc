"""The reasoning tags, the thinking switch, and where output starts."""

import re
from collections.abc import Iterable

from proxy.catalog.family import Span
from proxy.learning.probes import ANSWER, CALL, COMMON_SWITCHES, NAME, THOUGHT, Probes, switched
from proxy.learning.text import (
    between,
    beyond,
    last_marker,
    shared_end,
    shared_start,
    split_markers,
    tokens_in,
)
from proxy.wire.jsonio import JsonObject

# Tried when the engine renders, since the template's own names cannot be read then.
_OTHER_SWITCHES = ("reasoning", "enable_reasoning", "think", "use_thinking")
_SOUNDS_LIKE_SWITCH = re.compile("think|reason|thought", re.IGNORECASE)
_SOUNDS_LIKE_AMOUNT = re.compile("budget|effort|level|length|token", re.IGNORECASE)
_JINJA_CODE = re.compile(r"\{%.*?%\}|\{\{.*?\}\}", re.DOTALL)
_STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", re.DOTALL)
_VARIABLE = re.compile(r"(?<![\w.])[A-Za-z_]\w*")
_NO_SWITCHES = {"messages", "tools", "documents", "add_generation_prompt"}
_MOST_SWITCHES = 80
_PAIRED_WORDS = (("start", "end"), ("begin", "end"), ("open", "close"))


def changing_kwargs(probes: Probes, source: str) -> list[str]:
    """The kwargs that change the prompt between true and false, the likeliest switch first."""
    for name in COMMON_SWITCHES:
        if _changes_prompt(probes, name):
            return [name]
    code = _STRING.sub("", " ".join(_JINJA_CODE.findall(source)))
    names = dict.fromkeys(_VARIABLE.findall(code)) if source else _OTHER_SWITCHES
    unknown = [name for name in names if name not in _NO_SWITCHES]
    unknown.sort(key=lambda name: not _SOUNDS_LIKE_SWITCH.search(name))
    return [name for name in unknown[:_MOST_SWITCHES] if _is_boolean(probes, name)]


def _is_boolean(probes: Probes, name: str) -> bool:
    """A budget or a level also changes the prompt, but a template would print it or compare it."""
    if _SOUNDS_LIKE_AMOUNT.search(name) or not _changes_prompt(probes, name):
        return False
    return probes.whole_prompt({}) in (probes.whole_prompt({name: on}) for on in (True, False))


def _changes_prompt(probes: Probes, name: str) -> bool:
    on, off = probes.whole_prompt({name: True}), probes.whole_prompt({name: False})
    return bool(on and off and on != off)


def find_reasoning(probes: Probes, source: str, known: Iterable[Span]) -> tuple[Span | None, str | None]:
    """The tags and the switch. `known` are the tags of the built-in profiles."""
    known = list(known)
    for name in changing_kwargs(probes, source):
        tags = _tags(probes, name, source, known)
        on, off = (probes.prompt(switched(name, setting)) or "" for setting in (True, False))
        if name in COMMON_SWITCHES or (tags and _depth(on, tags) > _depth(off, tags)):
            return tags, name
        if on == off and _SOUNDS_LIKE_SWITCH.search(name) and not re.match("no|disable|skip", name):
            return tags, name  # it changes the system prompt
    return _tags(probes, None, source, known), None


def _tags(probes: Probes, switch: str | None, source: str, known: list[Span]) -> Span | None:
    on = switched(switch, True)
    return _printed_tags(probes, on) or _prompted_tags(probes, switch, source, known)


def _printed_tags(probes: Probes, on: JsonObject) -> Span | None:
    """From a past message with reasoning. Some templates print it only beside an answer, or only a call."""
    answer = probes.turn(on, ANSWER, THOUGHT) or ""
    call = probes.turn(on, "", THOUGHT, [CALL]) or ""
    before_answer, before_call = between(answer, THOUGHT, ANSWER), between(call, THOUGHT, NAME)
    plain = (probes.turn(on, ANSWER) or "").partition(ANSWER)[0]
    if before_answer and before_call:
        close = shared_start(before_answer.lstrip(), before_call.lstrip())
    elif before_answer:
        close = before_answer.removesuffix(shared_end(before_answer, plain)).strip() or before_answer
    else:
        plain_call = (probes.turn(on, calls=[CALL]) or "").partition(NAME)[0]
        close = before_call.removesuffix(shared_end(before_call, plain_call)).strip()
        close = close or "".join(split_markers(before_call)[:1])
    if not close.strip():
        return None
    head, prompt = (answer if before_answer else call).partition(THOUGHT)[0], probes.prompt(on) or ""
    openers = (beyond(head, prompt), beyond(head, plain), beyond(prompt, head), last_marker(head))
    opener = next(filter(None, map(str.strip, openers)), "")
    return Span(opener, close.strip()) if opener else None


def _prompted_tags(probes: Probes, switch: str | None, source: str, known: list[Span]) -> Span | None:
    """From the prompts alone, for a template that drops past reasoning."""
    on, off = ((probes.prompt(switched(switch, setting)) or "").rstrip() for setting in (True, False))
    for tags in known:
        if on.endswith(tags.open) or (off.endswith(tags.close) and tags.close == _closer(tags.open, "")):
            return tags
    plain = (probes.turn(switched(switch, True), ANSWER) or "").partition(ANSWER)[0]
    only_on, only_off = beyond(on, off).strip(), beyond(off, on).strip()
    if only_off and tokens_in(only_off):
        markers = split_markers(only_off)
        opener = only_on or (markers[0] if len(markers) > 1 else last_marker(on))
        return Span(opener, markers[-1])
    # With no closing tag in any prompt, the template's source must hold the one that pairs with the opener.
    opener = only_on or beyond(on, plain).strip()
    for candidate in [opener] if opener else dict.fromkeys(tokens_in(" ".join(_STRING.findall(source)))):
        close = _closer(candidate, source)
        if close and (opener or _drops_reasoning(probes, Span(candidate, close))):
            return Span(candidate, close)
    return None


def _closer(opener: str, source: str) -> str:
    """The closing tag by the usual ways to spell one. With a source, only one that it holds or XML's."""
    slashed = re.sub(r"^(\W+)", r"\1/", opener)
    spellings = [slashed, f"{opener[:1]}/{opener[1:]}"]
    for first, last in _PAIRED_WORDS:
        spellings += [opener.replace(first, last), opener.replace(first.upper(), last.upper())]
    held = [spelling for spelling in spellings if spelling != opener and spelling in source]
    return held[0] if held else slashed if re.fullmatch(r"<[\w:.-]+>", opener) else ""


def _drops_reasoning(probes: Probes, tags: Span) -> bool:
    """Whether the template cuts this span out of a past answer."""
    printed = probes.history(f"{tags.open}{THOUGHT}{tags.close}{ANSWER}")
    return ANSWER in printed and THOUGHT not in printed


def is_open(prompt: str, tags: Span) -> bool:
    return tags.open in prompt and tags.close not in prompt.rpartition(tags.open)[2]


def _depth(prompt: str, tags: Span) -> int:
    """1 if the prompt opens reasoning, -1 if it closes it, and 0 if it leaves that to the model."""
    return 1 if is_open(prompt, tags) else -prompt.rstrip().endswith(tags.close)


def start_keys(probes: Probes, tags: Span, switch: str | None, engine_prompt: str | None) -> JsonObject:
    """The profile's keys that say where output starts. It has no `thinks` if the prompts do not tell."""
    default = probes.prompt({}) or ""
    on, off = (probes.prompt(switched(switch, setting)) or default for setting in (True, False))
    if engine_prompt is not None:
        default = engine_prompt
    depth_on, depth_off, depth = (_depth(prompt, tags) for prompt in (on, off, default))
    prefilled = 1 in (depth_on, depth)
    keys: JsonObject = {"prefilled": prefilled}
    if depth_on > depth_off:
        keys["thinks"] = "unless_off" if depth > depth_off else "if_on"
    elif prefilled:
        keys["thinks"] = "always"
    elif switch:
        is_off = probes.whole_prompt({}) == probes.whole_prompt(switched(switch, False))
        keys["thinks"] = "if_on" if is_off else "unless_off"
    after_result = probes.prompt_after_result(switched(switch, True))
    keys["prefilled-after-results"] = prefilled if after_result is None else is_open(after_result, tags)
    return keys | ({"switch": switch} if switch else {})


def is_padded(probes: Probes, tags: Span, on: JsonObject) -> bool:
    printed = f"{probes.turn(on, ANSWER, THOUGHT)}{probes.prompt(on)}"
    return any(f"{tag}\n" in printed for tag in tags)
