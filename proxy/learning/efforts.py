"""Which efforts a template refuses or misreads, and the nearest that works.

GLM-5.2 prints "High" for high and "Max" for anything else. So only those two work, and low becomes high.
"""

import re

from proxy.catalog.family import EFFORT, EFFORT_ALIASES, EFFORTS, Family
from proxy.learning.probes import QUESTION, Probes, switched
from proxy.learning.reasoning import depth
from proxy.learning.switches import UNHEARD_OF
from proxy.wire.jsonio import JsonObject


def effort_keys(probes: Probes, family: Family) -> JsonObject:
    """The `efforts` of a profile file, if the template shows any."""
    if family.prompt != "template":  # engines build its prompt with code, whatever the template says
        return {}
    switch, on = family.switch, switched(family.switch, True)
    prompts = {
        effort: prompt
        for effort in (*EFFORTS, *EFFORT_ALIASES, UNHEARD_OF)
        if (prompt := probes.whole_prompt(on | {EFFORT: effort}))
    }
    # Where the effort is the switch, those that turn reasoning off are the switch's business.
    skipped = {"none", "off", *switch.off} if switch.name == EFFORT else set()
    working = [effort for effort in _meant(prompts) if effort not in skipped]
    if tags := family.reasoning:
        wanted = depth(probes.prompt(on) or "", tags)
        working = [each for each in working if depth(prompts[each].rpartition(QUESTION)[2], tags) == wanted]
    nearest = {}
    for effort in (*EFFORTS, *EFFORT_ALIASES) if working else ():
        other = _nearest(EFFORT_ALIASES.get(effort, effort), working)
        printed = prompts.get(effort, "").lower().replace(effort, other)
        if effort not in skipped and prompts[other].lower().replace(effort, other) != printed:
            nearest[effort] = other
    return {"efforts": {**family.efforts_for(""), **nearest}} if nearest else {}


def _meant(prompts: dict[str, str]) -> list[str]:
    """The efforts whose prompts say what they ask for."""
    taken = [effort for effort in EFFORTS if effort in prompts]
    unknown = prompts.get(UNHEARD_OF)
    named = [effort for effort in taken if prompts[effort] != unknown]
    if unknown is None or not named:
        return taken

    def is_printed(effort: str) -> bool:
        word = re.compile(rf"\b{effort}", re.IGNORECASE)
        return any(len(word.findall(unknown)) > len(word.findall(prompts[each])) for each in named)

    # All the others share one prompt. It stands for the effort that it names, or else for an ordinary one.
    rest = [effort for effort in taken if effort not in named]
    ordinary = [effort for effort in ("medium", "high", "low") if effort in rest]
    return named + (list(filter(is_printed, rest)) or ordinary[:1])


def _nearest(effort: str, working: list[str]) -> str:
    """The higher of two, and never one that turns reasoning off."""
    at = EFFORTS.index(effort)
    places = map(EFFORTS.index, working)
    return EFFORTS[min(places, key=lambda each: (each == 0 < at, abs(each - at), -each))]
