"""The examples for large deployments."""

import shutil

from deploy.generate import DEPLOY
from tests.deploy.charts import run

FOLDER = DEPLOY / "examples"


def leader_worker_set(folder):
    """The chart with its dependency built, in a copy."""
    shutil.copytree(DEPLOY, folder / "deploy")
    chart = folder / "deploy/examples/leader-worker-set"
    run("helm", "dependency", "build", "--skip-refresh", chart)
    return chart
