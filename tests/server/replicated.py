"""The server that the tests of replicas run. Its settings and notes are as in served.py."""

import asyncio
import gc
import json
import logging
import os
import sys
from collections import Counter
from dataclasses import dataclass

from mcpdial.server import Context, Limits, RpcError, Server, User


def note(text):
    with open(os.environ["NOTES"], "a") as notes:
        print(text, file=notes)


async def user_of(token):
    name, *scopes = token.split("+")
    return User(name, scopes)


async def redact(request, call_next):
    try:
        result = await call_next(request)
    except asyncio.CancelledError:
        note("middleware cancelled")
        raise
    except RpcError as error:
        raise RpcError(error.code, error.message.replace("fig", "***")) from None
    if request.method != "tools/call":
        return result
    note(f"saw {result.get('resultType', 'result')}")
    return json.loads(json.dumps(result).replace('"fig"', '"***"'))


options = {"name": "shop", "auth": user_of} | json.loads(os.environ.get("OPTIONS", "{}"))
options["middleware"] = [redact] if options.pop("redacts", False) else []
server = Server(limits=Limits(**json.loads(os.environ.get("LIMITS", "{}"))), **options)
logging.basicConfig(level="WARNING")


@dataclass
class Word:
    word: str


def started(context, name):
    note(f"{name} started")
    return f"{context.user.id} {name}"


@server.tool
async def work(context: Context, name: str = "work", seconds: float = 0) -> str:
    said = started(context, name)
    if seconds:
        context.progress(1)
        await asyncio.sleep(seconds)
    return said


@server.tool(task=True)
async def job(context: Context, name: str, seconds: float = 0, asks: bool = False, until: str = "") -> str:
    said = started(context, name)
    await (hold(context, until) if until else asyncio.sleep(seconds))
    return f"{said} {(await context.elicit(said, into=Word)).word}" if asks else said


@server.tool(task=True)
async def bulky(context: Context, size: int, asks: bool) -> str:
    if asks:
        await context.elicit("a" * size, into=Word)
    return "a" * size


@server.tool(task="manual")
async def later(context: Context, until: str = "", fails: bool = False) -> str:
    word = (await context.elicit(started(context, "later"), into=Word)).word
    await context.start_task()
    if until:
        await hold(context, until)
    if fails:
        raise RpcError(-32050, f"No {word}.")
    return word


@server.tool
async def ask(context: Context, name: str = "ask", times: int = 1, until: str = "") -> str:
    said = started(context, name)
    answer = await context.elicit(said, into=Word)
    note(f"{name} answered")
    if until:
        await hold(context, until)
    return f"{said} {answer.word * times}"


@server.tool
async def hold(context: Context, name: str, times: int = 1) -> str:
    """Until its name is noted."""
    context.progress(1)
    try:
        while True:
            with open(os.environ["NOTES"]) as notes:
                if name in notes.read().splitlines():
                    break
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        note(f"{name} cancelled")
        raise
    context.progress(2)
    return name * times


@server.tool
async def say(context: Context) -> None:
    for level in ("debug", "error"):
        context.log(level, level)


@server.tool
async def client(context: Context) -> str:
    return json.dumps([context.protocol_version, context.client_capabilities, context.client_info.name])


@server.tool
async def update(uri: str, times: int = 1, seconds: float = 0) -> None:
    for _ in range(times):
        server.updated(uri)
    await asyncio.sleep(seconds)


@server.tool
async def objects() -> str:
    """How many there are of each class of mcpdial, redis and asyncio."""
    gc.collect()
    kinds = [type(each) for each in gc.get_objects() if not (isinstance(each, asyncio.Handle) and each.cancelled())]
    modules = ("mcpdial", "redis", "asyncio", "_asyncio")
    return json.dumps(Counter(each.__qualname__ for each in kinds if str(each.__module__).startswith(modules)))


@server.resource("scoped://{name}", scopes=["read"])
@server.resource("note://{name}")
def resource(name: str) -> str:
    return name


if __name__ == "__main__":
    server.run(port=int(sys.argv[1]))
