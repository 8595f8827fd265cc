"""What a model would write for a turn: the printed message, less what the prompt already holds."""

from collections.abc import Sequence
from dataclasses import dataclass

from proxy.catalog.family import Span, Switch
from proxy.learning.probes import ANSWER, NAME, OTHER_NAME, THOUGHT, Call, Probes, switched
from proxy.learning.reasoning import is_open
from proxy.learning.text import beyond
from proxy.wire.jsonio import JsonObject


@dataclass(frozen=True)
class Outputs:
    """With thinking on, if there is a switch. Each text is empty if the template refuses the turn."""

    probes: Probes
    tags: Span | None
    switch: Switch | None

    @property
    def options(self) -> JsonObject:
        return switched(self.switch, True)

    def after_reasoning(self, content: str = "", calls: Sequence[Call] = ()) -> str:
        text = self.probes.turn(self.options, content, "", calls) or ""
        # Without the opening tag, which may start as the turn's first marker does.
        is_prefilled = self.tags and is_open(self._prompt, self.tags)
        text = beyond(
            text, self._prompt.rpartition(self.tags.open)[0] if self.tags and is_prefilled else self._prompt
        )
        if self.tags:
            first = min((text.find(part) for part in (ANSWER, NAME, OTHER_NAME) if part in text), default=0)
            before, closed, _ = text[:first].partition(self.tags.close)
            if closed:
                return text[len(before + closed) :]
            return text.lstrip().removeprefix(self.tags.open)
        return text

    def with_reasoning(self, content: str = "", calls: Sequence[Call] = ()) -> str:
        """It holds THOUGHT if the prompt opens reasoning, or if the template shows the model opening it."""
        text = self.probes.turn(self.options, content, THOUGHT, calls) or ""
        if text and self.tags and is_open(self._prompt, self.tags):
            if THOUGHT in text:
                return text[text.index(THOUGHT) :]
            return THOUGHT + self.tags.close + self.after_reasoning(content, calls)
        if self.tags and THOUGHT in text and not beyond(self._prompt, text).strip():
            return beyond(text, self._prompt)
        return self.after_reasoning(content, calls)

    @property
    def _prompt(self) -> str:
        return self.probes.prompt(self.options) or ""
