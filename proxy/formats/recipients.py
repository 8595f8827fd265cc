"""Functionary 3.2's reply: each part has a line that names its recipient, a tool or everyone.

    START RECIPIENT \\n body

The prompt has written the first START. It is ordinary text too (Python's prompt), so it counts only before
the name of an offered tool and a JSON object, or before the name for everyone.
"""

import re
from dataclasses import dataclass

from proxy.formats.channels import Opening
from proxy.formats.markers import markers_of
from proxy.formats.tape import Reading, Tape
from proxy.wire.events import Lane, Reasoning, Text

_NAME = re.compile(r"[\w.:/-]*")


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
        if (yield from tape.peek()) != "\n":
            return
        tape.take("\n")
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
