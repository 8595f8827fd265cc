"""The gRPC path's templates as the probes call them: a refusal is a result, and a huge prompt an error."""

from collections.abc import Mapping

from proxy.catalog.family import Family
from proxy.learning.job import UnusableTemplate
from proxy.learning.probes import Refused, chat_body
from proxy.prompts.conversation import read_conversation
from proxy.prompts.templates import ChatTemplates
from proxy.request.turn import Turn
from proxy.wire.errors import ApiError
from proxy.wire.jsonio import JsonObject

_LONGEST_PROMPT = 1 << 18  # characters, for a conversation of a few lines


class LocalRender:
    def __init__(self, sources: Mapping[str, str], tokens: Mapping[str, str]) -> None:
        """Raises UnusableTemplate."""
        tokens = {"bos_token": "", "eos_token": "", **tokens}
        try:
            self._templates = ChatTemplates(
                {name: (source, "this model") for name, source in sources.items()}, tokens
            )
        except ValueError as error:
            raise UnusableTemplate(f"there is a syntax error in {error}", True) from None
        except (RecursionError, SyntaxError):  # Jinja compiles to Python, which limits nesting
            raise UnusableTemplate("the chat template is nested too deeply", True) from None

    def takes_parts(self, role: str) -> bool:
        return self._templates.takes_parts(role)

    def __call__(
        self, messages: list[JsonObject], tools: list[JsonObject], options: JsonObject
    ) -> str | Refused:
        try:
            conversation = read_conversation(chat_body(messages, tools, options), Turn(Family("")))
            text = self._templates.render(conversation, {})
        except ApiError as error:
            if isinstance(error.__context__, MemoryError):
                raise MemoryError from None
            return Refused(error.message)
        if len(text) > _LONGEST_PROMPT:
            raise UnusableTemplate(
                f"the chat template prints {len(text):,} characters for a few short lines", True
            )
        return text
