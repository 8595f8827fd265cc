"""Writes the parts of the docs that follow from the code: python -m docs.generate"""

from collections.abc import Callable
from pathlib import Path

from proxy.catalog.family import Family
from proxy.catalog.profile_file import kinds_of, when_it_reasons
from proxy.catalog.profiles import BUILT_IN
from proxy.config import Config
from proxy.config.schema import Setting, grouped
from proxy.config.sources import known_names
from proxy.request.repairs import ANY_FIXER, DOUBTS, KINDS
from proxy.wire.operator_input import FORMAT_VERSION

DOCS = Path(__file__).parent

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
A running proxy [reloads](operations.md#reloading) the file, apart from the settings that need a restart.
"""

# These have too many choices for a row, and a page of their own.
_LISTED_ELSEWHERE = {
    "profile": "[Models](models.md#built-in-profiles) lists the names.",
    "disable_rewrite": "A list of the names in [Rewrites](rewrites.md).",
}


def settings_page() -> str:
    sections = [
        f"\n## {title}\n\n| Flag | Default | Meaning |\n|---|---|---|\n"
        + "".join(map(_setting_row, settings))
        for title, settings in grouped(Config).items()
    ]
    return _INTRODUCTION + "".join(sections)


def _setting_row(setting: Setting) -> str:
    usage = f"{setting.flag} {'NAME' if setting.choices else setting.placeholder}".strip()
    default = f"`{setting.shown_default}`" if setting.shown_default else ""
    meaning = setting.about.help
    if setting.name in _LISTED_ELSEWHERE:
        meaning += f" {_LISTED_ELSEWHERE[setting.name]}"
    elif choices := setting.choices or known_names().get(setting.name):
        meaning += f" {'A list' if setting.is_list else 'One'} of {', '.join(f'`{c}`' for c in choices)}."
    elif setting.is_list:
        meaning += " A list."
    if setting.about.needs_restart:
        meaning += " Needs a restart."
    return f"| `{usage}` | {'required' if setting.is_required else default} | {meaning} |\n"


def fixers_page() -> str:
    rows = ["| Fixer | Kind | Fault, and what the client gets |", "|---|---|---|"]
    for fixer, kinds in KINDS.items():
        label = fixer if fixer == ANY_FIXER else f"`{fixer}`"
        rows += [f"| {label} | `{kind}` | {meaning} |" for kind, meaning in kinds.items()]
    rows += ["", "| A call is in doubt as | When |", "|---|---|"]
    rows += [f"| `{kind}` | {meaning} |" for kind, meaning in DOUBTS.items()]
    return _with_table("fixers.md", "proxy/request/repairs.py", rows)


def models_page() -> str:
    rows = ["| Profile | Models | Reasoning | Calls |", "|---|---|---|---|"]
    for name, profile in BUILT_IN.items():
        rows.append(
            f"| `{name}` | {profile.models} | {_reasoning(profile.family)} | {_calls(profile.family)} |"
        )
    return _with_table("models.md", "proxy/catalog/built_in/", rows)


def _reasoning(family: Family) -> str:
    if (when := when_it_reasons(family)) is None:
        return "-"
    form = _code(family.reasoning.open) if family.reasoning else "in a message of its own"
    notes = [form, when, *["prefilled"] * family.prefilled]
    if family.prefilled_after_results is not None:
        notes.append(("prefilled" if family.prefilled_after_results else "but not") + " after a tool result")
    return ", ".join(notes)


def _calls(family: Family) -> str:
    kinds = " or ".join(kinds_of(family)) or "-"
    return f"{kinds}: {_code(family.calls.openers[0])}" if family.calls else kinds


def _code(marker: str) -> str:
    text = marker.strip().replace("|", "\\|")
    return f"`` {text} ``" if "`" in text else f"`{text}`"


def _with_table(name: str, source: str, rows: list[str]) -> str:
    page = (DOCS / name).read_text(encoding="utf-8")
    start = f"<!-- `make docs` writes this table from {source}. -->\n"
    before, after = page[: page.index(start)], page[page.index("<!-- End of the written table. -->\n") :]
    return before + start + "\n" + "\n".join(rows) + "\n\n" + after


PAGES: dict[str, Callable[[], str]] = {
    "settings.md": settings_page,
    "fixers.md": fixers_page,
    "models.md": models_page,
}

if __name__ == "__main__":
    for name, render in PAGES.items():
        (DOCS / name).write_text(render(), encoding="utf-8")
