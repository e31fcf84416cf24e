"""The server that the transport tests run. LIMITS and OPTIONS hold its settings, and NOTES names a file of events."""

import asyncio
import ctypes
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
import warnings
from collections import defaultdict
from contextlib import asynccontextmanager, suppress

from mcpdial import AsyncClient
from mcpdial.server import Context, Limits, RpcError, Server, User, engine

gates = defaultdict(asyncio.Event)


def note(text):
    with open(os.environ["NOTES"], "a") as notes:
        print(text, file=notes)


async def lifespan():
    note("lifespan started")
    await asyncio.sleep(float(os.environ.get("SLOW_START", 0)))
    if reason := os.environ.get("EXIT_AT_START"):
        sys.exit(reason)
    yield
    await asyncio.sleep(float(os.environ.get("SLOW_END", 0)))
    note("lifespan ended")


limits = Limits(**json.loads(os.environ.get("LIMITS", "{}")))
server = Server("served", lifespan=lifespan, limits=limits, **json.loads(os.environ.get("OPTIONS", "{}")))


async def check_key(request, call_next):
    if (key := request.headers.get("key")) == "slow":
        await asyncio.sleep(1000)
    if key not in ("ann", "bob"):
        raise RpcError(-32000, "Wrong key")
    request.user = User(key)
    return await call_next(request)


if os.environ.get("KEYS"):
    server.middleware(check_key)


@server.tool
async def echo(text: str = "", times: int = 1) -> str:
    return text * times


@server.tool
async def hold(gate: str, context: Context, times: int = 1, disconnect: bool = False) -> str:
    """Until `release` is called."""
    context.progress(1)
    note(f"{gate} started")
    if disconnect:
        context.disconnect()
    try:
        await gates[gate].wait()
    except asyncio.CancelledError:
        note(f"{gate} cancelled")
        raise
    context.progress(2)
    note(f"{gate} finished")
    return gate * times


@server.tool
async def release(gate: str) -> None:
    gates[gate].set()


@server.tool
async def until_noted(text: str) -> str:
    """Needs no second request, which a server that is ending would refuse."""
    note("waiting")
    while True:
        with open(os.environ["NOTES"]) as notes:
            if text in notes.read().splitlines():
                return text
        await asyncio.sleep(0.01)


@server.tool
async def nap(seconds: float) -> str:
    await asyncio.sleep(seconds)
    return "awake"


@server.tool
def block(name: str = "block") -> None:
    note(f"{name} started")
    time.sleep(1000)


@server.tool
def clean_up_late(context: Context) -> None:
    engine.CLEAN_UP_TIME = 60  # for a busy machine
    try:
        context.wait(context.roots())
    finally:
        time.sleep(0.05)
        note("cleaned up")


@server.tool(run_on="main")
def block_main() -> None:
    block("block_main")


@server.tool(run_on="main")
def miss_a_signal() -> None:
    """As when one comes just before the wait begins."""
    usual = signal.signal(signal.SIGTERM, lambda *_: signal.signal(signal.SIGTERM, usual))
    block("miss_a_signal")


@server.tool
async def block_in_executor() -> None:
    await asyncio.to_thread(block, "block_in_executor")


@server.tool
async def exit_in_executor() -> None:
    await asyncio.to_thread(sys.exit)


@server.tool
async def exit_in_task() -> None:
    async def helper():
        sys.exit(3)

    await asyncio.gather(helper())


@server.tool
def end_a_child() -> str:
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[20])
    with warnings.catch_warnings(action="ignore"):  # of a fork among threads
        child.start()
    child.terminate()
    child.join()
    return str(child.exitcode)


@server.tool
async def ignore_cancellation() -> None:
    note("ignore_cancellation started")
    while True:
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(1000)


@server.tool
def plain() -> str:
    return "plain"


@server.tool
def noisy() -> str:
    print("from print")
    os.write(1, b"from the descriptor\n")
    ctypes.CDLL(None).puts(b"from C")
    child = "import sys; print('from a child', repr(sys.stdin.read()))"
    subprocess.run([sys.executable, "-S", "-c", child], check=True)
    return repr(sys.stdin.read())


@server.tool
async def modules() -> str:
    return " ".join(sys.modules)


@server.tool
async def update(uri: str, times: int = 1) -> None:
    for _ in range(times):
        server.updated(uri)
        await asyncio.sleep(0)


@server.tool
async def chatter(context: Context, times: int) -> str:
    for step in range(times):
        context.progress(step, message="x" * 10_000)
        await asyncio.sleep(0)
    note("chatter finished")
    return "said"


@server.tool
async def ask(context: Context) -> str:
    return str(await context.roots())


@server.tool
async def call_itself() -> None:
    async with AsyncClient(server) as client:
        await client.call_tool("echo")


@server.resource("note://{name}")
def resource(name: str) -> str:
    return name


def in_fastapi(*, is_wired=False):
    from fastapi import FastAPI

    @asynccontextmanager
    async def wired(app):
        async with server.running():
            yield

    app = FastAPI(lifespan=wired if is_wired else None)
    app.get("/own")(lambda: "own")

    @app.middleware("http")
    async def pass_on(request, call_next):
        return await call_next(request)

    app.mount("/tools", server)
    return app


def in_wired_fastapi():
    return in_fastapi(is_wired=True)


def beside_django():
    from django.conf import settings
    from django.core.asgi import get_asgi_application
    from django.http import JsonResponse
    from django.urls import path

    class Urls:
        urlpatterns = (path("own", lambda request: JsonResponse("own", safe=False)),)

    settings.configure(ROOT_URLCONF=Urls, ALLOWED_HOSTS=["127.0.0.1"])
    django = get_asgi_application()

    async def application(scope, receive, send):
        is_ours = scope["type"] == "lifespan" or scope["path"].startswith("/mcp")
        await (server if is_ours else django)(scope, receive, send)

    return application


def alone():
    return server


if __name__ == "__main__":
    print("before the run")
    server.run(port=int(sys.argv[1]) if sys.argv[1:] else None)
