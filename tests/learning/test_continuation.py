"""A second try goes on behind its reasoning only where the template would print that."""

import pytest

from proxy.catalog.dialects import SGLANG, VLLM
from proxy.catalog.profiles import FAMILIES, load_profiles
from proxy.catalog.target import Target
from proxy.learning.histories import history_keys
from proxy.learning.local import LocalRender
from proxy.rewrites.prefill import can_continue

TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>"
    "{% if m.reasoning and WHEN %}<think>{{ m.reasoning }}</think>{% endif %}"
    "{{ m.content }}{{ m.tool_calls or '' }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


@pytest.mark.parametrize(
    ("when", "continues"),
    [("true", True), ("loop.last", True), ("m.tool_calls", False), ("loop.previtem.role == 'user'", False)],
)
def test_the_template_decides_on_an_engine_that_renders_the_last_message_with_it(when, continues):
    source = TEMPLATE.replace("WHEN", when)
    keys = history_keys(LocalRender({"default": source}, {}), FAMILIES["qwen3"], True, source)
    family = load_profiles(()).learned({"extends": "qwen3", **keys})
    assert can_continue(Target(VLLM, family)) == continues
    assert can_continue(Target(SGLANG, family))


def test_gemma_4_is_known_without_its_template():
    assert not can_continue(Target(VLLM, FAMILIES["gemma4"]))
