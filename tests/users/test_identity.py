"""Who a call's user is, and what goes out under that user's credential."""

import asyncio
import contextvars
import itertools
import threading
import time

import pytest

from mcpdial import (
    AsyncClient,
    AuthError,
    CapabilityError,
    ConfigError,
    Http,
    OutputValidationError,
    RequestTimeoutError,
    TransportError,
)
from mcpdial._wire.headers import purpose
from mcpdial.auth import Bearer
from tests.support import LEGACY, STATELESS, eventually
from tests.support.scripted import notification, text, tool
from tests.users.per_user_server import FORM, token_of, user_of

SERVICE = Bearer(token_of("service"))
on_legacy = pytest.mark.parametrize("version", [LEGACY])
on_stateless = pytest.mark.parametrize("version", [STATELESS])


def openings(server):
    return server.by_user("server/discover" if server.is_stateless else "initialize")


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("credential", "Authorization Cookie X-API-Key api_key apikey Ocp-Apim-Subscription-Key X-Auth-Token X-Auth"),
        ("tracing", "traceparent baggage X-B3-SpanId X-Request-ID sentry-trace X-Amzn-Trace-Id Idempotency-Key"),
        ("other", "X-Tenant Accept-Language X-Author User-Agent X-Keyboard"),
    ],
)
def test_what_a_header_stands_for(kind, names):
    assert {purpose(name) for name in names.split()} == {kind}


def test_a_new_token_from_a_function_is_a_new_user(connect, user_server):
    tokens = [token_of("ann", 0)]
    client = connect(Http(user_server.target, auth=Bearer(lambda: tokens[-1])))
    tokens.append(token_of("ann", 1))
    client.call_tool("whoami")
    assert len(openings(user_server)) == 2


@pytest.mark.parametrize("how", ["named", "file", "after a 401"])
def test_a_renewed_token_is_the_same_user(connect, user_server, tmp_path, how):
    (file := tmp_path / "token").write_text(token_of("ann", 0))
    stale = []
    function = Bearer(lambda: stale.pop() if stale else file.read_text(), user="ann" if how == "named" else None)
    client = connect(Http(user_server.target, auth=Bearer(file) if how == "file" else function))
    client.call_tool("whoami")
    file.write_text(token_of("ann", 1))
    user_server.expired.add(token_of("ann", 0))
    stale += [token_of("ann", 0)] * (how == "after a 401")
    assert [client.call_tool("whoami").text for _ in range(2)] == ["ann"] * 2
    client.close()
    assert (len(openings(user_server)), len(user_server.seen("tools/list"))) == (1, 1)
    assert [each.headers["Authorization"][-5:] for each in user_server.seen("DELETE")] == ["ann-1"] * (
        not user_server.is_stateless
    )


def test_a_token_that_was_refused_leads_to_nobody_elses_session(connect, user_server):
    tokens = [token_of("bob"), token_of("stale"), token_of("ann"), token_of("stale"), token_of("service")]
    user_server.expired.add(token_of("stale"))
    client = connect(Http(user_server.target, auth=Bearer(tokens.pop)))
    assert [client.discover().instructions for _ in range(2)] == ["ann", "bob"]


@pytest.mark.parametrize("limit", ["timeout", "close"])
def test_the_wait_for_a_function_ends_with_the_call(connect, runtime, user_server, limit):
    asked, go = itertools.count(), threading.Event()

    def plain():
        return (next(asked) and go.wait(30)) * "" or token_of("ann")

    async def awaited():
        await runtime.sleep(30 if next(asked) and not go.is_set() else 0)
        return token_of("ann")

    client = connect(Http(user_server.target, auth=Bearer(awaited if runtime.is_async else plain)))
    job = client.start("call_tool", "whoami", timeout=0.1 if limit == "timeout" else 60)
    if limit == "close":
        eventually(lambda: repr(asked) == "count(2)")
        client.close()
    with pytest.raises(RequestTimeoutError if limit == "timeout" else TransportError) as caught:
        job.result(10)
    go.set()
    assert not caught.value.may_have_run


@on_stateless
@pytest.mark.parametrize("ending", ["max_time", "close"])
def test_the_wait_for_the_token_of_a_cached_result_ends_with_the_call(connect, runtime, user_server, ending):
    is_stuck, is_asked, over = threading.Event(), threading.Event(), threading.Event()

    def token():
        if is_stuck.is_set():
            is_asked.set()
            over.wait(30)
        return token_of("ann")

    async def async_token():
        while is_stuck.is_set() and not over.is_set():
            is_asked.set()
            await runtime.sleep(0.01)
        return token_of("ann")

    auth = Bearer(async_token if runtime.is_async else token, user="ann")
    client = connect(Http(user_server.target, auth=auth))
    client.list_prompts()
    is_stuck.set()
    job = client.start("list_prompts", max_time=0.1 if ending == "max_time" else 60)
    try:
        if ending == "close":
            assert is_asked.wait(20)
            client.close()
        with pytest.raises(RequestTimeoutError if ending == "max_time" else TransportError):
            job.result(20)
    finally:
        over.set()


@on_legacy
@pytest.mark.parametrize("name", ["Authorization", "Cookie", "X-Api-Key"])
def test_a_credential_header_has_a_session_of_its_own_from_start_to_end(connect, user_server, name):
    client = connect(Http(user_server.target, auth=SERVICE))
    for user in ["ann", "bob", "ann"]:
        headers = {name: token_of(user), "traceparent": f"trace-{len(user_server.requests)}"}
        assert client.call_tool("whoami", headers=headers).text == user
    client.close()
    for method in ("initialize", "GET", "DELETE", "tools/list"):
        assert sorted(set(user_server.by_user(method)) - {"service"}) == ["ann", "bob"]
    assert (len(openings(user_server)), user_server.crossings) == (3, [])


@on_legacy
def test_other_headers_stay_in_the_session_and_off_its_end(connect, user_server):
    client = connect(Http(user_server.target, auth=SERVICE))
    client.call_tool("whoami", headers={"X-Tenant": "acme"})
    client.close()
    assert (openings(user_server), user_server.seen("DELETE")[0].headers["X-Tenant"]) == (["service"], None)


@on_legacy
def test_a_handshakes_cookies_are_added_to_the_calls_own(connect, user_server):
    def with_cookies(request):
        request.response_headers |= {"Set-Cookie": f"replica={user_of(request)}", "set-cookie": "login=replaced"}
        return user_server.default(request)

    user_server.on("initialize", with_cookies)
    client = connect(Http(user_server.target, {"Cookie": f"login={token_of('admin')}"}))
    client.call_tool("whoami", headers={"cookie": f"login={token_of('bob')}"})
    client.call_tool("whoami")
    expected = [f"login={token_of(user)}; replica={user}" for user in ("bob", "admin")]
    assert [each.headers.get_all("Cookie") for each in user_server.seen("tools/call")] == [[each] for each in expected]


@on_legacy
def test_a_cancellation_has_its_calls_credential_whoever_set_the_timer(connect, runtime, user_server):
    user = contextvars.ContextVar("user", default="service")
    client = connect(Http(user_server.target, auth=Bearer(lambda: token_of(user.get()))))
    user_server.on("tools/call", lambda request: None)

    def call(name, seconds):
        user.set(name)
        return client.real.call_tool("whoami", timeout=seconds)

    async def awaited(*arguments):
        await call(*arguments)

    for job in [runtime.start(awaited if runtime.is_async else call, *each) for each in [("ann", 0.5), ("bob", 0.7)]]:
        with pytest.raises(RequestTimeoutError):
            job.result()
    user_server.wait_for("notifications/cancelled", 2)
    assert (sorted(user_server.by_user("notifications/cancelled")), user_server.crossings) == (["ann", "bob"], [])


@on_stateless
def test_a_tasks_polls_keep_to_the_token_that_started_it(connect, user_server):
    tokens = [token_of("ann")]
    user_server.on("tools/call", lambda _: tokens.append(token_of("bob")) or {"resultType": "task"} | working)
    working = {"taskId": "t", "status": "working", "pollIntervalMs": 1}
    user_server.once("tasks/get", working, working | {"status": "completed", "result": text("done")})
    assert connect(Http(user_server.target, auth=Bearer(lambda: tokens[-1]))).call_tool("unlisted").text == "done"
    assert user_server.by_user("tasks/get") == ["ann", "ann"]


def test_a_handler_that_belongs_to_no_call_sees_nobodys_context(runtime, legacy):
    user, seen = contextvars.ContextVar("user", default="nobody"), []

    def handler(_):
        seen.append(user.get())
        return {"action": "decline"}

    client = runtime.client_type(legacy.target, on_elicitation=handler, on_notification=handler, on_log=handler)

    def connect():
        user.set("ann")
        return client.connect()

    async def awaited():
        await connect()

    runtime.run(awaited if runtime.is_async else connect)
    legacy.push(notification("x/news"))
    legacy.push(notification("notifications/message", level="info", data="hello"))
    params = {"message": "Who?", "requestedSchema": FORM}
    legacy.push({"jsonrpc": "2.0", "id": "q", "method": "elicitation/create", "params": params})
    eventually(lambda: len(seen) == 3)
    runtime.run(client.aclose if runtime.is_async else client.close)
    assert seen == ["nobody"] * 3


@pytest.mark.parametrize("transport", ["json"])
@pytest.mark.parametrize("header", ["X-Tenant", "Authorization"])
def test_each_result_is_checked_against_its_own_users_schema(connect, script, header):
    def tools(request):
        if request.headers[header] == "expired":
            return request.http(401)
        return {
            "tools": [
                tool("echo", **({"outputSchema": {"type": "integer"}} if request.headers[header] == "bob" else {}))
            ]
        }

    script.on("tools/list", tools)
    client = connect(script)
    for user in ["expired", "ann", "bob", "ann", "bob"]:
        if user == "bob":
            with pytest.raises(OutputValidationError):
                client.call_tool("echo", headers={header: user})
        else:
            assert client.call_tool("echo", headers={header: user}).text == "ok"


@pytest.mark.parametrize("transport", ["json"])
@pytest.mark.parametrize("header", ["X-Tenant", "Authorization"])
@pytest.mark.parametrize(("scope", "listings", "probes"), [("public", 1, 1), ("private", 2, 3)])
def test_definitions_and_discovery_are_shared_only_if_public(connect, stateless, header, scope, listings, probes):
    for method in ("server/discover", "tools/list"):
        stateless.on(method, lambda request: stateless.default(request) | {"cacheScope": scope})
    client = connect(stateless)
    for number, user in enumerate(["ann", "bob", "ann"]):
        client.call_tool("echo", headers={header: user, "X-Request-Id": str(number)})
    assert (len(stateless.seen("tools/list")), len(stateless.seen("server/discover"))) == (listings, probes)


@pytest.mark.parametrize("transport", ["json"])
def test_what_the_server_declares_to_one_tenant_holds_for_no_other(connect, stateless):
    def describe(request):
        tenant = request.headers["X-Tenant"]
        capabilities = {"tools": {}} if tenant == "ann" else {}
        return stateless.default(request) | {"instructions": tenant, "capabilities": capabilities}

    stateless.on("server/discover", describe)
    client = connect(stateless)
    assert client.call_tool("echo", headers={"X-Tenant": "ann"}).text == "ok"
    assert client.discover(headers={"X-Tenant": "ann"}).instructions == "ann"
    assert client.instructions is None
    for headers in (None, {"X-Tenant": "bob"}):
        with pytest.raises(CapabilityError):
            client.call_tool("echo", headers=headers)


def test_one_users_bad_token_fails_nobody_else(connect, user_server):
    client = connect(Http(user_server.target, auth=SERVICE))
    user_server.expired.add(token_of("ann", 0))
    bad, good = (client.real.for_user("ann", auth=Bearer(token_of("ann", n))) for n in (0, 1))
    jobs = [client.runtime.start(each.call_tool, "whoami") for each in (bad, good)]
    with pytest.raises(AuthError):
        jobs[0].result()
    assert (jobs[1].result().text, client.call_tool("whoami").text) == ("ann", "service")


@on_stateless
@pytest.mark.parametrize("how", ["headers", "function", "view"])
def test_calls_with_one_bad_token_share_its_refusal(user_server, how):
    tokens, bad = [token_of("service")], token_of("ann")
    user_server.expired.add(bad)

    async def main():
        async with AsyncClient(Http(user_server.target, auth=Bearer(lambda: tokens[-1]))) as client:
            tokens.append(bad)

            def call(number):
                caller = client.for_user("ann", auth=Bearer(lambda: bad)) if how == "view" else client
                headers = {"Authorization": bad} if how == "headers" else {}
                return caller.call_tool("whoami", headers=headers | {"X-Request-Id": str(number)})

            return await asyncio.gather(*map(call, range(50)), return_exceptions=True)

    assert {type(each) for each in asyncio.run(main())} == {AuthError}
    assert openings(user_server) == ["service", "ann"]


@on_stateless
def test_the_refusals_of_other_tokens_do_not_restart_a_calls_timeout(user_server):
    async def main():
        async with AsyncClient(Http(user_server.target, auth=SERVICE)) as client:
            user_server.on("server/discover", lambda request: time.sleep(0.05) or request.http(401))
            views = [client.for_user("ann", auth=Bearer(f"minted-{number}")) for number in range(20)]
            return await asyncio.gather(*(each.discover(timeout=0.5) for each in views), return_exceptions=True)

    assert RequestTimeoutError in map(type, asyncio.run(main()))


def test_a_live_token_stays_masked_however_many_others_pass(connect, user_server, monkeypatch):
    monkeypatch.setattr("mcpdial._secrets.MAX_PER_CLIENT", 2)
    client = connect(Http(user_server.target, auth=SERVICE))
    for number in range(5):
        client.call_tool("whoami", headers={"Authorization": token_of(f"user{number}")})
    user_server.on("tools/call", lambda request: request.http(500, request.headers["Authorization"].encode()))
    with pytest.raises(TransportError, match=r"Bearer \*\*\*"):
        client.call_tool("whoami")


def test_bearers_user_is_text():
    with pytest.raises(ConfigError, match="must be text"):
        Bearer(lambda: "token", user=7)


def test_a_subscription_does_not_go_on_as_whomever_the_function_has_moved_on_to(connect, user_server):
    tokens = [token_of("ann")]
    client = connect(Http(user_server.target, auth=Bearer(lambda: tokens[-1])))
    with client.listen(tools=True) as events:
        tokens.append(token_of("bob"))
        user_server.expired.add(token_of("ann"))
        user_server.seen("subscriptions/listen" if user_server.is_stateless else "GET")[0].cut()
        with pytest.raises(AuthError):
            while events.next(10):
                pass
    assert "bob" not in map(user_of, user_server.requests)
    assert client.discover().instructions == "bob"
