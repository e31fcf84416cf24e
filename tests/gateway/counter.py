"""A server with state, which is quick to start: python counter.py [SECONDS_TO_START]

It notes each start in the file that STARTS names.
"""

import json
import os
import sys
import time

TOOLS = {"count": False, "pid": True, "variable": True, "echo": True}
if "STARTS" in os.environ:
    with open(os.environ["STARTS"], "a") as starts:
        print(os.getpid(), file=starts)
time.sleep(float(sys.argv[1]) if sys.argv[1:] else 0)
count = 0


def call(name, arguments):
    global count
    count += name == "count"
    time.sleep(arguments.get("seconds", 0))
    texts = {"count": count, "pid": os.getpid(), "variable": os.environ.get(arguments.get("name", ""))}
    return {"content": [{"type": "text", "text": str(texts.get(name, " ".join(map(str, arguments.values()))))}]}


for line in sys.stdin:
    message = json.loads(line)
    method, params = message.get("method"), message.get("params", {})
    if method == "initialize":
        info = {"name": "counter", "version": "7"}
        result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}
        answer = {"result": result | {"instructions": "It counts."}}
    elif method == "tools/list":
        schema = {"inputSchema": {"type": "object"}}
        tools = [{"name": name, "annotations": {"readOnlyHint": reads}} | schema for name, reads in TOOLS.items()]
        answer = {"result": {"tools": tools}}
    elif method == "tools/call" and params["name"] in TOOLS:
        answer = {"result": call(params["name"], params.get("arguments") or {})}
    else:
        answer = {"error": {"code": -32601, "message": "Method not found"}}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
