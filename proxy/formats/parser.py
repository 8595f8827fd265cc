"""Finding a family's calls in the content. Its shapes read what lies inside each.

Markup is held until it names a tool. Then it was framing; otherwise it goes out as text.
"""

import re
from collections.abc import Callable
from functools import partial
from inspect import GEN_CLOSED, getgeneratorstate

from proxy.events import CallArgs, CallDoubt, CallEnd, Event, Lane, Text
from proxy.formats.drifts import WholeAnswer, drifts_of, whole_answers_of
from proxy.formats.markdown import Fences, Lookahead
from proxy.formats.markers import Markers, any_of, markers_of, pieces_of
from proxy.formats.names import PROSE, offered_tool
from proxy.formats.quoting import Quoting, closing_mark, follows_words, may_start_call
from proxy.formats.shape import CallShape, Place, drop_closing_tags, note_broken_call
from proxy.formats.tape import Mismatch, ParserContext, Reading, Tape, ignore
from proxy.formats.value_ends import TOKEN, TaggedShape

_SHORTEST_STUB = 3  # "<" and "<|" before a call could be prose
_PLAIN = re.compile(r"[^`\r\n]*")
_ANY = re.compile(r".*", re.DOTALL)
_LINE = re.compile(r"[^\r\n]*")
_TAG_NAME = re.compile(r"[\w ▁-]*")
_CODE_INDENT = re.compile(r"(?: {4}|\t)[ \t]*\Z")
_PIECE = 256  # characters that a trial reads at a time
_CALL = "x"  # to Markdown a real call is one word, whatever its arguments hold


class Markup:
    """The markers of a family's shapes together. It keeps no state, so all requests share it."""

    def __init__(self, shapes: tuple[CallShape, ...]) -> None:
        own = shapes
        self.drifts = drifts_of(own)
        self.whole_answers = whole_answers_of(own)
        shapes = own + self.drifts
        structure = [marker for shape in shapes for marker in shape.structure]
        markers = (*structure, *(marker for shape in shapes for marker in shape.call_open))
        self.markers = Markers(markers)
        # Any tag that has DSML's token is markup, however the rest of it is spelt.
        tokens = {token[0].strip() for shape in own for token in TOKEN.finditer("".join(shape.value_closers))}
        self.tag_starts = tuple(bracket + token for token in tokens for bracket in ("<", "</"))
        self.starts = Markers(markers + self.tag_starts)
        self.leftovers = tuple(m for shape in own for m in shape.value_closers + shape.closers if tokens)
        self.structure = Markers(tuple(structure))
        self.lane = Lane(Text, self.starts.stops)
        self.shapes = {
            opener: [shape for shape in shapes if opener in shape.call_open]
            for shape in shapes
            for opener in shape.call_open
        }
        self.bare = next((shape for shape in shapes if shape.bare), None)
        self.section_open = {marker for shape in shapes for marker in shape.section_open}
        self.section_close = {marker for shape in shapes for marker in shape.section_close}
        self.call_close = {marker for shape in shapes for marker in shape.call_close}
        self.closers = self.call_close | self.section_close
        dedicated = {marker for shape in shapes if shape.control_tokens for marker in shape.structure}
        textual = [shape for shape in shapes if not shape.control_tokens]
        self.ordinary = {m for shape in textual for m in shape.structure + shape.call_open} - dedicated
        self.ends_reasoning = tuple(marker for shape in shapes for marker in shape.ends_reasoning)
        self.ordinary_openers = Markers(
            tuple(m for shape in own if not shape.control_tokens for m in shape.openers)
        )
        has_lead = any(shape.lead for shape in shapes)
        self.holds_start = bool(self.bare or self.whole_answers or self.ordinary or has_lead)
        self.openers = tuple(marker.rstrip() for shape in own for marker in shape.openers)
        self.first_openers = {marker for shape in own for marker in shape.section_open or shape.call_open}
        inner = (marker for shape in own if not shape.value_closers for marker in shape.inner_markers)
        self.header_markers = Markers((*markers, *inner))  # all that may stand before a call's name

        # What a verdict looks for: markup in a value or a key, and the end of a value outside its call.
        self.value_tags = tuple(shape.value_tags for shape in own if isinstance(shape, TaggedShape))
        self.pieces = pieces_of(marker for shape in own for marker in shape.structure + shape.inner_markers)
        closers = any_of(marker for shape in own for marker in shape.value_closers)
        self.value_end = re.compile(rf"[\w\"'\]}}]\s*(?:{closers})")

    def quoting(self) -> Quoting:
        return Quoting(self.section_open, markers_of(*self.section_close))


class CallParser:
    """Turns one choice's content into Text, CallStart (with an empty id), CallArgs and CallEnd."""

    def __init__(self, markup: Markup, context: ParserContext) -> None:
        self._markup = markup
        self._tape = Tape(context, partial(_ends_in_call, markup, context))
        self._quoting = markup.quoting() if markup.ordinary else None
        self._noted = 0  # how much of the held text it has read already
        self._in_section = False
        self._owed: set[str] = set()  # closers that belong to a call, and so are framing
        self._engine_called_last = False
        self._said_opener = False  # one has gone out as text, so its closers are text too
        self._reader: Reading[None] | None = None
        self.left_markup = False  # a call's opener, neither quoted nor cut short, led to no call

    def feed(self, text: str) -> list[Event]:
        if self._reader is None:
            self._reader = self._read_answer()
        return self._tape.play(self._reader, text)

    def finish(self, cut: bool) -> list[Event]:
        """Releases what is held. A call that was cut short gets no CallEnd."""
        return self._tape.finish(self._reader, cut) if self._reader else []

    def lane(self) -> Lane | None:
        if self._reader is None:
            return None if self._markup.holds_start else self._markup.lane
        return self._tape.promise()

    def engine_called(self) -> list[Event]:
        """The engine has parsed a call itself, so markup left just before or after it is framing."""
        tape = self._tape
        if tape.call is not None:
            return []
        held, stub = tape.held.take(), tape.take_unread()
        words = self._markup.structure.removed_from(held)
        is_residue = words != held and (not words.strip() or self._names_tool(words))
        kept = "" if is_residue else held + (stub if len(stub) < _SHORTEST_STUB else "")
        if kept != held + stub:
            tape.context.count("residue")
        if self._quoting:
            self._quoting.read(kept[self._noted :])
        self._noted = 0
        self._reader = self._read_text()
        self._owed, self._engine_called_last = self._markup.closers, True
        return [Text(kept)] if kept else []

    def _names_tool(self, words: str) -> bool:
        tools = self._tape.context.tools
        return bool(offered_tool(words, tools)) or any(f'"{tool}"' in words for tool in tools)

    def _read_answer(self) -> Reading[None]:
        tape, markup = self._tape, self._markup
        if markup.holds_start:
            first = yield from tape.after_space()
            whole = markup.whole_answers.get(first)
            if whole and (yield from self._read_whole_answer(whole)):
                tape.drop()
            elif markup.bare and first == "{" and tape.context.answer != "json":
                if _CODE_INDENT.search(tape.held.peek()) and not (yield from self._is_whole_answer()):
                    tape.release(self._say)
                elif (yield from self._read_call(markup.bare, Place("", False, True))):
                    yield from self._read_markup(after_call=True)
            else:
                yield from self._read_markup(at_start=True)
        if not tape.calls:
            yield from tape.copy_json_answer(markup.structure, self._say, self._text_lane)
        yield from self._read_text()

    def _read_whole_answer(self, whole: WholeAnswer) -> Reading[bool]:
        """False if the answer is anything else. The tape is then left where it was."""
        tape = self._tape
        # JSON mode asks for such text, and a forced call's JSON streams through a fixer of its own.
        if tape.context.answer != "text" and not whole.opener.startswith("<"):
            return False
        if whole.opener and not (yield from tape.ahead(markers_of(whole.opener))):
            return False
        start = tape.position
        try:
            yield from whole.shape.read_whole_answer(tape, whole.opener, whole.closer)
        except Mismatch:
            tape.back_to(start)
            return False
        return True

    def _read_text(self) -> Reading[None]:
        tape, markup = self._tape, self._markup
        write = self._say if self._quoting else tape.say
        while (yield from tape.copy(markup.starts, write, self._text_lane)):
            yield from self._read_markup()

    def _is_whole_answer(self) -> Reading[bool]:
        """Whether the JSON that comes next ends the output, so that no prose makes it an example."""
        tape, start = self._tape, self._tape.position
        try:
            yield from tape.json()
            yield from tape.span()
            is_whole = yield from tape.at_last()
        except Mismatch:
            is_whole = False
        tape.back_to(start)
        return is_whole

    def _is_quoted(self, marker: str) -> Reading[bool]:
        """Whether the marker that comes next is only shown. The tape is left where it was."""
        tape, quoting = self._tape, self._quoting
        if quoting is None or marker not in self._markup.ordinary:
            return False
        before = tape.held.peek()
        quoting.read(before[self._noted :])
        self._noted = len(before)
        verdict = quoting.verdict(marker)
        if verdict is None:
            start = tape.position
            verdict = yield from self._look_ahead(quoting.fences)
            tape.back_to(start)
        if not verdict:
            quoting.end_example()
        return verdict

    def _look_ahead(self, fences: Fences) -> Reading[bool]:
        """Holds text until it shows whether an open run of backticks starts code."""
        tape, lookahead = self._tape, Lookahead(fences)
        piece = ""
        while lookahead.found is None:
            following = yield from tape.peek()
            if not following and tape.cut:  # the span might yet have closed
                break
            if not following:
                lookahead.end()
            elif tape.held.is_full:
                tape.context.count("overflow")
                break
            else:
                may_decide = following in "`\r\n" or piece == "`"
                piece = tape.take(following) if may_decide else (yield from tape.span(_PLAIN))
                lookahead.read(piece)
        return fences.settle(lookahead)

    def _take_mention(self, marker: str) -> Reading[bool]:
        """Takes the calls that come next, if they are in quotation marks, or malformed in mid-sentence."""
        tape, markup = self._tape, self._markup
        if self._quoting is None or marker not in markup.ordinary or marker in markup.closers:
            return False
        before = tape.said + tape.held.peek()
        mark = closing_mark(before)
        is_usual = len(marker) == 1 or (marker in markup.first_openers and may_start_call(before))
        if not mark and (is_usual or not follows_words(before)):
            return False
        start = tape.position
        if kind := (yield from self._take_calls(only_malformed=not mark)):
            end, ends_line = tape.position, "\n" in tape.held.peek()[len(tape.held.peek().rstrip()) :]
            is_last = yield from tape.at_last()
            rest = yield from tape.span(_ANY if mark else _LINE)
            tape.back_to(end)
            if mark and (mark in rest.partition("\n\n")[0].lower() or (is_last and tape.cut)):
                return True
            is_prose = not (is_last or ends_line or rest.startswith("</") or markup.pieces.match(rest))
            if is_prose and kind == "malformed_markup" and follows_words(before):
                return True
        tape.back_to(start)
        return False

    def _take_calls(self, only_malformed: bool) -> Reading[str | None]:
        """Holds the next run of markup, and makes no call. Returns the kind of its first one's repair."""
        tape, start = self._tape, self._tape.position
        kinds: list[str] = []
        trial = _on_trial(self._markup, tape.context, kinds.append)
        trial._tape.checked_to = tape.checked_to - start
        reader, is_read = trial._read_markup(), False
        while not is_read and not (only_malformed and kinds[:1] == ["markup"]):
            if not (yield from tape.peek()):
                trial._tape.ended, trial._tape.cut = True, tape.cut
            elif (room := tape.context.max_held_chars - tape.held.size) <= 0:
                return None
            trial._tape.play(reader, "" if trial._tape.ended else tape.take_some(min(room, _PIECE)))
            is_read = getgeneratorstate(reader) == GEN_CLOSED
        if not trial._tape.calls or (only_malformed and kinds[0] == "markup"):
            return None
        tape.checked_to = trial._tape.checked_to + start
        tape.back_to(start + trial._tape.position)
        return kinds[0]

    def _next_marker(self) -> Reading[str]:
        """The next marker, or a tag of any spelling that has the family's token. It is not taken."""
        tape, markup = self._tape, self._markup
        if (marker := (yield from tape.ahead(markup.markers))) or not markup.tag_starts:
            return marker
        if not (tag := (yield from tape.accept(*markup.tag_starts))):
            return ""
        name = yield from tape.span(_TAG_NAME, 32)
        end = yield from tape.peek()
        tape.give_back(len(tag + name))
        return tag + name + end if end in (">", "\n") else tag

    def _read_markup(self, at_start: bool = False, after_call: bool = False) -> Reading[None]:
        """A run of markers, calls and the whitespace between them."""
        tape, markup = self._tape, self._markup
        is_first = not after_call
        in_real_section = has_opener = is_leftover = is_quoted = False
        calls, before_mention = tape.calls, None
        while marker := (yield from self._next_marker()):
            opens = marker in markup.section_open or (marker in markup.shapes and not in_real_section)
            is_closer = marker in markup.closers or (marker[:2] == "</" and marker[-1] == ">")
            has_opener = has_opener or not is_closer
            if (is_first or opens) and (yield from self._is_quoted(marker)):
                is_quoted = bool(tape.take(marker))
            elif is_first and (is_quoted := (yield from self._take_mention(marker))):
                before_mention = tape.said
            if is_quoted:
                after_call = False
                break
            is_first = False
            if marker in markup.section_open or marker in markup.section_close:
                in_real_section = marker in markup.section_open
            is_framing = marker in self._owed or (after_call and is_closer)
            is_leftover = is_closer and not is_framing and marker not in markup.ordinary
            if is_framing:
                self._drop_closer(marker)
            elif marker in markup.shapes:
                tape.take(marker)
                first = yield from tape.after_space()
                is_doubled = first == "<" == marker[0] and (yield from tape.take_repeat((marker,)))
                if is_doubled:
                    first = yield from tape.after_space()
                shapes = markup.shapes[marker]
                chosen = [shape for shape in shapes if first in shape.first_characters]
                if not chosen and marker in markup.section_open:  # it is both, for two shapes
                    self._in_section = True
                    continue
                shape = (chosen or shapes)[0]
                drifted = is_doubled or any(shape is drift for drift in markup.drifts)
                place = Place(marker, self._in_section, at_start, drifted)
                after_call = yield from self._read_call(shape, place)
                if not after_call:
                    return
            else:
                tape.take(marker)
            if marker in markup.section_open or marker in markup.section_close:
                self._in_section = marker in markup.section_open
            yield from tape.span()
            if after_call and self._in_section:
                yield from drop_closing_tags(tape, markup.markers, markup.closers)
            if tape.held.is_full:
                tape.context.count("overflow")
                break
        if after_call and tape.held.size and tape.held.peek().isspace() and (yield from tape.at_last()):
            tape.drop()
        if in_real_section and tape.calls == calls and not tape.cut:
            self.left_markup = True
            if not is_quoted:
                yield from self._note_broken_call()
        # Dedicated tokens that enclose nothing, or that close nothing at either end of the answer.
        is_apart = is_leftover and (may_start_call(tape.said) if has_opener else not tape.said.strip())
        is_leftover = is_leftover and not (is_quoted or self._said_opener)
        if is_leftover and (is_apart or (yield from tape.at_last())):
            tape.context.count("residue")
            tape.drop()
            self._noted = 0
        self._said_opener |= has_opener and not is_quoted and bool(tape.held.size) and not after_call
        tape.release(self._say)
        if before_mention is not None:  # the call's own quotes do not close the quotation
            tape.said = before_mention + _CALL
        self._in_section = self._in_section and tape.calls > 0  # else its opener was only a mention

    def _note_broken_call(self) -> Reading[None]:
        """For an opener that led to no call, just before the held text goes out."""
        tape, markup = self._tape, self._markup
        if not (tape.context.notes_doubts and may_start_call(tape.said)):
            return
        held = tape.held.peek().rstrip()
        is_bare = held.endswith(markup.openers) and not markup.markers.removed_from(held + " ").strip()
        is_bare = is_bare and (yield from tape.at_last())
        following = ""
        while len(following) < _PIECE and not PROSE.search(following):
            if (yield from tape.ahead(markup.markers)) or not (character := (yield from tape.peek())):
                break
            following += (yield from tape.span(_TAG_NAME, 32)) or tape.take(character)
        tape.give_back(len(following))
        if is_bare and not tape.cut:
            tape.events.append(CallDoubt("bare_opener", None))
        elif not tape.cut:
            note_broken_call(tape, markup.header_markers, following)

    def _read_call(self, shape: CallShape, place: Place) -> Reading[bool]:
        """Whether it was one, to its end."""
        tape = self._tape
        calls = tape.calls
        try:
            yield from shape.read(tape, place)
            self._note_calls(calls)
            return True
        except Mismatch:
            self._note_calls(calls)
            is_unmarked = place.opener not in shape.structure and not place.in_section
            if not is_unmarked and tape.calls == calls and not tape.cut:
                self.left_markup = True
                yield from self._note_broken_call()
            self._said_opener = True
            if is_unmarked and place.at_start and not tape.calls:
                tape.rewind()  # it may be a JSON answer
            tape.release(self._say)
            self._owed = self._owed - self._markup.call_close
            if tape.call is not None:
                goes_on = yield from tape.peek()
                if not tape.cut:
                    tape.doubt = "no_object" if goes_on else "unfinished"
                    tape.end_call("cut")
            return False
        finally:
            if tape.calls > calls:
                self._owed, self._engine_called_last = self._markup.closers, False

    def _note_calls(self, calls_before: int) -> None:
        if self._quoting and self._tape.calls > calls_before:
            self._quoting.read(_CALL)
            self._noted = 0

    def _drop_closer(self, marker: str) -> None:
        tape, markup = self._tape, self._markup
        if self._engine_called_last:
            tape.context.count("residue")
        elif tape.held.size and not tape.held.peek().isspace():  # the end of a call that stayed text
            tape.release(self._say)
        tape.skip(marker)
        tape.drop()
        self._noted = 0
        self._owed = self._owed - markup.call_close if marker in markup.call_close else set()

    def _say(self, text: str) -> None:
        if self._quoting:
            self._quoting.read(text[self._noted :])
            self._noted = self._noted and max(0, self._noted - len(text))
        self._tape.say(text)

    def _text_lane(self) -> Lane:
        return self._markup.lane


def _on_trial(markup: Markup, context: ParserContext, count: Callable[[str], None] = ignore) -> CallParser:
    """A parser that takes no markup for a quotation, and whose calls go nowhere."""
    context = ParserContext(context.tools, context.leaks, context.max_held_chars, count=count)
    parser = CallParser(markup, context)
    parser._quoting = None
    return parser


def _ends_in_call(markup: Markup, context: ParserContext, text: str) -> bool:
    """Whether a text ends inside the arguments of a call, be it a real or a quoted one."""
    parser = _on_trial(markup, context)
    parser._tape.ends_in_call = None
    events = [*parser.feed(text), *parser.finish(cut=True)]
    last = events[-1] if events else None
    return type(last) is CallArgs or (type(last) is CallEnd and last.by == "cut" and not last.doubt)
