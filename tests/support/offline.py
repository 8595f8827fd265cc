"""A Reply without sockets: engine bytes in, client bytes out."""

import copy
import json

from proxy.apis.chat import CHAT
from proxy.attempts.rules import Attempts
from proxy.catalog.dialects import SGLANG
from proxy.catalog.profiles import FAMILIES
from proxy.catalog.target import Target
from proxy.config import Config
from proxy.relay.intake import open_reply, take_in
from proxy.request.changes import NO_CHANGES
from proxy.request.record import Attempt, Record
from tests.support import wire


def new_reply(request, profile="generic", parsers=False, api=CHAT, **settings):
    config = Config(upstream="http://127.0.0.1:1", **settings)
    target = Target(SGLANG, FAMILIES[profile], splits_reasoning=parsers, parses_calls=parsers)
    record = Record(api.name, "/", "id")
    prepared, make_encoder = api.begin(copy.deepcopy(request), None, target, config, NO_CHANGES)
    return open_reply(api, prepared, make_encoder(record), config, record), record


def relayed(pieces, request, *args, **options):
    reply, _ = new_reply(request, *args, **options)
    return b"".join(map(reply.feed, pieces)) + reply.close()


def recovered(request, profile, *texts, **settings):
    """What a Chat client gets when the engine's attempts write these texts, each as a whole reply."""
    config, target = Config(upstream="http://127.0.0.1:1", **settings), Target(SGLANG, FAMILIES[profile])
    raw, record = json.dumps({**wire.ASK, **request}).encode(), Record("chat", "/", "id")
    attempts = Attempts()
    for text in texts:
        record.attempts.append(Attempt(attempts.cause, 0))
        draft, _, reply = take_in(raw, None, CHAT, target, config, record, attempts.changes, attempts.output)
        attempts.begin(CHAT, draft, reply, record)
        if out := reply.whole(json.dumps(wire.completion(text)).encode()):
            return wire.fold(out)
        attempts.end()
        attempts.go_on()
    return wire.fold(attempts.withheld.conclude())
