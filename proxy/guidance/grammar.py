"""The grammar of a reply in which every call is valid, made from the markers that the family's parser reads.

It has each marker's proper spelling and the whitespace that the model was trained to write.

It is narrower than the schema: keys come in the schema's order, and an object that lists `properties` takes
no other key unless `additionalProperties` allows it. A call's opener in prose starts a call.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from proxy.catalog.family import Family, Span
from proxy.formats.harmony import Harmony
from proxy.formats.shape import CallShape, Spellings
from proxy.formats.shapes.json import JsonCalls, NamedJsonCalls
from proxy.formats.xtml import Xtml
from proxy.guidance import tagged_calls
from proxy.guidance.tagged_calls import StyledShape, Version, style_of
from proxy.guidance.tags import (
    Format,
    after_optional,
    any_text,
    either,
    escape,
    json_value,
    regex,
    sequence,
    series,
    tag,
    triggered,
)
from proxy.wire import jsonio
from proxy.wire.jsonio import JsonObject

Start = Literal["open", "may_open", "none"]  # the state of reasoning where a grammar starts
_JsonShape = NamedJsonCalls | JsonCalls

_BREAKS = regex(r"\n{0,2}")


class Calls(NamedTuple):
    """What a reply may call, and how."""

    tools: Mapping[str, JsonObject]  # each one's arguments
    forced: bool  # the answer is calls and nothing else
    many: bool
    reasoning: Start
    answer: JsonObject | None = None  # the schema of the answer that may come in place of calls
    xgrammar: Version | None = None  # the engine's, if it is known


def covers(family: Family, xgrammar: Version | None = None) -> bool:
    """Whether a grammar can hold the family's calls to their schemas, in that version of xgrammar."""
    if not family.guided or not isinstance(family.channels, Harmony | Xtml | None):
        return False
    if style := style_of(family.calls):
        return xgrammar is None or xgrammar >= style.since
    if family.channels:
        return isinstance(family.channels, Harmony)
    if isinstance(family.calls, JsonCalls):
        return family.calls.name_key == "name" and not (family.calls.name_as_key or family.calls.id_key)
    return isinstance(family.calls, NamedJsonCalls) and not family.calls.id_close


def reply_format(family: Family, calls: Calls) -> Format:
    """For a family that `covers` accepts. With an answer's schema, also for any other that has calls."""
    if not covers(family, calls.xgrammar):
        assert family.calls
        return _after_reasoning(family, _calls_or_answer(family, _any_calls(family.calls), calls), calls)
    if isinstance(family.channels, Harmony):
        return _harmony(family.channels, calls)
    if isinstance(family.calls, StyledShape):
        return _after_reasoning(family, _styled(family, family.calls, calls), calls)
    shapes = _shapes(family)
    units = [(shape, _units(shape, calls)) for shape in shapes]
    if calls.forced or calls.answer is not None:
        made = either(*(_forced(shape, own, calls) for shape, own in units))
        # Behind an engine's reasoning parser the grammar starts at the closing tag, before a blank line.
        answer = _calls_or_answer(family, sequence(_BREAKS if family.reasoning else "", made), calls)
    else:
        answer = _free([unit for _, own in units for unit in own], shapes, calls)
    return _after_reasoning(family, answer, calls)


def can_reason_first(family: Family) -> bool:
    """Whether a grammar can say where the family's reasoning ends."""
    return isinstance(family.channels, Harmony | Xtml) or bool(family.reasoning and not family.channels)


def answer_format(family: Family, answer: Format, reasoning: Start) -> Format:
    """A reply whose answer has this format, and may follow reasoning."""
    marks = family.channels
    if isinstance(marks, Harmony):
        return after_optional(_analysis(marks), _final(marks, answer))
    if isinstance(marks, Xtml):
        opens, closes, ends = _element_marks(marks)
        answer = sequence(opens, answer, closes, ends)
    assert family.reasoning
    # Where newlines are no framing, they would be the start of the answer. JSON does not mind that.
    breaks = _BREAKS if family.padded or answer["type"] == "json_schema" else ""
    return after_optional(sequence(_thought(family, family.reasoning, reasoning), breaks), answer)


def _styled(family: Family, shape: StyledShape, calls: Calls) -> Format:
    if calls.forced or calls.answer is not None:
        made = tagged_calls.only_calls(shape, calls.tools, calls.many)
        return _calls_or_answer(family, sequence(_BREAKS, made), calls)
    units = tagged_calls.units(shape, calls.tools, calls.many)
    opener, trigger = shape.openers[0], tagged_calls.trigger(shape)
    # Any other way to open a call would slip past the grammar.
    excludes = [*shape.openers[1:]] if shape.control_tokens else []
    excludes += [opener + shape.call_open[0]] if trigger != opener else []
    # A reply in elements goes on after its section, to close the message.
    return triggered([trigger], units, excludes, many=calls.many or family.channels is not None)


def _any_calls(shape: CallShape) -> Format:
    """Without a grammar for the calls, only their opener is held to."""
    return sequence(_BREAKS, shape.openers[0], regex(r"[^\x00]*"))


def _calls_or_answer(family: Family, made: Format, calls: Calls) -> Format:
    answer = None if calls.answer is None else json_value(calls.answer)
    if isinstance(family.channels, Xtml):
        return _in_elements(family.channels, made, answer)
    return made if answer is None else either(made, sequence(_BREAKS, answer))


def _in_elements(marks: Xtml, made: Format, answer: Format | None) -> Format:
    """The prompt may have opened the response, and the model closes it before its calls."""
    opens, closes, ends = _element_marks(marks)
    rest = sequence(closes, made)
    return sequence(opens, rest if answer is None else either(rest, sequence(answer, closes)), ends)


def _element_marks(marks: Xtml) -> list[Format]:
    edges = ((marks.open, "response"), (marks.close, "response"), (marks.close, "message"))
    return [regex(f"({escape(marker + name + marks.sep)})?") for marker, name in edges]


def _shapes(family: Family) -> list[_JsonShape]:
    return [shape for shape in (family.calls, family.other_calls) if isinstance(shape, _JsonShape)]


def _is_unmarked(shape: _JsonShape) -> bool:
    """Whether the model writes no opener as a rule. With a closer, a missing opener is a slip."""
    return shape.bare and not shape.call_close


def _after_reasoning(family: Family, answer: Format, calls: Calls) -> Format:
    span, enders = family.reasoning, family.markup.ends_reasoning if family.markup else ()
    is_free = not calls.forced and calls.answer is None
    # A control token ends the reasoning and opens a call, so to the grammar reasoning is more free text.
    if span is None or calls.reasoning == "none" or (enders and is_free):
        return answer
    # Optional even when it is open: an engine may have changed the template's default.
    thought = _thought(family, span, calls.reasoning)
    return after_optional(sequence(thought, "" if is_free else _BREAKS), answer)


def _thought(family: Family, span: Span, start: Start) -> Format:
    enders = family.markup.ends_reasoning if family.markup else ()
    return tag("" if start == "open" else span.open, any_text(enders), span.close)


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
    own_id = regex(f"({escape(shape.id_open)}[A-Za-z0-9]{{9}})?") if shape.id_open else ""
    rest = sequence(number, own_id, shape.arguments_open[0], json_value(schema))
    begin = _first(shape.call_open) + shape.name_prefix + name
    return tag(begin, rest, shape.arguments_close + _first(shape.call_close))


def _call_object(shape: JsonCalls, name: str, schema: JsonObject, before: str, after: str) -> Format:
    header = f'{{"name": {jsonio.dumps_text(name)}, {jsonio.dumps_text(shape.arguments_key)}: '
    own_id = regex('(, "id": "[A-Za-z0-9]{9}")?') if shape.listed else ""
    return tag(before + header, sequence(json_value(schema), own_id), "}" + after)


def _forced(shape: _JsonShape, units: list[Format], calls: Calls) -> Format:
    is_whole = bool(shape.section_open) or (isinstance(shape, JsonCalls) and shape.listed)
    marker: Format | str = _first(shape.call_open) if _is_unmarked(shape) else ""
    if marker and calls.answer is None:  # beside a JSON answer, only the marker tells a call from it
        marker = regex(f"({escape(shape.call_open[0])})?")
    return sequence(marker, series(units, shape.separator, many=calls.many and not is_whole))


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
    channel, recipient = escape(marks.channel), f" to={marks.namespace}"
    start = f"({escape(marks.start + marks.role)})?"
    header = regex(f"({channel}(commentary|analysis))?( ?{escape(marks.constrain)}json| json| code)?")
    terminator = regex(f"({escape(marks.call)})?")
    tags = [
        tag(recipient + name, sequence(header, marks.message, json_value(schema), terminator))
        for name, schema in calls.tools.items()
    ]
    analysis = _analysis(marks)
    call = sequence(regex(f"{start}({channel}commentary)?"), either(*tags))
    if calls.forced:
        return after_optional(analysis, call)
    if calls.answer is not None:
        return after_optional(analysis, either(call, _final(marks, json_value(calls.answer))))
    return after_optional(analysis, triggered([recipient], tags, many=False))


def _analysis(marks: Harmony) -> Format:
    return tag(f"{marks.channel}analysis{marks.message}", any_text(), marks.end)


def _final(marks: Harmony, answer: Format) -> Format:
    header = f"({escape(marks.start + marks.role)})?{escape(marks.channel)}final"
    return sequence(regex(f"({header}( ?{escape(marks.constrain)}json)?{escape(marks.message)})?"), answer)


def _first(spellings: Spellings) -> str:
    return spellings[0] if spellings else ""
