"""What a model would write, by its profile's markers alone. samples.toml holds the markers to the truth."""

import json

from proxy.formats.messages import Messages, Recipients
from proxy.formats.shapes.json import JsonCalls, NamedJsonCalls
from proxy.formats.shapes.nested import NestedCalls
from proxy.formats.shapes.python import BracedCalls, PythonCalls, PythonLineCalls
from proxy.formats.shapes.tagged import TaggedCalls

PLAIN = "{1}{2}"


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def raw(value):
    return value if isinstance(value, str) else dumps(value)


def first(spellings):
    return spellings[0] if spellings else ""


def json_bodies(shape, calls):
    def one(name, arguments):
        if shape.name_as_key:
            return {name: arguments}
        own_id = {shape.id_key: "0"} if shape.id_key else {}
        return {**own_id, shape.name_key: name, shape.arguments_key: arguments}

    objects = [one(*call) for call in calls]
    return [shape.padding + dumps(each) + shape.padding for each in ([objects] if shape.listed else objects)]


def named_json_bodies(shape, calls):
    prefix = (shape.id_close and "a1" + shape.id_close) + shape.name_prefix
    return [prefix + n + shape.arguments_open[0] + dumps(a) + shape.arguments_close for n, a in calls]


def tagged_bodies(shape, calls):
    def header(attribute, text):
        return f'{attribute}="{text}"' if attribute else text

    def parameter(key, value):
        kind = shape.text_type if isinstance(value, str) else "false"
        typed = f' {shape.type_attribute}="{kind}"' if shape.type_attribute else ""
        text = f"<![CDATA[{value}]]>" if shape.cdata and "<" in raw(value) and kind != "false" else raw(value)
        opener = shape.key_open[0] + header(shape.key_attribute, key) + typed + shape.key_close
        return opener + shape.value_open + text.join([shape.value_padding] * 2) + shape.value_close[0]

    return [
        header(shape.name_attribute, name) + shape.name_close + "".join(map(parameter, args, args.values()))
        for name, args in calls
    ]


def nested_bodies(shape, calls):
    def inside(value):
        if not isinstance(value, dict | list):
            return raw(value)
        members = value.items() if isinstance(value, dict) else [(shape.item, each) for each in value]
        tag = shape.tag_prefix
        return "".join(f"{tag}<{key}>{inside(each)}{tag}</{key}>" for key, each in members)

    return [f'name="{name}">{inside(arguments)}' for name, arguments in calls]


def python_calls(calls):
    return [f"{name}({', '.join(f'{k}={v!r}' for k, v in args.items())})" for name, args in calls]


def braced(value, quote):
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{braced(item, quote)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(braced(item, quote) for item in value)}]"
    return quote + value + quote if isinstance(value, str) else dumps(value)


# What stands between each opener and its closer.
BODIES = {
    JsonCalls: json_bodies,
    NamedJsonCalls: named_json_bodies,
    TaggedCalls: tagged_bodies,
    NestedCalls: nested_bodies,
    PythonCalls: lambda _, calls: [", ".join(python_calls(calls)) + "]"],
    PythonLineCalls: lambda _, calls: ["\n".join(python_calls(calls))],
    BracedCalls: lambda shape, calls: [shape.name_prefix + n + braced(a, shape.quote) for n, a in calls],
}


def markup(shape, calls):
    written = [
        shape.call_open[0] + body + first(shape.call_close) for body in BODIES[type(shape)](shape, calls)
    ]
    return first(shape.section_open) + shape.separator.join(written) + first(shape.section_close)


def in_messages(marks, shape):
    def header(opener, recipient):
        return marks.start + (f" {marks.recipient_prefix}{recipient}" if recipient else "") + opener

    def write(calls):
        opener = "" if marks.call_open else marks.text_open[0]
        return "".join(
            header(opener, marks.recipient_prefix and call[0]) + markup(shape, [call]) + marks.end[0]
            for call in calls
        )

    thought = header(first(marks.reasoning_open + marks.text_open), first(marks.reasoning_recipients))
    answer = header(marks.text_open[0], first(marks.text_recipients))
    layout = f"{thought}{{}}{marks.end[0]}{answer}{{}}{marks.end[0]}{{}}"
    return layout.removeprefix(marks.start), write, marks.end[-1]


def format_of(family):
    """With thinking on: a format for (reasoning, answer, calls), the calls' writer, and a stop token."""
    marks, stop = family.channels, first(family.leaks)
    if isinstance(marks, Messages):
        return in_messages(marks, family.calls)
    if isinstance(marks, Recipients):
        layout = marks.everyone + "\n" + PLAIN
        return layout, lambda calls: "".join(f"{marks.start}{n}\n{dumps(a)}" for n, a in calls), stop
    layout = PLAIN
    if tags := family.reasoning:
        layout = ("" if family.prefilled else tags.open) + "{}" + tags.close + "{}{}"
    return layout, lambda calls: markup(family.calls, calls), stop
