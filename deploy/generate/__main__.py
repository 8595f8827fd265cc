import json
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import yaml

from deploy.generate import CHART, DEPLOY, LIBRARY, dashboard, patch, schemas
from proxy import __version__
from proxy.config import SETTINGS
from proxy.config.sources import known_names


def _lists() -> str:
    lists = {
        "needRestart": [each.key for each in SETTINGS.values() if each.needs_restart],
        "names": {SETTINGS[name].key: sorted(choices) for name, choices in known_names().items()},
    }
    return (
        "{{/* What the proxy knows of its settings. Written by `python -m deploy.generate`. */}}\n"
        + "".join(
            f'{{{{- define "tokenmend-sidecar._{name}" -}}}}\n{yaml.safe_dump(value)}{{{{- end }}}}\n'
            for name, value in lists.items()
        )
    )


def _with_version(chart: Path) -> str:
    return re.sub(r"(?m)^( *(appV|v)ersion: ).*", rf"\g<1>{__version__}", chart.read_text())


def files() -> Iterator[tuple[Path, str]]:
    """The patch comes last, since it is rendered from the others."""
    documents = {
        LIBRARY / "values.schema.json": schemas.library(),
        CHART / "values.schema.json": schemas.chart(),
        CHART / "files/dashboard.json": dashboard.document(),
    }
    texts = {path: json.dumps(document, indent=2) + "\n" for path, document in documents.items()}
    texts[LIBRARY / "templates/_generated.tpl"] = _lists()
    texts |= {chart: _with_version(chart) for chart in DEPLOY.glob("**/Chart.yaml")}
    yield from texts.items()
    if shutil.which("helm"):
        yield DEPLOY / "sidecar-patch.yaml", patch.render()
    else:
        print("helm is not on the path, so sidecar-patch.yaml stays as it is", file=sys.stderr)


if __name__ == "__main__":
    for path, text in files():
        path.write_text(text)
