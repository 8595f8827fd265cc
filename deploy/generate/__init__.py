"""Writes the files under deploy/ that follow from other sources: `python -m deploy.generate`."""

from pathlib import Path

DEPLOY = Path(__file__).parents[1]
CHART = DEPLOY / "helm/tokenmend"
LIBRARY = CHART / "charts/tokenmend-sidecar"
