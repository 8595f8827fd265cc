"""A request as the engine gets it."""

import copy

from proxy.catalog.dialects import GENERIC
from proxy.catalog.profiles import FAMILIES
from proxy.catalog.target import Target
from proxy.config import Config
from proxy.request.changes import NO_CHANGES

PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def prepare(api, request, profile="generic", dialect=GENERIC, **settings):
    config, target = Config(upstream="http://127.0.0.1:1", **settings), Target(dialect, FAMILIES[profile])
    return api.api.begin(copy.deepcopy(request), None, target, config, NO_CHANGES)[0]


def chat_call(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def user(content):
    return {"role": "user", "content": content}


def result(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def text(words, kind="text"):
    return {"type": kind, "text": words}
