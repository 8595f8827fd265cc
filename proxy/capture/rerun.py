"""An engine's reply through the real relay and fixers, with no sockets."""

import copy
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

from proxy.apis.base import Api
from proxy.apis.chat import CHAT, ChatEncoder
from proxy.capture.answers import Answer, is_stream, read_answers
from proxy.catalog.target import Target
from proxy.config import Config
from proxy.relay.intake import open_reply
from proxy.relay.stopping_reader import open_reader
from proxy.request.record import Record
from proxy.request.turn import SPELLED_BRACKET
from proxy.rewrites import Prepared
from proxy.wire.jsonio import JsonObject


class _OrderedRepairs(Counter[tuple[str, str]]):
    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []

    def __setitem__(self, key: tuple[str, str], count: int) -> None:
        self.names += [".".join(key)] * (count - self[key])
        super().__setitem__(key, count)


@dataclass(frozen=True)
class Outcome:
    answers: dict[int, Answer]
    repairs: list[str]  # "fixer.kind", in the order in which they were made


@dataclass(frozen=True)
class Rerun:
    """All that decides how a reply is repaired."""

    request: JsonObject
    reply: bytes  # the engine's: Chat chunks, or a whole Chat reply
    target: Target
    config: Config
    api: Api = CHAT  # the request's
    turn: JsonObject = field(default_factory=dict)  # what the transport knew
    header_id: str | None = None

    @cached_property
    def prepared(self) -> Prepared:
        record = Record(self.api.name, "", "replay")
        prepared, _ = self.api.begin(
            copy.deepcopy(self.request), self.header_id, self.target, self.config, record
        )
        return replace(prepared, turn=replace(prepared.turn, **self.turn))

    @cached_property
    def raw(self) -> dict[int, Answer]:
        """What the model wrote, without the sign that a gRPC transport puts on spelled markers."""
        marked = self.turn.get("marks_spelled_brackets")
        return read_answers(self.reply.replace(SPELLED_BRACKET.encode(), b"<") if marked else self.reply)

    @cached_property
    def outcome(self) -> Outcome:
        return self.run()

    def run(self, without: tuple[str, ...] = ()) -> Outcome:
        """Raises ApiError when the request would be refused, or the reply is an error."""
        config = replace(self.config, disable_fixer=(*self.config.disable_fixer, *without))
        repairs = _OrderedRepairs()
        record = Record(self.api.name, "", "replay", repairs=repairs)
        # Every API encodes the same events, so Chat's encoding shows the repairs of all.
        api = self.api if self.api.native else CHAT
        reply = open_reply(api, self.prepared, ChatEncoder(self.prepared, config, record), config, record)
        reader = open_reader(reply, stream=is_stream(self.reply))
        reader.head(200, content_type="")
        out = reader.feed(self.reply) + reader.end()
        return Outcome(read_answers(out), repairs.names)
