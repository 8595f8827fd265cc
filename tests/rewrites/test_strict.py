import pytest

from proxy.rewrites import prepare_completion
from tests.rewrites.builders import prepare, sent, tool


@pytest.mark.parametrize(
    ("fields", "expected", "dropped"),
    [
        ({"store": False, "nvext": {}, "request_id": "a", "parallel_tool_calls": False}, {}, []),
        ({"top_k": 20, "novel": "x", "n": None, "lora_path": None}, {"top_k": 20}, ["novel"]),
        ({"max_tokens": 5, "max_completion_tokens": 9}, {"max_completion_tokens": 9}, []),
        ({"max_tokens": 5, "max_completion_tokens": None}, {"max_tokens": 5}, []),
        ({"stream_options": {"include_usage": True}}, {}, []),
        (
            {"stream": True, "stream_options": {"include_obfuscation": True}},
            {"stream": True, "stream_options": {"include_usage": False}},
            ["stream_options.include_obfuscation"],
        ),
        ({"top_logprobs": 0}, {}, []),
        ({"tools": [], "tool_choice": "auto"}, {}, []),
        (
            {"tools": [tool() | {"defer_loading": True}] * 2},
            {"tools": [tool()] * 2},
            ["tools[].defer_loading"],
        ),
        ({"no_stop_trim": True}, {"include_stop_str_in_output": True}, []),
    ],
)
def test_trtllm_gets_only_what_it_accepts(fields, expected, dropped):
    prepared = prepare(fields, "trtllm")
    assert sent(fields, "trtllm") == expected
    assert (prepared.rewrites, prepared.dropped) == (["strict_fields"], dropped)


def test_a_missing_model_is_the_served_one():
    assert sent({}, "trtllm", model="kimi") == {"model": "kimi"}
    assert sent({"model": "mine"}, "trtllm", model="kimi") == {"model": "mine"}


def test_completions_have_their_own_list():
    prepared = prepare({"prompt": "a", "tools": 7}, "trtllm", route=prepare_completion, eos_ids=(2,))
    assert (prepared.body, prepared.dropped) == ({"prompt": "a", "stop_token_ids": [2]}, ["tools"])
