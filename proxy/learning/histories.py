"""Which shapes of history a template refuses, drops or misprints, and which efforts it refuses."""

import json
from collections.abc import Iterator

from proxy.catalog.family import HISTORY_SHAPES, Family
from proxy.learning.local import LocalRender
from proxy.learning.probes import ANSWER, ASKED, IDS, KEY, NAME, RESULT, TOOLS, VALUE, Render
from proxy.wire.jsonio import JsonObject

_NOTE, _MORE = "Keep to the path", "And then south"
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_EFFORT_ALIASES = {"off": "none", "ultra": "max"}

_SYSTEM: JsonObject = {"role": "system", "content": _NOTE}
_AGAIN: JsonObject = {"role": "user", "content": _MORE}
_ANSWERED: JsonObject = {"role": "assistant", "content": ANSWER}
_FUNCTION = {"name": NAME, "arguments": json.dumps({KEY: VALUE})}
_CALLED: JsonObject = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"id": IDS[0], "type": "function", "function": _FUNCTION}],
}
_RETURNED: JsonObject = {"role": "tool", "tool_call_id": IDS[0], "name": NAME, "content": RESULT}


def history_keys(render: Render, family: Family, shows_calls: bool) -> JsonObject:
    """The keys of a profile file in which the template differs from this family."""
    if family.prompt != "template":  # engines build its prompt with code, whatever the template says
        return {}
    found = set(_Histories(render).faults(shows_calls))
    if family.call_ids == "mistral":  # an engine may use Mistral's own encoder instead
        found.update(family.mishandles)
    keys: JsonObject = {}
    if found != set(family.mishandles):
        keys["mishandles"] = [shape for shape in HISTORY_SHAPES if shape in found]
    if efforts := _refused_efforts(render):
        keys["efforts"] = {**family.efforts_for(""), **efforts}
    return keys


def _refused_efforts(render: Render) -> dict[str, str]:
    """Each with the nearest that is taken: the higher of two, and never one that turns reasoning off."""

    def takes(effort: str) -> bool:
        return isinstance(render([ASKED], [], {"reasoning_effort": effort}), str)

    if takes("unheard-of"):
        return {}
    taken = [at for at, effort in enumerate(_EFFORTS) if takes(effort)]
    nearest = {}
    for at, effort in enumerate(_EFFORTS) if taken else ():
        nearest[effort] = _EFFORTS[min((each == 0 < at, abs(each - at), -each, each) for each in taken)[-1]]
    aliases = {alias: nearest[same] for alias, same in _EFFORT_ALIASES.items() if taken and not takes(alias)}
    return {effort: other for effort, other in nearest.items() if effort != other} | aliases


class _Histories:
    def __init__(self, render: Render) -> None:
        self._render = render
        self._tools = TOOLS if isinstance(render([ASKED], TOOLS, {}), str) else []

    def faults(self, shows_calls: bool) -> Iterator[str]:
        takes_system = self._prints(_SYSTEM, ASKED) or self._prints(_SYSTEM, ASKED, tools=[])
        if not takes_system:
            yield "system"
        if self._prints(ASKED, _ANSWERED, _AGAIN):
            before_question = self._prints(ASKED, _ANSWERED, _SYSTEM, _AGAIN)
            if not (before_question and self._prints(ASKED, _SYSTEM, _ANSWERED, _AGAIN)):
                yield "late-system"
            if not self._prints(ASKED, _AGAIN):
                yield "repeated-role"
            if not self._prints(_ANSWERED, ASKED):
                yield "assistant-first"
        if (
            self._misprints_parts(ASKED)
            or self._misprints_parts(ASKED, _ANSWERED, _AGAIN, at=1)
            or (takes_system and self._misprints_parts(_SYSTEM, ASKED))
        ):
            yield "list-content"
        yield from self._loop_faults(shows_calls, [_SYSTEM] if takes_system else [])
        if self._tools:
            yield from self._tool_faults()

    def _loop_faults(self, shows_calls: bool, opening: list[JsonObject]) -> Iterator[str]:
        loop = self._render([ASKED, _CALLED, _RETURNED], self._tools, {})
        if not isinstance(loop, str) and (shows_calls or not isinstance(self._render, LocalRender)):
            return  # the fault may lie with the probe, or with the engine's route
        called = _CALLED
        if not shows_calls and not (isinstance(loop, str) and VALUE in loop):
            yield "calls"
            called = _ANSWERED  # as it will be sent
        if not self._prints(ASKED, called, _RETURNED):
            yield "results"
            return
        if not self._prints(*opening, called, _RETURNED):
            yield "no-user"
        if not self._prints(ASKED, called, _RETURNED, _AGAIN):
            yield "user-after-result"
        if not self._prints(ASKED, called, _AGAIN, _RETURNED):
            yield "split-results"
        if called is _CALLED and not self._prints(ASKED, _ANSWERED, _RETURNED):
            yield "lone-result"
        if self._misprints_parts(ASKED, called, _RETURNED, at=2):
            yield "list-result"

    def _tool_faults(self) -> Iterator[str]:
        function = TOOLS[0]["function"]
        variants = {
            "undescribed-tool": {key: value for key, value in function.items() if key != "description"},
            "null-required": function | {"parameters": function["parameters"] | {"required": None}},
        }
        for shape, variant in variants.items():
            if not self._prints(ASKED, tools=[{"type": "function", "function": variant}]):
                yield shape

    def _prints(self, *messages: JsonObject, tools: list[JsonObject] | None = None) -> bool:
        """Whether each message's text comes out, in order."""
        text = self._render(list(messages), self._tools if tools is None else tools, {})
        if not isinstance(text, str):
            return False
        # Some templates print the leading system message beside the last question.
        leads = messages[0] is _SYSTEM
        places = [text.find(message["content"]) for message in messages[leads:] if message["content"]]
        return -1 not in places and places == sorted(places) and (not leads or _NOTE in text)

    def _misprints_parts(self, *messages: JsonObject, at: int = 0) -> bool:
        role, said = messages[at]["role"], messages[at]["content"]
        if isinstance(self._render, LocalRender):  # it would join the parts itself
            return not self._render.takes_parts(role)
        listed = list(messages)
        listed[at] = messages[at] | {"content": [{"type": "text", "text": said}]}
        text = self._render(listed, self._tools, {})
        if not isinstance(text, str) or said not in text:
            return self._prints(*messages)
        return f"'{said}'" in text or f'"text": "{said}"' in text
