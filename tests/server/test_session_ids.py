"""With a secret and no store, a legacy session's id is all that a process needs."""

import copy
import json
import time
from pathlib import Path

import pytest

from mcpdial.server.http.session_ids import read_id
from mcpdial.server.signing import Signer
from tests.server.callers import start_fixture, starter, text_of  # noqa: F401
from tests.server.replicas import Replica, Session, accept
from tests.support import LEGACY, eventually

KIND = Replica
SECRET = "a secret of sixteen bytes"


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with starter(Replica, tmp_path_factory) as start:
        yield start(secret=SECRET), start(secret=SECRET)


def test_a_session_outlives_its_process_but_not_its_secret(start, pair):
    session = Session(first := start(secret=SECRET))
    first.kill()
    assert json.loads(text_of(session.call(pair[0], "client").answer())) == [LEGACY, {"elicitation": {}}, "test"]
    assert session.ping(start()) == 404


def test_to_another_user_it_is_unknown(pair):
    stolen = copy.copy(session := Session(pair[0]))
    stolen.user = "bob"
    for _ in ("before the second process knows it", "after"):
        assert {(stolen.ping(each), stolen.get(each).status, stolen.delete(each)) for each in pair} == {(404, 404, 404)}
        assert [session.ping(each) for each in pair] == [200, 200]


def test_an_id_that_has_been_changed_is_unknown(pair):
    session, other = Session(pair[0]), Session(pair[0], capabilities={"sampling": {}})
    parts, others = session.id.split("."), other.id.split(".")
    mixed = [".".join([*parts[:n], others[n], *parts[n + 1 :]]) for n in range(3)]
    for changed in [*mixed, session.id[:-1], session.id + ".", parts[0], f"{parts[0]}.é.é", "..", "x" * 20_000]:
        other.id = changed
        assert [other.ping(each) for each in pair] == [404, 404], changed


@pytest.mark.parametrize(
    ("capabilities", "info"),
    [
        ({}, {"icons": [{"src": "data:" + "x" * 100_000}]}),
        ({}, {"title": "é" * 3000}),
        ({"experimental": {"acme": {"schema": "x" * 10_000}}}, {}),
        ({"experimental": {f"feature {n}": {} for n in range(700)}}, {}),
    ],
)
def test_a_huge_handshake_gives_an_id_that_fits_a_header(pair, capabilities, info):
    capabilities |= {"elicitation": {"url": {}}}
    session = Session(pair[0], capabilities=capabilities, clientInfo={"name": "big", "version": "1"} | info)
    assert len(session.id) < 1100 and session.id.isascii() and session.id.isprintable() and " " not in session.id
    _, declared, name = json.loads(text_of(session.call(pair[1], "client").answer()))
    assert (declared["elicitation"], name) == ({"url": {}}, "big")


def test_an_id_expires(start, pair):
    session = Session(start(secret=SECRET, limits={"session_time": 0.01}))
    eventually(lambda: read_id(Signer(SECRET), session.id, "ann") is None)
    assert session.ping(pair[0]) == 404


def test_a_process_does_not_bring_back_a_session_that_it_has_ended(pair):
    for replica in pair:
        session = Session(pair[0])
        assert (session.delete(replica), session.ping(replica)) == (204, 404)


def test_an_answer_that_reaches_another_process_is_refused_with_the_cause(pair):
    session = Session(pair[0])
    answer = {"id": (asking := session.call(pair[0], "ask")).next()["id"], "result": accept("fig")}
    refused = session.post(pair[1], **answer)
    assert refused.status == 503 and "need a store" in refused.json()["error"]["message"]
    assert session.post(pair[0], **answer).status == 202 and text_of(asking.answer()) == "ann ask fig"


def test_an_id_of_format_1_is_read():
    session_id = json.loads(Path(__file__).with_name("store_format_1.json").read_text())["session_id"]
    handshake = read_id(Signer(SECRET), session_id, "ann")
    assert (handshake.client.version, handshake.client.capabilities) == (LEGACY, {"elicitation": {}})
    assert handshake.expires_at > time.time()


def test_what_sessions_have_set_is_bounded_in_memory_too(start):
    server = start(limits={"session_state": 30_000})
    sessions = [Session(server, user) for user in ("ann", "bob", "cy")]
    for session in sessions:
        session.subscribe(server, "note://" + "a" * 5000)
    assert [each.ping(server) for each in sessions] == [404, 200, 200]
