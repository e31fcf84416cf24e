"""Legacy sessions over HTTP."""

import asyncio
import copy
import gc
import time
import tracemalloc

import pytest

from mcpdial.server import Server
from tests.server.callers import (
    Session,
    call,
    encoded,
    initialize,
    request,
    server_fixture,  # noqa: F401
    start_fixture,  # noqa: F401
    text_of,
)


def cancellation(id):
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}


def test_a_session_from_its_handshake_to_its_end(server):
    session = Session(server)
    assert session.post({"jsonrpc": "2.0", "method": "notifications/initialized"}).status == 202
    assert text_of(session.call("echo", text="a").json()) == "a"
    assert session.post(request("no/such", meta={})).refusal() == (200, -32601)
    ping = encoded(request("ping", meta={}))
    assert server.http("POST", ping).status == 400
    assert server.http("POST", ping, {"Mcp-Session-Id": "unknown"}).status == 404
    assert server.http("POST", ping, session.headers | {"MCP-Protocol-Version": "1999-01-01"}).status == 400
    assert (session.delete(), session.delete(), session.ping(), session.get().status) == (204, 404, 404, 404)


def test_a_refused_handshake_opens_no_session(server):
    refused = server.http("POST", encoded(request("initialize", meta={})))
    assert "error" in refused.json() and "mcp-session-id" not in refused.response.headers


def test_deleting_ends_the_calls_and_the_streams(server):
    session = Session(server)
    events, streamed = session.get(), session.call("hold", 1, gate="deleted 1", progress=True)
    quiet = session.call("hold", 2, gate="deleted 2")
    events.event(), streamed.next(), server.wait_for("deleted 2 started")
    assert session.delete() == 204
    assert (list(events.messages()), list(streamed.messages()), list(quiet.messages())) == ([], [], [])
    server.wait_for("deleted 1 cancelled"), server.wait_for("deleted 2 cancelled")


def test_a_call_outlives_its_connection(server):
    session = Session(server)
    exchange = session.call("hold", gate="outlives")
    server.wait_for("outlives started")
    exchange.hang_up()
    assert session.ping() == 200
    server.call("release", gate="outlives")
    server.wait_for("outlives finished")


def test_two_sessions_may_use_one_id(server):
    ann, bob = Session(server), Session(server)
    anns, bobs = ann.call("hold", 1, gate="ann"), bob.call("hold", 1, gate="bob")
    server.wait_for("ann started"), server.wait_for("bob started")
    assert ann.call("echo", 1).refusal() == (400, -32600)
    assert ann.post(cancellation(1)).status == 202
    assert (anns.status, list(anns.messages())) == (200, [])
    server.call("release", gate="bob")
    assert text_of(bobs.answer()) == "bob" and "ann cancelled" in server.notes


def test_only_its_own_session_answers_a_question(server):
    ann, bob = Session(server), Session(server)
    question = (asking := ann.call("ask")).next()
    for session, name in ((bob, "bob"), (ann, "ann")):
        answer = {"jsonrpc": "2.0", "id": question["id"], "result": {"roots": [{"uri": f"file:///{name}"}]}}
        assert session.post(answer).status == 202
    assert "file:///ann" in text_of(asking.answer())


@pytest.mark.parametrize("key", ["wrong", "bob"])
def test_a_sessions_id_is_no_use_without_its_users_key(start, key):
    server = start(env={"KEYS": "1"}, limits={"calls": 2})
    other = copy.copy(ann := Session(server, "2025-03-26", "ann"))
    other.headers = ann.headers | {"Key": key}
    question = (asking := ann.call("ask")).next()

    def answer(name):
        return {"jsonrpc": "2.0", "id": question["id"], "result": {"roots": [{"uri": f"file:///{name}"}]}}

    assert "error" in other.call("echo", 2).json()
    refused = 404 if key == "bob" else 403  # to another user, the session does not exist
    assert [other.post(each).status for each in (answer(key), [answer(key)], cancellation(1))] == [refused] * 3
    assert (other.get(asking.last_id).status, other.get().status, other.delete()) == (refused,) * 3
    ann.call("hold", 3, gate="fills the server", progress=True).next()
    assert ann.post(answer("ann")).status == 202 and "file:///ann" in text_of(asking.answer())
    assert (ann.get().status, ann.delete()) == (200, 204)


def test_a_cancelled_call_is_not_resumed(server):
    session = Session(server)
    (exchange := session.call("hold", gate="not resumed", progress=True)).next()
    assert session.post(cancellation(1)).status == 202 and list(exchange.messages()) == []
    assert session.get(exchange.last_id).status == 204


@pytest.mark.parametrize("when", ["running", "finished"])
def test_a_call_is_resumed_by_its_own_session_alone(server, when):
    session = Session(server)
    first = session.call("hold", gate=when, progress=True)
    assert first.event()["data"] == "" and first.next()["params"]["progress"] == 1
    first.hang_up()
    if when == "finished":
        server.call("release", gate=when)
    assert Session(server).get(first.last_id).status == 410
    second = session.get(first.last_id)
    assert second.status == 200
    server.call("release", gate=when)
    report, answer = second.messages()
    assert (report["params"]["progress"], text_of(answer)) == (2, when)
    assert list(session.get(first.last_id).messages()) == [report, answer]
    assert session.get(second.last_id).status == 204


def test_resuming_takes_over_from_a_connection_that_seems_alive(server):
    session = Session(server)
    (first := session.call("hold", gate="taken", progress=True)).next()
    second = session.get(first.last_id)
    assert list(first.messages()) == []
    server.call("release", gate="taken")
    assert text_of(second.answer()) == "taken"


def test_a_function_may_close_its_connection(server):
    session = Session(server)
    first = session.call("hold", gate="closed", disconnect=True)
    assert first.event()["retry"] and first.event() is None
    server.call("release", gate="closed")
    assert text_of(session.get(first.last_id).answer()) == "closed"


@pytest.mark.parametrize(
    "last_id", ["x", "1-", "-1", "999999-0", "1-" + "9" * 5000, "\xb2-\xb2"], ids=lambda id: id[:9]
)
def test_an_unknown_event_cannot_be_resumed_from(server, last_id):
    assert Session(server).get(last_id).status == 410


def test_the_get_stream_has_the_sessions_events_and_misses_none(server):
    ann, bob = Session(server), Session(server)
    ann.subscribe("note://ann"), bob.subscribe("note://bob")
    anns, bobs = ann.get(), bob.get()
    anns.event(), bobs.event()
    anns.hang_up()
    server.call("update", uri="note://ann"), server.call("update", uri="note://bob")
    assert ann.get(anns.last_id).next()["params"] == {"uri": "note://ann"}
    assert bobs.next()["params"] == {"uri": "note://bob"}
    (newer := bob.get()).event()
    server.call("update", uri="note://bob")
    assert list(bobs.messages()) == [] and newer.next()["params"] == {"uri": "note://bob"}


def test_batches_are_for_the_one_version_that_has_them(server):
    batch = [call("echo", id, legacy=True, text=id) for id in "ab"]
    assert sorted(map(text_of, Session(server, "2025-03-26").post(batch).json())) == ["a", "b"]
    assert Session(server).post(batch).refusal() == (400, -32600)


def test_an_idle_session_expires_and_a_busy_one_does_not(start):
    server = start(limits={"session_idle_time": 1})
    exchange = (calling := Session(server)).call("hold", gate="a")
    (listening := Session(server)).get().event()
    idle = Session(server)
    server.wait_for("a started")
    exchange.hang_up()
    time.sleep(1.1)
    Session(server)
    server.call("release", gate="a")
    assert (calling.ping(), listening.ping(), idle.ping()) == (200, 200, 404)


def test_a_new_session_takes_the_place_of_an_idle_one_but_not_of_a_busy_one(start):
    server = start(limits={"sessions": 2})
    (busy := Session(server)).get().event()
    idle, new = Session(server), Session(server)
    assert (busy.ping(), idle.ping(), new.ping()) == (200, 404, 200)
    new.get().event()
    assert server.http("POST", encoded(initialize())).status == 429


def test_a_flood_of_sessions_ends_only_its_own(start):
    server = start(limits={"sessions": 3, "sessions_per_caller": 2})
    session = Session(server)
    assert {server.http("POST", encoded(initialize()), source="127.0.0.2").status for _ in range(10)} == {200}
    assert session.ping() == 200


def test_finished_streams_are_kept_within_a_bound_and_take_no_room_from_open_ones(start):
    server = start(limits={"queued_output": 10_000, "streams": 4})
    server.call("release", gate="a")
    ends = []
    for session in [Session(server) for _ in range(4)]:
        (exchange := session.call("hold", gate="a", progress=True, times=60_000)).answer()
        ends.append((session, exchange.last_id))
    assert [session.get(last_id).status for session, last_id in ends[::3]] == [410, 204]
    assert Session(server).get().status == 200


def test_a_vanished_session_takes_little_memory():
    server, scope = Server("idle"), {"type": "http", "method": "POST", "path": "/mcp", "headers": []}

    async def receive():
        return {"type": "http.request", "body": encoded(initialize())}

    async def send(message):
        assert message.get("status", 200) == 200

    async def memory_after(count):
        for _ in range(count):
            await server(scope, receive, send)
        await asyncio.sleep(0)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    async def each_session():
        async with server.running():
            await memory_after(1)
            tracemalloc.start()
            try:
                return await memory_after(500) / 500
            finally:
                tracemalloc.stop()

    assert asyncio.run(each_session(), debug=False) < 3000
