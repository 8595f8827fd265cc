"""granite-4.0-350m pairs results with calls by position. The requests are shaped as Claude Code's."""

import json

import anthropic
import pytest

from tests.capture.traffic import turn
from tests.command import eventually, serving, status_of
from tests.real_engines.test_debugging import fetch, named, tokenmend
from tests.support import wire

PATH = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
READ = {"name": "read_file", "description": "Read a file.", "input_schema": PATH}
FILES = {"dawn.cfg": "port=3141", "dusk.cfg": "port=8080", "noon.cfg": "port=5005", "night.cfg": "port=6226"}


@pytest.fixture
def ask(sidecar):
    with anthropic.Anthropic(base_url=sidecar.url, api_key="unused", max_retries=0) as client:
        yield lambda messages, **fields: client.messages.create(
            model="granite", messages=messages, tools=[READ], extra_body={"temperature": 0}, **fields
        )


def step(*names):
    """Parallel reads, whose results come back last first."""
    uses = [
        {"type": "tool_use", "id": name[:-4], "name": "read_file", "input": {"path": name}} for name in names
    ]
    results = [{"type": "tool_result", "tool_use_id": name[:-4], "content": FILES[name]} for name in names]
    return [{"role": "assistant", "content": uses}, {"role": "user", "content": results[::-1]}]


def test_each_file_gets_its_own_contents(ask, direct):
    question = {"role": "user", "content": "Read dawn.cfg and dusk.cfg, and tell me the port in each."}
    answer = ask([question, *step("dawn.cfg", "dusk.cfg")], max_tokens=60).content[0].text

    calls = [
        {
            "id": name,
            "type": "function",
            "function": {"name": "read_file", "arguments": json.dumps({"path": name})},
        }
        for name in ("dawn.cfg", "dusk.cfg")
    ]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": FILES[call["id"]]} for call in calls]
    tool = {"name": "read_file", "description": "Read a file.", "parameters": PATH}
    bare = direct.chat.completions.create(
        model="granite",
        messages=[question, {"role": "assistant", "tool_calls": calls}, *results[::-1]],
        tools=[{"type": "function", "function": tool}],
        temperature=0,
        max_tokens=60,
    )
    swapped = bare.choices[0].message.content
    print(f"through the proxy: {answer!r}\nfrom the bare engine: {swapped!r}")

    def in_order(text):
        return sorted(["dawn", "3141", "dusk", "8080"], key=text.lower().rindex)

    assert in_order(answer) == ["dawn", "3141", "dusk", "8080"]
    assert in_order(swapped) == ["dawn", "8080", "dusk", "3141"]


def test_each_turn_finds_the_last_in_the_cache(ask):
    reminder = {"role": "system", "content": "Say how it is going soon."}
    answered = [{"role": "assistant", "content": "All four differ."}, {"role": "user", "content": "Fix it."}]
    history, earlier = [], 0
    for added in (
        [{"role": "user", "content": "Compare the ports of all four files."}],
        step("dawn.cfg", "dusk.cfg"),
        [*step("noon.cfg"), reminder],
        step("night.cfg"),
        answered,
    ):
        history += added
        usage = ask(history, system="You look after a small server.", max_tokens=1).usage
        cached = usage.cache_read_input_tokens
        print(f"prompt_tokens {usage.input_tokens + cached}, cached_tokens {cached}")
        assert cached >= earlier
        earlier = usage.input_tokens + cached


def test_the_doctors_probes_for_agents(engine_url):
    code, report = tokenmend(
        "doctor", engine_url, "--compare", "--only", "agents", "--max-tokens", "64", "--json"
    )
    for side in (report["bare"], report):
        print(*(f"{each['name']} {each['verdict']}: {each['evidence']}" for each in side["probes"]), sep="\n")
    assert (code, "reversed_results" in named(report["bare"], "fail")) == (0, True)
    assert named(report, "pass") == {"messages_loop", "responses_loop", "reversed_results", "prefix_cache"}


def test_the_inspectors_prefix_verdict_agrees_with_the_engines_cache(tmp_path, engine_url):
    rules, status = " ".join(f"Rule {number}: be brief." for number in range(60)), ("git status", "clean")
    tools = [wire.tool("sh"), wire.tool("read")]
    turns = {
        "a1": turn("Fix A.", system=f"A. {rules}"),
        "a2": turn("Fix A.", status, system=f"A. {rules}"),
        "b1": turn("Fix B.", system=f"B. {rules}"),
        "b2": turn("Fix B.", status, system=f"B. {rules}"),
        "late1": turn("Fix C.", system=f"C. {rules} It is 14:05."),
        "late2": turn("Fix C.", status, system=f"C. {rules} It is 14:06."),
        "early1": turn("Fix D.", system=f"It is 14:05. {rules}"),
        "early2": turn("Fix D.", status, system=f"It is 14:06. {rules}"),
        "order1": turn("Fix E.", system="E.", tools=tools),
        "order2": turn("Fix E.", status, system="E.", tools=tools[::-1]),
    }
    with serving(tmp_path / "log", "--upstream", engine_url, "--debug-port", "0") as served:
        eventually(lambda: status_of(f"{served.url}/health") == 200)
        for name, body in turns.items():
            fetch(f"{served.url}/v1/chat/completions", {**body, "request_id": name, "max_tokens": 1})
        (url,) = (line["url"] for line in served.records() if line["event"] == "inspector_listening")
        eventually(lambda: len(json.loads(fetch(f"{url}/api/requests"))) == len(turns))
        details = [
            json.loads(fetch(f"{url}/api/requests/{number}")) for number in range(2, len(turns) + 1, 2)
        ]
    for detail in details:
        name, previous, cached = detail["request_id"], detail["previous_turn"], detail["cached_tokens"] or 0
        print(name, len(previous["breaks"]), previous["share_kept"], cached, previous["prompt_tokens"])
        assert previous["request_id"] == f"{name[:-1]}1"
        assert bool(previous["breaks"]) == (cached < previous["prompt_tokens"] - 1)
        if name != "order2":  # the share is of the messages, and granite prints its tools behind them
            assert abs(previous["share_kept"] - cached / previous["prompt_tokens"]) < 0.3
