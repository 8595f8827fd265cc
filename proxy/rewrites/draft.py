"""A request on its way through the rewrites, and then to the engine."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Literal

from proxy.catalog.target import Target
from proxy.request.changes import Changes
from proxy.request.options import Options
from proxy.request.turn import Turn
from proxy.rewrites.history import History
from proxy.rewrites.tool_forms import ReplyForms
from proxy.wire.jsonio import JsonObject

# What became of a grammar that was due.
Guidance = Literal[
    "guided",
    "partial",
    "caller_constraint",
    "left_to_engine",
    "unsupported_profile",
    "unsupported_engine",
    "unsupported_schema",
    "refused",
]


@dataclass(slots=True)
class Draft:
    body: JsonObject  # for the engine
    target: Target
    turn: Turn
    history: History  # empty for a plain completion, and once the rewrites have run
    options: Options
    changes: Changes

    # What the caller's request said.
    given: Collection[str] = ()  # the names of its fields
    stream: bool = False
    choices: int = 1  # in the reply: n for each prompt
    request_id: str | None = None  # the body's, else the header's
    response_id: str | None = None  # the body's only
    nvext_fields: frozenset[str] = frozenset()  # those that the reply may show
    message_hashes: list[str] | None = None
    reply_forms: ReplyForms | None = None  # set if it had tools in other forms than functions
    # Set if it came by another API: the user messages that hold words of neither the user nor the model.
    reports: list[JsonObject] | None = None

    # What the rewrites made of it.
    engine_id: str | None = None  # unique, never a prefix of another, and it ends in request_id
    rewrites: list[str] = field(default_factory=list)  # with none, the caller's own bytes will do
    dropped: list[str] = field(default_factory=list)  # meaningful fields that the engine cannot take
    guidance: Guidance | None = None
    # The media that the engine is sent: each kind, and its place ("earlier", "results" or "newest").
    media: frozenset[tuple[str, str]] = frozenset()
    rendered: list[str] | None = None  # a trace sets it, and a transport that renders the prompt adds that

    @property
    def engine_streams(self) -> bool:
        """For the sake of stop strings, it may although the client does not."""
        asked = self.stream or (self.turn.stops is not None and self.turn.stops.sends_usage)
        return asked and not self.changes.without_stream

    @property
    def sends_grammar(self) -> bool:
        """Whether the engine gets a grammar of the proxy's, which the request can do without."""
        return self.guidance in ("guided", "partial") or "reasoning_first" in self.rewrites

    @property
    def offered(self) -> list[JsonObject]:
        """The entries of `tools`, and of those that messages declare."""
        lists = (self.body.get("tools") or (), *(tools for _, tools in self.history.declared_tools))
        return [tool for tools in lists for tool in tools]

    @property
    def fixers_read_calls(self) -> bool:
        return self.turn.fixers_read_calls(self.options)


# A rewrite depends on nothing but the draft, changes nothing else, and says whether it changed the body.
Rewrite = Callable[[Draft], bool]
