"""Sessions, the GET stream, resumption, and the old HTTP+SSE transport."""

import json
import time
from contextlib import ExitStack, nullcontext

import pytest

from mcpdial import Http, InvalidMessageError, McpError, ServerError, TransportError
from mcpdial.auth import Bearer
from mcpdial.testing import Server
from tests.support import LEGACY, STATELESS, eventually, free_port
from tests.support.scripted import notification, text


@pytest.fixture
def transport():
    return "json"


def test_a_session_from_handshake_to_delete(connect, legacy):
    def with_cookie(request):
        request.response_headers["Set-Cookie"] = "replica=two; Path=/"
        return legacy.default(request)

    legacy.on("initialize", with_cookie)
    client = connect(legacy)
    client.call_tool("echo")
    stream = legacy.wait_for("GET")
    client.close()
    _, handshake, *rest = legacy.requests
    assert not {"Mcp-Session-Id", "MCP-Protocol-Version"} & set(handshake.headers)
    assert (rest[0].method, rest[-1].method) == ("notifications/initialized", "DELETE")
    for request in rest:
        assert request.headers["Mcp-Session-Id"] == "session-number-1"
        assert request.headers["MCP-Protocol-Version"] == LEGACY
        assert request.headers["Cookie"] == "replica=two"
    eventually(stream.is_disconnected)


def test_the_get_stream_brings_requests_and_notifications(connect, legacy):
    notes = []
    connect(legacy, roots=["file:///notes"], on_notification=notes.append)
    legacy.push(notification("x/news", n=1))
    legacy.push({"jsonrpc": "2.0", "id": 0, "method": "roots/list"})
    assert legacy.wait_for("response").message == {
        "jsonrpc": "2.0",
        "id": 0,
        "result": {"roots": [{"uri": "file:///notes"}]},
    }
    legacy.push({"jsonrpc": "2.0", "id": 1, "method": "sampling/createMessage", "params": {}})
    assert legacy.wait_for("response", 2).message["error"]["code"] == -32601
    assert eventually(lambda: notes) == [("x/news", {"n": 1})]


@pytest.mark.parametrize("ending", ["end", "cut"])
def test_a_broken_answer_is_resumed_after_the_servers_delay(connect, legacy, ending):
    times, progress = [], []

    def interrupted(request):
        request.stream(b"id: a\nretry: 200\ndata:\n\n")
        time.sleep(0.05)
        times.append(time.monotonic())
        getattr(request, ending)()

    def halfway(request):
        times.append(time.monotonic())
        token = legacy.seen("tools/call")[0].meta["progressToken"]
        step = notification("notifications/progress", progressToken=token, progress=1)
        request.stream(b"id: b\ndata: %b\n\n" % json.dumps(step).encode())
        request.end()

    def rest(request):
        request.emit({"jsonrpc": "2.0", "id": legacy.seen("tools/call")[0].id, "result": text("resumed")})

    client = connect(legacy)
    legacy.wait_for("GET")
    legacy.on("tools/call", interrupted)
    legacy.once("GET", halfway, rest)
    assert client.call_tool("echo", on_progress=progress.append).text == "resumed"
    assert [request.headers["Last-Event-ID"] for request in legacy.seen("GET")] == [None, "a", "b"]
    assert times[1] - times[0] >= 0.2
    assert (len(progress), len(legacy.seen("tools/call"))) == (1, 1)


def test_a_stateless_stream_is_not_resumed(connect, stateless):
    stateless.on("tools/call", lambda request: (request.stream(b"id: a\ndata:\n\n"), request.end()))
    with pytest.raises(TransportError, match="may have run"):
        connect(stateless).call_tool("echo")
    assert not stateless.seen("GET")


def test_the_get_stream_resumes_where_it_broke(connect, legacy):
    legacy.once("GET", lambda request: (request.stream(b"id: 41\ndata:\n\n"), request.end()))
    connect(legacy)
    assert legacy.wait_for("GET", 2).headers["Last-Event-ID"] == "41"


def test_a_stream_that_was_denied_opens_once_there_are_other_credentials(connect, legacy):
    tokens, notes = ["a-guest-token"], []

    def members_only(request):
        return legacy.default(request) if "member" in request.headers["Authorization"] else request.http(401)

    legacy.on("GET", members_only)
    client = connect(Http(legacy.target, auth=Bearer(lambda: tokens[-1], user="ada")), on_notification=notes.append)
    legacy.wait_for("GET").finished.wait(10)
    with client.listen(tools=True) as events:
        assert not events.agreed.tools
    client.call_tool("echo")
    tokens.append("a-member-token")
    client.call_tool("echo")
    legacy.push(notification("x/news"))
    eventually(lambda: notes)
    assert len(legacy.seen("GET")) == 2


@pytest.fixture
def old(legacy):
    """An old HTTP+SSE server: POSTs go to the endpoint that the stream names, and are answered on the stream."""
    legacy.endpoint = "/messages?id=1234"

    def stream(request):
        legacy.stream = request
        request.stream(f": hello\n\nevent: endpoint\ndata: {legacy.endpoint}\n\n".encode())

    def post(request):
        if request.path == "/mcp":
            return request.http(405)
        result = legacy.default(request) if request.id is not None else None
        request.response_headers.clear()
        request.http(202, b"Accepted")
        return result is not None and legacy.stream.emit({"jsonrpc": "2.0", "id": request.id, "result": result})

    for method in ("server/discover", "initialize", "tools/list", "tools/call"):
        legacy.on(method, post)
    legacy.on("GET", stream)
    return legacy


@pytest.mark.parametrize("pinned", ["auto", "2024-11-05"])
def test_old_sse_is_found_from_the_answers(connect, old, pinned):
    assert connect(old, protocol_version=pinned).call_tool("echo").text == "ok"
    assert old.seen("tools/call")[0].path == old.endpoint


def test_old_sse_checks_envelopes_and_skips_other_ids(connect, old):
    def invalid(request):
        request.http(202)
        old.stream.emit({"jsonrpc": "2.0", "id": request.id + 1, "result": text("wrong")})
        old.stream.emit({"id": request.id, "result": text("wrong")})

    old.once("tools/call", invalid)
    with pytest.raises(InvalidMessageError, match='no "jsonrpc" member'):
        connect(old).call_tool("echo")


def test_old_sse_comes_back_after_its_stream_is_cut(connect, old):
    client = connect(old)
    old.once("tools/call", lambda request: (request.http(202), old.stream.cut()))
    with pytest.raises(TransportError, match="may have run"):
        client.call_tool("echo")
    assert client.call_tool("echo").text == "ok"
    assert len(old.seen("server/discover")) == 1


def test_a_cookie_from_the_old_sse_stream_goes_with_the_posts(connect, old):
    def with_cookie(request):
        request.response_headers["Set-Cookie"] = "replica=two; Path=/"
        old.stream = request
        request.stream(f"event: endpoint\ndata: {old.endpoint}\n\n".encode())

    old.on("GET", with_cookie)
    connect(Http(old.target, {"Cookie": "login=ada"})).call_tool("echo")
    assert {each.headers["Cookie"] for each in old.requests if each.path == old.endpoint} == {"login=ada; replica=two"}


def test_old_sse_posts_that_never_finish_hold_up_no_call(connect, old, monkeypatch):
    monkeypatch.setattr("mcpdial.transports.http.channel.MAX_OPEN_REQUESTS", 2)
    old.on("tools/call", lambda request: old.stream.emit({"jsonrpc": "2.0", "id": request.id, "result": text("ok")}))
    client = connect(old, timeout=10)
    assert [client.call_tool("echo").text for _ in range(6)] == ["ok"] * 6


def test_an_old_sse_endpoint_on_another_origin_is_refused(connect, old, scripted):
    other = scripted("json", LEGACY)
    old.endpoint = other.target
    with pytest.raises(TransportError, match="another origin"):
        connect(old)
    assert other.requests == []


@pytest.mark.parametrize(
    ("status", "code", "message", "runs"),
    [
        (400, -32603, "Row written, then the database session was closed", 1),
        (404, -32002, "Mail sent; template not found", 1),
        (400, -32602, "Invalid session in the arguments", 1),
        (400, -32000, "Bad Request: No valid session ID provided", 2),
        (404, -32001, "Session not found", 2),
    ],
)
def test_an_error_about_the_request_is_not_an_expired_session(connect, legacy, status, code, message, runs):
    legacy.once("tools/call", lambda request: request.error(code, message, status=status))
    with pytest.raises(ServerError, match=message) if runs == 1 else nullcontext():
        connect(legacy).call_tool("echo")
    assert len(legacy.seen("tools/call")) == len(legacy.seen("initialize")) == runs


def test_an_answer_has_its_calls_headers_and_its_refusal_fails_the_call(connect, legacy):
    legacy.on("tools/call", lambda request: request.emit({"jsonrpc": "2.0", "id": 1, "method": "roots/list"}))
    legacy.on("response", lambda request: request.http(403))
    with pytest.raises(TransportError, match=r"403.*the client's answer") as caught:
        connect(legacy, roots=[]).call_tool("echo", headers={"X-User": "ada"})
    assert (legacy.seen("response")[0].headers["X-User"], caught.value.may_have_run) == ("ada", True)


@pytest.mark.parametrize("is_listening", [False, True])
@pytest.mark.parametrize("versions", [(LEGACY, STATELESS), (STATELESS, LEGACY)], ids=["upgraded", "rolled back"])
def test_a_server_may_be_replaced_by_one_of_the_other_era(connect, versions, is_listening):
    port, (before, after) = free_port(), (Server(versions=[each]) for each in versions)
    with ExitStack() as first:
        client = connect(first.enter_context(before.serve_http(port)))
        with client.listen(tools=True) if is_listening else nullcontext() as events:
            first.close()
            with after.serve_http(port):
                if is_listening:
                    assert events.next(20).missed
                else:
                    with pytest.raises(McpError):
                        client.list_prompts()
                assert (client.list_prompts(), client.protocol_version) == ([], versions[1])


def test_a_stateless_server_has_no_session_to_lose(connect, stateless):
    client = connect(stateless, renew_session=False)
    stateless.once("tools/call", lambda request: request.http(400, b"Request Header Or Cookie Too Large"))
    with pytest.raises(TransportError, match="400"):
        client.call_tool("echo")
    assert client.call_tool("echo").text == "ok"


def test_a_subscription_raises_when_its_session_is_not_to_be_renewed(connect, legacy):
    client = connect(legacy, renew_session=False)
    client.call_tool("echo")
    with client.listen(tools=True) as events:
        legacy.sessions.clear()
        legacy.wait_for("GET").cut()
        with pytest.raises(TransportError, match="session has ended"):
            events.next(10)


@pytest.mark.parametrize("status", [400, 429])
def test_a_failed_search_for_the_era_costs_no_call_in_flight(connect, stateless, status):
    client = connect(stateless)
    stateless.once("tools/call", lambda request: None, lambda request: request.http(400))
    job = client.start("call_tool", "echo")
    waiting = stateless.wait_for("tools/call")
    for method in ("server/discover", "initialize"):
        stateless.once(method, lambda request: request.http(status))
    for expected in (400, status):
        with pytest.raises(TransportError, match=f"HTTP {expected}"):
            client.call_tool("echo")
    waiting.result(text("done"))
    assert (job.result().text, client.call_tool("echo").text) == ("done", "ok")
