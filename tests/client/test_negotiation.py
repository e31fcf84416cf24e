"""Finding the era."""

import json
import logging
import sys
import textwrap

import pytest

from mcpdial import AuthError, McpError, ServerError, Stdio, TransportError, UnsupportedVersionError
from mcpdial.client.connection import negotiation
from tests.support import LEGACY, STATELESS, free_port

NO = {"code": -32000, "message": "No valid session"}
REFUSALS = {
    "-32601": lambda request: request.error(-32601),
    "-32602": lambda request: request.error(-32602, status=400),
    "null id": lambda request: request.answer({"jsonrpc": "2.0", "id": None, "error": NO}, 400),
    "empty result": {},
    "no list of versions": lambda request: request.error(-32022),
}
HTTP_REFUSALS = {
    "invented id": lambda request: request.answer({"jsonrpc": "2.0", "id": "server-error", "error": NO}, 400),
    "404 page": lambda request: request.http(404, b"<html>Not here</html>", {"Content-Type": "text/html"}),
    "202": lambda request: request.http(202),
    "empty 200": lambda request: request.http(200),
    "session header": lambda request: request.http(400, b"", {"Mcp-Session-Id": "from-the-probe"}),
    "cut": lambda request: request.cut(),
}


@pytest.fixture
def patience(monkeypatch):
    return lambda seconds: monkeypatch.setattr(negotiation, "PROBE_WAIT", seconds)


def test_any_refusal_leads_to_the_handshake(connect, legacy, patience):
    patience(1000)
    for refusal in (REFUSALS | (HTTP_REFUSALS if legacy.is_http else {})).values():
        legacy.on("server/discover", refusal)
        client = connect(legacy)
        assert (client.protocol_version, client.call_tool("echo").text) == (LEGACY, "ok")
        client.close()
    assert not legacy.is_http or not any("Mcp-Session-Id" in each.headers for each in legacy.seen("initialize"))


def test_if_the_handshake_fails_too_its_error_mentions_the_probe(connect, legacy):
    legacy.on("initialize", lambda request: request.error(-32603, "broken handshake"))
    with pytest.raises(ServerError, match=r"(?s)broken handshake.*probe failed.*Method not found") as caught:
        connect(legacy)
    assert caught.value.code == -32603


BODIES = [b"", b'{"jsonrpc":"2.0","id":null,"error":{"code":-32603,"message":"x"}}']


@pytest.mark.parametrize("transport", ["json"])
@pytest.mark.parametrize("body", BODIES)
def test_a_busy_server_says_nothing_of_its_era(connect, legacy, body):
    legacy.on("server/discover", lambda request: request.http(429, body))
    with pytest.raises(McpError) as caught:
        connect(legacy)
    assert (caught.value.status, len(legacy.requests)) == (429, 1)


@pytest.mark.parametrize("transport", ["json"])
@pytest.mark.parametrize("status", [401, 403, 500, 503])
@pytest.mark.parametrize("body", BODIES)
def test_a_refusal_that_may_pass_leads_to_the_handshake_but_is_not_remembered(connect, legacy, status, body):
    legacy.on("server/discover", lambda request: request.http(status, body))
    client = connect(legacy)
    legacy.sessions.clear()
    assert (client.call_tool("echo").text, client.protocol_version) == ("ok", LEGACY)
    assert len(legacy.seen("server/discover")) == len(legacy.seen("initialize")) == 2


@pytest.mark.parametrize("transport", ["json"])
@pytest.mark.parametrize(("probe", "handshake", "telling"), [(503, 400, 503), (401, 404, 401), (500, 401, 401)])
def test_if_both_are_refused_the_more_telling_error_is_raised(connect, legacy, probe, handshake, telling):
    legacy.on("server/discover", lambda request: request.http(probe))
    legacy.on("initialize", lambda request: request.http(handshake))
    legacy.on("GET", lambda request: request.http(405))
    with pytest.raises(AuthError if telling == 401 else TransportError) as caught:
        connect(legacy)
    assert (caught.value.status, legacy.methods) == (telling, ["server/discover", "initialize"])


@pytest.mark.parametrize("transport", ["json"])
def test_a_stateless_server_whose_probe_failed_once_is_found(connect, stateless):
    stateless.once("server/discover", lambda request: request.http(502))
    assert connect(stateless).protocol_version == STATELESS


@pytest.mark.parametrize("data", [{"supported": ["2024-11-05"], "requested": LEGACY}, {"expected": "2024-11-05"}])
def test_a_handshake_that_is_refused_with_versions_is_tried_with_one(connect, scripted, transport, data):
    script = scripted(transport, "2024-11-05")
    script.once("initialize", lambda request: request.error(-32602, data=data))
    assert connect(script).protocol_version == "2024-11-05"
    assert [each.params["protocolVersion"] for each in script.seen("initialize")] == [LEGACY, "2024-11-05"]


def test_a_handshake_that_is_refused_with_no_versions_names_the_option(connect, legacy):
    legacy.on("initialize", lambda request: request.error(-32602, "Unsupported protocol version"))
    with pytest.raises(ServerError, match="protocol_version"):
        connect(legacy)


def test_a_server_that_cannot_be_reached(connect):
    with pytest.raises(TransportError, match="cannot reach the server") as caught:
        connect(f"http://127.0.0.1:{free_port()}/mcp")
    assert "probe" not in str(caught.value)


@pytest.mark.parametrize("code", [-32020, -32021])
def test_a_stateless_error_is_not_a_refusal(connect, legacy, code):
    legacy.on("server/discover", lambda request: request.error(code, status=400))
    with pytest.raises(ServerError) as caught:
        connect(legacy)
    assert (caught.value.code, legacy.methods) == (code, ["server/discover"])


def test_silence_leads_to_the_handshake(connect, legacy, patience):
    patience(0.1)
    legacy.on("server/discover", lambda request: None)
    client = connect(legacy)
    assert (client.protocol_version, client.call_tool("echo").text) == (LEGACY, "ok")
    assert "notifications/cancelled" not in legacy.methods


@pytest.mark.parametrize("refuses_first", [True, False])
def test_a_late_answer_to_the_probe_is_taken(connect, stateless, patience, refuses_first):
    patience(0.3)

    def late(request):
        handshake = stateless.wait_for("initialize")
        if refuses_first:
            handshake.finished.wait(10)
        return stateless.default(request)

    stateless.once("server/discover", late)
    if not refuses_first:
        stateless.on("initialize", lambda request: None)
    client = connect(stateless)
    assert (client.protocol_version, client.call_tool("echo").text) == (STATELESS, "ok")
    assert "notifications/initialized" not in stateless.methods


@pytest.mark.parametrize("transport", ["stdio"])
@pytest.mark.parametrize("dies_on", ["server/discover", "initialize"])
def test_a_server_that_dies_of_the_probe_is_started_once_more(connect, legacy, patience, dies_on):
    patience(0.5)
    legacy.on("server/discover", lambda request: None)
    legacy.once(dies_on, lambda request: request.cut())
    client = connect(legacy)
    assert (client.protocol_version, len(legacy.listener.pids)) == (LEGACY, 2)
    legacy.once("tools/call", lambda request: request.cut())
    with pytest.raises(TransportError):
        client.call_tool("echo")
    assert client.call_tool("echo").text == "ok"
    assert (len(legacy.listener.pids), len(legacy.seen("server/discover"))) == (3, 1)


def test_a_stack_trace_about_the_probe_stays_off_the_terminal(connect, capfd, caplog):
    server = """
        import json, sys
        for request in map(json.loads, sys.stdin):
            answer = {"result": {"protocolVersion": "2025-06-18", "capabilities": {}}}
            if request["method"] == "server/discover":
                print("Traceback\\n" * 90, file=sys.stderr, flush=True)
                answer = {"error": {"code": -32602, "message": "Invalid request parameters"}}
            if "id" in request:
                print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
    """
    caplog.set_level(logging.DEBUG, "mcpdial.stderr")
    connect(Stdio(sys.executable, "-c", textwrap.dedent(server))).close()
    assert capfd.readouterr().err == ""
    traces = [record.levelname for record in caplog.records if record.getMessage().endswith(": Traceback")]
    assert traces == ["DEBUG"] * 90


@pytest.mark.parametrize(
    ("members", "name"),
    [
        ({"serverInfo": {"name": "top"}}, "top"),
        ({"_meta": {"io.modelcontextprotocol/serverInfo": {"name": "meta", "version": "1"}}}, "meta"),
        ({"serverInfo": "rubbish"}, None),
        ({}, None),
    ],
)
def test_server_info_may_be_anywhere(connect, stateless, members, name):
    stateless.on("server/discover", {"supportedVersions": [STATELESS], "capabilities": {"tools": []}, **members})
    client = connect(stateless)
    assert (client.server_info and client.server_info.name) == name
    assert client.call_tool("echo").text == "ok"


def test_a_pinned_version_does_not_fall_back(connect, legacy):
    with pytest.raises(ServerError, match="Method not found"):
        connect(legacy, protocol_version=STATELESS)
    assert legacy.methods == ["server/discover"]


def test_a_pinned_legacy_version_sends_no_probe(connect, scripted, transport):
    script = scripted(transport, "2024-11-05")
    assert connect(script, protocol_version="2025-06-18").protocol_version == "2024-11-05"
    assert script.requests[0].params["protocolVersion"] == "2025-06-18"


def test_a_handshake_in_an_unknown_version_is_refused(connect, scripted, transport):
    with pytest.raises(UnsupportedVersionError, match="2024-01-01"):
        connect(scripted(transport, "2024-01-01"))


@pytest.mark.parametrize("transport", ["stdio"])
@pytest.mark.parametrize("first", [STATELESS, LEGACY])
def test_of_two_late_answers_the_first_stands(connect, legacy, patience, first):
    def both(handshake):
        discovered = {"supportedVersions": [STATELESS], "capabilities": {"tools": {}}}
        answers = [(legacy.wait_for("server/discover").id, discovered), (handshake.id, legacy.default(handshake))]
        lines = [json.dumps({"jsonrpc": "2.0", "id": id, "result": result}) + "\n" for id, result in answers]
        handshake.write("".join(lines if first == STATELESS else reversed(lines)).encode())

    patience(0.1)
    legacy.on("server/discover", lambda request: None)
    legacy.on("initialize", both)
    client = connect(legacy)
    assert (client.protocol_version, client.call_tool("echo").text) == (first, "ok")
    assert ("notifications/initialized" in legacy.methods) == (first == LEGACY)
