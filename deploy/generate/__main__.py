import json
import shutil
import sys
from pathlib import Path

from deploy.generate import CHART, DEPLOY, LIBRARY, dashboard, patch, schemas


def files() -> dict[Path, str]:
    documents = {
        LIBRARY / "values.schema.json": schemas.library(),
        CHART / "values.schema.json": schemas.chart(),
        CHART / "files/dashboard.json": dashboard.document(),
    }
    texts = {path: json.dumps(document, indent=2) + "\n" for path, document in documents.items()}
    if shutil.which("helm"):
        texts[DEPLOY / "sidecar-patch.yaml"] = patch.render()
    else:
        print("helm is not on the path, so sidecar-patch.yaml stays as it is", file=sys.stderr)
    return texts


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
