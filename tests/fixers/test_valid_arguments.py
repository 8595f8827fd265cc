"""Arguments that fit their schema pass byte for byte. `jsonschema` says which fit."""

import json
import os
import random

from jsonschema import Draft7Validator, Draft202012Validator

from proxy.catalog.profiles import GENERIC
from proxy.events import CallFragment, Finish
from proxy.request.turn import Turn
from tests.fixers.harness import cut, play

SEEDS = int(os.environ.get("SCHEMA_SEEDS", "200"))
KEYS = ["a", "b", "é"]
TYPES = ["string", "integer", "number", "boolean", "null", "array", "object"]
SCALARS = ["", "x", "12", "1.5", "true", "null", "[1]", "{}", 12, 12.0, 1.5, 10**30, 1e30, True, False, None]


def some_value(rng, depth):
    roll = rng.random() if depth else 1
    if roll < 0.3:
        return some_object(rng, depth)
    if roll < 0.5:
        return [some_value(rng, depth - 1) for _ in range(rng.randint(0, 3))]
    return rng.choice(SCALARS)


def some_object(rng, depth):
    return {key: some_value(rng, depth - 1) for key in rng.sample(KEYS, rng.randint(1, 2))}


def some_schema(rng, depth, old, refs):
    if rng.random() < 0.08:
        return rng.random() < 0.6
    if not depth or rng.random() < 0.25:
        return {"type": rng.choice(TYPES)}

    def one():
        return some_schema(rng, depth - 1, old, refs)

    def several():
        return [one() for _ in range(rng.randint(1, 3))]

    def members():
        return {"properties": {key: one() for key in rng.sample(KEYS, 2)}}

    makers = [
        *[members] * 4,
        lambda: {"type": rng.sample(TYPES, rng.randint(1, 4))},
        lambda: {"enum": [some_value(rng, 1) for _ in range(4)]},
        lambda: {"const": rng.choice(SCALARS)},
        lambda: {"required": [rng.choice(KEYS)]},
        lambda: {"additionalProperties": one()},
        lambda: {"patternProperties": {rng.choice(["^a", "b|é"]): one()}, "additionalProperties": one()},
        lambda: {"items": one()},
        lambda: {"prefixItems": several()},
        lambda: {"items": several(), "additionalItems": one()} if old else {"unevaluatedProperties": one()},
        *[lambda: {rng.choice(["anyOf", "anyOf", "oneOf", "allOf"]): several()}] * 4,
        lambda: {"not": one()},
        lambda: {"if": one(), "then": one(), "else": one()},
        lambda: {"nullable": rng.random() < 0.5},
        *[lambda: {"$ref": rng.choice(refs)} if refs else {}] * 2,
    ]
    return {key: value for make in rng.sample(makers, rng.randint(1, 3)) for key, value in make().items()}


def some_tool(rng):
    old = rng.random() < 0.3
    root = some_schema(rng, 3, old, ["#/$defs/plain", "#/$defs/nested"])
    if type(root) is not dict or rng.random() < 0.4:
        root = {"additionalProperties": root}
    nested = {"properties": {"a": {"$ref": "#"}, "b": {"$ref": "#/$defs/plain"}}}
    root["$defs"] = {"plain": some_schema(rng, 2, old, []), "nested": nested}
    if old:
        root["$schema"] = "http://json-schema.org/draft-07/schema#"
    return root, (Draft7Validator if old else Draft202012Validator)(root)


def test_arguments_that_fit_pass_byte_for_byte():
    fitting = coerced = 0
    for seed in range(SEEDS):
        rng = random.Random(seed)
        schema, validator = some_tool(rng)
        for _ in range(12):
            value = some_object(rng, 3)
            text = json.dumps(value, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1]))
            events = [CallFragment(0, "a", "f", ""), CallFragment(0, None, None, text), Finish("tool_calls")]
            reply = play(Turn(GENERIC, {"f": schema}), cut(events, [rng.choice([5, 999])]))
            if validator.is_valid(value):
                fitting += 1
                assert (reply.calls[0][1], dict(reply.repairs)) == (text, {}), (seed, schema)
            else:
                coerced += reply.calls[0][1] != text
    assert fitting > SEEDS * 3
    assert coerced > SEEDS / 4
