"""gpt-oss's messages: `analysis` is reasoning, one with a recipient is a call, and any other is content.

    START ROLE [to=RECIPIENT] CHANNEL name [to=RECIPIENT] [CONSTRAIN json] MESSAGE body END|CALL|FINISH

The prompt has written the first START and ROLE.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from proxy.events import CallArgs, Lane, Reasoning, Text
from proxy.formats.markers import Markers, markers_of
from proxy.formats.names import read_name
from proxy.formats.shape import ChannelReader, Opening
from proxy.formats.tape import Reading, Tape

_CHANNELS = ("analysis", "commentary", "final")
_KNOWN = "|".join(_CHANNELS)
_RECIPIENT = re.compile(r"(?<![^\s>])to=([^\s<{]*)")
_WORD_END = re.compile(r"[\s<{]")
_CONTENT_TYPE = re.compile(r"\s*+(?:json|code)?\s*")
_BUILT_IN = re.compile(r"python|(?:browser|container)(?:\.[\w.]+)?")


class Header(NamedTuple):
    channel: str  # a known one, or empty
    tool: str | None
    well_formed: bool
    rest: str  # what follows its last known part


@dataclass(frozen=True)
class Harmony:
    start: str = "<|start|>"
    role: str = "assistant"
    channel: str = "<|channel|>"
    constrain: str = "<|constrain|>"
    message: str = "<|message|>"
    end: str = "<|end|>"  # another message follows
    call: str = "<|call|>"
    finish: str = "<|return|>"
    end_of_text: str = "<|endoftext|>"
    namespace: str = "functions."

    @property
    def closers(self) -> tuple[str, ...]:
        return self.end, self.call, self.finish, self.end_of_text

    @property
    def preamble_open(self) -> str:
        """With `end`, the wrapper in which TensorRT-LLM hands a preamble to clients."""
        return f"{self.channel}commentary{self.message}"

    def unwrapped(self, content: str) -> str:
        """The content as it would have been without wrappers."""
        first, *wrapped = content.split(self.preamble_open)
        messages = [first, *(text for piece in wrapped for text in piece.split(self.end, 1))]
        return "\n".join(filter(None, messages))

    @cached_property
    def header_starts(self) -> Markers:
        after_role = (f"{self.role}{self.channel}", f"{self.role} to=", "to=")
        return Markers((self.start, self.channel, self.constrain, self.message, *after_role))

    @cached_property
    def body_ends(self) -> Markers:
        """A terminator, or the plain start of a header where the model left the terminator out."""
        headers = [f"{self.channel}{name}{after}" for name in _CHANNELS for after in (self.message, " to=")]
        return Markers((*self.closers, self.start + self.role, *headers))

    @cached_property
    def _parts(self) -> re.Pattern[str]:
        """The known parts of a header, one at a time."""
        channel, constrain = re.escape(self.channel), re.escape(self.constrain)
        return re.compile(
            rf"\s*(?:to=[^\s<{{]*|{constrain}\s*\w*|{channel}\s*(?:(?:{_KNOWN})\?*)?"
            rf"|(?:json|code)(?=\s*(?:[{{<]|$))|\A(?:{self.role}|{_KNOWN}))"
        )

    @staticmethod
    def is_built_in(tool: str) -> bool:
        return _BUILT_IN.fullmatch(tool) is not None

    def read(self, tape: Tape, opening: Opening) -> Reading[None]:
        return _HarmonyReader(self, tape, opening).read()

    def read_header(self, text: str, tools: Collection[str], is_whole: bool) -> Header:
        """Unless it is whole, the text may run on into the body."""
        known = 0
        while part := self._parts.match(text, known):
            known = part.end()
        rest = text[known:]
        _, has_channel, after = text.partition(self.channel)
        if f"{self.channel}analysis" in text[:known]:  # of two channels, it keeps its text from the answer
            after = text[text.index(f"{self.channel}analysis") + len(self.channel) :]
        word = _WORD_END.split((after if has_channel else text).lstrip(), maxsplit=1)[0]
        channel = "" if word in tools else next((name for name in _CHANNELS if word.startswith(name)), "")
        well_formed = is_whole and word == channel and text.count(self.channel) == 1 and not rest.strip()
        recipients = [
            name for name in _RECIPIENT.findall(text if is_whole else text[:known]) if name != self.role
        ]
        for recipient in recipients:
            is_proper = recipient.startswith(self.namespace) or self.is_built_in(recipient)
            tool, is_plain = read_name(recipient.removeprefix(self.namespace), tools, is_proper)
            if tool:
                return Header(channel, tool, well_formed and is_plain, rest)
        # A tool's name as the channel, unless it is the first word of a sentence.
        content_type, brace, body = after.lstrip().removeprefix(word).partition("{")
        is_named = (
            has_channel and not channel and _CONTENT_TYPE.fullmatch(content_type.replace(self.constrain, ""))
        )
        if is_named and (tool := read_name(word, tools, framed=False)[0]):
            return Header("", tool, False, brace + body)
        return Header(channel, None, well_formed and not recipients, rest)


class _HarmonyReader(ChannelReader):
    def __init__(self, marks: Harmony, tape: Tape, opening: Opening) -> None:
        self._header_ends = markers_of(marks.message, marks.start, *marks.closers)
        self._text_ends = markers_of(marks.start, marks.channel, *marks.closers)
        super().__init__(tape, opening, self._text_ends.stops)
        self._marks = marks

    def read(self) -> Reading[None]:
        tape, marks = self._tape, self._marks
        trusts_text = self._opening.engine_parsed
        while (yield from tape.after_space()):
            marker = yield from tape.ahead(marks.header_starts)
            if marker and (marker.startswith("<") or not trusts_text):
                yield from self._read_message()
            elif self._framed and tape.take((yield from tape.ahead(self._text_ends))):
                tape.drop()
            else:
                yield from self._read_unframed()
        if not self._framed:
            tape.release(self._write)

    def _read_unframed(self) -> Reading[None]:
        """Text outside any message: the engine's own parse, constrained output, or a slip."""
        tape, marks, parsed = self._tape, self._marks, self._opening.engine_parsed
        if self._framed:
            self._begin(Text)
        if not (parsed or self._opening.constrained):
            tape.context.count("unparsed_text")
        tape.release(self._write)
        yield from tape.copy_json_answer(self._text_ends, self._write, self._lane)
        ends = marks.body_ends if parsed else self._text_ends
        while (marker := (yield from tape.copy(ends, self._write, self._lane))) in marks.closers:
            tape.take(marker)
            if not (parsed and (yield from tape.after_space())) or (yield from tape.ahead(self._text_ends)):
                self._drop_framing()
                return
            tape.release(self._write)

    def _read_message(self) -> Reading[None]:
        tape, marks = self._tape, self._marks
        yield from tape.accept(marks.start)
        text, marker = yield from tape.header(self._header_ends)
        header = marks.read_header(text, tape.context.tools, is_whole=marker == marks.message)
        body = ""
        if marker == marks.message:
            tape.take(marker)
        else:
            body = header.rest.lstrip()
            if not marker and tape.ended and (not body or (tape.cut and _could_be_header(header.rest))):
                tape.context.count("cut_header")
                self._drop_framing()
                return
        if header.tool and not self._opening.reads_calls:
            body, header = tape.held.peek(), Header("", None, True, "")
        self._drop_framing()
        if header.tool:
            if marker == marks.message and '{"' in header.rest:
                tape.doubt = "left_outside"
            yield from self._read_call(header.tool, header.well_formed, body)
        else:
            if not header.well_formed:
                tape.context.count("malformed_header")
            yield from self._read_body(header.channel, body)

    def _read_call(self, tool: str, well_formed: bool, body: str) -> Reading[None]:
        tape, marks = self._tape, self._marks
        tape.start_call(tool, well_formed)
        if body:
            tape.write(body)
        elif tape.context.tools.get(tool, {}).get("properties") and not (yield from tape.peek()):
            return  # it stops behind its header
        elif not marks.is_built_in(tool) or (yield from tape.peek()) == "{":
            yield from tape.copy_json(tape.write)
        lane = Lane(CallArgs, marks.body_ends.stops, tape.call or 0)
        if (yield from tape.copy(marks.body_ends, tape.write, lambda: lane)) or not tape.cut:
            tape.end_call()

    def _read_body(self, channel: str, body: str) -> Reading[None]:
        tape, marks = self._tape, self._marks
        self._begin(Reasoning if channel == "analysis" else Text)
        marked = channel == "commentary" and self._opening.marks_preambles
        if marked:
            self._owed = marks.preamble_open
        if body:
            self._write(body)
        elif channel != "analysis":
            yield from tape.copy_json_answer(marks.body_ends, self._write, self._lane)
        closed = yield from tape.copy(marks.body_ends, self._write, self._lane)
        if marked and not self._owed:
            self._used.discard(Text)  # the wrapper parts it from the next message
            if closed or not tape.cut:
                tape.say(marks.end)


def _could_be_header(rest: str) -> bool:
    """Whether what follows the known parts is the start of one more, and so not a body."""
    rest = rest.strip()
    if "<|" in rest or rest.endswith("<"):
        rest = rest.partition("<")[0].strip()
    words = (*_CHANNELS, "assistant", "to=", "json", "code")
    return any(word.startswith(rest) for word in words)
