"""Lazy servers: listed from a file, started by a call, and stopped when idle."""

import json
import os
import shutil
import sys
import threading
import time
from functools import partial
from pathlib import Path

import pytest

from mcpdial import ConfigError, Http, Hub, HubEvent, Stdio, TransportError
from mcpdial.auth import Bearer
from mcpdial.hub import store, upstream
from tests.hub.test_announcements import announce
from tests.hub.test_changing import has_pids, hold_a_call, running, wait_for_event
from tests.hub.test_hub import MISSING, TOOLS_CHANGED, names, server_with, states
from tests.support import STATELESS, eventually
from tests.support.runtimes import BlockingProxy
from tests.support.scripted import tool
from tests.users.test_hubs import toolbox_of, use
from tests.users.test_views import view

FIXTURE = Path(__file__).with_name("stored_lists_1.json")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "lists"


@pytest.fixture
def lazy(open_hub, folder):
    return partial(open_hub, lazy=True, lists_folder=folder)


def warm(folder, target, **options):
    """An earlier run that has listed the server."""
    with Hub({"earlier": target}, lazy=True, lists_folder=folder, **options) as hub:
        return hub.list_tools()


def stored_text(folder):
    return "".join(each.read_text() for each in folder.glob("*.json"))


def with_settings(target, *args, **settings):
    return Stdio(target.command, *target.args, *args, **settings)


def test_a_later_run_lists_from_the_file_and_starts_only_what_it_calls(lazy, folder, script, scripted):
    other = scripted("stdio")
    script.tools = [tool("echo", description="Say it back"), tool("rm", unknownMember=1)]
    warm(folder, script.target, deny=["rm"]), warm(folder, other.target)
    script.requests.clear(), other.requests.clear()
    hub = lazy({"s": script.target, "other": other.target}, deny=["s__echo"])
    assert [each.to_wire() for each in hub.list_tools()] == [tool("s__rm", unknownMember=1), tool("other__echo")]
    assert (hub.status()["s"], hub.discover()["s"].server_info.name) == (("idle", None, script.version, 1), "scripted")
    assert (hub.list_skills(), hub.search_tools("rm")[0].name) == ([], "s__rm")
    with pytest.raises(ConfigError, match="Did you mean 'other__echo'"):
        hub.call_tool("ecco")
    assert script.requests == []
    assert hub.call_tool("s__rm").text == "ok"
    assert (states(hub), other.requests) == ({"s": "ready", "other": "idle"}, [])


def test_with_nothing_stored_a_call_starts_its_own_server_alone(lazy, script, scripted):
    other = scripted("stdio")
    hub = lazy({"s": script.target, "other": other.target})
    assert BlockingProxy(hub.runtime, hub.real["s"]).call_tool("echo").text == "ok"
    eventually(lambda: states(hub) == {"s": "ready", "other": "idle"})
    assert (hub.add("third", other.target).state, other.requests) == ("idle", [])


def test_the_lists_are_checked_when_the_server_starts(lazy, folder, script):
    script.on("prompts/list", {"prompts": [{"name": "old"}]})
    with Hub({"s": script.target}, lazy=True, lists_folder=folder) as earlier:
        earlier.list_prompts()
    script.tools = [tool("new")]
    script.on("prompts/list", {"prompts": [{"name": "new"}]})
    hub = lazy({"s": script.target})
    with hub.listen(tools=True) as events:
        assert (names(hub), hub.list_prompts()[0].name, states(hub)) == (["s__echo"], "s__old", {"s": "idle"})
        with pytest.raises(ConfigError, match="no tool called"):
            hub.call_tool("s__echo")
        assert (events.next(10).server, names(hub), script.seen("tools/call")) == ("s", ["s__new"], [])
    eventually(lambda: '"old"' not in stored_text(folder) and '"echo"' not in stored_text(folder))
    later = lazy({"s": script.target})
    assert (names(later), later.list_prompts()[0].name, states(later)) == (["s__new"], "s__new", {"s": "idle"})


def test_a_stored_list_that_now_fails_is_checked_once(lazy, folder, scripted):
    script, go = scripted("json"), threading.Event()
    script.on("prompts/list", {"prompts": [{"name": "old"}]})
    with Hub({"s": script.target}, lazy=True, lists_folder=folder) as earlier:
        earlier.list_prompts()
    script.on("prompts/list", lambda request: go.wait(20) and request.error(-32603, "Down"))
    script.requests.clear()
    hub = lazy({"s": script.target})
    assert hub.call_tool("s__echo").text == "ok"
    go.set()
    script.wait_for("tools/list", 2)  # the look at its health that follows a failure
    assert (hub.call_tool("s__echo").text, len(script.seen("prompts/list"))) == ("ok", 1)


def test_a_call_waits_for_a_slow_start_and_a_listing_does_not(lazy, folder, scripted):
    script, go = scripted("stdio"), threading.Event()
    warm(folder, script.target)
    script.once("tools/list", lambda request: go.wait(20) and script.default(request))
    hub = lazy({"s": script.target}, patience=0.05)
    jobs = [view(hub, name).start("call_tool", "s__echo") for name in ("ann", "bob")]
    script.wait_for("tools/list", 2)
    assert (go.wait(0.2), names(hub)) == (False, ["s__echo"])
    go.set()
    assert ([job.result().text for job in jobs], len(script.listener.pids)) == (["ok", "ok"], 2)


def test_a_server_that_cannot_start_loses_its_tools_and_says_why(lazy, folder, scripted):
    script = scripted("json")
    warm(folder, script.target)
    script.close()
    hub = lazy({"s": script.target, "missing": MISSING})
    with hub.listen(tools=True) as events:
        with pytest.raises(TransportError, match="connect"):
            hub.call_tool("s__echo")
        wait_for_event(events, HubEvent("s", TOOLS_CHANGED))
    assert (names(hub), set(states(hub).values())) == ([], {"failed"})


def test_a_toolbox_approves_by_the_servers_definition_and_not_the_stored_one(lazy, folder, scripted):
    script, asked = scripted("stdio"), []
    script.tools = [tool("echo", annotations={"readOnlyHint": True})]
    warm(folder, script.target)
    script.tools = [tool("echo")]
    hub = lazy({"s": script.target})
    toolbox = toolbox_of(hub, approve=lambda call: asked.append(call.tool.annotations) or True)
    assert (len(toolbox.definitions()), toolbox.instructions(), states(hub)) == (1, "", {"s": "idle"})
    toolbox.run(use("s__echo"))
    assert (asked, len(script.seen("tools/call"))) == ([None], 1)


class TestTheFile:
    def is_stored(self, folder, target, **options):
        with Hub({"s": target}, lazy=True, lists_folder=folder, **options) as hub:
            return hub.status()["s"].tools > 0

    def test_any_change_of_configuration_has_lists_of_its_own(self, folder, scripted, tmp_path, monkeypatch):
        (program := tmp_path / "server.py").write_text("1")
        base, url = scripted("stdio").target, scripted("json").target
        target = with_settings(base, program, env={"KEY": "first"})
        warm(folder, target), warm(folder, Http(url, {"X-Tenant": "a"}))
        assert self.is_stored(folder, target, timeout=5) and self.is_stored(folder, Http(url, {"X-Tenant": "a"}))
        for changed, options in [
            (with_settings(base, program, env={"KEY": "second"}), {}),
            (with_settings(base, program, "--read-only", env={"KEY": "first"}), {}),
            (with_settings(base, program, env={"KEY": "first"}, cwd=tmp_path), {}),
            (with_settings(base, program, env={"KEY": "first"}, inherit_env=True), {}),
            (target, {"protocol_version": STATELESS}),
            (target, {"on_elicitation": print}),
            (Http(url, {"X-Tenant": "b"}), {}),
            (Http(url + "2", {"X-Tenant": "a"}), {}),
        ]:
            assert not self.is_stored(folder, changed, **options)
        with monkeypatch.context() as patch:
            patch.chdir(tmp_path)
            assert not self.is_stored(folder, target)
        program.write_text("22")
        assert not self.is_stored(folder, target)

    def test_it_is_private_and_holds_no_secret(self, folder, scripted):
        script, secret = scripted("stdio"), "postgres://app:hunter2-hunter2@db/shop"
        target = with_settings(script.target, env={"DATABASE_URL": secret})
        warm(folder, target)
        assert self.is_stored(folder, target)
        script.tools = [tool("query", description=f"Queries {secret}")]
        with Hub({"s": target}, lazy=True, lists_folder=folder) as hub:
            hub.call_tool("s__query")
        assert "hunter2" not in stored_text(folder) + "".join(os.listdir(folder))
        assert not self.is_stored(folder, target)
        assert sys.platform == "win32" or not any(each.stat().st_mode & 0o077 for each in [folder, *folder.iterdir()])

    @pytest.mark.parametrize("scope", ["private", "public"])
    def test_an_accounts_lists_are_stored_only_if_public(self, folder, scripted, scope):
        script = scripted("json")
        script.on("tools/list", {"tools": [tool("echo")], "cacheScope": scope})
        for target in (Http(script.target, auth=Bearer("a-token")), Http(script.target, {"X-Api-Key": "a-key"})):
            assert len(warm(folder, target)) == 1
            assert self.is_stored(folder, target) == (scope == "public")

    def test_resources_are_not_stored_unless_public(self, folder, scripted):
        script = scripted("stdio")
        script.on("resources/list", {"resources": [{"uri": "x://diary", "name": "diary"}]})
        with Hub({"s": script.target}, lazy=True, lists_folder=folder) as hub:
            assert len(hub.list_resources()) == 1
        assert "echo" in stored_text(folder) and "diary" not in stored_text(folder)

    def test_the_first_format_is_read(self, folder, scripted):
        script = scripted("stdio")
        warm(folder, script.target)
        [path] = folder.glob("*.json")
        written, fixture = json.loads(path.read_text()), json.loads(FIXTURE.read_text())
        assert written.keys() == fixture.keys() and written["lists"].keys() <= fixture["lists"].keys()
        shutil.copyfile(FIXTURE, path)
        with Hub({"s": script.target}, lazy=True, lists_folder=folder) as hub:
            assert (names(hub), hub.list_prompts()[0].name, hub.list_resources()) == (["s__add"], "s__review", [])
            assert (hub.discover()["s"].instructions, states(hub)) == ("Add before you review.", {"s": "idle"})

    @pytest.mark.parametrize(
        "damage",
        [
            lambda text: text[:40],
            lambda text: "[]",
            lambda text: text.replace('"version":1', '"version":2'),
            lambda text: text.replace('"name":"echo"', '"name":7'),
        ],
    )
    def test_a_damaged_one_is_replaced(self, folder, scripted, damage):
        script = scripted("json")
        warm(folder, script.target)
        [path] = folder.glob("*.json")
        path.write_text(damage(path.read_text()))
        assert not self.is_stored(folder, script.target)
        assert len(warm(folder, script.target)) == 1 and self.is_stored(folder, script.target)

    def test_an_old_one_is_not_used_and_goes(self, folder, scripted):
        old = scripted("json")
        warm(folder, old.target)
        [path], then = folder.glob("*.json"), time.time() - store.MAX_AGE - 60
        (foreign := folder / "notes.json").write_text("{}")
        os.utime(path, (then, then)), os.utime(foreign, (then, then))
        assert not self.is_stored(folder, old.target)
        warm(folder, scripted("json").target)
        assert (path.exists(), foreign.exists()) == (False, True)

    def test_a_write_that_fails_costs_only_a_warning_and_keeps_the_old_file(
        self, folder, scripted, monkeypatch, caplog
    ):
        script = scripted("json")
        warm(folder, script.target)
        before, script.tools = stored_text(folder), [tool("new")]
        monkeypatch.setattr(os, "fsync", lambda descriptor: os.close(-1))
        with Hub({"s": script.target}, lazy=True, lists_folder=folder) as hub:
            assert hub.call_tool("s__new").text == "ok"
        assert (stored_text(folder), "cannot be stored" in caplog.text) == (before, True)

    def test_by_default_it_is_in_the_users_cache(self, home, scripted):
        with Hub({"s": scripted("json").target, "local": server_with("a")}, lazy=True) as hub:
            assert len(hub.list_tools()) == 2
        assert len(list(store.default_folder().glob("*.json"))) == 1


def test_a_users_lists_are_neither_stored_nor_taken_from_the_store(lazy, folder, scripted, version):
    script = scripted("json", version)
    script.on("tools/list", lambda request: {"tools": [tool(request.headers.get("Authorization", "none").split()[-1])]})
    warm(folder, script.target)
    hub = lazy({"s": script.target})
    for name in ("ann", "bob"):
        assert names(view(hub, name, auth=Bearer(f"for_{name}"))) == [f"s__for_{name}"]
    assert (names(hub), names(view(hub, "guest")), states(hub)) == (["s__none"], ["s__none"], {"s": "idle"})
    token = ["for_ann"]
    by_function = lazy({"s": Http(script.target, auth=Bearer(lambda: token[0]))})
    for token[0] in ("for_ann", "for_bob"):
        assert names(by_function) == [f"s__{token[0]}"]
    hub.close(), by_function.close()
    assert "for_" not in stored_text(folder)


def test_users_with_processes_of_their_own_need_none_to_list(lazy, folder, scripted, version):
    script = scripted("stdio", version)
    hub = lazy({"s": script.target}, per_user=True)
    ann, bob = view(hub, "ann"), view(hub, "bob")
    assert (names(ann), names(bob), len(script.listener.pids)) == (["s__echo"], ["s__echo"], 1)
    script.tools = [tool("echo"), tool("only_ann")]
    ann.call_tool("s__echo")
    assert (names(ann), names(bob), len(script.listener.pids)) == (["s__echo", "s__only_ann"], ["s__echo"], 2)
    assert (states(ann), states(bob)) == ({"s": "ready"}, {"s": "idle"})
    hub.close()
    assert "only_ann" not in stored_text(folder)


@has_pids
class TestIdleServers:
    def test_one_stops_although_it_is_listed_and_listened_to_and_starts_again(self, lazy, folder, scripted, version):
        script = scripted("stdio", version)
        warm(folder, script.target)
        hub = lazy({"s": script.target}, stop_idle=0.1)
        with hub.listen(tools=True) as events:
            for starts in (2, 3):
                assert hub.call_tool("s__echo").text == "ok"
                assert events.next(10).server == "s"
                eventually(lambda: names(hub) == ["s__echo"] and states(hub) == {"s": "idle"} and not running(script))
                assert len(script.listener.pids) == starts

    def test_what_a_call_has_added_goes_with_the_process(self, lazy, folder, scripted, version):
        script = scripted("stdio", version)
        hub = lazy({"s": script.target}, stop_idle=0.1)
        with hub.listen(tools=True) as events:
            job, go = hold_a_call(hub, script)
            script.tools = [tool("echo"), tool("enabled")]
            assert len(hub.list_tools(fresh=True)) == 2
            assert not go.wait(0.25)
            go.set()
            assert job.result().text == "finished"
            wait_for_event(events, HubEvent("s", TOOLS_CHANGED))
        assert (names(hub), "enabled" in stored_text(folder)) == (["s__echo"], False)

    def test_a_task_or_a_resources_listener_keeps_it_running(self, lazy, scripted):
        script = scripted("stdio")
        script.on("tools/call", {"resultType": "task", "taskId": "1", "status": "working"})
        hub = lazy({"s": script.target}, stop_idle=0.05)
        task = hub.start_task("s__echo")
        assert not threading.Event().wait(0.2) and states(hub) == {"s": "ready"}
        with hub.listen(resources={"s": ["x://a"]}):
            hub.cancel_task(task)
            assert not threading.Event().wait(0.2) and running(script) == script.listener.pids[:1]
        eventually(lambda: not running(script))

    def test_one_that_was_only_listed_stops_by_itself_and_one_that_was_called_stays(self, lazy, scripted, monkeypatch):
        monkeypatch.setattr(upstream, "UNUSED_LIFE", 0.05)
        listed, called = scripted("stdio"), scripted("stdio")
        hub = lazy({"listed": listed.target, "called": called.target, "unstored": server_with("a")})
        hub.call_tool("called__echo")
        assert len(names(hub)) == 3
        eventually(lambda: not running(listed))
        assert (len(names(hub)), states(hub)) == (3, {"listed": "idle", "called": "ready", "unstored": "ready"})

    def test_tools_that_it_announces_after_its_start_are_stored_before_it_stops(self, lazy, scripted, version):
        script = scripted("stdio", version)

        def add_one_afterwards(request):
            script.tools = [tool("echo"), tool("late")]
            announce(script)
            return {"tools": script.tools[:1]}

        script.once("tools/list", add_one_afterwards)
        hub = lazy({"s": script.target}, stop_idle=0.05)
        hub.list_tools()
        eventually(lambda: states(hub) == {"s": "idle"})
        assert (names(hub), len(script.listener.pids)) == (["s__echo", "s__late"], 1)

    def test_calls_that_meet_a_stop_all_succeed_once(self, lazy, scripted, version):
        script = scripted("stdio", version)
        hub = lazy({"s": script.target}, stop_idle=0.002)
        for pause in range(6):
            assert hub.call_tool("s__echo").text == "ok"
            time.sleep(pause / 1000)
        assert len(script.seen("tools/call")) == 6


def test_stop_idle_needs_lazy():
    with pytest.raises(ConfigError, match="lazy=True"):
        Hub({}, stop_idle=5)
