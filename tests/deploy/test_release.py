"""What a release is built from."""

import re
from importlib.metadata import requires, version

from packaging.requirements import Requirement
from packaging.version import Version

from tests.command import ROOT
from tests.deploy.charts import run


def test_the_workflow_passes_actionlint():
    assert run("actionlint", ROOT / ".github/workflows/release.yaml") == ""


def test_the_lock_file_meets_the_images_requirements():
    locked = dict(
        re.findall(r"^([\w-]+)==(\S+)", (ROOT / "deploy/requirements.lock").read_text(), re.MULTILINE)
    )
    wanted = [
        each
        for each in map(Requirement, requires("tokenmend"))
        if each.marker is None
        or any(each.marker.evaluate({"extra": name}) for name in ("vision", "otel", "redis"))
    ]
    assert len(wanted) > 10
    unmet = [str(each) for each in wanted if not each.specifier.contains(locked.get(each.name, "0"))]
    assert unmet == [], "run `make lock`"
    # A development tool can hold a dependency back, so that the image gets an interface no test has seen.
    untested = [e.name for e in wanted if Version(locked[e.name]).major > Version(version(e.name)).major]
    assert untested == [], "bound it in setup.cfg, or upgrade it in .venv"
