from dataclasses import replace

import pytest

from proxy.catalog.family import Switch
from proxy.catalog.profiles import FAMILIES
from tests.rewrites.builders import USER, assistant, call, history, prepare, result, sent

ON, OFF = {"thinking": {"type": "enabled"}}, {"thinking": {"type": "disabled"}}


@pytest.mark.parametrize("family", FAMILIES)
def test_special_tokens_are_kept_for_every_known_family(family):
    assert sent({}, family=family).get("skip_special_tokens") is (None if family == "generic" else False)


@pytest.mark.parametrize(("family", "thinks"), [("qwen3.5", False), ("kimi-k2.5", True)])
def test_of_two_switches_the_familys_own_counts(family, thinks):
    kwargs = {"thinking": True, "enable_thinking": False}
    assert prepare({"chat_template_kwargs": kwargs}, family=family).turn.thinking is thinks


def test_a_declared_switch_is_set():
    family = replace(FAMILIES["qwen3"], switch=Switch("ponder"))
    assert sent(OFF, "vllm", family)["chat_template_kwargs"]["ponder"] is False


@pytest.mark.parametrize(
    ("family", "model", "fields", "effort"),
    [
        ("gpt-oss", None, {"reasoning_effort": "none"}, "low"),
        ("gpt-oss", None, {"reasoning_effort": "max"}, "high"),
        ("gpt-oss", None, {"reasoning_effort": "medium"}, "medium"),
        ("mistral", "Mistral-Small-4-119B-2603", ON, "high"),
        ("mistral", "Mistral-Small-4-119B-2603", OFF, None),
        ("mistral", "Mistral-Small-4-119B-2603", {"reasoning_effort": "medium"}, "high"),
        ("mistral", "Devstral-Small-2507", ON, None),
        ("mistral", "Magistral-Small-2509", {"reasoning_effort": "high"}, None),
    ],
)
def test_effort_fits_the_model(family, model, fields, effort):
    body = sent(fields, "vllm", family, model=model)
    assert body.get("reasoning_effort") == effort
    assert ("chat_template_kwargs" in body) == (family != "mistral")


def test_deepseek_v31_does_not_reopen_reasoning_after_a_result():
    def starts_inside(messages):
        return prepare({"messages": messages, **ON}, family="deepseek-v3.1").turn.starts_in_reasoning

    messages = [USER, assistant(call("a")), result("a")]
    assert not starts_inside(messages)
    assert starts_inside([*messages, USER])


def test_a_wrapped_preamble_is_unwrapped_in_the_assistants_messages_only():
    wrapped = "<|channel|>commentary<|message|>Wait.<|end|>"
    user = {"role": "user", "content": wrapped}
    parts = {"role": "assistant", "content": [{"type": "text", "text": wrapped + "Done."}]}
    messages = history([user, assistant(call("a"), content=wrapped), parts], family="gpt-oss")
    assert [each["content"] for each in messages] == [
        wrapped,
        "Wait.",
        [{"type": "text", "text": "Wait.\nDone."}],
    ]
