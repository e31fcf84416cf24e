"""What could go wrong or missing with no error: streams, the order of answers, lists that change."""

import threading
from contextlib import suppress

import pytest

from mcpdial import AuthError, Http, ProtocolError
from mcpdial.auth import Bearer
from tests.support import LEGACY, eventually
from tests.support.scripted import notification, tool

CHANGE = notification("notifications/tools/list_changed")


@pytest.fixture
def streaming(scripted):
    return scripted("json", LEGACY)


def next_change(server, events):
    """Announce changes until one comes through."""

    def arrives():
        with suppress(OSError, TimeoutError):
            server.push(CHANGE)
            return not events.next(0.05).missed

    return eventually(arrives)


@pytest.mark.parametrize("has_restarted", [False, True])
@pytest.mark.parametrize("status", [409, 500, 503])
def test_a_legacy_subscription_outlasts_a_failure_of_its_stream(connect, streaming, status, has_restarted):
    with connect(streaming).listen(tools=True) as events:
        streaming.once("GET", lambda request: request.http(status))
        if has_restarted:
            streaming.sessions.clear()
        streaming.seen("GET")[0].end()
        assert events.next(10).missed
        assert next_change(streaming, events)


@pytest.mark.parametrize("has_restarted", [False, True])
@pytest.mark.parametrize(("status", "error"), [(401, AuthError), (403, AuthError), (400, ProtocolError)])
def test_a_legacy_subscription_raises_if_its_stream_is_refused(connect, streaming, status, error, has_restarted):
    with connect(streaming).listen(tools=True) as events:
        streaming.on("GET", lambda request: request.http(status))
        if has_restarted:
            streaming.sessions.clear()
        streaming.seen("GET")[0].end()
        with pytest.raises(error, match=f"HTTP {status}"):
            while events.next(10).missed:
                pass


def test_a_legacy_subscription_renews_a_token_that_has_expired(connect, streaming):
    tokens = ["first-token"]
    with connect(Http(streaming.target, auth=Bearer(lambda: tokens[-1], user="ada"))).listen(tools=True) as events:
        for method in ("GET", "ping"):
            streaming.on(
                method, lambda r: r.http(401) if "first" in r.headers["Authorization"] else streaming.default(r)
            )
        tokens.append("second-token")
        streaming.seen("GET")[0].end()
        assert events.next(10).missed
        assert next_change(streaming, events)


def test_a_hubs_subscription_takes_up_a_renewed_token(open_hub, scripted, version, tmp_path):
    server, file = scripted("json", version), tmp_path / "token"
    file.write_text("first-token")
    stream = "subscriptions/listen" if server.is_stateless else "GET"
    with open_hub({"s": Http(server.target, auth=Bearer(file))}).listen(tools=True) as events:
        for method in (stream, "ping", "tools/list"):
            server.on(method, lambda r: r.http(401) if "first" in r.headers["Authorization"] else server.default(r))
        for each in server.seen(stream):  # a stateless hub has one of its own too
            each.cut()
        while events.next(10).missed:  # until the hub has given the server up
            pass
        file.write_text("second-token")
        eventually(lambda: "second" in server.seen(stream)[-1].headers["Authorization"])


def test_a_hubs_subscription_comes_back_after_its_stream_was_refused(open_hub, streaming, caplog):
    with open_hub({"s": streaming.target}).listen(tools=True) as events:
        streaming.on("GET", lambda request: request.http(401))
        streaming.seen("GET")[0].end()
        assert events.next(10).missed
        eventually(lambda: "No change events" in caplog.text)
        streaming.on("GET", streaming.default)
        assert next_change(streaming, events)


@pytest.mark.parametrize("through", ["client", "hub"])
def test_events_that_came_before_closing_are_delivered(connect, open_hub, script, through):
    heard = []
    options = {"on_notification": lambda note: note.method == CHANGE["method"] and heard.append(note)}
    source = connect(script, **options) if through == "client" else open_hub({"s": script.target}, **options)
    with source.listen(tools=True) as events:
        for _ in range(3):
            if script.is_stateless:
                request = script.seen("subscriptions/listen")[-1]  # a hub's first is its own
                tag = {"io.modelcontextprotocol/subscriptionId": request.id}
                request.emit(notification(CHANGE["method"], _meta=tag))
            else:
                script.push(CHANGE)
        eventually(lambda: len(heard) == 3)
        source.close()
        assert [event.method for event in iter(events.next, None)] == [CHANGE["method"]] * 3


@pytest.mark.parametrize("ttl", [0, 60_000])
@pytest.mark.parametrize("scope", ["public", "private"])
def test_an_older_read_does_not_replace_a_newer_one(connect, stateless, scope, ttl):
    def contents(words, ttl=60_000):
        return {"contents": [{"text": words}], "ttlMs": ttl, "cacheScope": scope}

    client, go = connect(stateless), threading.Event()
    stateless.once("resources/read", lambda request: go.wait(20) and contents("old"))
    stateless.on("resources/read", contents("new", ttl))
    slow = client.start("read_resource", "x://a")
    stateless.wait_for("resources/read")
    assert client.read_resource("x://a").text == "new"
    go.set()
    assert (slow.result().text, client.read_resource("x://a").text) == ("old", "new")


def paged(script, names, on_later_page):
    def answer(request):
        at = int(request.params.get("cursor", 0))
        if at and on_later_page(request) is False:
            return request.error(-32602, "The cursor is void")
        return {"tools": list(map(tool, names[at : at + 2])), "nextCursor": str(at + 2) if names[at + 2 :] else None}

    script.on("tools/list", answer)


@pytest.mark.parametrize("voids_cursors", [False, True])
def test_a_change_between_pages_starts_the_listing_again(connect, script, voids_cursors):
    def change(request):
        if "a" in names:
            names.remove("a")
            request.emit(CHANGE)
            return not voids_cursors
        return True

    paged(script, names := list("abcd"), change)
    assert [each.name for each in connect(script).list_tools()] == list("bcd")


def test_a_list_that_never_settles_is_an_error_unless_it_stays_the_same(connect, script):
    client = connect(script)
    paged(script, names := list("abcd"), lambda request: request.emit(CHANGE))
    assert len(client.list_tools()) == 4
    paged(script, names, lambda request: request.emit(CHANGE) or names.__setitem__(0, f"a{request.id}"))
    with pytest.raises(ProtocolError, match="changed during each of 5 listings"):
        client.list_tools()
