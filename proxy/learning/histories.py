"""Which shapes of history a template refuses, drops or misprints, and how it keeps past reasoning."""

import json
import re
from collections import Counter
from collections.abc import Iterator

from proxy.catalog.family import HISTORY_SHAPES, Family
from proxy.learning.local import LocalRender
from proxy.learning.probes import (
    ANSWER,
    ASKED,
    IDS,
    KEY,
    NAME,
    OPENS_REPLY,
    OTHER_NAME,
    OTHER_VALUE,
    RESULT,
    THOUGHT,
    TOOLS,
    VALUE,
    Render,
    switched,
)
from proxy.learning.text import tokens_in
from proxy.wire.jsonio import JsonObject

_NOTE, _MORE, _REMINDER = "Keep to the path", "And then south", "Dusk comes early"
_OTHER_RESULT = "Stones in place"
# Tried first, and alone when the engine renders.
_KEEP_KWARGS = ("preserve_thinking", "clear_thinking", "drop_thinking", "truncate_history_thinking")
_SOUNDS_LIKE_KEEP = re.compile("think|reason|thought|cot|keep|preserve|retain|histor", re.IGNORECASE)
_MOST_KWARGS = 30

_SYSTEM: JsonObject = {"role": "system", "content": _NOTE}
_AGAIN: JsonObject = {"role": "user", "content": _MORE}
_ANSWERED: JsonObject = {"role": "assistant", "content": ANSWER}
_REMINDED: JsonObject = {"role": "system", "content": _REMINDER}
_IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}
_THINKS = dict.fromkeys(("reasoning_content", "reasoning"), THOUGHT)
_CALLS = [
    {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps({KEY: value})}}
    for call_id, name, value in zip(IDS, (NAME, OTHER_NAME), (VALUE, OTHER_VALUE), strict=True)
]
_CALLED: JsonObject = {"role": "assistant", "content": "", "tool_calls": _CALLS[:1]}
_NAMELESS: JsonObject = {"role": "tool", "tool_call_id": IDS[0], "content": RESULT}
_RETURNED = _NAMELESS | {"name": NAME}
_CALLED_AGAIN = _CALLED | {"tool_calls": _CALLS[1:]}
_RETURNED_AGAIN = _RETURNED | {"tool_call_id": IDS[1], "name": OTHER_NAME, "content": _OTHER_RESULT}


def history_keys(render: Render, family: Family, shows_calls: bool, source: str) -> JsonObject:
    """The keys of a profile file in which the template differs from this family."""
    if family.prompt != "template":  # engines build its prompt with code, whatever the template says
        return {}
    histories = _Histories(render, switched(family.switch, True))
    found = set(histories.faults(shows_calls))
    if family.call_ids == "mistral":  # an engine may use Mistral's own encoder instead
        found.update(family.mishandles)
    if family.reasoning and not histories.continues_reasoning():
        found.add("continued-reasoning")
    if "late-system" in found:
        found.discard("loop-system")  # which it implies
    keys: JsonObject = {}
    if found != set(family.mishandles):
        keys["mishandles"] = [shape for shape in HISTORY_SHAPES if shape in found]
    if not family.names_tool_results and histories.reads_result_names():
        keys["names-tool-results"] = True
    # An engine would have to process an image, and may run a model that takes none.
    if isinstance(render, LocalRender) and histories.prints_result_images() != family.prints_result_images:
        keys["prints-result-images"] = not family.prints_result_images
    if (kwarg := histories.keep_kwarg(source)) and kwarg != family.keep_reasoning:
        keys["keep-reasoning"] = kwarg
    return keys


class _Histories:
    def __init__(self, render: Render, thinking_on: JsonObject) -> None:
        self._render = render
        self._tools = TOOLS if isinstance(render([ASKED], TOOLS, {}), str) else []
        self._on = thinking_on if isinstance(render([ASKED], self._tools, thinking_on), str) else {}
        closed, opened = self._text(ASKED, options={OPENS_REPLY: False}), self._text(ASKED)
        self._reply_opener = opened.removeprefix(closed) if closed and opened.startswith(closed) else ""

    def reads_result_names(self) -> bool:
        return self._text(ASKED, _CALLED, _NAMELESS) != self._text(ASKED, _CALLED, _RETURNED)

    def prints_result_images(self) -> bool:
        """Whether an image in a result adds the tokens that one in a question adds."""

        def added(*earlier: JsonObject, last: JsonObject) -> Counter[str]:
            plain = [{"type": "text", "text": last["content"]}]
            without, shown = (
                self._text(*earlier, last | {"content": each}) for each in (plain, [*plain, _IMAGE])
            )
            return Counter(tokens_in(shown)) - Counter(tokens_in(without))

        placeholder = added(last=ASKED)
        return bool(placeholder) and added(ASKED, _CALLED, last=_RETURNED) == placeholder

    def continues_reasoning(self) -> bool:
        """Whether a last message has its reasoning before its text, which is where a second try goes on."""
        for history in ((ASKED,), (ASKED, _CALLED, _RETURNED)):
            text = self._text(*history, _ANSWERED | _THINKS, options={OPENS_REPLY: False})
            if THOUGHT not in text.rpartition(ANSWER)[0]:
                return False
        return True

    def keep_kwarg(self, source: str) -> dict[str, bool]:
        """The kwarg that keeps the reasoning of earlier turns, and only that, with the value that does."""
        loop, answer = (ASKED, _CALLED | _THINKS, _RETURNED), (_ANSWERED | _THINKS, _AGAIN)

        def kept(options: JsonObject) -> int:
            """DeepSeek V4 keeps all of it whenever there are tools."""
            texts = (
                self._text(*loop, *answer, options=options),
                self._text(ASKED, *answer, options=options, tools=[]),
            )
            return "".join(texts).count(THOUGHT)

        own = filter(_SOUNDS_LIKE_KEEP.search, re.findall(r"\w+", source))
        for name in [*dict.fromkeys((*_KEEP_KWARGS, *own))][:_MOST_KWARGS]:
            if name not in self._on and (gain := kept({name: True}) - kept({name: False})):
                cleared = self._text(*loop, options={name: gain < 0})
                if cleared and cleared.count(THOUGHT) == self._text(*loop).count(THOUGHT):
                    return {name: gain > 0}
        return {}

    def faults(self, shows_calls: bool) -> Iterator[str]:
        takes_system = self._prints(_SYSTEM, ASKED) or self._prints(_SYSTEM, ASKED, tools=[])
        # Mistral's older templates print it only beside a last message that is the user's.
        if takes_system and self._prints(ASKED, _CALLED, _RETURNED) and self._prints(_SYSTEM, ASKED):
            takes_system = self._prints(_SYSTEM, ASKED, _CALLED, _RETURNED)
        if not takes_system:
            yield "system"
        opening = [_SYSTEM] if takes_system else []
        if self._prints(ASKED, _ANSWERED, _AGAIN):
            if not (
                self._prints(ASKED, _ANSWERED, _REMINDED, _AGAIN)
                and self._prints(ASKED, _REMINDED, _ANSWERED, _AGAIN)
                and self._takes_reminder(*opening, ASKED)
            ):
                yield "late-system"
            if not self._prints(ASKED, _AGAIN):
                yield "repeated-role"
            if not self._prints(_ANSWERED, ASKED):
                yield "assistant-first"
            if not self._prints(ASKED, _ANSWERED | {"content": ""}, _AGAIN):
                yield "empty-reply"
        if (
            self._misprints_parts(ASKED)
            or self._misprints_parts(ASKED, _ANSWERED, _AGAIN, at=1)
            or (takes_system and self._misprints_parts(_SYSTEM, ASKED))
        ):
            yield "list-content"
        yield from self._loop_faults(shows_calls, opening)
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
        # Llama 3 takes the first message for the user's, and prints only its text.
        keeps_call = called is not _CALLED or VALUE in self._text(*opening, called, _RETURNED)
        if not (keeps_call and self._prints(*opening, called, _RETURNED)):
            yield "no-user"
        if not self._prints(ASKED, called, _RETURNED, _AGAIN):
            yield "user-after-result"
        if not self._prints(ASKED, called, _AGAIN, _RETURNED):
            yield "split-results"
        loop_before = (*opening, ASKED, called | _THINKS, _RETURNED)
        goes_on = called is not _CALLED or self._prints(
            *loop_before, _REMINDED, _CALLED_AGAIN, _RETURNED_AGAIN
        )
        if not (goes_on and self._takes_reminder(*loop_before)):
            yield "loop-system"
        if called is _CALLED:
            yield from self._call_faults()
        if self._misprints_parts(ASKED, called, _RETURNED, at=2):
            yield "list-result"

    def _call_faults(self) -> Iterator[str]:
        """A shape counts only if the template prints what it would be turned into."""
        if not (self._prints(ASKED, _ANSWERED, _NAMELESS) and self._prints(ASKED, _NAMELESS)):
            yield "lone-result"
        wanted = (VALUE, OTHER_VALUE, RESULT, _OTHER_RESULT)
        together = self._text(ASKED, _CALLED | {"tool_calls": _CALLS}, _RETURNED, _RETURNED_AGAIN)
        apart = self._text(ASKED, _CALLED, _RETURNED, _CALLED_AGAIN, _RETURNED_AGAIN)
        if all(each in apart for each in wanted) and not all(each in together for each in wanted):
            yield "parallel-calls"
        # Mistral's templates count the plain replies, so the history goes on to a second.
        rest = (_RETURNED, _ANSWERED | {"content": _NOTE}, _AGAIN)
        together = self._text(ASKED, _CALLED | {"content": ANSWER}, *rest)
        apart = self._text(ASKED, _ANSWERED, _CALLED, *rest)
        prints_together, prints_apart = (ANSWER in text and VALUE in text for text in (together, apart))
        if prints_together != prints_apart:
            yield "plain-reply" if prints_together else "text-beside-calls"
        elif not prints_together and VALUE in self._text(ASKED, _CALLED, *rest):
            yield "loop-text"

    def _takes_reminder(self, *messages: JsonObject) -> bool:
        """Whether a system message behind these comes out once and last, and changes nothing before it."""
        before, found, _ = self._text(*messages).rpartition(messages[-1]["content"])
        text, start = self._text(*messages, _REMINDED), before + found
        is_last = text.count(_REMINDER) == 1 and text.find(_REMINDER) >= len(start)
        return is_last and text.startswith(start) and text.endswith(self._reply_opener)

    def _text(
        self, *messages: JsonObject, options: JsonObject | None = None, tools: list[JsonObject] | None = None
    ) -> str:
        """With thinking on. Empty if it is refused."""
        text = self._render(
            list(messages), self._tools if tools is None else tools, self._on | (options or {})
        )
        return text if isinstance(text, str) else ""

    def _tool_faults(self) -> Iterator[str]:
        function = TOOLS[0]["function"]
        variants = {
            "undescribed-tool": {key: value for key, value in function.items() if key != "description"},
            "schemaless-tool": {key: value for key, value in function.items() if key != "parameters"},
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
