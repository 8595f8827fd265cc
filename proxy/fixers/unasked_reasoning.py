"""With thinking off, a reply that is nothing but `<think>At six.</think>` is the answer "At six."

So such a block is held. It stays reasoning if an answer or a call follows it, or if the token limit cuts it.
"""

from proxy.fixers.fixer import NATURAL_ENDS, Context, Fixer
from proxy.wire.events import Event, Finish, Lane, Reasoning, Text

_LONGEST_SPACE = 256


class UnaskedReasoning(Fixer):
    name = "reasoning"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._reasoning = context.buffer()
        self._space = ""  # behind the block
        self._decided = False

    def feed(self, event: Event, out: list[Event]) -> None:
        if self._decided:
            out.append(event)
        elif type(event) is Reasoning and not self._space:
            if not self._reasoning.add(event.text):
                self._count("overflow")
                self._release(Reasoning, out)
        elif type(event) is Text and event.text.isspace() and not self._reasoning.size:
            out.append(event)
        elif type(event) is Text and event.text.isspace() and len(self._space + event.text) <= _LONGEST_SPACE:
            self._space += event.text
        else:
            is_all = type(event) is Finish and event.reason in NATURAL_ENDS
            is_answer = is_all and bool(self._reasoning.peek().strip())
            if is_answer:
                self._count("misfiled")
            self._release(Text if is_answer else Reasoning, out)
            out.append(event)

    def lane(self, lane: Lane) -> Lane | None:
        return lane if self._decided else None

    def _release(self, kind: type[Text] | type[Reasoning], out: list[Event]) -> None:
        self._decided = True
        if self._reasoning.size:
            out.append(kind(self._reasoning.take()))
        if self._space:
            out.append(Text(self._space))
