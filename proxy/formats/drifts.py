"""The ways in which a model drifts from its own markup, as further shapes. They are derived from its shapes.

Such markup is malformed, so it is a call only if it names an offered tool. Its markers are ordinary text.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, NamedTuple

from proxy.formats.markers import markers_of
from proxy.formats.shape import CallShape, Place, Spellings
from proxy.formats.shapes.json import JsonCalls
from proxy.formats.shapes.python import BracedCalls
from proxy.formats.shapes.tagged import TaggedCalls
from proxy.formats.tape import Mismatch, Reading, Tape
from proxy.formats.value_ends import TOKEN

_BARS = re.compile("｜")
_LOOK_ALIKE_BARS = ("｜｜", "|", "||", "‖", "│")

# Qwen's two dialects and GLM's share this wrapper.
_WRAPPER, _WRAPPER_END = "<tool_call>", "</tool_call>"
_JSON = JsonCalls(call_open=(_WRAPPER,), call_close=(_WRAPPER_END,), control_tokens=False)
_FUNCTION_TAGS = TaggedCalls(
    section_open=(_WRAPPER,),
    call_open=("<function=",),
    name_close=">",
    key_open=("<parameter=",),
    key_close=">",
    value_padding="\n",
    value_close=("</parameter>",),
    forgets_value_close=True,
    call_close=("</function>",),
    section_close=(_WRAPPER_END,),
    control_tokens=False,
)


class WholeAnswer(NamedTuple):
    """JSON calls that have none of the family's markers, and so count only as the whole answer."""

    shape: JsonCalls
    opener: str
    closer: str


@dataclass(frozen=True, kw_only=True)
class _Inside(CallShape):
    """Calls of another shape directly inside the wrapper, behind an opener that counts only there."""

    inner: TaggedCalls
    inner_open: Spellings

    @property
    def first_characters(self) -> tuple[str, ...]:
        return tuple(opener[0] for opener in self.inner_open)

    def read(self, tape: Tape, place: Place) -> Reading[None]:
        openers = markers_of(*self.inner_open, *self.inner.call_open)
        if not tape.take((yield from tape.ahead(openers))):
            raise Mismatch
        while True:
            yield from self.inner.read(tape, place)
            if tape.call is not None:
                tape.end_call("cut" if tape.cut else "unfinished")
                return
            yield from tape.span()
            while (yield from tape.accept(*self.inner.call_close)):
                tape.drop()
                yield from tape.span()
            if not tape.take((yield from tape.ahead(openers))):
                return


@dataclass(frozen=True, kw_only=True)
class _OpenedAsKey(CallShape):
    """A call that opens with a key's tag, as in <parameter=TOOL>, and goes on with a key."""

    inner: TaggedCalls

    @property
    def structure(self) -> Spellings:
        return ()

    def read(self, tape: Tape, place: Place) -> Reading[None]:
        start = tape.position
        _, marker = yield from tape.header(markers_of(self.inner.name_close, "<"))
        tape.take(marker)
        yield from tape.span()
        has_key = yield from tape.ahead(markers_of(*self.inner.key_open))
        tape.back_to(start)
        if not has_key:
            raise Mismatch
        yield from self.inner.read(tape, place)


def drifts_of(shapes: tuple[CallShape, ...]) -> tuple[CallShape, ...]:
    siblings = _siblings(shapes[0]) if len(shapes) == 1 else ()
    return (*siblings, *(drift for shape in shapes for drift in _misspelt(shape)))


def whole_answers_of(shapes: tuple[CallShape, ...]) -> dict[str, WholeAnswer]:
    """By their first character."""
    answers = {}
    if any(_WRAPPER in shape.openers for shape in shapes):
        answers["{"] = WholeAnswer(_JSON, "", "")
        answers["<"] = WholeAnswer(_JSON, "<tools>", "</tools>")  # the tag around the prompt's list of tools
    for shape in shapes:
        if isinstance(shape, JsonCalls) and shape.listed:
            answers["["] = WholeAnswer(shape, "[", "]")
    return answers


def _siblings(shape: CallShape) -> Iterator[CallShape]:
    if _WRAPPER not in shape.openers:
        return
    if isinstance(shape, TaggedCalls):
        # The wrapper's end keeps the part that it has in the family's own shape.
        yield replace(_JSON, call_close=(), section_close=_JSON.call_close) if shape.section_open else _JSON
    if not shape.section_open:
        inner = _FUNCTION_TAGS
        yield _Inside(call_open=(_WRAPPER,), inner=inner, inner_open=inner.call_open, control_tokens=False)


def _misspelt(shape: CallShape) -> Iterator[CallShape]:
    if any(_BARS.search(opener) for opener in shape.call_open):
        yield from (_respelt(shape, partial(_BARS.sub, bar)) for bar in _LOOK_ALIKE_BARS)
    if isinstance(shape, TaggedCalls) and TOKEN.search(shape.key_open[0]):
        yield _respelt(shape, partial(TOKEN.sub, ""))
    if not shape.closers:
        ends = tuple(f"[/{opener[1:]}" for opener in shape.call_open if opener.startswith("[") and opener[1:])
        yield CallShape(call_open=(), section_close=ends)
    if isinstance(shape, BracedCalls):
        both_bars = tuple(f"{mark[:-1]}|>" for mark in shape.call_open if not mark.endswith("|>"))
        yield replace(shape, call_open=both_bars, control_tokens=False)
    if isinstance(shape, TaggedCalls) and shape.section_open and not shape.control_tokens:
        bare = tuple(opener[1:] for opener in shape.call_open if opener.startswith("<") and opener[1:])
        yield _Inside(call_open=shape.section_open, inner=shape, inner_open=bare, control_tokens=False)
        if shape.key_close == shape.name_close:
            yield _OpenedAsKey(call_open=shape.key_open, inner=shape, control_tokens=False)


def _respelt(shape: CallShape, respell: Callable[[str], str]) -> CallShape:
    changes: dict[str, Any] = {"control_tokens": False}
    for name, value in ((field.name, getattr(shape, field.name)) for field in fields(shape)):
        if isinstance(value, str):
            changes[name] = respell(value)
        elif isinstance(value, tuple):
            # Behind a misspelt opener any tag may be spelt either way, the next call's opener too.
            changes[name] = (*map(respell, value), *value)
    return replace(shape, **changes)
