"""The reasoning tags, the thinking switch, and where output starts."""

import re
from collections.abc import Iterable
from itertools import permutations

from proxy.catalog.family import Span, Switch
from proxy.learning.probes import ANSWER, CALL, NAME, THOUGHT, Probes, switched
from proxy.learning.switches import STRING, Kwarg, changing_kwargs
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

_PAIRED_WORDS = (("start", "end"), ("begin", "end"), ("open", "close"))


def find_reasoning(probes: Probes, source: str, known: Iterable[Span]) -> tuple[Span | None, Switch | None]:
    """The tags and the switch. `known` are the tags of the built-in profiles."""
    known = list(known)
    for kwarg in changing_kwargs(probes, source):
        if tags := _switched_tags(probes, kwarg, source, known):
            return tags, kwarg.as_switch({value: depth(end, tags) for value, end in kwarg.ends.items()})
        if switch := kwarg.by_its_words():
            return _tags(probes, switch, source, known), switch
    return _tags(probes, None, source, known), None


def _switched_tags(probes: Probes, kwarg: Kwarg, source: str, known: list[Span]) -> Span | None:
    """The tags that one of its values leaves more open than another does."""
    likely = None
    pairs = permutations(kwarg.one_for_each_end(), 2)
    for on, off in sorted(pairs, key=lambda pair: kwarg.sense(pair[1]) - kwarg.sense(pair[0])):
        switch, on_end, off_end = Switch(kwarg.name, (on,), (off,)), kwarg.ends[on], kwarg.ends[off]
        tags = _tags(probes, switch, source, known)
        if not tags or depth(on_end, tags) <= depth(off_end, tags):
            continue
        if depth(off_end, tags) == 0 <= kwarg.sense(off) and tokens_in(beyond(off_end, on_end)):
            continue  # it opens reasoning with another tag, as K2-Horizon's lower efforts do
        is_printed = _printed_tags(probes, switch.kwargs(True))
        if is_printed or tags in known or tags.close == _closer(tags.open, source):
            return tags
        # Read the wrong way round, two prompts also give tags, so then the values' own words must agree.
        likely = likely or (tags if kwarg.sense(on) > kwarg.sense(off) else None)
    return likely


def _tags(probes: Probes, switch: Switch | None, source: str, known: list[Span]) -> Span | None:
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


def _prompted_tags(probes: Probes, switch: Switch | None, source: str, known: list[Span]) -> Span | None:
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
    for candidate in [opener] if opener else dict.fromkeys(tokens_in(" ".join(STRING.findall(source)))):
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


def depth(prompt: str, tags: Span) -> int:
    """1 if the prompt opens reasoning, -1 if it closes it, and 0 if it leaves that to the model."""
    return 1 if is_open(prompt, tags) else -prompt.rstrip().endswith(tags.close)


def start_keys(probes: Probes, tags: Span, switch: Switch | None, engine_prompt: str | None) -> JsonObject:
    """The profile's keys that say where output starts. It has no `thinks` if the prompts do not tell."""
    default, whole = probes.prompt({}) or "", probes.whole_prompt({})
    on, off = (probes.prompt(switched(switch, setting)) or default for setting in (True, False))
    if engine_prompt is not None:
        default = engine_prompt
    depth_on, depth_off, unasked = (depth(prompt, tags) for prompt in (on, off, default))
    prefilled = 1 in (depth_on, unasked)
    keys: JsonObject = {"prefilled": prefilled}
    is_adaptive = switch and switch.adaptive and whole == probes.whole_prompt(switch.kwargs("adaptive"))
    if depth_off < unasked < depth_on or (is_adaptive and not unasked):
        keys["thinks"] = "adaptive"
    elif depth_on > depth_off:
        keys["thinks"] = "unless_off" if unasked > depth_off else "if_on"
    elif prefilled:
        keys["thinks"] = "always"
    elif switch:
        is_off = whole == probes.whole_prompt(switched(switch, False))
        keys["thinks"] = "if_on" if is_off else "unless_off"
    after_result = probes.prompt_after_result(switched(switch, True))
    keys["prefilled-after-results"] = prefilled if after_result is None else is_open(after_result, tags)
    return keys | switch_keys(switch)


def switch_keys(switch: Switch | None) -> JsonObject:
    if switch is None:
        return {}
    values = zip(Switch._fields, switch, Switch.named(switch.name), strict=True)
    unusual = {
        f"switch-{key}": list(own) for key, own, usual in values if repr(own) != repr(usual)
    }  # 0 == False
    return {"switch": switch.name} | unusual


def is_padded(probes: Probes, tags: Span, on: JsonObject) -> bool:
    printed = f"{probes.turn(on, ANSWER, THOUGHT)}{probes.prompt(on)}"
    return any(f"{tag}\n" in printed for tag in tags)
