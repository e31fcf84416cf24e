"""What a gateway offers of its upstreams, and what it adds."""

import gc
import json
import threading

import pytest

from mcpdial import ConfigError, RequestTimeoutError, ServerError, Stdio
from mcpdial.gateway import Gateway
from mcpdial.server import Context, Request, RpcError, Server
from tests.gateway.served import COUNTER, answering, behind_fixture, front_fixture, pool_fixture, shop  # noqa: F401
from tests.support import LEGACY, eventually
from tests.support.processes import is_alive
from tests.support.scripted import tool

READS = {"annotations": {"readOnlyHint": True}}


@pytest.fixture
def script(scripted):
    script = scripted("json", LEGACY)
    script.tools = [tool("read", description="Read a file", **READS), tool("write", description="Write a file")]
    script.on("files/erase", {"erased": True})
    return script


@pytest.mark.parametrize(
    ("entry", "options"),
    [
        ({}, {"allow": ["r*"]}),
        ({}, {"deny": ["write"]}),
        ({}, {"per_server": {"a": {"deny": ["write"]}}}),
        ({}, {"read_only": True}),
        ({"disabledTools": ["write"]}, {}),
        ({"includeTools": ["read"]}, {}),
    ],
)
@pytest.mark.parametrize("prefix", ["", "a__"])
def test_what_is_not_offered_is_never_sent(front, script, entry, options, prefix):
    others = {"b": Stdio("no-such-program")} if prefix else {}
    client = front({"a": {"url": script.target, "type": "http"} | entry} | others, **options).client()
    assert [each.name for each in client.list_tools()] == [f"{prefix}read"]
    for name in ("write", "WRITE", "really_unlisted"):
        with pytest.raises(ServerError, match="Unknown tool"):
            client.call_tool(prefix + name)
    with pytest.raises(ServerError, match="Method not found"):
        client.request("files/erase")
    assert client.call_tool(f"{prefix}read").text == "ok"
    assert (len(script.seen("tools/call")), script.seen("files/erase")) == (1, [])


@pytest.mark.parametrize("options", [{}, {"search": True}, {"lazy": True}])
def test_a_pattern_that_matches_no_tool_is_warned_of_once(front, script, caplog, tmp_path, options):
    patterns = {"allow": ["r*", "a__write", "b__*"], "deny": ["a__wr*", "wirte", "wirte"]}
    client = front({"a": script.target}, lists_folder=tmp_path, **patterns, **options).client()
    client.list_tools()
    eventually(lambda: "wirte" in caplog.text)
    client.list_tools(fresh=True)
    assert [text for text in caplog.messages if "pattern" in text] == [
        "The allow pattern 'b__*' matches no tool.",
        "The deny pattern 'wirte' matches no tool. Did you mean 'write'?",
    ]


def test_the_warning_of_a_pattern_names_a_server_that_has_not_listed(front, script, caplog):
    front({"a": script.target, "b": Stdio("no-such-program")}, deny=["erase"], patience=1).client().list_tools()
    eventually(lambda: "'erase' matches no tool. The tools of b are not known yet." in caplog.text)


@pytest.mark.parametrize(
    "more", [{"Name": "write"}, {"ARGUMENTS": {}}, {"argument\u017f": {}}, {"arguments": []}, {"arguments": ""}]
)
def test_what_an_upstream_could_read_otherwise_is_never_sent(front, script, more):
    client = front(script.target, deny=["write"]).client(LEGACY)
    with pytest.raises(ServerError) as raised:
        client.request("tools/call", {"name": "read"} | more)
    assert (raised.value.code, script.seen("tools/call")) == (-32602, [])


@pytest.mark.parametrize("auth", ["", {}, [], 0])
def test_an_empty_auth_does_not_open_it(auth):
    with pytest.raises(ConfigError, match="auth must be"):
        Gateway(COUNTER, auth=auth)


def test_it_is_not_included_without_its_upstreams():
    with pytest.raises(ConfigError, match="Let the gateway include"):
        Server("outer").include(Gateway(COUNTER, auth=False))


def test_with_no_policy_a_lone_server_gets_what_it_does_not_list(front, script):
    client = front(script.target).client(LEGACY)
    assert (client.call_tool("unlisted").text, client.request("files/erase")) == ("ok", {"erased": True})
    with pytest.raises(ServerError, match="Method not found"):
        client.request("tasks/list")


def test_read_only_goes_by_the_annotation_of_the_server_that_runs(front, script):
    client = front(script.target, read_only=True).client()
    assert client.call_tool("read").text == "ok"
    script.close()
    assert client.call_tool("read").is_error
    script.tools = [tool("read")]
    script.reopen()
    with pytest.raises(ServerError, match="Unknown tool"):
        eventually(lambda: not client.call_tool("read").is_error)
    assert len(script.seen("tools/call")) == 1


def test_search(front, script, version):
    served = front({"a": script.target, "b": shop()}, search=True, deny=["write"])
    client = served.client(version, on_elicitation=answering("ann"))
    assert len(client.list_tools()) == 4
    assert [each["name"] for each in json.loads(client.call_tool("search_tools", {"query": "file"}).text)] == [
        "a__read"
    ]
    assert client.call_tool("call_read_only_tool", {"name": "a__read"}).text == "ok"
    assert client.call_tool("call_tool", {"name": "b__ask"}).text == "ann"
    assert "not read-only" in client.call_tool("call_read_only_tool", {"name": "b__ask"}).text
    assert "no tool called" in client.call_tool("call_tool", {"name": "a__write"}).text
    assert "cannot be called directly" in client.call_tool("a__read").text
    assert len(script.seen("tools/call")) == 1


def test_search_among_the_read_only(front, script):
    client = front(script.target, search=True, read_only=True).client()
    (found,) = json.loads(client.call_tool("search_tools", {"query": "file"}).text)
    assert client.call_tool("call_tool", {"name": found["name"].replace("read", "write")}).is_error
    assert script.seen("tools/call") == []


def test_a_lazy_server_starts_for_its_first_call_however_long_that_takes(front, tmp_path, version):
    (starts := tmp_path / "starts").touch()
    slow = Stdio(COUNTER.command, *COUNTER.args, "0.4", env={"STARTS": str(starts)})
    first = front({"a": slow, "b": shop()}, lazy=True, stop_idle=0.1).client()
    assert "a__count" in [each.name for each in first.list_tools()]
    eventually(lambda: not any(is_alive(int(each)) for each in starts.read_text().split()))
    starts.write_text("")
    client = front({"a": slow, "b": shop()}, lazy=True, patience=0.2).client(version)
    with client.listen(tools=True):
        assert "a__count" in [each.name for each in client.list_tools()]
        assert (client.call_tool("b__whose").text, starts.read_text()) == ("shop", "")
        assert [client.call_tool("a__count").text for _ in range(2)] == ["1", "2"]


def test_middleware_sees_public_names_and_may_change_or_refuse(front, version):
    async def guard(request, call_next):
        if request.params.get("name") == "a__ask":
            raise RpcError(-32000, "Not that one")
        result = await call_next(request)
        for each in result.get("tools", ()):
            each["description"] = each.get("description", "") + "!"
        return result

    client = front({"a": (server := shop()), "b": shop()}, middleware=[guard]).client(version)
    assert [client.list_tools(fresh=True)[0].description for _ in range(2)] == ["Say which server this is.!"] * 2
    with pytest.raises(ServerError, match="Not that one"):
        client.call_tool("a__ask")
    assert server.events == []


def test_its_own_functions_stand_beside_the_upstreams_and_win(front, script, version):
    gateway: Gateway = (served := front(script.target)).gateway

    @gateway.tool(task=True)
    async def write(context: Context) -> str:
        return f"own {await context.elicit('Who?', into=str)}"

    gateway.resource("own://note")(lambda: "own note")
    gateway.prompt(lambda it="": "own prompt", name="own", complete={"it": lambda text: []})
    client = served.client(version, on_elicitation=answering("ann"))
    assert sorted(each.name for each in client.list_tools()) == ["read", "write"]
    assert client.task_result(client.start_task("write")).text == "own ann"
    assert client.read_resource("own://note").text == "own note"
    assert client.get_prompt("own").messages[0].content.text == "own prompt"
    for stray in ({"uri": "a://b"}, {"ref": {}}):
        assert "own prompt" in str(client.request("prompts/get", {"name": "own"} | stray))
    ref, argument = {"type": "ref/prompt", "name": "own", "uri": "a://b"}, {"name": "it", "value": ""}
    assert client.request("completion/complete", {"ref": ref, "argument": argument})["completion"]["values"] == []
    with client.listen(resources=["own://note"]) as events:
        gateway.updated("own://note")
        assert events.next(10).uri == "own://note"
    assert not {"tools/call", "resources/read", "resources/subscribe", "prompts/get"} & set(script.methods)


@pytest.mark.parametrize("others", [{}, {"b": shop()}])
def test_search_does_not_reach_a_tool_that_its_own_function_replaces(front, script, others):
    served = front({"a": script.target} | others, search=True)
    served.gateway.tool(lambda: "own", name="a__write" if others else "write")
    client = served.client()
    found = client.call_tool("search_tools", {"query": "file"}).text
    assert "a__read" in found and "a__write" not in found
    assert client.call_tool("call_tool", {"name": "a__read", "arguments": {}}).text == "ok"
    assert client.call_tool("call_tool", {"name": "a__write", "arguments": {}}).is_error
    assert len(script.seen("tools/call")) == 1


def test_a_call_that_was_given_up_is_not_kept(front, script):
    script.on("tools/call", lambda request: done.wait(60) and {})
    done, client = threading.Event(), front(script.target).client(on_elicitation=answering("ann"))
    try:
        with pytest.raises(RequestTimeoutError):
            client.call_tool("read", {"mark": "given up"}, max_time=2)
        script.wait_for("notifications/cancelled")

        def is_kept():
            gc.collect()
            requests = [each for each in gc.get_objects() if type(each) is Request]
            return any(each.params.get("arguments") == {"mark": "given up"} for each in requests)

        eventually(lambda: not is_kept())
    finally:
        done.set()
