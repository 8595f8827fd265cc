"""Writes the parts of the docs that follow from the code: python -m docs.generate"""

import re
from collections.abc import Callable, Iterable
from itertools import groupby
from pathlib import Path

from prometheus_client import Metric
from prometheus_client.parser import text_string_to_metric_families

from proxy.catalog.family import Family
from proxy.catalog.profile_file import kinds_of, when_it_reasons
from proxy.catalog.profiles import BUILT_IN
from proxy.config import SETTINGS
from proxy.config.schema import Setting
from proxy.config.sources import known_names
from proxy.request.repairs import ANY_FIXER, DOUBTS, KINDS
from proxy.request.rewrites import REWRITES, WITHOUT_SWITCH
from proxy.telemetry.metrics.board import Board
from proxy.telemetry.metrics.exposition import render
from proxy.telemetry.metrics.series import COUNTERS, HISTOGRAMS
from proxy.tools.doctor.checkup import GROUP_OF, GROUPS
from proxy.wire.operator_input import FORMAT_VERSION

DOCS = Path(__file__).parent
_WRITTEN = re.compile(r"(<!-- `make docs` writes .*?-->\n).*?(<!-- End of the written table)", re.DOTALL)

_INTRODUCTION = f"""\
<!-- Written by `make docs` from proxy/config/__init__.py and docs/generate.py. -->
# Settings

Each setting of `tokenmend serve` has three spellings. The first source that has it gives its whole value.

| Source | One value | List | Switch |
|---|---|---|---|
| 1. Flag | `--model-dir /m` | repeated, or `--forward-route /a,/b` | `--NAME`, `--no-NAME` |
| 2. Environment | `TOKENMEND_MODEL_DIR=/m` | `TOKENMEND_FORWARD_ROUTE=/a,/b` | `true`, `false` |
| 3. File | `model-dir = "/m"` | `forward-route = ["/a", "/b"]` | `true`, `false` |

A mistake stops the start with one line and exit code 2, and a typo names the nearest valid word. An empty
variable counts as unset. The variables that Kubernetes injects for a Service named `tokenmend` or
`tokenmend-…` (`TOKENMEND_PORT=tcp://…`, `TOKENMEND_SERVICE_HOST` and so on) are ignored.

## The file

`--config FILE` or `TOKENMEND_CONFIG` names a TOML file, in UTF-8 or UTF-16:

```toml
version = {FORMAT_VERSION}
upstream = "http://127.0.0.1:30000"
listen = "0.0.0.0:8000"
profile = "kimi-k2.5"
forward-route = ["/flush_cache"]
```

`version` is the file format's number. It is 1 when absent, and a file from a newer format is refused. Keys
take dashes or underscores, and there are no tables. A relative path starts at the file's folder.
A running proxy [reloads](operate.md#reloading) the file, apart from the settings that need a restart.
`--last-good FILE` or `TOKENMEND_LAST_GOOD` lets it restart on the settings that last applied.
"""

# These have too many choices for a row, and a page of their own.
_LISTED_ELSEWHERE = {
    "profile": "[Models](models.md#built-in-profiles) lists the names.",
    "disable_rewrite": "A list of the names in [Rewrites](repairs.md#rewrites).",
}


def settings_page() -> str:
    sections = [
        f"\n## {title}\n\n| Flag | Default | Meaning |\n|---|---|---|\n"
        + "".join(map(_setting_row, settings))
        for title, settings in groupby(SETTINGS.values(), lambda setting: setting.group)
    ]
    return _INTRODUCTION + "".join(sections)


def _setting_row(setting: Setting) -> str:
    usage = f"{setting.flag} {'NAME' if setting.choices else setting.placeholder}".strip()
    default = f"`{setting.shown_default}`" if setting.shown_default else ""
    meaning = setting.help
    if setting.name in _LISTED_ELSEWHERE:
        meaning += f" {_LISTED_ELSEWHERE[setting.name]}"
    elif choices := setting.choices or known_names().get(setting.name):
        meaning += f" {'A list' if setting.is_list else 'One'} of {', '.join(f'`{c}`' for c in choices)}."
    elif setting.is_list:
        meaning += " A list."
    if setting.needs_restart:
        meaning += " Needs a restart."
    return f"| `{usage}` | {'required' if setting.is_required else default} | {meaning} |\n"


def repairs_page() -> str:
    repairs = (
        (f"`{kind}`, in any fixer" if fixer == ANY_FIXER else f"`{fixer}.{kind}`", meaning)
        for fixer, kinds in KINDS.items()
        for kind, meaning in kinds.items()
    )
    return _with_tables(
        "repairs.md",
        _table(("Repair", "Meaning"), repairs) + _meanings("Doubt", DOUBTS),
        _meanings("Rewrite", REWRITES) + _meanings("Rewrite with no switch", WITHOUT_SWITCH),
    )


def operate_page() -> str:
    def row(metric: Metric) -> tuple[str, ...]:
        name = f"{metric.name}_total" if metric.type == "counter" else metric.name
        return f"`{name}`", ", ".join(f"`{label}`" for label in labels[metric.name]), metric.documentation

    text = render(Board(1), engine_up=True, observing=False).decode()
    metrics = list(text_string_to_metric_families(text))
    # A series with no sample yet does not show its labels.
    labels = {metric.name: tuple(metric.samples[0].labels) for metric in metrics if metric.samples}
    labels |= {f"tokenmend_{each.name}": each.labels for each in COUNTERS}
    labels |= {f"tokenmend_{each.name}": each.labels for each in HISTOGRAMS}
    return _with_tables("operate.md", _table(("Series", "Labels", "Meaning"), sorted(map(row, metrics))))


def debug_page() -> str:
    rows = (
        (f"`{group}`", ", ".join(f"`{probe}`" for probe in GROUP_OF if GROUP_OF[probe] == group))
        for group in GROUPS
    )
    return _with_tables("debug.md", _table(("Group", "Probes"), rows))


def models_page() -> str:
    rows = (
        (f"`{name}`", profile.models, _reasoning(profile.family), " or ".join(kinds_of(profile.family)))
        for name, profile in BUILT_IN.items()
    )
    return _with_tables("models.md", _table(("Profile", "Models", "Reasoning", "Calls"), rows))


def _reasoning(family: Family) -> str:
    if (when := when_it_reasons(family)) is None:
        return "-"
    notes = [when, *["prefilled"] * family.prefilled]
    if family.prefilled_after_results is not None:
        notes.append(("prefilled" if family.prefilled_after_results else "but not") + " after a tool result")
    return ", ".join(notes)


def _meanings(title: str, meanings: dict[str, str]) -> str:
    return _table((title, "Meaning"), ((f"`{name}`", meaning) for name, meaning in meanings.items()))


def _table(titles: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    head, *body = (f"| {' | '.join(row)} |\n" for row in (titles, *rows))
    return f"{head}{'|---' * len(titles)}|\n{''.join(body)}\n"


def _with_tables(name: str, *tables: str) -> str:
    """The page, with one of these between each pair of its marks."""
    unused = iter(tables)
    page = (DOCS / name).read_text(encoding="utf-8")
    return _WRITTEN.sub(lambda found: f"{found[1]}\n{next(unused)}{found[2]}", page)


PAGES: dict[str, Callable[[], str]] = {
    "settings.md": settings_page,
    "repairs.md": repairs_page,
    "operate.md": operate_page,
    "debug.md": debug_page,
    "models.md": models_page,
}

if __name__ == "__main__":
    for name, write in PAGES.items():
        (DOCS / name).write_text(write(), encoding="utf-8")
