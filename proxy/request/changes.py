"""How a later attempt differs from the client's request.

Changes go into a fresh draft of the client's bytes before the rewrites run, so the Turn by which a reply is
read, and the engine's dialect, always match what is sent.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from proxy.request.recall import Recall

ENGINES_CHOICE = 0  # in place of a token limit: Chat's default is the rest of the context


class SoFar(NamedTuple):
    """What the earlier attempts wrote, apart from calls."""

    reasoning: str
    text: str


class WantedCall(NamedTuple):
    name: str | None  # None: any of the tools
    valid_arguments: str | None  # of a call that is written again only to lead up to a faulty one


class SecondTry(NamedTuple):
    """An attempt that adds to a reply which an earlier one began."""

    so_far: SoFar | None  # None if it was too much to keep
    calls: tuple[WantedCall, ...]  # with none, it asks for the answer
    tokens_left: int | None


@dataclass(slots=True)
class Changes:
    """A value: never change one, make another. (It is not frozen, since that triples its cost.)"""

    refused_fields: frozenset[str] = frozenset()
    token_limit: int | None = None
    unreadable_media: frozenset[str] = frozenset()  # kinds, beyond those that the target knows of
    withheld_media: Literal["none", "earlier", "all"] = "none"  # the history's, after a refused file
    without_grammar: bool = False
    fits_forced_call: bool = False  # the engine could make no grammar of the tools' schemas
    without_stream: bool = False
    second_try: SecondTry | None = None
    recall: Recall | None = field(default=None, compare=False)  # the same for every attempt


NO_CHANGES = Changes()
