"""The soak's server: `soak_server.py TRANSPORT VERSION LEDGER PORT`. It shares no code with mcpdial.

Its tool appends the argument `n` to the file LEDGER. The argument `fate` says how it answers: late, twice, never...
"""

import asyncio
import json
import os
import sys

transport, version, ledger_path, port = sys.argv[1:]
ledger = os.open(ledger_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
sessions = {}


def result_of(request):
    match request["method"]:
        case "server/discover" if version >= "2026":
            return {"supportedVersions": [version], "capabilities": {"tools": {}}}
        case "initialize":
            return {"protocolVersion": version, "capabilities": {"tools": {}}}
        case "tools/list":
            return {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]}
        case "tools/call":
            number = request["params"]["arguments"]["n"]
            os.write(ledger, b"%d\n" % number)
            return {"content": [{"type": "text", "text": f"{number} {os.getpid()}"}]}
    return None


def answer(request, write, cut):
    """Calls `write` with the frames, now, later or never."""
    result = result_of(request)
    outcome = {"error": {"code": -32601, "message": "no"}} if result is None else {"result": result}
    frame = json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}).encode()
    match request.get("params", {}).get("arguments", {}).get("fate"):
        case "never":
            pass
        case "cut":
            cut()
        case "late":
            asyncio.get_running_loop().call_later(0.005, write, [frame])
        case "twice":
            write([frame, frame])
        case "forget":
            sessions.clear()
            write([frame])
        case _:
            write([frame])


def write_lines(frames):
    sys.stdout.buffer.write(b"\n".join([*frames, b""]))
    sys.stdout.buffer.flush()


async def serve_stdio():
    reader = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    async for line in reader:
        if "id" in (request := json.loads(line)):
            answer(request, write_lines, lambda: os._exit(1))


def as_events(frames):
    return b"".join(b"data: %b\n\n" % frame for frame in frames)


def respond(writer, status, body=b"", kind="application/json", extra=""):
    head = f"HTTP/1.1 {status} -\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n{extra}\r\n"
    writer.write(head.encode() + body)


def serve_streamable(writer, verb, path, session, request):
    if session and session not in sessions:
        return respond(writer, 404)
    if verb != "POST" or "id" not in request:
        return respond(writer, 202 if verb == "POST" else 405)
    extra = ""
    if request["method"] == "initialize":
        sessions[session := os.urandom(8).hex()] = None
        extra = f"Mcp-Session-Id: {session}\r\n"

    def write(frames):
        body, kind = (
            (frames[0], "application/json") if transport == "json" else (as_events(frames), "text/event-stream")
        )
        respond(writer, 200, body, kind, extra)

    return answer(request, write, writer.transport.abort)


def serve_old_sse(writer, verb, path, _, request):
    if verb == "GET":
        sessions[endpoint := f"/{os.urandom(8).hex()}"] = writer
        head = "HTTP/1.1 200 -\r\nContent-Type: text/event-stream\r\n\r\n"
        writer.write(f"{head}event: endpoint\ndata: {endpoint}\n\n".encode())
    elif stream := sessions.get(path):
        respond(writer, 202)
        if "id" in request:
            answer(request, lambda frames: stream.write(as_events(frames)), stream.transport.abort)
    else:
        respond(writer, 404)


async def serve_connection(reader, writer):
    serve = serve_old_sse if transport == "old-sse" else serve_streamable
    try:
        while True:
            start, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().lower().split("\r\n")
            headers = dict(line.split(": ", 1) for line in lines if line)
            body = await reader.readexactly(int(headers.get("content-length", 0)))
            verb, path, _ = start.split()
            serve(writer, verb.upper(), path, headers.get("mcp-session-id"), json.loads(body or "{}"))
    except (OSError, EOFError):
        writer.close()


async def serve_http():
    async with await asyncio.start_server(serve_connection, "127.0.0.1", int(port), reuse_port=True):
        print(flush=True)
        await asyncio.to_thread(sys.stdin.read)  # so that it ends with the soak


asyncio.run(serve_stdio() if transport == "stdio" else serve_http())
