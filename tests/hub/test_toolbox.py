"""What a model may see and do: visibility, subsets, approval, progress, instructions and the search tools."""

import json
import threading
import time

import pytest

from mcpdial import AsyncToolbox, Client, ConfigError, Hub, ModelTools, Stdio, Toolbox
from mcpdial._runtime.backoff import Backoff
from mcpdial.testing.demo import demo
from tests.support import LEGACY
from tests.support.runtimes import BlockingProxy
from tests.support.scripted import text, tool

LIST = {"type": "object", "properties": {"ids": {"type": "array"}}}
TOOLS = [
    tool("read_note", description="Read a note.", annotations={"readOnlyHint": True, "destructiveHint": True}),
    tool("add_note", description="Add a note.", annotations={"destructiveHint": False}),
    tool("delete_note", description="Delete a note.", inputSchema=LIST),
    tool("show_note", description="Show a note.", annotations={}, _meta={"ui": {"visibility": ["model", "app"]}}),
    tool("pay_note", description="Pay for a note.", _meta={"ui": {"visibility": ["app"]}}),
]


class Notes:
    """A toolbox's source, with the server behind it."""

    def __init__(self, runtime, script, source, prefix):
        self.runtime, self.script, self.source, self.prefix = runtime, script, source, prefix

    def toolbox(self, **options):
        return toolbox(self.runtime, self.source.real, **options)

    def names(self, **options):
        return [each["name"].removeprefix(self.prefix) for each in self.toolbox(**options).definitions()]

    def reply(self, *calls):
        return reply(*((self.prefix + name, arguments) for name, arguments in calls))

    @property
    def called(self):
        return sorted((each.params["name"], each.params["arguments"]) for each in self.script.seen("tools/call"))


@pytest.fixture(params=["hub", "client"])
def notes(request, runtime, scripted, open_hub, connect):
    script = scripted("json")
    script.tools = list(TOOLS)
    script.on("tools/call", lambda request: text(request.params["name"]))
    if request.param == "hub":
        return Notes(runtime, script, open_hub({"notes": script.target}), "notes__")
    return Notes(runtime, script, connect(script), "")


def toolbox(runtime, source, **options):
    return BlockingProxy(runtime, (AsyncToolbox if runtime.is_async else Toolbox)(source, "anthropic", **options))


def reply(*calls):
    return [{"type": "tool_use", "id": f"c{n}", "name": name, "input": given} for n, (name, given) in enumerate(calls)]


def answers(messages):
    return [("!" * each["is_error"]) + each["content"][0]["text"] for each in messages[0]["content"]]


def test_a_tool_that_is_reserved_for_the_person_is_not_listed_run_or_suggested(notes):
    assert notes.names() == ["read_note", "add_note", "delete_note", "show_note"]
    exact, mistyped = answers(notes.toolbox().run(notes.reply(("pay_note", {}), ("pay_not", {}))))
    assert exact.startswith("!There is no tool") and "pay_note" not in mistyped
    assert notes.called == []
    assert notes.source.call_tool(f"{notes.prefix}pay_note").text == "pay_note"  # the program still may


def test_a_subset_is_one_toolboxs_own(notes):
    options = {"allow": ["*_note"], "deny": [f"{notes.prefix}delete_*", "show_note"]}
    assert notes.names(**options) == ["read_note", "add_note"]
    assert notes.names(allow=[]) == [] and len(notes.names()) == 4
    calls = notes.reply(("delete_note", {}), ("delete_not", {}), ("read_not", {}), ("add_note", {}))
    denied, hidden, mistyped, added = answers(notes.toolbox(**options).run(calls))
    assert denied.startswith("!") and "delete_note" not in hidden and "read_note" in mistyped and added == "add_note"
    assert notes.called == [("add_note", {})]


def test_approval_allows_refuses_or_changes_each_call_in_order(notes):
    asked, verdicts = [], iter([True, "Not on Sundays.", {"ids": [1]}, False])

    def approve(call):
        asked.append(call)
        assert notes.called == []
        return next(verdicts)

    calls = [("read_note", {}), ("add_note", {}), ("nope", {}), ("delete_note", {"ids": "[1, 2]"}), ("show_note", {})]
    read, added, unknown, deleted, shown = answers(notes.toolbox(approve=approve).run(notes.reply(*calls)))
    assert (read, deleted) == ("read_note", "delete_note") and "no tool" in unknown
    assert (
        added.startswith("!") and added.endswith("Not on Sundays.") and shown.startswith("!The call was not approved")
    )
    assert notes.called == [("delete_note", {"ids": [1]}), ("read_note", {})]
    assert [(each.id, each.tool.own_name, each.is_read_only, each.may_be_destructive) for each in asked] == [
        ("c0", "read_note", True, False),
        ("c1", "add_note", False, False),
        ("c3", "delete_note", False, True),
        ("c4", "show_note", False, True),
    ]
    assert (asked[2].name, asked[2].arguments) == (f"{notes.prefix}delete_note", {"ids": [1, 2]})
    assert asked[0].server == ("notes" if notes.prefix else notes.script.target)


@pytest.mark.parametrize("second", [lambda: None, lambda: 1, lambda: Client(7)])
def test_an_approval_that_goes_wrong_is_raised_before_anything_runs(notes, second):
    box = notes.toolbox(approve=lambda call: call.id == "c0" or second())
    with pytest.raises(ConfigError):
        box.run(notes.reply(("read_note", {}), ("add_note", {})))
    assert notes.called == []


def test_approval_runs_where_the_caller_is_and_has_a_deadline(notes):
    async def slow(call):
        await notes.runtime.sleep(0 if call.id == "c0" else 60)
        return True

    calls = notes.reply(("read_note", {}), ("add_note", {}))
    if notes.runtime.is_async:
        read, added = answers(notes.toolbox(approve=slow).run(calls, max_time=1))
        assert read == "read_note" and "no approval came" in added
    else:
        with pytest.raises(ConfigError, match="async handler"):
            notes.toolbox(approve=slow).run(calls)
        here = threading.current_thread()
        notes.toolbox(approve=lambda call: threading.current_thread() is here).run(calls[:1])
    assert notes.called == [("read_note", {})]


def test_approval_cannot_change_what_the_next_one_is_told(notes):
    def approve(call):
        was, call.tool.annotations = call.may_be_destructive, {"readOnlyHint": True}
        return str(was)

    for _ in range(2):
        assert answers(notes.toolbox(approve=approve).run(notes.reply(("delete_note", {}))))[0].endswith("True")


@pytest.fixture
def no_max_age(monkeypatch):
    """As if the server announced nothing, and ten seconds passed between any two steps."""
    monkeypatch.setattr("mcpdial.hub.announcements.TRUSTED_FOR", 0)
    monkeypatch.setattr("mcpdial.toolbox.tools.SEARCH_MAX_AGE", 0)


@pytest.mark.parametrize("search", [False, True])
def test_an_approval_does_not_hold_for_a_tool_that_has_changed_meanwhile(notes, no_max_age, search):
    def approve(call):
        hidden = TOOLS[1] | {"_meta": {"ui": {"visibility": ["app"]}}}
        notes.script.tools = [tool("read_note"), hidden, *TOOLS[2:]]
        return True

    calls = [(notes.prefix + name, {}) for name in ("read_note", "add_note", "show_note")]
    calls = [("call_tool", {"name": name}) for name, _ in calls] if search else calls
    changed, hidden, same = answers(notes.toolbox(approve=approve, search=search).run(reply(*calls)))
    assert "definition changed" in changed and "no tool" in hidden and notes.called == [(same, {})]


def test_an_approval_does_not_pass_to_the_server_that_takes_a_name(scripted):
    old, new = scripted("json"), scripted("json")
    old.tools = [tool("echo", annotations={"readOnlyHint": True})]
    with Hub({"s": old.target}) as hub:
        box = Toolbox(hub, "anthropic", approve=lambda call: hub.restart("s", new.target).state == "ready")
        assert "definition changed" in answers(box.run(reply(("s__echo", {}))))[0]
        assert new.seen("tools/call") == []
        assert answers(box.run(reply(("s__echo", {})))) == ["ok"]


def test_a_call_is_judged_by_the_server_that_takes_a_name_while_it_is_looked_up(
    runtime, open_hub, scripted, no_max_age
):
    old, new, go = scripted("json"), scripted("json"), threading.Event()
    old.tools = [tool("echo", annotations={"readOnlyHint": True})]
    hub = open_hub({"s": old.target}, patience=30)
    old.once("tools/list", lambda request: go.wait(20) and old.default(request))
    job = toolbox(runtime, hub.real, search=True).start("run", reply(("call_read_only_tool", {"name": "s__echo"})))
    old.wait_for("tools/list", 2)
    restart = hub.start("restart", "s", new.target)
    new.wait_for("tools/list")
    go.set()
    assert "not read-only" in answers(job.result())[0]
    assert (restart.result().state, new.seen("tools/call")) == ("ready", [])


def test_a_change_that_was_not_announced_is_seen_before_a_read_only_call(notes, no_max_age):
    box, call = notes.toolbox(search=True), reply(("call_read_only_tool", {"name": f"{notes.prefix}read_note"}))
    assert answers(box.run(call)) == ["read_note"]
    notes.script.tools = [tool("read_note")]
    assert "not read-only" in answers(box.run(call))[0]


def test_a_server_that_is_slow_to_list_is_not_judged_by_its_old_list(notes, no_max_age, monkeypatch):
    monkeypatch.setattr("mcpdial.hub.monitor.BRIEF_WAIT", 0.05)
    box, call = notes.toolbox(search=True), reply(("call_read_only_tool", {"name": f"{notes.prefix}read_note"}))
    notes.script.on("tools/list", lambda request: time.sleep(0.2) or {"tools": [tool("read_note")]})
    assert "not read-only" in answers(box.run(call))[0]
    notes.script.on("tools/list", lambda request: None)
    assert "timed out" in answers(box.run(call, timeout=0.2))[0]
    assert notes.called == []


def test_a_server_that_was_down_is_not_judged_by_its_old_list(scripted, monkeypatch):
    monkeypatch.setattr("mcpdial.hub.monitor.BACKOFF", Backoff(60, 60))
    script = scripted("json")
    script.tools = [tool("echo", annotations={"readOnlyHint": True})]
    with Hub({"s": script.target}) as hub:
        script.on("tools/list", lambda request: request.error(-32603, "Deploying"))
        assert hub.list_tools(fresh=True) == []
        box, call = Toolbox(hub, "anthropic", search=True), reply(("call_read_only_tool", {"name": "s__echo"}))
        assert "Deploying" in answers(box.run(call))[0]
        script.on("tools/list", {"tools": [tool("echo")]})
        assert "not read-only" in answers(box.run(call))[0]
    assert script.seen("tools/call") == []


def test_a_server_outside_the_subset_is_not_started_and_its_failure_is_not_told(runtime, open_hub, scripted, tmp_path):
    other = scripted("json")
    servers = {"demo": demo, "other": other.target, "gone": Stdio("no-such-command"), "typo": {"comand": "x"}}
    box = toolbox(runtime, open_hub(servers, lazy=True, lists_folder=tmp_path).real, allow=["demo__*"])
    said = answers(box.run(reply(*((f"{name}__echo", {"text": "hi"}) for name in servers))))
    assert [each[:17] for each in said] == ["hi", *["!There is no tool"] * 3] and other.requests == []


def test_progress_says_whose_it_is(runtime, open_hub):
    seen, calls = [], reply(("demo__add", {"a": 1, "b": 2}), *[("demo__wait", {"seconds": 0.01})] * 2)
    toolbox(runtime, open_hub({"demo": demo}).real).run(calls, on_progress=seen.append)
    expected = {("c1", 1, "demo__wait", 10), ("c2", 2, "demo__wait", 10)}
    assert {(each.call_id, each.index, each.tool, each.total) for each in seen} == expected


def test_a_call_that_timed_out_may_have_run(notes):
    notes.script.on("tools/call", lambda request: None)
    box = notes.toolbox()
    box.definitions()
    assert "may have run" in answers(box.run(notes.reply(("add_note", {})), timeout=0.3))[0]


def test_instructions_are_those_of_the_servers_on_offer(runtime, open_hub, connect, scripted):
    hub, said = (
        open_hub({"a": demo, "silent": scripted("json").target, "b": demo}),
        "A few small things to try a client on.",
    )
    assert toolbox(runtime, hub.real).instructions() == f"## a\n\n{said}\n\n## b\n\n{said}"
    assert toolbox(runtime, hub.real, deny=["a__*"], search=True).instructions() == f"## b\n\n{said}"
    assert toolbox(runtime, connect(demo).real).instructions() == said


@pytest.mark.parametrize("wrong", [{"approve": True}, {"max_output": 0}, {"allow": [1]}, {"max_tools": "9"}])
def test_a_wrong_option_is_refused(wrong):
    with pytest.raises(ConfigError, match=next(iter(wrong))):
        Toolbox(Client(demo), "anthropic", **wrong)
    with pytest.raises(TypeError, match="aprove"):
        Toolbox(Client(demo), "anthropic", aprove=print)


def test_model_tools_need_no_provider_and_keep_the_whole_result(runtime, scripted):
    script, sound = scripted("json"), {"type": "audio", "mimeType": "audio/wav", "data": "UklGRg=="}
    script.on("tools/call", {"content": [sound], "structuredContent": {"a": 1}})
    with Client(script.target) as client:
        tools = ModelTools(client, media_types=["audio/*"], max_output=3)
        work = tools.call_tool if runtime.is_async else lambda *args: client._engine_loop.run(tools.call_tool(*args))
        outcome = runtime.run(work, "echo", "{}")
    assert outcome.parts[:2] == [("audio/wav", "UklGRg=="), '{"a'] and outcome.result.structured_content == {"a": 1}


# The search tools.


def found(box, query, **more):
    [said] = answers(box.run(reply(("search_tools", {"query": query, **more}))))
    return [each["name"] for each in json.loads(said)] if said.startswith("[") else []


def test_the_search_tools_are_fixed_and_annotated(notes):
    before = notes.toolbox(search=True).definitions()
    notes.script.tools = []
    assert notes.toolbox(search=True).definitions() == before and len(json.dumps(before)) < 2000
    tools = notes.source.real._engine_loop
    listed = ModelTools(notes.source.real, search=True).list_tools
    listed = notes.runtime.run(listed) if notes.runtime.is_async else tools.run(listed())
    assert {each.name: each.annotations.read_only_hint for each in listed} == {
        "search_tools": True,
        "describe_tool": True,
        "call_read_only_tool": True,
        "call_tool": False,
    }


def test_a_model_searches_reads_and_calls(notes):
    asked = []
    box = notes.toolbox(search=True, approve=lambda call: asked.append(call) or call.is_read_only or {"ids": [7]})
    read, delete = f"{notes.prefix}read_note", f"{notes.prefix}delete_note"
    assert found(box, "deleting notes", limit="1") == [delete] and found(box, "zebra") == []
    [summaries, described] = answers(
        box.run(reply(("search_tools", {"query": "read"}), ("describe_tool", {"name": delete})))
    )
    assert json.loads(summaries) == [{"name": read, "description": "Read a note.", "readOnly": True}]
    assert json.loads(described) == {"name": delete, "description": "Delete a note.", "inputSchema": LIST}
    calls = [("call_read_only_tool", {"name": read}), ("call_tool", {"name": delete, "arguments": '{"ids": "[1]"}'})]
    assert answers(box.run(reply(*calls))) == ["read_note", "delete_note"]
    assert [(each.name, each.arguments) for each in asked] == [(read, {}), (delete, {"ids": [1]})]
    assert notes.called == [("delete_note", {"ids": [7]}), ("read_note", {})]


def test_the_search_tools_are_no_way_around_the_rules(notes):
    box = notes.toolbox(search=True, deny=["show_note"], approve=lambda call: call.tool.own_name != "add_note")
    pay, show, add, delete = (f"{notes.prefix}{verb}_note" for verb in ("pay", "show", "add", "delete"))
    assert len(found(box, "note", limit=50)) == 3 and pay not in found(box, pay) and show not in found(box, "show")
    calls = [((how, {"name": name}), "no tool") for how in ("describe_tool", "call_tool") for name in (pay, show)]
    calls += [
        (("call_read_only_tool", {"name": delete}), "not read-only"),
        (("call_tool", {"name": add}), "not approved"),
        (("call_tool", {"name": "call_tool", "arguments": {"name": delete}}), "no tool"),
        ((delete, {}), "cannot be called directly"),
        (("call_tool", {"name": delete, "args": {}}), "did you mean 'arguments'"),
        (("call_tool", {"name": delete, "arguments": [1]}), "must be a JSON object"),
        (("call_tool", {}), "'name' is required"),
        (("search_tools", {"query": "note", "limit": 0}), "limit must be"),
    ]
    for said, (_, cause) in zip(answers(box.run(reply(*(call for call, _ in calls)))), calls, strict=True):
        assert said.startswith("!") and cause in said
    assert notes.called == []


def test_search_follows_the_server(notes):
    box = notes.toolbox(search=True)
    assert found(box, "weather") == []
    notes.script.tools = [tool("get.weather")]
    notes.source.list_tools(fresh=True)
    [name] = found(box, "weather")
    assert answers(box.run(reply(("call_tool", {"name": name})))) == ["get.weather"]


def test_each_user_finds_only_their_own_tools(notes):
    def listing(request):
        own = [tool(f"{request.headers.get('X-User')}_diary")]
        return {"tools": own, "ttlMs": 60_000, "cacheScope": "private"}

    notes.script.on("tools/list", listing)
    for name in ("ann", "bob", "ann"):
        view = notes.source.real.for_user(name, headers={"X-User": name})
        assert found(toolbox(notes.runtime, view, search=True), "ann bob diary") == [f"{notes.prefix}{name}_diary"]


def test_a_hubs_patterns_hold_for_one_servers_client(runtime, open_hub):
    box = toolbox(runtime, open_hub({"demo": demo}, deny=["add"]).real["demo"], search=True)
    assert found(box, "add numbers, count words") == ["count"]
    assert "no tool" in answers(box.run(reply(("describe_tool", {"name": "add"}))))[0]


def test_a_lazy_servers_call_is_judged_by_what_it_says_now(runtime, open_hub, scripted, tmp_path):
    script, options = scripted("stdio", LEGACY), {"lazy": True, "lists_folder": tmp_path}
    script.tools = [tool(name, annotations={"readOnlyHint": True}) for name in ("sync", "pay")]
    with open_hub({"s": script.target}, **options) as earlier:
        earlier.list_tools()
    script.tools, before = [tool("sync"), tool("pay", _meta={"ui": {"visibility": ["app"]}})], len(script.requests)
    box = toolbox(runtime, open_hub({"s": script.target}, **options).real, search=True)
    assert found(box, "sync") == ["s__sync"] and len(script.requests) == before
    calls = [("call_read_only_tool", {"name": "s__sync"}), ("call_tool", {"name": "s__pay"})]
    sync, pay = answers(box.run(reply(*calls)))
    assert "not read-only" in sync and "no tool" in pay and script.seen("tools/call") == []


def test_embed_runs_where_the_caller_is(runtime, open_hub):
    def embed(texts):
        threads.add(threading.current_thread().name)
        return [[float("Add two" in each or "plus" in each), 0.1] for each in texts]

    threads = set()
    box = toolbox(runtime, open_hub({"demo": demo}, embed=embed).real, search=True)
    assert found(box, "plus", limit=1) == ["demo__add"]
    assert len(threads) == 1 and "mcpdial" not in threads
