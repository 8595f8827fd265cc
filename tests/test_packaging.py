"""Each way of installing gives a command that works outside the checkout. No test uses the network."""

import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from proxy import __version__

ROOT = Path(__file__).parents[1]


def run(*argv, cwd):
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def package_files(folder):
    files = (path for path in (folder / "proxy").rglob("*") if path.is_file())
    return {path.relative_to(folder) for path in files if "__pycache__" not in path.parts}


def built(kind, source):
    run(sys.executable, "-m", "build", "--no-isolation", f"--{kind}", cwd=source)
    (artifact,) = (source / "dist").iterdir()
    return artifact


def repository(source):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "Source"]):
        run(*git, *command, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    shutil.copytree(ROOT / "proxy", folder / "proxy", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_an_installed_command_works(kind, source, tmp_path):
    expected_files = package_files(source)
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    (site,) = home.glob("lib/*/site-packages")
    # Borrows this environment's dependencies. Its own .pth files, which lead to the checkout, are not read.
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    package = repository(source) if kind == "git" else built(kind, source)
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed", "--no-compile"]
    run(home / "bin/python", "-m", "pip", "install", *offline, package, cwd=tmp_path)
    shutil.rmtree(source)

    assert package_files(site) == expected_files
    assert run(home / "bin/tokenmend", "--version", cwd=tmp_path) == f"tokenmend {__version__}\n"
    assert "tide_table" in run(home / "bin/tokenmend", "demo", cwd=tmp_path)


def test_the_charts_the_docs_and_the_changelog_have_this_version():
    charts = "".join(path.read_text() for path in (ROOT / "deploy").glob("**/Chart.yaml"))
    texts = "".join((ROOT / name).read_text() for name in ("deploy/sidecar-patch.yaml", "docs/deploy.md"))
    assert set(re.findall(r"[vV]ersion: (\d\S*)", charts)) == {__version__}, "run `make docs`"
    assert set(re.findall(r"(?:/tokenmend:|    version: )(\d\S*)", texts)) == {__version__}
    assert re.findall(r"(?m)^## (\d.*)", (ROOT / "CHANGELOG.md").read_text())[0] == __version__
