"""Whether a caller's schema is safe to hand to native code, and what using it will cost.

A validator and a grammar compiler both recurse and cannot be interrupted. Long chains of references overflow
their stacks, and nested `unevaluatedProperties` take exponential time. Since callers choose the schemas,
what is derived from one is cached by the memory that it takes.
"""

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from cachetools import LRUCache

from proxy.schemas.keywords import ON_ITS_PARTS, ON_THE_VALUE, UnusableSchema, subschemas
from proxy.schemas.types import pointed_to
from proxy.wire.jsonio import JsonObject

MOST_BYTES = 128 << 10

_MOST_NODES = 4000
_MOST_REFERENCES = 500
_MOST_LAYERS = 16  # of schemas that apply to one value, each through the one before
_MOST_UNEVALUATED = 4
_MOST_PATTERN_SIZE = 20_000
_MOST_FOLDED_CLASSES = 8  # to ignore case, the compiler visits each character of a class: up to 10 ms
_CLASS_CHARS_IN_A_STEP = 16
_LEAST_BACKTRACKING_SIZE = 100  # each time that it backtracks, a pattern may read the whole string again

_UNEVALUATED = ("unevaluatedProperties", "unevaluatedItems")
_ATOM = re.compile(r"\{(?:[0-9]*,)?([0-9]{1,9}),?\}|\[(?:\\.|[^]\\])*+]?|\\?.", re.DOTALL)
_ON_ITEMS = frozenset(("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"))
_BACKTRACKS = re.compile(r"\(\?<?[=!]|\\[1-9k]")  # a lookaround or a backreference
_PIECE = re.compile(r"[\\\[(.]")
_IGNORES_CASE = re.compile(r"\(\?[a-zA-Z]*i")
_WIDE_CLASS = re.compile(r"\\[pPSWD]|\[:?\^|-(?:\\[uUx]|[^\x00-\x7f])")

_ENTRY_BYTES = 512
_MOST_ENTRIES = 4096  # or small schemas that differ with each request would fill all the room


class Cost(NamedTuple):
    """Roughly how many steps a check may take."""

    per_value: int
    per_character: int  # wherever it stands
    per_character_at: Counter[str | None]  # further steps in a string under this key, or None in an array
    patterns: int  # how many there are to compile
    parts: int
    backtracks: bool


def survey(root: JsonObject) -> Cost:
    """Raises UnusableSchema."""
    walk = _Walk(root)
    nodes = walk.nodes()
    references = sum("$ref" in node for node in nodes)
    sources = [pattern for node in nodes for pattern in _patterns(node)]
    patterns = sum(map(_pattern_size, sources))
    folded = sum(len(_WIDE_CLASS.findall(each)) for each in sources if _IGNORES_CASE.search(each))
    if (
        references > _MOST_REFERENCES
        or patterns > _MOST_PATTERN_SIZE
        or folded > _MOST_FOLDED_CLASSES
        or sum(key in node for node in nodes for key in _UNEVALUATED) > _MOST_UNEVALUATED
        or any("$dynamicRef" in node or "$recursiveRef" in node for node in nodes)
        # An inner id changes what the references below it mean.
        or (references and any("$id" in node or "id" in node for node in nodes if node is not root))
    ):
        raise UnusableSchema
    choices = sum(len(node["enum"]) for node in nodes if isinstance(node.get("enum"), list))
    # Each piece of a pattern that backtracks may be compiled apart.
    pieces = [len(_PIECE.findall(each)) for each in sources if _BACKTRACKS.search(each)]
    anywhere, at = walk.steps[id(root)], Counter[str | None]()
    for node in nodes if sources else ():
        members = node.get("properties")
        for key, member in members.items() if isinstance(members, dict) else ():
            at[key] += walk.steps.get(id(member), 0)
        at[None] += walk.steps_of(subschemas(node, _ON_ITEMS))
        anywhere += walk.steps_of(subschemas(node, ON_ITS_PARTS - _ON_ITEMS - {"properties"}))
        anywhere += _matching_steps(node) if "patternProperties" in node else 0
    return Cost(len(nodes) + choices, anywhere, +at, len(sources) + sum(pieces), len(nodes), bool(pieces))


def resolve(reference: Any, root: JsonObject) -> Any:
    """Raises UnusableSchema unless it names a part of the schema itself."""
    if (target := pointed_to(reference, root)) is None:
        raise UnusableSchema
    return target


class _Walk:
    def __init__(self, root: JsonObject) -> None:
        self._root = root
        self._waiting = [root]
        self._found: list[JsonObject] = []
        self._layers: dict[int, int] = {}
        self.steps: dict[int, int] = {}  # for each character of a string that the node is applied to

    def steps_of(self, nodes: Iterable[JsonObject]) -> int:
        return sum(self.steps[id(node)] for node in nodes)

    def nodes(self) -> list[JsonObject]:
        """Every schema that the root can apply, once each."""
        while self._waiting:
            self._visit(self._waiting.pop(), 0)
        return self._found

    def _visit(self, node: JsonObject, above: int) -> int:
        """The number of layers from this node down. A loop has no end of them."""
        if above + self._layers.get(id(node), 1) > _MOST_LAYERS or len(self._found) > _MOST_NODES:
            raise UnusableSchema
        if id(node) not in self._layers:
            inner = list(subschemas(node, ON_THE_VALUE))
            if "$ref" in node and isinstance(target := resolve(node["$ref"], self._root), dict):
                inner.append(target)
            self._layers[id(node)] = 1 + max((self._visit(each, above + 1) for each in inner), default=0)
            self.steps[id(node)] = _matching_steps(node) + self.steps_of(inner)
            self._found.append(node)
            self._waiting += subschemas(node, ON_ITS_PARTS)
        return self._layers[id(node)]


def _patterns(node: JsonObject) -> list[str]:
    keyed, own = node.get("patternProperties"), node.get("pattern")
    return [*(keyed if isinstance(keyed, dict) else ()), *([own] if isinstance(own, str) else ())]


def _matching_steps(node: JsonObject) -> int:
    return sum(
        max(_pattern_size(each), _LEAST_BACKTRACKING_SIZE if _BACKTRACKS.search(each) else 0)
        for each in _patterns(node)
    )


def _pattern_size(pattern: str) -> int:
    """Its characters and classes, with counted repeats written out. It stops counting beyond the limit."""
    size, last, starts = 0, 0, []  # `last` is where the latest atom or group starts
    for atom in _ATOM.finditer(pattern):
        if size > _MOST_PATTERN_SIZE:
            break
        if atom[1]:
            size += (size - last) * max(int(atom[1]) - 1, 0)
            continue
        if atom[0] == "(":
            starts.append(size)
        last = starts.pop() if atom[0] == ")" and starts else size
        size += 1 + len(atom[0]) // _CLASS_CHARS_IN_A_STEP
    return size


def by_memory(most_bytes: int) -> "LRUCache[Hashable, tuple[Any, int]]":
    """For a function that returns a value, and the bytes that it and its source take."""
    least = most_bytes // _MOST_ENTRIES
    return LRUCache(most_bytes, getsizeof=lambda entry: max(_ENTRY_BYTES + entry[1], least))


def source_key(source: bytes, *_: object) -> bytes:
    """A copy, since orjson's bytes have room to spare."""
    return bytes(memoryview(source))
