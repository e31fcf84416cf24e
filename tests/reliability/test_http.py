"""HTTP as servers really speak it."""

import asyncio
import json
import ssl
import threading
import time

import pytest
import trustme

from mcpdial import AsyncClient, ConfigError, Http, TransportError
from mcpdial.transports.http import client as http_client
from mcpdial.transports.http import sockets as http_sockets
from tests.support import LEGACY, eventually
from tests.support.scripted import text, tool
from tests.support.sockets import cut
from tests.support.tls import secure


@pytest.fixture
def transport():
    return "json"


def answer_to(request, value):
    return json.dumps({"jsonrpc": "2.0", "id": request.id, "result": text(value)}, ensure_ascii=False, indent=1)


def test_every_form_of_event_stream_is_read_a_byte_at_a_time(connect, script):
    def trickle(request):
        data = "".join(f"data:{line}\r" for line in answer_to(request, "a\u2028b😀").split("\n"))
        for (
            byte
        ) in f"\ufeff: beat\r\n\r\ndata:\n\nevent: ping\ndata: hi\n\nretry: 9\nevent: message\n{data}\r".encode():
            request.stream(bytes([byte]))

    script.on("tools/call", trickle)
    assert connect(script).call_tool("echo").text == "a\u2028b😀"


@pytest.mark.parametrize("transport", ["stdio", "json", "sse"])
def test_large_messages_go_both_ways(connect, stateless):
    stateless.tools = [tool(f"tool{n}", description="d" * 4000) for n in range(500)]
    stateless.on("tools/call", lambda request: text(request.params["arguments"]["text"] * 10))
    client = connect(stateless)
    assert len(client.list_tools()) == 500
    assert client.call_tool("tool1", {"text": "ab" * 1_000_000}).text == "ab" * 10_000_000


def test_a_stream_that_stays_open_after_the_answer_is_let_go(connect, script):
    script.on("tools/call", lambda request: request.emit({"jsonrpc": "2.0", "id": request.id, "result": text("ok")}))
    assert connect(script).call_tool("echo").text == "ok"
    eventually(script.wait_for("tools/call").is_disconnected)


@pytest.mark.parametrize("transport", ["json", "sse"])
def test_connections_are_used_again(connect, stateless):
    client = connect(stateless)
    for _ in range(50):
        client.call_tool("echo")
    assert len(stateless.listener.connections) < 25


def test_a_connection_that_the_server_may_be_closing_is_not_used(connect, stateless, monkeypatch):
    assert http_sockets.IDLE_CONNECTION_LIFE < 2
    monkeypatch.setattr(http_sockets, "IDLE_CONNECTION_LIFE", 0.1)
    client = connect(stateless)
    client.call_tool("echo")
    idle = len(stateless.listener.connections)
    time.sleep(0.15)
    client.call_tool("echo")
    assert len(stateless.listener.connections) == idle + 1


def test_a_connection_that_was_closed_while_the_loop_was_blocked_is_not_used(stateless):
    async def main():
        async with AsyncClient(stateless.target) as client:
            await client.call_tool("echo")
            for connection in stateless.listener.connections:
                cut(connection)
            time.sleep(0.05)
            return (await client.call_tool("echo")).text

    assert asyncio.run(main()) == "ok"


def test_a_notification_takes_any_2xx_and_any_body(connect, script):
    client = connect(script)
    answers = [
        lambda request: request.http(200, b"<html>"),
        lambda request: request.http(204),
        lambda request: request.http(201, b'{"error": 1}'),
        lambda request: request.stream(b"data: for ever\n\n"),
    ]
    script.once("x/y", *answers)
    for _ in answers:
        client.notify("x/y")
    assert len(script.seen("x/y")) == len(answers)


MISANSWERS = {
    "405": lambda request: request.http(405),
    "404": lambda request: request.http(404),
    "401": lambda request: request.http(401),
    "503": lambda request: request.http(503),
    "a page": lambda request: request.http(200, b"<html>", {"Content-Type": "text/html"}),
    "a bad redirect": lambda request: request.http(302, headers={"Location": "http://[bad"}),
    "an empty stream": lambda request: (request.stream(b"retry: 0\n\n"), request.end()),
    "a cut": lambda request: request.cut(),
    "silence": lambda request: None,
}


def test_a_misanswered_get_stream_is_done_without_and_never_retried_hotly(connect, scripted):
    scripts, started = {name: scripted("json", LEGACY) for name in MISANSWERS}, time.monotonic()
    clients = []
    for name, script in scripts.items():
        script.on("GET", MISANSWERS[name])
        clients.append(connect(script))
    time.sleep(0.5)
    assert [client.call_tool("echo").text for client in clients] == ["ok"] * len(clients)
    for name, script in scripts.items():
        assert len(script.seen("GET")) <= 4 + 4 * (time.monotonic() - started), name
        assert len(script.seen("initialize")) == 1, name


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_within_the_origin_keeps_method_body_and_headers(connect, stateless, status):
    stateless.once("tools/call", lambda request: request.http(status, headers={"Location": "/mcp/"}))
    client = connect(Http(stateless.target, {"X-Key": "mine"}))
    assert [client.call_tool("echo").text for _ in range(2)] == ["ok", "ok"]
    first, second, third = stateless.seen("tools/call")
    assert (second.path, second.body, second.headers["X-Key"], third.path) == ("/mcp/", first.body, "mine", "/mcp/")


def test_a_redirect_loop_ends(connect, stateless):
    stateless.on("tools/call", lambda request: request.http(307, headers={"Location": request.path + "x"}))
    with pytest.raises(TransportError, match="more than 5 times") as caught:
        connect(stateless).call_tool("echo")
    assert not caught.value.may_have_run


def test_an_old_sse_endpoint_that_is_no_url_is_refused(connect, legacy):
    legacy.on("initialize", lambda request: request.http(405))
    legacy.on("GET", lambda request: request.stream(b"event: endpoint\ndata: http://[bad\n\n"))
    with pytest.raises(TransportError, match="endpoint is on another origin, or is no URL"):
        connect(legacy)


def test_a_private_ca_is_taken_as_a_file_or_a_context_and_not_otherwise(connect, stateless, tmp_path):
    authority = trustme.CA()
    url = secure(stateless, authority)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for verify in (tmp_path / "ca.pem", ssl.create_default_context(cafile=tmp_path / "ca.pem"), False):
        assert connect(Http(url, verify=verify)).call_tool("echo").text == "ok"
    with pytest.raises(TransportError, match=r"not trusted.*verify=path"):
        connect(url)
    with pytest.raises(ConfigError, match=r"missing\.pem"):
        connect(Http(url, verify=tmp_path / "missing.pem"))


def test_closing_does_not_leave_a_socket_waiting_for_the_servers_goodbye(connect, legacy):
    held = threading.Event()
    legacy.on("GET", lambda request: (request.stream(), held.wait(30)))
    client = connect(Http(secure(legacy, trustme.CA()), verify=False))
    sockets = list(client.real._engine.own.connector.era.connection.channel.client.pool.session.connector._sockets)
    client.close()
    held.set()
    assert {each.fileno() for each in sockets} == {-1}


def test_a_certificate_for_another_name_is_refused(connect, stateless, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with pytest.raises(TransportError, match="mismatch"):
        connect(Http(secure(stateless, authority, name="other.test"), verify=tmp_path / "ca.pem"))
    assert stateless.requests == []


def test_a_client_certificate_is_shown(connect, stateless, tmp_path):
    authority = trustme.CA()
    url, own = secure(stateless, authority, wants_certificate=True), authority.issue_cert("client.test")
    blobs = [authority.cert_pem, own.private_key_and_cert_chain_pem, own.cert_chain_pems[0], own.private_key_pem]
    ca, both, certificate, key = paths = [tmp_path / f"{number}.pem" for number in range(4)]
    for blob, path in zip(blobs, paths, strict=True):
        blob.write_to_path(path)
    for cert in (both, (certificate, key)):
        assert connect(Http(url, verify=ca, cert=cert)).call_tool("echo").text == "ok"
    with pytest.raises(TransportError):
        connect(Http(url, verify=ca))


def test_the_proxy_variables_are_honoured_but_not_for_loopback(connect, stateless, scripted, monkeypatch):
    proxy = scripted("json")  # which answers in the server's place
    monkeypatch.setenv("http_proxy", proxy.target.removesuffix("/mcp"))
    monkeypatch.setenv("no_proxy", "")
    connect(stateless).call_tool("echo")
    assert proxy.requests == []
    connect("http://mcp.test/mcp").call_tool("echo")
    assert proxy.wait_for("tools/call").path == "http://mcp.test/mcp"


def test_no_proxy_is_honoured_and_a_socks_proxy_is_named(monkeypatch):
    monkeypatch.setenv("https_proxy", "socks5://user:password1@127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "localhost, .inside.test")
    inside, outside = Http("https://mcp.inside.test"), Http("https://mcp.test")
    assert http_client.proxy_for(inside, http_client.URL(inside.url)) is None
    with pytest.raises(ConfigError, match=r"socks5://\*\*\*@127.* not an HTTP proxy"):
        http_client.proxy_for(outside, http_client.URL(outside.url))
