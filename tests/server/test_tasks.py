"""Tasks: through a client on both eras and every transport, and request by request on the wire."""

import asyncio
import gc
import hashlib
import io
import json
import os
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from mcpdial import AsyncClient, Client, McpError, RequestTimeoutError, ServerError, Task, server
from mcpdial.gateway import Gateway
from mcpdial.server import Context, Limits, RpcError, ToolFailure, User
from mcpdial.server.tasks.jobs import Tasks
from tests.server.callers import encoded, initialize, request
from tests.support import LEGACY, STATELESS, calling, eventually
from tests.support.calling import Server, accept, call, post, text_of
from tests.support.clock import ManualClock

dial = calling.dial
EXTENSION = "io.modelcontextprotocol/tasks"
TAKES_TASKS = calling.ALL_INPUTS | {"extensions": {EXTENSION: {}}}
ANN, BOB = {"meta": {"user": "ann"}}, {"meta": {"user": "bob"}}
everywhere = pytest.mark.parametrize("transport", ["stdio", "json", "in-process"])
in_process = pytest.mark.parametrize("transport", ["in-process"])
both_kinds = pytest.mark.parametrize("kind", ["", "_plainly"], ids=["async", "plain"])


def workshop(kind=Server, *, replay=False, **limits):
    """Its `events` say what its tools have done. `hold` ends when its `gate` is set."""
    shop = kind("workshop", limits=Limits(**{"shutdown_time": 0.2} | limits), replay=replay)
    shop.events, shop.gate = events, gate = [], threading.Event()

    @shop.tool(name="needed", task="required")
    @shop.tool(name="direct")
    @shop.tool(task=True)
    async def echo(text: str = "", times: int = 1) -> str:
        return text * times

    @shop.tool(name="direct_plainly")
    @shop.tool(task=True)
    def echo_plainly(text: str = "") -> str:
        return text

    @shop.tool(name="hurried", task=True, timeout=0.05)
    @shop.tool(task=True)
    async def hold(context: Context) -> list[str]:
        events.append("start")
        context.progress(1, 2_000_000)
        try:
            while not gate.is_set():
                await asyncio.sleep(0.005)
        except asyncio.CancelledError:
            await asyncio.sleep(0.01)  # a second cancellation would strike here
            events.append("cancelled")
            raise
        return ["held"]

    @shop.tool(task=True)
    def hold_plainly(context: Context) -> list[str]:
        events.append("start")
        context.progress(1, 2_000_000)
        while not gate.wait(0.005):
            if context.is_cancelled:
                events.append("cancelled")
                break
        return ["held"]

    @shop.tool(task=True)
    async def ask(context: Context) -> str:
        events.append("start")
        both = await asyncio.gather(context.elicit("A", into=str), context.elicit("B", into=str))
        return "".join([*both, await context.elicit("C", into=str)])

    @shop.tool(task=True)
    def ask_plainly(context: Context) -> str:
        return context.wait(ask(context))

    @shop.tool(task="manual")
    async def later(context: Context) -> str:
        events.append("start")
        before = await context.elicit("A", into=str)
        await context.start_task()
        await context.start_task()
        events.append("went on")
        return before + await context.elicit("B", into=str)

    @shop.tool(task="manual")
    def later_plainly(context: Context) -> str:
        return context.wait(later(context))

    @shop.tool(task=True)
    async def fail(how: str) -> int:
        errors = {"failure": ToolFailure("No figs."), "rpc": RpcError(-32050, "Closed.", [1]), "exit": SystemExit(1)}
        errors |= {"crash": KeyError("secret"), "data": RpcError(1, "", object()), "cancel": asyncio.CancelledError()}
        if how in errors:
            raise errors[how]
        return "secret"

    return shop


def asks_plainly(context: Context) -> str:
    return context.wait(context.elicit("A", into=str))


def lower(params):
    return accept(params.message.lower())


def reaches(client, task, status, **options):
    return eventually(lambda: (now := client.get_task(task, **options)).status == status and now)


def refusal(operation, *arguments, **options):
    with pytest.raises(ServerError) as raised:
        operation(*arguments, **options)
    return raised.value.code, raised.value.message


class Wire:
    """Stateless requests from a client that takes tasks."""

    def __init__(self, url):
        self.url = url

    def call(self, name, arguments=None, **options):
        return call(self.url, name, arguments, capabilities=TAKES_TASKS, **options)

    def send(self, verb, task, **params):
        return post(self.url, f"tasks/{verb}", {"taskId": task["taskId"], **params}, capabilities=TAKES_TASKS)

    def asked(self, task, *messages):
        """Waits until just these questions are open, and gives their keys."""

        def keys():
            asked = self.send("get", task).get("inputRequests", {})
            return [each["params"]["message"] for each in asked.values()] == list(messages) and list(asked)

        return eventually(keys)

    def ended(self, task):
        return eventually(
            lambda: (now := self.send("get", task))["status"] not in ("working", "input_required") and now
        )


@pytest.fixture
def wire(servers):
    return lambda served: Wire(servers.enter_context(served.serve_http()))


# Starting and collecting.


@everywhere
@both_kinds
def test_a_task_is_started_watched_and_collected(dial, kind, version):
    client = dial(shop := workshop())
    task = client.start_task(f"hold{kind}")
    assert task.status == client.get_task(task).status == "working"
    eventually(lambda: client.get_task(task).status_message == "1 of 2000000")
    shop.gate.set()
    expected = ["held"] if version == STATELESS else {"result": ["held"]}
    assert client.task_result(task).structured_content == expected
    other = dial(shop)
    assert other.task_result(task.task_id).structured_content == expected
    assert (other.get_task(task).status, other.get_task(task).status_message) == ("completed", None)
    assert shop.events == ["start"]


@everywhere
def test_call_tool_needs_nothing_extra(dial):
    client = dial(workshop())
    assert [client.call_tool(name, {"text": "é"}).text for name in ("echo", "echo_plainly", "needed")] == ["é"] * 3
    assert client.start_task("direct", {"text": "a"}).text == "a"
    assert client.call_tool("needed", {"txet": "a"}).text.startswith("Invalid arguments")


def test_a_client_that_takes_no_task_gets_a_plain_call(wire):
    url = wire(shop := workshop()).url
    assert text_of(call(url, "echo", {"text": "a"})) == "a"
    needs = {"requiredCapabilities": {"extensions": {EXTENSION: {}}}}
    assert call(url, "needed")["data"] == post(url, "tasks/get", {"taskId": "a"})["data"] == needs
    with Client(shop, protocol_version="2025-06-18", on_elicitation=lower) as old:
        assert old.start_task("later").text == "ab"
        assert refusal(old.call_tool, "needed") == (-32601, "This tool runs only as a task")


def test_a_legacy_client_asks_for_a_task_only_of_a_tool_that_has_them():
    shop = workshop()
    shop.prompt(lambda: "Hello", name="greet")

    async def main():
        await (transport := shop.transport()).open(lambda message: None)
        try:
            capabilities = (await transport.send(json.loads(encoded(initialize()))))["result"]["capabilities"]
            assert capabilities["tasks"] == {"cancel": {}, "requests": {"tools": {"call": {}}}}
            assert "extensions" not in capabilities
            refused = await transport.send(request("tools/call", meta={}, name="direct", task={}))
            assert refused["error"]["code"] == -32601
            assert (
                "messages" in (await transport.send(request("prompts/get", meta={}, name="greet", task={})))["result"]
            )
            assert (await transport.send(request("tasks/get", meta={}, taskId=[])))["error"]["code"] == -32602
        finally:
            await transport.aclose()

    asyncio.run(main())


@in_process
@both_kinds
def test_a_quick_task_is_collected_without_waiting_for_a_poll(dial, kind, monkeypatch):
    monkeypatch.setattr("mcpdial.server.tasks.protocol.MIN_POLL_INTERVAL", 1000)
    monkeypatch.setattr("mcpdial.server.tasks.protocol.MAX_POLL_INTERVAL", 1000)
    assert dial(workshop()).call_tool(f"echo{kind}", {"text": "a"}, max_time=20).text == "a"


@in_process
@pytest.mark.parametrize("name", ["a.b", "é/ %41"])
def test_a_tool_may_have_any_name(dial, name):
    (shop := Server()).tool(lambda: "done", name=name, task="required")
    assert dial(shop).call_tool(name).text == "done"


def test_a_mistake_in_the_option_is_named():
    with pytest.raises(McpError, match="task must be True"):
        Server().tool(lambda: 1, task="yes")
    with pytest.raises(McpError, match="needs a Context"):
        Server().tool(lambda: 1, task="manual")
    with pytest.raises(McpError, match="Only a tool"):
        Server().prompt(lambda: "", task=True)


# Progress.


@everywhere
def test_progress_reaches_the_callback(dial, version):
    shop, heard = Server(), []

    @shop.tool(task="required")
    async def steps(context: Context):
        for number, message in enumerate(["Packing", "x" * 5000], 1):
            context.progress(number, 2, message)
            while len(heard) < number:
                await asyncio.sleep(0.005)

    dial(shop).call_tool("steps", on_progress=heard.append, max_time=20)
    total = 2 if version == LEGACY else None
    assert [(each.progress, each.total, each.message) for each in heard] == [
        (1, total, "Packing"),
        (2, total, "x" * 2000),
    ]


@in_process
def test_a_flood_of_progress_is_few_writes(dial, monkeypatch):
    saves, save, shop = [], Tasks._save, Server()
    monkeypatch.setattr(Tasks, "_save", lambda *arguments: saves.append(1) or save(*arguments))

    @shop.tool(task="required")
    async def flood(context: Context):
        for number in range(500):
            context.progress(number)
            await asyncio.sleep(0)

    started = time.monotonic()
    assert not dial(shop).call_tool("flood").is_error
    assert len(saves) <= 4 + 10 * (time.monotonic() - started)


# Questions.


@everywhere
@both_kinds
def test_a_task_asks_together_and_in_turn(dial, kind):
    client = dial(shop := workshop(replay=True), on_elicitation=lower)
    task = client.start_task(f"ask{kind}")
    reaches(client, task, "input_required")
    assert client.task_result(task).text == "abc"
    assert shop.events == ["start"]


@pytest.mark.parametrize(
    ("transport", "upstream"),
    [("stdio", None), ("json", None), ("in-process", None), ("in-process", LEGACY)],
)
def test_a_task_outlasts_a_handler_that_fails(dial, upstream):
    failures = [KeyError("no window")]

    def flaky(params):
        if failures:
            raise failures.pop()
        return lower(params)

    shop = workshop()
    client = dial(Gateway(shop, protocol_version=upstream) if upstream else shop, on_elicitation=flaky)
    task = client.start_task("ask")
    with pytest.raises(KeyError, match="no window"):
        client.task_result(task)
    assert client.task_result(task).text == "abc"
    assert shop.events == ["start"]


@everywhere
@both_kinds
@pytest.mark.parametrize("replay", [False, True], ids=["suspended", "replayed"])
def test_a_manual_task_asks_before_and_after_its_start(dial, kind, replay, version):
    client = dial(shop := workshop(replay=replay), on_elicitation=lower)
    assert isinstance(task := client.start_task(f"later{kind}"), Task)
    assert client.task_result(task).text == "ab"
    assert shop.events == ["start"] * (2 if replay and version == STATELESS else 1) + ["went on"]


def test_partial_repeated_and_late_answers(wire):
    client = wire(workshop(answer_time=0.01, call_time=0.3))
    first, second = client.asked(task := client.call("ask"), "A", "B")
    time.sleep(0.35)  # neither limit counts in a task
    assert client.send("update", task, inputResponses=[])["code"] == -32602
    client.send("update", task, inputResponses={first: accept("1"), second: "no object", "other": accept("x")})
    assert client.asked(task, "B") == [second]
    client.send("update", task, inputResponses={first: accept("x"), second: accept("2")})
    (third,) = client.asked(task, "C")
    assert third not in (first, second)
    client.send("update", task, inputResponses={third: accept("3")})
    assert text_of(client.ended(task)["result"]) == "123"
    assert "code" not in client.send("update", task, inputResponses={third: accept("x")})
    assert text_of(client.send("get", task)["result"]) == "123"


@in_process
def test_a_question_that_cannot_be_answered_fails_the_task(dial):
    client = dial(shop := workshop())
    assert refusal(client.task_result, client.start_task("ask"))[0] == -32021
    client = dial(shop, on_elicitation=lambda params: accept([]))
    assert "does not fit the form" in refusal(client.task_result, client.start_task("ask"))[1]


@pytest.mark.parametrize(("reply", "text"), [({"code": 1, "message": "Busy"}, "refused"), (None, "No answer")])
def test_a_legacy_client_refuses_a_question_or_stays_silent(reply, text):
    shop = workshop(answer_time=20 if reply else 0.05)

    async def main():
        heard = asyncio.Queue()
        await (transport := shop.transport()).open(heard.put_nowait)
        try:
            hello = request("initialize", meta={}, protocolVersion=LEGACY, capabilities={"elicitation": {}})
            await transport.send(hello)
            task = (await transport.send(request("tools/call", meta={}, name="later", task={})))["result"]["task"]
            result = asyncio.create_task(transport.send(request("tasks/result", meta={}, taskId=task["taskId"])))
            question, related = await heard.get(), {"io.modelcontextprotocol/related-task": {"taskId": task["taskId"]}}
            if reply:
                await transport.send({"jsonrpc": "2.0", "id": question["id"], "error": reply})
            assert text in text_of((await result)["result"])
            assert question["params"]["_meta"] == result.result()["result"]["_meta"] == related
        finally:
            await transport.aclose()

    asyncio.run(main())


def test_a_waiter_that_cannot_answer_leaves_the_task_to_one_that_can(version):
    with workshop().serve_http() as url, Client(url, protocol_version=version, on_elicitation=lower) as able:
        task = able.start_task("ask")
        with Client(url, protocol_version=version) as unable, pytest.raises(McpError, match="elicitation"):
            unable.task_result(task)
        assert able.task_result(task).text == "abc"


@in_process
def test_a_question_can_be_withdrawn(dial):
    shop = Server()

    @shop.tool(task=True)
    async def impatient(context: Context) -> str:
        try:
            return await asyncio.wait_for(context.elicit("A", into=str), 0.05)
        except TimeoutError:
            return await context.elicit("B", into=str)

    def slowly(params):
        time.sleep(0.2 if params.message == "A" else 0)
        return lower(params)

    client = dial(shop, on_elicitation=slowly)
    assert client.task_result(client.start_task("impatient")).text == "b"


# Ends.


@everywhere
@both_kinds
def test_a_cancelled_task_stays_cancelled(dial, kind, version):
    client = dial(shop := workshop())
    task = client.start_task(f"hold{kind}")
    eventually(lambda: shop.events)
    client.cancel_task(task)
    assert client.get_task(task).status == "cancelled"
    eventually(lambda: shop.events == ["start", "cancelled"])
    with pytest.raises(McpError, match="cancelled"):
        client.task_result(task)


@in_process
def test_cancelling_an_ended_task_changes_nothing(dial, version):
    client = dial(workshop())
    client.task_result(task := client.start_task("echo", {"text": "a"}))
    if version == LEGACY:
        assert refusal(client.cancel_task, task) == (-32602, "The task has ended already")
    else:
        client.cancel_task(task)
    assert client.task_result(task).text == "a"


@everywhere
def test_giving_up_a_call_cancels_it_but_giving_up_a_wait_does_not(dial):
    client = dial(shop := workshop())
    with pytest.raises(RequestTimeoutError):
        client.task_result(task := client.start_task("hold"), max_time=0.05)
    with pytest.raises(RequestTimeoutError):
        client.call_tool("hold", max_time=0.5)
    eventually(lambda: shop.events == ["start", "start", "cancelled"])
    assert client.get_task(task).status == "working"


@in_process
def test_failures_are_those_of_a_plain_call(dial, version, caplog):
    client = dial(workshop())

    def result(how):
        return client.task_result(client.start_task("fail", {"how": how}))

    task = client.start_task("fail", {"how": "failure"})
    assert client.task_result(task).text == "No figs."
    assert client.get_task(task).status == ("completed" if version == STATELESS else "failed")
    assert client.get_task(task).status_message == (None if version == STATELESS else "No figs.")
    assert refusal(result, "rpc") == (-32050, "Closed.")
    for how in ("crash", "exit", "cancel", "data", "wrong type"):
        crashed = result(how)
        assert crashed.is_error and "secret" not in crashed.text
        assert crashed.text.split()[-1].strip(".") in caplog.text


@in_process
def test_a_task_has_its_own_time(dial):
    client = dial(first := workshop(call_time=0.2))
    assert "more than 0.05 s" in client.task_result(client.start_task("hurried")).text
    client = dial(second := workshop(call_time=0.2, task_time=0.4))
    assert "more than 0.4 s" in refusal(client.task_result, client.start_task("hold"))[1]
    eventually(lambda: first.events == second.events == ["start", "cancelled"])


def test_a_task_is_kept_for_its_ttl_and_no_longer(wire):
    client = wire(workshop(task_keep_time=0.5))
    started = time.time()
    task = client.call("echo")
    assert task["ttlMs"] >= 86_400_000
    ttl = client.ended(task)["ttlMs"] / 1000
    eventually(lambda: client.send("get", task).get("code") == -32602)
    assert 0.499 <= ttl <= time.time() - started


def test_an_in_process_task_ends_with_its_client(version):
    shop = workshop(shutdown_time=1000)
    with Client(shop, protocol_version=version) as client:
        task = client.start_task("hold")
        eventually(lambda: shop.events)
    assert shop.events == ["start", "cancelled"]
    with Client(shop, protocol_version=version) as client:
        assert "stopped before the task had finished" in refusal(client.task_result, task)[1]


def test_a_stdio_task_ends_with_the_input():
    shop, (source, sink) = workshop(shutdown_time=1000), os.pipe()
    with ThreadPoolExecutor(1) as pool, open(source, "rb") as reader:
        serving = pool.submit(shop.run_stdio, reader, io.BytesIO())
        with open(sink, "wb", buffering=0) as writer:
            for message in (initialize(), request("tools/call", meta={}, name="hold", task={})):
                writer.write(encoded(message) + b"\n")
            eventually(lambda: shop.events)
        try:
            serving.result(20)
        finally:
            shop.gate.set()
    assert shop.events == ["start", "cancelled"]


def test_shutdown_waits_for_work_but_not_for_answers_that_cannot_come():
    shop = workshop(shutdown_time=1000)
    with shop.serve_http() as url:
        client = Wire(url)
        held, asking = client.call("hold"), client.call("ask")
        client.asked(asking, "A", "B")
        threading.Timer(0.3, shop.gate.set).start()
    with Client(shop) as client:
        assert [client.get_task(each["taskId"]).status for each in (held, asking)] == ["completed", "failed"]


# Limits.


@in_process
def test_running_tasks_are_limited(dial):
    client = dial(shop := workshop(tasks=3, tasks_per_caller=2))
    first, _ = client.start_task("hold", **ANN), client.start_task("hold", **ANN)
    assert refusal(client.start_task, "hold", **ANN)[0] == -31429
    client.start_task("hold", **BOB)
    assert refusal(client.start_task, "hold", **BOB)[0] == -31429
    assert shop.events == ["start"] * 3
    client.cancel_task(first, **ANN)

    def start():
        with suppress(ServerError):  # until the cancelled one has cleaned up
            return client.start_task("echo", {"text": "a"}, **BOB)

    assert client.task_result(eventually(start), **BOB).text == "a"


def test_a_manual_task_that_finds_no_room_is_not_to_be_sent_again(wire):
    client = wire(shop := workshop(tasks=1))
    client.call("hold")
    asking = client.call("later")
    refused = client.call("later", after=asking, answers=dict.fromkeys(asking["inputRequests"], accept("a")))
    assert (refused["code"], "may have done part" in refused["message"]) == (-32603, True)
    assert "went on" not in shop.events


@in_process
def test_kept_results_are_limited_and_never_dropped(dial):
    client = dial(workshop(task_results=15_000, task_results_per_caller=5000))
    big = {"text": "a", "times": 8000}
    for user in (ANN, BOB):
        client.task_result(task := client.start_task("echo", big, **user), **user)
        assert refusal(client.start_task, "echo", **user)[0] == -31429
    assert refusal(client.start_task, "echo")[0] == -31429
    assert len(client.task_result(task, **BOB).text) == 8000


@in_process
def test_tasks_leave_the_threads_of_calls_free(dial):
    client = dial(shop := workshop(threads=2, threads_per_caller=2))
    tasks = [client.start_task("hold_plainly") for _ in range(3)]
    eventually(lambda: shop.events == ["start"] * 2)
    assert client.call_tool("direct_plainly", {"text": "a"}).text == "a"
    shop.gate.set()
    assert [client.task_result(each).is_error for each in tasks] == [False] * 3


def test_tasks_that_wait_for_answers_leave_calls_room_to_ask(dial):
    (shop := workshop(threads=2)).tool(name="ask_directly")(asks_plainly)
    client = dial(shop, on_elicitation=lower)
    reaches(client, client.start_task("ask_plainly"), "input_required")
    assert client.call_tool("ask_directly").text == "a"


def test_memory_is_flat_over_many_tasks(version, monkeypatch):
    monkeypatch.delenv("PYTHONASYNCIODEBUG")
    clock = ManualClock(monkeypatch)

    async def main():
        async with AsyncClient(shop := workshop(task_keep_time=60), protocol_version=version) as client:
            sizes = []
            for _ in range(2):
                for _ in range(100):
                    await client.call_tool("needed", {"text": "a" * 2000})
                    await client.cancel_task(await client.start_task("hold"))
                while shop.events.count("cancelled") < shop.events.count("start"):
                    await asyncio.sleep(0.05)
                clock.advance(61)
                monkeypatch.setattr(time, "time", lambda now=time.time: now() + 61)
                await client.call_tool("needed")
                gc.collect()
                sizes.append(tracemalloc.get_traced_memory()[0])
            return sizes

    tracemalloc.start()
    try:
        before, after = asyncio.run(main())
    finally:
        tracemalloc.stop()
    assert after - before < 200 * 200


# Users.


@everywhere
def test_another_users_task_is_an_unknown_one(dial):
    client = dial(shop := workshop(), on_elicitation=lower)
    task = client.start_task("ask", **ANN)
    unknown = refusal(client.get_task, "no-such-task", **ANN)
    for operation in (client.get_task, client.task_result, client.cancel_task):
        assert refusal(operation, task, **BOB) == refusal(operation, task) == unknown
    assert client.task_result(task, **ANN).text == "abc"
    assert refusal(client.task_result, task, **BOB) == unknown
    assert shop.events == ["start"]


def test_servers_that_share_no_store_say_so():
    with Client(workshop()) as one, Client(workshop()) as other:
        assert "share no store" in refusal(other.get_task, one.start_task("echo"))[1]
        assert "store" not in refusal(other.get_task, "made-up")[1]


def test_another_user_cannot_answer(wire):
    client = wire(workshop())
    keys = client.asked(task := client.call("ask"), "A", "B")
    params = {"taskId": task["taskId"], "inputResponses": dict.fromkeys(keys, accept("x"))}
    assert post(client.url, "tasks/update", params, user="bob", capabilities=TAKES_TASKS)["code"] == -32602
    assert client.asked(task, "A", "B") == keys


@everywhere
def test_many_users_at_once_get_their_own_results(dial):
    client = dial(workshop())

    def run(name):
        return client.call_tool("needed", {"text": name}, meta={"user": name}).text

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(run, names := [f"user {number}" for number in range(40)])) == names


async def identify(request, call_next):
    if "user" in request.meta:
        request.user = User(request.meta["user"], request.meta.get("scopes", ""))
    return await call_next(request)


@in_process
def test_a_task_needs_the_scopes_of_its_tool(dial):
    (shop := Server(middleware=[identify])).tool(lambda: "paid", name="pay", task=True, scopes="pay")
    client, allowed = dial(shop), {"meta": {"user": "ann", "scopes": "pay"}}
    needs = refusal(client.start_task, "pay", **ANN)
    assert "scope pay" in needs[1]
    task = client.start_task("pay", **allowed)
    assert refusal(client.task_result, task, **ANN) == refusal(client.cancel_task, task, **ANN) == needs
    assert client.task_result(task, **allowed).text == "paid"


@in_process
def test_an_included_servers_middleware_says_whose_its_tasks_are(dial):
    outer, middle, inner = Server(), server.Server("middle"), workshop(server.Server)

    @inner.middleware
    async def by_key(request, call_next):
        request.user = User(request.meta["key"])
        return await call_next(request)

    middle.include(inner, "in")
    outer.include(middle, "mid")
    client, ann = dial(outer, on_elicitation=lower), {"meta": {"key": "ann"}}
    task = client.start_task("mid_in_later", **ann)
    assert refusal(client.get_task, task, meta={"key": "bob"})[0] == -32602
    assert refusal(client.get_task, task.task_id.partition(".")[0], **ANN)[0] == -32602
    assert client.task_result(task, **ann).text == "ab"


# Middleware.


def around_calls(shop, function):
    shop.middleware(
        lambda request, go_on: function(request, go_on) if request.method == "tools/call" else go_on(request)
    )


def shouting(shop):
    """Gives the list of the texts that its middleware has seen."""

    async def shout(request, call_next):
        if "inputRequests" in (result := await call_next(request)):
            return result
        seen.append(text_of(result))
        return result | {"content": [{"type": "text", "text": f"{seen[-1].upper()}!"}]}

    seen = []
    around_calls(shop, shout)
    return seen


@in_process
@pytest.mark.parametrize(
    ("name", "arguments", "text"),
    [
        ("echo", {"text": "a"}, "a"),
        ("ask_plainly", {}, "abc"),
        ("later", {}, "ab"),
        ("fail", {"how": "failure"}, "No figs."),
    ],
)
def test_each_servers_middleware_gets_the_tools_result_once_and_gives_the_tasks(dial, name, arguments, text):
    (outer := Server()).include(inner := workshop(server.Server), "in")
    seen_inside, seen_outside = shouting(inner), shouting(outer)
    client = dial(outer, on_elicitation=lower)
    assert isinstance(task := client.start_task(f"in_{name}", arguments), Task)
    assert client.task_result(task).text == client.task_result(task).text == f"{text.upper()}!!"
    assert (seen_inside, seen_outside) == ([text], [f"{text.upper()}!"])


def test_a_gateways_middleware_gets_the_result_of_an_upstreams_task():
    seen = shouting(gateway := Gateway({"up": workshop()}))
    with Client(gateway) as client:
        assert isinstance(task := client.start_task(client.list_tools()[0].name, {"text": "a"}), Task)
        assert (client.task_result(task).text, seen) == ("A!", ["a"])


@in_process
def test_what_middleware_raises_after_the_tool_is_the_tasks_end(dial):
    async def withhold(request, call_next):
        text = text_of(await call_next(request))
        raise {"failure": ToolFailure("Withheld."), "rpc": RpcError(-32050, "Closed."), "exit": SystemExit(text)}[text]

    around_calls(shop := workshop(), withhold)
    client = dial(shop)
    assert client.call_tool("needed", {"text": "failure"}).text == "Withheld."
    assert refusal(client.call_tool, "needed", {"text": "rpc"}) == (-32050, "Closed.")
    assert "failed unexpectedly" in client.call_tool("needed", {"text": "exit"}).text


@in_process
def test_middleware_that_calls_again_stays_in_the_one_task(dial):
    async def twice(request, call_next):
        return {"content": (await call_next(request))["content"] + (await call_next(request))["content"]}

    around_calls(shop := workshop(tasks=1), twice)
    client = dial(shop, on_elicitation=lower)
    assert [each.text for each in client.task_result(client.start_task("ask")).content] == ["abc", "abc"]


@in_process
def test_middleware_is_cancelled_with_its_task_which_is_not_counted_as_a_call(dial):
    async def clean_up(request, call_next):
        try:
            return await call_next(request)
        finally:
            shop.events.append("left")

    around_calls(shop := workshop(calls=1), clean_up)
    client = dial(shop)
    client.cancel_task(client.start_task("hold"))
    eventually(lambda: shop.events == ["start", "cancelled", "left"])


# The record.


def test_records_of_format_1_are_read(monkeypatch):
    records = json.loads(Path(__file__).with_name("task_records_1.json").read_text())
    monkeypatch.setattr(time, "time", lambda: 1_800_000_010)
    shop = workshop()

    async def main():
        async with AsyncClient(shop) as client:
            for task_id, record in records.items():
                digest = hashlib.sha256(f'["ann","{task_id}"]'.encode()).hexdigest()
                fields = {name: json.dumps(value).encode() for name, value in record.items()}
                await shop._host.engines[0].relay.store._put(f"task:{digest}", fields, 60, replaces=True)
            done, failed, abandoned = [await client.get_task(each, **ANN) for each in records]
            assert (await client.task_result(done, **ANN)).text == "fig"
            assert (failed.status, failed.status_message) == ("failed", "Closed.")
            assert "The server stopped" in abandoned.status_message

    asyncio.run(main())
