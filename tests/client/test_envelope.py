"""Only JSON-RPC 2.0 gets in."""

import json

import pytest

from mcpdial import InvalidMessageError, ProtocolError, ServerError, Transport, TransportError
from mcpdial.client.connection import negotiation
from tests.support import LEGACY, STATELESS
from tests.support.scripted import notification, text

OK = text("ok")
ERROR = {"code": 1, "message": "no"}
INVALID = {
    "no member": lambda id: {"id": id, "result": OK},
    "1.0": lambda id: {"jsonrpc": "1.0", "id": id, "result": OK},
    "the number": lambda id: {"jsonrpc": 2.0, "id": id, "result": OK},
    "null": lambda id: {"jsonrpc": None, "id": id, "result": OK},
    "an error with no member": lambda id: {"id": id, "error": ERROR},
    "array": lambda id: [{"jsonrpc": "2.0", "id": id, "result": OK}],
    "both": lambda id: {"jsonrpc": "2.0", "id": id, "result": OK, "error": ERROR},
    "both, one null": lambda id: {"jsonrpc": "2.0", "id": id, "result": OK, "error": None},
    "neither": lambda id: {"jsonrpc": "2.0", "id": id},
    "error as text": lambda id: {"jsonrpc": "2.0", "id": id, "error": "no"},
}


@pytest.fixture(params=["stdio", "json", "sse"])
def transport(request):
    return request.param


def test_an_invalid_response_fails_its_request_and_no_other(connect, script):
    client = connect(script)
    for name, build in INVALID.items():
        script.once("tools/call", lambda request, build=build: request.answer(build(request.id)))
        with pytest.raises(InvalidMessageError, match=r"not JSON-RPC 2\.0"):
            client.call_tool("echo", {"case": name})
        assert client.call_tool("echo").text == "ok"
    assert len(script.seen("tools/call")) == 2 * len(INVALID)


def test_an_invalid_handshake_fails_the_connect(connect, legacy):
    legacy.on("initialize", lambda request: request.answer({"id": request.id, "result": legacy.default(request)}))
    with pytest.raises(InvalidMessageError):
        connect(legacy)


@pytest.mark.parametrize("transport", ["json"])
def test_a_body_that_is_no_response_is_refused(connect, script):
    client = connect(script)
    for body in (b"[]", b"5", b'"ok"', b"true", b"{}", b"<html>", json.dumps(notification("x")).encode()):
        script.once("x/y", lambda request, body=body: request.http(200, body))
        with pytest.raises(InvalidMessageError):
            client.request("x/y")


def test_batches_are_read_in_2025_03_26_alone(connect, scripted, transport):
    script = scripted(transport, "2025-03-26")
    progress = []

    def batch(request):
        step = notification("notifications/progress", progressToken=request.meta["progressToken"], progress=1)
        request.answer([step, {"jsonrpc": "2.0", "id": 999, "result": {}}, *INVALID["array"](request.id)])

    script.once("tools/call", batch, lambda request: request.answer([INVALID["1.0"](request.id)]))
    client = connect(script)
    assert client.call_tool("echo", on_progress=progress.append).text == "ok"
    assert len(progress) == 1
    with pytest.raises(InvalidMessageError):
        client.call_tool("echo")


@pytest.mark.parametrize("transport", ["sse"])
def test_the_first_response_shaped_event_is_the_response(connect, script):
    def answer(request):
        for other in (b"keep-alive", b"null", {"type": "heartbeat"}, notification("x"), {"method": "y"}):
            request.emit(other)
        request.emit(INVALID["1.0"](request.id))
        request.result(OK)

    script.on("tools/call", answer)
    with pytest.raises(InvalidMessageError, match=r"'1\.0'"):
        connect(script).call_tool("echo")


@pytest.mark.parametrize("transport", ["sse"])
def test_a_resumed_stream_is_checked_too(connect, legacy):
    client = connect(legacy)
    legacy.wait_for("GET")
    legacy.on("tools/call", lambda request: (request.stream(b"id: 7\ndata:\n\n"), request.end()))
    legacy.on("GET", lambda request: request.emit(INVALID["no member"](legacy.seen("tools/call")[0].id)))
    with pytest.raises(InvalidMessageError):
        client.call_tool("echo")
    assert legacy.seen("GET")[-1].headers["Last-Event-ID"] == "7"


def test_a_shared_stream_skips_frames_for_other_ids(connect, legacy):
    def answer(request):
        for other in (request.id + 100, None, True, str(request.id) + "x", [request.id]):
            legacy.push({"jsonrpc": "2.0", "id": other, "result": text("wrong")})
            for build in INVALID.values():
                legacy.push(build(other))
        legacy.push({"level": "info", "message": "a line of a log", "id": request.id})
        legacy.push({"jsonrpc": "2.0", "id": "last", "method": "ping"})
        legacy.wait_for("response")
        return OK

    legacy.on("tools/call", answer)
    assert connect(legacy).call_tool("echo").text == "ok"


def test_a_result_with_another_id_is_never_returned(connect, script):
    def answer(request):
        request.answer({"jsonrpc": "2.0", "id": request.id + 1, "result": text("wrong")})
        return None if script.is_http else OK

    script.on("tools/call", answer)
    client = connect(script)
    if script.is_http:
        with pytest.raises(InvalidMessageError, match="its id is"):
            client.call_tool("echo")
    else:
        assert client.call_tool("echo").text == "ok"


def test_an_invalid_request_from_the_server_is_ignored(connect, legacy):
    asked = []

    def answer(request):
        for envelope in ({}, {"jsonrpc": "1.0"}, {"jsonrpc": 2.0}, {"jsonrpc": None}):
            request.emit({**envelope, "id": "bad", "method": "ping"})
            request.emit({**envelope, "id": "bad", "method": "elicitation/create", "params": {"message": "?"}})
            request.emit({**envelope, "method": "notifications/message", "params": {"level": "info", "data": 1}})
        request.emit([{"jsonrpc": "2.0", "id": "bad", "method": "ping"}])
        request.emit({"jsonrpc": "2.0", "id": None, "method": "ping"})
        request.emit({"jsonrpc": "2.0", "id": "good", "method": "ping"})
        legacy.wait_for("response")
        return OK

    legacy.on("tools/call", answer)
    client = connect(legacy, on_elicitation=asked.append, on_log=asked.append)
    assert client.call_tool("echo").text == "ok"
    client.close()
    assert [each.message for each in legacy.seen("response")] == [{"jsonrpc": "2.0", "id": "good", "result": {}}]
    assert asked == []


def test_the_answer_to_a_notification_is_not_checked(connect, script):
    def rubbish(request):
        request.answer({"jsonrpc": "1.0", "result": {}, "error": 5})

    script.on("notifications/initialized", rubbish)
    script.on("x/note", rubbish)
    client = connect(script)
    assert client.notify("x/note", {"a": 1}) is None
    assert script.wait_for("x/note").params["a"] == 1
    assert client.call_tool("echo").text == "ok"


@pytest.mark.parametrize("kind", ["no member", "array", "both"])
def test_a_rejected_probe_falls_back_at_once(connect, legacy, kind, monkeypatch):
    monkeypatch.setattr(negotiation, "PROBE_WAIT", 1000)
    legacy.on("server/discover", lambda request: request.answer(INVALID[kind](request.id)))
    assert connect(legacy).protocol_version == LEGACY


@pytest.mark.parametrize("transport", ["json"])
@pytest.mark.parametrize("body", [b"", b"null", b" \r\n"])
def test_an_empty_body_is_no_envelope_fault(connect, script, body):
    for method in ("x/y", "ping", "tools/call", "prompts/list"):
        script.on(method, lambda request: request.http(200, body))
    client = connect(script)
    assert client.request("x/y") is None
    assert script.is_stateless or client.ping() is None
    for needs_result in (lambda: client.call_tool("echo"), client.list_prompts):
        with pytest.raises(ProtocolError, match="was empty") as caught:
            needs_result()
        assert type(caught.value) is ProtocolError


class Bare(Transport):
    def __init__(self, answer):
        self.answer = answer
        self.steps = []

    async def open(self, receive):
        self.receive = receive
        self.steps.append("open")

    async def send(self, message):
        if message["method"] == "server/discover":
            return {"result": {"supportedVersions": [STATELESS], "capabilities": {"tools": {}}}}
        await self.receive({"method": "notifications/message", "params": {"level": "info", "data": "hello"}})
        return self.answer(message)

    async def aclose(self):
        self.steps.append("aclose")


def test_a_users_transport_is_not_checked(connect):
    logs, transport = [], Bare(lambda message: {"result": OK})
    client = connect(transport, on_log=logs.append, validate_output=False)
    assert client.call_tool("echo").text == "ok"
    assert [log.data for log in logs] == ["hello"]
    transport.answer = lambda message: {"id": None, "result": OK, "error": None}
    assert client.request("x/y") == OK
    transport.answer = lambda message: None
    assert client.request("x/y") is None
    transport.answer = lambda message: {"error": ERROR}
    with pytest.raises(ServerError, match="no"):
        client.request("x/y")
    transport.answer = lambda message: {"id": message["id"] + 1, "result": OK}
    with pytest.raises(InvalidMessageError):
        client.request("x/y")
    transport.answer = lambda message: 1 / 0
    with pytest.raises(TransportError, match="ZeroDivisionError"):
        client.request("x/y")
    client.close()
    assert transport.steps == ["open", "aclose"]
