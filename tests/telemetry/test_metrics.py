import socket
from pathlib import Path

import pytest

from proxy.telemetry.metrics import series
from proxy.telemetry.metrics.board import Board
from tests.support import sockets, wire
from tests.support.metrics import scrape

ENGINE_SERIES = b'# TYPE sglang:num_running_reqs gauge\nsglang:num_running_reqs{model_name="m"} 3.0\n'


def serves(body):
    async def answer(asked):
        asked.reply(body, content_type="text/plain")

    return answer


async def test_a_repaired_stream_is_counted(engine, start_proxy):
    engine.says("hm", "</think>", "a", "b", "c")
    proxy = await start_proxy(profile="kimi-k2.5")
    await proxy.chat(stream=True, stream_options={"include_usage": True}, request_id="r")
    samples = await scrape(proxy)
    assert samples.total("requests_total", api="chat", status="200") == 1
    assert samples.total("output_events_total") == 5
    assert [samples.total("tokens_total", kind=kind) for kind in ("prompt", "completion")] == [11, 7]
    assert samples.total("repairs_total", fixer="reasoning") >= 1
    assert samples.total("rewrites_total", rewrite="request_id") == 1
    for name in ("time_to_first_token_seconds", "request_duration_seconds"):
        assert samples.total(f"{name}_count") == samples.total(f"{name}_bucket", le="+Inf") == 1
        assert samples.total(f"{name}_sum") > 0
    assert (samples.total("requests_in_flight"), samples.total("engine_up")) == (0, 1)


async def test_running_requests_and_loop_lag_show(engine, start_proxy):
    engine.on_chat(lambda asked: asked.hung_up())
    proxy = await start_proxy(keep_alive_secs=0.02)
    async with proxy.post(json={**wire.ASK, "stream": True}):
        samples = await scrape(proxy)
    assert samples.total("requests_in_flight") == 1
    assert samples.total("event_loop_lag_seconds_count") > 0


async def test_engine_errors_are_counted_by_kind(engine, proxy):
    for status in (400, 500):

        @engine.on_chat
        async def refuse(asked, status=status):
            asked.reply({"error": "no"}, status)

        await proxy.chat()
    engine.streams([wire.chunk({"content": "a"})])
    await proxy.chat(stream=True)
    await engine.stop()
    await proxy.chat()
    samples = await scrape(proxy)
    kinds = ("refused", "failed", "broken_reply", "unreachable")
    assert [samples.total("engine_errors_total", kind=kind) for kind in kinds] == [1, 1, 1, 1]
    assert samples.total("engine_up") == 0


async def test_no_label_holds_a_clients_text(engine, proxy):
    await proxy.get("/v1/secret")
    await proxy.chat(model="secret", request_id="secret", secret=1, tools=[wire.tool("secret")])
    assert "secret" not in (await scrape(proxy)).text


@pytest.mark.parametrize(
    ("body", "appended"),
    [(ENGINE_SERIES, 1), (ENGINE_SERIES + b"# EOF", 1), (b'[{"iter": 1}]', 0), (b"Not enabled", 0)],
)
async def test_the_engines_series_are_appended_when_it_has_some(engine, proxy, body, appended):
    engine.routes["/metrics"] = serves(body)
    await proxy.chat()
    samples = await scrape(proxy)
    assert [s.value for s in samples.all if not s.name.startswith("tokenmend_")] == [3] * appended
    assert "EOF" not in samples.text


async def test_tensorrt_llms_json_metrics_are_never_read(engine, start_proxy):
    engine.routes["/prometheus/metrics"] = serves(b"trtllm_requests_total 2.0\n")
    proxy = await start_proxy(engine="trtllm")
    await proxy.chat()
    assert "trtllm_requests_total 2.0" in (await scrape(proxy)).text
    assert "/metrics" not in [asked.path for asked in engine.asked]


async def test_the_metrics_port_serves_nothing_else(start_proxy):
    address = f"127.0.0.1:{sockets.free_port()}"
    proxy = await start_proxy(metrics_listen=address)
    statuses = [
        (await proxy.http.get(f"http://{address}{path}")).status for path in ("/metrics", "/v1/models")
    ]
    assert statuses == [200, 404]


async def test_a_metrics_port_in_use_is_a_warning(start_proxy, logs):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        proxy = await start_proxy(metrics_listen=f"127.0.0.1:{taken.getsockname()[1]}")
    assert (await proxy.chat()).status == 200
    assert [line["log_level"] for line in logs if line["event"] == "metrics_port_unavailable"] == ["warning"]


async def test_every_series_is_in_the_manual(proxy):
    lines = (await scrape(proxy)).text.splitlines()
    names = [line.split()[2] for line in lines if line.startswith("# TYPE")]
    page = (Path(__file__).parents[2] / "docs" / "operate.md").read_text()
    assert len(names) > 10
    assert [name for name in names if f"`{name}`" not in page] == []


def test_sheets_add_up_and_a_replacement_counts_on():
    board = Board(2)
    board.sheet(0).add(("a", "x"))
    board.sheet(1).add(("b",), 5)
    board.sheet(1).add(("a", "x"), 2)
    board.sheet(0).add(("a", "x"))
    assert board.totals() == {("a", "x"): 4, ("b",): 5}


def test_a_full_sheet_costs_only_the_new_series():
    board = Board(2)
    sheet = board.sheet(0)
    for number in range(5000):
        sheet.add((str(number),))
    assert set(board.totals().values()) == {1}
    assert board.in_flight() == 0


def test_a_value_on_a_bound_is_in_that_bucket():
    board = Board()
    series.LOOP_LAG.observe(board.sheet(0), series.LOOP_LAG.bounds[1])
    assert (series.LOOP_LAG.name, "1") in board.totals()
