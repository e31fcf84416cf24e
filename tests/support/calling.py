"""For tests of the server framework: a server with its own defaults behind each transport, and calls round by round."""

import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from mcpdial import Client, server, testing
from mcpdial.server import User

from . import STATELESS

ALL_INPUTS = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}


class Server(server.Server):
    """The `serve` fixture can take it. A request is from the user that its `_meta` names."""

    run_stdio, serve_http = testing.Server.run_stdio, testing.Server.serve_http

    def __init__(self, name="test", *, middleware=(), **options):
        super().__init__(name, middleware=[_identify, *middleware], **options)


async def _identify(request, call_next):
    request.user = User(request.meta["user"]) if request.meta.get("user") else None
    return await call_next(request)


@pytest.fixture
def dial(serve, servers, version):
    """Connects a client to a server, over each transport and in each era."""
    targets = {}

    def connected(served, **options):
        if served not in targets:
            targets[served] = serve(served)
        return servers.enter_context(Client(targets[served], protocol_version=version, timeout=20, **options))

    return connected


def post(url, method, params, *, user=None, capabilities=ALL_INPUTS):
    """One stateless request. Returns its result, or its error."""
    meta = {
        "io.modelcontextprotocol/protocolVersion": STATELESS,
        "io.modelcontextprotocol/clientCapabilities": capabilities,
        "user": user,
    }
    headers = {
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": STATELESS,
        "Mcp-Method": method,
        "Mcp-Name": params.get("name") or params.get("uri") or params.get("taskId", ""),
    }
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}})
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=20)) as connection:
        connection.request("POST", "/mcp", body, headers)
        response = json.load(connection.getresponse())
    return response.get("result", response.get("error"))


def call(url, name, arguments=None, *, after=None, answers=None, **options):
    """One round of a tool call: the first, or the one `after` a result that asked for input."""
    params = {"name": name, "arguments": arguments or {}}
    if after is not None:
        params["requestState"] = after["requestState"]
    if answers is not None:
        params["inputResponses"] = answers
    return post(url, "tools/call", params, **options)


def accept(value):
    return {"action": "accept", "content": {"value": value}}


def text_of(result):
    return result["content"][0]["text"]
