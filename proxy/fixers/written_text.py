"""Notes the reasoning and the answer for --recover, before any is hidden or inlined. It changes nothing."""

from proxy.events import Event, Lane, Reasoning, Text
from proxy.fixers.fixer import Fixer


class WrittenText(Fixer):
    name = "written_text"

    def feed(self, event: Event, out: list[Event]) -> None:
        out.append(event)
        if (type(event) is Text or type(event) is Reasoning) and (written := self._context.turn.written):
            written.add(event)

    def lane(self, lane: Lane) -> Lane | None:
        return lane
