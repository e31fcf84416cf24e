"""`for_user` on a client: shared and own processes, and the end of idle users."""

import gc
import itertools
import threading
from functools import partial

import pytest

from mcpdial import AuthError, ConfigError, Http, RequestTimeoutError, Stdio, TransportError
from mcpdial.auth import Bearer, MemoryStore, OAuth
from mcpdial.client.session import Session
from mcpdial.testing import Context, Server
from tests.support import LEGACY, STATELESS, eventually
from tests.support.processes import is_alive
from tests.support.runtimes import BlockingProxy
from tests.support.scripted import notification, text, tool
from tests.users.per_user_server import FORM, token_of

on_stdio = pytest.mark.parametrize("transport", ["stdio"])
on_legacy = pytest.mark.parametrize("version", [LEGACY])
QUESTION = {
    "jsonrpc": "2.0",
    "id": "q",
    "method": "elicitation/create",
    "params": {"message": "?", "requestedSchema": FORM},
}


def view(client, name, **options):
    return BlockingProxy(client.runtime, client.real.for_user(name, **options))


def with_token(client, name, number=0, **options):
    return view(client, name, auth=Bearer(token_of(name, number)), **options)


def answers(name, asked=None):
    def handler(params):
        if asked is not None:
            asked.append(name)
        return {"action": "accept", "content": {"name": name}}

    return handler


def per_user(script):
    return Stdio(script.target.command, *script.target.args, per_user=True)


@pytest.fixture
def service(connect, user_server):
    return lambda **options: connect(Http(user_server.target, auth=Bearer(token_of("service"))), **options)


def test_a_name_finds_its_session_again_with_whatever_token(service, user_server):
    client = service()
    for number in range(3):
        with with_token(client, "ann", number, headers={"X-Tenant": "acme"}) as ann:
            assert (ann.call_tool("whoami").text, ann.instructions) == ("ann", "ann")
    client.close()
    anns = [each for each in user_server.requests if "ann" in each.headers["Authorization"]]
    assert [each.method for each in anns].count("tools/list") == 1
    assert {each.headers["X-Tenant"] for each in anns} == {"acme"}
    assert anns[-1].headers["Authorization"].endswith("ann-2")


def test_a_view_of_a_view_has_nothing_of_the_first_user(service):
    ann = with_token(service(), "ann", headers={"Cookie": token_of("ann")})
    assert view(ann, "bob").call_tool("whoami").text == "service"


def test_a_view_does_not_show_what_the_server_told_another(service):
    with pytest.raises(TransportError, match=r"discover\(\)"):
        _ = with_token(service(), "ann").instructions


def test_a_users_first_call_says_that_it_was_connecting(service, user_server):
    client = service()
    user_server.on("server/discover", lambda request: None)
    with pytest.raises(RequestTimeoutError, match=": connecting timed out"):
        with_token(client, "ann").call_tool("whoami", timeout=0.1)


def test_a_view_follows_its_client_through_a_reconnect(runtime, script):
    client = BlockingProxy(runtime, runtime.client_type(script.target))
    ann = view(client, "ann")
    with pytest.raises(TransportError, match="not connected"):
        ann.call_tool("echo")
    for _ in range(2):
        with client:
            assert ann.call_tool("echo").text == "ok"
        with pytest.raises(TransportError, match="closed"):
            ann.call_tool("echo")


@pytest.mark.parametrize("version", [STATELESS])
def test_views_share_sockets(service, user_server):
    client = service()
    for number in range(20):
        with_token(client, f"user{number}").call_tool("whoami")
    assert len(user_server.listener.connections) < 5


@pytest.mark.parametrize(
    ("name", "options", "error"),
    [
        ("", {}, ConfigError),
        (None, {}, ConfigError),
        ("ann", {"auth": "token"}, ConfigError),
        ("ann", {"auth": Bearer("token")}, ConfigError),
        ("ann", {"on_log": 5}, ConfigError),
        ("ann", {"headers": {"X": "a\nb"}}, ConfigError),
        ("ann", {"cache_size": 0}, TypeError),
    ],
)
def test_a_bad_view_is_refused_at_once(runtime, name, options, error):
    with pytest.raises(error):
        runtime.client_type(Stdio("server")).for_user(name, **options)


def test_each_view_answers_its_own_forms_although_the_client_has_no_handler(connect, serve, version):
    server = Server(versions=[version])

    @server.tool
    async def greet(context: Context) -> str:
        return (await context.elicit("Who?", FORM)).content["name"]

    client = connect(serve(server))
    for name in ("ann", "bob", "ann"):
        assert view(client, name, on_elicitation=answers(name)).call_tool("greet").text == name


@on_stdio
@on_legacy
def test_a_process_that_has_been_used_is_not_restarted_for_more_handlers(connect, script, caplog):
    client = connect(script)
    client.call_tool("echo")
    for _ in range(2):
        view(client, "ann", on_elicitation=answers("ann")).call_tool("echo")
    assert (len(script.listener.pids), caplog.text.count("began without some of this user's handlers")) == (1, 1)


@on_stdio
def test_views_share_a_process_but_no_private_result(connect, script):
    script.on("resources/read", lambda request: {"contents": [{"text": str(request.id)}], "ttlMs": 60_000})
    client = connect(script)
    first, other, again = (view(client, name).read_resource("x://a").text for name in ("ann", "bob", "ann"))
    assert first == again != other
    assert len(script.listener.pids) == 1


@on_stdio
@on_legacy
@pytest.mark.parametrize("other_call", ["in flight", "given up"])
def test_a_question_that_could_be_for_either_user_is_refused(connect, script, caplog, monkeypatch, other_call):
    monkeypatch.setattr("mcpdial.client.connection.incoming.CANCELLED_CALL_ECHO", 0)
    asked = []
    client = connect(script, on_elicitation=answers("service", asked))
    ann, bob = (view(client, name, on_elicitation=answers(name, asked)) for name in ("ann", "bob"))
    script.on("tools/call", lambda request: None)
    first = ann.start("call_tool", "echo", timeout=60 if other_call == "in flight" else 0.3)
    anns = script.wait_for("tools/call")
    if other_call == "given up":
        with pytest.raises(RequestTimeoutError):
            first.result()
    second = bob.start("call_tool", "echo")
    bobs = script.wait_for("tools/call", 2)
    script.push(QUESTION)
    assert script.wait_for("response").message["error"]["code"] == -32603
    assert (asked, "per_user" in caplog.text) == ([], True)
    anns.result(text("done"))
    script.push(QUESTION | {"id": "again"})
    assert script.wait_for("response", 2).message["result"]["content"] == {"name": "bob"}
    bobs.result(text("done"))
    second.result()


@on_stdio
@on_legacy
def test_a_shared_legacy_process_gets_no_users_roots(connect, script):
    client = connect(script, roots=["file:///service"])
    with pytest.raises(ConfigError, match="per_user"):
        view(client, "ann", roots=["file:///ann"]).call_tool("echo")
    assert view(client, "ann").call_tool("echo").text == "ok"


@on_stdio
def test_a_shared_processs_output_reaches_no_user(connect, script, caplog):
    own, anns = [], []
    ann = view(connect(script, on_log=own.append), "ann", on_log=anns.append)

    def noisy(request):
        request.emit(notification("notifications/message", level="info", data="about bob"))
        request.emit(b"also about bob")
        eventually(lambda: own)
        request.cut()

    script.on("tools/call", noisy)
    with pytest.raises(TransportError, match="exited") as caught:
        ann.call_tool("echo")
    assert ("bob" in str(caught.value), anns, "Other output on stdout:\nalso about bob" in caplog.text) == (
        False,
        [],
        True,
    )


@on_stdio
@on_legacy
def test_subscriptions_to_a_shared_process_are_each_users_own(connect, script):
    client, heard = connect(script), {name: [] for name in ("ann", "bob", "cy")}
    ann, bob, cy = (view(client, name, on_notification=each.append) for name, each in heard.items())
    ann.subscribe_resource("x://a")
    bob.subscribe_resource("x://a")
    ann.unsubscribe_resource("x://a")
    cy.subscribe_resource("x://c")
    for uri in ("x://a", "x://c"):
        script.push(notification("notifications/resources/updated", uri=uri))
    eventually(lambda: heard["cy"])
    assert {name: [note.params["uri"] for note in each] for name, each in heard.items()} == {
        "ann": [],
        "bob": ["x://a"],
        "cy": ["x://c"],
    }
    assert not script.seen("resources/unsubscribe")


@on_legacy
def test_a_view_displaces_only_the_handlers_that_it_gives(connect, script):
    client, heard = connect(script if script.is_http else per_user(script), roots=["file:///service"]), []
    view(client, "ann", on_notification=heard.append, roots=["file:///ann"]).subscribe_resource("x://a")
    view(client, "ann", on_log=print).call_tool("echo")
    script.push(notification("notifications/resources/updated", uri="x://a"))
    script.push({"jsonrpc": "2.0", "id": "r", "method": "roots/list"})
    assert script.wait_for("response").message["result"]["roots"][0]["uri"] == "file:///ann"
    assert eventually(lambda: heard)[0].params == {"uri": "x://a"}


@on_legacy
def test_a_views_handler_gets_no_url_for_the_sake_of_an_earlier_views(connect, script):
    client = connect(script if script.is_http else per_user(script))
    view(client, "ann", on_elicitation=answers("first"), url_elicitation=True).call_tool("echo")
    view(client, "ann", on_elicitation=answers("second")).call_tool("echo")
    params = {"mode": "url", "message": "?", "url": "https://example.com", "elicitationId": "e"}
    script.push(QUESTION | {"params": params})
    assert "error" in script.wait_for("response").message


@on_stdio
def test_with_per_user_each_name_has_a_process_from_its_first_use(connect, script):
    script.on("resources/read", lambda r: {"contents": [{"text": str(r.id)}], "ttlMs": 60_000, "cacheScope": "public"})
    client = connect(per_user(script))
    views = [view(client, name) for name in ("ann", "bob", "ann")]
    assert len(script.listener.pids) == 1
    first, other, again = (each.read_resource("x://a").text for each in views)
    assert (first == again != other, len(script.listener.pids)) == (True, 3)
    client.close()
    assert not any(map(is_alive, script.listener.pids))


@on_stdio
def test_past_max_users_an_idle_process_makes_room_and_a_busy_one_does_not(connect, script):
    client, go = connect(per_user(script), max_users=1), threading.Event()
    view(client, "ann").call_tool("echo")
    script.once("tools/call", lambda request: go.wait(20) and text("bob's"))
    job = view(client, "bob").start("call_tool", "echo")
    script.wait_for("tools/call", 2)
    eventually(lambda: not is_alive(script.listener.pids[1]))
    with pytest.raises(TransportError, match="raise max_users") as caught:
        view(client, "cy").call_tool("echo")
    go.set()
    assert (job.result().text, caught.value.may_have_run, client.call_tool("echo").text) == ("bob's", False, "ok")


@on_legacy
def test_past_max_users_the_longest_idle_session_is_ended(service, user_server):
    client = service(max_users=2)
    for name in ("ann", "bob", "ann", "cy"):
        with_token(client, name).call_tool("whoami")
    user_server.wait_for("DELETE")
    assert with_token(client, "ann").call_tool("whoami").text == "ann"
    assert (user_server.by_user("DELETE"), user_server.by_user("initialize").count("ann")) == (["bob"], 1)


@on_legacy
@pytest.mark.parametrize("busy_with", ["call", "listen", "subscription", "task"])
def test_a_user_with_a_call_or_a_subscription_is_not_idle(service, user_server, busy_with):
    user_server.capabilities["tasks"] = {"requests": {"tools": {"call": {}}}}
    client, go = service(max_idle=0.05), threading.Event()
    ann = with_token(client, "ann")
    if busy_with == "call":
        user_server.once("tools/call", lambda request: go.wait(20) and user_server.default(request))
        job = ann.start("call_tool", "whoami")
        user_server.wait_for("tools/call")
        end = lambda: go.set() or job.result()  # noqa: E731
    elif busy_with == "listen":
        end = partial(ann.listen(tools=True).__enter__().__exit__, None, None, None)
    elif busy_with == "subscription":
        ann.subscribe_resource("x://mine")
        end = partial(ann.unsubscribe_resource, "x://mine")
    else:
        user_server.once("tools/list", {"tools": [tool("job", execution={"taskSupport": "required"})]})
        user_server.once("tools/call", {"task": {"taskId": "t", "status": "working"}})
        end = partial(ann.cancel_task, ann.start_task("job"))
    with_token(client, "bob").call_tool("whoami")
    user_server.wait_for("DELETE")
    assert user_server.by_user("DELETE") == ["bob"]
    end()
    user_server.wait_for("DELETE", 2)
    assert (user_server.by_user("DELETE"), user_server.crossings) == (["bob", "ann"], [])


def test_nothing_is_kept_of_users_who_have_been_dropped(open_hub, service, user_server):
    def sessions():
        gc.collect()
        return sum(type(each) is Session for each in gc.get_objects())

    before = sessions()
    client, hub = service(max_users=3), open_hub({"s": user_server.target}, max_users=3)
    for name in map("user{}".format, range(20)):
        with_token(client, name).call_tool("whoami")
        with_token(hub, name).call_tool("s__whoami")
    eventually(lambda: sessions() - before <= 2 * (3 + 1))


@pytest.mark.parametrize("auth", [None, OAuth(store=MemoryStore(), interactive=False)])
def test_a_view_with_no_token_yet_does_not_run_as_the_targets_account(connect, user_server, auth):
    client = connect(Http(user_server.target, {"Authorization": token_of("service")}))
    with pytest.raises(AuthError):
        view(client, "ann", auth=auth).call_tool("whoami")


def test_the_tokens_of_a_views_own_function_are_all_its_users(service, user_server):
    client, numbers = service(), itertools.count()
    for _ in range(2):
        view(client, "ann", auth=Bearer(lambda: token_of("ann", next(numbers)))).call_tool("whoami")
    assert user_server.by_user("tools/list") == ["ann"]


@on_legacy
def test_refused_tokens_push_out_no_session_that_works(service, user_server):
    client = service(max_users=2)
    with_token(client, "ann").call_tool("whoami")
    user_server.expired.add(token_of("stranger"))
    for number in range(5):
        with pytest.raises(AuthError):
            view(client, f"user{number}", auth=Bearer(token_of("stranger"))).call_tool("whoami")
    with_token(client, "ann").call_tool("whoami")
    assert user_server.by_user("initialize").count("ann") == 1


@on_legacy
def test_one_users_open_requests_take_no_turn_of_anothers(service, user_server, monkeypatch):
    monkeypatch.setattr("mcpdial.transports.http.channel.MAX_OPEN_REQUESTS", 1)
    client = service()
    user_server.once("tools/call", lambda request: None)
    job = with_token(client, "ann").start("call_tool", "whoami")
    waiting = user_server.wait_for("tools/call")
    assert with_token(client, "bob").call_tool("whoami", timeout=10).text == "bob"
    waiting.result(user_server.default(waiting))
    job.result()


@on_stdio
@on_legacy
def test_a_question_during_any_request_of_another_user_is_refused(connect, script):
    client = connect(script, on_elicitation=answers("service"))
    for method in ("tools/call", "prompts/list"):
        script.on(method, lambda request: None)
    jobs = [view(client, "ann").start("list_prompts"), view(client, "bob").start("call_tool", "echo")]
    requests = [script.wait_for(method) for method in ("prompts/list", "tools/call")]
    script.push(QUESTION)
    assert "error" in script.wait_for("response").message
    for job, request in zip(jobs, requests, strict=True):
        request.result({})
        job.result()
