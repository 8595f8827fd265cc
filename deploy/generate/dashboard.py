"""The Grafana dashboard: three panels to a row, in the order of `_panels`."""

from typing import Any

_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_CHOSEN = 'namespace=~"$namespace",job=~"$job",instance=~"$instance"'

_Queries = dict[str, str]  # legend: expression


def document() -> dict[str, Any]:
    return {
        "uid": "tokenmend",
        "title": "tokenmend",
        "schemaVersion": 39,
        "graphTooltip": 1,
        "refresh": "30s",
        "time": {"from": "now-3h", "to": "now"},
        "templating": {
            "list": [
                {"name": "datasource", "type": "datasource", "query": "prometheus"},
                _variable("namespace", ""),
                _variable("job", 'namespace=~"$namespace"'),
                _variable("instance", 'namespace=~"$namespace",job=~"$job"'),
            ]
        },
        "panels": [_panel(index, *panel) for index, panel in enumerate(_panels())],
    }


def _panels() -> list[tuple[str, str, _Queries]]:
    return [
        ("Outcomes by model", "reqps", _rate("outcomes_total", "model", "outcome")),
        ("Share of requests rescued, and still wrong", "percentunit", _outcome_shares("rescued", "wrong")),
        ("Share of prompt tokens cached", "percentunit", _cached_share()),
        ("Endings by model", "cps", _rate("endings_total", "model", "reason")),
        ("Requests by status (499: the client left)", "reqps", _rate("requests_total", "status")),
        ("Requests in flight", "short", _gauge("requests_in_flight")),
        ("Engine healthy", "bool_yes_no", _gauge("engine_up")),
        ("Time to first token", "s", _quantiles("time_to_first_token_seconds")),
        ("Request duration", "s", _quantiles("request_duration_seconds")),
        ("Tokens", "cps", _rate("tokens_total", "kind")),
        ("Repairs", "cps", _rate("repairs_total", "fixer", "kind")),
        ("Rewrites", "cps", _rate("rewrites_total", "rewrite")),
        ("Tool calls against their schema", "cps", _rate("tool_calls_total", "schema")),
        ("Calls in doubt", "cps", _rate("doubtful_calls_total", "kind")),
        ("Replies that are still wrong", "cps", _rate("unrepaired_total", "kind")),
        ("Guided requests", "reqps", _rate("guided_requests_total", "outcome")),
        ("Requests by API", "reqps", _rate("requests_total", "api")),
        ("Engine errors", "cps", _rate("engine_errors_total", "kind")),
        ("Output events", "cps", _rate("output_events_total", "instance")),
        ("Event-loop lag", "s", _quantiles("event_loop_lag_seconds")),
        ("Worker restarts since the start", "short", _gauge("worker_restarts_total")),
    ]


def _gauge(metric: str) -> _Queries:
    return {"{{instance}}": f"tokenmend_{metric}{{{_CHOSEN}}}"}


def _rate(metric: str, *labels: str) -> _Queries:
    return {" ".join("{{" + label + "}}" for label in labels): _summed(metric, ", ".join(labels))}


def _summed(metric: str, by: str, *matchers: str) -> str:
    return f"sum by ({by}) (rate(tokenmend_{metric}{{{','.join((_CHOSEN, *matchers))}}}[$__rate_interval]))"


def _outcome_shares(*outcomes: str) -> _Queries:
    whole = _summed("outcomes_total", "model")
    parts = {name: _summed("outcomes_total", "model", f'outcome="{name}"') for name in outcomes}
    return {"{{model}} " + name: f"{part} / {whole}" for name, part in parts.items()}


def _cached_share() -> _Queries:
    cached, whole = (
        _summed("model_tokens_total", "model", f'kind="{kind}"') for kind in ("cached", "prompt")
    )
    return {"{{model}}": f"{cached} / {whole}"}


def _quantiles(metric: str) -> _Queries:
    buckets = _summed(f"{metric}_bucket", "le")
    return {f"p{rank}": f"histogram_quantile({rank / 100}, {buckets})" for rank in (50, 90, 99)}


def _panel(index: int, title: str, unit: str, queries: _Queries) -> dict[str, Any]:
    row, column = divmod(index, 3)
    return {
        "id": index + 1,
        "type": "timeseries",
        "title": title,
        "datasource": _SOURCE,
        "gridPos": {"x": column * 8, "y": row * 8, "w": 8, "h": 8},
        "fieldConfig": {"defaults": {"unit": unit, "min": 0}, "overrides": []},
        "targets": [
            {"refId": name, "expr": expression, "legendFormat": legend}
            for name, (legend, expression) in zip("ABC", queries.items(), strict=False)
        ],
    }


def _variable(label: str, matchers: str) -> dict[str, Any]:
    return {
        "name": label,
        "type": "query",
        "datasource": _SOURCE,
        "query": f"label_values(tokenmend_build_info{{{matchers}}}, {label})",
        "refresh": 2,
        "multi": True,
        "includeAll": True,
        # Also matches a series that lacks the label, as one from outside Kubernetes does.
        "allValue": ".*",
        "current": {"text": "All", "value": "$__all"},
    }
