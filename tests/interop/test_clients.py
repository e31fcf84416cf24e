"""The official clients and our own, on a server that is written with the framework."""

import json
import subprocess
import sys

import pytest

from mcpdial import Stdio
from mcpdial._checker import check
from tests import peers
from tests.interop.servers import HERE, listening
from tests.support import LEGACY, STATELESS, free_port

CLIENTS = {
    "python 2": [peers.program("mcp2"), HERE / "clients/python_sdk.py"],
    "python 1.30": [peers.program("mcp1.30"), HERE / "clients/python_sdk.py"],
    "typescript": [*peers.NODE, HERE / "clients/typescript_sdk.mjs", peers.INSTALLED / "node"],
}
TASK_CLIENTS = {
    "python 1.30": [peers.program("mcp1.30"), "-W", "ignore", HERE / "clients/python_tasks.py"],
    "typescript": [*peers.NODE, HERE / "clients/typescript_tasks.mjs", peers.INSTALLED / "node"],
}


@pytest.fixture
def address(servers, transport):
    """A command, or a URL alone."""
    command = [sys.executable, str(HERE / "clients/server.py")]
    if transport == "stdio":
        return command
    servers.enter_context(listening([*command, str(port := free_port())], port))
    return [f"http://127.0.0.1:{port}/mcp"]


@pytest.fixture
def target(address):
    return Stdio(*address) if address[1:] else address[0]


def expected(version):
    return {
        "version": version,
        "sum": "5",
        "counts": {"words": 2, "characters": 3},
        "numbers": [1, 2] if version == STATELESS else {"result": [1, 2]},
        "report": {"name": "Ada"},
        "interview": "1 Ada Hello file:///work Ada",
        "square": "16",
        "role": "user",
        "completions": ["rust"],
        "steps": 10,
        "events": ["notifications/resources/updated", "notifications/tools/list_changed"],
        "has new tool": True,
    }


@pytest.mark.parametrize(
    ("name", "version"), [*((name, LEGACY) for name in CLIENTS), ("python 2", STATELESS), ("typescript", STATELESS)]
)
def test_an_official_client(address, name, version):
    command = [*CLIENTS[name], "auto" if version == STATELESS else "legacy", *address]
    assert json.loads(subprocess.check_output(command, timeout=60)) == expected(version)


@pytest.mark.parametrize("name", TASK_CLIENTS)
def test_an_official_client_runs_tasks(address, name):
    """Version 2 of the Python SDK has no tasks."""
    seen = json.loads(subprocess.check_output([*TASK_CLIENTS[name], *address], timeout=60))
    assert seen == {"created": "working", "result": {"name": "Ada"}, "message": "Begun", "end": "cancelled"}


def test_our_client(connect, target, version):
    steps = []
    client = connect(
        target,
        protocol_version=version,
        on_elicitation=lambda params: {"action": "accept", "content": {"name": "Ada"}},
        on_sampling=lambda params: {"role": "assistant", "model": "m", "content": {"type": "text", "text": "Hello"}},
        roots=["file:///work"],
    )
    client.call_tool("wait", {"seconds": 0.05}, on_progress=steps.append)
    with client.listen(tools=True, resources=["demo://readme"]) as events:
        client.call_tool("change")
        heard = sorted([events.next(10).method, events.next(10).method])
    assert expected(version) == {
        "version": client.protocol_version,
        "sum": client.call_tool("add", {"a": 2, "b": 3}).text,
        "counts": client.call_tool("count", {"text": "a b"}).structured_content,
        "numbers": client.call_tool("numbers").structured_content,
        "report": client.call_tool("report").structured_content,
        "interview": client.call_tool("interview").text,
        "square": client.read_resource("demo://squares/4").text,
        "role": client.get_prompt("review", {"code": "1"}).messages[0].role,
        "completions": client.complete("review", "language", "r").values,
        "steps": len(steps),
        "events": heard,
        "has new tool": "new" in [tool.name for tool in client.list_tools()],
    }


def test_the_checker_finds_nothing(target):
    report = check(target, ignore=["tool-description"])
    assert (report.checked, report.findings) == ([STATELESS, LEGACY], [])
