"""listen(), the same in both eras."""

import time

import pytest
import trio

from mcpdial import (
    AsyncClient,
    ConfigError,
    Event,
    ProtocolError,
    RequestTimeoutError,
    ServerError,
    SubscriptionFilter,
    TransportError,
)
from mcpdial.client import events as event_queue
from mcpdial.testing import Server
from tests.support import eventually, has_subscribers
from tests.support.scripted import notification

TOOLS = "notifications/tools/list_changed"
UPDATED = "notifications/resources/updated"


def announce(script, method, **params):
    if script.is_stateless:
        stream = script.seen("subscriptions/listen")[-1]
        stream.emit(notification(method, _meta={"io.modelcontextprotocol/subscriptionId": stream.id}, **params))
    else:
        script.push(notification(method, **params))


def test_each_subscription_gets_what_it_asked_for(connect, serve, version):
    server = Server(versions=[version])
    client = connect(serve(server))
    with client.listen(tools=True, resources=["x://a"]) as first:
        with client.listen(prompts=True, resource_list=True, resources=["x://a", "x://b"]) as second:
            assert (first.agreed.tools, first.agreed.prompts, first.agreed.resources) == (True, False, ["x://a"])
            server.updated("x://b"), server.changed("prompts"), server.changed("tools"), server.changed("resources")
            assert first.next(10) == Event(TOOLS)
            assert [second.next(10) for _ in range(3)] == [
                Event(UPDATED, "x://b"),
                Event("notifications/prompts/list_changed"),
                Event("notifications/resources/list_changed"),
            ]
        assert second.next() is None
        server.updated("x://a")
        assert first.next(10) == Event(UPDATED, "x://a")
        with pytest.raises(RequestTimeoutError):
            first.next(0.05)
    if version < "2026":
        left = [each["params"]["uri"] for each in server.received if each["method"] == "resources/unsubscribe"]
        assert left == ["x://b", "x://a"]
    else:
        eventually(lambda: not has_subscribers(server))


def test_iteration_ends_when_the_client_closes(connect, runtime, script):
    client, seen = connect(script), []

    async def consume_async():
        async for event in events.real:
            seen.append(event)

    with client.listen(tools=True) as events:
        job = runtime.start(consume_async if runtime.is_async else lambda: [seen.append(each) for each in events.real])
        announce(script, TOOLS)
        eventually(lambda: seen)
        client.close()
        job.result()
    assert seen == [Event(TOOLS)]


def test_entering_shows_what_the_server_agreed_to(connect, script):
    def agree_in_part(request):
        time.sleep(0.1)
        request.params["notifications"] = {"resourceSubscriptions": ["x://a"]}
        script.default(request)

    script.capabilities = {"tools": {}, "resources": {"subscribe": True}}
    script.on("subscriptions/listen", agree_in_part)
    script.on("resources/subscribe", lambda r: {} if r.params["uri"] == "x://a" else r.error(-32602))
    with connect(script).listen(tools=True, resources=["x://a", "x://b"]) as events:
        assert (events.agreed.tools, events.agreed.resources) == (False, ["x://a"])
        announce(script, UPDATED, uri="x://a/part")
        assert events.next(10).uri == "x://a/part"


@pytest.mark.parametrize("transport", ["json"])
def test_a_legacy_server_with_no_stream_agrees_to_nothing(connect, legacy):
    legacy.on("GET", lambda request: request.http(405))
    with connect(legacy).listen(tools=True) as events:
        assert events.agreed == SubscriptionFilter()


def test_a_subscription_that_never_goes_live_raises(connect, stateless):
    client = connect(stateless)
    stateless.once("subscriptions/listen", lambda request: request.error(-32601), lambda request: None)
    for error in (ServerError, RequestTimeoutError):
        with pytest.raises(error), client.listen(tools=True, timeout=0.5):
            pass
    with pytest.raises(ConfigError):
        client.listen()


def test_a_live_subscription_outlasts_the_timeout(connect, script):
    with connect(script).listen(tools=True, timeout=0.5) as events:
        time.sleep(0.8)
        announce(script, TOOLS)
        assert events.next(10) == Event(TOOLS)


def test_it_comes_back_after_a_drop_or_a_restart(connect, script):
    client = connect(script)
    with client.listen(resources=["x://a"]) as events:
        for _ in range(2):
            if script.is_http:
                script.close()
                script.reopen()
            else:
                script.requests[-1].cut()
            assert events.next(10).missed
            announce(script, UPDATED, uri="x://a")
            assert events.next(10) == Event(UPDATED, "x://a")
        assert len(script.seen("subscriptions/listen" if script.is_stateless else "resources/subscribe")) == 3
        if not (script.is_http or script.is_stateless):
            with pytest.raises(TransportError, match="state"):
                client.call_tool("echo")
        assert client.call_tool("echo").text == "ok"


@pytest.mark.parametrize("transport", ["json"])
def test_a_gap_in_the_get_stream_is_reported(connect, legacy):
    with connect(legacy).listen(tools=True) as events:
        legacy.wait_for("GET").cut()
        assert events.next(10).missed


@pytest.mark.parametrize("transport", ["json"])
def test_after_a_gap_a_session_is_told_again_what_it_may_have_lost(connect, legacy):
    client = connect(legacy, log_level="info")
    client.subscribe_resource("x://b")
    with client.listen(resources=["x://a"]) as events:
        legacy.wait_for("GET").cut()
        assert events.next(10).missed
        legacy.wait_for("resources/subscribe", 4)
        assert sorted(each.params["uri"] for each in legacy.seen("resources/subscribe")[2:]) == ["x://a", "x://b"]
        assert len(legacy.seen("logging/setLevel")) == 2
        assert len(legacy.seen("initialize")) == 1


@pytest.mark.parametrize("transport", ["json"])
def test_it_is_told_again_if_it_was_not_ready(connect, legacy):
    connect(legacy).subscribe_resource("x://b")
    legacy.once("resources/subscribe", lambda request: request.http(503))
    legacy.wait_for("GET").cut()
    assert legacy.wait_for("resources/subscribe", 3).params["uri"] == "x://b"


def test_it_comes_back_when_the_server_ends_it_and_raises_when_refused(connect, stateless):
    with connect(stateless).listen(tools=True) as events:
        stateless.wait_for("subscriptions/listen").result({})
        assert events.next(10).missed
        stateless.on("subscriptions/listen", lambda request: request.error(-32602, "no more"))
        stream = stateless.wait_for("subscriptions/listen", 2)
        stream.emit(notification("notifications/cancelled", requestId=stream.id))
        with pytest.raises(ServerError, match="no more"):
            events.next(10)


def test_a_slow_consumer_has_a_bounded_backlog_and_stalls_nothing(connect, script, monkeypatch):
    monkeypatch.setattr(event_queue, "MAX_QUEUED_EVENT_BYTES", 10_000)
    notes = []
    client = connect(script, on_notification=notes.append)
    with client.listen(resources=["x://a"]) as events:
        for n in range(500):
            announce(script, UPDATED, uri=f"x://a/{n}")
        assert client.call_tool("echo").text == "ok"
        eventually(lambda: notes and notes[-1].params.get("uri") == "x://a/499")
        assert events.next(10).missed
        kept = [events.next(10).uri]
        while kept[-1] != "x://a/499":
            kept.append(events.next(10).uri)
    assert 10 < len(kept) < 30


def test_a_cancelled_wait_loses_no_event(script):
    async def main():
        async with AsyncClient(script.target) as client, client.listen(resources=["x://a"]) as events:
            for n in range(30):
                announce(script, UPDATED, uri=f"x://a/{n}")
                with trio.CancelScope() as scope:
                    scope.cancel()
                    await events.next()
                await trio.sleep(n % 2 * 0.005)
                assert (await events.next(10)).uri == f"x://a/{n}"

    trio.run(main)


def test_several_consumers_share_the_events(connect, script):
    with connect(script).listen(resources=["x://a"]) as events:
        for _ in range(10):
            waits = [events.start("next", 10) for _ in range(3)]
            for n in range(3):
                announce(script, UPDATED, uri=f"x://a/{n}")
            assert sorted(wait.result().uri for wait in waits) == ["x://a/0", "x://a/1", "x://a/2"]


def test_a_read_inside_the_block_does_not_predate_it(connect, stateless):
    def state(client):
        return client.read_resource("x://a").contents[0].text, client.list_prompts()[0].name

    def become(word):
        stateless.on("resources/read", {"contents": [{"uri": "x://a", "text": word}], "ttlMs": 60_000})
        stateless.on("prompts/list", {"prompts": [{"name": word}], "ttlMs": 60_000})

    client = connect(stateless)
    become("old"), state(client), become("new")
    assert state(client) == ("old", "old")
    with client.listen(resources=["x://a"]):
        assert state(client) == ("new", "old")
    with client.listen(prompts=True):
        assert state(client) == ("new", "new")


def test_entering_honours_retry_after_and_refuses_a_malformed_acknowledgement(connect, stateless):
    def malformed(request):
        request.params["notifications"] = {"resourceSubscriptions": False}
        stateless.default(request)

    if stateless.is_http:
        stateless.once("subscriptions/listen", lambda request: request.http(429, headers={"Retry-After": "0"}))
    stateless.once("subscriptions/listen", malformed)
    with pytest.raises(ProtocolError, match="acknowledgement"), connect(stateless).listen(tools=True):
        pass


@pytest.mark.parametrize("transport", ["stdio"])
def test_a_resource_that_is_refused_after_a_restart_raises(connect, legacy):
    with connect(legacy).listen(resources=["x://a"]) as events:
        legacy.on("resources/subscribe", lambda request: request.error(-32603, "still loading"))
        legacy.requests[-1].cut()
        with pytest.raises(ServerError, match="still loading"):
            events.next(10)
