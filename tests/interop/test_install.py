"""The package as users get it, outside the checkout."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_calls_the_demo(tmp_path, source):
    def run(*command):
        return subprocess.run(command, check=True, cwd=tmp_path, stdout=subprocess.PIPE, text=True).stdout

    programs = tmp_path / "venv" / "bin"
    run(sys.executable, "-m", "venv", programs.parent)
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(programs / "pip", "wheel", "--quiet", "--no-deps", ROOT)
        (requirement,) = tmp_path.glob("*.whl")
        with zipfile.ZipFile(requirement) as wheel:
            assert "mcpdial/py.typed" in wheel.namelist()
    run(programs / "pip", "install", "--quiet", "--no-compile", requirement)
    assert run(programs / "mcpdial", "call", "demo", "add", "a=2", "b=3") == "5"
