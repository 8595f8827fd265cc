"""A grammar built from a profile's markers must allow what its models really write."""

import pytest

from proxy.catalog.profiles import FAMILIES
from proxy.guidance.grammar import covers
from tests.formats.test_families import SAMPLES
from tests.guidance.asking import asking, rewritten, tool
from tests.guidance.matching import Grammar

COVERED = {name: each["text"] for each in SAMPLES for name in each["profiles"] if covers(FAMILIES[name])}


@pytest.mark.parametrize("profile", COVERED)
def test_a_forced_call_may_be_the_models_own(profile):
    run = tool("run")
    properties = {"s": {"type": "string"}, "n": {"type": "integer"}}
    run["function"]["parameters"] = {"type": "object", "properties": properties, "required": ["s", "n"]}
    body = rewritten(asking(run, tool_choice="required", thinking=False), profile).body
    assert Grammar(body["response_format"]).allows(COVERED[profile])
