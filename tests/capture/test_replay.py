import asyncio
import json
import subprocess
from pathlib import Path

import pytest

from proxy.capture import cases, entries
from proxy.capture.replay import Given, from_entry
from proxy.catalog.dialects import trtllm_release
from proxy.catalog.profiles import FAMILIES
from proxy.catalog.target import Target
from tests.capture import traffic
from tests.command import ROOT, TOKENMEND
from tests.fixers import test_cases
from tests.fixers.harness import CASES
from tests.support import wire

SAMPLE = Path(__file__).with_name("capture-v1.jsonl")  # never rewrite it: it stands for users' old files
EARLY = SAMPLE.with_name("capture-v1-early.jsonl")  # likewise; its settings lack `recover` and others
KIMI = ("--profile", "kimi-k2.5")
TEXT = f"Two\nlines, 潮汐.</think>Soon.{wire.kimi_call('tide_table', json.dumps({'port': 372}))}"
STREAM = b"".join(wire.stream(*TEXT))
INPUTS = {
    "text": TEXT.encode() + b"\n",
    "stream": STREAM,
    "stream with headers": b"HTTP/1.1 200 OK\ncontent-type: text/event-stream\n\n: hello\n\n" + STREAM,
    "pasted stream": b"$ curl -N localhost:8000\n" + STREAM.replace(b"\n\n", b"\n  "),
    "fenced reply": b"```json\n%b\n```\n" % json.dumps(wire.completion(TEXT), sort_keys=True).encode(),
    "whole reply": json.dumps(wire.completion(TEXT), indent=2).encode(),
}
SAVED_AS = {
    "is": lambda data: data,
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "BOM": lambda data: b"\xef\xbb\xbf" + data,
    "UTF-16": lambda data: data.decode().replace("\n", "\r\n").encode("utf-16"),
    "no last newline": lambda data: data.rstrip(),
}


@pytest.fixture
def replay(tokenmend):
    async def run(data, *flags):
        ran = await tokenmend("replay", "-", "--json", *flags, stdin=data)
        assert ran.code == 0, ran.err
        return [json.loads(line) for line in ran.out.split("\n")[:-1]], ran.err

    return run


def repaired(report):
    return report["choices"][0]["repaired"]


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("kind", INPUTS)
async def test_every_kind_of_file_gives_the_same_answer(replay, kind, saved_as):
    (report,), _ = await replay(SAVED_AS[saved_as](INPUTS[kind]), *KIMI)
    call = {"id": "functions.tide_table:0", "name": "tide_table", "arguments": '{"port": 372}'}
    expected = {"reasoning": "Two\nlines, 潮汐.", "content": "Soon.", "calls": [call], "finish": "tool_calls"}
    assert repaired(report) == expected


@pytest.mark.parametrize("saved_as", SAVED_AS)
async def test_a_version_1_capture_opens(replay, saved_as):
    reports, notes = await replay(SAVED_AS[saved_as](SAMPLE.read_bytes()))
    assert [(report["id"], report["differs_from_capture"]) for report in reports] == [
        (name, False) for name in ("chat-51d0", "extract-07be", "chat-88a1", "agent-7f3a-turn-2")
    ]
    call = {"id": "functions.tide_table:1", "name": "tide_table", "arguments": '{"port": "372", "days": 2}'}
    assert repaired(reports[-1])["calls"] == [call]
    assert notes == "note: request agent-3c44-turn-9 is left out: the engine sent no output\n"


async def test_a_cut_line_costs_only_itself(replay):
    first, second, *_, last = SAMPLE.read_bytes().splitlines()
    reports, notes = await replay(b"\n".join([first[40:], second, last[:-90], first, last[:7]]))
    assert [report["id"] for report in reports] == ["extract-07be", "chat-51d0"]
    assert [line.split()[2] for line in notes.splitlines()] == ["1", "3", "5"]

    (report,), notes = await replay(STREAM[: STREAM.index("汐".encode()) + 1], *KIMI)
    assert repaired(report) == {"reasoning": "Two\nlines, 潮", "content": "", "calls": [], "finish": ""}
    assert "is cut" in notes


async def test_a_capture_that_jq_printed(replay):
    entries = [json.loads(line) for line in SAMPLE.read_bytes().splitlines()]
    expected, _ = await replay(SAMPLE.read_bytes())
    for text in (
        json.dumps(entries, indent=2),
        "\n".join(json.dumps(e, indent=2, sort_keys=True) for e in entries),
    ):
        assert (await replay(text.encode()))[0] == expected


async def test_flags_win_over_the_capture(replay):
    (report,), _ = await replay(SAMPLE.read_bytes(), "--id", "7f3a", "--disable-fixer", "coercion")
    assert repaired(report)["calls"][0]["arguments"] == '{"port": 372, "days": "2"}'
    assert report["differs_from_capture"]


async def test_what_the_reply_does_not_say_can_be_given(replay, tmp_path):
    (request := tmp_path / "request.json").write_text(
        json.dumps({"model": "Kimi-K2.5", "tools": traffic.TOOLS})
    )
    (report,), notes = await replay(STREAM, "--request", request)
    assert (repaired(report)["calls"][0]["arguments"], notes) == ('{"port": "372"}', "")
    (report,), _ = await replay(b"Noon", *KIMI, "--thinking", "off", "--finish-reason", "length")
    assert repaired(report) == {"reasoning": "", "content": "Noon", "calls": [], "finish": "length"}
    assert "set --profile" in (await replay(STREAM))[1]


@pytest.mark.parametrize("text", ['{"choices": ["tea"], "pick": 1} Enjoy!', "data: 5 rows", "[1, 2]", ": )"])
async def test_model_text_that_resembles_another_kind(replay, text):
    (report,), _ = await replay(text.encode())
    assert repaired(report)["content"] == text


async def test_a_call_in_bare_json_needs_no_request(replay):
    (report,), _ = await replay(b'{"name": "tides", "parameters": {}}', "--profile", "llama3")
    assert [call["name"] for call in repaired(report)["calls"]] == ["tides"]


@pytest.mark.parametrize(("flags", "shown"), [((), rb"\u6f6e"), (("--json",), "潮".encode())])
def test_an_ascii_locale(flags, shown):
    argv, env = [*TOKENMEND, "replay", "-", *flags], {"PYTHONIOENCODING": "ascii"}
    assert shown in subprocess.run(argv, input=STREAM, env=env, cwd=ROOT, capture_output=True).stdout


@pytest.mark.parametrize(
    "path",
    sorted(ROOT.glob("tests/captures/*/chat*.response.http")),
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
async def test_a_real_engines_reply_saved_with_its_headers(replay, path):
    (report,), _ = await replay(path.read_bytes(), "--profile", "generic")
    assert (report["repairs"], repaired(report)) == ({}, report["choices"][0]["raw"])
    assert repaired(report)["content"] and repaired(report)["finish"]


async def test_the_table_is_safe_for_a_terminal(tokenmend):
    ran = await tokenmend("replay", "-", *KIMI, stdin=b"".join(wire.stream("Hm.</think>\x1b[2JNoon.[EOS]")))
    assert "Repairs: reasoning.split, leaks.trailing_token" in ran.out
    assert ["content", r"Hm.</think>\x1b[2JNoon.[EOS]", "|", r"\x1b[2JNoon."] in map(
        str.split, ran.out.split("\n")
    )


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"\n", "empty"),
        (b"ok\ncaf\xe9 noir", "line 2 is not UTF-8"),
        (b'{"tokenmend_capture": 2}', "version is 2"),
        (b'{"tokenmend_capture": 1, "api": "chat"}', "lacks a key"),
        (b'{"tokenmend_capture": 1, "api', "no whole line"),
        (b'event: ping\ndata: {"type": "ping"}\n\n', "no whole Chat Completions chunk"),
        (json.dumps(wire.completion("Noon.")).encode()[:-9], "cut or broken"),
        (b'{"error": {"message": "No such model."}}', "No such model."),
    ],
)
async def test_a_file_that_cannot_be_replayed_says_why(tokenmend, data, said):
    ran = await tokenmend("replay", "-", stdin=data)
    assert (ran.code, ran.out, said in ran.err) == (2, "", True), ran.err


async def test_written_cases_pass_and_hold_no_prompt(replay, tmp_path):
    (path := tmp_path / "cases.jsonl").write_text('{"id": "earlier"}')
    await replay(SAMPLE.read_bytes(), "--write-case", path)
    earlier, *written = map(json.loads, path.read_bytes().splitlines())
    assert (earlier, len(written)) == ({"id": "earlier"}, 4)
    assert written[-1]["expect"]["tool_calls"] == [
        {"name": "tide_table", "arguments": {"port": "372", "days": 2}}
    ]
    assert "Which port?" not in path.read_text()
    for case in written:
        await asyncio.to_thread(test_cases.test_case_at_any_cut, case)  # it runs a loop of its own


async def test_a_case_of_a_learned_profile_comes_with_a_warning(replay, tmp_path):
    entry = json.loads(SAMPLE.read_bytes().splitlines()[0])
    entry["target"]["learned"] = {"extends": "kimi-k2.5", "leaks": ["<|over|>"]}
    _, notes = await replay(json.dumps(entry).encode(), "--write-case", tmp_path / "cases.jsonl")
    assert "cannot state what was learned from the chat template" in notes


def test_any_case_can_be_written_again():
    for case in (case for case in CASES if "expect" in case):
        written = cases.case_of(case["id"], cases.rerun_of(case, Given({})), 0)
        test_cases.test_case_at_any_cut(written)
        answer = cases.rerun_of(case, Given({})).run(holds_calls=False).answers[0]
        assert cases.is_met(case, answer), case["id"]
        assert written["expect"].get("content", "") == case["expect"].get("content", "")


# As a gate


@pytest.fixture
def check(tokenmend):
    async def run(path, *flags):
        ran = await tokenmend("replay", path, "--check", "--json", *flags)
        reports = {report["id"]: report for report in map(json.loads, ran.out.split("\n")[:-1])}
        different = [name for name, report in reports.items() if report["differs_from_capture"]]
        assert ran.code == bool(different), ran.err
        assert ran.err.endswith(" 0 not compared.\n"), ran.err
        return different, reports

    return run


@pytest.fixture
def captured(start_proxy, engine, tmp_path):
    """Takes what the attempts of each request write, and gives the capture's path."""

    async def capture(api, scripts, fields, **settings):
        path = tmp_path / "capture.jsonl"
        proxy = await start_proxy(capture_file=path, profile="kimi-k2.5", **settings)
        for name, texts in scripts.items():
            traffic.answers(engine, *texts)
            await traffic.ask(proxy, api, name, traffic.session(api, 1, **fields))
        await traffic.until(lambda: path.read_bytes().count(b"\n") == len(scripts))
        return path

    return capture


def tides(days):
    return wire.kimi_call("tide_table", f'{{"days": {days}}}', 1)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", traffic.PATHS)
async def test_check_compares_what_the_client_got_on_every_api(captured, check, api, stream):
    scripts = {
        "plain": ["Hm.</think>Noon."],
        "coerced": ["Hm.</think>" + tides('"2"')],
        "empty": ["Hm.</think>", "Noon."],
        "doubt": ["Hm.</think>" + tides("2 3"), tides(2)],
        "unmended": ["Hm.</think>" + tides("2 3"), tides("2 3")],
        "loop": ["I should check the tides again. " * 400, "Noon."],
    }
    path = await captured(api, scripts, {"stream": stream})
    different, reports = await check(path)
    assert (different, repaired(reports["empty"])["content"]) == ([], "Noon.")
    assert [json.loads(call["arguments"]) for call in repaired(reports["doubt"])["calls"]] == [{"days": 2}]
    assert (await check(path, "--disable-fixer", "coercion"))[0] == ["coerced"]
    assert (await check(path, "--recover", "empty_turn"))[0][0] == "doubt"


async def test_a_second_try_that_the_capture_lacks_is_a_difference(captured, check):
    path = await captured("chat", {"empty": ["Hm.</think>"]}, {}, recover=())
    assert (await check(path))[0] == []
    different, reports = await check(path, "--recover", "empty_turn")
    assert (different, reports["empty"]["would_ask_again"]) == (["empty"], "empty_turn")


async def test_a_request_that_is_now_refused_is_a_difference(captured, check):
    path = await captured("chat", {"a": ["Hm.</think>Noon."]}, {})
    entry = json.loads(path.read_text())
    entry["request"]["text"] = json.dumps({**wire.ASK, "n": 0})
    path.write_text(json.dumps(entry))
    different, reports = await check(path)
    assert (different, "`n`" in reports["a"]["error"]) == (["a"], True)


async def test_refusals_completions_and_broken_streams_replay(start_proxy, engine, check, tmp_path):
    proxy = await start_proxy(capture_file=(path := tmp_path / "c"), profile="kimi-k2.5")

    @engine.on_chat
    async def refuse_once(asked):
        asked.reply({"error": {"message": "Failed to compile the grammar."}}, 400)
        engine.says("Hm.</think>" + tides(2))

    await proxy.chat(
        tools=[{"type": "function", "function": {**traffic.TOOLS[0]["function"], "strict": True}}]
    )
    engine.streams([wire.chunk({"content": "Hm.</think>High"})])
    for api in traffic.PATHS:
        await traffic.ask(proxy, api, api, traffic.session(api, 0, stream=True))
    engine.routes["/v1/completions"] = {"choices": [{"index": 0, "text": "b", "finish_reason": "stop"}]}
    await proxy.post("/v1/completions", json={"model": "m", "prompt": "a"})
    await traffic.until(lambda: path.read_bytes().count(b"\n") == 5)
    different, reports = await check(path)
    assert (different, [bool(each["error"]) for each in reports.values()]) == (
        [],
        [False, *[True] * 3, False],
    )


async def test_what_the_store_restored_replays_without_it(start_proxy, engine, check, tmp_path):
    proxy = await start_proxy(capture_file=(path := tmp_path / "c"), profile="kimi-k2.5")
    engine.says("Hm.</think>" + wire.kimi_call("tide_table", "{}"))
    body = traffic.session("responses", 0, api_key="secret")
    first = json.loads((await traffic.ask(proxy, "responses", "first", body)).data)
    call = first["output"][-1]
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "Noon."}
    for name, fields in {
        "previous": {"previous_response_id": first["id"], "input": [result]},
        "referring": {"input": [*body["input"], {"type": "item_reference", "id": call["id"]}, result]},
    }.items():
        assert (await traffic.ask(proxy, "responses", name, body | fields)).status == 200
    await traffic.until(lambda: path.read_bytes().count(b"\n") == 3)
    assert ((await check(path))[0], b"secret" in path.read_bytes()) == ([], False)


@pytest.mark.parametrize("release", [(1, 2), (1, 4)])
async def test_a_releases_dialect_comes_back_whole(captured, release):
    entry = json.loads((await captured("chat", {"a": ["Hm.</think>Noon."]}, {})).read_text())
    dialect = trtllm_release(release, "{{ tools }}")
    entry["target"] = json.loads(json.dumps(entries._target(Target(dialect, FAMILIES["kimi-k2.5"]))))
    assert from_entry(entry, Given({})).target.dialect == dialect


async def test_an_early_capture_keeps_the_defaults_of_its_time(check):
    different, reports = await check(EARLY)
    assert (different, len(reports), repaired(reports["empty-turn"])["content"]) == ([], 6, "")
    assert repaired(reports["asked-thrice"])["calls"][0]["arguments"] == '{"days": 2}'
    assert (await check(EARLY, "--recover", "empty_turn"))[0] == ["empty-turn", "asked-thrice"]


@pytest.mark.parametrize("saved_as", SAVED_AS)
async def test_written_cases_can_be_checked(replay, check, tmp_path, saved_as):
    await replay(SAMPLE.read_bytes(), "--write-case", path := tmp_path / "cases.jsonl")
    written = path.read_bytes()
    path.write_bytes(SAVED_AS[saved_as](written))
    assert (await check(path))[0] == []
    path.write_bytes(SAVED_AS[saved_as](written.replace(b'"days":2', b'"days":2.0')))
    assert (await check(path))[0] == ["replay/agent-7f3a-turn-2"]


@pytest.mark.parametrize(
    "data", [TEXT.encode(), STREAM, SAMPLE.read_bytes().replace(b'left":false', b'left":true')]
)
async def test_a_check_with_nothing_to_compare_does_not_pass(tokenmend, data):
    ran = await tokenmend("replay", "-", "--check", *KIMI, stdin=data)
    assert (ran.code, "compare" in ran.err.splitlines()[-1]) == (2, True)
