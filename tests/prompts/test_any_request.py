"""Whatever the rewrites let through, every format renders or refuses with a 400."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.rewrites.history import read_history
from proxy.rewrites.tools import read_tools
from proxy.wire.errors import ApiError
from tests.prompts.models import DEEPSEEK, KIMI_K3, Model, assistant, byte_model, call, kimi_model, tool, user

KEYS = ["type", "text", "schema", "json_schema", "properties", "items", "oneOf", "enum", "description"]
JUNK = st.recursive(
    st.sampled_from([None, True, 1, 1e400, 10**30, "", "text", "object", "json_schema", "{}", "\ud83d"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=5,
)
TOOLS = st.lists(st.builds(tool, st.just("f"), parameters=JUNK | st.just({}), description=JUNK), max_size=1)
MESSAGE = st.fixed_dictionaries(
    {"role": st.sampled_from(["system", "developer", "user", "assistant", "tool"])},
    optional={
        "content": st.just("a") | JUNK,
        "tools": TOOLS,
        "tool_call_id": st.just("1"),
        "tool_calls": st.lists(st.builds(call, st.sampled_from(["1", None]), st.just("f"), JUNK), max_size=2),
        **dict.fromkeys(("name", "reasoning"), st.just("a") | JUNK),
    },
)
FIELDS = st.fixed_dictionaries(
    {},
    optional={
        "tools": TOOLS,
        "continue_final_message": st.booleans(),
        "response_format": st.fixed_dictionaries({"type": st.just("json_schema"), "json_schema": JUNK}),
        "chat_template_kwargs": st.dictionaries(
            st.sampled_from(["reasoning_effort", "thinking_effort", "model_identity", "thinking"]),
            JUNK,
            max_size=1,
        ),
    },
)


@pytest.fixture(scope="module")
def models(tmp_path_factory, gpt_oss):
    folder = tmp_path_factory.mktemp
    return [
        Model(kimi_model(folder("k2")), "kimi-k2.5"),
        Model(kimi_model(folder("k3"), KIMI_K3), "kimi-k3"),
        Model(byte_model(folder("deepseek"), None, DEEPSEEK), "deepseek-v3.2"),
        gpt_oss,
    ]


@settings(max_examples=200)
@given(messages=st.lists(MESSAGE, max_size=3), fields=FIELDS)
def test_odd_values(models, messages, fields):
    for model in models:
        try:
            for param, tools in read_history(messages).declared_tools:
                read_tools(tools, param, set())
            ids = model.prompt(*messages, **fields).ids
        except ApiError as error:
            assert error.status == 400
        else:
            assert 0 <= min(ids) <= max(ids) < model.tokenizer.vocabulary_size


def test_endless_nesting(models):
    schema = {}
    for _ in range(2000):
        schema = {"type": "array", "items": schema}
    for model in models:
        with pytest.raises(ApiError, match=r"nested too deeply|cannot be written"):
            model.prompt(user("q"), assistant("a"), tools=[tool("f", parameters=schema)])
