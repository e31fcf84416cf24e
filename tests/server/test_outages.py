"""Replicas whose Redis is down, hangs, or comes back without what it had."""

import asyncio
import signal
import traceback
from contextlib import contextmanager

import aiohttp
import pytest
import trustme

from mcpdial import Asgi, Client, ConfigError, McpError
from mcpdial.auth import Bearer
from mcpdial.server import Server
from mcpdial.server.replicas.redis import RedisAddress
from tests.server.callers import PATIENCE, start_fixture, text_of  # noqa: F401
from tests.server.replicas import Replica, Session, accept, next_uri
from tests.support import eventually, free_port
from tests.support.processes import run_program, start_program
from tests.support.redis import RedisServer, needs_redis, redis_fixture  # noqa: F401

pytestmark = needs_redis
KIND = Replica
PASSWORD = "st0re-password"
QUICK = {"store_time": 1}


@contextmanager
def killed(redis):
    redis.kill()
    yield
    redis.start()


def wait_for_store(replicas, state="up"):
    for each in replicas:
        each.wait_for_store(state)


@pytest.mark.parametrize("outage", [killed, RedisServer.paused])
def test_calls_go_on_what_needs_the_store_fails_and_all_recovers(redis, start, outage):
    one, two = pair = [start(store=redis.url, limits=QUICK, rate_limit="1000/minute") for _ in range(2)]
    session, listener = Session(one), two.listen("note://stateless")
    session.subscribe(one, "note://legacy")
    events, asked = session.get(two), one.round({}).answer()["result"]
    answer = {"id": (asking := session.call(one, "ask")).next()["id"], "result": accept("fig")}
    (relayed := two.round(held := {"until": "never"}, one.round(held).answer()["result"])).next()
    with outage(redis):
        assert two.call("work")["content"][0]["text"] == "ann work"
        wait_for_store(pair, "down")
        assert "may have done part" in relayed.answer()["error"]["message"]
        one.wait_for("never cancelled")
        assert text_of(Session(one).call(two, "work").answer()) == "ann work"
        refused = [two.round({}, asked), session.post(two, **answer), session.http(two, "DELETE")]
        refused.append(session.request(two, "resources/subscribe", uri="note://more"))
        assert {(each.refusal(), each.response.headers["retry-after"]) for each in refused} == {((503, -31503), "1")}
    wait_for_store(pair)
    assert (next_uri(listener), next_uri(events)) == ("note://stateless", "note://legacy")
    assert text_of(two.round({}, asked).answer()) == "ann ask fig"
    assert session.post(two, **answer).status == 202 and text_of(asking.answer()) == "ann ask fig"
    assert all("The store is back" in each.log and "Traceback" not in each.log for each in pair)


@pytest.mark.parametrize("outage", [killed, RedisServer.paused])
def test_replicas_start_without_their_store_and_agree_on_a_secret_later(redis, start, outage):
    with outage(redis):
        one, two = pair = [start(store=redis.url, limits=QUICK) for _ in range(2)]
        session, listener = Session(one), two.listen("note://a")
        assert one.call("work")["content"][0]["text"] == "ann work"
    assert next_uri(listener) == "note://a"
    wait_for_store(pair)
    eventually(lambda: Session(one).ping(two) == 200, PATIENCE)
    assert session.ping(one) == 200


def test_the_secret_outlives_the_replicas_and_one_that_is_given_is_not_stored(redis, start):
    session = Session(first := start(store=redis.url))
    first.kill()
    assert session.ping(start(store=redis.url)) == 200
    Session(start(name="bank", store=redis.url, secret="a secret of sixteen bytes"))
    assert redis.keys() == ["mcpdial:shop:secret"]


@pytest.mark.parametrize("has_snapshot", [False, True], ids=["empty", "stale"])
def test_replicas_put_back_what_the_store_has_lost(redis, start, has_snapshot):
    one, two = start(store=redis.url), start(store=redis.url)
    session, ended = Session(one), Session(one)
    session.subscribe(one, "note://earlier")
    if has_snapshot:
        redis.client.save()
    session.subscribe(one, "note://later")
    assert ended.delete(one) == 204
    redis.restart()
    key = f"mcpdial:shop:session:{session.id.partition('.')[0]}"
    eventually(lambda: redis.client.hexists(key, "uri:note://later"), PATIENCE)
    assert ended.ping(two) == 404
    one.kill()
    events = session.get(new := start(store=redis.url))
    for uri in ("note://earlier", "note://later"):
        new.call("update", uri=uri)
        assert next_uri(events) == uri


def test_tasks_go_on_through_an_outage_that_empties_the_store(redis, start):
    one, two = pair = [start(store=redis.url) for _ in range(2)]
    with one.client() as here, two.client() as there:
        tasks = {name: here.start_task("job", {"name": name, "until": name}) for name in ("during", "after")}
        with killed(redis):
            wait_for_store(pair, "down")
            with pytest.raises(McpError, match="store is unavailable"):
                here.start_task("job", {"name": "refused"})
            one.note("during")
        eventually(lambda: " ".join(redis.keys()).count(":task:") == 2, PATIENCE)
        one.note("after")
        assert [there.task_result(task).text for task in tasks.values()] == ["ann during", "ann after"]
    assert [note for note in one.notes + two.notes if "started" in note] == ["during started", "after started"]


def test_our_client_sends_a_call_and_an_answer_again_after_a_short_outage(redis, start, version):
    one, two = start(store=redis.url), start(store=redis.url)
    ports, refusals = [one.port], []

    async def balancer(scope, receive, send):
        """The first replica has the call, and the second the rest. Redis is back after each refusal."""
        if scope["type"] != "http":
            return
        headers = {name.decode(): value.decode() for name, value in scope["headers"] if name != b"host"}
        url, body = f"http://127.0.0.1:{ports[-1]}/mcp", (await receive()).get("body")
        async with aiohttp.request(scope["method"], url, data=body, headers=headers) as reply:
            if reply.status == 503 and not refusals[-1]:
                refusals[-1] = True
                await asyncio.to_thread(redis.start)
            await send({"type": "http.response.start", "status": reply.status, "headers": reply.raw_headers})
            async for chunk in reply.content.iter_any():
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body"})

    def fail():
        redis.kill()
        wait_for_store([one, two], "down")
        refusals.append(False)

    def answer(params):
        fail()
        ports.append(two.port)
        return accept("fig")

    with Client(Asgi(balancer, auth=Bearer("ann")), protocol_version=version, on_elicitation=answer) as client:
        fail()
        assert client.task_result(client.start_task("job", {"name": "job"})).text == "ann job"
        assert client.call_tool("ask").text == "ann ask fig"
    assert (refusals, one.notes + two.notes) == ([True, True], ["job started", "ask started", "ask answered"])


def test_the_others_are_told_of_changes_that_one_replica_could_not_send(redis, start):
    redis.client.execute_command("ACL", "SETUSER", "one", "on", ">word", "~*", "&*", "+@all")
    one, two = start(store=redis.url.replace("//", "//one:word@")), start(store=redis.url)
    listener = two.listen("note://a")
    one.wait_for_store()
    redis.client.execute_command("ACL", "SETUSER", "one", "off")
    redis.client.execute_command("CLIENT", "KILL", "USER", "one")
    one.wait_for_store("down")
    one.call("update", uri="note://a")
    redis.client.execute_command("ACL", "SETUSER", "one", "on")
    assert next_uri(listener) == "note://a"


def test_a_store_that_has_become_read_only_is_down(redis, start):
    (replica := start(store=redis.url)).wait_for_store()
    redis.client.replicaof("127.0.0.1", free_port())
    replica.wait_for_store("down")
    redis.client.replicaof("NO", "ONE")
    replica.wait_for_store()


def test_a_full_store_refuses_writes_and_still_relays(redis, start):
    one, two = start(store=redis.url), start(store=redis.url)
    session = Session(one)
    assert session.ping(two) == 200
    redis.client.config_set("maxmemory", 1)
    assert session.request(one, "resources/subscribe", uri="note://private").refusal() == (503, -31503)
    assert text_of(two.round({}, one.round({}).answer()["result"]).answer()) == "ann ask fig"
    assert "OutOfMemory" in one.log and "private" not in one.log


def test_a_replica_that_starts_while_the_store_is_full_takes_the_secret(redis, start):
    session = Session(start(store=redis.url))
    redis.client.config_set("maxmemory", 1)
    assert session.ping(start(store=redis.url)) == 200


def test_a_task_goes_on_though_the_store_has_no_beat_of_its_replica(redis, start):
    one, two = start(store=redis.url, limits={"replica_time": 3600}), start(store=redis.url)
    with one.client() as here, two.client() as there:
        task = here.start_task("job", {"name": "long", "until": "finish"})
        redis.client.delete(*redis.client.scan_iter("*:replica:*"))  # as after a time with no room
        assert there.get_task(task).status == "working"
        one.note("finish")
        assert there.task_result(task).text == "ann long"


def test_a_task_whose_result_a_stale_store_has_lost_fails(redis, start):
    one, two = pair = [start(store=redis.url, limits={"replica_time": 2}) for _ in range(2)]
    with one.client() as here, two.client() as there:
        running = here.start_task("job", {"name": "running", "until": "finish"})  # so its replica keeps beating
        tasks = [here.start_task("job", {"name": "lost", "until": "saved"}) for _ in range(2)]
        redis.client.save()
        one.note("saved")
        assert [here.task_result(each).text for each in tasks] == ["ann lost"] * 2
        with killed(redis):
            wait_for_store(pair, "down")
        wait_for_store(pair)
        for client, task in zip((here, there), tasks, strict=True):
            with pytest.raises(McpError, match="has lost its result"):
                client.task_result(task, max_time=PATIENCE)
        one.note("finish")
        assert here.task_result(running).text == "ann running"


@pytest.mark.parametrize("asks", [False, True], ids=["result", "question"])
def test_a_task_fails_if_the_store_has_no_room_for_its_news(redis, start, asks):
    replica = start(store=redis.url, limits={"replica_time": 1})
    redis.client.config_set("maxmemory", redis.client.info("memory")["used_memory"] + 2_000_000)
    with replica.client() as client:
        with pytest.raises(McpError, match="too large for the server's store"):
            client.call_tool("bulky", {"size": 3_000_000, "asks": asks}, max_time=PATIENCE)
        assert client.call_tool("bulky", {"size": 3, "asks": asks}).text == "aaa"
    assert "too large" in replica.log


def test_subscriptions_that_the_store_has_refused_do_not_use_up_the_room(redis, start):
    replica = start(store=redis.url, limits={"session_state": 30_000})
    (quiet := Session(replica, "bob")).subscribe(replica, "note://b")
    session, uri = Session(replica), "note://" + "a" * 5000
    redis.client.config_set("maxmemory", 1)
    assert [session.request(replica, "resources/subscribe", uri=uri).status for _ in range(5)] == [503] * 5
    redis.client.config_set("maxmemory", 0)
    session.subscribe(replica, uri)
    assert quiet.ping(replica) == 200


def test_cut_connections_are_replaced_and_none_is_left_at_the_end(redis, start):
    replica = start(store=redis.url)
    session, listener = Session(replica), replica.listen("note://a")
    redis.client.client_kill_filter(_type="normal")  # as Redis's `timeout` does
    session.subscribe(replica, "note://a")
    counts = []
    for _ in range(6):
        redis.client.client_kill_filter(_type="pubsub")
        assert next_uri(listener) == "note://a"
        counts.append(replica.objects())
    assert {name: count for name, count in counts[-1].items() if count >= counts[0].get(name, 0) + 5} == {}
    assert len(redis.client.client_list()) <= 5
    replica.popen.send_signal(signal.SIGTERM)
    assert replica.exit_code() == 0 and "Warning" not in replica.log and "Traceback" not in replica.log


def test_a_replica_stops_while_its_store_hangs(redis, start):
    (replica := start(store=redis.url, limits=QUICK)).wait_for_store()
    with redis.paused():
        replica.call("update", uri="note://a")
        replica.popen.send_signal(signal.SIGTERM)
        assert replica.exit_code() == 0 and "Warning" not in replica.log and "Traceback" not in replica.log


def test_clients_in_the_servers_process_leave_no_connection(redis):
    program = """
        import sys, redis
        from mcpdial import Client
        from mcpdial.server import Server
        from tests.support import eventually

        server = Server("shop", store=sys.argv[1])
        for _ in range(5):
            with Client(server) as client:
                server.changed("tools")
        with redis.Redis.from_url(sys.argv[1], protocol=2) as own:
            eventually(lambda: len(own.client_list()) == 2)  # with the test's
        """
    run_program(program, redis.url)


def test_a_script_does_not_wait_for_a_hung_store_at_each_change(redis):
    program = """
        import logging, sys
        from mcpdial.server import Limits, Server

        logging.basicConfig()
        server = Server("shop", store=sys.argv[1], limits=Limits(store_time=0.2))
        for n in range(20_000):
            server.updated(f"note://{n}")
        """
    with redis.paused(), start_program(program, redis.url) as script:
        assert "store has failed" in script.communicate(timeout=PATIENCE)[1] and script.returncode == 0


def test_tls_is_verified_and_carries_rounds_and_a_scripts_changes(tmp_path, start):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(trusted := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own := tmp_path / "redis.pem")
    tls = ["--tls-port", str(port), "--tls-cert-file", own, "--tls-key-file", own, "--tls-auth-clients", "no"]
    with RedisServer(tmp_path, *tls, password=PASSWORD):
        url = f"rediss://:{PASSWORD}@127.0.0.1:{port}?ssl_ca_certs={trusted}"
        one, two = (start(store=url, rate_limit="1000/minute") for _ in range(2))
        assert text_of(two.round({}, one.round({}).answer()["result"]).answer()) == "ann ask fig"
        listener = two.listen("note://a")
        run_program(f"from mcpdial.server import Server; Server('shop', store={url!r}).updated('note://a')")
        assert next_uri(listener) == "note://a"
        for wrong in (url.partition("?")[0], url.replace("127.0.0.1", "localhost")):
            (refusing := start(store=wrong)).wait_for_store("down")
            assert "certificate verify failed" in refusing.log and PASSWORD not in refusing.log


def test_connections_share_one_tls_context():
    pool = RedisAddress("rediss://127.0.0.1", "shop").pool()
    assert pool.make_connection().ssl_context.get() is pool.make_connection().ssl_context.get()


def test_a_wrong_password_is_named_in_the_log_but_not_quoted(tmp_path, start):
    with RedisServer(tmp_path, password=PASSWORD) as redis:
        right, wrong = start(store=redis.url), start(store=redis.url.replace(PASSWORD, f"{PASSWORD}-not"))
        right.wait_for_store(), wrong.wait_for_store("down")
        refusal = Session(wrong).request(wrong, "resources/subscribe", uri="note://a").json()
    right.wait_for_store("down")
    assert "invalid username-password" in wrong.log and PASSWORD not in f"{right.log} {wrong.log} {refusal}"


@pytest.mark.parametrize(
    "url",
    [
        "",
        f":{PASSWORD}@localhost",
        f"http://:{PASSWORD}@localhost",
        f"redis://:{PASSWORD}/more@localhost",
        f"redis://:1234#{PASSWORD}@localhost",
        f"redis://:{PASSWORD}@localhost:port",
        f"redis://:{PASSWORD}@localhost?no_such=1",
    ],
)
def test_a_wrong_url_is_refused_without_its_password(url):
    with pytest.raises(ConfigError, match="store must be a URL") as caught:
        Server("shop", store=url)
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
