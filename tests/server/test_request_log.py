"""The line for each request, what stays out of all logs, and the health endpoint."""

import asyncio
import json
import logging

import pytest

from mcpdial import Client
from mcpdial.server import Context, IntrospectionVerifier, JwtVerifier, Server, ToolFailure
from tests.support import STATELESS, eventually

from .callers import call, request
from .logins import bearer, by_name, issuer_fixture, served_fixture  # noqa: F401


@pytest.fixture
def lines(caplog):
    caplog.set_level(logging.INFO, "mcpdial.requests")

    def taken():
        records = [each for each in caplog.records if each.name == "mcpdial.requests"]
        assert all(json.loads(each.message) == each.mcp and each.message.isprintable() for each in records)
        assert all(each.mcp.get("ms", 0) >= 0 for each in records)
        caplog.clear()
        return [{name: value for name, value in each.mcp.items() if name != "ms"} for each in records]

    return taken


def test_each_request_has_one_line(served, lines):
    shop, started = served(auth=by_name), []

    @shop.server.tool
    async def work(how: str) -> None:
        started.append(how)
        if how == "fail":
            raise ToolFailure("It has private details.")
        await asyncio.sleep(1000 if how == "hang" else 0)

    shop.server.resource("doc://{name}", name="doc")(lambda name: name)
    common = {"version": STATELESS, "user": "ann", "address": "127.0.0.1"}
    called = common | {"method": "tools/call", "name": "work"}
    shop.use("ann", "work", how="private").answer()
    shop.use("ann", "work", how="fail").answer()
    shop.ask("ann", "resources/read", uri="doc://private").answer()
    shop.http("GET", path="/health").json()
    shop.use("ann@1").answer()
    assert lines() == [
        called | {"outcome": "ok"},
        called | {"outcome": "tool_error"},
        common | {"method": "resources/read", "outcome": "ok"},
        {
            "outcome": "refused",
            "code": -31401,
            "status": 401,
            "reason": "The token has expired",
            "address": "127.0.0.1",
        },
    ]
    exchange = shop.use("ann", "work", how="hang")
    eventually(lambda: "hang" in started)
    exchange.hang_up()
    assert [each["outcome"] for each in eventually(lines)] == ["cancelled"]


def test_a_callers_text_stays_on_its_line(served, lines):
    session = served(auth=by_name).session("ann")
    lines()
    session.call("a\n\x1b[2J\u2028" + "b" * 1000).answer()
    session.post(request("tools/call", meta={}, name={"private": 1})).answer()
    session.post(b"{private").answer()
    odd, nameless, broken = lines()
    assert (odd["outcome"], odd["code"], len(odd["name"])) == ("error", -32602, 200)
    assert broken["outcome"] == "refused" and "private" not in str([nameless, broken])


def test_arguments_are_logged_if_asked_for(lines, version):
    server = Server("shop", log_arguments=True)
    server.tool(lambda item: item, name="echo")
    with Client(server, protocol_version=version) as client:
        client.call_tool("echo", {"item": "fig"})
    expected = {"method": "tools/call", "name": "echo", "outcome": "ok", "version": version}
    assert expected | {"arguments": {"item": "fig"}} in lines()


@pytest.mark.parametrize("kind", ["function", "jwt", "introspection"])
def test_no_token_is_in_a_log_or_an_answer(kind, issuer, served, caplog):
    caplog.set_level(logging.DEBUG)

    async def check(token):
        if "bad" in token:
            raise ValueError(f"What is {token!r}?")
        return await by_name("ann")

    async def middleware(request, call_next):
        logging.getLogger("shop").info("%r from %r", request, request.user)
        if request.method == "tools/list":
            raise ValueError(request.headers)
        return await call_next(request)

    verifiers = {
        "jwt": JwtVerifier(issuer.url),
        "introspection": IntrospectionVerifier(issuer.url, "shop", "its-secret"),
    }
    shop = served(auth=verifiers.get(kind, check), middleware=[middleware], log_arguments=True)

    @shop.server.tool
    async def crash(context: Context) -> None:
        raise ExceptionGroup("upstream", [OSError(context.headers["authorization"])])

    good = issuer.token(shop.url) if kind == "jwt" else "the-good-token"
    bad = issuer.token(shop.url, "unknown") if kind == "jwt" else "the-bad-token"
    issuer.opaque[good] = issuer.claims(shop.url, active=True, token=good)
    exchanges = [shop.use(good, "crash"), shop.ask(good, "tools/list"), shop.session(good).call("crash")]
    issuer.routes["/introspect"] = lambda asked: (500, {"error": asked.fields["token"]})
    exchanges += [shop.use(bad), shop.use(f"{bad} {bad}"), shop.post(call("crash"), {"Authorization": bad})]
    said = str([(each.answer(), each.response.headers.items()) for each in exchanges])
    assert caplog.text.count("failed (reference") == 3 and "***" in caplog.text
    assert not [each for each in (good, bad, "its-secret") if each in said + caplog.text]


def test_health_needs_no_token_or_name_and_tells_of_the_end(served):
    shop = served(auth=by_name, rate_limit="1/day")
    for path in ("/health", "/mcp/health/"):
        exchange = shop.http("GET", None, {"Host": "a-pods-name"}, path=path)
        assert (exchange.status, exchange.json()) == (200, {"status": "ok", "store": "up"})
    assert shop.http("HEAD", path="/health").status == 200
    assert shop.post(call("whoami"), bearer("ann"), path="/health").status == 404
    (engine,) = shop.server._host.engines
    asyncio.run_coroutine_threadsafe(engine.finish_calls(), engine.loop).result(30)
    exchange = shop.http("GET", path="/health")
    assert (exchange.status, exchange.json()["status"]) == (503, "stopping")
