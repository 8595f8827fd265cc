"""The fixers without a server: a model's raw text in; its answer, reasoning and calls out."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from proxy.catalog.dialects import GENERIC
from proxy.catalog.family import Family
from proxy.catalog.profile_file import read_profile
from proxy.catalog.profiles import FAMILIES
from proxy.catalog.target import Target
from proxy.events import CallArgs, CallStart, Event, Finish, Reasoning, Text
from proxy.fixers.chain import build_chain
from proxy.request.options import Options
from proxy.request.turn import Turn
from proxy.rewrites import prepare_chat
from proxy.wire.errors import ApiError
from proxy.wire.operator_input import SettingsError, chosen

_FINISH_REASONS = ("stop", "length", "tool_calls", "content_filter", "abort")
_DEFAULT_OPTIONS = Options()


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON text, unfinished if the reply was cut


@dataclass(frozen=True)
class Repaired:
    content: str
    reasoning: str
    tool_calls: tuple[ToolCall, ...]
    finish_reason: str | None
    repairs: dict[str, int]  # by "fixer.kind"


class Repairer:
    """Repairs one reply: `feed` each piece, then `finish`. Bad input raises ValueError or TypeError.

    `profile` is a built-in profile's name, or the path of a profile file. `tools` has OpenAI's Chat shape,
    and `request` holds any other Chat fields, such as `thinking` or `tool_choice`.
    """

    def __init__(
        self,
        profile: str | PathLike[str] | Family,
        tools: Sequence[Mapping[str, Any]] | None = None,
        *,
        request: Mapping[str, Any] | None = None,
        options: Options | None = None,
    ) -> None:
        if not isinstance(options, Options | None):
            raise TypeError(f"options must be an Options, not {type(options).__name__}")
        options = options or _DEFAULT_OPTIONS
        turn = _read_turn(_family(profile), tools, request or {}, options)
        self._repairs: Counter[tuple[str, str]] = Counter()
        self._chain = build_chain(turn, options, self._repairs)
        self._finished = False

    @property
    def repairs(self) -> dict[str, int]:
        """How often each repair has been made so far, by "fixer.kind"."""
        return {f"{fixer}.{kind}": count for (fixer, kind), count in self._repairs.items()}

    def feed(self, text: str) -> list[Event]:
        """The events that are now certain. Text that may be the start of a marker is held."""
        self._require_unfinished()
        if not isinstance(text, str):
            raise TypeError(f"text must be a str, not {type(text).__name__}")
        return self._chain.feed([Text(text)]) if text else []

    def finish(self, finish_reason: str | None = "stop") -> list[Event]:
        """What was held, then one Finish. The reason is the engine's, or None if its stream broke."""
        self._require_unfinished()
        if finish_reason is not None:
            finish_reason = chosen("finish_reason", finish_reason, _FINISH_REASONS)
        self._finished = True
        return self._chain.feed([Finish(finish_reason)])

    def _require_unfinished(self) -> None:
        if self._finished:
            raise ValueError("this reply has finished; make a new Repairer for each reply")


def repair(
    text: str,
    profile: str | PathLike[str] | Family,
    tools: Sequence[Mapping[str, Any]] | None = None,
    *,
    request: Mapping[str, Any] | None = None,
    finish_reason: str | None = "stop",
    options: Options | None = None,
) -> Repaired:
    """Repairs a whole reply, as a stream of one piece. The arguments are those of Repairer."""
    repairer = Repairer(profile, tools, request=request, options=options)
    events = repairer.feed(text) + repairer.finish(finish_reason)
    arguments: dict[int, list[str]] = {}
    for event in events:
        if isinstance(event, CallArgs):
            arguments.setdefault(event.index, []).append(event.text)
    return Repaired(
        content="".join(event.text for event in events if isinstance(event, Text)),
        reasoning="".join(event.text for event in events if isinstance(event, Reasoning)),
        tool_calls=tuple(
            ToolCall(event.id, event.name, "".join(arguments.get(event.index, ())))
            for event in events
            if isinstance(event, CallStart)
        ),
        finish_reason=next(event.reason for event in events if isinstance(event, Finish)),
        repairs=repairer.repairs,
    )


def _family(profile: str | PathLike[str] | Family) -> Family:
    if isinstance(profile, Family):
        return profile
    if isinstance(profile, str) and not profile.lower().endswith(".toml"):
        return FAMILIES[chosen("profile", profile, FAMILIES)]
    if not isinstance(profile, str | PathLike):
        raise TypeError(f"profile must be a name or a path, not {type(profile).__name__}")
    try:
        return read_profile(Path(profile), FAMILIES).family
    except SettingsError as error:
        raise ValueError(str(error)) from None


def _read_turn(
    family: Family, tools: Sequence[Mapping[str, Any]] | None, request: Mapping[str, Any], options: Options
) -> Turn:
    body = {"messages": [{"role": "user", "content": "Go."}], **request}
    if tools is not None:
        body["tools"] = tools
    try:
        copy = json.loads(json.dumps(body))  # rewrites change a body in place
    except TypeError as error:
        raise TypeError(f"tools and request must be plain JSON values: {error}") from None
    try:
        turn = prepare_chat(copy, Target(GENERIC, family), options, None).turn
    except ApiError as error:
        raise ValueError(error.message) from None
    return replace(turn, stops=None, strict_tools=())  # they bind whatever wrote the text
