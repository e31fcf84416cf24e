"""A server with state in its memory. Its argument is its protocol version."""

import asyncio
import os
import sys

from mcpdial.server import Context, Server

server = Server("notes", "1.5", instructions="Keep notes.", versions=[sys.argv[1]])
notes = []


@server.tool
def note(text: str) -> str:
    print(f"noted {text}, with {os.environ.get('API_KEY')}", file=sys.stderr, flush=True)
    notes.append(text)
    server.updated("notes://all")
    return " ".join(notes)


@server.resource("notes://all")
def everything() -> str:
    return " ".join(notes)


@server.prompt
def review() -> str:
    return f"Review {len(notes)}"


@server.tool
def pid() -> str:
    return str(os.getpid())


@server.tool
def crash() -> str:
    print("out of cheese", file=sys.stderr, flush=True)
    os._exit(7)


@server.tool
async def ask(context: Context) -> str:
    form = await context.elicit("Where to?", {"zip": {"type": "string"}})
    return str(form.content)


@server.tool
async def roots(context: Context) -> str:
    return " ".join(each.uri for each in await context.roots())


@server.tool
async def wait_for(text: str, context: Context) -> str:
    notes.append("waiting")
    try:
        while text not in notes:
            context.progress(1, 2, "halfway")
            await asyncio.sleep(0.05)
    except asyncio.CancelledError:
        notes.append("cancelled")
        raise
    return f"saw {text}"


server.tool(wait_for, name="job", task=True)
server.tool(ask, name="asking_job", task=True)

if __name__ == "__main__":
    print("open the door to log in", file=sys.stderr, flush=True)
    with open("servers.pids", "a") as pids:
        print(os.getpid(), file=pids)
    server.run()
