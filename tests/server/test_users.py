"""Challenges, scopes, hidden items, and what belongs to one user."""

import asyncio
import re
import time

import pytest
from fastapi import FastAPI

from mcpdial import AuthError, Client, ConfigError, Http, ServerError
from mcpdial.auth import Bearer
from mcpdial.server import Context, Limits, Server, User, Verifier
from tests.support import STATELESS, eventually
from tests.support.processes import ROOT

from .callers import META, PREFIX, call, listen, request, start_fixture, text_of  # noqa: F401
from .logins import WELL_KNOWN, bearer, by_name, challenge, served_fixture  # noqa: F401

ISSUER = "https://login.example"
FORBIDDEN = -31403
ARGUMENT = {"name": "word", "value": ""}


def is_ann(user):
    return user is not None and user.id == "ann"


def offer(server, name, **options):
    """A tool, a prompt, a resource and a template. Returns the list of their runs."""
    runs = []

    def function(word: str = "") -> str:
        runs.append(word)
        return name

    server.tool(function, name=name, **options)
    server.prompt(function, name=name, complete={"word": [name]}, **options)
    server.resource(f"{name}://fixed", name=name, **options)(function)
    server.resource(f"{name}://any/{{word}}", name=name, complete={"word": [name]}, **options)(function)
    return runs


def uses(name, prefix=""):
    return [
        ("tools/call", {"name": prefix + name}),
        ("prompts/get", {"name": prefix + name}),
        ("resources/read", {"uri": f"{name}://fixed"}),
        ("resources/read", {"uri": f"{name}://any/thing"}),
        ("completion/complete", {"ref": {"type": "ref/prompt", "name": prefix + name}, "argument": ARGUMENT}),
        (
            "completion/complete",
            {"ref": {"type": "ref/resource", "uri": f"{name}://any/{{word}}"}, "argument": ARGUMENT},
        ),
    ]


LISTS = ["tools/list", "prompts/list", "resources/list", "resources/templates/list"]


@pytest.fixture
def shop(served):
    return served(auth=Verifier(by_name, issuer=ISSUER), cache_scope="public", ttl_ms=60_000)


@pytest.fixture
def ask(shop, version):
    """Sends one request in each era."""

    def asked(token, method, **params):
        return shop.ask(token, method, **params) if version == STATELESS else shop.session(token).ask(method, **params)

    return asked


@pytest.fixture(params=["", "inner_"], ids=["own", "included"])
def prefix(request):
    return request.param


@pytest.fixture
def holder(shop, prefix):
    if prefix:
        shop.server.include(inner := Server("inner"), "inner")
    return inner if prefix else shop.server


# Challenges and metadata.


def test_the_challenges(served):
    shop = served(auth=Verifier(by_name, issuer=ISSUER, scopes=["shop"]), info={"title": "The shop"})
    common = {"scope": "shop", "resource_metadata": shop.url + WELL_KNOWN}
    for method in ("POST", "GET", "DELETE"):
        for header in (None, "Basic YW5uOnB3"):
            exchange = shop.http(method, None, {"Authorization": header}, path="/mcp?access_token=ann%2Bshop")
            assert (exchange.refusal(), challenge(exchange)) == ((401, -31401), common)
    for token in ("wrong", "ann+shop@1", "two words", "é"):
        assert (exchange := shop.use(token)).status == 401
        assert challenge(exchange).items() >= (common | {"error": "invalid_token"}).items()
    exchange = shop.use("ann")
    assert (exchange.refusal(), challenge(exchange)) == ((403, FORBIDDEN), common | {"error": "insufficient_scope"})
    assert shop.post(call("whoami"), {"Authorization": "bearer  ann+shop"}).status == 200
    for path in ("/mcp" + WELL_KNOWN, WELL_KNOWN + "/mcp", WELL_KNOWN):
        assert shop.http("GET", path=path).json() == {
            "resource": shop.url,
            "authorization_servers": [ISSUER],
            "scopes_supported": ["shop"],
            "bearer_methods_supported": ["header"],
            "resource_name": "The shop",
        }


def test_with_no_issuer_there_is_no_metadata(served):
    assert [served(auth=auth).http("GET", path=WELL_KNOWN).status for auth in (None, by_name)] == [404, 404]


def mounted_at(place):
    def around(server):
        (app := FastAPI()).mount(place, server)
        return app

    return around


def stripping(prefix):
    """As a proxy does that passes on only what is under the prefix."""

    def around(server):
        async def app(scope, receive, send):
            assert scope["path"].startswith(prefix)
            await server(scope | {"path": scope["path"].removeprefix(prefix)}, receive, send)

        return app

    return around


@pytest.mark.parametrize(
    ("path", "around"),
    [
        ("/shop/mcp", mounted_at("/shop")),
        ("/mcp/", mounted_at("/mcp")),
        ("/a/b/mcp", stripping("/a/b")),
        ("/shop", stripping("/shop")),
        ("/caf%C3%A9/v1", lambda server: server),
    ],
)
def test_under_a_path(served, path, around):
    shop = served(auth=Verifier(by_name, issuer=ISSUER), path=path, around=around)
    address = challenge(shop.use(None))["resource_metadata"]
    assert shop.http("GET", path=address.removeprefix(shop.origin)).json()["resource"] == shop.url
    assert shop.http("GET", path=path.rstrip("/") + "/health").status == 200
    assert shop.who("ann") == "ann"


SHOP = f"""
from mcpdial.server import Server, Verifier
server = Server("shop", url="http://127.0.0.1/mcp", auth=Verifier(lambda token: None, issuer={ISSUER!r}))
"""


def test_the_manuals_recipe_for_django(start, tmp_path):
    recipe = re.search(r"# asgi.py\n(.*?)```", (ROOT / "docs/server/serving.md").read_text(), re.DOTALL)[1]
    settings = "SECRET_KEY, ROOT_URLCONF, ALLOWED_HOSTS, urlpatterns = 'key', 'settings', ['127.0.0.1'], []"
    for name, source in {"asgi": recipe, "shop": SHOP, "settings": settings}.items():
        (tmp_path / f"{name}.py").write_text(source)
    site = start(["-m", "uvicorn", "asgi:application", "--app-dir", tmp_path, "--port", "PORT"])
    named = challenge(site.post(call("any")))["resource_metadata"].removeprefix("http://127.0.0.1")
    assert [site.http("GET", path=each).status for each in (named, f"{WELL_KNOWN}/mcp", "/mcp/health")] == [200] * 3
    for path in ("/health", "/mcp-prices"):
        assert site.http("GET", path=path).response.headers["content-type"].startswith("text/html")


# Scopes.


def test_scopes_are_listed_and_asked_for_together(shop, ask, holder, prefix):
    runs = offer(holder, "vault", scopes=["write", "pay"])
    offer(holder, "other", scopes="read")
    assert all("vault" in str(ask("ann", each).answer()) for each in LISTS)
    for method, params in uses("vault", prefix):
        exchange = ask("ann+read+pay+unknown", method, **params)
        assert exchange.refusal() == (403, FORBIDDEN)
        wanted = {"error": "insufficient_scope", "scope": "pay read write", "resource_metadata": shop.url + WELL_KNOWN}
        assert challenge(exchange) == wanted
    assert runs == []
    for method, params in uses("vault", prefix):
        assert "vault" in str(ask("ann+write+pay", method, **params).answer()["result"])


def test_a_subscription_needs_the_scope(shop):
    offer(shop.server, "vault", scopes="read")
    for uri in ("vault://fixed", "vault://any/thing"):
        assert challenge(shop.post(listen("open://a", uri), bearer("ann")))["scope"] == "read"
        assert challenge(shop.session("ann").ask("resources/subscribe", uri=uri))["scope"] == "read"
        assert shop.post(listen(uri), bearer("ann+read")).next()["method"].endswith("acknowledged")


def test_the_403_waits_for_slow_middleware(served):
    async def slow(request, call_next):
        await asyncio.sleep(0.1 if request.method == "tools/call" else 0)
        return await call_next(request)

    shop = served(auth=by_name, middleware=[slow], limits=Limits(keep_alive=0.01))
    shop.server.include(inner := Server("inner", middleware=[slow]))

    @inner.tool(scopes="write")
    async def pay(context: Context) -> str:
        await asyncio.sleep(0.1)
        return "paid"

    for send in (lambda token: shop.use(token, "pay"), lambda token: shop.session(token).call("pay")):
        assert send("ann").refusal() == (403, FORBIDDEN)
        assert text_of(list(send("ann+write").messages())[-1]) == "paid"  # which does become a stream


def test_in_a_batch_each_member_is_refused_by_itself(shop):
    runs = offer(shop.server, "vault", scopes="write")
    batch = [call("vault", 1, legacy=True), call("whoami", 2, legacy=True)]
    answers = {each["id"]: each for each in shop.session("ann", "2025-03-26").post(batch).answer()}
    assert (answers[1]["error"]["data"], text_of(answers[2]), runs) == ({"scopes": ["write"]}, "ann", [])


def test_a_session_takes_its_scopes_from_each_request(shop):
    offer(shop.server, "vault", scopes="write")
    session = shop.session("ann+write")
    assert [session.using(each).call("vault").status for each in ("ann", "ann+write", "ann")] == [403, 200, 403]
    assert text_of(session.using("ann+new").call("whoami").answer()) == "ann new"


def test_our_client_names_the_scope_that_its_token_lacks(shop, version):
    offer(shop.server, "vault", scopes="write")
    with Client(Http(shop.url, auth=Bearer("ann")), protocol_version=version) as client:
        with pytest.raises(AuthError, match="write"):
            client.call_tool("vault")
        assert client.call_tool("whoami").text == "ann"


def test_with_no_user_only_middleware_opens_a_scoped_item(version):
    server = Server("shop", auth=by_name)
    offer(server, "vault", scopes="write")
    offer(server, "secret", visible=is_ann)
    with Client(server, protocol_version=version) as client:
        assert [tool.name for tool in client.list_tools()] == ["vault"]
        with pytest.raises(ServerError, match="needs the scope write"):
            client.call_tool("vault")

        @server.middleware
        async def local_user(request, call_next):
            request.user = User("ann", "write")
            return await call_next(request)

        assert (client.call_tool("vault").text, client.call_tool("secret").text) == ("vault", "secret")


def test_an_included_servers_auth_is_not_dropped_in_silence():
    with pytest.raises(ConfigError, match="inner has an auth of its own"):
        Server("outer").include(Server("inner", auth=by_name))
    Server("outer", auth=by_name).include(Server("inner", auth=by_name))


# Hidden items.


def test_what_is_hidden_looks_like_what_is_not_there(ask, holder, prefix):
    runs = offer(holder, "secret", visible=is_ann, scopes="write")
    offer(holder, "open")
    for method in LISTS:
        assert ["secret" in str(ask(name, method).answer()) for name in ("ann", "bob", "ann")] == [True, False, True]
    for (method, params), (_, absent) in zip(uses("secret", prefix), uses("absent", prefix), strict=True):
        hidden, missing = ask("bob", method, **params), ask("bob", method, **absent)
        assert (hidden.status, str(hidden.answer())) == (
            missing.status,
            str(missing.answer()).replace("absent", "secret"),
        )
    assert runs == []
    for method, params in uses("secret", prefix):
        assert "secret" in str(ask("ann+write", method, **params).answer()["result"])


@pytest.mark.parametrize("uri", ["doc://plans@hq", "doc://%70lans@hq", "doc://plans%40hq"])
def test_a_template_does_not_open_a_hidden_resource(shop, uri):
    shop.server.resource("doc://plans@hq", name="plans", visible=is_ann)(lambda: "fixed")
    shop.server.resource("doc://{name}", name="any")(lambda name: name)
    assert "error" in shop.ask("bob", "resources/read", uri=uri).answer()
    assert shop.ask("ann", "resources/read", uri="doc://plans@hq").answer()["result"]["contents"][0]["text"] == "fixed"
    shop.server.remove("doc://plans@hq")
    assert shop.ask("bob", "resources/read", uri=uri).answer()["result"]["contents"][0]["text"] == "plans@hq"


def test_pages_are_full_of_what_the_user_sees(served):
    shop = served(auth=by_name, page_size=2)
    for number in range(6):
        shop.server.tool(lambda: None, name=f"t{number}", visible=is_ann if number % 2 else None)
    with Client(Http(shop.url, auth=Bearer("bob"))) as client:
        assert [tool.name for tool in client.list_tools()] == ["whoami", "t0", "t2", "t4"]


def test_a_page_does_not_ask_about_the_later_ones():
    server, asked = Server("test", page_size=10), []
    for number in range(100):
        server.tool(lambda: None, name=f"t{number}", visible=lambda user: not asked.append(user))
    with Client(server) as client:
        assert len(client.list_tools()) == 100
    assert len(asked) < 200


def test_a_visible_that_fails_shows_nothing(shop, caplog):
    runs = offer(shop.server, "secret", visible=lambda user: user.claims["group"] == "staff")
    assert "secret" not in str(shop.ask("bob", "tools/list").answer()["error"])
    assert shop.use("bob", "secret").answer()["result"]["isError"] and runs == []
    assert "KeyError: 'group'" in caplog.text
    with pytest.raises(ConfigError, match="visible must be a plain function"):
        shop.server.tool(lambda: None, name="late", visible=by_name)


@pytest.mark.parametrize(("own", "spelt"), [("doc://a b", "doc://a%20b"), ("doc://a%20b", "doc://a b")])
def test_only_those_who_see_a_resource_hear_of_it(shop, holder, version, own, spelt):
    holder.resource(own, name="secret", visible=is_ann)(lambda: "")

    def subscribed(token):
        if version == STATELESS:
            (stream := shop.post(listen(spelt, "doc://open"), bearer(token))).next()
            return stream
        (session := shop.session(token)).subscribe(spelt)
        session.subscribe("doc://open")
        stream = session.get()
        assert stream.status == 200
        return stream

    ann, bob = subscribed("ann"), subscribed("bob")
    holder.updated(own)
    holder.updated("doc://open")
    assert [each.next()["params"]["uri"] for each in (ann, bob)] == [spelt, "doc://open"]


def test_what_varies_by_user_is_never_public(shop, served):
    def scope_of(method, server=shop, **params):
        return server.ask("ann+read", method, **params).answer()["result"]["cacheScope"]

    @shop.server.resource("my://name", cache_scope="public")
    def name(context: Context) -> str:
        return context.user.id

    offer(shop.server, "open")
    offer(shop.server, "vault", scopes="read")
    assert {scope_of(each) for each in LISTS} == {scope_of("resources/read", uri="open://fixed")} == {"public"}
    offer(shop.server, "secret", visible=is_ann)
    reads = {scope_of("resources/read", uri=each) for each in ("my://name", "vault://fixed", "secret://any/thing")}
    assert {scope_of(each) for each in LISTS} == reads == {"private"}
    assert shop.ask("bob", "tools/list").answer()["result"]["cacheScope"] == "private"
    filtered = served(auth=by_name, cache_scope="public", middleware=[lambda request, call_next: call_next(request)])
    assert scope_of("tools/list", filtered) == "private"


# What belongs to one user.


def test_another_users_session_looks_like_none(shop):
    ann, absent = shop.session("ann"), shop.session("bob")
    absent.delete()
    for attempt in (lambda each: each.call("whoami"), lambda each: each.get()):
        stolen, missing = attempt(ann.using("bob")), attempt(absent)
        assert (stolen.status, stolen.json()) == (missing.status, missing.json()) and stolen.status == 404
    assert ann.using("bob").delete() == 404
    assert ann.using("ann").ping() == 200


@pytest.mark.parametrize("replay", [False, True])
def test_a_question_is_answered_only_by_its_user_who_may_have_a_new_token(shop, replay):
    @shop.server.tool(replay=replay, scopes="write")
    async def where(context: Context) -> str:
        await context.roots(key="roots")
        return " ".join(sorted(context.user.scopes))

    def round(token, **params):
        return shop.ask(
            token, "tools/call", name="where", meta=META | {f"{PREFIX}clientCapabilities": {"roots": {}}}, **params
        )

    state = round("ann+write").answer()["result"]["requestState"]
    answers = {"inputResponses": {"roots": {"roots": []}}}
    forged = round("bob+write", requestState="made.up", **answers).answer()["error"]
    assert round("bob+write", requestState=state, **answers).answer()["error"] == forged
    assert round("ann", requestState=state, **answers).status == 403
    assert text_of(round("ann+write+new", requestState=state, **answers).answer()) == "new write"


def test_a_legacy_question_is_answered_only_by_its_user(shop):
    @shop.server.tool
    async def where(context: Context) -> str:
        return (await context.roots())[0].uri

    session = shop.session("ann")
    question = (stream := session.call("where")).next()
    for name, status in (("bob", 404), ("ann", 202)):
        answer = {"jsonrpc": "2.0", "id": question["id"], "result": {"roots": [{"uri": f"file:///{name}"}]}}
        assert session.using(name).post(answer).status == status
    assert text_of(stream.next()) == "file:///ann"


def test_a_task_is_its_users(shop):
    shop.server.tool(lambda: "done", name="job", task=True)
    meta = META | {f"{PREFIX}clientCapabilities": {"extensions": {f"{PREFIX}tasks": {}}}}
    task = shop.ask("ann", "tools/call", name="job", meta=meta).answer()["result"]["taskId"]

    def answer(token, method, task):
        return shop.post(request(method, meta=meta, taskId=task), bearer(token) | {"Mcp-Name": task}).answer()

    for method in ("tasks/get", "tasks/cancel"):
        assert answer("bob", method, task)["error"] == answer("ann", method, "0" + task)["error"]
    eventually(lambda: answer("ann", "tasks/get", task)["result"]["status"] == "completed")


# Expiry.


def test_a_stream_ends_with_its_token_and_a_call_does_not(shop, version):
    @shop.server.tool
    async def outlast(context: Context) -> str:
        context.progress(1)
        await asyncio.sleep(context.user.expires_at + 0.1 - time.time())
        return "finished"

    session, token = shop.session("ann"), f"ann@{(end := time.time() + 1.5)}"
    if version == STATELESS:
        stream, running = shop.post(listen(), bearer(token)), shop.post(call("outlast", progress=True), bearer(token))
    else:
        stream, running = session.using(token).get(), session.call("outlast")
    list(stream.messages())
    assert time.time() > end - 0.05
    assert text_of(running.answer()) == "finished"
    assert shop.who(token) == (401, "The token has expired")


def test_our_client_listens_on_with_a_new_token(served, version):
    shop, life = served(auth=by_name), 1.5
    offer(shop.server, "open")
    target = Http(shop.url, auth=Bearer(lambda: f"ann@{time.time() + life}", user="ann"))
    with Client(target, protocol_version=version) as client, client.listen(resources=["open://fixed"]) as events:
        life = 1000
        assert events.next(30).missed
        shop.server.updated("open://fixed")
        assert events.next(30).uri == "open://fixed"


# Pages.


def test_cors_is_for_the_listed_origins(served):
    page = "https://app.example"
    shop = served(auth=Verifier(by_name, issuer=ISSUER), origins=["https://App.example:443/"])
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,mcp-param-a"}
    preflight = shop.http("OPTIONS", None, asked | {"Origin": page}).response
    assert (preflight.status, preflight.headers["access-control-allow-headers"]) == (204, "authorization,mcp-param-a")
    answers = [
        shop.post(call("whoami"), {"Origin": page}),
        shop.post(call("whoami"), {"Origin": page} | bearer("ann")),
        shop.post(listen(), {"Origin": page} | bearer("ann")),
        shop.http("GET", None, {"Origin": page}, path=WELL_KNOWN),
    ]
    assert [each.status for each in answers] == [401, 200, 200, 200]
    for headers in [each.response.headers for each in answers]:
        assert (headers["access-control-allow-origin"], headers["vary"]) == (page, "Origin")
        assert "WWW-Authenticate" in headers["access-control-expose-headers"]
        assert "access-control-allow-credentials" not in headers
    for origin in (page + ".other.example", "http://app.example", "null"):
        refused = shop.http("OPTIONS", None, asked | {"Origin": origin}).response
        assert (refused.status, refused.headers["access-control-allow-origin"]) == (403, None)
