import json
import shutil
import sys
from pathlib import Path

from deploy.generate import CHART, DEPLOY, LIBRARY, dashboard, patch, schemas
from proxy.config import Config
from proxy.config.schema import settings_of


def _restart_list() -> str:
    keys = " ".join(each.key for each in settings_of(Config).values() if each.about.needs_restart)
    return (
        "{{/* The settings that a running proxy cannot change. Written by `python -m deploy.generate`. */}}\n"
        f'{{{{- define "tokenmend-sidecar._needRestart" -}}}}\n{keys}\n{{{{- end }}}}\n'
    )


def files() -> dict[Path, str]:
    documents = {
        LIBRARY / "values.schema.json": schemas.library(),
        CHART / "values.schema.json": schemas.chart(),
        CHART / "files/dashboard.json": dashboard.document(),
    }
    texts = {path: json.dumps(document, indent=2) + "\n" for path, document in documents.items()}
    texts[LIBRARY / "templates/_restart.tpl"] = _restart_list()
    if shutil.which("helm"):
        texts[DEPLOY / "sidecar-patch.yaml"] = patch.render()
    else:
        print("helm is not on the path, so sidecar-patch.yaml stays as it is", file=sys.stderr)
    return texts


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
