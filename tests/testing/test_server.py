"""The test server, spoken to without mcpdial's client."""

import asyncio
import http.client
import io
import json
import subprocess
import sys
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlsplit

import msgspec
import pytest

from mcpdial import Client
from mcpdial.testing import Server
from tests.support import LEGACY, STATELESS

PREFIX = "io.modelcontextprotocol/"
HANDSHAKE = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": {"name": "raw", "version": "1"}}


def request(method, version=STATELESS, **params):
    meta = {"_meta": {PREFIX + "protocolVersion": version, PREFIX + "clientCapabilities": {}}} if version else {}
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | meta}


def post(url, body, headers=None, verb="POST"):
    """The status, and the code of the error if there is one."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=10)
    try:
        connection.request(verb, "/mcp", body if isinstance(body, bytes) else json.dumps(body), headers or {})
        response = connection.getresponse()
        is_json = response.getheader("Content-Type") == "application/json"
        return response.status, json.load(response).get("error", {}).get("code") if is_json else None
    finally:
        connection.close()


def mirrors(method, version=STATELESS, **more):
    return {"MCP-Protocol-Version": version, "Mcp-Method": method} | more


def lines(server, *frames):
    source = b"".join((each if isinstance(each, bytes) else json.dumps(each).encode()) + b"\n" for each in frames)
    server.run_stdio(io.BytesIO(source), sink := io.BytesIO())
    return [json.loads(line) for line in sink.getvalue().splitlines()]


@pytest.mark.parametrize("versions", [[STATELESS], [LEGACY], [STATELESS, LEGACY]], ids=str)
def test_what_is_not_json_rpc_2_gets_32600(versions):
    server, good = Server(versions=versions), request("tools/list")
    bad = [good | {"jsonrpc": each} for each in ("1.0", 2.0, None)]
    bad += [{key: value for key, value in good.items() if key != "jsonrpc"}, [good], good | {"method": 5}, "text"]
    with server.serve_http() as url:
        for frame in bad:
            (answer,) = lines(server, frame)
            assert (answer["error"]["code"], answer["id"]) == (-32600, 1 if isinstance(frame, dict) else None)
            assert post(url, frame, mirrors("tools/list")) == (400, -32600)
        assert lines(server, b"{")[0]["error"]["code"] == post(url, b"{")[1] == -32700
    assert server.received == [frame for frame in bad for _ in range(2)]


def test_the_stateless_rules_over_http():
    server = Server(versions=STATELESS)

    @server.tool
    def where(region: Annotated[str, msgspec.Meta(extra_json_schema={"x-mcp-header": "Region"})]):
        return region

    call, named = request("tools/call", name="where", arguments={"region": "é"}), {"Mcp-Name": "where"}
    with server.serve_http() as url:
        assert post(url, call, mirrors("tools/call", **named, **{"Mcp-Param-Region": "=?base64?w6k=?="})) == (200, None)
        for wrong in (mirrors("tools/call", **named), mirrors("tools/call"), mirrors("tools/list"), {}):
            assert post(url, call, wrong) == (400, -32020)
        assert post(url, request("x/y"), mirrors("x/y")) == post(url, request("ping"), mirrors("ping")) == (404, -32601)
        assert post(url, request("tools/list", "2099-01-01"), mirrors("tools/list", "2099-01-01")) == (400, -32022)
        assert post(url, request("tools/list", None), mirrors("tools/list")) == (400, -32602)
        assert post(url, request("initialize", None, **HANDSHAKE)) == (400, -32022)
        assert post(url, b"", verb="GET")[0] == 405
        assert post(url, call, {"Origin": "https://example.com"})[0] == 403
    assert server.received_headers[0]["mcp-name"] == "where"


def test_the_legacy_rules():
    server, listing = Server(versions=["2025-03-26"]), request("tools/list", None)

    async def converse():
        transport = server.transport()
        await transport.open(print)
        return [await transport.send(each) for each in (listing, request("initialize", None, **HANDSHAKE), [listing])]

    early, handshake, batch = asyncio.run(converse())
    assert (early["error"]["code"], handshake["result"]["protocolVersion"]) == (-32600, "2025-03-26")
    assert batch == [{"jsonrpc": "2.0", "id": 1, "result": {"tools": []}}]
    with server.serve_http() as url:
        assert post(url, listing)[0] == 400
        assert post(url, listing, {"Mcp-Session-Id": "unknown"})[0] == 404


@dataclass
class Tree:
    children: "list[Tree]"


def test_schemas_come_from_the_types():
    server = Server()

    @server.tool(title="Grow")
    def grow(tree: Tree, times: int = 1) -> Tree:
        return Tree([tree] * times)

    with Client(server) as client:
        (tool,) = client.list_tools()
        assert (tool.title, tool.input_schema["required"], tool.output_schema["type"]) == ("Grow", ["tree"], "object")
        assert client.call_tool("grow", {"tree": Tree([]), "times": 2}, into=Tree) == Tree([Tree([]), Tree([])])


def test_print_stays_off_the_wire_and_the_end_of_input_ends_the_process(monkeypatch):
    monkeypatch.delenv("PYTHONASYNCIODEBUG")  # which reports the slow steps of a busy machine
    program = "from mcpdial.testing import Server; s = Server(); s.tool(lambda: print('hi'), name='t'); s.run_stdio()"
    call = json.dumps(request("tools/call", name="t"))
    run = subprocess.run([sys.executable, "-c", program], input=call, capture_output=True, text=True, timeout=60)
    assert (run.returncode, run.stderr, json.loads(run.stdout)["result"]["content"]) == (0, "hi\n", [])
