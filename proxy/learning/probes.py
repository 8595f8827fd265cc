"""The small conversations that are rendered. Each placeholder is a text that no template holds."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from proxy.catalog.family import Switch
from proxy.learning.job import UnusableTemplate
from proxy.learning.text import shared_end, tokens_in
from proxy.wire.jsonio import JsonObject

# In `options`, False ends the text with the last message. Every other option is a template kwarg.
OPENS_REPLY = "add_generation_prompt"

QUESTION = "Which way is north"
ASKED: JsonObject = {"role": "user", "content": QUESTION}

THOUGHT, ANSWER, RESULT = "Moss grows there", "Toward the hill", "Needle at rest"
NAME, OTHER_NAME = "plot_route", "mark_cairn"
# In the alphabet's order, since some templates sort them.
KEY, OTHER_KEY, NUMBER_KEY = "akey_from", "bkey_upto", "ckey_legs"
VALUE, OTHER_VALUE, NUMBER = "Wicklow", "Tobermory", 4217
IDS = ("idq7x0aaa", "idq7x0bbb")  # Mistral's templates insist on nine letters or digits

_TYPES = {
    **dict.fromkeys((KEY, OTHER_KEY), "string"),
    NUMBER_KEY: "integer",
    "slope": "number",
    "steep": "boolean",
    "stops": "array",
    "units": "object",
}
_PROPERTIES = {
    key: {
        "type": kind,
        "description": "A value.",
        **({"items": {"type": "string"}} if kind == "array" else {}),
    }
    for key, kind in _TYPES.items()
}
TOOLS: list[JsonObject] = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": "A tool.",
            "parameters": {"type": "object", "properties": _PROPERTIES, "required": []},
        },
    }
    for name in (NAME, OTHER_NAME)
]

_LONGEST_REASON = 200


@dataclass(frozen=True)
class Refused:
    reason: str


# Takes messages and tools in the Chat API's shape, and options. It blocks.
Render = Callable[[list[JsonObject], list[JsonObject], JsonObject], str | Refused]


def chat_body(messages: list[JsonObject], tools: list[JsonObject], options: JsonObject) -> JsonObject:
    """The arguments of Render as a Chat request."""
    body: JsonObject = {"messages": messages}
    if tools:
        body["tools"] = tools
    if OPENS_REPLY in options:
        body[OPENS_REPLY] = options[OPENS_REPLY]
    if kwargs := {key: value for key, value in options.items() if key != OPENS_REPLY}:
        body["chat_template_kwargs"] = kwargs
    return body


class Call(NamedTuple):
    name: str
    arguments: JsonObject


CALL = Call(NAME, {KEY: VALUE})
OTHER_CALL = Call(OTHER_NAME, {KEY: OTHER_VALUE})


def switched(switch: Switch | None, on: bool) -> JsonObject:
    """The kwargs that the proxy sends for a request that sets thinking."""
    return switch.kwargs(on) if switch else {}


class Probes:
    """Renders each conversation once. Texts start after the question, so they hold no system prompt."""

    def __init__(self, render: Render) -> None:
        """Raises UnusableTemplate."""
        self._render = render
        self._seen: dict[str, str | Refused] = {}
        self._tools = TOOLS
        self._kimi_ids = False
        if self.prompt({}) is None:
            self._tools = []
        if isinstance(plain := self._whole([ASKED], {}), Refused):
            reason = plain.reason[:_LONGEST_REASON].rstrip(".")
            raise UnusableTemplate(f"the chat template refuses a plain question ({reason})")
        if QUESTION not in plain:
            raise UnusableTemplate("the chat template does not print the user's message")
        # Kimi's templates print a call's id in place of its name.
        printed = self.turn({}, calls=[CALL]) or ""
        self._kimi_ids = IDS[0] in printed and NAME not in printed

    def all_text(self) -> str:
        return "\n".join(text for text in self._seen.values() if isinstance(text, str))

    def whole_prompt(self, options: JsonObject) -> str | None:
        text = self._whole([ASKED], options)
        return text if isinstance(text, str) else None

    def prompt(self, options: JsonObject) -> str | None:
        """The end of the prompt for a question. None if it is refused."""
        return _after(self._whole([ASKED], options), QUESTION)

    def prompt_after_result(self, options: JsonObject) -> str | None:
        message = self._message("", "", [CALL])
        return _after(self._whole([ASKED, message, *_results(message)], options), RESULT)

    def turn(
        self, options: JsonObject, content: str = "", reasoning: str = "", calls: Sequence[Call] = ()
    ) -> str | None:
        """An assistant's message with its header, but without what ends every message."""
        text = self._printed(self._message(content, reasoning, calls), options)
        if text is None:
            return None
        ending = self._ending(options)
        if self._closes:
            return text.rstrip().removesuffix(shared_end(text.rstrip(), ending.rstrip()))
        last = max(text.rfind(part) for part in (ANSWER, *(call.name for call in calls)))
        ends = [at for token in tokens_in(ending) if (at := text.find(token, max(last, 0))) >= 0]
        return text[: min(ends, default=len(text))]

    def history(self, content: str) -> str:
        """An answer that another question follows."""
        messages = [ASKED, self._message(content, "", ()), {"role": "user", "content": RESULT}]
        return _after(self._whole(messages, {}), QUESTION) or ""

    def end_tokens(self, options: JsonObject) -> list[str]:
        tokens = tokens_in(self._ending(options))
        return tokens if self._closes else tokens[:1]

    def _ending(self, options: JsonObject) -> str:
        return (self._printed(self._message(ANSWER, "", ()), options) or "").partition(ANSWER)[2]

    @cached_property
    def _closes(self) -> bool:
        """Whether a text can end with an assistant's message. An engine may turn that into a user's."""
        closed = self._whole([ASKED, self._message(ANSWER, "", ())], {OPENS_REPLY: False})
        as_user = self._whole([ASKED, {"role": "user", "content": ANSWER}], {})
        return isinstance(closed, str) and closed != as_user and ANSWER in closed

    def _printed(self, message: JsonObject, options: JsonObject) -> str | None:
        if self._closes:
            text = _after(self._whole([ASKED, message], options | {OPENS_REPLY: False}), QUESTION)
            # Some templates open the next reply unasked.
            prompt = self.prompt(options) or ""
            if text and self.whole_prompt(options | {OPENS_REPLY: False}) == self.whole_prompt(options):
                opening = shared_end(text, prompt)
                text = text.removesuffix(opening) + "".join(tokens_in(opening)[:1])
            return text
        following = _results(message) or [{"role": "user", "content": RESULT}]
        text = _after(self._whole([ASKED, message, *following], options), QUESTION)
        return text and text.partition(RESULT)[0]

    def _message(self, content: str, reasoning: str, calls: Sequence[Call]) -> JsonObject:
        message: JsonObject = {"role": "assistant", "content": content}
        if reasoning:
            message |= dict.fromkeys(("reasoning_content", "reasoning", "thinking"), reasoning)
        if calls:
            message["tool_calls"] = [
                {
                    "id": f"functions.{name}:{at}" if self._kimi_ids else IDS[at],
                    "type": "function",
                    "function": {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)},
                }
                for at, (name, arguments) in enumerate(calls)
            ]
        return message

    def _whole(self, messages: list[JsonObject], options: JsonObject) -> str | Refused:
        key = json.dumps([messages, bool(self._tools), options])
        if key not in self._seen:
            self._seen[key] = self._render(messages, self._tools, options)
        return self._seen[key]


def _results(message: JsonObject) -> list[JsonObject]:
    return [
        {"role": "tool", "tool_call_id": call["id"], "name": call["function"]["name"], "content": RESULT}
        for call in message.get("tool_calls", ())
    ]


def _after(text: str | Refused, placeholder: str) -> str | None:
    return text.rpartition(placeholder)[2] if isinstance(text, str) and placeholder in text else None
