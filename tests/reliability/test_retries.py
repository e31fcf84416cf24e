"""A tool never runs twice unasked."""

import asyncio
import json
import time
from email.utils import formatdate

import pytest

from mcpdial import AsyncClient, TransportError
from tests.support import LEGACY
from tests.support.scripted import text

BREAKS = {
    "before the headers": lambda request: request.cut(),
    "in the body": lambda request: (
        request.head(200, {"Content-Type": "application/json", "Content-Length": 99}, b"{"),
        request.cut(),
    ),
    "in an event": lambda request: (request.stream(b"data: {"), request.cut()),
    "by a clean end": lambda request: (request.stream(b": bye\n\n"), request.end()),
}


@pytest.fixture
def transport():
    return "json"


def busy(status, seconds):
    return lambda request: request.http(status, b"busy", {"Retry-After": seconds})


def test_a_read_is_issued_once_more_with_a_new_id(connect, script):
    client = connect(script)
    for cut in BREAKS.values():
        script.requests.clear()
        script.once("tools/list", cut)
        assert len(client.list_tools()) == 1
        script.once("tools/list", cut, cut)
        with pytest.raises(TransportError):
            client.list_tools()
        assert len({request.id for request in script.seen("tools/list")}) == 4


def test_a_tool_call_is_sent_again_only_when_the_caller_allows_it(connect, script):
    client = connect(script)
    for cut in BREAKS.values():
        script.requests.clear()
        script.once("tools/call", cut, cut)
        with pytest.raises(TransportError, match=r"may have run.*retry=True") as caught:
            client.call_tool("echo")
        assert (caught.value.may_have_run, len(script.seen("tools/call"))) == (True, 1)
        assert client.call_tool("echo", retry=True).text == "ok"
        assert len(script.seen("tools/call")) == 3


def test_an_unknown_method_is_not_taken_for_a_read(connect, script):
    script.on("x/y", BREAKS["before the headers"])
    with pytest.raises(TransportError, match="may have run"):
        connect(script).request("x/y")
    assert len(script.seen("x/y")) == 1


@pytest.mark.parametrize("transport", ["stdio"])
def test_a_crash_is_retried_only_when_the_caller_allows_it(connect, script):
    client = connect(script)
    script.once("tools/call", lambda request: request.cut(), lambda request: request.cut())
    with pytest.raises(TransportError, match="may have run"):
        client.call_tool("echo")
    assert len(script.seen("tools/call")) == 1
    assert client.call_tool("echo", retry=True).text == "ok"


@pytest.mark.parametrize("transport", ["stdio", "json"])
def test_a_retry_that_cannot_reach_the_server_still_says_that_the_call_may_have_run(connect, legacy):
    legacy.on("tools/call", lambda request: legacy.close())
    with pytest.raises(TransportError, match="may have run") as caught:
        connect(legacy).call_tool("echo", retry=True)
    assert caught.value.may_have_run


def test_a_stream_that_cannot_be_resumed_says_that_the_call_may_have_run(connect, scripted):
    script = scripted("json", LEGACY)
    client = connect(script)
    script.wait_for("GET")
    script.on("tools/call", lambda request: (request.stream(b"id: 1\ndata:\n\n"), request.end()))
    for refusal in (
        lambda request: request.http(404),
        lambda request: request.http(307, headers={"Location": "http://127.0.0.1:1/"}),
    ):
        script.once("GET", refusal)
        with pytest.raises(TransportError) as caught:
            client.call_tool("echo")
        assert caught.value.may_have_run
    assert len(script.seen("tools/call")) == 2


def test_a_call_that_is_failed_as_unsent_does_not_go_out_after_all(scripted):
    async def main():
        async with AsyncClient(script.target, validate_output=False) as client:
            call = asyncio.create_task(client.request("x/y"))
            await asyncio.sleep(0)  # it has been handed to the channel, which has not started on it
            channel = client._engine.own.connector.era.connection.channel
            [exchange] = channel.peer.pending.values()
            channel.fail_all(TransportError("cut"))
            with pytest.raises(TransportError) as caught:
                await call
            assert (caught.value.may_have_run, exchange.sent) == (False, False)

    script = scripted("json")
    asyncio.run(main())


def test_a_read_waits_as_long_as_retry_after_says(connect, stateless):
    client = connect(stateless)
    stateless.once("tools/list", busy(429, "0.3"), busy(503, formatdate(0, usegmt=True)))
    started = time.monotonic()
    assert len(client.list_tools()) == 1
    assert time.monotonic() - started >= 0.3


def test_a_wait_past_the_deadline_is_left_to_the_caller(connect, stateless):
    client = connect(stateless)
    for header, seconds in [("90", 90), ("soon", None), ("Fri, 01 Jan 99999999999 00:00:00 GMT", None)]:
        stateless.once("tools/list", busy(429, header))
        with pytest.raises(TransportError) as caught:
            client.list_tools()
        assert (caught.value.status, caught.value.retry_after) == (429, seconds)


def test_a_server_that_is_always_busy_is_given_up(connect, stateless):
    stateless.on("tools/list", busy(503, "0"))
    with pytest.raises(TransportError, match="503"):
        connect(stateless).list_tools()
    assert len(stateless.seen("tools/list")) == 6


def unavailable(code=-31503):
    body = json.dumps({"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": "Not now"}}).encode()
    return lambda request: request.http(503, body, {"Retry-After": "0"})


def test_a_tool_call_is_sent_again_when_the_server_itself_says_that_it_is_unavailable(connect, script):
    client = connect(script)
    script.once("tools/call", unavailable(), text("once"), unavailable(-32603))
    assert client.call_tool("echo").text == "once"
    with pytest.raises(TransportError, match="may have run"):
        client.call_tool("echo")
    script.on("tools/call", unavailable())
    with pytest.raises(TransportError, match="503") as caught:
        client.call_tool("echo")
    assert (caught.value.may_have_run, len(script.seen("tools/call"))) == (False, 9)


def test_a_tool_call_is_sent_again_after_a_refusal_but_not_after_a_gateway_error(connect, script):
    client = connect(script)
    script.once("tools/call", busy(429, "0"), text("once"))
    assert client.call_tool("echo").text == "once"
    for status in (500, 502, 503, 504):
        script.once("tools/call", busy(status, "0"))
        with pytest.raises(TransportError, match="may have run"):
            client.call_tool("echo")
    assert len(script.seen("tools/call")) == 6
