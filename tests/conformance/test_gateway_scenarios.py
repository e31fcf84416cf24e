"""Runs the server scenarios through a gateway in front of server.py, with that pinned to each era in turn.

One process of the suite takes many scenarios, which is several times quicker than one for each.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from mcpdial import Stdio, testing
from mcpdial.gateway import Gateway
from tests.conformance.test_server_scenarios import LEFT_OUT, SUITE, runs
from tests.support import LEGACY, STATELESS

SERVER = Stdio(sys.executable, "-W", "error", str(Path(__file__).with_name("server.py")))
# By check, why it cannot pass in front of a legacy upstream. In front of a stateless one, all do.
NO_KEYS = "It needs the key that the tool gave its question, and a legacy request has none."
TOLD_ONCE = "A session is told once what all callers can do. The tool has begun when it asks, and is refused then."
CANNOT_PASS = {
    "sep-2322-elicitation-incomplete": NO_KEYS,
    "sep-2322-ignore-unexpected-params": NO_KEYS,
    "sep-2322-respect-client-capabilities": TOLD_ONCE,
    "sep-2575-server-rejects-undeclared-capability": TOLD_ONCE,
    "sep-2575-missing-capability-http-400": TOLD_ONCE,
    "sep-2663-mrtr-synchronous-before-task-creation": "A legacy call is a task from its start, before any question.",
    "sep-2663-server-returns-missing-capability-when-required": "The gateway waits for the task, and gives its result.",
}
# It has something to check only if the server closes the stream in mid-call, which is a matter of one hop.
CHECKS_NOTHING = "server-sse-polling"


@pytest.mark.parametrize("revision", ["each scenario's own", STATELESS])
@pytest.mark.parametrize("upstream", [LEGACY, STATELESS])
def test_scenarios(upstream, revision, tmp_path, caplog):
    """A scenario of both eras runs in the legacy one, unless it is told otherwise."""
    with testing.Server.serve_http(Gateway(SERVER, auth=False, protocol_version=upstream)) as url:
        command = [*SUITE, "server", "--url", url, "--suite", "all", "--output-dir", tmp_path]
        command += ["--spec-version", revision] if revision == STATELESS else []
        subprocess.run(command, capture_output=True, cwd=tmp_path, timeout=200)
    results = {
        re.fullmatch(r"server-(.*)-\d{4}-\d\d-\d\dT.*", file.parent.name)[1]: json.loads(file.read_text())
        for file in tmp_path.rglob("checks.json")
    }
    results.pop(LEFT_OUT, None)
    assert results.keys() == {name for name, each in runs() if revision in (each, "each scenario's own")}
    checks = [each for scenario in results.values() for each in scenario]
    failed = {each["id"]: each.get("errorMessage") for each in checks if each["status"] in ("FAILURE", "WARNING")}
    assert failed.keys() == {each["id"] for each in checks if upstream == LEGACY} & CANNOT_PASS.keys(), failed
    for name in results.keys() - {CHECKS_NOTHING}:
        assert any(each["status"] not in ("INFO", "SKIPPED") for each in results[name]), name
    assert [each.getMessage() for each in caplog.records if each.levelname == "ERROR"] == []
