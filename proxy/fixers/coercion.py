"""`{"bed": "12", "code": 771}` becomes `{"bed": 12, "code": "771"}` if the tool's schema says so.

A value changes only when it does not fit and nothing is lost. The work is on source text, so digits and
spacing survive, and only a value whose type is in doubt is held.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from proxy.formats.almost_json import AlmostJsonReader, is_one_value
from proxy.formats.json_scanner import NUMBER, JsonScanner, Token, read_string, type_of
from proxy.formats.literals import quoted
from proxy.formats.markers import Held
from proxy.schemas.types import ANYTHING, Schema
from proxy.wire import jsonio

# Text that may be a list itself, or what a slip has left of one.
_MAY_BE_LIST = re.compile(r"""[,\n]|^\W*\[|["'}]\s*\]\W*$""")
_LONGEST_KEY = 4096  # of a longer one, only the start is compared


@dataclass(slots=True)
class _Container:
    schema: Schema
    keys: set[str] | None  # None in an array
    items: int = 0
    key: str | None = None  # None if it cannot be read


class Coercer:
    """Rewrites the tokens of one JSON value. It reads every key, so it also sees one that comes twice."""

    doubted: Schema | None = None  # of the value that is held
    has_double_key = False
    _key = ""
    _depth = 0  # inside an object or array that is held
    _in_atom = False
    _has_changed = False  # the value that the last token ended

    def __init__(self, schema: Schema, held: Held, count: Callable[[str], None], item_key: str = "") -> None:
        """`item_key`: under which an engine's parser may leave a list's items, as it does for MiniMax-M3."""
        self._item_key = item_key
        self._root = schema
        self._count = count
        self._containers: list[_Container] = []
        self._held = held

    def feed(self, tokens: list[Token]) -> str:
        return "".join(map(self._read, tokens))

    def release(self) -> str:
        """A value that never ended, as it came."""
        self.doubted = None
        return self._held.take()

    def _read(self, token: Token) -> str:
        kind, text = token
        follows_change, self._has_changed = self._has_changed, False
        if kind == "prose":
            return self.release() + " " * follows_change + text  # or `"4"1` would read as 41
        if self._depth:
            self._depth += (kind == "open") - (kind == "close")
        elif kind == "key":
            self._key = (self._key + text)[:_LONGEST_KEY]
        elif kind == "key_end":
            self._end_key(self._containers[-1])
        elif kind == "string_start" or (kind == "atom" and not self._in_atom):
            schema = self._next_schema()
            self._in_atom = kind == "atom"
            if schema is not ANYTHING and (self._in_atom or not schema.takes_every_string):
                self.doubted = schema
        elif kind == "atom_end":
            self._in_atom = False
        elif kind == "open":
            schema = self._next_schema()
            may_be_list = self._item_key and text == "{" and schema.types & {"array", "object"} == {"array"}
            if may_be_list or ("string" in schema.types and not schema.types & {type_of(text), "array"}):
                self.doubted, self._depth = schema, 1
            else:
                self._containers.append(_Container(schema, set() if text == "{" else None))
        elif kind == "close":
            self._containers.pop()
        return text if self.doubted is None else self._hold(token, self.doubted)

    def _end_key(self, parent: _Container) -> None:
        literal, self._key = self._key, ""
        parent.key = read_string(literal + '"') if len(literal) < _LONGEST_KEY else None
        key = literal if parent.key is None else parent.key
        assert parent.keys is not None
        self.has_double_key |= key in parent.keys
        parent.keys.add(key)

    def _inner(self, value: str, schema: Schema, item_key: str = "") -> str:
        inner = Coercer(schema, Held(self._held.limit), self._count, item_key)
        value = inner.feed(JsonScanner().scan(value)[0])
        self.has_double_key |= inner.has_double_key
        return value

    def _hold(self, token: Token, schema: Schema) -> str:
        if not self._held.add(token[1]):
            self._count("overflow")
            return self.release()
        if self._depth or token[0] not in ("string_end", "atom_end", "close"):
            return ""
        source = self.release()
        if _fits(source, schema) or _is_whole_float(source, schema):
            return source
        if source.startswith("{") and "array" in schema.types:
            changed = self._items(source, schema)
        else:
            changed = self._converted(source, schema) or self._wrapped(source, schema)
        if changed:
            self._count(f"to_{type_of(changed)}")
            self._has_changed = True
        return changed or source

    def _next_schema(self) -> Schema:
        if not self._containers:
            return self._root
        parent = self._containers[-1]
        if parent.schema is ANYTHING:
            return ANYTHING
        if parent.keys is not None:
            return ANYTHING if parent.key is None else parent.schema.valid_member(parent.key)
        parent.items += 1
        return parent.schema.item(parent.items - 1)

    def _converted(self, source: str, schema: Schema) -> str | None:
        if source.startswith(("{", "[")):
            return quoted(source) if schema.takes_string(source) else None
        if not source.startswith('"'):
            # For an optional parameter, null means "not given".
            return (
                f'"{source}"' if "string" in schema.types and (source != "null" or schema.required) else None
            )
        spelled = read_string(source) or ""
        if spelled in ("true", "false", "null") or _is_exact_number(spelled):
            return spelled if _fits(spelled, schema) else None
        spelled = spelled.strip(" \t\r\n")
        if not spelled.startswith(("[", "{")) or type_of(spelled) not in schema.types:
            return None
        value = _spelled_container(spelled)
        return value and self._inner(value, schema)

    def _items(self, source: str, schema: Schema) -> str | None:
        """The list that `{"item": …}` stands for."""
        key, _, rest = source[1:-1].partition(":")
        if (
            key.strip() != quoted(self._item_key)
            or not is_one_value(rest)
            or schema.item(0).declares(self._item_key)
        ):
            return None
        items = rest.strip() if rest.lstrip().startswith("[") else f"[{rest.strip()}]"
        return self._inner(items, schema, self._item_key)

    def _wrapped(self, source: str, schema: Schema) -> str | None:
        text = read_string(source) if source.startswith('"') else source
        # "" and null say that there are no items.
        if "array" not in schema.types or not text or text.strip() == "null" or _MAY_BE_LIST.search(text):
            return None
        item = schema.item(0)
        fitted = source if _fits(source, item) else self._converted(source, item)
        return f"[{fitted}]" if fitted else None


def coerced(value: str, schema: Schema, held: Held, count: Callable[[str], None]) -> str:
    """For a whole object or array."""
    return Coercer(schema, held, count).feed(JsonScanner().scan(value)[0])


def _fits(source: str, schema: Schema) -> bool:
    kind = type_of(source)
    if kind == "string":
        value = read_string(source)
        return value is None or schema.takes_string(value)
    return kind in schema.types


def _is_whole_float(source: str, schema: Schema) -> bool:
    """JSON Schema counts 2.0 as an integer, and so 1e999, which no float holds."""
    if "integer" not in schema.types or type_of(source) != "number":
        return False
    return float(source).is_integer() or math.isinf(float(source))


def _is_exact_number(text: str) -> bool:
    return NUMBER.fullmatch(text) is not None and (type_of(text) == "integer" or math.isfinite(float(text)))


def _spelled_container(text: str) -> str | None:
    """The JSON that a text spells: as JSON, as a Python literal, or as JSON escaped once too often."""
    value = AlmostJsonReader(text).exact()
    try:
        value = value or str(jsonio.loads_text(f'"{text}"'))
        jsonio.loads_text(value)
    except ValueError:
        return None
    return value
