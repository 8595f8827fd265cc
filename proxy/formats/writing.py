"""Calls as a model writes them, from the markers of its shape."""

import json
from collections.abc import Sequence
from html import escape
from typing import Any, NamedTuple

from proxy.formats.shape import CallShape, Spellings
from proxy.formats.shapes.json import JsonCalls, NamedJsonCalls
from proxy.formats.shapes.nested import NestedCalls
from proxy.formats.shapes.python import BracedCalls, PythonCalls, PythonLineCalls
from proxy.formats.shapes.tagged import TaggedCalls


class PastCall(NamedTuple):
    name: str
    arguments: dict[str, Any]
    number: int  # of the calls before it in the conversation


def write_calls(shape: CallShape, calls: Sequence[PastCall]) -> str:
    """One turn's calls, which the shape's reader reads back."""
    bodies = [_body(shape, call) for call in calls]
    if isinstance(shape, JsonCalls):
        bodies = [f"[{', '.join(bodies)}]"] if shape.listed else bodies
        bodies = [shape.padding + body + (shape.padding if shape.call_close else "") for body in bodies]
    elif isinstance(shape, PythonCalls):
        bodies = [", ".join(bodies) + ("" if shape.call_close else "]")]
    elif isinstance(shape, PythonLineCalls):
        bodies = ["\n".join(bodies)]
    text = shape.separator.join(
        _proper(shape.call_open) + body + _proper(shape.call_close) for body in bodies
    )
    return _proper(shape.section_open) + text + _proper(shape.section_close)


def _proper(spellings: Spellings) -> str:
    return spellings[0] if spellings else ""


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _body(shape: CallShape, call: PastCall) -> str:
    name, arguments, number = call
    if isinstance(shape, JsonCalls):
        if shape.name_as_key:
            return _json({name: arguments})
        own_id = {shape.id_key: str(number)} if shape.id_key else {}
        return _json({**own_id, shape.name_key: name, shape.arguments_key: arguments})
    if isinstance(shape, NamedJsonCalls):
        own_id_first = f"{shape.id_open}{number}{shape.id_close}" if shape.id_close else ""
        header = f"functions.{name}:{number}" if shape.numbered else own_id_first + shape.name_prefix + name
        return header + _proper(shape.arguments_open) + _json(arguments) + shape.arguments_close
    if isinstance(shape, TaggedCalls):
        parameters = "".join(_parameter(shape, key, value) for key, value in arguments.items())
        return (
            _tag_text(shape, shape.name_attribute, name) + shape.name_close + shape.value_padding + parameters
        )
    if isinstance(shape, NestedCalls):
        return f'name="{name}">{_elements(shape, arguments)}'
    if isinstance(shape, BracedCalls):
        return shape.name_prefix + name + _braced(arguments, shape.quote)
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"


def _tag_text(shape: TaggedCalls, attribute: str, text: str) -> str:
    return f'{attribute}="{escape(text) if shape.escapes_attributes else text}"' if attribute else text


def _parameter(shape: TaggedCalls, key: str, value: Any) -> str:
    header = _tag_text(shape, shape.key_attribute, key)
    if shape.type_attribute:
        header += f' {shape.type_attribute}="{_type_name(shape, value)}"'
    padding = shape.value_padding
    text = padding + (value if isinstance(value, str) else _json(value)) + padding
    opening = _proper(shape.key_open) + header + shape.key_close + shape.value_open
    return opening + text + _proper(shape.value_close) + padding


def _type_name(shape: TaggedCalls, value: Any) -> str:
    if isinstance(value, str):
        return shape.text_type
    if shape.text_type == "true":  # the attribute says whether it is text
        return "false"
    names = {bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}
    return names.get(type(value), "null")


def _elements(shape: NestedCalls, value: Any) -> str:
    if not isinstance(value, dict | list):
        return value if isinstance(value, str) else _json(value)
    members = value.items() if isinstance(value, dict) else [(shape.item, each) for each in value]
    tag = shape.tag_prefix
    return "".join(f"{tag}<{key}>{_elements(shape, each)}{tag}</{key}>" for key, each in members)


def _braced(value: Any, quote: str) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_braced(each, quote)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_braced(each, quote) for each in value) + "]"
    return quote + value + quote if isinstance(value, str) else _json(value)
