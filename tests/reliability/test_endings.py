"""Every call ends: with its answer, or with one plain error that names the cause."""

import asyncio
import pickle
import signal
import sys
import time

import pytest

from mcpdial import AuthError, McpError, ProtocolError, RequestTimeoutError, ServerError, Transport, TransportError
from tests.support import STATELESS, eventually
from tests.support.processes import start_program
from tests.support.runtimes import Cancelled
from tests.support.scripted import notification, text

HTML = {"Content-Type": "text/html"}
KNOWN_CAUSES = [
    (lambda request: request.http(202), TransportError, "202 .* needs an answer"),
    (lambda request: request.http(200, b"<p>Sign in", HTML), TransportError, "text/html.*Sign in"),
    (lambda request: request.http(200, b"{}", {"Content-Type": None}), TransportError, "no content type"),
    (lambda request: request.http(200), ProtocolError, "was empty"),
    (lambda request: request.http(500, b"<h1>Oops", HTML), TransportError, "500.*Oops"),
    (lambda request: request.head(502, {"Content-Length": 99}, b"stalled"), TransportError, "502.*stalled"),
    (lambda request: request.http(413), TransportError, "413"),
    (lambda request: request.http(401), AuthError, "401"),
    (lambda request: request.error(-32603, "broken", status=500), ServerError, "broken"),
    (lambda request: (request.write(b"SSH-2.0\r\n\r\n"), request.cut()), TransportError, "connection broke"),
    (lambda request: request.http(200, b"plain", {"Content-Encoding": "gzip"}), TransportError, "gzip"),
    (lambda request: request.http(307, headers={"Location": "http://[bad"}), TransportError, "redirects"),
    (lambda request: request.answer({"jsonrpc": "2.0", "id": 0, "result": {}}), ProtocolError, "its id is 0"),
]


def progress(request):
    return notification("notifications/progress", progressToken=request.meta["progressToken"], progress=1)


def repeat(action):
    def handler(request):
        while not request.is_disconnected():
            action(request)
            time.sleep(0.02)

    return handler


@pytest.mark.parametrize("transport", ["json"])
def test_a_known_cause_ends_the_call_without_a_timeout_and_the_next_call_works(connect, script):
    client = connect(script, timeout=3600)
    for handler, kind, cause in KNOWN_CAUSES:
        script.once("tools/call", handler)
        with pytest.raises(kind, match=f"(?s){script.target}: .*{cause}") as caught:
            client.call_tool("echo")
        copy = pickle.loads(pickle.dumps(caught.value))
        assert (type(copy), str(copy), vars(copy)) == (type(caught.value), str(caught.value), vars(caught.value))
        assert client.call_tool("echo").text == "ok"


def test_silence_times_out_and_a_late_answer_goes_to_nobody(connect, script):
    client = connect(script)
    script.once("tools/call", lambda request: None)
    with pytest.raises(RequestTimeoutError, match=r"timed out after 0\.3 s.*may have run") as caught:
        client.call_tool("echo", timeout=0.3)
    assert isinstance(caught.value, TimeoutError)
    if not script.is_http:
        script.wait_for("tools/call").result(text("late"))
    assert client.call_tool("echo").text == "ok"


def test_keep_alives_do_not_put_off_the_timeout_and_progress_does_not_put_off_max_time(connect, stateless):
    client = connect(stateless)
    stateless.once("tools/call", repeat(lambda request: request.emit(b"")), repeat(lambda r: r.emit(progress(r))))
    with pytest.raises(RequestTimeoutError, match="raise timeout"):
        client.call_tool("echo", timeout=0.3)
    with pytest.raises(RequestTimeoutError, match="raise max_time"):
        client.call_tool("echo", max_time=0.3)


def test_max_time_cuts_short_the_backlog_of_a_slow_handler(connect, stateless):
    seen = []
    stateless.on("tools/call", lambda request: [request.emit(progress(request)) for _ in range(2000)])
    with pytest.raises(RequestTimeoutError, match="max_time"):
        connect(stateless).call_tool("echo", max_time=1, on_progress=lambda _: seen.append(time.sleep(0.05)))
    assert len(seen) <= 21


def test_a_cancelled_call_tells_the_server_and_leaves_the_client_usable(connect, script):
    client = connect(script)
    if not client.runtime.is_async:
        pytest.skip("Ctrl-C is how a blocking call is cancelled")
    script.once("tools/call", lambda request: None)
    job = client.start("call_tool", "echo")
    request = script.wait_for("tools/call")
    job.cancel()
    with pytest.raises(Cancelled):
        job.result()
    if script.is_http and script.is_stateless:
        eventually(request.is_disconnected)
    else:
        assert script.wait_for("notifications/cancelled").params["requestId"] == request.id
    assert client.call_tool("echo").text == "ok"


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
def test_ctrl_c_cancels_a_blocking_call_and_leaves_the_client_usable(scripted):
    source = """
        import sys, mcpdial
        with mcpdial.Client(mcpdial.Stdio(*sys.argv[1:])) as client:
            try:
                client.call_tool("echo")
            except KeyboardInterrupt:
                print(client.call_tool("echo").text)
    """
    script = scripted("stdio")
    script.once("tools/call", lambda request: program.send_signal(signal.SIGINT))
    with start_program(source, script.target.command, *script.target.args) as program:
        assert program.communicate() == ("ok\n", "")
    assert script.wait_for("notifications/cancelled").params["requestId"] == script.wait_for("tools/call").id


def test_nobody_is_asked_for_the_sake_of_a_server_that_has_died(connect, scripted):
    script, asked = scripted("stdio", "2025-11-25"), []

    def roots():
        asked.append(script.seen("tools/call")[0].cut())
        return wait_async() if client.runtime.is_async else eventually(is_dead) and []

    async def wait_async():
        while not is_dead():
            await client.runtime.sleep(0.005)
        return []

    def is_dead():
        return client.real._engine.own.connector.era is None

    questions = b"".join(b'{"jsonrpc":"2.0","id":%d,"method":"roots/list"}\n' % n for n in range(3))
    script.on("tools/call", lambda request: request.write(questions))
    client = connect(script, roots=roots)
    with pytest.raises(TransportError):
        client.call_tool("echo")
    client.close()
    assert len(asked) == 1


class Faulty(Transport):
    async def send(self, message):
        match message["method"]:
            case "server/discover":
                return {"result": {"supportedVersions": [STATELESS], "capabilities": {}}}
            case "raises":
                raise KeyError("mine")
            case "cancelled":
                raise asyncio.CancelledError
            case "large":
                return {"result": {"text": "x" * 2000}}
        return await asyncio.Event().wait()


def test_a_users_transport_cannot_leave_a_call_waiting(connect):
    client = connect(Faulty(), max_message_size=1000)
    for method, cause in {"raises": "KeyError", "cancelled": "CancelledError", "large": "max_message_size"}.items():
        with pytest.raises(TransportError, match=cause):
            client.request(method)
    with pytest.raises(McpError, match="timed out"):
        client.request("hangs", timeout=0.05)
