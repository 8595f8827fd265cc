import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.prompts.models import Model, kimi_model, tool, user

EXAMPLES = sorted(Path(__file__).with_name("kimi_tools").glob("*.json"))
KEYWORDS = st.sampled_from(
    ["type", "properties", "items", "anyOf", "enum", "$ref", "$defs", "required", "description", "default"]
)
JUNK = st.recursive(
    st.sampled_from([None, True, False, 1, "object", "array", "string", "#", "#/$defs/type"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYWORDS, inner, max_size=3),
)


@pytest.fixture(scope="module")
def declared(tmp_path_factory):
    model = Model(kimi_model(tmp_path_factory.mktemp("kimi")), "kimi-k2.5")

    def declared(*tools):
        text = model.text(user("q"), tools=list(tools))
        return text.removeprefix("<|im_system|>tool_declare<|im_middle|>").partition("<|im_end|>")[0]

    return declared


def with_field(schema):
    return tool("f", parameters={"type": "object", "properties": {"x": schema}})


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_whole_declarations(declared, path):
    tools = [tool(**function) for function in json.loads(path.read_text())]
    assert declared(*tools) == path.with_suffix(".txt").read_text()


@pytest.mark.parametrize(
    ("schema", "field"),
    [
        ({}, "  x?: any"),
        (False, "  x?: null"),
        ({"type": "array"}, "  x?: Array<any>"),
        ({"type": ["object", "array"], "maxItems": 1}, "  x?: {} | Array<any>"),
        ({"type": "string", "pattern": "^a", "maxLength": 2}, "  // maxLength: 2, pattern: ^a\n  x?: string"),
        ({"type": ["string", "null"], "enum": ['a"', None], "minLength": 1}, '  x?: "a"" | None'),
        ({"type": "object", "default": {"b": "é", "a": 1.0}}, '  // Default: {"a": 1.0, "b": "é"}\n  x?: {}'),
        (
            {"type": "object", "additionalProperties": {"type": "integer"}},
            "  x?: {\n    [k: string]: number\n  }",
        ),
        ({"anyOf": [{"type": "string", "description": "unseen"}, True]}, "  x?: string | any"),
    ],
)
def test_fields(declared, schema, field):
    assert f"type f = (_: {{\n{field}\n}}) => any;" in declared(with_field(schema))


def test_a_schema_that_refers_to_itself_becomes_an_interface_in_key_order(declared):
    schema = {"properties": {"z": {"type": "string"}, "a": {"$ref": "#"}}, "required": ["z"]}
    expected = "interface parameters {\n  a?: parameters,\n  z: string\n}\ntype f = (_: parameters) => any;"
    assert expected in declared(tool("f", parameters=schema))


@pytest.mark.parametrize(
    "schema",
    [
        {"oneOf": [{"type": "string"}]},
        {"description": "No type."},
        {"$ref": "#/definitions/A"},
        {"$ref": "#/$defs/Missing"},
        {"type": "string", "enum": [1]},
        {"type": ["string", "number"], "enum": [1]},
        {"type": ["date"]},
    ],
)
def test_a_schema_beyond_the_dialect_leaves_every_tool_as_sorted_json(declared, schema):
    tools = [tool("fine"), with_field(schema)]
    assert declared(*tools) == json.dumps(tools, separators=(",", ":"), sort_keys=True)


@given(schema=JUNK)
def test_any_json_is_declared_one_way_or_the_other(declared, schema):
    assert declared(with_field(schema)).startswith(("# Tools\n", '[{"function"'))
