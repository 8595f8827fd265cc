"""Writes the settings page of the docs: python -m proxy.config.manual FILE"""

import sys
from pathlib import Path

from proxy.config import Config
from proxy.config.schema import Setting, grouped
from proxy.config.sources import known_names
from proxy.wire.operator_input import FORMAT_VERSION

_INTRODUCTION = f"""\
<!-- Written by `make docs` from proxy/config/__init__.py and proxy/config/manual.py. -->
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


def render() -> str:
    sections = [
        f"\n## {title}\n\n| Flag | Default | Meaning |\n|---|---|---|\n" + "".join(map(_row, settings))
        for title, settings in grouped(Config).items()
    ]
    return _INTRODUCTION + "".join(sections)


def _row(setting: Setting) -> str:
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


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(render(), encoding="utf-8")
