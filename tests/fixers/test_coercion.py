import pytest

from proxy.catalog.profiles import FAMILIES, GENERIC
from proxy.events import CallFragment, Finish, Text
from proxy.request.turn import Turn
from tests.fixers.harness import cut, play

STRING, INTEGER, NUMBER, BOOLEAN = ({"type": name} for name in ("string", "integer", "number", "boolean"))
DEFINITIONS = {"Count": INTEGER, "a/b": STRING, "Loop": {"anyOf": [{"$ref": "#/$defs/Loop"}] * 2}}


def array(items):
    return {"type": "array", "items": items}


def model(**properties):
    return {"type": "object", "properties": properties}


def arguments_after(parameters, text, reason="tool_calls"):
    events = [CallFragment(0, "a", "f", ""), CallFragment(0, None, None, text), Finish(reason)]
    whole, by_character = (play(Turn(GENERIC, {"f": parameters}), cut(events, [size])) for size in (999, 1))
    assert whole == by_character
    return whole.calls[0][1]


@pytest.mark.parametrize(
    ("schema", "before", "after"),
    [
        (STRING, "-1.50e3", '"-1.50e3"'),
        (INTEGER, '"-12"', "-12"),
        (NUMBER, '"12"', "12"),
        ({"type": ["integer", "null"]}, '"3"', "3"),
        ({"anyOf": [{"$ref": "#/$defs/Count"}, {"type": "null"}]}, '"3"', "3"),
        ({"allOf": [{"$ref": "#/$defs/a~1b"}]}, "3", '"3"'),
        ({"enum": ["1", "2"]}, "1", '"1"'),
        ({"anyOf": [{"const": "auto"}, INTEGER]}, '"5"', "5"),
        (array(INTEGER), '"5"', "[5]"),
        (array(STRING), "5", '["5"]'),
        (array(INTEGER), r'"[\"1\", 2]"', "[1, 2]"),
        ({"type": "array", "prefixItems": [STRING], "items": INTEGER}, '[1, "2", "3"]', '["1", 2, 3]'),
        ({"type": "object", "properties": {"n": NUMBER}}, r'"{\"n\": \"1.10\"}"', '{"n": 1.10}'),
        ({"additionalProperties": BOOLEAN}, '{"x": "false"}', '{"x": false}'),
        ({"anyOf": [array(STRING), {"type": "null"}]}, '"null"', "null"),
        ({"enum": ["a", None]}, '"null"', "null"),
        ({"anyOf": [model(n=INTEGER), {"type": "null"}]}, '{"n": "1"}', '{"n": 1}'),
        ({"oneOf": [model(n=INTEGER, a=STRING), model(n=NUMBER)]}, '{"n": "1"}', '{"n": 1}'),
        ({"anyOf": [model(n=INTEGER), {**model(), "additionalProperties": False}]}, '{"n": "1"}', '{"n": 1}'),
        ({"allOf": [model(n=INTEGER), model(n={"minimum": 0})]}, '{"n": "1"}', '{"n": 1}'),
        ({"patternProperties": {"^n": INTEGER}, "additionalProperties": False}, '{"n": "1"}', '{"n": 1}'),
    ],
)
def test_value_takes_the_schemas_type(schema, before, after):
    parameters = {"properties": {"v": schema}, "$defs": DEFINITIONS}
    assert arguments_after(parameters, f'{{"v": {before} }}') == f'{{"v": {after} }}'


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        *((INTEGER, text) for text in ('"007"', '" 7"', '"7.5"', '"1_000"', '"٣"', '""', "2.0", "true")),
        *((NUMBER, text) for text in ('"NaN"', '"1e999"', '".5"')),
        *((BOOLEAN, text) for text in ('"True"', '"1"', "0")),
        *((array(INTEGER), text) for text in ('"east"', '"[1, 2"', "null", '{"a": 1}')),
        (array(STRING), "\"['a', b]\""),
        (array(STRING), "[null]"),
        ({"type": ["string", "integer"]}, '"5"'),
        ({"type": ["string", "integer"]}, "5.0"),
        ({"type": "object"}, '"{} {}"'),
        ({"$ref": "#/$defs/Loop"}, '"5"'),
        ({"$ref": "https://example.org/integer"}, '"5"'),
        *((array(STRING), text) for text in ('""', '"null"', r'"\u006eull"')),
        ({"type": ["string", "null"]}, '"null"'),
        ({"type": ["string", "integer"]}, "1e999"),
        ({"anyOf": [model(id=INTEGER), {"additionalProperties": STRING}]}, '{"id": "12"}'),
        ({"nullable": True, "allOf": [STRING]}, "null"),
        ({"$id": "urn:inner", "$defs": {"Count": STRING}, "$ref": "#/$defs/Count"}, '"5"'),
        ({"type": {"not": "a type"}}, '"5"'),
    ],
)
def test_value_stays(schema, value):
    text = f'{{"v": {value}}}'
    assert arguments_after({"properties": {"v": schema}, "$defs": DEFINITIONS}, text) == text


def test_arguments_encoded_twice_are_unwrapped():
    assert arguments_after({"properties": {"v": INTEGER}}, r'"{\"v\": \"1\"}"') == '{"v": 1}'


@pytest.mark.parametrize("text", ['{"s": 12', '{"n": "12'])
def test_a_value_that_was_cut_is_not_coerced(text):
    assert arguments_after({"properties": {"s": STRING, "n": INTEGER}}, text, "length") == text


def test_a_control_character_is_escaped_even_behind_a_backslash():
    assert arguments_after({}, '{"v":\n"a\\\nb\\\\\n\x00"}') == '{"v":\n"a\\\\\\nb\\\\\\n\\u0000"}'


def test_a_tagged_value_takes_its_declared_type_under_an_open_union():
    turn = Turn(FAMILIES["qwen3-coder"], {"f": {"anyOf": [model(n=INTEGER, s=STRING), model()]}})
    values = "<parameter=n>\n1\n</parameter>\n<parameter=s>\n2\n</parameter>"
    events = [Text(f"<tool_call>\n<function=f>\n{values}\n</function>\n</tool_call>"), Finish("stop")]
    assert play(turn, events).calls == [["f", '{"n": 1, "s": "2"}']]
