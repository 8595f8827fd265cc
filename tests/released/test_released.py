"""Programs that were written against a release keep working. The data files here describe that release."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

from proxy.catalog.families import FAMILIES
from tests.released.signatures import signatures

HERE = Path(__file__).parent


def test_every_name_imports_from_its_released_path():
    missing = []
    for module, *names in map(str.split, (HERE / "every_name.txt").read_text().splitlines()):
        found = importlib.import_module(module)
        missing += [f"{module}:{name}" for name in names if not hasattr(found, name)]
    assert missing == []


def test_an_old_path_is_the_same_module():
    from proxy.server.sidecar import Sidecar

    from proxy import jsonio

    assert jsonio is importlib.import_module("proxy.wire.jsonio")
    assert Sidecar is importlib.import_module("proxy.server.app").App
    with pytest.raises(ImportError):
        from proxy.server.sidecar import Missing  # noqa: F401


def test_the_interface_only_gains_optional_parameters():
    now = signatures()
    for name, released in json.loads((HERE / "signatures.json").read_text()).items():
        before, after = (released or "").split(), (now[name] or "").split()
        positional = [each.rstrip("=") for each in before if each[0] != "*"]
        assert [each.rstrip("=") for each in after[: len(positional)]] == positional, name
        assert all(each in after or f"{each}=" in after for each in before), name
        assert all(each.endswith("=") for each in after if each not in before), name


def as_released(value, released):
    """The fields that the release had. A list of spellings or leaks may have grown, or changed its order."""
    if isinstance(released, dict) and "class" in released:
        kept = {key: as_released(getattr(value, key), released[key]) for key in released if key != "class"}
        return {"class": type(value).__name__, **kept}
    return [each for each in released if each in value] if isinstance(value, tuple) else value


def test_the_profiles_keep_their_values():
    for line in (HERE / "profiles.jsonl").read_text().splitlines():
        released = json.loads(line)
        assert as_released(FAMILIES[released["name"]], released) == released


def test_the_released_program_runs():
    ran = subprocess.run([sys.executable, HERE / "program.py"], capture_output=True, text=True)
    assert ran.stdout.endswith("the released program runs\n"), ran.stderr
