"""A server that announces its changes is not listed again until it does, or may have."""

import pytest

from mcpdial import ServerError
from mcpdial.auth import Bearer
from mcpdial.hub import announcements
from tests.hub.test_hub import TOOLS_CHANGED, names, server_with, states, unannounced
from tests.support import LEGACY, STATELESS, eventually
from tests.support.scripted import notification, tool
from tests.users.test_views import view


def listings(script):
    return len(script.seen("tools/list"))


def settled(hub, script):
    """The number of listings, once another sends none. On a busy machine the stream may open after the first."""
    eventually(lambda: (before := listings(script), names(hub)) and listings(script) == before)
    return listings(script)


def stream_of(script):
    return script.seen("subscriptions/listen" if script.is_stateless else "GET")[-1]


def announce(script):
    if script.is_stateless:
        tag = {"io.modelcontextprotocol/subscriptionId": stream_of(script).id}
        stream_of(script).emit(notification(TOOLS_CHANGED, _meta=tag))
    else:
        script.push(notification(TOOLS_CHANGED))


def test_it_is_listed_again_only_after_a_change_or_on_request(open_hub, script):
    hub = open_hub({"s": script.target})
    count, script.tools = settled(hub, script), [tool("new")]
    assert ([names(hub) for _ in range(5)], listings(script)) == ([["s__echo"]] * 5, count)
    announce(script)
    eventually(lambda: names(hub) == ["s__new"])
    assert (names(hub), listings(script)) == (["s__new"], count + 1)
    script.tools = [tool("newer")]
    assert [each.name for each in hub.list_tools(fresh=True)] == ["s__newer"]


def test_one_that_declares_no_announcements_is_asked_each_time(open_hub, script):
    hub = open_hub({"s": unannounced(script).target})
    script.tools = [tool("new")]
    assert (names(hub), script.seen("subscriptions/listen")) == (["s__new"], [])


@pytest.mark.parametrize(
    ("version", "method", "answer"),
    [
        (LEGACY, "GET", lambda request: request.http(405)),
        (STATELESS, "subscriptions/listen", lambda request: request.error(-32601)),
        (STATELESS, "subscriptions/listen", lambda request: None),
    ],
    ids=["no stream", "refused", "silent"],
)
def test_so_is_one_whose_announcements_cannot_arrive(open_hub, scripted, version, method, answer):
    script = scripted("json", version)
    script.on(method, answer)
    hub = open_hub({"s": script.target})
    script.tools = [tool("new")]
    assert names(hub) == ["s__new"]


def test_a_process_that_dies_of_a_subscription_is_not_asked_for_another(open_hub, scripted):
    script = scripted("stdio")
    script.on("subscriptions/listen", lambda request: request.cut())
    hub = open_hub({"s": script.target})
    eventually(lambda: names(hub) == ["s__echo"])
    assert (hub.call_tool("s__echo").text, len(script.seen("subscriptions/listen"))) == ("ok", 1)


def test_a_change_while_the_stream_is_down_is_not_lost(open_hub, scripted, version):
    script = scripted("json", version)
    hub, method = open_hub({"s": script.target}), "GET" if version == LEGACY else "subscriptions/listen"
    settled(hub, script)
    script.on(method, lambda request: request.cut())
    stream_of(script).cut()
    script.wait_for(method, 2)
    for name in ("during", "still_down"):
        script.tools = [tool(name)]
        assert names(hub) == [f"s__{name}"]
    script.tools = [tool("unseen")]
    script.on(method, script.default)
    settled(hub, script)
    assert names(hub) == ["s__unseen"]


def test_a_new_process_is_listed_and_then_trusted(open_hub, scripted, version):
    script = scripted("stdio", version)
    hub = open_hub({"s": script.target})
    script.tools = [tool("new")]
    script.requests[0].cut()
    eventually(lambda: len(script.listener.pids) == 2 and states(hub) == {"s": "ready"})
    settled(hub, script)
    assert names(hub) == ["s__new"]


def test_a_change_during_a_listing_is_not_lost(open_hub, script):
    hub = open_hub({"s": script.target}, on_notification=(heard := []).append)
    settled(hub, script)

    def answer_with_the_old_list(request):
        old, script.tools = script.tools, [tool("new")]
        announce(script)
        eventually(lambda: TOOLS_CHANGED in [each.method for each in heard])
        return {"tools": old}

    script.once("tools/list", answer_with_the_old_list)
    hub.list_tools(fresh=True)
    assert names(hub) == ["s__new"]


def test_a_tool_that_was_just_called_may_have_made_a_change(open_hub, script, monkeypatch):
    monkeypatch.setattr(announcements, "ANNOUNCEMENT_LAG", 60)
    hub = open_hub({"s": script.target})
    count, script.tools = settled(hub, script), [tool("echo"), tool("enabled")]
    hub.call_tool("s__echo")
    assert (names(hub), names(hub), listings(script)) == (*[["s__echo", "s__enabled"]] * 2, count + 1)


def test_trust_ends_with_an_unknown_tool_and_with_time(open_hub, script, monkeypatch):
    hub = open_hub({"s": script.target})
    settled(hub, script)
    script.tools = [tool("new")]
    script.once("tools/call", lambda request: request.error(-32602, "Unknown tool: echo"))
    with pytest.raises(ServerError):
        hub.call_tool("s__echo")
    assert names(hub) == ["s__new"]
    script.tools = [tool("newer")]
    monkeypatch.setattr(announcements, "TRUSTED_FOR", 0)
    assert names(hub) == ["s__newer"]


def test_each_user_and_each_token_has_its_own_list(open_hub, scripted, version):
    script = scripted("json", version)
    script.on("tools/list", lambda request: {"tools": [tool(request.headers.get("Authorization", "none").split()[-1])]})
    hub = open_hub({"s": script.target})
    ann, bob = (view(hub, name, auth=Bearer(f"{name}-1")) for name in ("ann", "bob"))
    settled(ann, script)
    count = settled(bob, script)
    assert (names(ann), names(bob), listings(script)) == (["s__ann-1"], ["s__bob-1"], count)
    assert names(view(hub, "ann", auth=Bearer("ann-2"))) == ["s__ann-2"]


def test_users_past_the_limit_of_streams_are_listed_each_time(open_hub, scripted, monkeypatch):
    monkeypatch.setattr(announcements, "MAX_USER_STREAMS", 1)
    script = scripted("json")
    hub = open_hub({"s": script.target})
    settled(view(hub, "ann"), script)
    names(bob := view(hub, "bob"))
    script.tools = [tool("new")]
    assert (names(bob), len(script.seen("subscriptions/listen"))) == (["s__new"], 2)


def test_prompts_follow_their_own_announcements(open_hub, serve, version):
    server = server_with("a", versions=version)
    hub = open_hub({"s": serve(server)})
    assert hub.list_prompts() == []
    server.prompt(lambda: "hello", name="greet")
    eventually(lambda: [each.name for each in hub.list_prompts()] == ["s__greet"])
