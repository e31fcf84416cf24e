"""The HTTP endpoint, and stateless requests to it."""

import socket

import pytest

from tests.server.callers import (
    META,
    NOT_JSON,
    NOT_JSON_RPC,
    PREFIX,
    Session,
    call,
    encoded,
    listen,
    request,
    server_fixture,  # noqa: F401
    start_fixture,  # noqa: F401
    text_of,
)
from tests.support import LEGACY, STATELESS


def test_the_answer_is_json_unless_something_is_streamed(server):
    plain = server.post(call("nap", seconds=0.01))
    assert (plain.status, text_of(plain.json())) == (200, "awake")
    assert "mcp-session-id" not in plain.response.headers
    streamed = server.post(call("chatter", progress=True, times=2))
    *reports, answer = streamed.messages()
    assert ([each["params"]["progress"] for each in reports], text_of(answer)) == ([0, 1], "said")
    assert streamed.response.headers["x-accel-buffering"] == "no" and streamed.last_id is None


@pytest.mark.parametrize(("size", "more"), [(1, ""), (1 << 20, ""), (1, ", close")])
def test_a_request_for_http_2_is_served_without_it(server, size, more):
    asks = {"Connection": f"Upgrade, HTTP2-Settings{more}", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}
    assert text_of(server.post(call("echo", text="a" * size), asks).json()) == "a" * size
    assert "upgrade" not in server.log


def test_a_notification_is_accepted_with_no_body(server):
    sent = server.post({"jsonrpc": "2.0", "method": "notifications/anything", "params": {}})
    assert (sent.status, sent.response.read()) == (202, b"")


@pytest.mark.parametrize(("path", "status"), [("/mcp/", 200), ("/mcp?a=b", 200), ("/", 200), ("/other", 404)])
def test_paths_are_served_with_no_redirect(server, path, status):
    assert server.post(call("echo"), path=path).status == status


@pytest.mark.parametrize("method", ["GET", "DELETE", "PUT", "OPTIONS", "HEAD"])
def test_other_methods_are_not_allowed_without_a_session(server, method):
    assert server.http(method).status == 405


@pytest.mark.parametrize("era", ["none", "stateless", "legacy"])
def test_only_json_rpc_gets_in(server, era):
    headers = {"none": {}, "stateless": {"MCP-Protocol-Version": STATELESS}, "legacy": Session(server).headers}[era]
    for message in NOT_JSON_RPC:
        assert server.http("POST", encoded(message), headers).refusal() == (400, -32600), message
    for body in [*NOT_JSON, b""]:
        assert server.http("POST", body, headers).refusal() == (400, -32700), body[:20]


@pytest.mark.parametrize(
    "headers",
    [
        {"MCP-Protocol-Version": None},
        {"MCP-Protocol-Version": LEGACY},
        {"Mcp-Method": None},
        {"Mcp-Method": "TOOLS/CALL"},
        {"Mcp-Name": None},
        {"Mcp-Name": "plain"},
        {"Mcp-Name": "=?base64?!?="},
        {"Mcp-Name": "plain", "mcp-name": "echo"},
    ],
    ids=str,
)
def test_headers_must_say_what_the_body_does(server, headers):
    refused = server.post(call("echo", 9), headers)
    answer = refused.json()
    assert (refused.status, answer["id"], answer["error"]["code"]) == (400, 9, -32020)


def test_a_header_may_be_in_base64(server):
    assert server.is_well(headers={"Mcp-Name": "=?base64?ZWNobw==?="})


def test_errors_have_their_statuses(server):
    assert server.post(request("no/such")).refusal() == (404, -32601)
    assert server.post(request("tools/list", meta={})).refusal() == (400, -32602)
    future = request("tools/list", meta=META | {f"{PREFIX}protocolVersion": "2099-01-01"})
    assert server.post(future, {"MCP-Protocol-Version": "2099-01-01"}).refusal() == (400, -32022)


@pytest.mark.parametrize("host", ["rebound.test", "localhost.rebound.test", "rebound.test@localhost", "[", "0.0.0.0"])
def test_a_foreign_host_is_refused(server, host):
    refused = server.post(call("echo"), {"Host": host, "Origin": f"http://{host}"})
    assert refused.status == 403 and "url=" in refused.json()["error"]["message"]


@pytest.mark.parametrize("origin", ["https://page.test", "null", "http://127.0.0.1:1", "http://localhost.page.test"])
def test_a_foreign_origin_is_refused(server, origin):
    for method in ("POST", "GET", "DELETE", "OPTIONS"):
        refused = server.http(method, None, {"Origin": origin})
        assert refused.status == 403 and "access-control-allow-origin" not in refused.response.headers


@pytest.mark.parametrize("name", ["localhost", "127.0.0.1", "[::1]"])
def test_its_own_pages_may_call_it(server, name):
    assert server.is_well(headers={"Host": f"{name}:{server.port}", "Origin": f"http://{name}:{server.port}"})


def test_url_and_origins_say_who_else_may(start):
    server = start(options={"url": "https://shop.test/api/shop", "origins": ["https://page.test"]})
    assert server.is_well(headers={"Host": "shop.test", "Origin": "https://shop.test"}, path="/api/shop")
    assert server.post(call("echo"), {"Host": "other.test"}).status == 403
    page = {"Origin": "https://page.test"}
    preflight = server.http("OPTIONS", None, page | {"Access-Control-Request-Headers": "mcp-method"})
    assert (preflight.status, preflight.response.headers["access-control-allow-headers"]) == (204, "mcp-method")
    for exchange in (preflight, server.post(call("echo"), page), server.post(request("no/such"), page)):
        assert exchange.response.headers["access-control-allow-origin"] == "https://page.test"


def test_it_binds_one_loopback_address(server):
    with socket.create_server(("127.0.0.2", server.port)):  # which fails if the server has every address
        assert f"http://127.0.0.1:{server.port}/mcp" in server.log


@pytest.mark.parametrize("progress", [False, True])
def test_hanging_up_cancels_the_call(server, progress):
    exchange = server.post(call("hold", gate=(gate := f"hang-up {progress}"), progress=progress))
    server.wait_for(f"{gate} started")
    exchange.hang_up()
    server.wait_for(f"{gate} cancelled")


def test_two_callers_may_use_one_id(server):
    ann, bob = (server.post(call("hold", 1, gate=name, progress=True)) for name in ("ann", "bob"))
    assert ann.next()["params"]["progress"] == bob.next()["params"]["progress"] == 1
    cancellation = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    assert server.post(cancellation).status == 202
    for name, exchange in (("bob", bob), ("ann", ann)):
        server.call("release", gate=name)
        _, answer = exchange.messages()
        assert text_of(answer) == name


def test_each_listener_gets_its_own_events(server):
    streams = {name: server.post(listen(f"note://{name}", id=name)) for name in ("a", "b")}
    for stream in streams.values():
        assert stream.next()["method"] == "notifications/subscriptions/acknowledged"
    for name in streams:
        server.call("update", uri=f"note://{name}")
    for name, stream in streams.items():
        assert stream.next()["params"] == {"uri": f"note://{name}", "_meta": {f"{PREFIX}subscriptionId": name}}


def test_quiet_streams_and_calls_get_comments(start):
    server = start(limits={"keep_alive": 0.02})
    held, listening = server.post(call("hold", gate="a")), server.post(listen())
    listening.next()
    for stream in (held, listening, Session(server, "2025-06-18").get()):
        assert [stream.response.readline() for _ in range(5)][2:] == [b":\n"] * 3  # past the opening one
    server.call("release", gate="a")
    assert text_of(held.answer()) == "a"
    # Some of these end in the very step in which they become streams.
    naps = [server.post(call("nap", seconds=0.019 + step / 100_000)) for step in range(200)]
    assert {text_of(each.answer()) for each in naps} == {"awake"}


def test_a_server_of_one_era_refuses_the_other(start):
    assert start(options={"versions": [LEGACY]}).post(call("echo")).status == 400
    opening = request("initialize", meta={}, protocolVersion=LEGACY, capabilities={})
    assert start(options={"versions": [STATELESS]}).http("POST", encoded(opening)).refusal() == (400, -32022)
