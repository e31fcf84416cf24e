"""Two replicas on a real Redis that stays up."""

import json
import signal
from pathlib import Path

import pytest

from mcpdial import ServerError
from tests.server.callers import PATIENCE, start_fixture, starter, text_of  # noqa: F401
from tests.server.replicas import Replica, Session, accept, next_uri
from tests.support import eventually
from tests.support.processes import run_program
from tests.support.redis import RedisServer, needs_redis

pytestmark = needs_redis
KIND = Replica
LARGE = 3_000_000


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as redis:
        yield redis


@pytest.fixture(scope="module")
def pair(redis, tmp_path_factory):
    with starter(Replica, tmp_path_factory) as start:
        yield (pair := [start(store=redis.url, rate_limit="100000/hour") for _ in range(2)])
        assert ["Traceback" in each.log for each in pair] == [False, False]


@pytest.fixture
def one(pair):
    return pair[0]


@pytest.fixture
def two(pair):
    return pair[1]


# Changes.


def test_a_change_reaches_each_listener_once_and_in_order(pair):
    listeners = [each.listen("note://a", "note://b") for each in pair]
    pair[0].call("update", uri="note://a", times=3000)  # more than one batch
    pair[0].call("update", uri="note://b")
    for each in listeners:
        assert [next_uri(each) for _ in range(3001)] == ["note://a"] * 3000 + ["note://b"]


def test_listeners_are_told_of_a_flood_that_was_not_passed_on(one, two):
    listener = two.listen("note://quiet")
    one.call("update", uri="note://" + "x" * 1000, times=5000)
    assert next_uri(listener) == "note://quiet"


SCRIPTS = {
    "exits": "server.updated('note://script')",
    "exits at once": "server.updated('note://script'); os._exit(0)",
    "on a loop": "async def main(): server.updated('note://script')\nasyncio.run(main())",
    "forks": "server.updated('note://other')\nif not os.fork(): server.updated('note://script'); os._exit(0)",
}


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
def test_a_script_that_does_not_serve_tells_of_a_change(redis, one, script):
    listener = one.listen("note://script")
    start = "import asyncio, os, sys\nfrom mcpdial.server import Server\nserver = Server('shop', store=sys.argv[1])\n"
    run_program(start + script, redis.url.replace("127.0.0.1", "localhost"))
    assert next_uri(listener) == "note://script"


@pytest.mark.parametrize(("name", "suffix"), [("bank", ""), ("shop", "?prefix=staging"), ("shop", "/1")])
def test_another_server_on_the_same_redis_shares_nothing(redis, start, one, name, suffix):
    other = start(name=name, store=redis.url + suffix)
    assert Session(one).ping(other) == 404
    listener = other.listen("note://theirs", "note://own")
    one.call("update", uri="note://theirs")
    one.round({}).answer()  # time for that to be published
    other.call("update", uri="note://own")
    assert next_uri(listener) == "note://own"


# Legacy sessions.


def test_subscriptions_and_the_log_level_hold_on_every_replica(one, two):
    session, other = Session(one), Session(one, "bob")
    events, others = session.get(two), other.get(two)
    for uri in ("note://dropped", "note://kept"):
        session.subscribe(one, uri)
    other.subscribe(one, "note://bob")
    assert session.request(one, "resources/unsubscribe", uri="note://dropped").status == 200
    assert session.request(two, "logging/setLevel", level="error").status == 200
    for uri in ("note://dropped", "note://kept", "note://bob"):
        one.call("update", uri=uri)
    assert (next_uri(events), next_uri(others)) == ("note://kept", "note://bob")
    assert [each["params"]["data"] for each in session.call(one, "say").messages() if "params" in each] == ["error"]


def test_a_subscription_with_more_scopes_than_the_get_stream_had_is_heard_on_another_replica(one, two):
    events = (session := Session(one)).get(two)
    session.user = "ann+read"
    for uri in ("scoped://note", "note://open"):
        session.subscribe(one, uri)
        one.call("update", uri=uri)
    assert next_uri(events) == "scoped://note"


def test_a_new_replica_takes_over_a_session_and_says_that_events_may_be_missing(redis, start, one):
    session = Session(first := start(store=redis.url))
    session.subscribe(first, "note://followed")
    (events := session.get(first)).event()
    first.kill()
    assert next_uri(session.get(one, events.last_id)) == "note://followed"


def test_a_get_stream_ends_the_one_on_another_replica(one, two):
    earlier = (session := Session(one)).get(one)
    assert session.get(two).status == 200 and list(earlier.messages()) == []


def test_a_delete_ends_the_session_everywhere(redis, start, one, two):
    session = Session(one)
    session.subscribe(one, "note://private")
    events, held = session.get(one), session.call(one, "hold", name="deleted")
    held.next()
    assert session.delete(two) == 204
    assert (list(events.messages()), list(held.messages())) == ([], [])
    one.wait_for("deleted cancelled")
    assert [session.ping(each) for each in (one, two, start(store=redis.url))] == [404] * 3
    assert not redis.client.exists(f"mcpdial:shop:session:{session.id.partition('.')[0]}")


def test_a_session_that_has_unsubscribed_leaves_no_record_either(redis, one, two):
    (session := Session(one)).subscribe(one, "note://a")
    assert session.request(one, "resources/unsubscribe", uri="note://a").status == 200
    assert session.delete(two) == 204
    assert not redis.client.exists(f"mcpdial:shop:session:{session.id.partition('.')[0]}")


def test_the_records_that_one_user_abandons_are_bounded(redis, start):
    limits = {"session_state_per_caller": 50_000, "sessions_per_caller": 2}  # so most are only in the store
    first, second = (start(name="bounded", store=redis.url, limits=limits) for _ in range(2))
    uri, sessions = "note://" + "a" * 5000, []
    for user in ["bob", *["ann"] * 20]:
        sessions.append(session := Session(first, user))
        session.subscribe(first, uri)
        if len(sessions) == 2:
            events = session.get(first)
    # Each takes 11 kB. Bob's stays, and of Ann's the one that is listening and the latest three.
    assert len(redis.client.keys("mcpdial:bounded:session:*")) == 5
    assert [each.ping(second) for each in sessions] == [200] * 2 + [404] * 16 + [200] * 3
    second.call("update", uri=uri)
    assert next_uri(events) == uri


def test_unsubscribing_and_deleting_make_room_for_subscriptions(redis, start):
    first = start(name="full", store=redis.url, limits={"session_state_per_caller": 15_000})
    uris, session = [f"note://{each * 5000}" for each in "ab"], Session(first)
    session.subscribe(first, uris[0])
    session.subscribe(first, uris[0])
    assert session.request(first, "resources/subscribe", uri=uris[1]).status == 429
    assert session.request(first, "resources/unsubscribe", uri=uris[0]).status == 200
    session.subscribe(first, uris[1])
    (small := Session(first)).subscribe(first, "note://c")
    assert session.delete(first) == 204
    Session(first).subscribe(first, uris[0])
    assert small.ping(first) == 200


def test_unsubscribing_on_another_replica_makes_room_too(redis, start):
    first, second = (start(name="turns", store=redis.url, limits={"session_state": 30_000}) for _ in range(2))
    (quiet := Session(first, "bob")).subscribe(first, "note://b")
    session, uri = Session(first), "note://" + "a" * 5000
    for _ in range(5):
        session.subscribe(first, uri)
        assert session.request(second, "resources/unsubscribe", uri=uri).status == 200
    assert quiet.ping(first) == 200


def test_ended_sessions_take_little_room_and_their_neighbours_go_on(redis, start):
    first = start(name="many", store=redis.url)
    sessions = [Session(first) for _ in range(120)]
    assert {each.delete(first) for each in sessions[1:]} == {204}
    assert (
        sum(map(redis.client.memory_usage, set(redis.client.keys("mcpdial:many:*")) - {b"mcpdial:many:secret"}))
        < 119 * 15
    )
    second = start(name="many", store=redis.url)
    assert [sessions[each].ping(second) for each in (0, 1, 10, 100, 119)] == [200, 404, 404, 404, 404]


def test_a_cancellation_reaches_its_own_call_alone(one, two):
    sessions = [Session(one), Session(one)]
    calls = [each.call(one, "hold", name=f"call {n}") for n, each in enumerate(sessions)]
    calls[0].next(), calls[1].next()
    assert sessions[0].post(two, method="notifications/cancelled", params={"requestId": 1}).status == 202
    one.wait_for("call 0 cancelled")
    one.note("call 1")
    assert (list(calls[0].messages()), text_of(calls[1].answer())) == ([], "call 1")


@pytest.mark.parametrize("size", [1, LARGE])
def test_an_answer_reaches_the_replica_that_asked_from_its_own_session_alone(one, two, size):
    session, other = Session(one), Session(one, "bob")
    question = (asking := session.call(one, "ask")).next()
    assert other.post(two, id=question["id"], result=accept("bob's")).status == 202
    assert session.post(two, id=question["id"], result=accept("x" * size)).status == 202
    assert text_of(asking.answer()) == "ann ask " + "x" * size


@pytest.mark.parametrize("size", [1, LARGE])
@pytest.mark.parametrize("when", ["running", "finished"])
def test_a_call_is_resumed_on_another_replica(one, two, when, size):
    session, name = Session(one), when if size == 1 else when[0]
    (first := session.call(one, "hold", name=name, times=size)).next()
    first.hang_up()
    if when == "finished":
        one.note(name)
        session.get(one, first.last_id).answer()
    assert Session(one).get(two, first.last_id).status == 410
    # Of what was written, only the last event is kept whatever its size.
    seen = first.last_id[:-1] + "2" if (when, size) == ("finished", LARGE) else first.last_id
    second = session.get(two, seen)
    one.note(name)
    assert text_of(second.answer()) == name * size
    assert second.last_id == first.last_id[:-1] + "3"
    assert [session.get(each, second.last_id).status for each in (one, two)] == [204, 204]


@pytest.mark.parametrize("last_id", ["all-1-1", "0123456789abcdef-1-1", "é-1-1", "-1", "x-" + "9" * 70])
def test_a_stream_of_no_replica_cannot_be_resumed(one, last_id):
    assert Session(one).get(one, last_id).status == 410


# Stateless rounds.


@pytest.mark.parametrize("times", [1, LARGE])
def test_a_round_reaches_the_replica_that_holds_its_call_once(one, two, times):
    arguments = {"name": f"round {times}", "times": times}
    asked = one.round(arguments).answer()["result"]
    assert two.round(arguments, asked, user="bob").refusal() == (400, -32602)
    assert text_of(two.round(arguments, asked).answer()) == f"ann round {times} " + "fig" * times
    assert two.round(arguments, asked).refusal() == (400, -32602)
    assert [each.notes.count(f"round {times} started") for each in (one, two)] == [1, 0]


def test_hanging_up_on_a_relayed_round_cancels_its_call(one, two):
    asked = one.round(arguments := {"until": "hung up"}).answer()["result"]
    relayed = two.round(arguments, asked)
    assert relayed.next()["params"]["progress"] == 1
    relayed.hang_up()
    one.wait_for("hung up cancelled")


def test_an_answer_too_deep_to_relay_fails_alone(one, two):
    deep = []
    for _ in range(196):
        deep = [deep]
    session = Session(one)
    question = (asking := session.call(one, "ask")).next()
    assert session.post(two, id=question["id"], result=accept("fig") | {"deep": deep}).status == 502
    assert session.post(two, id=question["id"], result=accept("fig")).status == 202
    assert text_of(asking.answer()) == "ann ask fig"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_a_round_fails_when_its_replica_falls_silent(redis, start, number):
    holder, other = [start(store=redis.url, limits={"replica_time": 2}) for _ in range(2)]
    asked = holder.round(arguments := {"until": "never"}).answer()["result"]
    (relayed := other.round(arguments, asked)).next()
    holder.popen.send_signal(number)
    assert "may have done part" in relayed.answer()["error"]["message"] and other.notes == []


def test_a_call_is_cancelled_when_the_replica_that_relays_it_dies(redis, start):
    holder, other = [start(store=redis.url, limits={"replica_time": 1}) for _ in range(2)]
    asked = holder.round(arguments := {"until": "orphan"}).answer()["result"]
    other.round(arguments, asked).next()
    other.kill()
    holder.wait_for("orphan cancelled")


# Tasks.


def test_a_task_is_read_answered_and_cancelled_on_another_replica_by_its_user_alone(one, two, version):
    with one.client(version) as here, two.client(version) as there, two.client(version, "bob") as bob:
        asking = here.start_task("job", {"name": "asking", "asks": True})
        held = here.start_task("job", {"name": "held", "until": f"task {version}"})
        for operation in (bob.get_task, bob.cancel_task):
            with pytest.raises(ServerError, match="Unknown task"):
                operation(held.task_id)
        assert there.task_result(asking).text == "ann asking fig"
        there.cancel_task(held)
        one.wait_for(f"task {version} cancelled")
        assert here.get_task(held).status == "cancelled"


def test_a_dead_replicas_running_tasks_fail_and_its_results_stay(redis, start, two):
    holder = start(store=redis.url, limits={"replica_time": 1})
    with holder.client() as here, two.client() as there:
        assert here.task_result(done := here.start_task("job", {"name": "done"})).text == "ann done"
        running = here.start_task("job", {"name": "orphan", "until": "never"})
        holder.kill()
        with pytest.raises(ServerError, match="is not run again"):
            there.task_result(running)
        assert there.task_result(done).text == "ann done" and "orphan started" not in two.notes


def test_a_wait_for_another_replicas_task_can_be_sent_again_after_a_stop(redis, start, one):
    stopping, session = start(store=redis.url, limits={"shutdown_time": 0.1}), Session(one)
    started = session.request(one, "tools/call", name="job", arguments={"name": "waited", "asks": True}, task={})
    task_id = started.answer()["result"]["task"]["taskId"]
    (waiting := session.request(stopping, "tasks/result", taskId=task_id)).next()
    stopping.popen.terminate()
    assert waiting.answer()["error"]["code"] == -31503
    with one.client() as client:
        assert client.task_result(task_id).text == "ann waited fig"


def test_a_task_that_a_relayed_round_starts_ends_through_the_middleware_of_that_round(redis, start):
    holder, other = (start(store=redis.url, redacts=True, limits={"replica_time": 2}) for _ in range(2))
    with holder.client() as client:
        assert client.task_result(holder.start_later(other)).text == "***"
        assert (holder.notes, other.notes) == (["later started", "saw input_required"], ["saw result"])
        with pytest.raises(ServerError, match=r"No \*\*\*"):
            client.task_result(holder.start_later(other, fails=True))
        client.cancel_task(holder.start_later(other, until="never"))
        holder.wait_for("never cancelled")
        other.wait_for("middleware cancelled")
        orphan = holder.start_later(other, until="killed")
        other.kill()
        holder.note("killed")
        with pytest.raises(ServerError, match="is not run again"):
            client.task_result(orphan)


def test_with_no_middleware_such_a_task_outlives_the_replica_that_relayed(redis, start, one):
    task = one.start_later(other := start(store=redis.url), until="relay killed")
    other.kill()
    one.note("relay killed")
    with one.client() as client:
        assert client.task_result(task).text == "fig"


# The whole.


def test_uvicorns_workers_are_replicas(redis, start, version):
    command = ("-m", "uvicorn", "tests.server.replicated:server", "--workers", "2", "--port", "PORT")
    workers = start(command, name=version, store=redis.url)
    eventually(lambda: workers.log.count("startup complete") == 2, PATIENCE)
    published = redis.client.info("commandstats").get("cmdstat_publish", {}).get("calls", 0)
    with workers.client(version) as client:

        def has_crossed():
            assert client.call_tool("ask").text == "ann ask fig"
            return redis.client.info("commandstats").get("cmdstat_publish", {}).get("calls", 0) > published + 6

        eventually(has_crossed, PATIENCE)
        assert client.call_tool("job", {"name": "job", "asks": True}).text == "ann job fig"


def test_every_key_expires_and_every_record_has_its_format(redis, one, two):
    Session(one).subscribe(two, "note://a")
    Session(one).delete(two)
    two.round(arguments := {"times": LARGE}, one.round(arguments).answer()["result"]).answer()
    with one.client() as client:
        client.start_task("job", {"name": "kept", "seconds": 1000})
    stored = redis.keys()
    keys = [key for key in stored if key.startswith("mcpdial:shop:")]
    assert {key.split(":")[2] for key in keys} == {"secret", "session", "ended", "message", "task", "replica", "rate"}
    assert -1 not in map(redis.client.ttl, stored)
    assert {redis.client.hget(key, "format") for key in keys if redis.client.type(key) == b"hash"} == {b"1"}


def test_records_and_messages_of_format_1_are_read(redis, start):
    stored = json.loads(Path(__file__).with_name("store_format_1.json").read_text())
    for key, fields in stored["records"].items():
        redis.client.hset(key, mapping=fields)
        redis.client.expire(key, 600)
    replica = start(name="old", store=redis.url)
    session = Session(replica)
    session.id = stored["session_id"]
    events = session.get(replica)
    assert [each["params"]["data"] for each in session.call(replica, "say").messages() if "params" in each] == ["error"]
    redis.client.publish("mcpdial:old:0:all", stored["message"])
    assert next_uri(events) == "note://a"
    redis.client.publish("mcpdial:old:0:all", "2 of a later release")
    assert events.next()["method"].endswith("list_changed")
    session.id = stored["ended_session_id"]
    assert session.ping(replica) == 404


def test_nothing_is_left_of_what_was_relayed(redis, one, two):
    def use(times):
        for _ in range(times):
            two.round({}, one.round({}).answer()["result"]).answer()
            session = Session(one)
            session.subscribe(two, "note://a")
            question = (asking := session.call(one, "ask")).next()
            resumed = session.get(two, asking.last_id)
            session.post(two, id=question["id"], result=accept("fig")).response.read()
            assert text_of(resumed.answer()) == "ann ask fig" and session.delete(two) == 204
        return [each.objects() for each in (one, two)]

    for before, after in zip(use(1), use(40), strict=True):
        assert {name: count for name, count in after.items() if count >= before.get(name, 0) + 40} == {}
