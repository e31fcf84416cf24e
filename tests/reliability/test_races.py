"""A cancellation, a close or the end of the loop, at the worst moment. Most try each turn of the loop in turn."""

import asyncio
import gc
import os
import signal
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import trio

from mcpdial import AsyncClient, AsyncHub, Client, McpError, RequestTimeoutError, TransportError
from mcpdial.server.local import InProcess
from mcpdial.testing import Server
from tests.support import LEGACY, eventually, has_subscribers
from tests.support.loop_steps import step_loop, step_loop_and_cancel_all
from tests.support.processes import faulty_server, is_alive

FORM = {"method": "elicitation/create", "params": {"message": "?", "requestedSchema": {"properties": {}}}}


def in_own_loop(pool, work):
    return pool.submit(asyncio.run, asyncio.wait_for(work, 30))


@pytest.mark.parametrize("end", [step_loop, step_loop_and_cancel_all])
def test_the_end_of_the_loop_lets_a_close_finish(scripted, end):
    class Slow(InProcess):
        async def aclose(self):
            await asyncio.sleep(0.01)
            closed.append(self)

    async def main(target, count):
        client = await AsyncClient(target).connect()
        closing = asyncio.create_task(client.aclose())
        await end(count)
        return closing

    legacy, closed = scripted("json", LEGACY), []
    for count in range(12):
        asyncio.run(main(legacy.target, count))
        asyncio.run(main(Slow(Server()._host.running), count))
    assert len(closed) == 12
    legacy.wait_for("DELETE", 12)


def test_a_call_that_arrives_from_another_thread_as_the_loop_ends(scripted):
    async def main():
        client = await AsyncClient(server.target).connect()
        job = in_own_loop(pool, client.call_tool("echo"))
        # This blocks, so that the loop's last turn admits the call.
        eventually(lambda: "_start_submitted" in repr(list(asyncio.get_running_loop()._ready)))
        return job

    server = scripted("json")
    with ThreadPoolExecutor(1) as pool, pytest.raises(TransportError, match="closed") as caught:
        asyncio.run(main()).result()
    assert not caught.value.may_have_run and not server.seen("tools/call")


def test_a_call_from_another_thread_that_wakes_the_loop_too_late(scripted, monkeypatch):
    async def main():
        client = await AsyncClient(scripted("json").target).connect()
        loop, wake = asyncio.get_running_loop(), client._engine_loop.call_soon
        monkeypatch.setattr(client._engine_loop, "call_soon", lambda *args: eventually(loop.is_closed) and wake(*args))
        job = in_own_loop(pool, client.call_tool("echo"))
        eventually(lambda: client._engine_loop._submitted)
        return job, client

    with ThreadPoolExecutor(1) as pool, pytest.raises(TransportError, match="client is closed"):
        asyncio.run(main())[0].result()


def test_a_call_from_another_thread_that_the_end_of_the_loop_cuts_short_may_have_run(scripted):
    async def main():
        client = await AsyncClient(server.target).connect()
        job = in_own_loop(pool, client.call_tool("echo"))
        await asyncio.to_thread(server.wait_for, "tools/call")
        return job

    server = scripted("json")
    server.on("tools/call", lambda request: None)
    with ThreadPoolExecutor(1) as pool, pytest.raises(TransportError, match="closed") as caught:
        asyncio.run(main()).result()
    assert caught.value.may_have_run


@pytest.mark.skipif(sys.platform == "win32", reason="uvloop does not run there")
def test_a_cancelled_connect_on_uvloop_closes_none_of_the_programs_files():
    import uvloop

    async def main(count):
        client = AsyncClient(faulty_server())
        connecting = asyncio.create_task(client.connect())
        await step_loop(count)
        connecting.cancel()
        await asyncio.wait([connecting])
        await client.aclose()
        return [os.open(os.devnull, os.O_RDONLY) for _ in range(20)]

    for count in range(8):
        descriptors = uvloop.run(main(count))
        gc.collect()
        for descriptor in descriptors:
            os.close(descriptor)  # raises if it has been closed already


def test_connect_works_straight_after_a_cancelled_one():
    async def main():
        with trio.CancelScope() as scope:
            scope.cancel()
            await client.connect()
        async with client:
            await trio.sleep(0.05)
            return await client.list_tools()

    client = AsyncClient(faulty_server())
    assert [tool.name for tool in trio.run(main)] == ["run"]


async def cancelled_once_the_engine_is_done(enter, is_done):
    class HoldUp(trio.abc.Instrument):
        def after_task_step(self, task):
            trio.lowlevel.remove_instrument(self)
            eventually(is_done)
            time.sleep(0.1)

    trio.lowlevel.add_instrument(HoldUp())
    with trio.CancelScope() as scope:
        scope.cancel()
        await enter()
    assert scope.cancelled_caught


@pytest.mark.skipif(sys.platform == "win32", reason="looks for a process with signal 0")
def test_a_cancellation_that_strikes_after_the_engine_has_connected(scripted):
    server = scripted("stdio")
    client = AsyncClient(server.target)
    trio.run(cancelled_once_the_engine_is_done, client.__aenter__, lambda: client._engine.own.connector.era)
    eventually(lambda: not any(map(is_alive, server.listener.pids)))


def test_a_cancellation_that_strikes_after_the_engine_has_subscribed():
    async def main():
        async with AsyncClient(server) as client:
            events = client.listen(tools=True)
            await cancelled_once_the_engine_is_done(events.__aenter__, lambda: events._listener.agreed)
            eventually(lambda: not has_subscribers(server))

    server = Server()
    trio.run(main)


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
def test_ctrl_c_while_leaving_a_subscription():
    def hold_up_the_engine():
        eventually(lambda: client._engine_loop._submitted)
        signal.raise_signal(signal.SIGINT)
        is_interrupted.wait(10)

    server, is_interrupted = Server(), threading.Event()
    with Client(server) as client:
        with pytest.raises(KeyboardInterrupt), client.listen(tools=True):
            client._engine_loop.call_soon(hold_up_the_engine)
        is_interrupted.set()
        eventually(lambda: not has_subscribers(server))


def test_a_call_that_fails_between_rounds_may_have_run(scripted):
    async def crash_meanwhile(_):
        server.seen("tools/call")[0].cut()
        await client._engine.own.connector.last_era.ended.wait()
        return {"action": "decline"}

    async def main():
        async with client:
            await client.call_tool("echo")

    server = scripted("stdio")
    server.on("tools/call", {"resultType": "input_required", "inputRequests": {"q": FORM}})
    client = AsyncClient(server.target, on_elicitation=crash_meanwhile, restart=False)
    with pytest.raises(TransportError, match="restart=False") as caught:
        asyncio.run(main())
    assert caught.value.may_have_run


@pytest.mark.skipif(sys.version_info < (3, 12), reason="has no eager tasks")
def test_eager_tasks(version):
    async def main():
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        async with AsyncClient(server, on_notification=notes.append) as client, client.listen(tools=True) as events:
            for _ in range(3):
                server.changed("tools")
                assert await events.next(10)

    server, notes = Server(versions=[version]), []
    asyncio.run(main())
    assert [note.method for note in notes].count("notifications/tools/list_changed") == 3


def test_no_handler_starts_after_a_close(stateless):
    async def main(count):
        client = await AsyncClient(stateless.target, on_elicitation=lambda _: asyncio.Event().wait()).connect()
        await client.list_tools()
        call = asyncio.create_task(client.call_tool("echo"))
        for _ in range(count):
            await asyncio.sleep(0)
            time.sleep(0.01)  # so that the answer comes on the same turn each time
        await client.aclose()
        with pytest.raises(TransportError, match="closed"):
            await asyncio.wait_for(call, 10)

    stateless.on("tools/call", {"resultType": "input_required", "inputRequests": {"q": FORM}})
    for count in range(8):
        asyncio.run(main(count))


def test_a_subscription_does_not_overtake_the_end_of_the_last_one(scripted):
    async def main():
        async with AsyncClient(server.target) as client:
            first = await client.listen(resources=["x://a"]).__aenter__()
            leaving = asyncio.create_task(first.__aexit__())
            await step_loop(1)
            async with client.listen(resources=["x://a"]):
                await leaving
                assert done == ["subscribe", "unsubscribe", "subscribe"]

    server, done = scripted("json", LEGACY), []
    server.on("resources/subscribe", lambda _: done.append("subscribe") or {})
    server.on("resources/unsubscribe", lambda _: time.sleep(0.1) or done.append("unsubscribe") or {})
    asyncio.run(main())


def test_a_subscription_can_be_entered_straight_after_a_refusal(stateless):
    async def main():
        async with AsyncClient(stateless.target) as client:
            events = client.listen(tools=True)
            with pytest.raises(McpError, match="not yet"):
                await events.__aenter__()
            async with events:
                assert events.agreed.tools
            assert await events.next() is None

    stateless.once("subscriptions/listen", lambda request: request.error(-32603, "not yet"))
    asyncio.run(main())


def test_iteration_ends_if_the_client_closes_just_as_a_wait_begins(monkeypatch):
    with Client(Server()) as client, client.listen(tools=True) as events:
        monkeypatch.setattr(events, "_may_wait", lambda: client.close() or True)
        assert list(events) == []


def test_a_consumer_that_others_beat_to_every_event_still_times_out(monkeypatch):
    def announce():
        while not finished.wait(0.01):
            server.changed("tools")

    server, finished = Server(), threading.Event()
    with ThreadPoolExecutor(1) as pool, Client(server) as client, client.listen(tools=True) as events:
        monkeypatch.setattr(events, "_pop", events._listener.events.ready.clear)
        pool.submit(announce)
        try:
            with pytest.raises(RequestTimeoutError):
                events.next(2)
        finally:
            finished.set()


@pytest.mark.parametrize("count", range(3))
def test_entering_a_hubs_subscription_as_the_hub_closes(count):
    async def main():
        hub = await AsyncHub({"only": Server()}, patience=3600).connect()
        closing = asyncio.create_task(hub.aclose())
        await step_loop(count)
        with suppress(McpError):
            async with hub.listen(tools=True) as events:
                assert await events.next() is None
        await closing

    asyncio.run(asyncio.wait_for(main(), 30))


def test_no_task_is_finalized_in_the_callers_thread():
    """Python would ignore a Ctrl-C that struck in asyncio's callback for it."""

    async def watch():
        weakref.finalize(asyncio.current_task(), lambda: threads.append(threading.current_thread()))

    threads = []
    with Client(Server()) as client:
        for _ in range(20):
            client._engine_loop.run(watch())
    assert len(threads) == 20 and threading.current_thread() not in threads
