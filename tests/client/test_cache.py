"""ttlMs and cacheScope."""

import pytest

from mcpdial import Http
from tests.support import STATELESS
from tests.support.clock import ManualClock
from tests.support.scripted import notification, text, tool


def contents(ttl=60_000, scope="public", size=1):
    def answer(request):
        body = f"{request.id}".ljust(size)
        return {"contents": [{"uri": request.params["uri"], "text": body}], "ttlMs": ttl, "cacheScope": scope}

    return answer


def test_a_result_is_used_again_until_it_expires(connect, stateless, monkeypatch):
    stateless.on("resources/read", contents(ttl=700))
    client, clock = connect(stateless), ManualClock(monkeypatch)
    first = client.read_resource("x://a").text
    assert client.read_resource("x://a").text == first
    assert client.read_resource("x://b").text != first
    assert client.read_resource("x://a", meta={"language": "fr"}).text != first
    fresh = client.read_resource("x://a", fresh=True).text
    clock.advance(0.699)
    assert client.read_resource("x://a").text == fresh != first
    clock.advance(0.002)
    assert client.read_resource("x://a").text != fresh


def test_results_with_no_life_and_tool_calls_are_not_cached(connect, stateless):
    client = connect(stateless)
    for ttl in (0, -5, None):
        stateless.on("resources/read", contents(ttl))
        assert client.read_resource("x://a").text != client.read_resource("x://a").text
    stateless.on("tools/call", lambda request: text(str(request.id)) | {"ttlMs": 60_000})
    assert client.call_tool("echo").text != client.call_tool("echo").text


def test_the_result_of_the_probe_is_cached_too(connect, stateless):
    stateless.on("server/discover", lambda request: stateless.default(request) | {"ttlMs": 60_000})
    client = connect(stateless)
    client.discover().capabilities.tools = None
    assert client.discover().capabilities.tools
    assert stateless.methods == ["server/discover"]


def test_changing_a_value_changes_nothing_for_the_next_caller(connect, stateless):
    listed = tool("echo", outputSchema={"type": "string"})
    stateless.on("tools/list", {"tools": [listed], "ttlMs": 60_000})
    stateless.on("tools/call", {"structuredContent": "text"})
    client = connect(stateless)
    for _ in range(3):
        tools = client.list_tools()
        assert [each.to_dict() for each in tools] == [listed]
        tools[0].name = "changed"
        tools[0].output_schema["type"] = "integer"
        tools.clear()
        assert client.call_tool("echo").structured_content == "text"
    assert len(stateless.seen("tools/list")) == 1


@pytest.mark.parametrize(
    ("change", "outdated"),
    [
        (notification("notifications/tools/list_changed"), {"tools/list"}),
        (notification("notifications/prompts/list_changed"), {"prompts/list"}),
        (notification("notifications/resources/list_changed"), {"resources/list", "resources/templates/list"}),
        (notification("notifications/resources/updated", uri="x://a"), {"resources/read"}),
        (notification("notifications/resources/updated", uri="x://ab"), set()),
    ],
    ids=["tools", "prompts", "resources", "updated", "another updated"],
)
def test_a_change_drops_what_it_outdates(connect, stateless, change, outdated):
    methods = ["tools/list", "prompts/list", "resources/list", "resources/templates/list", "resources/read"]
    for method in methods:
        stateless.on(method, {"ttlMs": 60_000})
    stateless.on("x/change", lambda request: request.emit(change) or {})
    client = connect(stateless)
    for _ in range(2):
        client.list_tools(), client.list_prompts(), client.list_resources(), client.list_resource_templates()
        client.read_resource("x://a")
        client.request("x/change")
    assert {method for method in methods if len(stateless.seen(method)) == 2} == outdated


def test_a_result_that_a_change_overtook_is_not_cached(connect, stateless):
    change = notification("notifications/resources/updated", uri="x://a")
    stateless.once("resources/read", lambda request: request.emit(change) or contents()(request))
    stateless.on("resources/read", contents())
    client = connect(stateless)
    assert client.read_resource("x://a").text != client.read_resource("x://a").text


def test_the_cache_is_bounded_in_bytes(connect, stateless):
    stateless.on("resources/read", contents(size=4000))
    client = connect(stateless, cache_size=10_000)
    for name in "abacab":
        client.read_resource(f"x://{name}")
    assert [request.params["uri"][-1] for request in stateless.seen("resources/read")] == list("abcb")


def test_results_of_input_rounds_are_never_cached(connect, stateless):
    def answer(request):
        return (
            contents()(request)
            if "requestState" in request.params
            else {"resultType": "input_required", "requestState": "s", "ttlMs": 60_000}
        )

    stateless.on("resources/read", answer)
    client = connect(stateless)
    assert client.read_resource("x://a").text != client.read_resource("x://a").text


def test_a_stale_cursor_starts_the_list_again(connect, stateless):
    def first(cursor):
        return {"tools": [tool("a")], "nextCursor": cursor, "ttlMs": 60_000}

    last = {"tools": [tool("b")]}
    stateless.once("tools/list", first("old"), last, lambda request: request.error(-32602), first("new"), last)
    client = connect(stateless)
    assert client.list_tools() == client.list_tools()
    assert [each.params.get("cursor") for each in stateless.seen("tools/list")] == [None, "old", "old", None, "new"]


@pytest.mark.parametrize("scope", ["private", None])
def test_private_results_stay_with_their_credential(connect, scripted, scope):
    script = scripted("json", STATELESS)
    script.on("resources/read", contents(scope=scope))
    client = connect(Http(script.target, {"Authorization": "Bearer shared"}))
    reads = [client.read_resource("x://a", headers={"Authorization": f"Bearer {user}"}).text for user in "aba"]
    assert reads[0] == reads[2] != reads[1]
    assert client.read_resource("x://a").text not in reads
