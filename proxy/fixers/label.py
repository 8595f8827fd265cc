"""An engine that takes off only the token in Gemma's opening tag leaves `thought` as the first line."""

from proxy.fixers.fixer import Context, Fixer
from proxy.wire.events import Event, Lane, Reasoning


class ReasoningLabel(Fixer):
    name = "reasoning"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._label = context.turn.family.label
        self._start: str | None = ""  # of the engine's reasoning, while it could still be the label

    def feed(self, event: Event, out: list[Event]) -> None:
        if self._start is None:
            out.append(event)
        elif type(event) is Reasoning:
            self._read(self._start + event.text, out)
        else:
            out += [Reasoning(self._start), event] if self._start else [event]
            self._start = None

    def lane(self, lane: Lane) -> Lane | None:
        return lane if self._start is None else None

    def _read(self, text: str, out: list[Event]) -> None:
        self._start = None
        if text.startswith(self._label):
            self._count("label")
            text = text.removeprefix(self._label)
        elif self._label.startswith(text):
            self._start = text
            return
        if text:
            out.append(Reasoning(text))
