import json

import pytest

from proxy.tools.doctor.checkup import GROUP_OF
from tests.command import ROOT
from tests.support import wire
from tests.tools.simulated import Simulated

KEY = "sk-doctor-0123456789"
LOOPS = {"messages_loop", "responses_loop"}  # the simulated engine has only Chat
FAILURES = {
    "leaks": {"leaked_tokens"},
    "runs_on": {"stops_at_eos"},
    "ignores_limit": {"token_limit"},
    "ignores_stop": {"stop_string"},
    "no_usage": {"usage"},
    "one_choice": {"several_choices"},
    "no_developer": {"system_messages"},
    "own_id": {"request_id"},
    "flat_errors": {"error_shape"},
    "no_done": {"stream_shape"},
    "pads_stream": {"streamed_text"},
    "cuts_bytes": {"streamed_unicode"},
    "misfiles": {"thinking_off"},
    "misfiles weak": {"plain_answer", "thinking_off", "json_mode", "json_schema", "json_schema_streamed"}
    | {"regex", "regex_format"},
    "ignores_thinking": {"thinking_object"},
    "stops": {"call_finish_reason"},
    "repeats_name": {"call_deltas", "streamed_call"},
    "one_id": {"parallel_calls", "second_call"},
    "always_parallel": {"parallel_calls_off"},
    "untyped": {"argument_types"},
    "blank_arguments": {"no_arguments"},
    "ignores_choice": {"named_call", "tool_choice_none"},
    "ignores_choice weak": {"required_call", "named_call", "strict_call"},
    "parses_history": {"broken_history"},
    "fences": {"json_mode", "json_schema", "json_schema_streamed"},
    "pairs_by_position": {"reversed_results"},
    "other_field": {"returned_reasoning"},
    "forgets": {"dropped_reasoning"},
    "reminder_ends_turn": {"prefix_cache"},
    "own_regex": {"regex_format"},
    "no_grammar": {
        "strict_call",
        "json_mode",
        "json_schema",
        "json_schema_streamed",
        "regex",
        "regex_format",
    },
}


def named(report, verdict):
    return {probe["name"] for probe in report["probes"] if probe["verdict"] == verdict}


@pytest.fixture
def doctor(tokenmend, engine):
    async def run(faults, *flags):
        Simulated(engine, *faults.split())
        ran = await tokenmend("doctor", f"{engine.url}/v1", "--json", *flags)
        report = json.loads(ran.out)
        assert (ran.code, report["ok"]) == ((1, False) if named(report, "fail") else (0, True))
        return report

    return run


async def test_a_good_server_passes_every_probe(doctor):
    report = await doctor("")
    assert (named(report, "pass"), named(report, "skip")) == (set(GROUP_OF) - LOOPS, LOOPS)


def messages_route(fault):
    async def answer(asked):
        body = asked.json
        is_continued = body.get("thread", {}).get("type") == "continue"
        if is_continued and fault != "ignores_thread":
            code = None if fault == "plain_refusal" else "thread_unsupported_request"
            return asked.reply(
                {"type": "error", "error": {"message": "No.", "details": {"error_code": code}}}, 400
            )
        content = [{"type": "thinking", "thinking": "Hm."}] * (fault != "hides_reasoning")
        if is_continued or len(body["messages"]) > 1:
            content.append({"type": "text", "text": "What?" if is_continued else "17 degrees."})
        else:
            content.append({"type": "tool_use", "id": "a", "name": "get_weather", "input": {"city": "Paris"}})
        calls = content[-1]["type"] == "tool_use" and fault != "ends_turn"
        return asked.reply(
            {"id": "msg_1", "content": content, "stop_reason": "tool_use" if calls else "end_turn"}
        )

    return answer


@pytest.mark.parametrize(
    ("fault", "evidence"),
    [
        (None, "a call, then"),
        ("plain_refusal", "`thread: continue`, gets HTTP 400"),
        ("ignores_thread", "does not see the thread"),
        ("hides_reasoning", "leaves that out"),
        ("ends_turn", "ends as end_turn"),
    ],
)
async def test_what_stops_a_runner_on_messages_is_found(doctor, engine, fault, evidence):
    engine.routes["/v1/messages"] = messages_route(fault)
    (result,) = (await doctor("", "--only", "messages_loop"))["probes"]
    assert (result["verdict"], evidence in result["evidence"]) == ("fail" if fault else "pass", True), result


async def test_references_that_responses_refuses_are_found(doctor, engine):
    call = {"type": "function_call", "id": "fc_1", "call_id": "a", "name": "get_weather", "arguments": "{}"}
    said = {"type": "message", "content": [{"text": "17 degrees."}]}

    async def answer(asked):
        if b"item_reference" in asked.body:
            return asked.reply({"error": {"message": "Unknown item."}}, 400)
        return asked.reply({"status": "completed", "output": [said if b'_output"' in asked.body else call]})

    engine.routes["/v1/responses"] = answer
    (result,) = (await doctor("weak", "--only", "responses_loop"))["probes"]
    assert (result["verdict"], "`item_reference` gets HTTP 400" in result["evidence"]) == ("fail", True)


async def test_what_was_not_tested_for_agents_is_said(tokenmend, engine):
    Simulated(engine)
    ran = await tokenmend("doctor", engine.url, "--only", "agents")
    assert "not put to the test: messages_loop, responses_loop." in " ".join(ran.out.split())


@pytest.mark.parametrize("faults", FAILURES)
async def test_a_fault_fails_its_probes_and_no_other(doctor, faults):
    report = await doctor(faults)
    assert named(report, "fail") == FAILURES[faults]
    assert all(probe["fix"] and probe["evidence"] for probe in report["probes"] if probe["verdict"] == "fail")


@pytest.mark.parametrize(
    ("faults", "probe", "verdict", "evidence"),
    [
        ("weak", "single_call", "weak", "made no call"),
        ("weak no_tool_template", "single_call", "weak", "leaves tools out"),
        ("forgetful", "argument_types", "weak", "no usable room"),
        ("no_past_reasoning", "returned_reasoning", "weak", "leaves past reasoning out"),
        ("no_cache_report", "prefix_cache", "skip", "no cached tokens"),
        ("unsteady", "streamed_text", "skip", "different output each time"),
    ],
)
async def test_the_model_is_not_held_against_the_server(doctor, faults, probe, verdict, evidence):
    report = await doctor(faults)
    (result,) = (each for each in report["probes"] if each["name"] == probe)
    assert (report["ok"], result["verdict"]) == (True, verdict)
    assert evidence in result["evidence"]


async def test_compare_shows_what_the_proxy_repairs(doctor):
    faults = "raw leaks untyped own_id own_regex flat_errors no_done no_developer parses_history fences"
    flags = ("--engine", "sglang", "--profile", "kimi-k2.5", "--engine-parsers", "off")
    report = await doctor(faults, "--compare", *flags)
    assert named(report["bare"], "fail") >= {"single_call", "thinking_on", "thinking_streamed", "request_id"}
    assert named(report, "pass") == set(GROUP_OF)


async def test_compare_shows_that_results_are_put_in_order(doctor):
    flags = ("--engine", "sglang", "--profile", "qwen3", "--only", "reversed_results")
    report = await doctor("pairs_by_position", "--compare", *flags)
    assert named(report["bare"], "fail") == named(report, "pass") == {"reversed_results"}


async def test_the_table(tokenmend, engine):
    Simulated(engine, "raw", "no_usage")
    only = ("--only", "usage,thinking", "--skip", "thinking_object")
    ran = await tokenmend("doctor", engine.url, "--compare", "--profile", "kimi-k2.5", *only)
    rows = [line.split()[:3] for line in ran.out.splitlines()]
    assert ["thinking_on", "fail", "pass"] in rows
    assert ["usage", "fail", "fail"] in rows
    assert "Fix: No tokenmend setting" in ran.out
    assert max(map(len, ran.out.splitlines())) <= 100
    assert (ran.code, ran.err.count("\n"), "proxied [4/4]" in ran.err) == (1, 8, True)


@pytest.mark.parametrize("flags", [(), ("--json",), ("--compare",)])
async def test_the_key_is_sent_and_never_shown(tokenmend, engine, monkeypatch, flags):
    monkeypatch.setenv("MY_KEY", KEY)
    engine.says("\x1b[2J", *[KEY[:9], KEY[9:], " "] * 40)
    ran = await tokenmend("doctor", engine.url, "--api-key-env", "MY_KEY", *flags)
    assert {asked.headers["authorization"] for asked in engine.generations} == {f"Bearer {KEY}"}
    assert "<hidden>" in ran.out
    assert KEY[:6] not in ran.out + ran.err
    assert "\x1b" not in ran.out


@pytest.mark.parametrize(
    ("status", "said"), [(401, "refuses the key"), (404, "Bad <hidden>"), (307, "HTTP 307")]
)
async def test_an_unusable_endpoint_is_one_line(tokenmend, engine, monkeypatch, status, said):
    monkeypatch.setenv("TOKENMEND_API_KEY", f"{KEY},another")

    @engine.on_chat
    async def refuse(asked):
        asked.reply({"error": {"message": f"Bad {KEY}"}}, status, location=f"{engine.url}/elsewhere")

    ran = await tokenmend("doctor", engine.url)
    assert (ran.code, ran.out, ran.err.count("\n"), said in ran.err) == (2, "", 1, True)
    assert "/elsewhere" not in [asked.path for asked in engine.asked]


@pytest.mark.parametrize(
    "junk",
    [
        b"<html>",
        b"data: [DONE]\n\n",
        b'{"choices": [{"message": {"content": 5, "tool_calls": [{"function": 1}, 2]}}], "usage": []}',
        b'data: {"choices": [{"delta": {"content": "\\ud800", "tool_calls": [{"index": "0"}]}}], "id": {}}',
        None,
    ],
)
async def test_a_server_that_turns_bad_gets_verdicts(tokenmend, engine, junk):
    @engine.on_chat
    async def answer(asked):
        if len(engine.generations) == 1:
            asked.reply(wire.completion("Hi."))
        elif junk:
            asked.reply(junk)
        else:
            asked.begin()
            asked.writer.close()

    ran = await tokenmend("doctor", engine.url)
    assert (ran.code, "The server has faults." in ran.out) == (1, True)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (("--api-key-env", KEY), "no such variable"),
        (("--profile", "kimi-k2"), "--profile needs --compare"),
        (("--only", "single_cal"), "single_call"),
        (("--concurrency", "0"), "above 0"),
        ((), "no connection"),
    ],
)
async def test_mistakes_are_named(tokenmend, engine, flags, said):
    await engine.stop()
    ran = await tokenmend("doctor", engine.url, *flags)
    assert (ran.code, said in ran.err, KEY in ran.err) == (2, True, False)


def test_the_manual_names_every_probe():
    manual = (ROOT / "docs/debug.md").read_text()
    assert [name for name in GROUP_OF if f"`{name}`" not in manual] == []
