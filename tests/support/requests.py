"""What must hold for any body that a server is sent. The property test and the fuzzer share it."""

import asyncio
import json
from dataclasses import dataclass
from datetime import date
from typing import Literal

from mcpdial._wire import envelope, headers, methods
from mcpdial._wire.codec import NotJsonError, decode
from mcpdial.server import Context, Limits, Server
from tests.support import STATELESS

crashes = []
server = Server("target", page_size=1, limits=Limits(answer_time=0.001, sessions=10), on_crash=crashes.append)


@dataclass
class Order:
    items: dict[str, int]
    due: date | None = None


@server.tool
async def place(order: Order, rush: bool = False) -> Order:
    return order


@server.tool(inputSchema={"type": "object", "properties": {"n": {"type": "integer", "x-mcp-header": "N"}}})
async def raw(**arguments):
    return arguments


@server.tool
async def ask(context: Context) -> str:
    context.progress(1)
    return (await context.elicit("Sure?", {"sure": {"type": "boolean"}}, key="sure")).action


@server.resource("x://rows/{n}{?tags*}")
async def row(n: int, tags: list[str] | None = None) -> str:
    return "a row"


@server.prompt
async def review(language: Literal["c", "rust"]) -> str:
    return language


META = {
    "io.modelcontextprotocol/protocolVersion": STATELESS,
    "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}},
    "io.modelcontextprotocol/logLevel": "info",
    "progressToken": 1,
}
HANDSHAKE = {"protocolVersion": "2025-03-26", "capabilities": {"elicitation": {}}, "clientInfo": {"name": "n"}}
_CALLS = [
    ("initialize", HANDSHAKE),
    ("server/discover", {}),
    ("tools/list", {"cursor": "e30=.00"}),
    ("tools/call", {"name": "place", "arguments": {"order": {"items": {"fig": 2}, "due": "2027-01-02"}}}),
    ("tools/call", {"name": "raw", "arguments": {"n": 1}}),
    ("tools/call", {"name": "ask", "inputResponses": {"sure": {"action": "accept", "content": {"sure": True}}}}),
    ("tools/call", {"name": "ask", "requestState": "e30=.00"}),
    ("resources/read", {"uri": "x://rows/1?tags=a&tags=b"}),
    ("resources/subscribe", {"uri": "x://rows/1"}),
    ("prompts/get", {"name": "review", "arguments": {"language": "c"}}),
    (
        "completion/complete",
        {"ref": {"type": "ref/prompt", "name": "review"}, "argument": {"name": "language", "value": "r"}},
    ),
    ("logging/setLevel", {"level": "info"}),
    ("subscriptions/listen", {"notifications": {"toolsListChanged": True, "resourceSubscriptions": ["x://rows/1"]}}),
]
REQUESTS = [
    {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | meta}
    for method, params in _CALLS
    for meta in ({}, {"_meta": META})
]


async def _post(body, given):
    """The status, the headers and the messages. The caller hangs up on a subscription."""
    sent, incoming = [], asyncio.Queue()
    incoming.put_nowait({"type": "http.request", "body": body})

    async def send(message):
        sent.append(message)
        if methods.ACKNOWLEDGED.name.encode() in message.get("body", b""):
            incoming.put_nowait({"type": "http.disconnect"})

    given = {"host": "localhost", "content-type": "application/json"} | given
    listed = [(name.lower().encode(), value.encode(errors="replace")) for name, value in given.items()]
    await server({"type": "http", "method": "POST", "path": "/mcp", "headers": listed}, incoming.get, send)
    answered, text = dict(sent[0]["headers"]), b"".join(each["body"] for each in sent[1:])
    is_stream = answered.get(b"content-type") == b"text/event-stream"
    frames = [line[6:] for line in text.split(b"\n") if line.startswith(b"data: ")] if is_stream else [text]
    return sent[0]["status"], answered, [json.loads(frame) for frame in frames if frame]


async def check_request(body):
    """It is sent with no session, and in one."""
    try:
        message = decode(body)
    except NotJsonError as error:
        message = error
    is_valid = envelope.fault(message) is None
    is_request = is_valid and {"id", "method"} <= message.keys()
    mirrors = {headers.VERSION: STATELESS, "Mcp-Param-N": "1"}
    if is_request:
        mirrors |= headers.routing_headers(methods.named(message["method"]), envelope.params_of(message))
    crashes.clear()
    async with asyncio.timeout(30):
        session = (await _post(json.dumps(REQUESTS[0]).encode(), {}))[1][b"mcp-session-id"].decode()
        for given in (mirrors, {headers.SESSION: session}):
            status, _, messages = await _post(body, given)
            assert status < 500 and not crashes, crashes
            if type(message) is list and given is not mirrors:  # a batch, which this session may send
                continue
            assert not any(map(envelope.fault, messages)), messages
            responses = [each for each in messages if "method" not in each]
            if not is_valid:
                code = -32700 if isinstance(message, NotJsonError) else -32600
                assert (status, [each["error"]["code"] for each in responses]) == (400, [code])
            elif is_request and not (message["method"] == methods.LISTEN.name and status == 200):
                assert [each["id"] for each in responses] == [message["id"]]
