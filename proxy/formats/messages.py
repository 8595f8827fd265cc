"""A reply as a row of messages, as Muse, Inkling and Solar write it. Calls are left for the call shape.

START [RECIPIENT] OPENER body END

The prompt may have written the first START. A message is reasoning by its opener or by its recipient.

START RECIPIENT \n body

The prompt has written the first START. It is ordinary text too (Python's prompt), so it counts only before
the name of an offered tool and a JSON object, or before the name for everyone.
"""

import re
from dataclasses import dataclass

from proxy.events import Lane, Reasoning, Text
from proxy.formats.markers import Markers, markers_of
from proxy.formats.shape import ChannelReader, Opening, Spellings
from proxy.formats.tape import Reading, Tape

_WORD = re.compile(r"[\w.:/=-]*", re.ASCII)

_NAME = re.compile(r"[\w.:/-]*")


@dataclass(frozen=True, kw_only=True)
class Messages:
    start: str
    text_open: Spellings
    end: Spellings
    reasoning_open: Spellings = ()
    call_open: Spellings = ()  # it is the call shape's opener too, and so is passed on
    recipient_prefix: str = ""
    reasoning_recipients: Spellings = ()
    text_recipients: Spellings = ()  # a message to anyone else is a call
    call_close: Spellings = ()  # before it, an END inside a call may be data

    @property
    def closers(self) -> tuple[str, ...]:
        return self.end

    def read(self, tape: Tape, opening: Opening) -> Reading[None]:
        return _MessageReader(self, tape, opening).read()


class _MessageReader(ChannelReader):
    def __init__(self, marks: Messages, tape: Tape, opening: Opening) -> None:
        openers = (*marks.text_open, *marks.reasoning_open, *marks.call_open)
        self._openers = markers_of(*openers)
        self._header_ends = markers_of(*openers, marks.start, *marks.end)
        self._body_ends = markers_of(marks.start, *marks.end)
        self._call_ends = markers_of(marks.start, *marks.end, *marks.call_close)
        super().__init__(tape, opening, self._call_ends.stops)
        self._marks = marks
        self._in_message = False
        self._in_call = False  # before the call's closer

    def read(self) -> Reading[None]:
        tape, marks = self._tape, self._marks
        yield from self._between_messages()
        while marker := (yield from tape.copy(self._ends(), self._write, self._lane)):
            tape.take(marker)
            if marker == marks.start:
                yield from self._read_header()
            elif marker in marks.end and (yield from self._ends_message()):
                self._drop_framing()
                self._in_message = self._in_call = False
                self._begin(Text)
                yield from self._between_messages()
            else:
                self._in_call = self._in_call and marker not in marks.call_close
                tape.release(self._write)

    def _ends(self) -> Markers:
        return self._call_ends if self._in_call else self._body_ends

    def _ends_message(self) -> Reading[bool]:
        """In a call, or in text with no header, an END is data unless framing or nothing follows it."""
        if self._in_message and not self._in_call:
            return True
        tape = self._tape
        return not (yield from tape.after_space()) or bool((yield from tape.ahead(self._header_ends)))

    def _between_messages(self) -> Reading[None]:
        """Here a header may come without its START."""
        tape, marks = self._tape, self._marks
        following = yield from tape.after_space()
        if (yield from tape.ahead(self._body_ends)) or (self._framed and not following):
            return
        word = yield from tape.span(_WORD)
        opener = yield from tape.ahead(self._openers)
        is_addressed = bool(marks.recipient_prefix) and word.startswith(marks.recipient_prefix)
        if opener and (not word or is_addressed or opener in marks.call_open):
            yield from self._open_message(word, opener)
        elif is_addressed and self._is_cut(word):
            self._drop_cut_header()
        else:
            tape.give_back(len(word))
            tape.release(self._write)
            yield from tape.copy_json_answer(self._body_ends, self._write, self._lane)

    def _read_header(self) -> Reading[None]:
        """Behind a START. With no opener it is only a mention."""
        tape, marks = self._tape, self._marks
        header, marker = yield from tape.header(self._header_ends)
        word, _, rest = header.strip().partition(" ")
        if marker and marker != marks.start and marker not in marks.end and "\n" not in header.strip():
            if rest or not (_WORD.fullmatch(word) or word in tape.context.tools):
                tape.context.count("malformed_header")
            yield from self._open_message(word, marker)
        elif not marker and tape.cut and self._is_cut(header.strip()):
            self._drop_cut_header()
        else:
            tape.release(self._write)

    def _is_cut(self, header: str) -> bool:
        """Whether the output was cut inside a header that began with this text."""
        tape = self._tape
        is_last = tape.cut and tape.ends_within(self._openers)
        return is_last and _WORD.fullmatch(header.partition("<")[0]) is not None

    def _drop_cut_header(self) -> None:
        self._tape.take_unread()
        self._tape.context.count("cut_header")
        self._drop_framing()

    def _open_message(self, word: str, opener: str) -> Reading[None]:
        tape, marks = self._tape, self._marks
        recipient = word.removeprefix(marks.recipient_prefix)
        thinks = opener in marks.reasoning_open or recipient in marks.reasoning_recipients
        is_to_tool = bool(recipient and marks.recipient_prefix) and recipient not in marks.text_recipients
        tape.skip(opener)
        self._drop_framing()
        is_call = not thinks and (is_to_tool or opener in marks.call_open)
        self._in_message, self._in_call = True, is_call and bool(marks.call_close)
        self._begin(Reasoning if thinks else Text, is_call)
        if opener in marks.call_open:
            self._write(opener)
        if not thinks:
            yield from tape.copy_json_answer(self._body_ends, self._write, self._lane)


@dataclass(frozen=True, kw_only=True)
class Recipients:
    start: str
    everyone: str
    closers: tuple[str, ...] = ()

    def read(self, tape: Tape, opening: Opening) -> Reading[None]:
        starts = markers_of(self.start)
        if opening.channel == "reasoning":
            yield from tape.copy(
                markers_of(), lambda text: tape.events.append(Reasoning(text)), lambda: Lane(Reasoning)
            )
            return
        while True:
            yield from self._read_line(tape, opening)
            tape.release()
            yield from tape.copy_json_answer(starts, tape.say)
            if not tape.take((yield from tape.copy(starts, tape.say, lambda: Lane(Text, starts.stops)))):
                return

    def _read_line(self, tape: Tape, opening: Opening) -> Reading[None]:
        """Reads the recipient, if one comes next, and a call to its end. Other text stays held."""
        is_first = not tape.held.size
        name = yield from tape.span(_NAME)
        if not (yield from tape.accept("\n")):
            return
        if name == self.everyone and not (is_first and opening.engine_parsed):
            tape.context.count("framing")
            tape.drop()
            return
        if not (opening.reads_calls and name in tape.context.tools and (yield from tape.peek()) == "{"):
            return
        tape.start_call(name, well_formed=True)
        is_whole = yield from tape.copy_json(tape.write)
        if is_whole or (yield from tape.copy(markers_of(self.start), tape.write)):
            tape.end_call()
