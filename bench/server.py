"""A stateless server that costs almost nothing: it finds the id, and pastes it into bytes made in advance.

    python bench/server.py stdio|http [--tools N]

Over HTTP it prints its port, and answers with an event stream on the path /events and with JSON on any other.
"""

import argparse
import functools
import json
import os
import re
import selectors
import socket

ID = re.compile(rb'"id":\s*("[^"]*"|\d+)')
METHOD = re.compile(rb'"method":\s*"([^"]*)"')
ARGUMENTS = re.compile(rb'"arguments":\s*\{"(\w+)":\s*(\d+)')
LENGTH = re.compile(rb"content-length:\s*(\d+)", re.IGNORECASE)
CACHE_HINTS = {"ttlMs": 0, "cacheScope": "private"}


def encoded(result):
    return json.dumps({"resultType": "complete", **result}, separators=(",", ":")).encode()


def definitions(count):
    def schema(**properties):
        return {"type": "object", "properties": properties, "required": list(properties)}

    number, text = {"type": "integer"}, {"type": "string"}
    row = schema(id=number, name=text, score={"type": "number"}, active={"type": "boolean"})
    own = [
        {"name": "double", "inputSchema": schema(n=number)},
        {"name": "text", "inputSchema": schema(size=number)},
        {
            "name": "rows",
            "inputSchema": schema(rows=number),
            "outputSchema": schema(rows={"type": "array", "items": row}),
        },
    ]
    filler = [
        {
            "name": f"search_{n}",
            "description": f"Search collection {n} for the records that match a query, best first.",
            "inputSchema": schema(
                query=text | {"description": "What to look for"},
                limit=number | {"minimum": 1, "maximum": 100},
                order=text | {"enum": ["newest", "oldest", "best"]},
            ),
        }
        for n in range(count - len(own))
    ]
    return own + filler


@functools.cache
def fixed(method):
    if method == b"server/discover":
        return encoded({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}, **CACHE_HINTS})
    return encoded({"tools": definitions(options.tools), **CACHE_HINTS})


@functools.cache
def tool_result(argument, digits):
    number = int(digits)
    if argument == b"rows":
        rows = [{"id": n, "name": f"row {n}", "score": n / 7, "active": n % 2 == 0} for n in range(number)]
        return encoded({"content": [], "structuredContent": {"rows": rows}})
    text = str(2 * number) if argument == b"n" else ("All work and no play. " * (number // 22 + 1))[:number]
    return encoded({"content": [{"type": "text", "text": text}]})


def answer(request):
    """The pieces of the response, or none for a notification."""
    found = ID.search(request)
    if found is None:
        return []
    arguments = ARGUMENTS.search(request)
    result = tool_result(*arguments.groups()) if arguments else fixed(METHOD.search(request)[1])
    return [b'{"jsonrpc":"2.0","id":%b,"result":' % found[1], result, b"}"]


def write_all(write, pieces):
    """Small pieces in one write, and a large one without copying it."""
    for data in [b"".join(pieces)] if sum(map(len, pieces)) < 1 << 20 else pieces:
        write(data)


def serve_stdio():
    rest = b""
    with open(1, "wb", buffering=0) as output:
        while chunk := os.read(0, 65536):
            *lines, rest = (rest + chunk).split(b"\n")
            write_all(output.write, [piece for line in lines if (parts := answer(line)) for piece in (*parts, b"\n")])


def serve_http():

    selector, listener = selectors.DefaultSelector(), socket.create_server(("127.0.0.1", 0), backlog=1024)
    selector.register(listener, selectors.EVENT_READ)
    print(listener.getsockname()[1], flush=True)
    while True:
        for key, _ in selector.select():
            if key.fileobj is listener:
                connection, _ = listener.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(connection, selectors.EVENT_READ, bytearray())
                continue
            try:
                is_open = serve_some(key.fileobj, key.data)
            except ConnectionError:
                is_open = False
            if not is_open:
                selector.unregister(key.fileobj)
                key.fileobj.close()


def serve_some(connection, buffer):
    chunk = connection.recv(65536)
    buffer += chunk
    head, blank, body = bytes(buffer).partition(b"\r\n\r\n")
    length = LENGTH.search(head)
    if blank and len(body) >= int(length[1] if length else 0):
        buffer.clear()
        write_all(connection.sendall, http_response(head, answer(body)))
    return bool(chunk)


def http_response(head, pieces):
    if not pieces:
        status = b"202 Accepted" if head.startswith(b"POST") else b"405 Method Not Allowed"
        return [b"HTTP/1.1 %b\r\nContent-Length: 0\r\n\r\n" % status]
    if head.startswith(b"POST /events"):
        pieces = [b"event: message\ndata: ", *pieces, b"\n\n"]
        start = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n"
        return [start % sum(map(len, pieces)), *pieces, b"\r\n0\r\n\r\n"]
    start = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    return [start % sum(map(len, pieces)), *pieces]


parser = argparse.ArgumentParser()
parser.add_argument("transport", choices=["stdio", "http"])
parser.add_argument("--tools", type=int, default=3)
options = parser.parse_args()
serve_stdio() if options.transport == "stdio" else serve_http()
