"""The grammar of a reply in which every call is valid, made from the markers that the family's parser reads.

It has each marker's proper spelling and the whitespace that the model was trained to write.
"""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from proxy.catalog.family import Family
from proxy.formats.harmony import Harmony
from proxy.formats.shape import Spellings
from proxy.formats.shapes.json import JsonCalls
from proxy.formats.shapes.named_json import NamedJsonCalls
from proxy.guidance.tags import (
    Format,
    after_optional,
    any_text,
    either,
    json_value,
    regex,
    sequence,
    series,
    tag,
    triggered,
)
from proxy.wire import jsonio
from proxy.wire.jsonio import JsonObject

_JsonShape = NamedJsonCalls | JsonCalls

_REGEX_SYNTAX = re.compile(r"[][\\.|(){}*+?^$]")
_BREAKS = regex(r"\n{0,2}")


class Calls(NamedTuple):
    """What a reply may call, and how."""

    tools: Mapping[str, JsonObject]  # each one's arguments
    forced: bool  # the answer is calls and nothing else
    many: bool
    reasoning: Literal["open", "may_open", "none"]  # where the grammar starts


def covers(family: Family) -> bool:
    if family.channels:
        return isinstance(family.channels, Harmony)
    return isinstance(family.calls, _JsonShape)


def reply_format(family: Family, calls: Calls) -> Format:
    """For a family that `covers` accepts."""
    if isinstance(family.channels, Harmony):
        return _harmony(family.channels, calls)
    shapes = _shapes(family)
    units = [(shape, _units(shape, calls)) for shape in shapes]
    if calls.forced:
        answer = either(*(_forced(shape, own, calls.many) for shape, own in units))
    else:
        answer = _free([unit for _, own in units for unit in own], shapes, calls)
    return _after_reasoning(family, answer, calls)


def _shapes(family: Family) -> list[_JsonShape]:
    return [shape for shape in (family.calls, family.other_calls) if isinstance(shape, _JsonShape)]


def _is_unmarked(shape: _JsonShape) -> bool:
    """Whether the model writes no opener as a rule. With a closer, a missing opener is a slip."""
    return shape.bare and not shape.call_close


def _after_reasoning(family: Family, answer: Format, calls: Calls) -> Format:
    span, enders = family.reasoning, family.markup.ends_reasoning if family.markup else ()
    # A control token ends the reasoning and opens a call, so to the grammar reasoning is more free text.
    if span is None or calls.reasoning == "none" or (enders and not calls.forced):
        return answer
    # Optional even when it is open: an engine may have changed the template's default.
    thought = tag("" if calls.reasoning == "open" else span.open, any_text(enders), span.close)
    return after_optional(sequence(thought, _BREAKS if calls.forced else ""), answer)


def _units(shape: _JsonShape, calls: Calls) -> list[Format]:
    """The tags that may stand in free text: one for each tool, or one for a whole section or array."""
    opener, closer = _first(shape.call_open), _first(shape.call_close)
    if isinstance(shape, NamedJsonCalls):
        tags = [_named_call(shape, name, schema) for name, schema in calls.tools.items()]
    elif shape.listed:
        entries = [_call_object(shape, name, schema, "", "") for name, schema in calls.tools.items()]
        tags = [tag(opener, sequence(regex(r" ?\["), series(entries, ", ", many=calls.many)), "]" + closer)]
    else:
        before, after = (
            "" if _is_unmarked(shape) else opener + shape.padding,
            closer and shape.padding + closer,
        )
        tags = [_call_object(shape, name, schema, before, after) for name, schema in calls.tools.items()]
    if not shape.section_open:
        return tags
    inside = series(tags, shape.separator, many=calls.many)
    return [tag(shape.section_open[0], inside, _first(shape.section_close))]


def _named_call(shape: NamedJsonCalls, name: str, schema: JsonObject) -> Format:
    number = regex(":[0-9]{1,9}") if shape.numbered else ""
    own_id = regex(f"({_escape(shape.id_open)}[A-Za-z0-9]{{9}})?") if shape.id_open else ""
    rest = sequence(number, own_id, shape.arguments_open[0], json_value(schema))
    begin = _first(shape.call_open) + shape.name_prefix + name
    return tag(begin, rest, shape.arguments_close + _first(shape.call_close))


def _call_object(shape: JsonCalls, name: str, schema: JsonObject, before: str, after: str) -> Format:
    header = f'{{"name": {jsonio.dumps_text(name)}, {jsonio.dumps_text(shape.arguments_key)}: '
    own_id = regex('(, "id": "[A-Za-z0-9]{9}")?') if shape.listed else ""
    return tag(before + header, sequence(json_value(schema), own_id), "}" + after)


def _forced(shape: _JsonShape, units: list[Format], many: bool) -> Format:
    is_whole = bool(shape.section_open) or (isinstance(shape, JsonCalls) and shape.listed)
    marker = regex(f"({_escape(shape.call_open[0])})?") if _is_unmarked(shape) and shape.call_open else ""
    return sequence(marker, series(units, shape.separator, many=many and not is_whole))


def _free(units: list[Format], shapes: list[_JsonShape], calls: Calls) -> Format:
    triggers: list[str] = []
    excludes: list[str] = []
    for shape in shapes:
        if _is_unmarked(shape):  # only a tool's name tells such a call from a JSON answer
            triggers += [unit["begin"] for unit in units if unit["begin"].startswith("{")]
            continue
        opener, *others = shape.openers
        # With its padding, a mention of ordinary markup in a sentence does not force a call.
        padding = shape.padding if isinstance(shape, JsonCalls) and not shape.section_open else ""
        triggers.append(opener + padding)
        excludes += [*(others if shape.control_tokens else ()), *([opener + "{"] if padding else ())]
    return triggered(list(dict.fromkeys(triggers)), units, excludes, many=calls.many)


def _harmony(marks: Harmony, calls: Calls) -> Format:
    """A call ends the turn. Its terminator is a stop token, which a grammar allows only at its own end."""
    channel, recipient = _escape(marks.channel), f" to={marks.namespace}"
    start = f"({_escape(marks.start + marks.role)})?"
    header = regex(f"({channel}(commentary|analysis))?( ?{_escape(marks.constrain)}json| json| code)?")
    terminator = regex(f"({_escape(marks.call)})?")
    tags = [
        tag(recipient + name, sequence(header, marks.message, json_value(schema), terminator))
        for name, schema in calls.tools.items()
    ]
    analysis = tag(f"{marks.channel}analysis{marks.message}", any_text(), marks.end)
    if calls.forced:
        return after_optional(analysis, sequence(regex(f"{start}({channel}commentary)?"), either(*tags)))
    return after_optional(analysis, triggered([recipient], tags, many=False))


def _first(spellings: Spellings) -> str:
    return spellings[0] if spellings else ""


def _escape(text: str) -> str:
    return _REGEX_SYNTAX.sub(r"\\\g<0>", text)
