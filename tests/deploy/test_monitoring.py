"""The alerts and the dashboard, against promtool and the series that the proxy really serves."""

import json
import re

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from proxy.telemetry.metrics import series
from tests.deploy.charts import EVERYTHING, render, run

OURS = 'namespace="default",job="demo-metrics"'
RESTARTS = 'kube_pod_{}container_status_restarts_total{{container="{}",pod="{}"}}'
# Each alert, with series that must fire it and series that must not. A value is one minute's.
CASES = {
    "TokenmendNoEngine": ({"engine_up": "0x60"}, {"engine_up": "0x60", 'engine_up{instance="b"}': "1x60"}),
    "TokenmendEngineDown": ({"engine_up": "1 0x60"}, {"engine_up": "0x60"}),
    "TokenmendDown": ({"up": "0x60"}, {"up": "1x57 0x3"}),
    "TokenmendServerErrors": (
        {'requests_total{status="200"}': "0+90x60", 'requests_total{status="502"}': "0+10x60"},
        {'requests_total{status="499"}': "0+90x60", 'requests_total{status="502"}': "0+1x60"},
    ),
    "TokenmendBrokenReplies": (
        {"requests_total": "0+100x60", 'engine_errors_total{kind="broken_reply"}': "0+2x60"},
        {"requests_total": "0+100x60", 'engine_errors_total{kind="refused"}': "0+50x60"},
    ),
    "TokenmendOverloaded": tuple(
        {
            'event_loop_lag_seconds_bucket{le="0.1"}': f"0+{prompt}x60",
            'event_loop_lag_seconds_bucket{le="0.25"}': "0+100x60",
            'event_loop_lag_seconds_bucket{le="+Inf"}': "0+100x60",
        }
        for prompt in (80, 95)
    ),
    "TokenmendWorkerRestarted": ({"worker_restarts_total": "0x55 1x5"}, {"worker_restarts_total": "0 1x60"}),
    "TokenmendRestarted": (
        {'up{pod="a"}': "1x60", RESTARTS.format("init_", "tokenmend", "a"): "0x55 1x5"},
        {
            'up{pod="a"}': "1x60",
            RESTARTS.format("", "engine", "a"): "0x55 1x5",
            RESTARTS.format("init_", "tokenmend", "b"): "0x55 1x5",
        },
    ),
    "TokenmendReloadFailed": ({"reload_failing": "1x60"}, {"reload_failing": "1x50 0x10"}),
    "TokenmendInvalidToolCalls": (
        {'tool_calls_total{schema="invalid"}': "0+2x60", 'tool_calls_total{schema="unchecked"}': "0+99x60"},
        {'tool_calls_total{schema="invalid"}': "0+2x60", 'tool_calls_total{schema="valid"}': "0+99x60"},
    ),
}


@pytest.fixture(scope="module")
def made():
    return render(EVERYTHING)


def rules_in(made):
    return made["PrometheusRule/demo-alerts"]["spec"]["groups"][0]["rules"]


def panel_queries(made):
    panels = json.loads(made["ConfigMap/demo-grafana"]["data"]["tokenmend.json"])["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]


def rule_file(folder, rules):
    (folder / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "all", "rules": rules}]}))
    return folder / "rules.yaml"


def scenario(alert, given, target, fires):
    inputs = []
    for selector, values in given.items():
        name, _, labels = selector.removesuffix("}").partition("{")
        prefix = "" if name.startswith(("up", "kube_")) else "tokenmend_"
        inputs.append({"series": f"{prefix}{name}{{{target},{labels}}}", "values": values})
    firing = f'count(ALERTS{{alertname="{alert}",alertstate="firing"}})'
    expected = {"expr": firing, "eval_time": "60m", "exp_samples": [{"labels": "{}", "value": 1}] * fires}
    return {"name": alert, "interval": "1m", "input_series": inputs, "promql_expr_test": [expected]}


def test_each_alert_fires_for_its_own_fault_in_its_own_release(made, tmp_path):
    assert [rule["alert"] for rule in rules_in(made)] == list(CASES)
    scenarios = []
    for alert, (fault, health) in CASES.items():
        scenarios += [
            scenario(alert, fault, OURS, fires=True),
            scenario(alert, health, OURS, fires=False),
            scenario(alert, fault, OURS.replace("default", "other"), fires=False),
        ]
    plain = {'up{pod="a"}': "1x60", RESTARTS.format("", "tokenmend", "a"): "0x55 1x5"}
    scenarios.append(scenario("TokenmendRestarted", plain, OURS, fires=True))
    rules = rule_file(tmp_path, rules_in(made))
    (tmp_path / "test.yaml").write_text(yaml.safe_dump({"rule_files": [rules.name], "tests": scenarios}))
    assert "SUCCESS" in run("promtool", "check", "rules", rules)
    assert "SUCCESS" in run("promtool", "test", "rules", tmp_path / "test.yaml")


def test_an_alert_can_be_left_out():
    made = render(EVERYTHING, "--set=prometheusRule.disabledAlerts={TokenmendDown}")
    assert {rule["alert"] for rule in rules_in(made)} == set(CASES) - {"TokenmendDown"}


def test_the_dashboards_queries_parse(made, tmp_path):
    queries = [query.replace("$__rate_interval", "1m") for query in panel_queries(made)]
    rules = [{"record": f"panel_{index}", "expr": query} for index, query in enumerate(queries)]
    assert f"SUCCESS: {len(rules)} rules" in run("promtool", "check", "rules", rule_file(tmp_path, rules))


async def test_queries_name_only_series_and_labels_that_exist(made, proxy):
    await proxy.chat(stream=True)
    async with proxy.get("/metrics") as response:
        families = list(text_string_to_metric_families(await response.text()))
    suffixes = {"counter": "_total", "histogram": "_bucket", "gauge": ""}
    served = {family.name + suffixes[family.type] for family in families}
    own_labels = {f"tokenmend_{each.name}_total": set(each.labels) for each in series.COUNTERS}

    for query in [*panel_queries(made), *(rule["expr"] for rule in rules_in(made))]:
        grouped_by = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        for name, matchers in re.findall(r"(tokenmend_\w+)\{(.*?)\}", query):
            assert name in served
            used = {*grouped_by, *re.findall(r"(\w+)[=!]", matchers)}
            assert used - {"namespace", "job", "instance", "le"} <= own_labels.get(name, set()), query
