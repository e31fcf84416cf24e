"""Runs each server scenario of the official suite alone, at each of its two latest revisions, against server.py."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import peers
from tests.support import eventually

SUITE = peers.node_program("conformance")
# It skips all of its checks, whatever the server does.
LEFT_OUT = "tasks-status-notifications"


def runs():
    listing = subprocess.run([*SUITE, "list", "--server"], capture_output=True, text=True, check=True).stdout
    scenarios = [each for each in re.findall(r"- (\S+) \[(.*)\]", listing) if each[0] != LEFT_OUT]
    found = [(name, revision) for name, revisions in scenarios for revision in revisions.split(",")[-2:]]
    assert (len(scenarios), len(found)) == (64, 85 + 9)  # the 9 are on 2025-06-18
    return found


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    log = tmp_path_factory.mktemp("server") / "stderr"
    command = [sys.executable, "-W", "error", Path(__file__).with_name("server.py"), "0"]
    with log.open("w") as stderr, subprocess.Popen(command, stderr=stderr) as server:
        try:
            first_line = eventually(lambda: re.match(r".* is at (\S+)\n", log.read_text()), 60)
            yield first_line[1]
            server.terminate()
            server.wait(30)
        finally:
            server.kill()
    assert (server.returncode, log.read_text()) == (0, first_line[0])


@pytest.mark.parametrize(("scenario", "revision"), runs())
def test_scenario(scenario, revision, url, tmp_path):
    command = [*SUITE, "server", "--url", url, "--scenario", scenario]
    command += [] if revision == "extension" else ["--spec-version", revision]
    run = subprocess.run([*command, "--output-dir", tmp_path], capture_output=True, text=True, cwd=tmp_path, timeout=90)
    report = run.stdout + run.stderr
    assert run.returncode == 0, report
    (file,) = tmp_path.rglob("checks.json")
    checks = json.loads(file.read_text())
    assert [each for each in checks if each["status"] in ("FAILURE", "WARNING")] == []
    # That one passes even if all the others were skipped.
    assert any(each["status"] == "SUCCESS" and each["id"] != "wire-schema-valid" for each in checks), report
