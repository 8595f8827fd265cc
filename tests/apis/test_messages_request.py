import pytest

from proxy.catalog.dialects import TRTLLM, VLLM
from proxy.wire.errors import ApiError
from tests.apis.asking import PICTURE, chat_call, prepare, result, text, user
from tests.apis.reading import GO, SCHEMA, messages

ASK = {"model": "m", "max_tokens": 9, "messages": GO}
TOOLS = {"tools": [{"name": "write", "input_schema": SCHEMA, "cache_control": {"type": "ephemeral"}}]}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
BILLING = "x-anthropic-billing-header: cc_version=2.1; cch=1fdf3;"


def sent(fields, *args, **options):
    return prepare(messages, ASK | fields, *args, **options).body


def test_a_conversation():
    turn = [
        {"type": "thinking", "thinking": "Hm.", "signature": "x"},
        {"type": "redacted_thinking", "data": "x"},
        text("One."),
        {"type": "tool_use", "id": "a", "name": "write", "input": {"text": "潮"}},
        text(" Two."),
    ]
    results = [
        text("Hurry."),
        {"type": "tool_result", "tool_use_id": "a", "content": [text("Drawn."), IMAGE]},
        {"type": "tool_result", "tool_use_id": "b", "content": "No room.", "is_error": True},
    ]
    history = [
        user(
            [text("Go."), {"type": "document", "title": "Log", "source": {"type": "text", "data": "Calm."}}]
        ),
        {"role": "assistant", "content": turn},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "b", "name": "write", "input": {}}]},
        user(results),
        {"role": "system", "content": "Be brief."},
    ]
    assert sent({"system": [text("First."), text("Second.")], "messages": history})["messages"] == [
        {"role": "system", "content": "First.\n\nSecond."},
        user("Go.\n\nLog\n\nCalm."),
        {
            "role": "assistant",
            "content": "One. Two.",
            "reasoning_content": "Hm.",
            "tool_calls": [chat_call("a", "write", '{"text":"潮"}'), chat_call("b", "write", "{}")],
        },
        result("a", "Drawn."),
        result("b", "Error: No room."),
        user([PICTURE, text("Hurry.")]),
        {"role": "system", "content": "Be brief."},
    ]


@pytest.mark.parametrize(
    ("system", "expected"),
    [
        (f"{BILLING}\nBe brief.", ["Be brief."]),
        ([text(BILLING), text("Be brief.")], ["Be brief."]),
        ([text(BILLING)], []),
        (f"Explain {BILLING}", [f"Explain {BILLING}"]),
    ],
)
def test_the_billing_line_is_dropped(system, expected):
    assert [message["content"] for message in sent({"system": system})["messages"][:-1]] == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"stop_sequences": ["END"], "top_k": 5}, {"stop": ["END"], "top_k": 5}),
        ({"metadata": {"user_id": "u"}, "cache_control": {}, "n": 2}, {}),
        ({"stream": True}, {"stream": True, "stream_options": {"include_usage": True}}),
        ({"chat_template_kwargs": {"a": 1}}, {"chat_template_kwargs": {"a": 1}}),
        ({"tool_choice": {"type": "auto"}, "tools": [SEARCH]}, {}),
        ({"output_config": {"effort": "low"}}, {}),
        (
            {"thinking": {"type": "enabled", "budget_tokens": 5}, "output_config": {"effort": "low"}},
            {
                "chat_template_kwargs": {"thinking": True, "enable_thinking": True, "budget_tokens": 5},
                "reasoning_effort": "low",
            },
        ),
        (
            {"thinking": {"type": "disabled"}},
            {"chat_template_kwargs": {"thinking": False, "enable_thinking": False}},
        ),
        (
            {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
            {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}}},
        ),
    ],
)
def test_options(fields, expected):
    assert sent(fields, hosted_tools="drop") == ASK | expected


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ({"type": "auto"}, {"tool_choice": "auto"}),
        ({"type": "none"}, {"tool_choice": "none"}),
        (
            {"type": "any", "disable_parallel_tool_use": True},
            {"tool_choice": "required", "parallel_tool_calls": False},
        ),
        (
            {"type": "tool", "name": "write"},
            {"tool_choice": {"type": "function", "function": {"name": "write"}}},
        ),
    ],
)
def test_tool_choice(choice, expected):
    tools = [{"type": "function", "function": {"name": "write", "parameters": SCHEMA}}]
    assert sent(TOOLS | {"tool_choice": choice}) == ASK | {"tools": tools} | expected


def test_a_server_tool_is_left_out_and_noted():
    assert prepare(messages, ASK | {"tools": [SEARCH]}, hosted_tools="drop").dropped == [
        "tools.web_search_20250305"
    ]


def test_a_prefill_is_continued_outside_reasoning():
    request = ASK | {"messages": [*GO, {"role": "assistant", "content": "{"}]}
    prepared = prepare(messages, request, "kimi-k2.5", VLLM)
    assert (prepared.body["continue_final_message"], prepared.body["add_generation_prompt"]) == (True, False)
    assert not prepared.turn.starts_in_reasoning
    strict = prepare(messages, request, dialect=TRTLLM)
    assert strict.body["chat_template_kwargs"]["continue_final_message"] is True


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"max_tokens": None}, "max_tokens"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "tool", "content": "x"}]}, "messages[0].role"),
        ({"messages": [user([{"type": "text"}])]}, "messages[0].content[0].text"),
        (
            {"messages": [user([{"type": "document", "source": {"type": "base64"}}])]},
            "messages[0].content[0].source.media_type",
        ),
        ({"system": 5}, "system"),
        ({"stop_sequences": [""]}, "stop_sequences"),
        ({"thinking": {"type": "maybe"}}, "thinking.type"),
        ({"tools": [SEARCH], "tool_choice": {"type": "any"}}, "tool_choice"),
        ({"tools": [SEARCH], "tool_choice": {"type": "tool", "name": "web_search"}}, "tool_choice.name"),
    ],
)
def test_a_refusal_names_the_field(fields, param):
    with pytest.raises(ApiError) as raised:
        sent(fields)
    assert (raised.value.status, raised.value.param) == (400, param)
    assert param in raised.value.message
