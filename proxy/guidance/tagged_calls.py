"""The grammar of calls whose arguments are not JSON. xgrammar writes those in a style for each format."""

from collections.abc import Mapping
from typing import NamedTuple

from proxy.formats.shape import CallShape
from proxy.formats.shapes.python import BracedCalls
from proxy.formats.shapes.tagged import TaggedCalls
from proxy.guidance.tags import Format, either, json_value, regex, sequence, series, tag
from proxy.wire.jsonio import JsonObject

Version = tuple[int, ...]
StyledShape = TaggedCalls | BracedCalls

_BREAK = regex(r"\n?")


class Style(NamedTuple):
    name: str
    since: Version  # of xgrammar
    more_attributes: str = ""  # a pattern for what follows the name in a call's opening tag


# By the markers before and after a value. 0.1.32 has the first three, but allows no line break between two
# parameters, so a model that writes one would lose its other arguments.
_STYLES = {
    ("<parameter=", "</parameter>"): Style("qwen_xml", (0, 1, 33)),
    ("<parameter ", "</parameter>"): Style("minimax_xml", (0, 1, 33)),
    ("<｜DSML｜parameter ", "</｜DSML｜parameter>"): Style("deepseek_xml", (0, 1, 33)),
    ("<arg_key>", "</arg_value>"): Style("glm_xml", (0, 1, 33)),
    ("<|open|>argument ", "<|close|>argument<|sep|>"): Style("kimi_k3_xml", (0, 2, 6), ' index="[0-9]{1,4}"'),
    ("<｜DSML｜ parameter ", "</｜DSML｜ parameter>"): Style("deepseek_v4_1_xml", (0, 2, 7)),
    ('<|"|>', '<|"|>'): Style("gemma", (0, 2, 9)),
}


def style_of(shape: CallShape | None) -> Style | None:
    if isinstance(shape, TaggedCalls) and shape.key_open and shape.value_close:
        return _STYLES.get((shape.key_open[0], shape.value_close[0]))
    return _STYLES.get((shape.quote, shape.quote)) if isinstance(shape, BracedCalls) else None


def trigger(shape: StyledShape) -> str:
    """With its line break, a mention of ordinary markup in a sentence does not force a call."""
    return shape.openers[0] + ("\n" if shape.section_open and not shape.control_tokens else "")


def units(shape: StyledShape, tools: Mapping[str, JsonObject], many: bool) -> list[Format]:
    """The tags that may stand in free text: one for each tool, or one for a section."""
    style = style_of(shape)
    assert style
    calls = [_call(shape, style, name, schema) for name, schema in tools.items()]
    if not shape.section_open:
        return calls
    closer = shape.section_close[0] if shape.section_close else ""
    opening = _BREAK if shape.control_tokens else ""
    return [tag(trigger(shape), sequence(opening, series(calls, "", many=many)), closer)]


def only_calls(shape: StyledShape, tools: Mapping[str, JsonObject], many: bool) -> Format:
    """One section of control tokens holds all the calls. An ordinary one may be written again for each."""
    tags = units(shape, tools, many)
    if shape.section_open and shape.control_tokens:
        return tags[0]
    return series(tags, "\n" if shape.section_open else "", many=many)


def _call(shape: StyledShape, style: Style, name: str, schema: JsonObject) -> Format:
    opener, closer = shape.call_open[0], shape.call_close[0] if shape.call_close else ""
    if isinstance(shape, BracedCalls):
        arguments = json_value(schema) | {"style": style.name}
        return tag(opener + shape.name_prefix + name, sequence(arguments, closer))
    if shape.escapes_attributes:
        name = name.replace("&", "&amp;").replace('"', "&quot;")
    header = f'{shape.name_attribute}="{name}"' if shape.name_attribute else name
    attributes = regex(f"({style.more_attributes})?") if style.more_attributes else ""
    parameters = _parameters(style, schema)
    rest = sequence(attributes, shape.name_close.strip(), _BREAK, parameters, closer, _BREAK)
    return tag(opener + header, rest)


def _parameters(style: Style, schema: JsonObject) -> Format:
    """Older versions take only one object here, and fail on one that can have no key."""
    if "anyOf" in schema:
        definitions = {"$defs": schema["$defs"]} if "$defs" in schema else {}
        return either(*(_parameters(style, option | definitions) for option in schema["anyOf"]))
    if not (schema.get("properties") or schema.get("additionalProperties")):
        return _BREAK
    return sequence(json_value(schema) | {"style": style.name}, _BREAK)
