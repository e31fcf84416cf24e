"""Where functions run, and for how long."""

import asyncio
import contextvars
import sys
import threading

import pytest

from mcpdial import AsyncClient, Client, Stdio
from mcpdial.server import Context, Limits, Server
from tests.support import eventually

TENANT = contextvars.ContextVar("tenant")


async def until(condition):
    await asyncio.to_thread(eventually, condition)


@pytest.mark.asyncio
async def test_the_pool_is_bounded_and_one_caller_cannot_fill_it(version):
    server = Server("test", limits=Limits(threads=3, threads_per_caller=2))
    started, threads, release = [], set(), threading.Event()

    @server.tool
    def block(who: str):
        started.append(who)
        threads.add(threading.current_thread())
        release.wait(30)

    @server.tool
    async def ping(): ...

    async with AsyncClient(server, protocol_version=version) as ann, AsyncClient(server) as bob:
        calls = [asyncio.create_task(ann.call_tool("block", {"who": "ann"})) for _ in range(5)]
        await until(lambda: len(started) == 2)
        calls += [asyncio.create_task(bob.call_tool("block", {"who": "bob"})) for _ in range(2)]
        await until(lambda: len(started) == 3)
        await ann.call_tool("ping")
        assert started == ["ann", "ann", "bob"]
        release.set()
        assert not any(each.is_error for each in await asyncio.gather(*calls))
    assert (len(started), len(threads)) == (7, 3)
    await until(lambda: not any(each.is_alive() for each in threads))


def test_context_variables_reach_a_thread_and_do_not_stay_there(version):
    server = Server("test", limits=Limits(threads=1))

    @server.middleware
    async def set_tenant(request, call_next):
        if name := request.params.get("arguments", {}).get("name"):
            TENANT.set(name)
        return await call_next(request)

    @server.tool
    def tenant(name: str = ""):
        seen = TENANT.get("nobody")
        TENANT.set("left behind")
        return seen

    with Client(server, protocol_version=version) as client:
        assert [client.call_tool("tenant", {"name": name}).text for name in ("ann", "bob", "")] == [
            "ann",
            "bob",
            "nobody",
        ]


def test_a_function_runs_where_it_asks_to(version):
    program = """
import asyncio, threading
from mcpdial.server import Server

def where():
    return {"main": threading.current_thread() is threading.main_thread(), "loop": bool(asyncio._get_running_loop())}

server = Server("test")
for place in ("pool", "main", "loop"):
    server.tool(where, name=place, run_on=place)
server.run()
"""
    with Client(Stdio(sys.executable, "-c", program), protocol_version=version) as client:
        assert client.call_tool("pool").structured_content == {"main": False, "loop": False}
        assert client.call_tool("main").structured_content["main"]
        assert client.call_tool("loop").structured_content["loop"]


def test_a_function_that_takes_too_long_is_given_up(version):
    server, ended = Server("test", limits=Limits(call_time=0.05)), []

    @server.tool
    async def waits():
        try:
            await asyncio.Event().wait()
        finally:
            ended.append("waits")

    @server.tool(timeout=0.5)
    def works(context: Context):
        eventually(lambda: context.is_cancelled)
        ended.append("works")

    with Client(server, protocol_version=version) as client:
        for name, seconds in [("waits", "0.05 s"), ("works", "0.5 s")]:
            result = client.call_tool(name)
            assert (result.is_error, seconds in result.text) == (True, True)
        eventually(lambda: ended == ["waits", "works"])


def test_a_call_that_was_given_up_while_it_waited_never_runs(version):
    server, release, ran = Server("test", limits=Limits(threads=1)), threading.Event(), []
    server.tool(lambda: release.wait(30), name="block", timeout=0.5)
    server.tool(lambda: ran.append("late"), name="late", timeout=0.05)
    server.tool(lambda: ran.append("next"), name="next")
    with Client(server, protocol_version=version) as client:
        assert client.call_tool("block").is_error
        assert client.call_tool("late").is_error
        release.set()
        client.call_tool("next")
    assert ran == ["next"]
