"""Work and memory grow no faster than the history."""

import tracemalloc
from dataclasses import replace

import pytest

from proxy.catalog.profiles import FAMILIES
from proxy.rewrites import fitting
from tests.rewrites.builders import USER, assistant, call, history, result, work_to_prepare

ALTERNATES = replace(FAMILIES["generic"], mishandles=frozenset({"repeated-role", "user-after-result"}))
TEXT = "word " * 200
PART = {"type": "text", "text": TEXT}
STARTS = {"users": [USER], "result": [USER, assistant(call("a")), result("a")]}


@pytest.mark.parametrize("content", [TEXT, [PART]], ids=["text", "parts"])
@pytest.mark.parametrize(("role", "start"), [("user", STARTS["users"]), ("system", [])])
def test_merging_neighbours_takes_linear_memory(role, start, content):
    messages = [*start, *({"role": role, "content": content} for _ in range(1000))]
    tracemalloc.start()
    try:
        merged = history(messages, family=ALTERNATES)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(merged) == 1
    assert peak < 4 << 20


@pytest.mark.parametrize("start", STARTS)
def test_merging_onto_parts_takes_linear_work(start, monkeypatch):
    joined, join = [], fitting.join_contents
    monkeypatch.setattr(
        fitting, "join_contents", lambda contents: joined.append(join(contents)) or joined[-1]
    )
    *earlier, last = STARTS[start]
    history([*earlier, last | {"content": [PART]}, *(dict(USER) for _ in range(500))], family=ALTERNATES)
    assert sum(map(len, joined)) < 2000


def test_text_that_was_merged_stays_one_part_when_parts_follow():
    messages = [{"role": "user", "content": content} for content in ("a", "", "b", [PART], "c")]
    (merged,) = history(messages, family=ALTERNATES)
    assert [part["text"] for part in merged["content"]] == ["a\n\nb", "\n\n", TEXT, "\n\n", "c"]


def test_naming_results_takes_linear_work():
    def work(count):
        ids = [f"c{number}" for number in range(count)]
        messages = [USER, assistant(*map(call, ids)), *map(result, ids[1:]), result(None)]
        made = work_to_prepare({"messages": messages})
        assert [message["tool_call_id"] for message in messages[2:]] == ids
        return made

    assert work(800) < 2.2 * work(400)


def test_custom_tools_beside_functions_take_linear_work():
    def work(count):
        kinds = ("function", "custom")
        tools = [{"type": kind, kind: {"name": f"{kind}{at}"}} for kind in kinds for at in range(count)]
        return work_to_prepare({"messages": [USER], "tools": tools})

    assert work(200) < 2.2 * work(100)
