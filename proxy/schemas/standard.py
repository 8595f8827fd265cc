"""A schema as libraries and people write it, restated so that a validator reads what they meant.

A validator refuses the whole schema for one oddity, and a strict tool could then never be called.
"""

import re
from urllib.parse import quote, unquote

from proxy.schemas.keywords import subschemas
from proxy.schemas.types import PYTHON_NAMES
from proxy.wire.jsonio import JsonObject

_IDLE = frozenset(("title", "description", "default", "examples", "$comment", "id"))
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}

_ESCAPE = r"\\[pPux]\{\w[\w=]*\}|\\."
_PIECE = re.compile(rf"{_ESCAPE}|\[(?:\\.|[^]\\])*+]?|\{{[0-9]+,?[0-9]*}}|[{{}}]", re.DOTALL)
_PIECE_OF_CLASS = re.compile(r"\\[dwsDWS]-|-(?=\\[dwsDWS])|\\.", re.DOTALL)
_RESPELLED = {"{": r"\{", "}": r"\}", r"\<": "<", r"\>": ">", r"\A": "^", r"\Z": "$"}


def restate(root: JsonObject) -> None:
    """In place."""
    draft, waiting = str(root.get("$schema")), [root]
    while waiting:
        node = waiting.pop()
        for key in [key for key in node if key in _IDLE or (node[key] is None and key != "const")]:
            del node[key]
        if type(required := node.pop("required", None)) is list:
            node["required"] = list(dict.fromkeys(map(str, required)))
        if type(reference := node.get("$ref")) is str and reference.startswith("#"):
            node["$ref"] = "#" + quote(unquote(reference[1:]), safe="/$")
        if type(pattern := node.get("pattern")) is str:
            node["pattern"] = _PIECE.sub(_respelled, pattern)
        _restate_type(node)
        if "draft-04" not in draft:
            _restate_bounds(node)
        if type(node.get("items")) is list and "draft-0" not in draft and "2019" not in draft:
            node["prefixItems"], node["items"] = node["items"], node.pop("additionalItems", True)
        waiting += subschemas(node)


def _restate_type(node: JsonObject) -> None:
    """Python's names, Gemini's capitals and OpenAPI's `nullable`."""
    if kinds := node.get("type"):
        names = [str(kind).lower() for kind in (kinds if type(kinds) is list else [kinds])]
        names += ["null"] * (node.get("nullable") is True)
        node["type"] = list(dict.fromkeys(PYTHON_NAMES.get(name, name) for name in names))
    if node.get("nullable") is True and type(node.get("enum")) is list and None not in node["enum"]:
        node["enum"].append(None)


def _restate_bounds(node: JsonObject) -> None:
    """OpenAPI 3.0 marks a bound as exclusive with a flag."""
    for flag, bound in _BOUNDS.items():
        if type(node.get(flag)) is bool and node.pop(flag) and bound in node:
            node[flag] = node.pop(bound)


def _respelled(piece: re.Match[str]) -> str:
    r"""JavaScript and Python take the braces of `^{.*}$` and the dash of `[\w-.]` as themselves."""
    if not piece[0].startswith("["):
        return _RESPELLED.get(piece[0], piece[0])
    return _PIECE_OF_CLASS.sub(lambda m: m[0] if m[0] == r"\-" else m[0].replace("-", r"\-"), piece[0])
