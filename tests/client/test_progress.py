"""Progress, logs, timeouts and cancellation."""

import logging
import signal
import threading
import time

import pytest

from mcpdial import RequestTimeoutError
from mcpdial.client.connection.incoming import Connection
from mcpdial.testing import Context, Server
from tests.support import eventually
from tests.support.clock import ManualClock
from tests.support.runtimes import Cancelled
from tests.support.scripted import notification, text


def progress(request, value, **more):
    token = request.meta["progressToken"]
    request.emit(notification("notifications/progress", progressToken=token, progress=value, **more))


def assert_told(script, request):
    """The server hears of a cancellation in the way that its transport and era require."""
    if script.is_http:
        eventually(request.is_disconnected)
    if script.is_http and script.is_stateless:
        assert not script.seen("notifications/cancelled")
    else:
        assert script.wait_for("notifications/cancelled").params["requestId"] == request.id


def test_each_call_gets_its_own_progress_in_order(connect, script):
    def count(request):
        for step in range(200):
            progress(request, step, total=200, message=request.params["arguments"]["label"])
        request.emit(notification("notifications/progress", progressToken="nobody's", progress=1))
        progress(request, "malformed")
        return text("ok")

    script.on("tools/call", count)
    client, seen = connect(script), {"a": [], "b": []}
    jobs = [client.start("call_tool", "echo", {"label": label}, on_progress=seen[label].append) for label in seen]
    for job, (label, steps) in zip(jobs, seen.items(), strict=True):
        job.result()
        assert [(each.progress, each.total, each.message) for each in steps] == [(n, 200, label) for n in range(200)]


def test_progress_restarts_the_timeout_but_not_max_time(connect, script, monkeypatch, caplog):
    def report(step):
        for request in requests:
            progress(request, step)
        # Not on_progress, since a handler that runs pauses the timeout.
        eventually(lambda: caplog.text.count("notifications/progress") == 2 * step)

    caplog.set_level(logging.DEBUG, "mcpdial.wire")
    script.on("tools/call", lambda request: None)
    client, clock = connect(script), ManualClock(monkeypatch)
    job = client.start("call_tool", "echo", timeout=0.1)
    script.wait_for("tools/call")
    capped = client.start("call_tool", "echo", max_time=0.3)
    script.wait_for("tools/call", 2)
    requests = script.seen("tools/call")
    for step in range(1, 5):
        clock.advance(0.07)
        report(step)
    clock.advance(0.03)
    with pytest.raises(RequestTimeoutError, match="max_time"):
        capped.result()
    # One timer serves both calls, so the first has been checked too.
    requests[0].result(text("ok"))
    assert job.result().text == "ok"


def test_a_timeout_tells_the_server_whatever_else_it_sends(connect, script, monkeypatch):
    def chatter(request):
        for _ in range(200):
            clock.advance(0.05)
            request.emit(notification("notifications/message", level="debug", data="still here"))
            request.stream(b": keep-alive\n\n") if script.is_http else request.write(b"\n")
            time.sleep(0.05)

    client, clock = connect(script), ManualClock(monkeypatch)
    client.list_tools()
    script.once("tools/call", chatter)
    with pytest.raises(TimeoutError, match=r"timed out after 0\.3 s.*may have run") as caught:
        client.start("call_tool", "echo", timeout=0.3).result()
    assert caught.value.may_have_run
    assert_told(script, script.wait_for("tools/call"))
    assert client.call_tool("echo").text == "ok"


def test_a_cancelled_task_or_ctrl_c_tells_the_server(connect, runtime, script):
    script.once("tools/call", lambda request: None)
    client = connect(script)
    if runtime.is_async:
        job = client.start("call_tool", "echo")
        script.wait_for("tools/call")
        job.cancel()
        with pytest.raises(Cancelled):
            job.result()
    else:
        # Raised in another thread, the signal does not end the wait, just as when it strikes before the wait begins.
        threading.Thread(target=lambda: script.wait_for("tools/call") and signal.raise_signal(signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            client.call_tool("echo", timeout=3600)
    (request,) = script.seen("tools/call")
    assert_told(script, request)
    if not script.is_http:
        request.result(text("too late"))
    assert client.call_tool("echo").text == "ok"


def test_a_failing_callback_cancels_its_call(connect, script):
    script.once("tools/call", lambda request: progress(request, 1))
    with pytest.raises(ZeroDivisionError):
        connect(script).call_tool("echo", on_progress=lambda step: 1 / 0)
    assert_told(script, script.seen("tools/call")[0])


def test_logs_come_only_when_asked_for(connect, serve, version, caplog):
    server, logs = Server(versions=[version]), []

    @server.tool
    def talk(context: Context):
        context.log("debug", "quiet")
        context.log("error", {"disk": "full\x1b[2J"})

    target = serve(server)
    connect(target, on_log=logs.append).call_tool("talk")
    assert logs == []
    connect(target, on_log=logs.append, log_level="info").call_tool("talk")
    assert [(log.level, log.data) for log in logs] == [("error", {"disk": "full\x1b[2J"})]
    caplog.set_level(logging.DEBUG, "mcpdial.server")
    connect(target, log_level="debug").call_tool("talk")
    records = [record for record in caplog.records if record.name == "mcpdial.server"]
    assert [record.levelname for record in records] == ["DEBUG", "ERROR"]
    assert "\x1b" not in records[1].getMessage()


def test_a_log_message_costs_no_look_at_every_call_in_flight(connect, scripted, monkeypatch):
    script, logs, looked_at, calls = scripted("stdio"), [], [], Connection._calls
    monkeypatch.setattr(Connection, "_calls", lambda self: (looked_at.append(each) or each for each in calls(self)))
    client = connect(script, on_log=logs.append)
    script.on("tools/call", lambda request: None)
    jobs = [client.start("call_tool", "echo") for _ in range(10)]
    script.wait_for("tools/call", 10)
    script.push(notification("notifications/message", level="info", data="working"))
    eventually(lambda: logs)
    for request in script.seen("tools/call"):
        request.result(text("done"))
    assert ({job.result().text for job in jobs}, len(looked_at)) == ({"done"}, 2)
