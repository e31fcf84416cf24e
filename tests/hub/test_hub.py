import asyncio
import gc
import json
import signal
import sys
import threading

import pytest

from mcpdial import (
    AsyncClient,
    AsyncHub,
    AuthError,
    CapabilityError,
    Client,
    ConfigError,
    Hub,
    HubEvent,
    McpError,
    PendingInput,
    RequestTimeoutError,
    ServerSetup,
    Stdio,
    Transport,
    TransportError,
)
from mcpdial.client.features.subscriptions import Feed
from mcpdial.testing import Server
from mcpdial.testing.demo import demo
from tests.support import LEGACY, STATELESS, eventually
from tests.support.processes import exists
from tests.support.runtimes import BlockingProxy, Cancelled
from tests.support.scripted import tool

MISSING = Stdio("no-such-command-anywhere")
TOOLS_CHANGED = "notifications/tools/list_changed"


def server_with(*tools, **options):
    server = Server(**options)
    for name in tools:
        server.tool(_saying(name), name=name)
    return server


def _saying(text):
    async def say() -> str:
        return text

    return say


def names(hub):
    return [each.name for each in hub.list_tools()]


def states(hub):
    return {name: each.state for name, each in hub.status().items()}


def silent(script):
    for method in ("server/discover", "initialize"):
        script.on(method, lambda request: None)
    return script


def unannounced(script):
    """It does not announce its changes, so every listing asks it."""
    script.capabilities = {"tools": {}}
    return script


def engine_threads():
    return [each for each in threading.enumerate() if each.name == "mcpdial"]


def test_servers_of_both_eras_work_together(open_hub, serve):
    hub = open_hub({"new": serve(server_with("a")), "old": serve(server_with("a", "b", versions=LEGACY))})
    assert [(each.name, each.server, each.own_name) for each in hub.list_tools()] == [
        ("new__a", "new", "a"),
        ("old__a", "old", "a"),
        ("old__b", "old", "b"),
    ]
    assert hub.call_tool("old__b").text == "b"
    assert hub.status() == {"new": ("ready", None, STATELESS, 1), "old": ("ready", None, LEGACY, 2)}


def test_calls_are_routed_by_table_and_names_do_not_depend_on_other_servers(open_hub):
    given = {
        "a": server_with("b__c", "x.y", "x_y", "z" * 100),
        "a__b": server_with("c"),
        "Team Notes": server_with("é"),
    }
    hub = open_hub(given)
    tools = hub.list_tools()
    assert len({each.name for each in tools}) == 6
    assert [hub.call_tool(each.name).text for each in tools] == [each.own_name for each in tools]
    larger = open_hub({"Team_Notes": server_with("é"), "a_": server_with("_b")} | given)
    assert names(larger)[2:] == names(hub)


def test_servers_connect_side_by_side(open_hub, scripted):
    scripts, everyone = [scripted("json") for _ in range(4)], threading.Barrier(4)
    for script in scripts:
        script.once("server/discover", lambda request, script=script: (everyone.wait(10), script.default(request))[1])
    assert len(names(open_hub({f"s{n}": each.target for n, each in enumerate(scripts)}))) == 4


def test_bad_servers_cost_only_their_own_tools(open_hub, tmp_path, scripted):
    class Faulty(Transport):
        async def send(self, message):
            raise KeyError("oops")

    hub = open_hub({"good": server_with("a"), "missing": MISSING, "typo": "npx server", "faulty": Faulty()})
    assert states(hub) == {"good": "ready", "missing": "failed", "typo": "misconfigured", "faulty": "failed"}
    assert "was not found" in str(hub.status()["missing"].error)
    assert names(hub) == ["good__a"]
    with pytest.raises(TransportError, match=r"missing \(.*not found"):
        hub.call_tool("missing__a")
    with pytest.raises(ConfigError, match="not an http"):
        hub.call_tool("typo__a")
    for unknown in ("good__b", "a", "other__a"):
        with pytest.raises(ConfigError, match="no tool called"):
            hub.call_tool(unknown)


def test_from_config_starts_only_what_is_enabled(open_hub, scripted, tmp_path, home):
    on, off = scripted("json"), scripted("json")
    entries = {
        "on": {"url": on.target, "headers": {"X-Key": "${input:k}"}, "excludeTools": ["gone"]},
        "again": {"url": on.target, "headers": {"X-Key": "${input:k}"}, "includeTools": []},
        "off": {"url": off.target, "disabled": True, "headers": {"A": "${input:never}"}},
        "unset": {"url": off.target, "headers": {"A": "${NOT_SET_ANYWHERE}"}},
        "broken": {},
    }
    on.tools.append(tool("gone"))
    (path := tmp_path / "servers.json").write_text(json.dumps({"mcpServers": entries}))
    asked = []
    hub = open_hub(path, on_input=lambda each: asked.append(each.id) or "v", per_server={"on": {"deny": ["x"]}})
    assert list(states(hub).values()) == ["ready", "ready", "disabled", "misconfigured", "misconfigured"]
    assert "NOT_SET_ANYWHERE" in str(hub.status()["unset"].error)
    assert (names(hub), asked, off.requests, on.requests[0].headers["X-Key"]) == (["on__echo"], ["k"], [], "v")
    assert list(open_hub(path, only=["broken"]).real) == ["broken"]


def test_a_slow_starter_joins_later(open_hub, scripted):
    slow, go = scripted("json"), threading.Event()
    slow.once("server/discover", lambda request: go.wait(20) and slow.default(request))
    hub = open_hub({"slow": slow.target, "quick": server_with("a")}, patience=0.2, protocol_version=STATELESS)
    eventually(lambda: names(hub) == ["quick__a"])
    assert states(hub)["slow"] == "connecting"
    with pytest.raises(TransportError, match="still connecting"):
        hub.call_tool("slow__echo")
    with hub.listen(tools=True) as events:
        go.set()
        eventually(lambda: events.next(10) == HubEvent("slow", TOOLS_CHANGED))
    assert names(hub) == ["slow__echo", "quick__a"]


def test_a_server_that_stops_listing_keeps_its_tools_and_is_asked_once(open_hub, scripted):
    script = unannounced(scripted("json"))
    hub = open_hub({"s": script.target}, patience=0.2)
    eventually(lambda: states(hub) == {"s": "ready"})
    script.on("tools/list", lambda request: None)
    before = len(script.seen("tools/list"))
    assert [names(hub) for _ in range(3)] == [["s__echo"]] * 3
    script.wait_for("tools/list", before + 1)
    assert len(script.seen("tools/list")) == before + 1


def test_a_list_that_never_comes_holds_up_none_of_the_servers_others(open_hub, scripted):
    script = scripted("json")
    script.capabilities = {"tools": {}, "prompts": {}, "resources": {}}
    script.on("resources/list", lambda request: None)
    script.on("prompts/list", {"prompts": [{"name": "p"}]})
    hub = open_hub({"s": script.target}, patience=0.2, timeout=600)
    eventually(lambda: states(hub) == {"s": "ready"})
    assert hub.list_resources() == []
    script.tools = [tool("new")]
    eventually(lambda: names(hub) == ["s__new"] and hub.list_prompts())


def test_a_crashed_server_rejoins(open_hub, scripted, version):
    script = scripted("stdio", version)
    hub = open_hub({"s": script.target, "other": server_with("a")})
    script.once("tools/call", lambda request: request.cut())
    with hub.listen(tools=True) as events:
        with pytest.raises(TransportError) as caught:
            hub.call_tool("s__echo")
        assert (caught.value.exit_code, caught.value.may_have_run) == (3, True)
        assert hub.call_tool("other__a").text == "a"
        assert events.next(10).server == "s"
    eventually(lambda: len(script.listener.pids) == 2 and states(hub)["s"] == "ready")
    assert hub.call_tool("s__echo").text == "ok"
    assert len(script.seen("tools/call")) == 2


def test_an_http_server_that_is_down_for_a_while_rejoins(open_hub, scripted, version):
    script = scripted("json", version)
    hub = open_hub({"s": script.target, "other": server_with("a")})
    script.close()
    with pytest.raises(TransportError):
        hub.call_tool("s__echo")
    eventually(lambda: states(hub)["s"] == "failed")
    assert names(hub) == ["other__a"]
    script.reopen()
    eventually(lambda: states(hub)["s"] == "ready")
    assert names(hub) == ["s__echo", "other__a"]


def test_a_refused_login_is_tried_again_only_on_request(open_hub, scripted):
    script = scripted("json")
    script.once("server/discover", lambda request: request.http(401))
    script.once("initialize", lambda request: request.http(401))
    hub = open_hub({"s": script.target})
    assert not threading.Event().wait(0.4)
    assert (names(hub), type(hub.status()["s"].error), len(script.requests)) == ([], AuthError, 2)
    assert [each.name for each in hub.list_tools(fresh=True)] == ["s__echo"]


def test_a_login_that_lapses_is_refused_once(open_hub, scripted):
    script = unannounced(scripted("json"))
    hub = open_hub({"s": script.target})
    script.once("tools/list", lambda request: request.http(401))
    assert names(hub) == []
    assert not threading.Event().wait(0.4)
    assert (states(hub), len(script.seen("tools/list"))) == ({"s": "failed"}, 2)
    assert hub.call_tool("s__echo").text == "ok"
    eventually(lambda: names(hub) == ["s__echo"])


def test_options_are_shared_and_per_server(open_hub, scripted):
    hung = scripted("json")
    hung.on("tools/call", lambda request: None)
    given = {"a": server_with(), "b": ServerSetup(server_with(), {"protocol_version": "2025-06-18"}), "c": hung.target}
    hub = open_hub(given, protocol_version=LEGACY, per_server={"c": {"protocol_version": "auto", "max_time": 0.2}})
    assert [each.protocol_version for each in hub.status().values()] == [LEGACY, "2025-06-18", STATELESS]
    with pytest.raises(RequestTimeoutError):
        hub.call_tool("c__echo")


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({"deny": ["rm*"]}, ["a__read", "b__read", "b__a__x"]),
        ({"deny": "a__*"}, ["b__read"]),
        ({"allow": ["a__*"], "deny": ["a__rm"]}, ["a__read"]),
        ({"allow": ["rea?"]}, ["a__read", "b__read"]),
        ({"allow": []}, []),
        ({"per_server": {"a": {"deny": ["rm"]}, "b": {"allow": ["read"]}}}, ["a__read", "b__read"]),
    ],
)
def test_a_denied_tool_cannot_be_called(open_hub, runtime, options, left):
    a = server_with("read", "rm")
    hub = open_hub({"a": a, "b": server_with("read", "a__x")}, **options)
    assert names(hub) == left
    client = BlockingProxy(runtime, hub.real["a"])
    assert "rm" not in names(client)
    for attempt in (
        lambda: hub.call_tool("a__rm"),
        lambda: client.call_tool("rm"),
        lambda: client.call_tool(name="rm"),
        lambda: client.start_task("rm"),
        lambda: client.try_call_tool("rm", defer=["elicitation"]),
        lambda: client.request("tools/call", {"name": "rm"}),
        lambda: client.resume(
            PendingInput(method="tools/call", params={"name": "rm"}, defer=[], input_requests={}), {}
        ),
    ):
        with pytest.raises(ConfigError, match="not allowed"):
            attempt()
    assert "tools/call" not in [each.get("method") for each in a.received]


def test_patterns_may_come_from_an_iterator(open_hub):
    given = {"a": server_with("x", "y"), "b": ServerSetup(server_with("x", "y"), deny=iter("y"))}
    hub = open_hub(given, per_server={"a": {"deny": iter("y")}})
    assert names(hub) == ["a__x", "b__x"]


def test_a_servers_own_client(open_hub, runtime):
    hub = open_hub({"demo": demo, "missing": MISSING})
    assert isinstance(hub.real["demo"], AsyncClient if runtime.is_async else Client)
    with BlockingProxy(runtime, hub.real["demo"]) as client:
        assert (client.server_info.name, client.call_tool("echo", {"text": "x"}).text) == ("mcpdial-demo", "x")
    assert hub.call_tool("demo__count", {"text": "a b"}, into=dict) == {"words": 2, "characters": 3}
    with pytest.raises(TransportError, match="not found"):
        BlockingProxy(runtime, hub.real["missing"]).connect()
    with pytest.raises(ConfigError, match="It has: demo, missing"):
        hub.real["nope"]
    hub.close()
    for attempt in (client.list_tools, hub.list_tools, lambda: hub.call_tool("demo__echo")):
        with pytest.raises(TransportError, match="closed"):
            attempt()
    assert set(states(hub).values()) == {"closed"}


def test_handlers_run_in_the_caller(open_hub, runtime, version):
    here, seen = getattr(runtime, "current_task", threading.current_thread), []

    def on_elicitation(params):
        seen.append(here())
        return {"action": "accept", "content": {"name": "Ada"}}

    hub = open_hub({"demo": demo}, on_elicitation=on_elicitation, protocol_version=version).real

    async def in_a_task():
        return here(), await hub.call_tool("demo__greet")

    caller, result = runtime.run(in_a_task) if runtime.is_async else (here(), hub.call_tool("demo__greet"))
    assert (result.text, seen) == ("Hello, Ada!", [caller])


def test_resources_and_prompts(open_hub):
    hub = open_hub({"demo": demo, "bare": server_with("a")})
    assert [(each.server, each.uri) for each in hub.list_resources()] == [("demo", "demo://readme")]
    assert [each.server for each in hub.list_resource_templates()] == ["demo"]
    assert "demo server" in hub.read_resource("demo://readme").text
    assert hub.read_resource("demo://squares/4").text == "16"
    assert "x = 1" in hub.get_prompt("demo__review", {"code": "x = 1"}).messages[0].content.text
    assert [(each.name, each.own_name) for each in hub.list_prompts()] == [("demo__review", "review")]
    with pytest.raises(ConfigError, match="not listed"):
        hub.read_resource("demo://other")
    twins = open_hub({"a": demo, "b": demo})
    with pytest.raises(ConfigError, match="offered by 'a' and 'b'"):
        twins.read_resource("demo://readme")
    assert twins.read_resource("demo://squares/3", server="b").text == "9"


def test_a_server_without_tools_or_templates_is_healthy(open_hub, scripted):
    script = scripted("json")
    script.capabilities = {"resources": {}}
    script.on("resources/list", {"resources": [{"uri": "a://b", "name": "b"}]})
    hub = open_hub({"s": script.target})
    assert (names(hub), hub.list_resource_templates(), len(hub.list_resources())) == ([], [], 1)
    assert states(hub) == {"s": "ready"}


def test_events_say_which_server_changed(open_hub, version):
    a, b = server_with("x", versions=version), server_with("y", versions=version)
    hub = open_hub({"a": a, "b": b, "missing": MISSING})
    with hub.listen(tools=True, resources={"a": ["file:///n"]}) as events:
        assert events.agreed.resources == ["file:///n"]
        b.tool(_saying("z"), name="z")
        assert events.next(10) == HubEvent("b", TOOLS_CHANGED)
        assert hub.call_tool("b__z").text == "z"
        b.updated("file:///n")
        a.updated("file:///n")
        assert events.next(10) == HubEvent("a", "notifications/resources/updated", "file:///n")
        with pytest.raises(RequestTimeoutError):
            events.next(0.05)
        waiting = events.start("next")
        hub.close()
        assert waiting.result() is None


def test_a_caller_may_change_the_tools_that_it_was_given(open_hub, scripted):
    slow = unannounced(scripted("json"))
    hub = open_hub({"a": server_with("x", ttl_ms=60_000), "slow": slow.target}, patience=0.2)
    for each in eventually(lambda: len(tools := hub.list_tools()) == 2 and tools):
        each.input_schema.clear()
    slow.on("tools/list", lambda request: None)
    assert [each.input_schema["type"] for each in hub.list_tools()] == ["object"] * 2


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        ("mcp.json", {}, "from_config"),
        ({}, {"timeout": -1}, "positive"),
        ({}, {"patience": 0}, "positive"),
        ({}, {"deny": [1]}, "list of patterns"),
        ({}, {"per_server": {"a": {}}}, "no such server"),
    ],
)
def test_mistakes_in_the_program_raise_at_once(given, options, message):
    with pytest.raises(ConfigError, match=message):
        Hub(given, **options)


def test_a_hub_says_when_it_is_not_connected_and_can_connect_again(runtime, hub_type):
    hub = BlockingProxy(runtime, hub_type({"a": server_with("x")}))
    hub.close()
    with pytest.raises(TransportError, match="not connected"):
        hub.list_tools()
    for _ in range(2):
        with hub:
            hub.connect()
            assert names(hub) == ["a__x"]


@pytest.mark.skipif(sys.platform == "win32", reason="looks for processes with signal 0")
class TestNothingLeaks:
    @pytest.fixture
    def given(self, scripted):
        """A server that works and one that never answers. Afterwards, their processes must be gone."""
        good, hung, before = scripted("stdio"), silent(scripted("stdio")), engine_threads()

        def leftovers():
            pids = good.listener.pids + hung.listener.pids
            return [*filter(exists, pids), *set(engine_threads()) - set(before)]

        self.leftovers, self.has_started = leftovers, lambda: hung.requests and good.seen("tools/list")
        return {"good": good.target, "hung": hung.target, "missing": MISSING}

    def test_after_closing(self, given, runtime, hub_type):
        with BlockingProxy(runtime, hub_type(given, patience=0.05)):
            eventually(self.has_started)
            assert self.leftovers()
        assert self.leftovers() == []

    def test_after_a_failed_connect_while_the_hub_is_open(self, scripted, open_hub):
        hung = silent(scripted("stdio"))
        hub = open_hub({"hung": hung.target}, connect_timeout=0.3)
        assert isinstance(hub.status()["hung"].error, RequestTimeoutError)
        eventually(lambda: hung.listener.pids and not exists(hung.listener.pids[0]))

    def test_after_cancelling_connect(self, given, runtime, hub_type):
        hub = BlockingProxy(runtime, hub_type(given, patience=60))
        if runtime.is_async:
            job = hub.start("connect")
            eventually(self.has_started)
            job.cancel()
            with pytest.raises(Cancelled):
                job.result()
        else:
            main = threading.main_thread().ident
            runtime.start(lambda: eventually(self.has_started) and signal.pthread_kill(main, signal.SIGINT))
            with pytest.raises(KeyboardInterrupt):
                hub.connect()
        eventually(lambda: not self.leftovers())  # as for a client, a cancellation does not wait for the clean-up

    def test_after_closing_during_connect(self, given, runtime, hub_type):
        hub = BlockingProxy(runtime, hub_type(given, patience=60))
        job = hub.start("connect")
        eventually(self.has_started)
        hub.close()
        with pytest.raises(McpError, match="closed"):
            job.result()
        eventually(lambda: not self.leftovers())

    def test_after_dropping_the_hub(self, given):
        client = Hub(given, patience=0.05).connect()["good"]
        gc.collect()
        assert client.call_tool("echo").text == "ok"
        eventually(self.has_started)
        del client
        eventually(lambda: (gc.collect(), not self.leftovers())[1])

    def test_after_the_loop_ends(self, given):
        hub = AsyncHub(given, patience=0.05)

        async def main():
            await hub.connect()
            while not self.has_started():
                await asyncio.sleep(0.01)

        asyncio.run(main())
        assert self.leftovers() == []

    def test_after_on_input_raises(self, given, tmp_path):
        (path := tmp_path / "a.json").write_text('{"servers": {"s": {"command": "${input:c}"}}}')
        with pytest.raises(ZeroDivisionError):
            Hub.from_config(path, on_input=lambda asked: 1 / 0).connect()
        assert self.leftovers() == []


def test_a_busy_server_is_waited_for_briefly_unless_the_list_must_be_fresh(open_hub, scripted):
    script, go = unannounced(scripted("json")), threading.Event()
    hub = open_hub({"s": script.target}, patience=600, timeout=15)
    script.tools = [tool("new")]
    script.on("tools/list", lambda request: go.wait(20) and script.default(request))
    assert names(hub) == ["s__echo"]
    job = hub.start("list_tools", fresh=True)
    script.wait_for("tools/list", 3)
    assert not go.wait(1.2)
    go.set()
    assert [each.name for each in job.result()] == ["s__new"]


def test_events_resume_if_a_server_is_back_before_its_feed_has_closed(open_hub, scripted, monkeypatch):
    script, close = scripted("stdio"), Feed.close
    hub = open_hub({"s": script.target})
    script.once("subscriptions/listen", lambda request: request.cut())

    async def close_slowly(feed):
        while len(script.listener.pids) < 2 or states(hub.real) == {"s": "connecting"}:
            await asyncio.sleep(0.01)
        await close(feed)

    monkeypatch.setattr(Feed, "close", close_slowly)
    with hub.listen(tools=True):
        script.wait_for("subscriptions/listen", 4)  # the hub has one of its own with each process


def test_a_server_that_does_not_declare_its_tools_is_not_silently_empty(open_hub, stateless, caplog):
    stateless.capabilities = {}
    hub = open_hub({"s": stateless.target})
    assert (hub.list_tools(), caplog.text.count("does not declare the tools capability")) == ([], 1)
    with pytest.raises(CapabilityError, match="check_capabilities"):
        hub.call_tool("s__echo")
    assert not stateless.seen("tools/list")
    assert open_hub({"s": stateless.target}, check_capabilities=False).call_tool("s__echo").text == "ok"


def test_a_uri_finds_a_template_whose_fixed_part_is_escaped(open_hub, stateless):
    stateless.on("resources/templates/list", {"resourceTemplates": [{"name": "n", "uriTemplate": "x://é b/{id}"}]})
    stateless.on("resources/read", {"contents": [{"text": "found"}]})
    assert open_hub({"s": stateless.target}).read_resource("x://%C3%A9%20b/1").text == "found"
