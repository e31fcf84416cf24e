"""Answers and roots from options, tasks, and raw requests."""

import threading

import pytest

from mcpdial.testing import Context, Server
from tests.support import LEGACY, STATELESS

FORM = {"zip": {"type": "string"}, "count": {"type": "integer", "default": 1}}


@pytest.fixture
def shop(servers, version):
    server = Server(versions=[version])

    @server.tool
    async def order(context: Context) -> str:
        form = await context.elicit("Where to?", FORM)
        sure = await context.elicit("Pay now?", {"now": {"type": "boolean", "default": True}})
        return f"{form.content} {sure.action}"

    @server.tool
    async def roots(context: Context) -> str:
        return " ".join(each.uri for each in await context.roots())

    return servers.enter_context(server.serve_http())


def test_an_answer_agrees_only_to_its_own_question(mcpdial, shop):
    words = ("call", shop, "order", "--answer", "zip=01234", "--answer", "count=2")
    assert mcpdial(*words, "--answer", "decline").out == "{'count': 2, 'zip': '01234'} decline"
    run = mcpdial(*words, "--json", status=2)
    first, second, failure = run.events
    assert (first["asked"]["action"], second["asked"]["action"]) == ("accept", None)
    assert "now" in second["asked"]["requestedSchema"]["properties"] and "Pay now?" in failure["error"]["message"]


def test_answers_that_do_not_fit(mcpdial, shop):
    assert "count must be of type integer" in mcpdial("call", shop, "order", "--answer", "count=a", status=2).err
    run = mcpdial("call", shop, "order", "--answer", "zip=1", "--answer", "cuont=2", "--answer", "accept")
    assert run.out.endswith(" accept") and "did not ask for cuont" in run.err and "form(zip" in run.err


def test_a_terminal_is_asked_what_the_options_leave_open(mcpdial, shop):
    screen = mcpdial.terminal("call", shop, "order", "--answer", "zip=1")
    assert "'zip': '1'} accept" in screen.answer("now (y/n)", "\n").answer("Send?", "\n").finish().text


def test_roots(mcpdial, shop):
    assert mcpdial("call", shop, "roots", "--root", ".", "--root", "a://b").out == f"{mcpdial.folder.as_uri()} a://b"
    assert "--root" in mcpdial("call", shop, "roots", status=4).err


@pytest.fixture
def jobs(servers):
    server = Server()
    server.may_end, server.runs = threading.Event(), []

    @server.tool(task=True)
    def job(n: int) -> str:
        server.runs.append(n)
        server.may_end.wait(60)
        return str(1 / n)

    server.tool(lambda: "at once", name="quick")
    server.url_of = servers.enter_context(server.serve_http())
    servers.callback(server.may_end.set)
    return server


def test_a_task_is_collected_or_cancelled_by_later_commands(mcpdial, jobs):
    url = jobs.url_of
    good, bad = (mcpdial("call", url, "job", f"n={n}", "--detach").out.strip() for n in (2, 0))
    unwanted = mcpdial("call", url, "job", "n=1", "--detach", "--json").json["taskId"]
    mcpdial("task", url, good, "result", "--max-time", "0.3", status=6)
    assert mcpdial("task", url, good).out == "working\n"
    mcpdial("task", url, unwanted, "cancel")
    jobs.may_end.set()
    assert mcpdial("task", url, good, "result").out == "0.5"
    assert "division by zero" in mcpdial("task", url, bad, "result", status=1).err
    assert mcpdial("task", url, unwanted, "--json").json["status"] == "cancelled"
    assert jobs.runs == [2, 0, 1]


def test_detach_when_there_is_no_task(mcpdial, jobs):
    run = mcpdial("call", jobs.url_of, "quick", "--detach")
    assert run.out == "at once" and "made no task" in run.err


@pytest.mark.parametrize(("transport", "version"), [("stdio", STATELESS), ("json", LEGACY)])
def test_no_task_is_started_that_would_end_with_the_command(mcpdial, script):
    assert "mcpdial shell" in mcpdial("call", script, "echo", "--detach", status=2).err
    assert not script.seen("tools/call")


def test_the_shell_keeps_a_legacy_task(mcpdial, jobs):
    shell = mcpdial.start("shell", jobs.url_of, "--protocol-version", LEGACY, stdin=-1, bufsize=0)
    shell.stdin.write(b"call job n=4 --detach\n")
    task = shell.stdout.readline().strip()
    jobs.may_end.set()
    assert mcpdial.finish(shell, stdin=b"task -- %b result\n" % task).out == "0.25\n"


def test_request(mcpdial, script):
    script.on("x/y", lambda request: {"got": {key: each for key, each in request.params.items() if key != "_meta"}})
    run = mcpdial("request", script, "x/y", "a=1", "b:=1", "--args", '{"c": []}')
    assert run.json == {"got": {"a": "1", "b": 1, "c": []}}
    assert mcpdial("request", script, "notifications/x", "a=1").json is None
    assert script.wait_for("notifications/x").id is None


def test_a_request_cannot_call_a_tool_that_is_switched_off(mcpdial, scripted):
    server = scripted("json")
    mcpdial.configure("own.json", it={"url": server.target, "disabledTools": ["echo"]})
    mcpdial("request", "it", "tools/call", "name=echo", "--config", "own.json", status=2)
    assert not server.requests
