import pytest

from proxy.catalog.dialects import TRTLLM
from proxy.catalog.profiles import GENERIC
from proxy.catalog.target import Target
from proxy.config import Config
from proxy.rewrites import prepare_chat
from proxy.wire.errors import ApiError
from tests.rewrites.builders import USER, assistant, call, prepare, result, tool

SECRET = "s3cret"


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": None}, "messages"),
        ({"messages": [USER, SECRET]}, "messages[1]"),
        ({"messages": [{"content": SECRET}]}, "messages[0].role"),
        ({"messages": [{"role": "user", "content": {SECRET: 1}}]}, "messages[0].content"),
        ({"messages": [result(7)]}, "messages[0].tool_call_id"),
        ({"messages": [assistant() | {"tool_calls": SECRET}]}, "messages[0].tool_calls"),
        ({"messages": [assistant(call("a"), {})]}, "messages[0].tool_calls[1].function"),
        ({"messages": [assistant(call("a", None))]}, "messages[0].tool_calls[0].function.name"),
        ({"messages": [assistant(call([SECRET]))]}, "messages[0].tool_calls[0].id"),
        ({"tools": {}}, "tools"),
        ({"tools": [tool(7)]}, "tools[0].function.name"),
        ({"tools": [{"function": {"name": "f", "parameters": SECRET}}]}, "tools[0].function.parameters"),
        ({"tool_choice": SECRET}, "tool_choice"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": [tool()], "tool_choice": {"function": {"name": SECRET}}}, "tool_choice.function.name"),
        ({"stream": SECRET}, "stream"),
        ({"n": True}, "n"),
        ({"n": 0}, "n"),
        ({"request_id": 7}, "request_id"),
        ({"request_id": f"{SECRET}\r\n"}, "request_id"),
        ({"request_id": "\ud800"}, "request_id"),
        ({"request_id": SECRET * 50}, "request_id"),
        ({"thinking": SECRET}, "thinking"),
        ({"thinking": {"type": SECRET}}, "thinking.type"),
        ({"thinking": {"budget_tokens": SECRET}}, "thinking.budget_tokens"),
        ({"reasoning_effort": [SECRET]}, "reasoning_effort"),
        ({"chat_template_kwargs": SECRET}, "chat_template_kwargs"),
        ({"response_format": {"type": "regex"}}, "response_format.pattern"),
        ({"stop_token_ids": [SECRET]}, "stop_token_ids"),
    ],
)
def test_a_wrong_field_is_named_and_never_quoted(fields, param):
    with pytest.raises(ApiError) as caught:
        prepare(fields, eos_ids=(2,))
    assert (caught.value.status, caught.value.param) == (400, param)
    assert param in caught.value.message
    assert SECRET not in caught.value.message


def test_a_bad_header_id_is_named():
    with pytest.raises(ApiError, match="X-Request-Id"):
        prepare({}, header="a\tb")


def test_a_schema_too_deep_to_walk_is_refused():
    schema = {}
    for _ in range(5000):
        schema = {"items": schema}
    body = {"messages": [USER], "tools": [tool(items=schema)], "tool_choice": "required"}
    with pytest.raises(ApiError, match="nested too deeply"):
        prepare_chat(body, Target(TRTLLM, GENERIC), Config(upstream="http://engine"), None)


def test_nulls_and_forms_that_the_proxy_need_not_read_pass():
    nulls = dict.fromkeys(["tools", "tool_choice", "stream", "n", "request_id", "response_format"])
    assert prepare(nulls).rewrites == []
    novel = {"type": "novel", "novel": {"name": "patch"}}
    fields = {"messages": [assistant(novel)], "tools": [novel, tool()], "tool_choice": novel}
    fields["temperature"] = "hot"
    assert prepare(fields).body == fields
