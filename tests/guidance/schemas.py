"""Varied tool schemas, each with arguments that fit it and arguments that do not. Strings and arrays are
bounded, so that even a tiny model's calls come to an end."""

from typing import NamedTuple


class Sample(NamedTuple):
    schema: dict
    valid: dict
    invalid: dict


def record(optional=(), **properties):
    required = [key for key in properties if key not in optional]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def text(most=12, **limits):
    return {"type": "string", "maxLength": most, **limits}


def whole(least=0, most=99):
    return {"type": "integer", "minimum": least, "maximum": most}


def listing(items, most=2, **limits):
    return {"type": "array", "items": items, "maxItems": most, **limits}


def pattern(regex):
    return {"type": "string", "pattern": regex}


def one(key, schema, valid, invalid):
    return Sample(record(**{key: schema}), {key: valid}, {key: invalid})


FLAG, NULL = {"type": "boolean"}, {"type": "null"}
POINT = record(x=whole(), y=whole())
SHAPES = [record(kind={"const": "dot"}, r=whole()), record(kind={"const": "box"}, side=whole())]
LINK = record(["next"], n=whole(0, 9), next={"$ref": "#/$defs/link"})

SAMPLES = {
    "weather": one("city", text(), "Oban", 7),
    "timer": one("minutes", whole(1, 60), 5, 61),
    "toggle": one("enabled", FLAG, True, "maybe"),
    "convert": one("unit", {"enum": ["celsius", "kelvin"]}, "kelvin", "rankine"),
    "volume": one("level", {"type": "number", "minimum": 0, "maximum": 1}, 0.5, 1.5),
    "freeze": one("degrees", whole(-40, -1), -7, 0),
    "rate": one("stars", {"type": "integer", "enum": [1, 3, 5]}, 3, 2),
    "pin": one("code", pattern("^[0-9]{4}$"), "0042", "42"),
    "airport": one("iata", pattern("^[A-Z]{3}$"), "GLA", "gla"),
    "paint": one("hex", pattern("^#[0-9a-f]{6}$"), "#00ff7f", "green"),
    "release": one("tag", pattern(r"^v\d\.\d(-rc\d)?$"), "v1.2-rc1", "1.2"),
    "book": one("day", {"type": "string", "format": "date"}, "2026-03-01", 20260301),
    "rename": one("title", text(8, minLength=3), "Café", "ab"),
    "version": one("api", {"const": "v2"}, "v2", "v1"),
    "assign": one("owner", {"type": ["string", "null"], "maxLength": 8}, None, 3),
    "limit": one("rows", {"anyOf": [whole(), NULL]}, 10, "all"),
    "resize": one("width", {"oneOf": [whole(), {"type": "string", "enum": ["auto"]}]}, "auto", "wide"),
    "label": one("tags", listing(text(6)), ["a", "b"], ["a", "b", "c"]),
    "total": one("terms", listing(whole(), 3, minItems=2), [1, 2], [1]),
    "notify": one("via", listing({"enum": ["sms", "mail"]}, minItems=1), ["sms"], []),
    "locate": one("pair", listing(False, prefixItems=[whole(), FLAG], minItems=2), [1, True], [True, 1]),
    "matrix": one("rows", listing(listing(whole(0, 9))), [[1], [2, 3]], [1]),
    "move": one("to", POINT, {"x": 1, "y": 2}, {"x": 1}),
    "plot": one("points", listing(POINT, 1, minItems=1), [{"x": 1, "y": 2}], [{}]),
    "nest": one("a", record(b=record(c=FLAG)), {"b": {"c": False}}, {"b": {"d": False}}),
    "draw": one("shape", {"oneOf": SHAPES}, {"kind": "box", "side": 2}, {"kind": "box", "r": 2}),
    "step": one("by", {"type": "integer", "exclusiveMinimum": 0, "exclusiveMaximum": 10}, 9, 10),
    "narrow": one("age", {"allOf": [{"type": "integer", "minimum": 18}, {"maximum": 65}]}, 30, 66),
    "pick": one("value", {"enum": [1, "two", None, True]}, None, 2),
    "greet": one("grüße", {"enum": ["hallo", "你好"]}, "你好", "hello"),
    "header": one("content-type", {"enum": ["text/html", "text/csv"]}, "text/csv", "csv"),
    "ping": Sample(record(), {}, {"host": "a"}),
    "search": Sample(record(["page"], query=text(), page=whole()), {"query": "tide"}, {"page": 1}),
    "filter": Sample(record(["new", "max"], new=FLAG, max=whole()), {"max": 3}, {"min": 3}),
    "pay": Sample(
        record(cents=whole(1, 999), currency={"enum": ["EUR", "GBP"]}, urgent=FLAG),
        {"cents": 250, "currency": "GBP", "urgent": False},
        {"cents": 250, "currency": "GBP"},
    ),
    "define": Sample(record(name=text(6), arguments=whole()), {"name": "f", "arguments": 2}, {"name": "f"}),
    "route": Sample(
        record(start={"$ref": "#/$defs/point"}) | {"$defs": {"point": POINT}},
        {"start": {"x": 0, "y": 0}},
        {"start": [0, 0]},
    ),
    "sort": Sample(
        record(order={"allOf": [{"$ref": "#/definitions/order"}], "description": "Which way."})
        | {"definitions": {"order": {"type": "string", "enum": ["asc", "desc"]}}},
        {"order": "asc"},
        {"order": "up"},
    ),
    "chain": Sample(
        {"$ref": "#/$defs/link", "$defs": {"link": LINK}}, {"n": 1, "next": {"n": 2}}, {"n": 1, "next": {}}
    ),
    "fetch": Sample(
        record(["id", "slug"], id=whole(), slug=text(6))
        | {"anyOf": [{"required": ["id"]}, {"required": ["slug"]}]},
        {"slug": "a"},
        {},
    ),
    "env": Sample(
        {"type": "object", "properties": {"debug": FLAG}, "required": ["debug"]}, {"debug": True}, {}
    ),
    "merge": Sample(
        {"allOf": [{"properties": {"a": FLAG}, "required": ["a"]}, {"properties": {"b": whole()}}]},
        {"a": True, "b": 1},
        {"b": 1},
    ),
}
