"""Several upstreams: their names and URIs, their failures, and their pages."""

import threading

import pytest

from mcpdial import ServerError, Stdio
from tests.gateway.served import behind_fixture, front_fixture, pool_fixture, shop  # noqa: F401
from tests.support import LEGACY, STATELESS, eventually
from tests.support.scripted import text, tool


def app_server(name, *others):
    server = shop(name)
    server.resource("ui://app")(lambda: f"{name} app")
    server.tool(lambda: name, name="show", _meta={"ui": {"resourceUri": "ui://app"}})
    for each in others:
        server.tool(lambda: name, name=each, _meta={"ui": {"visibility": ["model" if each == "secret" else "app"]}})
    return server


def with_resource(script, name):
    script.on("resources/list", {"resources": [{"uri": "note://top", "name": "top"}]})
    script.on("resources/read", lambda request: {"contents": [{"uri": request.params["uri"], "text": name}]})
    script.on("tools/call", {"content": [{"type": "resource_link", "uri": "note://top", "name": "top"}]})
    return script


def test_the_same_names_and_uris_stay_reachable(front, version):
    client = front({"a": app_server("a"), "b": app_server("b")}, page_size=3).client(version)
    assert client.instructions == "## a\n\nAsk a.\n\n## b\n\nAsk b."
    tools = {each.name: each for each in client.list_tools()}
    assert len(tools) == 2 * 13
    for name in "ab":
        assert client.call_tool(f"{name}__whose").text == name
        assert client.get_prompt(f"{name}__greet", {"who": "x"}).messages[0].content.text == f"{name} greets x"
        assert client.read_resource(f"{name}://items/pen").text == f"{name} pen"
        assert client.read_resource(tools[f"{name}__show"].meta["ui"]["resourceUri"]).text == f"{name} app"
    tops = [each.uri for each in client.list_resources() if each.name == "top"]
    assert [(each := client.read_resource(uri).contents[0]).uri + " " + each.text for uri in tops] == [
        "note://a__/top a top",
        "note://b__/top b top",
    ]
    with pytest.raises(ServerError, match="note://a__/top or note://b__/top"):
        client.read_resource("note://top")


def test_embedded_contents_do_not_take_the_uri_of_another_servers_resource(front, scripted):
    a, b = scripted("json"), with_resource(scripted("json"), "b")
    parts = [{"uri": uri, "text": "a"} for uri in ("note://all", "note://top", "file:///unlisted")]
    blocks = [{"type": "resource", "resource": each} for each in parts]
    a.capabilities |= {"resources": {}, "prompts": {}}
    b.capabilities["resources"] = {}
    a.on("resources/list", {"resources": [{"uri": "note://all", "name": "all"}]})
    a.on("resources/read", {"contents": parts})
    a.on("tools/call", {"content": blocks})
    a.on("prompts/list", {"prompts": [{"name": "all"}]})
    a.on("prompts/get", {"messages": [{"role": "user", "content": each} for each in blocks]})
    client = front({"a": a.target, "b": b.target}).client()
    public = ["note://all", "note://a__/top", "file:///unlisted"]
    assert [each.resource.uri for each in client.call_tool("a__echo").content] == public
    assert [each.content.resource.uri for each in client.get_prompt("a__all").messages] == public
    assert [each.uri for each in client.read_resource("note://all").contents] == public
    assert client.read_resource("note://top").text == "b"


def test_a_uri_does_not_pass_to_another_while_its_server_is_down(front, scripted, behind):
    a, b = (with_resource(scripted("json", behind), name) for name in "ab")
    client = front({"a": a.target, "b": b.target}).client()
    assert client.call_tool("a__echo").content[0].uri == "note://a__/top"
    a.close()
    assert "'a' is unavailable" in client.call_tool("a__echo").text
    assert [each.uri for each in client.list_resources()] == ["note://b__/top"]
    with pytest.raises(ServerError, match="'a' is unavailable"):
        client.read_resource("note://a__/top")
    with pytest.raises(ServerError, match="More than one"):
        client.read_resource("note://top")
    assert client.read_resource("note://b__/top").text == "b"


def test_nor_when_it_dies_of_being_listed(front, scripted):
    a, b = (with_resource(scripted("json"), name) for name in "ab")
    a.capabilities["resources"] = {}
    client = front({"a": a.target, "b": b.target}).client()
    assert len(client.list_resources()) == 2
    a.on("resources/list", lambda request: request.http(500))
    assert [each.uri for each in client.list_resources()] == ["note://b__/top"]


def test_a_dead_or_slow_one_leaves_the_rest(front, scripted, version):
    (slow := scripted("json")).on("server/discover", lambda _: None)
    upstreams = {"dead": Stdio("no-such-program"), "slow": slow.target, "well": shop()}
    client = front(upstreams, patience=0.5).client(version)
    eventually(lambda: {each.name.partition("__")[0] for each in client.list_tools(fresh=True)} == {"well"})
    for name in ("dead", "slow"):
        assert client.call_tool(f"{name}__echo").text.startswith(
            f"The server '{name}' is unavailable. Nothing was run."
        )
    assert "no-such-program" in client.call_tool("dead__echo").text
    for name in ("well__none", "none__echo", "echo"):
        with pytest.raises(ServerError, match="Unknown tool"):
            client.call_tool(name)


def test_one_that_comes_back_is_announced(front, scripted, behind, version):
    script = scripted("json", behind)
    script.close()
    client = front({"late": script.target, "well": shop()}).client(version)
    with client.listen(tools=True) as events:
        script.reopen()
        while "late__echo" not in [each.name for each in client.list_tools()]:
            assert events.next(20)


def test_a_list_that_comes_too_late_is_announced(front, scripted, behind):
    script, go = scripted("json", behind), threading.Event()
    script.capabilities["prompts"] = {}
    script.on("prompts/list", lambda _: go.wait(30) and {"prompts": [{"name": "late"}]})
    client = front({"slow": script.target}, patience=0.5).client()
    eventually(lambda: client.list_tools(fresh=True))
    with client.listen(prompts=True) as events:
        assert client.list_prompts() == []
        go.set()
        assert events.next(10)
        eventually(lambda: [each.name for each in client.list_prompts()] == ["late"])


def test_a_refused_handshake_is_not_taken_for_the_calls_own_error(front, legacy):
    legacy.on("initialize", lambda request: request.error(-32602, "Unknown parameter"))
    assert "is unavailable. Nothing was run" in front({"a": legacy.target, "b": shop()}).client().call_tool("a__x").text


def test_many_calls_and_callers_share_one_connection(front, script, pool):
    served = front({"a": script.target, "b": shop()})
    for caller in (STATELESS, LEGACY):
        client = served.client(caller)
        assert set(pool.map(lambda _, client=client: client.call_tool("a__echo").text, range(20))) == {"ok"}
    assert len(script.seen("initialize")) == (not script.is_stateless)
    assert len(script.seen("server/discover")) <= 2 and len(script.seen("tools/list")) <= 2


def test_a_change_between_pages_repeats_and_hides_nothing(front, scripted):
    script = scripted("json")
    script.capabilities["tools"], script.tools = {}, [tool(name) for name in "abcde"]
    client = front(script.target, page_size=2).client()
    first = client.request("tools/list")
    del script.tools[0]
    assert len(client.list_tools()) == 4
    assert [each["name"] for each in client.request("tools/list", {"cursor": first["nextCursor"]})["tools"]] == [
        "c",
        "d",
    ]
    with pytest.raises(ServerError, match="Invalid cursor"):
        client.request("tools/list", {"cursor": "made up"})


def test_an_app_calls_its_servers_tools_by_their_own_names(front, version):
    seen, plain = [], shop("c")
    plain.tool(lambda: "c", name="other")

    async def note(request, call_next):
        seen.append(request.params.get("name"))
        return await call_next(request)

    upstreams = {"a": app_server("a", "refresh", "secret", "denied"), "b": app_server("b"), "c": plain}
    client = front(upstreams, deny=["denied"], middleware=[note]).client(version)
    assert client.call_tool("refresh").text == "a"
    assert "a__refresh" in seen
    with pytest.raises(ServerError, match="a__show or b__show"):
        client.call_tool("show")
    for name in ("secret", "denied", "other"):
        with pytest.raises(ServerError, match="Unknown tool"):
            client.call_tool(name)


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("tools/call", {"name": 5}),
        ("tools/call", {"name": "a__echo", "arguments": [1]}),
        ("prompts/get", {}),
        ("resources/read", {"uri": None}),
        ("completion/complete", {"ref": "x"}),
        ("completion/complete", {"ref": {"uri": "none://x"}}),
    ],
)
def test_a_malformed_request_is_refused(front, scripted, method, params):
    (script := scripted("json")).on("tools/call", text("ran"))
    with pytest.raises(ServerError) as raised:
        front({"a": script.target, "b": shop()}).client(LEGACY).request(method, params)
    assert (raised.value.code, script.seen(method)) == (-32602, [])
