"""A hub of six from one file, four of them third-party servers."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from mcpdial import AsyncHub, AsyncToolbox, Hub, Toolbox, TransportError
from tests import peers
from tests.interop.servers import SERVERS, time_server
from tests.support import LEGACY, STATELESS, eventually
from tests.support.runtimes import BlockingProxy

CRASHER = """
import os
from mcpdial.testing import Server

server = Server()

@server.tool
def crash() -> str:
    os._exit(7)

@server.tool
def pid() -> int:
    return os.getpid()

server.run_stdio()
"""
HEALTHY = {
    "files__read_text_file": ({"path": "note.txt"}, "a note"),
    "everything__get-sum": ({"a": 2, "b": 3}, "5"),
    "time__get_current_time": ({"timezone": "Asia/Tokyo"}, "+09:00"),
    "stateless__get-sum": ({"a": 2, "b": 3}, "5"),
}


def local(command, *args):
    return {"command": command, "args": args}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "note.txt").write_text("a note")
    with SERVERS["everything-http"].start(folder) as everything, SERVERS["sdk2-http"].start(folder) as stateless:
        servers = {
            "files": local(*peers.node_program("server-filesystem"), "${workspaceFolder}"),
            "everything": {"type": "http", "url": everything},
            "time": local(*time_server("mcp2")),
            "stateless": {"url": stateless},
            "missing": local("no-such-command-anywhere"),
            "crasher": local(sys.executable, "-c", CRASHER),
        }
        (folder / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
        yield folder / ".mcp.json"


def test_the_healthy_servers_work_throughout(runtime, config):
    hub_type, toolbox_type = (AsyncHub, AsyncToolbox) if runtime.is_async else (Hub, Toolbox)
    with BlockingProxy(runtime, hub_type.from_config(config, patience=60)) as hub, ThreadPoolExecutor(1) as pool:
        assert {name: (each.state, each.protocol_version) for name, each in hub.status().items()} == {
            "files": ("ready", LEGACY),
            "everything": ("ready", LEGACY),
            "time": ("ready", STATELESS),
            "stateless": ("ready", STATELESS),
            "missing": ("failed", None),
            "crasher": ("ready", STATELESS),
        }
        assert "'no-such-command-anywhere' was not found" in str(hub.status()["missing"].error)
        is_over = Event()

        def use_the_healthy():
            assert set(HEALTHY) <= {each.name for each in hub.list_tools()}
            for name, (arguments, expected) in HEALTHY.items():
                assert expected in hub.call_tool(name, arguments).raise_for_error().text

        def keep_using_them():
            while not is_over.is_set():
                use_the_healthy()

        use_the_healthy()
        meanwhile = pool.submit(keep_using_them)
        try:
            pid = hub.call_tool("crasher__pid").text
            with pytest.raises(TransportError) as caught:
                hub.call_tool("crasher__crash")
            assert caught.value.exit_code == 7
            eventually(lambda: hub.status()["crasher"].state == "ready", 60)
            assert hub.call_tool("crasher__pid").text != pid
        finally:
            is_over.set()
        meanwhile.result()
        use_the_healthy()

        assert hub.get_prompt("everything__simple-prompt").messages
        resource = next(each for each in hub.list_resources() if each.server == "everything")
        assert hub.read_resource(resource.uri, server=resource.server).contents
        toolbox = BlockingProxy(runtime, toolbox_type(hub.real, "anthropic"))
        assert [each["name"] for each in toolbox.definitions()] == [each.name for each in hub.list_tools()]
        [message] = toolbox.run([{"type": "tool_use", "id": "1", "name": "everything__get-tiny-image", "input": {}}])
        assert "image" in [part["type"] for part in message["content"][0]["content"]]


def test_real_servers_start_lazily_and_are_not_listed_again(config, tmp_path):
    sent = []
    options = {"lazy": True, "lists_folder": tmp_path, "patience": 60, "on_message": sent.append}
    only = ["files", "everything", "time", "stateless"]
    with Hub.from_config(config, only=only, **options) as hub:
        first = {each.name for each in hub.list_tools()}
    with Hub.from_config(config, only=only, **options) as hub:
        assert {each.name for each in hub.list_tools()} == first >= set(HEALTHY)
        assert {each.state for each in hub.status().values()} == {"idle"}
        for name, (arguments, expected) in HEALTHY.items():
            assert expected in hub.call_tool(name, arguments).text
        silent = [name for name, each in hub.discover().items() if not each.capabilities.tools.list_changed]

        def listings():
            sent.clear()
            hub.list_tools()
            Event().wait(0.2)  # for the handler to be told
            return sum(each.message.get("method") == "tools/list" for each in sent)

        assert len(silent) < len(only)
        eventually(lambda: listings() == len(silent))
        assert [hub.restart(name).state for name in only] == ["ready"] * 4
