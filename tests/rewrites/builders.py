"""Short ways to write a request and to prepare it."""

import copy

from proxy.catalog.dialects import DIALECTS
from proxy.catalog.profiles import FAMILIES
from proxy.catalog.target import Target
from proxy.config import Config
from proxy.rewrites import prepare_chat
from tests.support.work import lines_run

USER = {"role": "user", "content": "Go."}


def prepare(
    fields, engine="sglang", family="generic", *, route=prepare_chat, header=None, settings=None, **facts
):
    family = FAMILIES[family] if isinstance(family, str) else family
    body = {"messages": [USER], **fields} if route is prepare_chat else fields
    config = Config(upstream="http://engine", **(settings or {}))
    return route(copy.deepcopy(body), Target(DIALECTS[engine], family, **facts), config, header)


def sent(*args, **kwargs):
    """The fields that the engine gets, apart from the messages."""
    return {key: value for key, value in prepare(*args, **kwargs).body.items() if key != "messages"}


def history(messages, *args, **kwargs):
    return prepare({"messages": messages}, *args, **kwargs).body["messages"]


def tool(name="read", **schema):
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object", **schema}}}


def call(call_id, name="read", arguments="{}"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def assistant(*calls, content=""):
    return {"role": "assistant", "content": content, "tool_calls": list(calls)}


def result(call_id):
    return {"role": "tool", "tool_call_id": call_id, "content": "ok"}


def work_to_prepare(body):
    """The lines that run while this body is prepared in place."""
    target, config = Target(DIALECTS["sglang"], FAMILIES["generic"]), Config(upstream="http://engine")
    return lines_run(prepare_chat, body, target, config, None)
