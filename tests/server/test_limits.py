"""What happens past each limit, to the caller who is past it and to the others."""

import os
import select
import socket
from contextlib import suppress
from http.client import IncompleteRead

import pytest

from mcpdial import ConfigError
from mcpdial._wire.names import SERVER_BUSY
from mcpdial.server import Limits
from tests.server.callers import PATIENCE, Session, call, listen, start_fixture, text_of  # noqa: F401
from tests.support import eventually

BUSY = (429, SERVER_BUSY)
HEAD = b"POST /mcp HTTP/1.1\r\nHost: localhost\r\n"
OTHER, THIRD = "127.0.0.2", "127.0.0.3"


def all_from(connection):
    received = b""
    with suppress(ConnectionResetError):
        while piece := connection.recv(1 << 20):
            received += piece
    return received


@pytest.mark.parametrize("wrong", [{"calls": 0}, {"calls": 1.5}, {"call_time": -1}, {"keep_alive": float("nan")}])
def test_a_limit_is_a_positive_number(wrong):
    with pytest.raises(ConfigError, match=next(iter(wrong))):
        Limits(**wrong)


def test_a_large_request_is_refused_before_it_has_all_come(start):
    server = start(limits={"message_size": 1000})
    for rest in (b"Content-Length: 1001\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\n3e9\r\n" + b"x" * 1001):
        (connection := server.socket()).sendall(HEAD + rest)
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    assert server.http("POST", b"x" * (30 << 20)).refusal() == (413, -32600)
    connection = server.socket()
    with pytest.raises(ConnectionError):
        connection.sendall(HEAD + b"Long: " + b"x" * (30 << 20))
    assert server.is_well()


def test_a_request_that_stops_halfway_is_ended(start):
    server = start(limits={"transfer_time": 1})
    body, head, silent = server.socket(), server.socket(), server.socket()
    body.sendall(HEAD + b"Content-Length: 10\r\n\r\n{"), head.sendall(HEAD)
    assert all_from(body).startswith(b"HTTP/1.1 408") and all_from(head) == all_from(silent) == b""
    (refused := server.socket()).sendall(HEAD + b"Origin: null\r\nContent-Length: 10\r\n\r\n")
    assert refused.recv(100).startswith(b"HTTP/1.1 403")
    refused.sendall(b"{")
    all_from(refused)


def test_a_flood_of_calls_is_refused_and_others_are_served(start):
    server = start(limits={"calls": 3, "calls_per_caller": 2})
    held = [server.post(call("hold", gate="a", progress=True)) for _ in range(2)]
    for each in held:
        each.next()
    refused = server.post(call("hold", gate="refused"))
    assert refused.refusal() == BUSY and refused.response.headers["retry-after"]
    assert server.is_well(source=OTHER)
    server.post(call("hold", gate="b", progress=True), source=OTHER).next()
    assert server.post(call("echo"), source=THIRD).refusal() == BUSY
    held[0].hang_up()
    server.wait_for("a cancelled")
    eventually(lambda: server.post(call("echo")).status == 200)
    assert "refused started" not in server.notes


def test_one_caller_cannot_take_all_threads(start):
    server = start(limits={"threads": 3, "threads_per_caller": 2})
    for _ in range(6):
        server.post(call("block"))
    eventually(lambda: server.notes.count("block started") == 2)
    assert text_of(server.post(call("plain"), source=OTHER).answer()) == "plain"
    assert server.is_well() and server.notes.count("block started") == 2


def test_more_sessions_give_an_address_no_more_calls_or_threads(start):
    server = start(limits={"calls_per_caller": 3, "threads": 2, "threads_per_caller": 1})
    *sessions, last = [Session(server) for _ in range(4)]
    for session in sessions[:2]:
        session.call("block")
    sessions[2].call("hold", gate="a", progress=True).next()
    eventually(lambda: last.ping() == 429)
    assert text_of(server.post(call("plain"), source=OTHER).answer()) == "plain"


def test_bodies_that_are_still_arriving_are_bounded(start):
    server = start(limits={"message_size": 1000, "uploads": 2000, "uploads_per_caller": 1000})

    def upload(source):
        return server.http("POST", b" " * 900, {"Content-Length": "1000"}, source=source)

    def one_of_two(source):
        """The one that is held."""
        both = {each.connection.sock: each for each in (upload(source), upload(source))}
        assert both.pop(select.select(list(both), [], [], PATIENCE)[0][0]).refusal() == BUSY
        return both.popitem()[1]

    first, second = one_of_two("127.0.0.1"), one_of_two(OTHER)
    assert upload(THIRD).refusal() == BUSY and server.is_well(source=THIRD)
    for held in (first, second):
        held.connection.send(b"{}".ljust(100))
        assert held.refusal() == (400, -32600)
    (again := one_of_two("127.0.0.1")).connection.send(b"{}".ljust(100))
    assert again.status == 400


def test_middleware_has_a_time_limit_that_leaves_out_streams_and_questions(start):
    server = start(env={"KEYS": "1"}, limits={"call_time": 0.5})
    (stream := server.post(listen("note://a"), {"Key": "ann"})).next()
    question = (asking := (session := Session(server, key="ann")).call("ask")).next()
    assert "took too long" in text_of(server.post(call("echo"), {"Key": "slow"}).answer())
    assert server.http("DELETE", None, session.headers | {"Key": "slow"}).status == 403
    session.post({"jsonrpc": "2.0", "id": question["id"], "result": {"roots": []}})
    assert text_of(asking.answer()) == "[]"
    server.post(call("update", uri="note://a"), {"Key": "ann"})
    assert stream.next()["params"]["uri"] == "note://a"


def test_a_flood_of_streams_is_refused_and_others_are_served(start):
    server = start(limits={"streams": 3, "streams_per_caller": 2})
    first, second = server.post(listen()), Session(server).get()
    first.next(), second.event()
    assert server.post(listen()).refusal() == Session(server).get().refusal() == BUSY
    server.post(listen(), source=OTHER).next()
    assert server.post(listen(), source=THIRD).refusal() == BUSY and server.is_well()
    for stream in (first, second):
        stream.hang_up()
        eventually(lambda: server.post(listen()).status == 200)


def test_large_requests_are_limited_by_their_bytes_and_small_ones_are_served(start):
    server = start(limits={"message_size": 30_000, "large_requests": 70_000, "large_requests_per_caller": 50_000})
    large, large_call = listen(*(f"note://{n}" + "x" * 5000 for n in range(4))), call("echo", text="x" * 20_000)
    streams = [server.post(large), server.post(large), server.post(large, source=OTHER)]
    assert [each.status for each in streams] == [200] * 3
    assert server.post(large, source=THIRD).refusal() == BUSY
    streams[2].hang_up()
    eventually(lambda: server.post(large_call, source=THIRD).status == 200)
    assert server.post(large_call).refusal() == BUSY and server.is_well()
    streams[0].hang_up()
    eventually(lambda: server.post(large_call).status == 200)


def test_a_call_has_a_time_limit(start):
    server = start(limits={"call_time": 0.1})
    assert server.call("hold", gate="a")["isError"] and server.call("block")["isError"]
    assert "a cancelled" in server.notes


def test_a_slow_reader_is_cut_off_and_others_miss_nothing(start):
    server, uri = start(limits={"queued_output": 200_000}), "long://" + "x" * 8000
    slow, quick = server.post(listen(uri)), server.post(listen(uri))
    slow.next(), quick.next()
    slow.connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    for _ in range(100):
        server.call("update", uri=uri, times=15)
        assert [quick.next()["params"]["uri"] for _ in range(15)] == [uri] * 15
    assert len(list(slow.messages())) < 1500


def test_a_slow_reader_misses_progress_but_not_the_answer(start):
    server = start(limits={"queued_output": 100_000})
    exchange = server.post(call("chatter", progress=True, times=3000))
    server.wait_for("chatter finished")
    assert server.is_well()
    *reports, answer = exchange.messages()
    assert len(reports) < 3000 and text_of(answer) == "said"


def test_a_caller_who_never_reads_its_answer_loses_its_connection(start):
    server = start(limits={"transfer_time": 1})
    exchange = server.post(call("echo", text="x", times=20 << 20))
    assert exchange.status == 200
    descriptors = f"/proc/{server.popen.pid}/fd"
    with_it = len(os.listdir(descriptors))
    eventually(lambda: len(os.listdir(descriptors)) < with_it)
    with pytest.raises((IncompleteRead, ConnectionError)):
        exchange.response.read()
