"""It fits into real programs."""

import asyncio
import json
import random
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import pytest
import pytest_asyncio

from mcpdial import AsyncClient, Client, TransportError
from tests.support import eventually, free_port
from tests.support.processes import faulty_server, is_alive, run_program
from tests.support.runtimes import BlockingProxy
from tests.support.scripted import notification, text


def echo(request):
    return text(str(request.params["arguments"]["n"]))


def test_64_threads_share_one_client(connect, script):
    script.on("tools/call", echo)
    client = connect(script)
    with ThreadPoolExecutor(64) as pool:
        answers = list(pool.map(lambda n: int(client.call_tool("echo", {"n": n}).text), range(256)))
    assert answers == list(range(256))
    assert len(script.seen("tools/list")) == 1


def test_500_calls_in_flight_are_answered_out_of_order(connect, stateless, many_descriptors):
    stateless.on("tools/call", lambda request: request.finished.wait(60) and None if stateless.is_http else None)
    client = connect(stateless)
    jobs = [client.start("call_tool", "echo", {"n": n}) for n in range(500)]
    eventually(lambda: len(stateless.seen("tools/call")) == 500, 60)
    for request in random.Random(0).sample(stateless.seen("tools/call"), 500):
        request.result(echo(request))
    assert [int(job.result().text) for job in jobs] == list(range(500))


@pytest.fixture
def many_descriptors():
    """Both ends of every connection are in this process."""
    resource = pytest.importorskip("resource")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_closing_from_elsewhere_fails_the_calls_in_flight(connect, script):
    script.on("tools/call", lambda request: None)
    client = connect(script)
    jobs = [client.start("call_tool", "echo") for _ in range(10)]
    script.wait_for("tools/call", 10)
    for closing in [client.start("close") for _ in range(3)]:
        closing.result()
    for job in jobs:
        with pytest.raises(TransportError, match=r"closed.*may have run"):
            job.result()
    with pytest.raises(TransportError, match="closed") as caught:
        client.call_tool("echo")
    assert not caught.value.may_have_run


def test_closing_at_any_moment_leaves_no_call_waiting(runtime, stateless):
    def call_until_closed():
        with pytest.raises(TransportError, match="closed"):
            while client.call_tool("echo").text == "ok":
                calls.append(1)

    with ThreadPoolExecutor(8) as pool:
        for enough in range(8):
            client, calls = BlockingProxy(runtime, runtime.client_type(stateless.target)), []
            client.connect()
            callers = [pool.submit(call_until_closed) for _ in range(8)]
            eventually(lambda: len(calls) >= enough * 3)  # noqa: B023
            client.close()
            for caller in callers:
                caller.result(10)


def test_closing_ends_a_connect_that_waits(runtime, stateless):
    stateless.on("server/discover", lambda request: None)
    client = BlockingProxy(runtime, runtime.client_type(stateless.target))
    connecting = client.start("connect")
    stateless.wait_for("server/discover")
    client.close()
    with pytest.raises(TransportError, match="closed"):
        connecting.result(10)


def test_clients_close_in_any_order_and_connect_again(connect):
    first, second = connect(faulty_server()), connect(faulty_server())
    first.close()
    assert second.call_tool("run").text
    first.connect()
    second.close()
    assert first.call_tool("run").text


def test_an_async_client_is_called_and_closed_from_another_loop(connect):
    client = connect(faulty_server())
    if not client.runtime.is_async:
        pytest.skip("it has no loop of the user's")
    pid = int(asyncio.run(client.real.call_tool("run")).text)
    asyncio.run(client.real.aclose())
    assert not is_alive(pid)


def test_a_handler_calls_and_closes_the_client(connect, script):
    seen = []

    def on_progress(_):
        seen.append(client.real.call_tool("echo").text)
        client.real.close()

    async def on_progress_async(_):
        seen.append((await client.real.call_tool("echo")).text)
        await client.real.aclose()

    def report(request):
        request.emit(notification("notifications/progress", progressToken=request.meta["progressToken"], progress=1))

    script.once("tools/call", report)
    client = connect(script)
    with pytest.raises(TransportError, match="closed"):
        client.call_tool("echo", on_progress=on_progress_async if client.runtime.is_async else on_progress)
    assert seen == ["ok"]


@pytest_asyncio.fixture
async def fixture_client():
    async with AsyncClient(faulty_server()) as client:  # which is left in another task than it was entered in
        yield client


@pytest.mark.asyncio
async def test_a_pytest_asyncio_fixture(fixture_client):
    assert is_alive(int((await fixture_client.call_tool("run")).text))


def test_a_fastapi_lifespan():
    import fastapi
    import uvicorn

    @asynccontextmanager
    async def lifespan(app):
        async with AsyncClient(faulty_server()) as app.state.client:
            yield

    app, port = fastapi.FastAPI(lifespan=lifespan), free_port()

    @app.get("/")
    async def index():
        return int((await app.state.client.call_tool("run")).text)

    # With a loop of its choice, an older uvicorn makes uvloop the policy for all later tests.
    server = uvicorn.Server(uvicorn.Config(app, "127.0.0.1", port, log_config=None, ws="none", loop="none"))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        eventually(lambda: server.started)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}") as page:
            pid = json.load(page)
    finally:
        server.should_exit = True
        thread.join()
    assert not is_alive(pid)


def test_the_blocking_client_inside_a_running_loop(stateless):
    async def cell():
        with Client(stateless.target) as client:
            return client.call_tool("echo").text

    assert asyncio.run(cell()) == "ok"


def test_uvloop(script):
    uvloop = pytest.importorskip("uvloop")

    async def main():
        async with AsyncClient(script.target) as client:
            calls = (client.call_tool("echo", {"n": "x" * 100_000 * n}) for n in range(10))
            assert [len(each.text) for each in await asyncio.gather(*calls)] == [100_000 * n for n in range(10)]
            script.once("tools/call", lambda request: request.cut())
            with pytest.raises(TransportError, match="may have run"):
                await client.call_tool("echo")
            return (await client.call_tool("echo", {"n": "back"})).text

    script.on("tools/call", echo)
    assert uvloop.run(main()) == "back"


def test_a_loop_without_pipes_borrows_a_private_one_and_still_runs_the_handlers(scripted, monkeypatch):
    """As the selector loop of Windows must."""
    monkeypatch.setattr("mcpdial._runtime.loop.has_pipes", lambda loop: False)
    script = scripted("stdio")

    async def main():
        loops = asyncio.Queue()
        async with AsyncClient(
            script.target, on_notification=lambda _: loops.put(asyncio.get_running_loop())
        ) as client:
            assert (await client.call_tool("echo")).text == "ok"
            script.push(notification("x/y"))
            assert await loops.get() is asyncio.get_running_loop() is not client._engine_loop.loop

    asyncio.run(main())


FORKING = """
    import asyncio, gc, json, os, sys, trio, warnings, mcpdial
    from tests.support.runtimes import RUNTIMES, BlockingProxy
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
    name, target = sys.argv[1:]
    kind = next(each for each in RUNTIMES if each.name == name)
    target = mcpdial.Stdio(*json.loads(target)) if target.startswith("[") else target
    runtime = kind()
    with BlockingProxy(runtime, runtime.client_type(target)) as client:
        client.call_tool("echo", {"n": "before"})
        if os.fork() == 0:
            client.runtime = runtime = kind()
            try:
                client.call_tool("echo", {"n": "inherited"})
            except mcpdial.TransportError as error:
                print(str(error).rpartition(": ")[2])
            with BlockingProxy(runtime, runtime.client_type(target)) as own:
                print(own.call_tool("echo", {"n": "child"}).text)
            client.close()
            gc.collect()
        else:
            assert os.wait()[1] == 0
            print(client.call_tool("echo", {"n": "after"}).text)
    runtime.stop()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="there is no fork")
def test_after_a_fork_a_new_client_works_and_the_inherited_one_touches_nothing(runtime, legacy):
    legacy.on("tools/call", echo)
    target = legacy.target if legacy.is_http else json.dumps([legacy.target.command, *legacy.target.args])
    refusal = "this client belongs to the parent process. Make a new one."
    assert run_program(FORKING, runtime.name, target).splitlines() == [refusal, "child", "after"]
    before, child, after = legacy.seen("tools/call")
    assert (child.params["arguments"], len(legacy.seen("initialize"))) == ({"n": "child"}, 2)
    if legacy.is_http:
        ended = [request.headers["Mcp-Session-Id"] for request in legacy.seen("DELETE")]
        assert ended == [child.headers["Mcp-Session-Id"], before.headers["Mcp-Session-Id"]]
    assert after.id == before.id + 1
