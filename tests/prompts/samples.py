"""Seeded requests, for comparisons with other encoders."""

import json

from tests.prompts.models import assistant, call, result, system, tool, user

_WORDS = ["tide", " ", "\n", "你好", "é", '"', "&", "<b>", "{x}", "12", "😀"]


def _text(rng):
    return "a" + "".join(rng.choices(_WORDS, k=rng.randrange(5))) + "."


def _arguments(rng, nested):
    values = [_text(rng), 2, 1.5, True, None, ["é"], {}]
    values += [[1, "é"], {"b": 1, "a": [_text(rng)]}] if nested else []
    keys = rng.sample(["port", "days", 'a"&'], rng.randrange(4))
    return json.dumps({key: rng.choice(values) for key in keys}, ensure_ascii=False)


def conversation(rng, nested=True):
    """Questions and tool loops. It ends where the assistant is to speak."""
    messages = [system(_text(rng))] if rng.random() < 0.5 else []
    for turns_left in reversed(range(rng.randint(1, 3))):
        messages.append(user(_text(rng)))
        for _ in range(rng.randrange(3)):
            ids = [f"call_{len(messages)}_{number}" for number in range(rng.randint(1, 3))]
            calls = [call(call_id, rng.choice(["f", "g"]), _arguments(rng, nested)) for call_id in ids]
            messages.append(assistant(rng.choice(["", _text(rng)]), *calls, reasoning_content=_text(rng)))
            messages += [result(call_id, _text(rng)) for call_id in ids]
        if turns_left:
            messages.append(assistant(_text(rng), reasoning_content=_text(rng)))
    return messages


def _schema(rng, depth):
    kinds = [
        {"type": "string", "maxLength": 9, "pattern": "^a"},
        {"type": "string", "enum": ["m", "ft"], "default": "m"},
        {"type": "integer", "minimum": 1, "maximum": 7, "default": 2},
        {"type": "boolean", "default": True},
        {"type": ["number", "null"]},
        {"$ref": "#/$defs/Dock"},
    ]
    if depth:
        kinds += [
            {"type": "array", "minItems": 1, "items": _schema(rng, depth - 1)},
            {"anyOf": [_schema(rng, depth - 1), {"type": "null"}]},
            _object(rng, depth - 1),
        ]
    return rng.choice(kinds) | ({"description": _text(rng)} if rng.random() < 0.5 else {})


def _object(rng, depth):
    names = rng.sample(["port", "days", "unit"], rng.randrange(4))
    schema = {"type": "object", "properties": {name: _schema(rng, depth) for name in names}}
    return schema | {"required": names[:1]} | ({"additionalProperties": False} if rng.random() < 0.3 else {})


def tools(rng):
    dock = {"type": "object", "description": "A berth", "properties": {"id": {"type": "string"}}}
    return [
        tool(name, description=_text(rng), parameters=_object(rng, 2) | {"$defs": {"Dock": dock}})
        for name in ("f", "g")
    ]
