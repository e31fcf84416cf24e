"""Memory is bounded. Each client here is a program of its own, whose memory the system caps."""

import gzip
import json
import sys

import pytest

from mcpdial import InvalidMessageError, ServerError, TransportError
from mcpdial._wire.codec import MAX_DEPTH
from mcpdial.client.connection.incoming import MAX_OPEN_QUESTIONS
from mcpdial.transports.http.channel import MAX_OPEN_NOTIFICATIONS
from tests.support import LEGACY, eventually
from tests.support.processes import run_program
from tests.support.runtimes import RUNTIMES
from tests.support.scripted import notification, text

MIB = 1 << 20
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads and caps memory through Linux")

# Makes a call for each name. Prints what became of it, and by how many MiB the peak has grown.
CAPPED = """
    import json, logging, pathlib, re, resource, sys, time, mcpdial
    from tests.support.runtimes import RUNTIMES, BlockingProxy

    def size(field):
        return int(re.search(field + r":\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]) << 10

    logging.getLogger("mcpdial").setLevel("ERROR")
    name, target, *cases = sys.argv[1:]
    runtime = next(each for each in RUNTIMES if each.name == name)()
    target = mcpdial.Stdio(*json.loads(target)) if target.startswith("[") else target
    with BlockingProxy(runtime, runtime.client_type(target, on_notification=lambda _: time.sleep(0.00001))) as client:
        client.call_tool("echo")
        before = size("VmRSS")
        resource.setrlimit(resource.RLIMIT_DATA, (size("VmData") + (400 << 20),) * 2)
        for case in cases:
            try:
                outcome = len(client.call_tool(case, timeout=50).text)
            except mcpdial.McpError as error:
                outcome = str(error)
            assert client.call_tool("echo").text == "ok"
            print(json.dumps([outcome, (size("VmHWM") - before) / 2**20]))
    runtime.stop()
"""


@pytest.fixture(params=[runtime.name for runtime in RUNTIMES])
def capped(request):
    def outcomes(script, **handlers):
        script.on("tools/call", lambda call: handlers.get(call.params["name"], script.default)(call))
        target = script.target if script.is_http else json.dumps([script.target.command, *script.target.args])
        return [json.loads(line) for line in run_program(CAPPED, request.param, target, *handlers).splitlines()]

    return outcomes


def endless(write, piece):
    while True:
        write(piece)


def bomb(kind, start):
    def handler(request):
        request.head(200, {"Content-Type": kind, "Content-Encoding": "gzip", "Connection": "close"})
        request.write(gzip.compress(start) + gzip.compress(b" " * 16 * MIB) * 640)  # 10 GiB

    return handler


@on_linux
def test_an_endless_line_is_refused(capped, scripted):
    [(outcome, growth)] = capped(scripted("stdio"), line=lambda request: endless(request.write, b"x" * MIB))
    assert "raise max_message_size" in outcome
    assert growth < 200


@on_linux
def test_an_endless_body_or_event_or_a_bomb_is_refused(capped, scripted):
    def body(status):
        head = {"Content-Type": "application/json", "Connection": "close"}
        return lambda request: (request.head(status, head), endless(request.write, b" " * MIB))

    *too_large, (error, _), (headers, growth) = capped(
        scripted("json"),
        body=body(200),
        announced=lambda request: request.head(200, {"Content-Type": "application/json", "Content-Length": 1 << 40}),
        line=lambda request: endless(request.stream, b"x" * MIB),
        event=lambda request: endless(request.stream, (b"data: " + b"x" * 1000 + b"\n") * 1000),
        body_bomb=bomb("application/json", b"{"),
        event_bomb=bomb("text/event-stream", b"data: "),
        error=body(500),
        headers=lambda request: (request.write(b"HTTP/1.1 200 OK\r\n"), endless(request.write, b"A: b\r\n" * 1000)),
    )
    assert [outcome for outcome, _ in too_large if "raise max_message_size" not in outcome] == []
    assert "HTTP 500" in error
    assert "headers" in headers
    assert growth < 200


@on_linux
def test_floods_of_notifications_and_requests_are_survived(capped, legacy):
    def flood(frame, count):
        def handler(request):
            for _ in range(count):
                request.emit(encoded)
            return text("ok")

        encoded = json.dumps(frame).encode()
        return handler

    outcomes = capped(
        legacy,
        notifications=flood(notification("x/y", padding="x" * 250_000), 1000),
        requests=flood({"jsonrpc": "2.0", "id": 1, "method": "ping"}, 1200),
        long_ids=flood({"jsonrpc": "2.0", "id": "x" * MIB, "method": "ping"}, 50),
    )
    assert [outcome for outcome, _ in outcomes] == [2, 2, 2]
    assert outcomes[-1][1] < 200
    assert len(legacy.listener.connections) < 20 * MAX_OPEN_NOTIFICATIONS


@on_linux
@pytest.mark.parametrize("transport", ["stdio", "json", "sse"])
def test_a_large_result_peaks_at_under_three_times_its_size(capped, stateless):
    page = "A line of a file, with its end.\n" * (MIB // 33) * 30
    [(length, growth)] = capped(stateless, large=lambda _: text(page))
    assert length == len(page)
    assert growth <= 3 * 30


@pytest.mark.parametrize("transport", ["stdio", "json", "sse"])
def test_a_message_past_the_limit_costs_only_its_own_call(connect, script):
    client = connect(script, max_message_size=10_000)
    script.once("tools/call", lambda request: None, text("x" * 10_000))
    other = client.start("call_tool", "echo")
    waiting = script.wait_for("tools/call")
    with pytest.raises(TransportError, match=r"more than 10,000 bytes.*may have run"):
        client.call_tool("echo")
    waiting.result(text("x" * 9000))
    assert len(other.result().text) == 9000


@pytest.mark.parametrize("transport", ["stdio", "json", "sse"])
def test_deep_nesting_fails_its_call_and_the_deepest_allowed_is_usable(connect, stateless):
    def nested(member, depth):
        frame = b'{"jsonrpc":"2.0","id":%d,"' + member + b'":{"code":1,"message":"","data":%b}}'
        return lambda request: request.answer(frame % (request.id, b"[" * (depth - 2) + b"]" * (depth - 2)))

    client = connect(stateless, on_message=lambda _: None)
    for member in (b"result", b"error"):
        for depth in (MAX_DEPTH + 1, 600, 1_000_000):
            stateless.once("tools/call", nested(member, depth))
            with pytest.raises(InvalidMessageError, match="more than 200 levels"):
                client.call_tool("echo")
    stateless.once("tools/call", nested(b"result", MAX_DEPTH), nested(b"error", MAX_DEPTH))
    assert json.dumps(client.call_tool("echo").to_dict()).count("[") >= MAX_DEPTH - 2
    with pytest.raises(ServerError):
        client.call_tool("echo")


@pytest.mark.parametrize(("padding", "taken"), [(0, MAX_OPEN_QUESTIONS), (3 * MIB, MAX_OPEN_QUESTIONS // 4)])
def test_requests_past_the_limit_are_refused_at_once(connect, scripted, padding, taken):
    script = scripted("stdio", LEGACY)

    def ask(request):
        for number in range(taken + 3):
            request.emit({"jsonrpc": "2.0", "id": number, "method": "roots/list", "params": {"a": "x" * padding}})

    def refusals():
        return [each.id for each in script.seen("response") if "error" in each.message]

    async def wait_async():
        while len(refusals()) < 3:
            await client.runtime.sleep(0.01)
        return []

    def roots():
        return wait_async() if client.runtime.is_async else eventually(lambda: len(refusals()) == 3) and []

    script.on("tools/call", ask)
    client = connect(script, roots=roots)
    job = client.start("call_tool", "echo")
    script.wait_for("response", taken + 3)
    script.wait_for("tools/call").result(text("ok"))
    assert (job.result().text, refusals()) == ("ok", [taken, taken + 1, taken + 2])
