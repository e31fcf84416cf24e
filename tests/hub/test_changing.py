"""Servers that are added, removed and restarted while the others run."""

import asyncio
import gc
import sys
import threading
from pathlib import Path

import pytest

from mcpdial import AsyncHub, ConfigError, Hub, HubEvent, TransportError
from mcpdial.auth import Bearer
from mcpdial.hub.upstream import Upstream
from mcpdial.server.local import InProcess
from tests.hub.test_hub import MISSING, TOOLS_CHANGED, names, server_with, states
from tests.support import LEGACY, eventually
from tests.support.clock import ManualClock
from tests.support.loop_steps import step_loop, step_loop_and_cancel_all
from tests.support.processes import exists
from tests.support.runtimes import BlockingProxy, Cancelled
from tests.support.scripted import text, tool
from tests.users.test_views import view

has_pids = pytest.mark.skipif(sys.platform == "win32", reason="looks for processes with signal 0")


def running(script):
    return list(filter(exists, script.listener.pids))


def wait_for_event(events, expected):
    eventually(lambda: events.next(10) == expected)


def hold_a_call(hub, script):
    """A call to s__echo that is under way, and the event that lets it finish."""
    go = threading.Event()
    script.once("tools/call", lambda request: go.wait(20) and text("finished"))
    job = hub.start("call_tool", "s__echo")
    script.wait_for("tools/call")
    return job, go


def test_a_server_is_added_and_removed_for_the_hub_its_views_and_its_listeners(open_hub, script):
    hub = open_hub({"other": server_with("a")})
    ann = view(hub, "ann")
    with ann.listen(tools=True) as events:
        assert hub.add("s", script.target) == ("ready", None, script.version, 1)
        wait_for_event(events, HubEvent("s", TOOLS_CHANGED))
        assert names(hub) == names(ann) == ["other__a", "s__echo"]
        assert (ann.call_tool("s__echo").text, list(ann.real)) == ("ok", ["other", "s"])
    with ann.listen(tools=True) as events:
        hub.remove("s")
        wait_for_event(events, HubEvent("s", TOOLS_CHANGED))
    assert names(hub) == names(ann) == ["other__a"]
    assert states(ann) == {"other": "ready"}
    with pytest.raises(ConfigError, match="no tool called"):
        ann.call_tool("s__echo")


def test_a_listener_follows_a_server_that_came_later_through_a_restart(open_hub, version):
    hub, server = open_hub({}), server_with("a", versions=version)
    with hub.listen(prompts=True, tools=True) as events:
        hub.add("s", server)
        wait_for_event(events, HubEvent("s", "mcpdial/missed", missed=True))
        hub.restart("s")
        wait_for_event(events, HubEvent("s", "mcpdial/missed", missed=True))
        server.tool(lambda: "b", name="b")
        assert events.next(10) == HubEvent("s", TOOLS_CHANGED)


@has_pids
def test_removing_lets_calls_finish_and_leaves_no_users_process(open_hub, scripted, version):
    script = scripted("stdio", version)
    hub = open_hub({"s": script.target, "other": server_with("a")}, per_user=True, patience=30)
    ann = view(hub, "ann")
    job, go = hold_a_call(ann, script)
    assert len(running(script)) == 2
    removal = hub.start("remove", "s")
    eventually(lambda: list(hub.real) == ["other"])
    assert (hub.call_tool("other__a").text, removal.done()) == ("a", False)
    go.set()
    assert (job.result().text, removal.result(), running(script)) == ("finished", None, [])


def test_a_call_that_outlasts_the_grace_fails_and_is_not_repeated(open_hub, script):
    hub = open_hub({"s": script.target})
    job, go = hold_a_call(hub, script)
    assert hub.restart("s", grace=0).state == "ready"
    with pytest.raises(TransportError, match="restarted") as caught:
        job.result()
    go.set()
    assert (caught.value.may_have_run, len(script.seen("tools/call"))) == (True, 1)


@has_pids
def test_a_restart_starts_the_new_process_after_the_old_and_new_calls_wait_for_it(open_hub, scripted, version):
    script, alive = scripted("stdio", version), []
    hub = open_hub({"s": script.target}, patience=30)
    client = BlockingProxy(hub.runtime, hub.real["s"].for_user("ann"))
    script.on("tools/list", lambda request: alive.append(len(running(script))) or {"tools": [tool("echo"), tool("b")]})
    job, go = hold_a_call(hub, script)
    restart = hub.start("restart", "s")
    eventually(lambda: states(hub) == {"s": "connecting"})
    later = view(hub, "bob").start("call_tool", "s__b")
    assert (go.wait(0.3), len(script.listener.pids)) == (False, 1)
    go.set()
    assert (job.result().text, later.result().text, restart.result().tools) == ("finished", "ok", 2)
    assert (client.call_tool("b").text, set(alive), len(script.listener.pids)) == ("ok", {1}, 2)


def test_the_wait_for_the_old_process_is_not_the_new_ones_time_to_connect(open_hub, scripted, monkeypatch):
    script = scripted("stdio")
    clock = ManualClock(monkeypatch)
    hub = open_hub({"s": script.target}, connect_timeout=0.1, timeout=600, patience=600)
    job, go = hold_a_call(hub, script)
    restart = hub.start("restart", "s")
    eventually(lambda: states(hub) == {"s": "connecting"})
    later = hub.start("call_tool", "s__echo")
    go.wait(0.1)
    clock.advance(1)
    go.wait(0.3)
    assert states(hub) == {"s": "connecting"}
    go.set()
    assert (job.result().text, later.result().text, restart.result().state) == ("finished", "ok", "ready")


@has_pids
@pytest.mark.parametrize("change", ["remove", "restart"])
def test_closing_does_not_wait_for_the_grace_of_a_server_that_is_leaving(open_hub, scripted, change):
    script = scripted("stdio")
    hub = open_hub({"s": script.target})
    job, go = hold_a_call(hub, script)
    leaving = hub.start(change, "s", grace=600)
    eventually(lambda: states(hub) != {"s": "ready"})
    hub.close()
    assert (running(script), len(script.listener.pids)) == ([], 1)
    eventually(lambda: job.done() and leaving.done())
    go.set()


@has_pids
def test_a_cancelled_restart_is_carried_through(open_hub, scripted, runtime):
    if not runtime.is_async:
        pytest.skip("only a task can be cancelled")
    script = scripted("stdio")
    hub = open_hub({"s": script.target}, patience=30)
    _, go = hold_a_call(hub, script)
    restart = hub.start("restart", "s")
    eventually(lambda: states(hub) == {"s": "connecting"})
    restart.cancel()
    with pytest.raises(Cancelled):
        restart.result()
    go.set()
    eventually(lambda: states(hub) == {"s": "ready"})
    assert running(script) == script.listener.pids[1:]


def test_a_restart_reads_the_entry_again_or_takes_another(open_hub, scripted, monkeypatch):
    first, second = scripted("json"), scripted("json", LEGACY)
    monkeypatch.delenv("SERVER_URL", raising=False)
    hub = open_hub({"s": {"url": "${SERVER_URL}"}}, per_server={"s": {"deny": ["rm"]}})
    assert states(hub) == {"s": "misconfigured"}
    monkeypatch.setenv("SERVER_URL", first.target)
    assert hub.restart("s").state == "ready"
    second.tools = [tool("rm"), tool("ls"), tool("cp")]
    assert (hub.restart("s", second.target).protocol_version, names(hub)) == (LEGACY, ["s__ls", "s__cp"])
    hub.remove("s")
    hub.add("s", second.target, deny=["cp"])
    hub.close()
    with hub:
        assert names(hub) == ["s__ls"]


def test_credentials_for_the_only_url_do_not_go_to_one_that_is_added(open_hub, scripted, version):
    crm, later = scripted("json", version), scripted("json", version)
    hub = open_hub({"crm": crm.target})
    ann = view(hub, "ann", auth=Bearer("token-of-ann"))
    bob = view(hub, "bob", headers={"X-Api-Key": "key-of-bob", "X-Tenant": "acme"})
    hub.add("later", later.target)
    for user in (ann, bob):
        assert [user.call_tool(name).text for name in names(user)] == ["ok", "ok"]
    sent = [str(each.headers) for each in crm.seen("tools/call")]
    assert ("token-of-ann" in sent[0], "key-of-bob" in sent[1]) == (True, True)
    assert not any("-of-" in str(each.headers) for each in later.requests)
    assert later.seen("tools/call")[1].headers["X-Tenant"] == "acme"


def test_views_may_still_name_a_server_that_was_removed(open_hub, scripted):
    hub, options = open_hub({"crm": scripted("json").target, "a": server_with("x")}), {"crm": {"auth": Bearer("t")}}
    hub.remove("crm")
    ann = view(hub, "ann", per_server=options)
    assert names(ann) == ["a__x"]
    hub.add("crm", server_with("y"))  # which cannot take a token
    assert (names(ann), states(ann)["crm"]) == (["a__x"], "misconfigured")


def test_mistakes_raise_and_a_bad_server_only_shows_in_its_status(open_hub):
    hub = open_hub({"a": server_with("x")})
    for attempt, message in [
        (lambda: hub.add("a", MISSING), "already has"),
        (lambda: hub.add(1, MISSING), "must be text"),
        (lambda: hub.add("b", MISSING, timeout=0), "positive"),
        (lambda: hub.add("b", {"url": "http://127.0.0.1/", "auth": Bearer("t")}), "holds a Bearer"),
        (lambda: hub.remove("b"), "It has: a"),
        (lambda: hub.restart("a", grace=-1), "positive"),
        (lambda: view(hub, "ann").remove("a"), "not on a view"),
        (lambda: view(hub, "ann").add("b", MISSING), "not on a view"),
    ]:
        with pytest.raises(ConfigError, match=message):
            attempt()
    assert [hub.add(name, each).state for name, each in (("b", MISSING), ("c", {}))] == ["failed", "misconfigured"]
    assert names(hub) == ["a__x"]


def test_only_one_of_several_callers_adds_a_name(open_hub, scripted):
    script, hub = scripted("stdio"), open_hub({})
    jobs = [hub.start("add", "s", script.target) for _ in range(4)]
    assert [type(job.future.exception(60)) for job in jobs].count(ConfigError) == 3
    assert len(script.listener.pids) == 1


def test_entries_may_be_plain_dicts(open_hub, scripted, monkeypatch):
    local, remote = scripted("stdio"), scripted("json")
    local.tools.append(tool("rm"))
    monkeypatch.setenv("API_TOKEN", "the-token")
    entries = {
        "local": {"command": Path(local.target.command), "args": local.target.args, "excludeTools": ["rm"]},
        "remote": {"transport": "streamable_http", "url": remote.target, "headers": {"X-Key": "${API_TOKEN}"}},
        "off": {"command": "x", "disabled": True},
        "broken": {"comand": "x"},
    }
    for given in (entries, {"mcpServers": entries}):
        hub = open_hub(given)
        assert (names(hub), states(hub)["off"]) == (["local__echo", "remote__echo"], "disabled")
        assert str(hub.status()["broken"].error) == "The server 'broken' cannot be used: it lacks a command or a url."
    assert remote.requests[0].headers["X-Key"] == "the-token"


def test_on_input_answers_in_the_caller_of_add(scripted):
    script, asked = scripted("json"), []
    with Hub({}, on_input=lambda each: asked.append(threading.current_thread()) or "v") as hub:
        for name in "ab":
            hub.add(name, {"url": script.target, "headers": {"X-Key": "${input:k}"}})
    assert (asked, script.requests[0].headers["X-Key"]) == ([threading.current_thread()], "v")


def test_removed_servers_are_not_kept(scripted):
    def count():
        gc.collect()
        return sum(isinstance(each, Upstream) and each.name == "churn" for each in gc.get_objects())

    with Hub({}) as hub, hub.listen(tools=True):
        ann = hub.for_user("ann")
        for _ in range(5):
            hub.add("churn", server_with("x"))
            ann.call_tool("churn__x")
            hub.restart("churn")
            hub.remove("churn")
        eventually(lambda: count() == 0)


@pytest.mark.parametrize("end", [step_loop, step_loop_and_cancel_all])
@pytest.mark.parametrize("change", ["add", "remove", "restart"])
def test_the_end_of_the_loop_at_any_step_of_a_change_leaves_nothing_open(change, end):
    class Counted(InProcess):
        async def open(self, receive):
            await super().open(receive)
            opened.add(self)

        async def aclose(self):
            opened.discard(self)
            await super().aclose()

    async def main(count):
        hub = await AsyncHub({"s": Counted(host)}).connect()
        arguments = {
            "add": ("t", Counted(host)),
            "remove": ("s",),
            "restart": ("s", Counted(host)),
        }[change]
        await hub.listen(tools=True).__aenter__()
        task = asyncio.create_task(getattr(hub, change)(*arguments))
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        await end(count)
        return hub, task

    opened, host = set(), server_with("a")._host.running
    for count in range(25):
        asyncio.run(main(count))
        assert opened == set()


def test_per_server_may_be_none(open_hub):
    assert open_hub({}, per_server=None).list_tools() == []
