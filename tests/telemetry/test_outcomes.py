import json

import pytest

from proxy.request.record import Record
from proxy.telemetry.metrics import series
from proxy.telemetry.metrics.board import Board
from proxy.telemetry.outcomes import client_kind, outcome_of
from tests.capture import traffic
from tests.formats.writers import FORMATS
from tests.support import wire
from tests.support.metrics import scrape
from tests.support.offline import new_reply


def tides(days):
    return wire.kimi_call("tide_table", f'{{"days": {days}}}')


def requests_in(logs):
    return [line for line in logs if line["event"] == "request"]


@pytest.mark.parametrize(("profile", "layout", "write", "stop"), FORMATS, ids=[each[0] for each in FORMATS])
def test_a_healthy_call_turn_is_no_rescue(profile, layout, write, stop):
    reply, record = new_reply({**wire.ASK, "tools": traffic.TOOLS}, profile)
    text = layout.format("Hm.", "Soon.", write([["tide_table", {"port": "372", "days": 2}]]))
    reply.whole(json.dumps(wire.completion(text)).encode())
    assert outcome_of(record) == "parsed", record.repairs


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", traffic.PATHS)
async def test_each_request_has_one_outcome(start_proxy, engine, logs, api, stream):
    proxy = await start_proxy(profile="kimi-k2")
    scripts = [
        ("untouched", "Noon."),
        ("parsed", tides(2)),
        ("rescued", tides('"2"')),
        ("rescued", tides("2 3"), tides(2)),
        ("wrong", tides('"two"')),
        ("wrong", tides("2 3")),
        ("wrong", ""),
    ]
    for _, *texts in scripts:
        traffic.answers(engine, *texts)
        await traffic.ask(proxy, api, "a", traffic.session(api, 0, stream=stream))
    traffic.refuses(engine, 500, "It fell over.")
    await traffic.ask(proxy, api, "a", traffic.session(api, 0, stream=stream))
    await proxy.get("/v1/models")

    samples, expected = await scrape(proxy), [*(outcome for outcome, *_ in scripts), "failed"]
    assert [line.get("outcome") for line in requests_in(logs)] == [*expected, None]
    assert [samples.total("outcomes_total", model="m", outcome=name) for name in expected] == [
        *map(expected.count, expected)
    ]
    assert samples.total("endings_total") == len(expected)
    doubts = sum(sum(line.get("doubts", {}).values()) for line in requests_in(logs))
    assert samples.total("doubtful_calls_total") == doubts >= 2


async def test_models_are_told_apart_and_only_by_listed_names(start_proxy, engine, logs):
    engine.routes["/v1/models"] = {"data": [{"id": "stable"}, {"id": 'can\t"ary\n'}]}
    proxy = await start_proxy()
    usage = {"prompt_tokens": 100, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 64}}
    traffic.answers(engine, "Noon", finish="length", usage=usage)
    await proxy.chat({"User-Agent": "claude-cli/2.1.0 (external, cli)"}, model='can\t"ary\n')
    traffic.answers(engine, "Noon.", finish="unheard_of")
    await proxy.chat({"User-Agent": "secret"}, model="secret")

    samples, (first, second) = await scrape(proxy), requests_in(logs)
    assert (first["model"], first["client"], first["cached_tokens"]) == ('can\t"ary\n', "claude-code", 64)
    assert [
        samples.total("endings_total", model=name, reason="length") for name in ("stable", 'can "ary ')
    ] == [0, 1]
    assert samples.total("model_tokens_total", model='can "ary ', kind="cached") == 64
    assert samples.total("endings_total", model="stable", reason="other") == 1
    assert "secret" not in samples.text + str(second)


def test_many_models_leave_room_for_the_other_series():
    board = Board()
    sheet = board.sheet(0)
    for number in range(1000):
        series.count_request(sheet, Record("chat", "/", "id", model=f"{number:0200}", outcome="untouched"))
    series.count_request(sheet, Record("chat", "/", "id", status=502, outcome="failed"))
    totals = board.totals()
    assert sum(count for key, count in totals.items() if key[0] == "outcomes") == 1001
    assert totals["requests", "chat", "502"] == 1


@pytest.mark.parametrize(
    ("user_agent", "kind"),
    [
        ("codex_exec/0.177.0 (Debian 12; x86_64)", "codex"),
        ("opencode/1.2.0 ai-sdk/provider-utils/4.0.0 runtime/bun", "opencode"),
        ("Agents/Python 0.9.0", "openai-agents"),
        ("AsyncOpenAI/Python 2.8.0", "openai-sdk"),
        ("Anthropic/JS 0.70.0", "anthropic-sdk"),
        ("", "other"),
    ],
)
def test_a_clients_kind(user_agent, kind):
    assert client_kind(user_agent) == kind
