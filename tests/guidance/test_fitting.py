"""What xgrammar makes of a restated schema, beside what an independent validator says of the caller's."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from proxy.guidance.fitting import fit
from proxy.guidance.tags import json_value
from proxy.schemas.validation import judge
from proxy.wire import jsonio
from tests.guidance.matching import Grammar
from tests.guidance.schemas import SAMPLES, pattern, record

STRING = {"type": "string"}


def allowed_by(fitted):
    grammar = Grammar({"type": "structural_tag", "format": json_value(fitted.schema)})
    return lambda value: grammar.allows(json.dumps(value, ensure_ascii=False))


@pytest.mark.parametrize("name", SAMPLES)
def test_the_grammar_and_the_check_agree_on_varied_schemas(name):
    schema, valid, invalid = SAMPLES[name]
    fitted = fit(schema)
    allows = allowed_by(fitted)
    assert (allows(valid), allows(invalid), fitted.complete) == (True, False, True)
    assert [judge(json.dumps(each), schema) for each in (valid, invalid)] == ["valid", "invalid"]


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (STRING | {"maxLength": 0}, "", "a"),
        (pattern("^https://"), "https://a/b", "ftp://a"),
        (pattern(r"\.py$"), "a/b.py", "a.pyc"),
        (pattern(r"^(a|b)\$"), "a$ and more", "a"),
        ({"type": "object", "required": ["x"]}, {"x": 1, "y": 2}, {}),
        ({"type": "object", "properties": {}}, {"x": 1}, []),
        ({"type": "object", "additionalProperties": STRING}, {"x": "a"}, {"x": 1}),
        ({"type": "object", "properties": {"x": False, "y": True}}, {"y": 1}, {"x": 1}),
        ({"type": "array", "minItems": 1}, [1], []),
        ({"type": "array", "items": [STRING]}, ["a"], [1]),
        ({"type": "integer", "minimum": 0.5, "exclusiveMaximum": 2.5}, 2, 0),
        ({"minimum": 1}, 1.5, 0),
        ({"type": "string", "enum": ["a", None]}, "a", None),
        (STRING | {"anyOf": [{"maxLength": 1}, {"const": "abc"}]}, "abc", 1),
    ],
    ids=str,
)
def test_what_xgrammar_would_misread(schema, valid, invalid):
    fitted = fit(record(a=schema))
    allows = allowed_by(fitted)
    assert (allows({"a": valid}), allows({"a": invalid}), fitted.complete) == (True, False, True)


@pytest.mark.parametrize(
    ("schema", "valid"),
    [
        ({"type": "array", "uniqueItems": True}, [1, 2]),
        ({"type": "number", "multipleOf": 0.5}, 1.5),
        ({"type": "integer", "maximum": 1e30}, 1),
        ({"type": "object", "patternProperties": {"^x": STRING}, "additionalProperties": False}, {"xy": "a"}),
        ({"oneOf": [{"type": "number"}, {"type": "integer"}]}, 1.5),
        (STRING | {"not": {"const": "a"}}, "b"),
        (STRING | {"minLength": 1}, 'print("a\\b")\n'),
        (pattern(r"\S"), "a\nb"),
        (STRING | {"maxLength": 5000}, "a\n" * 900),
        (STRING | {"pattern": "^a+$", "maxLength": 2}, "aa"),
        *((pattern(each), "a") for each in (r"^\p{L}$", r"\ba", "^(?!b).$", "^a|b$", r'^[a"]$', r"^a\\?$")),
    ],
    ids=lambda each: str(each)[:60],
)
def test_what_a_grammar_cannot_enforce_is_left_out_and_reported(schema, valid):
    fitted = fit(record(a=schema))
    allows = allowed_by(fitted)
    assert (allows({"a": valid}), allows({}), fitted.complete) == (True, False, False)


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"type": "array"} | {"$ref": "#/$defs/missing"},
        *(
            record(a=each)
            for each in ({"$ref": "urn:other"}, {"type": "str"}, {"enum": []}, {"anyOf": []}, 5)
        ),
        record(a={"$ref": "#", "minProperties": 1}),
        record(a={"const": "\ud800"}),
        {"properties": []},
        *({"required": each} for each in ("name", [1], [None], {"name": True})),
    ],
    ids=ascii,
)
def test_schemas_that_no_grammar_can_take(schema):
    assert fit(schema) is None


KEYS = st.sampled_from("ab")
ATOMS = st.sampled_from([None, True, 0, 2, 1.5, "", "a", "ab\n"])
VALUES = st.recursive(
    ATOMS,
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner).map(lambda d: dict(sorted(d.items())))
    ),
    max_leaves=3,
)
TYPES = st.sampled_from(["string", "integer", "number", "object", "array", "null"])
LIMITS = {
    "type": TYPES | st.lists(TYPES, min_size=1, max_size=2, unique=True),
    "enum": st.lists(ATOMS, min_size=1, max_size=3),
    "required": st.lists(KEYS, unique=True),
    "pattern": st.sampled_from(["^a", "b", "^a*$"]),
    **dict.fromkeys(["minimum", "minLength", "minItems"], st.integers(0, 1)),
    **dict.fromkeys(["maximum", "maxLength", "maxItems"], st.integers(1, 2)),
}


def schemas_of(keywords):
    pairs = st.one_of([st.tuples(st.just(key), values) for key, values in keywords.items()])
    return st.lists(pairs, max_size=3).map(dict)


def nested(inner):
    return schemas_of(
        LIMITS
        | dict.fromkeys(["anyOf", "allOf", "oneOf", "prefixItems"], st.lists(inner, min_size=1, max_size=2))
        | dict.fromkeys(["items", "additionalProperties"], inner | st.booleans())
        | {"properties": st.dictionaries(KEYS, inner)}
    )


@given(schemas_of(dict.fromkeys([*LIMITS, "properties", "items", "allOf", "$ref"], VALUES)))
def test_a_malformed_schema_never_makes_a_malformed_request(inner):
    fitted = fit(record(v=inner))
    assert fitted is None or json.loads(jsonio.dumps(fitted.schema)) == fitted.schema


@settings(max_examples=200)
@given(nested(nested(schemas_of(LIMITS))), st.lists(VALUES, min_size=8, max_size=8))
def test_a_complete_grammar_allows_only_valid_arguments(inner, values):
    schema = record(v=inner)
    fitted = fit(schema)
    if fitted:
        allows, validator = allowed_by(fitted), Draft202012Validator(schema)
        wrong = [each for each in values if allows({"v": each}) and not validator.is_valid({"v": each})]
        assert not (fitted.complete and wrong)
