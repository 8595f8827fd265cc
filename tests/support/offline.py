"""A Reply without sockets: engine bytes in, client bytes out."""

import copy

from proxy.apis.chat import CHAT
from proxy.catalog.dialects import SGLANG
from proxy.catalog.profiles import FAMILIES
from proxy.catalog.target import Target
from proxy.config import Config
from proxy.relay.intake import open_reply
from proxy.request.record import Record


def new_reply(request, profile="generic", parsers=False, api=CHAT, **settings):
    config = Config(upstream="http://127.0.0.1:1", **settings)
    target = Target(SGLANG, FAMILIES[profile], splits_reasoning=parsers, parses_calls=parsers)
    record = Record(api.name, "/", "id")
    prepared, encoder = api.begin(copy.deepcopy(request), None, target, config, record)
    return open_reply(api, prepared, encoder, config, record), record


def relayed(pieces, request, *args, **options):
    reply, _ = new_reply(request, *args, **options)
    return b"".join(map(reply.feed, pieces)) + reply.close()
