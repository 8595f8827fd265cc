import json
import subprocess
import sys

import pytest

from proxy.schemas.validation import judge
from tests.guidance.asking import PORT, asking, tool, written
from tests.guidance.schemas import pattern, record
from tests.support import wire
from tests.support.offline import new_reply

EMAIL = r"^(?!\.)(?!.*\.\.)[\w.+-]+@(\w+\.)+[a-z]{2,}$"
PATH_AND_TEXT = record(a=pattern("^.{1,200}$"), b={"items": record(c={"type": "string"})})


@pytest.mark.parametrize(
    ("arguments", "schema", "verdict"),
    [
        ('{"port": "Oban"}', PORT, "valid"),
        ("{}", PORT, "invalid"),
        ('{"port": "Ob', PORT, "invalid"),
        ('{"days": NaN}', {}, "invalid"),
        ("[]", {}, "invalid"),
        ('{"a": 1}', {}, "valid"),
        ('{"a": 100000000000000000000000}', record(a={"type": "integer"}), "valid"),
        ('{"a": "soon"}', record(a={"format": "date"}), "valid"),
        ('{"id": 1}', record(id={"$ref": "#/$defs/a"}) | {"$defs": {"a": {"type": "string"}}}, "invalid"),
        ('{"a": 1}', {"$schema": "http://json-schema.org/draft-07/schema#", **record(a=False)}, "invalid"),
        (json.dumps({"a": "a" * 5000 + "!"}), record(a=pattern("^(a+)+$")), "invalid"),
        ("{}", {"required": None}, "valid"),
        (json.dumps({"a": "x", "b": [{"c": "x" * 100_000}]}), PATH_AND_TEXT, "valid"),
        ('{"port": "\\ud800"}', PORT, "unchecked"),
        ("{}", {"type": "thing"}, "unchecked"),
        ("{}", {"description": "\ud800"}, "unchecked"),
        ("{}", {"$ref": "#/missing"}, "unchecked"),
        ('{"a": "ada@example.com"}', record(a=pattern(EMAIL)), "valid"),
        ('{"a": "ada..park@example.com"}', record(a=pattern(EMAIL)), "invalid"),
        (json.dumps({"a": "a@b.cd", "b": "x" * 100_000}), record(a=pattern(EMAIL), b={}), "valid"),
        ('{"a": "abab"}', record(a=pattern(r"^(ab)\1$")), "valid"),
        (json.dumps({"a": "a" * 40}), record(a=pattern(r"^(a|a?)+(?=b)\1$")), "unchecked"),
        (json.dumps({"a": "a" * 50_000}), record(a=pattern("(?=.*x)y")), "unchecked"),
        ("{}", record(a=pattern("(?=a)" + r"\p{L}+" * 1500)), "unchecked"),
    ],
    ids=lambda each: ascii(each)[:40],
)
def test_verdicts(arguments, schema, verdict):
    assert judge(arguments, schema) == verdict


IPV6 = (
    "^(" + "|".join(f"([0-9a-f]{{1,4}}:){{1,{n}}}(:[0-9a-f]{{1,4}}){{1,{7 - n}}}" for n in range(1, 7)) + ")$"
)
DEFINITIONS = {name: {"id": name, "type": "string"} for name in ("Page[Item]", "My Type", "用户")}


@pytest.mark.parametrize(
    ("schema", "fitting", "unfit"),
    [
        (pattern(r"^[\w-.]+@[a-z\--/]+$"), "a-b.c@d-e", "a,b@d"),
        (pattern(r"^[.-\d]{2}\\d-$"), "-1\\d-", "/1\\d-"),
        (pattern(r"^{\p{L}{2,}}$"), "{éa}", "{a}"),
        (pattern(r"\A\<\d+\>\Z"), "<1>", "1"),
        (pattern(IPV6), "a:b::1", "a:b"),
        ({"type": "array", "items": [{"type": "string"}], "additionalItems": False}, ["a"], ["a", "b"]),
        ({"minimum": 0, "exclusiveMinimum": True, "maximum": 1, "exclusiveMaximum": False}, 1, 0),
        ({"type": "string", "enum": ["a"], "nullable": True}, None, "b"),
        ({"type": "string", "description": None, "enum": None, "examples": "a", "required": True}, "a", 1),
        ({"const": None}, None, 1),
        ({"type": ["float", "STRING"]}, 1.5, []),
        ({"properties": {"id": {"type": "int"}}, "required": ["id", "id"]}, {"id": 1}, {"id": "a"}),
        *(({"$ref": f"#/$defs/{name}"}, "a", 1) for name in (*DEFINITIONS, "My%20Type")),
    ],
    ids=lambda each: ascii(each)[:40],
)
def test_a_schema_is_read_as_its_writer_meant_it(schema, fitting, unfit):
    whole = record(a=schema) | {"$defs": DEFINITIONS}
    assert [judge(json.dumps({"a": value}), whole) for value in (fitting, unfit)] == ["valid", "invalid"]


def test_a_pattern_costs_only_where_it_applies():
    note = {"anyOf": [{"type": "string"}, {"type": "null"}]}
    row = record(to=pattern(EMAIL), copies={"items": pattern(EMAIL)}, host=pattern(IPV6), note=note)
    schema = record(rows={"items": {"$ref": "#/$defs/row"}}) | {"$defs": {"row": row}}
    rows = [{"to": "a@b.cd", "copies": ["e@f.gh"], "host": "a::1", "note": "word " * 200}] * 300
    assert judge(json.dumps({"rows": rows}), schema) == "valid"


@pytest.mark.parametrize(
    ("schema", "place"),
    [
        ({"items": {"anyOf": [{"$ref": "#/$defs/slow"}]}}, lambda text: [text]),
        ({"additionalProperties": {"$ref": "#/$defs/slow"}}, lambda text: {"b": text}),
        ({"propertyNames": {"$ref": "#/$defs/slow"}}, lambda text: {text: 1}),
        ({"patternProperties": {"[ab]*a[ab]{200}c": {}}}, lambda text: {text: 1}),
    ],
)
def test_a_slow_pattern_is_counted_wherever_it_stands(schema, place):
    whole = record(a=schema) | {"$defs": {"slow": pattern("[ab]*a[ab]{200}c")}}
    assert judge(json.dumps({"a": place("ab" * 50_000)}), whole) == "unchecked"


async def test_a_schema_reaches_neither_the_network_nor_a_file(engine, tmp_path):
    (tmp_path / "s.json").write_text("{}")
    for address in (f"{engine.url}/v1/models", (tmp_path / "s.json").as_uri()):
        for keyword in ("$ref", "$schema", "$dynamicRef"):
            assert judge("{}", {keyword: address}) == "unchecked"
    assert engine.connections == 0


def chained(length, link, last):
    definitions = {f"d{n}": link({"$ref": f"#/$defs/d{n + 1}"}) for n in range(length)}
    return {"$ref": "#/$defs/d0", "$defs": definitions | {f"d{length}": last}}


def wrapped(depth, wrap, core):
    for _ in range(depth):
        core = wrap(core)
    return core


def nested(depth):
    return wrapped(depth, lambda inner: {"a": inner}, {})


AGAIN = {"properties": {"a": {"$ref": "#"}}}
# Unguarded, the first overflows the stack and the second never ends.
COSTLY = {
    "references and depth": (chained(900, lambda ref: {"allOf": [ref]}, AGAIN), nested(900)),
    "unevaluated": (wrapped(12, lambda inner: {"allOf": [inner], "unevaluatedProperties": False}, {}), {}),
    "loop": ({"anyOf": [{"$ref": "#"}]}, {}),
    "long chain": (chained(600, lambda ref: {"items": ref}, {}), {}),
    "inner id": (record(a={"$id": "urn:a", "$ref": "#/properties/a"}), {}),
    "deep value": (AGAIN, nested(40)),
    "many values": (record(a={"items": {"enum": list(range(5000))}}), {"a": [4999] * 1000}),
    "large pattern": (record(a=pattern("((a{99}){99}){99}")), {"a": "a"}),
    "long match": (record(a=pattern("[ab]*a[ab]{200}c")), {"a": "ab" * 50_000}),
    "large schema": ({"description": "a" * 200_000}, {}),
}


@pytest.mark.parametrize("name", COSTLY)
def test_what_could_crash_or_stall_the_process_goes_unchecked(name):
    schema, value = COSTLY[name]
    assert judge(json.dumps(value), schema) == "unchecked"


@pytest.mark.parametrize("keyword", ["allOf", "anyOf"])
def test_the_worst_that_the_guards_let_through_is_judged(keyword):
    schema = chained(6, lambda ref: {keyword: [ref] * 40}, AGAIN | {"required": ["a"], "type": "object"})
    assert judge(json.dumps(nested(30)), schema) == "invalid"


def relay(text, finish="stop", size=3, request=None, profile="kimi-k2"):
    reply, record = new_reply({**(request or asking(tool(strict=False))), "stream": True}, profile)
    pieces = [text[at : at + size] for at in range(0, len(text), size)] if isinstance(text, str) else text
    events = wire.stream(*pieces, finish=finish)
    return b"".join(map(reply.feed, events)), b"".join(events), record


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_each_call_is_judged_as_the_client_gets_it(size):
    calls = [{"port": "Oban " * 60}, {"days": 2}, {"port": 372, "days": "2"}]
    _, _, record = relay(written("kimi-k2", *[("tides", each) for each in calls], ("moon", {})), size=size)
    assert record.call_checks == {"valid": 2, "invalid": 2}


def test_a_call_that_was_cut_short_is_not_counted():
    text = written("kimi-k2", ("tides", {}), ("tides", {"port": "Oban"}))
    assert relay(text[: text.index("Oban")], "length")[2].call_checks == {"invalid": 1}
    assert relay(text[: text.index("Oban")], "stop")[2].call_checks == {"invalid": 2}  # the model left it so
    assert relay(text[: text.index("Oban") - 1], "stop")[2].call_checks == {"invalid": 2}
    assert relay(text, "length")[2].call_checks == {"invalid": 1, "valid": 1}


def test_a_violation_is_no_repair_and_changes_no_byte():
    start = {"index": 0, "id": "call_1", "type": "function", "function": {"name": "tides", "arguments": ""}}
    pieces = [{"index": 0, "function": {"arguments": text}} for text in ('{"moon": "', *"waxing", '"}')]
    out, sent, record = relay([{"tool_calls": [each]} for each in (start, *pieces)], "tool_calls")
    assert (out, record.repairs, record.call_checks) == (sent, {}, {"invalid": 1})


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("form", ["call", "long call", "answer"])
async def test_what_cannot_be_checked_is_no_success_if_it_is_strict(
    engine, start_proxy, form, strict, stream
):
    schema = {"name": "note", "strict": strict}
    unusable, value = record(a={"$ref": "#/missing"}), {"a": "b" * (3000 if form == "long call" else 1)}
    if form == "answer":
        engine.says(json.dumps(value))
        fields = {"response_format": {"type": "json_schema", "json_schema": schema | {"schema": unusable}}}
    else:
        engine.says(*written("kimi-k2", ("note", value)).partition('"}'))
        fields = {"tools": [{"type": "function", "function": schema | {"parameters": unusable}}]}
    response = await (await start_proxy(profile="kimi-k2")).chat(**fields, stream=stream)
    assert (b"strict_schema_unchecked" in response.data, len(engine.generations)) == (strict, 1)
    if not stream:
        assert response.status == (400 if strict else 200)
    elif form != "answer":
        ((_, arguments),) = wire.fold(response.data).calls
        assert arguments.endswith("}") != strict


def test_arguments_too_long_to_keep_go_unchecked():
    text = written("kimi-k2", ("tides", {"port": "a" * 1_100_000}), ("tides", {"port": "Oban"}))
    assert relay(text, size=50_000)[2].call_checks == {"unchecked": 1, "valid": 1}


def test_the_validator_is_not_loaded_before_the_first_call():
    code = "import sys, proxy.server.run; sys.exit('jsonschema_rs' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
