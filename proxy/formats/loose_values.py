"""Where arguments end when they are only almost JSON. Their repair is left to the fixers."""

import re

from proxy.formats.json_scanner import JsonScanner
from proxy.formats.markers import Markers, markers_of
from proxy.formats.tape import Mismatch, Reading, Tape, Write

_WORD = re.compile(r"[\w.+-]*")
_LITERAL_WORD = re.compile(r"[ru]|True|False|None|true|false|null|[-+.0-9_].*")
_LONG_QUOTES = markers_of('"""', "'''")


def copy_value(tape: Tape, ends: Markers, write: Write, enclosed: bool = False) -> Reading[bool]:
    """Writes one value, in whose strings a marker is data. False if the output ends first.

    Text that is no literal runs to a marker. If it is `enclosed`, the outer object's brace is left unread.
    """
    scanner = JsonScanner()
    if (yield from tape.copy_json(write, scanner=scanner)):
        return True
    depth, is_literal = scanner.depth, True
    expects_value = scanner.expects_value
    while following := (yield from tape.peek()):
        if (yield from tape.ahead(ends)):
            return True
        if is_literal and expects_value and following in "\"'":
            if not (yield from _copy_string(tape, following, write)):
                return False
            expects_value = False
        elif enclosed and following == "}" and depth <= 0 and (yield from _is_last_brace(tape, ends)):
            return True
        else:
            word = (yield from tape.span(_WORD)) or tape.take(following)
            write(tape.held.take_last(len(word)))
            if word.isspace():
                continue
            depth += (word in "{[(") - (word in "}])")
            is_literal = is_literal and (word in ",:{}[]()" or bool(_LITERAL_WORD.fullmatch(word)))
            expects_value = word in (",", ":", "{", "[", "(", "r", "u")
            if expects_value:
                continue
        if is_literal and depth <= 0:
            return True
    return False


def take_value(tape: Tape, ends: Markers) -> Reading[str]:
    """Takes one value of an object that is held."""
    parts: list[str] = []

    def hold(text: str) -> None:
        parts.append(text)
        tape.held.add(text)
        tape.check_room()

    if not (yield from copy_value(tape, ends, hold, enclosed=True)):
        raise Mismatch
    return "".join(parts)


def _is_last_brace(tape: Tape, ends: Markers) -> Reading[bool]:
    size = len(tape.take("}") + (yield from tape.span()))
    is_last = (yield from tape.at_last()) or bool((yield from tape.ahead(ends)))
    tape.give_back(size)
    return is_last


def _copy_string(tape: Tape, quote: str, write: Write) -> Reading[bool]:
    quote = (yield from tape.ahead(_LONG_QUOTES)) or quote
    tape.skip(quote)
    write(quote)
    while end := (yield from tape.copy(markers_of(quote, "\\"), write)):
        tape.skip(end)
        write(end)
        if end == quote:
            return True
        if escaped := (yield from tape.peek()):
            tape.skip(escaped)
            write(escaped)
    return False
