import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_contract_refuses_an_upward_import_and_an_unlisted_package(tmp_path):
    shutil.copytree(ROOT / "proxy", tmp_path / "proxy", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    (tmp_path / "proxy/fixers/upward.py").write_text("import proxy.server.app\n")
    (tmp_path / "proxy/unlisted").mkdir()
    (tmp_path / "proxy/unlisted/__init__.py").touch()
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "proxy.fixers is not allowed to import proxy.server" in done.stdout
    assert "- proxy.unlisted" in done.stdout
