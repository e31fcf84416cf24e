"""Jobs of several commands on started third-party servers."""

import json
import os
import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from mcpdial import Stdio
from tests import peers
from tests.cli.driver import stopping
from tests.interop.servers import EVERYTHING, HERE, SERVERS
from tests.support import eventually, free_port
from tests.support.processes import living

PAGE = """<!doctype html><title>Shop</title>
<label>Name <input id="who"></label>
<button onclick="said.textContent = 'Ordered for ' + who.value">Order</button>
<p id="said"></p>
"""
CHROMIUM_FLAGS = [
    *("--disable-background-networking", "--disable-component-update", "--disable-quic", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture
def mcpdial(mcpdial):
    with stopping(mcpdial):
        yield mcpdial


@pytest.fixture
def page(tmp_path):
    (tmp_path / "index.html").write_text(PAGE)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def descendants(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(word) for each in lists for word in each.read_text().split()]
    return children + [each for child in children for each in descendants(child)]


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_browser_keeps_its_page(mcpdial, page, end):
    launch = {"args": CHROMIUM_FLAGS, "executablePath": shutil.which("chromium"), "headless": True}
    settings = {"browser": {"browserName": "chromium", "isolated": True, "launchOptions": launch}}
    (mcpdial.folder / "playwright.json").write_text(json.dumps(settings))
    program = [*peers.NODE, peers.NODE_MODULES / "@playwright" / "mcp" / "cli.js", "--config", "playwright.json"]
    sandbox = "--no-sandbox" if os.geteuid() == 0 else "--sandbox"
    process = mcpdial("start", Stdio(*program, sandbox), "--as", "browser", "--json").json["pid"]
    call = partial(mcpdial, "call", "browser")

    call("browser_navigate", f"url={page}")
    snapshot = call("browser_snapshot").out
    assert page in snapshot
    field, button = (re.search(rf'"{label}".*?\[ref=(\w+)\]', snapshot)[1] for label in ("Name", "Order"))
    call("browser_type", f"target={field}", "text=Ann")
    call("browser_click", f"target={button}")
    assert "Ordered for Ann" in call("browser_snapshot").out
    call("browser_take_screenshot", "-o", "shot.png")
    assert (mcpdial.folder / "shot.png").read_bytes().startswith(b"\x89PNG")

    tree = descendants(process)
    assert any(b"chromium" in Path(f"/proc/{pid}/cmdline").read_bytes() for pid in living(tree))
    mcpdial("stop", "browser") if end == "stop" else os.kill(process, 9)
    eventually(lambda: not living([process, *tree]), 30)
    assert ("no server" if end == "stop" else "is gone") in call(
        "browser_snapshot", status=2 if end == "stop" else 3
    ).err


def test_a_database_keeps_its_tables(mcpdial):
    file = mcpdial.configure("own.json", db={"command": peers.program("mcp1.30"), "args": [f"{HERE}/sqlite_server.py"]})

    def query(sql, status=0):
        return mcpdial("call", "db", "query", f"sql={sql}", "--config", file, status=status)

    mcpdial("start", "db", "--config", file)
    query("create table orders (amount)")
    query("insert into orders values (2), (3)")
    assert query("select sum(amount) from orders").json == [[5]]
    mcpdial("stop", "db")
    assert "no such table" in query("select * from orders", status=1).err


@pytest.mark.parametrize("name", ["everything-http", "everything-sse", "sdk2-stdio", "sdk2-http", "time-sdk1.6"])
def test_a_started_server_looks_as_it_does_directly(mcpdial, name):
    server = SERVERS[name]
    tool, arguments, expected = server.call
    with server.start(mcpdial.folder) as target:
        mcpdial("start", target, "--as", "it")
        direct, started = (mcpdial("info", each, "--json").json for each in (target, "it"))
        assert all(direct[key] == started[key] for key in ("serverInfo", "protocolVersion", "instructions"))
        direct, started = (mcpdial("describe", each, tool, "--json").json for each in (target, "it"))
        assert direct == started
        assert expected in mcpdial("call", "it", tool, *(f"{key}={value}" for key, value in arguments.items())).out


@pytest.mark.parametrize("name", ["everything-sse", "sdk1.30-http"])
def test_a_server_that_restarts_has_lost_its_session(mcpdial, name, monkeypatch):
    server, port = SERVERS[name], free_port()
    monkeypatch.setattr("tests.interop.servers.free_port", lambda: port)
    with server.start(mcpdial.folder) as url:
        mcpdial("start", url, "--as", "it")
    with server.start(mcpdial.folder):
        assert "is gone" in mcpdial("call", "it", "get-sum", "a=1", "b=2", status=3).err


def test_a_legacy_task(mcpdial):
    mcpdial("start", Stdio(*EVERYTHING, "stdio"), "--as", "it")
    task = mcpdial("call", "it", "simulate-research-query", "topic=moss", "--detach").out.strip()
    assert "moss" in mcpdial("task", "it", "--", task, "result").out
