"""Real SGLang under each family's grammar. Left alone, its small model never calls a tool."""

import contextlib
import json
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from jsonschema import Draft202012Validator

from proxy.guidance import tags
from proxy.guidance.fitting import ANY_OBJECT
from tests.command import eventually, serving, status_of
from tests.guidance.schemas import SAMPLES, record, whole
from tests.real_engines.asking import ask, both_ways

# Over gRPC that profile needs gpt-oss's own tokenizer.
HARMONY = () if os.environ.get("ENGINE_URL", "").startswith("grpc") else ("gpt-oss",)


@pytest.fixture
def start(tmp_path, engine_url):
    """Starts a sidecar, and gives a client for it and a way to wait for its requests' log lines."""
    with contextlib.ExitStack() as stack:

        def start(profile, mode="strict"):
            flags = ("--upstream", engine_url, "--profile", profile, "--guided-calls", mode)
            served = stack.enter_context(serving(tmp_path / f"{profile}-{mode}.log", *flags))
            eventually(lambda: status_of(f"{served.url}/health") == 200)

            def logged(count):
                def lines():
                    return [line for line in served.records() if line.get("finish_reasons")]

                eventually(lambda: len(lines()) == count)
                return lines()

            client = openai.OpenAI(base_url=f"{served.url}/v1", api_key="unused", max_retries=0)
            return stack.enter_context(client), logged

        yield start


def offering(name, schema, **function):
    return [{"type": "function", "function": {"name": name, "parameters": schema, **function}}]


def fits(call, schema):
    try:
        return Draft202012Validator(schema).is_valid(json.loads(call.function.arguments))
    except ValueError:
        return False


def test_each_family_writes_a_valid_call(start):
    schema = record(unit={"enum": ["kelvin"]}, n=whole(1, 9))
    options = {
        "tools": offering("convert", schema, strict=True),
        "tool_choice": "required",
        "max_tokens": 400,
    }
    options |= {"parallel_tool_calls": False, "extra_body": {"thinking": False}}
    profiles = ("kimi-k2.5", "qwen3", "deepseek-v3.1", "llama3", "mistral", *HARMONY)
    sidecars = [start(profile) for profile in profiles]
    with ThreadPoolExecutor(len(sidecars)) as pool:
        replies = list(pool.map(lambda sidecar: ask(sidecar[0], True, **options), sidecars))
    for profile, reply, (_, logged) in zip(profiles, replies, sidecars, strict=True):
        (choice,) = reply.choices
        assert choice.finish_reason == "tool_calls", (profile, choice)
        assert [fits(call, schema) for call in choice.message.tool_calls] == [True], profile
        assert not (choice.message.content or "").strip()  # the grammar allows blanks before a call
        assert [(line["guidance"], line["call_checks"]) for line in logged(1)] == [("guided", {"valid": 1})]


@pytest.mark.parametrize("profile", ["kimi-k2", "qwen3", *HARMONY])
def test_prose_is_as_it_would_be_without_the_grammar(start, profile):
    client, logged = start(profile)
    guided, free = (
        ask(client, tools=offering("timer", SAMPLES["timer"].schema, strict=strict))
        .choices[0]
        .message.content
        for strict in (True, False)
    )
    assert "Paris" in guided
    assert guided == free
    assert [line.get("guidance") for line in logged(2)] == ["guided", None]


@both_ways
def test_a_grammar_that_does_not_compile_is_taken_off(start, stream):
    client, logged = start("kimi-k2")
    reply = ask(client, stream, tools=offering("never", record(n=whole(5, 1)), strict=True))
    assert "Paris" in reply.choices[0].message.content
    assert logged(1)[0]["guidance"] == "refused"


def _call(client, name, guided):
    """Both ways the call's opening is forced. Unguided, a constraint of the caller's own does that."""
    schema = SAMPLES[name].schema
    prompt = f"Call {name} with arguments that fit this JSON Schema: {json.dumps(schema, ensure_ascii=False)}"
    call = tags.tag(
        f'<tool_call>\n{{"name": "{name}", "arguments": ', tags.json_value(ANY_OBJECT), "}\n</tool_call>"
    )
    forcing = {"response_format": {"type": "structural_tag", "format": call}}
    if guided:
        forcing = {"tool_choice": "required", "parallel_tool_calls": False}
    messages = [{"role": "user", "content": prompt}]
    reply = ask(client, messages=messages, tools=offering(name, schema), max_tokens=96, extra_body=forcing)
    (choice,) = reply.choices
    if choice.finish_reason != "tool_calls":
        return "cut"
    return "valid" if fits(choice.message.tool_calls[0], schema) else "invalid"


@pytest.mark.usefixtures("direct")  # once is enough: over HTTP
def test_the_share_of_valid_calls(start, capsys):
    counts = {}
    for mode in ("off", "always"):
        client, logged = start("qwen3-instruct", mode)
        with ThreadPoolExecutor(16) as pool:
            asked = [pool.submit(_call, client, name, mode == "always") for name in SAMPLES]
        counts[mode] = Counter(each.result() for each in asked)
        checks = sum((Counter(line.get("call_checks")) for line in logged(len(SAMPLES))), Counter())
        with capsys.disabled():
            print(f"\n--guided-calls {mode}: {dict(counts[mode])}; the proxy counted {dict(checks)}")
        # The proxy also counts a call whose arguments were whole when the token limit came.
        assert all(checks[verdict] >= counts[mode][verdict] for verdict in ("valid", "invalid"))
    assert (counts["always"]["invalid"], checks["invalid"]) == (0, 0)
    assert counts["always"]["valid"] >= 0.9 * len(SAMPLES) > counts["off"]["valid"]
