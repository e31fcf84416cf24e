"""Every client, with default settings, on every released server."""

import json
import subprocess
import sys

import pytest

from tests import peers
from tests.interop.servers import HERE, SERVERS, listening
from tests.support import LEGACY, STATELESS, free_port


@pytest.mark.parametrize("name", SERVERS)
def test_list_and_call(connect, servers, tmp_path, name, capfd):
    server = SERVERS[name]
    client = connect(servers.enter_context(server.start(tmp_path)))
    tool, arguments, expected = server.call
    assert client.protocol_version == server.version
    assert tool in [each.name for each in client.list_tools()]
    assert expected in client.call_tool(tool, arguments).raise_for_error().text
    client.close()
    assert server.path or capfd.readouterr().err == ""


@pytest.mark.parametrize(("mode", "expected_version"), [("auto", STATELESS), ("legacy", LEGACY)])
def test_the_official_client_can_use_the_demo(servers, transport, mode, expected_version):
    target = [sys.executable, "-m", "mcpdial", "serve-demo"]
    if transport != "stdio":
        port = free_port()
        servers.enter_context(listening([*target, "--http", str(port)], port))
        target = [f"http://127.0.0.1:{port}/mcp"]
    command = [peers.program("mcp2"), HERE / "sdk2_client.py", mode, *target]
    assert json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=60).stdout) == {
        "version": expected_version,
        "first tool": "add",
        "sum": "5",
        "counts": {"words": 2, "characters": 3},
        "greeting": "Hello, Ada!",
        "square": "16",
        "role": "user",
        "completions": ["rust"],
        "steps": 10,
    }
