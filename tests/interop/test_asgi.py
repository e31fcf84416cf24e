"""Servers written on other libraries, as targets in the client's own process."""

import os
import subprocess
from pathlib import Path

import pytest

from tests import peers

HERE = Path(__file__).parent


@pytest.mark.timeout(300)
@pytest.mark.parametrize("library", ["mcp2", "mcp1.30", "fastmcp"])
def test_in_the_environment_of(library):
    # The libraries' own warnings are not ours to fail on.
    command = [*peers.with_mcpdial(library, "pytest"), "-q", "-W", "default", HERE / "asgi_checks.py"]
    run = subprocess.run(command, env=os.environ | {"LIBRARY": library}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
