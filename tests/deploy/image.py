"""Runs the Dockerfile's steps with no container engine. This machine's Python stands in for the base image.

Each stage's files go to a folder under $IMAGE_DIR, and the paths that the Dockerfile names are moved there.
"""

import fnmatch
import json
import os
import shlex
import shutil
import string
import subprocess
import sys
import traceback
from pathlib import Path

ROOT = Path(__file__).parents[2]
BASE_PYTHON = Path(sys.base_prefix)
INSTALLED = "/opt/tokenmend"


def instructions():
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    return [line.split(maxsplit=1) for line in text.splitlines() if line and not line.startswith("#")]


def in_context(path):
    """Whether .dockerignore lets the path through. The last rule that matches it or a parent decides."""
    relative = path.relative_to(ROOT)
    names = [str(each) for each in (relative, *relative.parents[:-1])]
    included = True
    for rule in (ROOT / ".dockerignore").read_text().split():
        if fnmatch.filter(names, rule.removeprefix("!")):
            included = rule.startswith("!")
    return included


def copy_from_context(source, target):
    assert in_context(source), f".dockerignore leaves out {source}"
    if source.is_file():
        shutil.copy(source, target)
    else:
        shutil.copytree(
            source, target, ignore=lambda at, names: [n for n in names if not in_context(Path(at, n))]
        )


def build(folder):
    """Returns the last stage's settings, and its `mounts`: real folders, by their path in the image."""
    (folder / "bin").mkdir()
    (folder / "bin/python").symlink_to(Path(sys.executable).resolve())
    # Only pip is borrowed from the development environment, since a base Python need not have it.
    (folder / "pip").mkdir()
    (folder / "pip/pip").symlink_to(next(Path(sys.prefix).glob("lib/*/site-packages/pip")))
    builder = os.environ | {"PATH": f"{folder}/bin:/usr/bin:/bin", "PYTHONPATH": f"{folder}/pip"}
    for word, rest in instructions():
        if word == "FROM":
            image = {"ENV": {"PATH": "/usr/bin:/bin"}, "mounts": {f"{folder}/bin": f"{folder}/bin"}}
        elif word == "WORKDIR":
            workdir = Path(f"{folder}{rest}")
            workdir.mkdir(parents=True)
        elif word == "COPY" and rest.startswith("--from="):
            _, source, target = rest.split()
            image["mounts"][target] = f"{folder}{source}"
        elif word == "COPY":
            *sources, target = rest.split()
            for source in sources:
                copy_from_context(ROOT / source, workdir / target)
        elif word == "RUN":
            command = rest.replace(INSTALLED, f"{folder}{INSTALLED}")
            subprocess.run(command, shell=True, cwd=workdir, env=builder, check=True, capture_output=True)
        elif word == "ENV":
            expanded = string.Template(rest).substitute(image["ENV"])
            image["ENV"] |= dict(pair.split("=", 1) for pair in shlex.split(expanded))
        elif word in ("ENTRYPOINT", "CMD"):
            image[word] = json.loads(rest)
        elif word == "USER":
            image[word] = rest
        else:
            assert word in ("ARG", "LABEL", "EXPOSE"), f"{word} is not simulated"
    shutil.rmtree(workdir)
    # Scripts' first lines name the interpreter by the path at which it was installed.
    for script in Path(f"{folder}{INSTALLED}/bin").iterdir():
        if not script.is_symlink():
            script.write_bytes(script.read_bytes().replace(bytes(folder), b""))
    return image


if __name__ == "__main__":
    folder = Path(os.environ["IMAGE_DIR"])
    try:
        outcome = build(folder)
    except Exception as error:
        outcome = {"error": traceback.format_exc() + (getattr(error, "stderr", None) or b"").decode()}
    (folder / "image.part").write_text(json.dumps(outcome))
    (folder / "image.part").rename(folder / "image.json")
