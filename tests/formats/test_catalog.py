import pytest

from proxy.formats.catalog import detect

SECTION = "<|tool_calls_section_begin|>"


@pytest.mark.parametrize(
    ("name", "model_type", "template", "profile"),
    [
        ("moonshotai/Kimi-K2-Instruct-0905", "kimi_k2", None, "kimi-k2"),
        ("kimi-k2-0711-preview", None, None, "kimi-k2"),
        ("moonshotai/Kimi-K2-Thinking", "kimi_k2", None, "kimi-k2-thinking"),
        ("nvidia/Kimi-K2.5-NVFP4", None, None, "kimi-k2.5"),
        ("/models/kimi_k2_6", None, None, "kimi-k2.5"),
        ("kimi-k2", "kimi_k25", None, "kimi-k2.5"),
        ("prod", "kimi_k2", SECTION, "kimi-k2"),
        ("prod", "kimi_k2", SECTION + "<think>", "kimi-k2-thinking"),
        ("prod", None, SECTION + "{% if thinking is false %}<think>", "kimi-k2.5"),
    ],
)
def test_detects(name, model_type, template, profile):
    assert detect([name], model_type, template)[0].name == profile


@pytest.mark.parametrize("name", ["moonshotai/Kimi-VL-A3B-Thinking", "acme-7b"])
def test_other_models_are_unknown(name):
    assert detect([name], "llama", "<think>") is None
