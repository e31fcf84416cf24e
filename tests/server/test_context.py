"""What a function learns and tells through its Context, on both eras."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcpdial import Client
from mcpdial.server import Context
from tests.support import calling, eventually
from tests.support.calling import Server

dial = calling.dial


def give_up(_):
    raise InterruptedError


@pytest.mark.parametrize("run_on", ["pool", "loop"])
def test_progress_only_rises_and_comes_before_the_result(dial, run_on):
    server, steps = Server(), []

    @server.tool(run_on=run_on)
    def work(context: Context):
        for done in (0, 2, 2, 1, float("nan")):
            context.progress(done)
        context.progress(3, 3, "done")

    dial(server).call_tool("work", on_progress=steps.append)
    assert [(each.progress, each.total, each.message) for each in steps] == [
        (0, None, None),
        (2, None, None),
        (3, 3, "done"),
    ]


def test_progress_goes_on_after_a_question(dial):
    server, steps = Server(), []

    @server.tool
    async def work(context: Context):
        context.progress(1)
        await context.roots()
        context.progress(2)

    dial(server, roots=[]).call_tool("work", on_progress=steps.append)
    assert [each.progress for each in steps] == [1, 2]


def test_each_client_gets_its_own_logs_from_its_own_level(dial):
    server, both_run = Server(), threading.Barrier(3, timeout=20)

    @server.tool
    def work(context: Context):
        both_run.wait()
        for level in ("debug", "info", "error"):
            context.log(level, {"for": context.user.id}, logger="shop")

    levels = {"ann": "info", "bob": "error", "cy": None}
    logs = {user: [] for user in levels}
    clients = {user: dial(server, log_level=level, on_log=logs[user].append) for user, level in levels.items()}
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda user: clients[user].call_tool("work", meta={"user": user}), clients))
    eventually(lambda: all(logs[user] and logs[user][-1].level == "error" for user in ("ann", "bob")))
    assert {user: [(each.level, each.data["for"], each.logger) for each in logs[user]] for user in logs} == {
        "ann": [("info", "ann", "shop"), ("error", "ann", "shop")],
        "bob": [("error", "bob", "shop")],
        "cy": [],
    }


def test_nothing_is_sent_for_a_call_that_has_ended(dial):
    server, contexts, seen = Server(), [], []

    @server.tool
    async def work(context: Context):
        for earlier in contexts:
            earlier.progress(1)
            earlier.log("error", "late")
        contexts.append(context)

    client = dial(server, log_level="debug", on_message=seen.append)
    client.call_tool("work")
    client.call_tool("work")
    assert not {each.message.get("method") for each in seen} & {"notifications/progress", "notifications/message"}


def test_who_calls(dial, version, transport):
    server = Server()

    @server.tool
    def who(context: Context):
        said = [context.user.id, context.meta["x/note"], context.client_info.name, sorted(context.client_capabilities)]
        return {"said": said, "version": context.protocol_version, "tenant": context.headers.get("x-tenant")}

    ann = dial(server, client_info={"name": "anns-host", "version": "1"}, roots=[])
    bob = dial(server, client_info={"name": "bobs-host", "version": "1"})
    for client, user in [(ann, "ann"), (bob, "bob"), (ann, "ann")]:
        options = {} if transport == "stdio" else {"headers": {"X-Tenant": user}}
        told = client.call_tool("who", meta={"user": user, "x/note": 1}, **options).structured_content
        assert told["said"][:3] == [user, 1, f"{user}s-host"]
        assert ("roots" in told["said"][3]) == (user == "ann")
        assert (told["version"], told["tenant"]) == (version, user if options else None)


@pytest.mark.parametrize("tool", ["waits", "polls"])
def test_a_caller_who_gives_up_cancels_only_that_call(dial, tool):
    server, cancelled, go_on = Server(), [], threading.Event()

    @server.tool
    async def waits(context: Context):
        context.progress(1)
        try:
            while not go_on.is_set():
                await asyncio.sleep(0.005)
        except asyncio.CancelledError:
            cancelled.append(context.user.id)
            raise

    @server.tool
    def polls(context: Context):
        context.progress(1)
        eventually(lambda: context.is_cancelled or go_on.is_set())
        if context.is_cancelled:
            cancelled.append(context.user.id)

    ann, bob, has_started = dial(server), dial(server), threading.Event()
    with ThreadPoolExecutor() as pool:
        bobs = pool.submit(bob.call_tool, tool, meta={"user": "bob"}, on_progress=lambda _: has_started.set())
        assert has_started.wait(20)
        with pytest.raises(InterruptedError):
            ann.call_tool(tool, meta={"user": "ann"}, on_progress=give_up)
        eventually(lambda: cancelled)
        go_on.set()
        assert not bobs.result().is_error
    assert cancelled == ["ann"]


def test_misuse_is_a_crash_that_the_log_explains(caplog):
    server = Server()

    @server.tool
    async def misuse(how: str, context: Context):
        if how == "wait":
            context.wait(context.roots())
        elif how == "log":
            context.log("loud", "x")
        await context.ask("tools/list", {})

    with Client(server) as client:
        for how, hint in [("wait", "use await"), ("log", "not a log level"), ("ask", "not a request for input")]:
            assert "reference" in client.call_tool("misuse", {"how": how}).text
            assert hint in caplog.text


@pytest.mark.parametrize("is_task", [False, True])
def test_a_report_with_no_json_form_does_not_fail_the_call(dial, caplog, is_task):
    server = Server()

    @server.tool(task=is_task)
    def work(context: Context):
        context.log("warning", OSError("password"))
        context.progress(1, float("inf"))
        return "done"

    client = dial(server, log_level="info")
    assert client.call_tool("work", on_progress=lambda _: None).text == "done"
    assert "notifications/progress was not sent" in caplog.text and "password" not in caplog.text


def test_a_question_on_another_loop_fails_and_names_wait(dial, caplog):
    server = Server()

    @server.tool
    def ask(context: Context):
        return asyncio.run(context.roots())

    assert "reference" in dial(server, roots=["a://b"]).call_tool("ask").text
    assert "pass it to context.wait()" in caplog.text


def noting(events, name):
    async def lifespan():
        events.append(f"open {name}")
        yield name
        events.append(f"close {name}")

    return lifespan


def test_a_lifespan_runs_once_for_all_callers_and_outlasts_their_calls(version):
    server = Server(lifespan=noting(events := [], "pool"))

    @server.tool
    def pool(context: Context):
        return context.lifespan

    @server.tool
    async def hang(context: Context):
        try:
            context.progress(1)
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.2)
            events.append("rolled back")

    with server.serve_http() as url:
        for _ in range(2):
            with Client(url, protocol_version=version) as client:
                assert client.call_tool("pool").text == "pool"
        with Client(url, protocol_version=version) as client, pytest.raises(InterruptedError):
            client.call_tool("hang", on_progress=give_up)
    assert events == ["open pool", "rolled back", "close pool"]


def test_an_included_server_has_its_own_lifespan_also_if_it_comes_late():
    events = []
    outer, early, late = (Server(lifespan=noting(events, name)) for name in ("outer", "early", "late"))

    def value(context: Context):
        return context.lifespan

    outer.tool(value)
    early.tool(value)
    late.tool(lambda: events[-1], name="last")
    outer.include(early, "a")
    outer.include(early, "b")
    with Client(outer) as client:
        assert [client.call_tool(name).text for name in ("value", "a_value", "b_value")] == ["outer", "early", "early"]
        outer.include(late)
        assert client.call_tool("last").text == "open late"
    assert events == ["open outer", "open early", "open late", "close late", "close early", "close outer"]
