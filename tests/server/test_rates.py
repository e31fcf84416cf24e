"""`rate_limit`, in one process and on Redis."""

import pytest

from mcpdial import Client, Http, ServerError
from mcpdial.auth import Bearer
from mcpdial.server import Limits, RpcError, Server, User, rates
from tests.support import eventually
from tests.support.clock import ManualClock
from tests.support.redis import redis_fixture  # noqa: F401

from .callers import call
from .logins import by_name, served_fixture  # noqa: F401


def statuses(token, *servers):
    return [each.use(token).status for each in servers]


def test_each_user_has_a_limit_whatever_their_token_or_era(served, monkeypatch):
    clock, shop = ManualClock(monkeypatch), served(auth=by_name, rate_limit="3/minute")
    session = shop.session("ann")
    assert statuses("ann+other", shop, shop) == [200, 200]
    clock.advance(20.5)
    for exchange in (shop.use("ann"), session.call("whoami")):
        assert (exchange.refusal(), exchange.response.headers["retry-after"]) == ((429, -31429), "40")
    assert statuses("bob", shop) == [200]
    clock.advance(40)
    assert statuses("ann", *[shop] * 4) == [200, 200, 200, 429]


def test_what_a_short_window_refuses_does_not_use_up_a_long_one(served, monkeypatch):
    clock, shop = ManualClock(monkeypatch), served(auth=by_name, rate_limit="2/day; 1/second")
    for expected in ([200, 429, 429], [200, 429, 429], [429, 429, 429]):
        assert statuses("ann", shop, shop, shop) == expected
        clock.advance(2)


def test_without_auth_it_counts_by_middlewares_user_or_the_address(served):
    async def identify(request, call_next):
        request.user = User(key) if (key := request.headers.get("key")) else None
        return await call_next(request)

    shop = served(rate_limit="1/minute", middleware=[identify])
    keys = ["ann", "bob", None, "ann", None]
    assert [shop.post(call("whoami"), {"Key": each}).status for each in keys] == [200, 200, 200, 429, 429]


def test_each_member_of_a_batch_counts(served):
    session = served(auth=by_name, rate_limit="3/minute").session("ann", "2025-03-26")
    answers = session.post([call("whoami", number, legacy=True) for number in range(5)]).answer()
    assert sum("result" in each for each in answers) == 2


def test_only_so_many_callers_are_remembered(served, monkeypatch):
    monkeypatch.setattr(rates, "MAX_CALLERS", 2)
    shop = served(auth=by_name, rate_limit="1/day")
    assert [shop.use(name).status for name in "abacda"] == [200, 200, 429, 200, 200, 200]


def test_our_client_waits_and_the_tool_runs_once(served, version):
    shop, runs = served(auth=by_name, rate_limit="3/second"), []
    shop.server.tool(lambda number: runs.append(number), name="count")
    with Client(Http(shop.url, auth=Bearer("ann")), protocol_version=version) as client:
        for number in range(3):
            client.call_tool("count", {"number": number}).raise_for_error()
    assert runs == [0, 1, 2]


@pytest.mark.parametrize("code", [-31429, -31503])
def test_a_tool_that_passes_on_a_busy_error_is_not_run_again(served, version, code):
    shop, runs = served(), []

    @shop.server.tool
    def pay():
        runs.append(1)
        raise RpcError(code, "The bank is busy.")

    with Client(shop.url, protocol_version=version) as client, pytest.raises(ServerError, match="The bank is busy"):
        client.call_tool("pay")
    assert runs == [1]


def test_with_no_http_it_is_an_error():
    server = Server("shop", rate_limit="1/minute", declares=["tools"])
    with Client(server) as client, pytest.raises(ServerError, match="The limit is 1 per 1 minute"):
        client.list_tools()


def test_replicas_count_together_and_alone_while_redis_is_down(redis, served):
    options = {"auth": by_name, "rate_limit": "2/minute", "limits": Limits(store_time=60)}
    first, second, other = (served(store=redis.url + each, **options) for each in ("", "", "?prefix=other"))

    def are(status):
        return all(each.http("GET", path="/health").json()["status"] == status for each in (first, second))

    assert statuses("ann", first, second, first, second, other) == [200, 200, 429, 429, 200]
    assert 30 < int(first.use("ann").response.headers["retry-after"]) <= 61
    counters = [each for each in redis.keys() if ":rate:1:" in each]  # noqa: SIM118
    assert len(counters) == 2 and all(0 < redis.client.ttl(each) <= 60 and "ann" not in each for each in counters)
    redis.kill()
    assert statuses("bob", first, first, first, second) == [200, 200, 429, 200]
    eventually(lambda: are("degraded"))
    redis.start()
    eventually(lambda: are("ok"))
    assert statuses("cat", first, second, first) == [200, 200, 429]


def test_a_silent_redis_is_asked_once_and_gives_no_fresh_allowance(redis, served, caplog):
    shop = served(auth=by_name, rate_limit="4/minute", store=redis.url, limits=Limits(store_time=6))
    assert statuses("ann", shop) == [200]
    redis.client.execute_command("CLIENT", "PAUSE", 60_000, "WRITE")  # pings are answered, so it never counts as down
    try:
        assert statuses("ann", shop, shop, shop, shop) == [200, 200, 200, 429]
    finally:
        redis.client.execute_command("CLIENT", "UNPAUSE")
    assert caplog.text.count("The store is slow") == 1 and "has failed" not in caplog.text
