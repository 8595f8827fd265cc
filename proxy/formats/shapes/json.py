"""Calls that are one JSON object with the name inside, as Qwen3, Llama 3 and older Mistral models write them.

CALL_OPEN  PADDING {"name": "…", "arguments": {…}} PADDING  CALL_CLOSE
"""

import re
from dataclasses import dataclass

from proxy.formats.json_scanner import read_string
from proxy.formats.names import read_name
from proxy.formats.shape import CallShape, Place
from proxy.formats.tape import Mismatch, Reading, Tape

_ARGUMENT_KEYS = ("arguments", "parameters")
_IDLE_KEYS = ("id", "type")
_BETWEEN = re.compile(r"[\s,;}]*")  # a brace too many is common


@dataclass(frozen=True, kw_only=True)
class JsonCalls(CallShape):
    # These say what the model writes. The reader takes either key, and an array or not.
    arguments_key: str = "arguments"
    padding: str = ""
    listed: bool = False  # one opener, then one array of all the calls

    @property
    def first_characters(self) -> tuple[str, ...]:
        return ("{", "[") if self.listed else ("{",)

    def read(self, tape: Tape, place: Place) -> Reading[None]:
        listed = bool(place.opener) and (yield from tape.peek()) == "["
        if listed:
            tape.take("[")
        while True:
            yield from self._read_call_object(tape, place.wraps(self), bool(place.opener))
            if tape.call is not None:
                return
            between = yield from tape.span(_BETWEEN)
            following = yield from tape.peek()
            if listed and following == "]":
                tape.take("]")
                tape.drop()
            elif not between.isspace():
                tape.drop()
            if following != "{":
                return

    def _read_call_object(self, tape: Tape, framed: bool, marked: bool) -> Reading[None]:
        name, arguments, well_formed, started = None, None, False, False
        # With no opener, only the closer shows that this JSON was meant as a call.
        awaits_closer = bool(self.call_close) and not marked
        delimiter = "{"
        while (yield from tape.after_space()) == delimiter:
            tape.take(delimiter)
            delimiter = ","
            key = yield from _read_key(tape)
            if key == "name" and name is None:
                name, well_formed = read_name((yield from _read_text(tape)), tape.context.tools, framed)
                if name is None:
                    raise Mismatch
            elif key in _IDLE_KEYS:
                yield from tape.json()
            elif key not in (*_ARGUMENT_KEYS, self.arguments_key) or started or arguments:
                raise Mismatch
            elif name and not awaits_closer and (yield from tape.peek()) == "{":
                started = True
                tape.start_call(name, well_formed or not marked)
                yield from self._copy_arguments(tape)
            else:
                arguments = yield from tape.json()
        is_closed = (yield from tape.peek()) == "}" and tape.take("}")
        if started:
            tape.drop()
            return
        # Without a marker, JSON that merely has a tool's name in it is an answer.
        fits = marked or (arguments or "").startswith("{")
        if not (name and fits and is_closed):
            raise Mismatch
        if awaits_closer:
            yield from tape.span()
            if (yield from tape.ahead(self.markers)) not in self.call_close:
                raise Mismatch
        tape.start_call(name, well_formed or not (marked or awaits_closer))
        tape.write("{}" if arguments in (None, "null") else _unquoted(arguments or ""))
        tape.end_call()


def _read_key(tape: Tape) -> Reading[str]:
    key = yield from _read_text(tape)
    if (yield from tape.after_space()) != ":":
        raise Mismatch
    tape.take(":")
    yield from tape.after_space()
    return key


def _read_text(tape: Tape) -> Reading[str]:
    if (yield from tape.after_space()) != '"':
        raise Mismatch
    return read_string((yield from tape.json())) or ""


def _unquoted(arguments: str) -> str:
    """Some models imitate the API, which sends the arguments as a string."""
    text = read_string(arguments) if arguments.startswith('"') else None
    return arguments if text is None else text.strip() or "{}"
