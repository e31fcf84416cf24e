"""The least that a server on asyncio, and uvicorn, can spend: python floor.py [PORT]

It parses a request, checks and runs nothing, and pastes the id into an answer that mcpdial's `tools.py` gave before.
"""

import asyncio
import subprocess
import sys
from pathlib import Path

from msgspec import Raw, json

answers = {}


def result_of(request):
    """It asks once for each method and tool."""
    if (key := (request["method"], request["params"].get("name"))) not in answers:
        meta = {"protocolVersion": "2026-07-28", "clientCapabilities": {}}
        params = request["params"] | {"_meta": {f"io.modelcontextprotocol/{name}": meta[name] for name in meta}}
        command = [sys.executable, Path(__file__).with_name("tools.py"), "mcpdial"]
        printed = subprocess.check_output(command, input=json.encode(request | {"params": params}))
        answers[key] = json.decode(printed, type=dict[str, Raw]).get("result", Raw(b"{}"))
    return answers[key]


def answer(frame):
    if "id" not in (request := json.decode(frame)):
        return b""
    return json.encode({"jsonrpc": "2.0", "id": request["id"], "result": result_of(request)})


async def application(scope, receive, send):
    body = answer((await receive())["body"])
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200 if body else 202, "headers": headers})
    await send({"type": "http.response.body", "body": body})


class Lines(asyncio.Protocol):
    unread = b""

    def data_received(self, data):
        *lines, self.unread = (self.unread + data).split(b"\n")
        sys.stdout.buffer.write(b"".join(answer(line) + b"\n" for line in lines))
        sys.stdout.buffer.flush()


# As mcpdial does, so that glibc does not map fresh pages for every read.
bytes(4 << 20)
if sys.argv[1:]:
    import uvicorn

    options = {"loop": "asyncio", "http": "httptools", "lifespan": "off", "access_log": False, "server_header": False}
    uvicorn.run(application, port=int(sys.argv[1]), **options)
else:
    loop = asyncio.new_event_loop()
    loop.run_until_complete(loop.connect_read_pipe(Lines, sys.stdin))
    loop.run_forever()
