"""Runs each client scenario of the official conformance suite alone, at each of its two latest revisions.

A run of the whole suite ignores crashes and warnings, and passes a client that does nothing.
"""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests import peers

SUITE = peers.node_program("conformance")
CLIENT = f"exec {shlex.join([sys.executable, str(Path(__file__).with_name('client.py'))])}"


def runs():
    listing = subprocess.run([*SUITE, "list", "--client"], capture_output=True, text=True, check=True).stdout
    scenarios = re.findall(r"- (\S+) \[(.*)\]", listing)
    assert len(scenarios) == 48
    return [(name, revision) for name, revisions in scenarios for revision in revisions.split(",")[-2:]]


@pytest.mark.parametrize(("scenario", "revision"), runs())
def test_scenario(scenario, revision, tmp_path):
    command = [*SUITE, "client", "--command", CLIENT, "--scenario", scenario, "--output-dir", tmp_path]
    if revision != "extension":
        command += ["--spec-version", revision]
    run = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=90)
    report = run.stdout + run.stderr
    assert run.returncode == 0, report
    assert not re.search(r"client exited with code|timed out", report, re.IGNORECASE), report
    (checks,) = tmp_path.rglob("checks.json")
    statuses = [check["status"] for check in json.loads(checks.read_text())]
    assert "SUCCESS" in statuses, report
    assert not {"FAILURE", "WARNING"} & set(statuses), report
