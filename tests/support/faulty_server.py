"""A stdio server that misbehaves: `faulty_server.py VERSION FAULT...`. Its tool `run` runs its argument `code`.

pids=PATH  notes its own process id there, and those of its helpers
eof=PATH   creates that file when its input ends
stubborn   ignores SIGTERM and the end of its input, and so do its helpers
helpers    starts three: a child, one in a session of its own, and an orphaned daemon
mute       answers nothing
do=CODE    runs the code before it serves
"""

import json
import os
import signal
import sys
import time

version, faults = sys.argv[1], dict(word.partition("=")[::2] for word in sys.argv[2:])


def note_pid():
    with open(faults.get("pids", os.devnull), "a") as file:
        print(os.getpid(), file=file)


def start_helper(*, leaves_session, is_orphan):
    if os.fork() == 0:
        os.close(0)
        if leaves_session:
            os.setsid()
        if not (is_orphan and os.fork()):
            note_pid()
            time.sleep(100)
        os._exit(0)


def write(data, descriptor=1):
    with open(descriptor, "wb", closefd=False) as stream:
        stream.write(data)


def result_of(request):
    match request["method"]:
        case "server/discover" if version >= "2026":
            return {"supportedVersions": [version], "capabilities": {"tools": {}}}
        case "initialize":
            return {"protocolVersion": version, "capabilities": {"tools": {}}}
        case "tools/list":
            return {"tools": [{"name": "run", "inputSchema": {"type": "object"}}]}
        case "tools/call":
            names = globals() | {"id": request["id"], "text": os.getpid()}
            exec(request["params"]["arguments"].get("code", ""), names)
            return {"content": [{"type": "text", "text": str(names["text"])}]}
    return None


if "stubborn" in faults:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
note_pid()
if "helpers" in faults:
    start_helper(leaves_session=False, is_orphan=False)
    start_helper(leaves_session=True, is_orphan=False)
    start_helper(leaves_session=True, is_orphan=True)
exec(faults.get("do", ""))
for line in sys.stdin.buffer:
    request = json.loads(line)
    if "id" in request and "method" in request and "mute" not in faults:
        result = result_of(request)
        outcome = {"error": {"code": -32601, "message": "no"}} if result is None else {"result": result}
        write(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}).encode() + b"\n")
if "eof" in faults:
    open(faults["eof"], "w").close()
if "stubborn" in faults:
    time.sleep(100)
