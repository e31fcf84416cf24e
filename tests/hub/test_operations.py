"""Completion, deferred input, tasks, skills, search and suggestions through a hub."""

import json

import pytest

from mcpdial import ConfigError, Http, Hub, HubTask, PendingInput, Task
from mcpdial.auth import Bearer
from mcpdial.hub.names import suggestion
from mcpdial.testing.demo import demo
from tests.hub.test_hub import server_with, unannounced
from tests.support import STATELESS
from tests.support.scripted import text, tool
from tests.users.test_views import view


def test_completion_finds_the_server_of_a_prompt_or_a_template(open_hub, scripted, version):
    script = scripted("json", version)
    script.on("resources/templates/list", {"resourceTemplates": [{"name": "n", "uriTemplate": "x://{id}"}]})
    script.on("completion/complete", lambda request: {"completion": {"values": [request.params["ref"]["uri"]]}})
    hub = open_hub({"demo": demo, "s": script.target}, protocol_version=version)
    for prompt in ("demo__review", hub.list_prompts()[0]):
        assert hub.complete(prompt, "language", "py").values == ["python"]
    assert hub.complete("x://{id}", "id", context={"a": "b"}).values == ["x://{id}"]
    assert script.seen("completion/complete")[0].params["context"] == {"arguments": {"a": "b"}}
    hub.add("twin", script.target)
    with pytest.raises(ConfigError, match="offered by 's' and 'twin'"):
        hub.complete("x://{id}", "id")
    assert hub.complete(hub.list_resource_templates()[-1], "id").values == ["x://{id}"]
    assert hub.complete("x://{id}", "id", server="twin").values == ["x://{id}"]
    with pytest.raises(ConfigError, match="Did you mean 'demo__review'"):
        hub.complete("demo__reveiw", "language")
    with pytest.raises(ConfigError, match="needs a prompt"):
        hub.complete({}, "language")


def test_deferred_input_is_resumed_by_another_hub(open_hub):
    servers = {"other": server_with("greet"), "demo": demo}
    saved = json.dumps(view(open_hub(servers), "ann").try_call_tool("demo__greet", defer="elicitation").to_dict())
    pending = PendingInput.from_dict(json.loads(saved))
    answers = dict.fromkeys(pending.requests, {"action": "accept", "content": {"name": "Ada"}})  # noqa: RUF024
    assert view(open_hub(servers), "ann").resume(pending, answers).text == "Hello, Ada!"
    with pytest.raises(ConfigError, match="not allowed"):
        open_hub(servers, deny=["greet"]).resume(pending, answers)
    with pytest.raises(ConfigError, match="which server"):
        open_hub(servers).resume(PendingInput.from_dict(pending.to_wire()), answers)


def test_prompts_and_resources_are_deferred_over_several_rounds(open_hub, stateless):
    def ask_twice(request):
        rounds = int(request.params.get("requestState", 0))
        asking = {"resultType": "input_required", "inputRequests": {"q": {"method": "roots/list"}}}
        return asking | {"requestState": str(rounds + 1)} if rounds < 2 else {"for": request.params.get("name")}

    stateless.on("prompts/list", {"prompts": [{"name": "p"}]})
    stateless.on("prompts/get", ask_twice)
    stateless.on("resources/read", ask_twice)
    hub = open_hub({"s": stateless.target})
    started = hub.try_get_prompt("s__p", defer=["roots"]), hub.try_read_resource("x://a", server="s", defer=["roots"])
    assert [hub.resume(hub.resume(each, {"q": []}), {"q": []}).to_wire()["for"] for each in started] == ["p", None]


def test_a_task_goes_back_to_its_own_server_with_its_users_token(open_hub, scripted, version):
    script, other = scripted("json", version), scripted("json")
    task = {"taskId": "1", "status": "working", "mcpdial/server": "other"}
    script.tools = [tool("slow", execution={"taskSupport": "optional"})]
    script.capabilities["tasks"] = {"requests": {"tools": {"call": {}}}}
    script.on("tools/call", task | {"resultType": "task"} if version == STATELESS else {"task": task})
    script.on("tasks/get", task | {"status": "completed", "result": text("done")})
    script.on("tasks/result", text("done"))
    hub = open_hub({"other": other.target, "s": script.target})
    for name in ("ann", "bob"):
        user, before = view(hub, name, per_server={"s": {"auth": Bearer(name)}}), len(script.requests)
        started = user.start_task("s__slow")
        assert (type(started), started.server, user.get_task(started).server) == (HubTask, "s", "s")
        assert user.task_result(Task.from_dict(started.to_dict())).text == "done"
        user.cancel_task("1", server="s")
        sent = [each for each in script.requests[before:] if each.method.startswith("tasks/")]
        assert ({each.headers["Authorization"] for each in sent}, len(sent)) == ({f"Bearer {name}"}, 3)
    assert hub.start_task("other__echo").text == "ok"
    with pytest.raises(ConfigError, match=r"which server.*server="):
        hub.get_task("1")


def test_descriptions_skills_progress_and_unknown_members_come_through(open_hub, script):
    skill = {"uri": "skill://a/SKILL.md", "frontmatter": {"name": "a"}, "resources": "dynamic"}
    result = text("ok") | {"x-cost": 3, "_meta": {"a": 1}}

    def with_progress(request):
        params = {"progressToken": request.meta["progressToken"], "progress": 1}
        request.emit({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})
        return result

    script.capabilities["extensions"] = {"io.modelcontextprotocol/skills": {}}
    script.on("skills/list", {"skills": [skill]})
    script.on("tools/call", with_progress)
    hub, steps = open_hub({"s": script.target, "demo": demo, "broken": {}}), []
    assert [(each.server, each.to_wire()) for each in hub.list_skills()] == [("s", skill)]
    assert {name: each.server_info.name for name, each in hub.discover().items()} == {
        "s": "scripted",
        "demo": demo.name,
    }
    assert (hub.call_tool("s__echo", on_progress=steps.append).to_wire(), len(steps)) == (result, 1)


def test_search_and_suggestions_know_only_the_users_own_allowed_tools(open_hub, scripted, version):
    script, user = scripted("json", version), ["nobody"]

    def tools(request):
        name = request.headers["Authorization"].split()[-1]
        return {"tools": [tool(f"invoice_{name}", description="Find invoices"), tool("invoice_rm"), tool("weather")]}

    unannounced(script).on("tools/list", tools)
    hub = open_hub({"s": Http(script.target, auth=Bearer(lambda: user[0]))}, deny=["*_rm"])
    for user[0] in ("ann", "bob", "ann"):
        for mistyped in ("invoice_an", "s__invoice_an"):
            with pytest.raises(ConfigError) as caught:
                hub.call_tool(mistyped)
            assert not any(f"invoice_{each}'" in str(caught.value) for each in {"ann", "bob", "rm"} - {user[0]})
        assert f"Did you mean 's__invoice_{user[0]}'?" in str(caught.value)
        before = len(script.requests)
        assert [(each.name, each.server) for each in hub.search_tools("invoices")] == [(f"s__invoice_{user[0]}", "s")]
        assert len(script.requests) == before


def test_search_follows_the_servers_and_uses_embed(open_hub):
    def embed(texts):
        return [[1, 0] if "rain" in each or "weather" in each else [0, 1] for each in texts]

    hub = open_hub({"a": server_with("mail")}, embed=embed)
    hub.add("b", server_with("weather"))
    assert [each.name for each in hub.search_tools("rain", limit=1)] == ["b__weather"]
    hub.remove("b")
    assert [each.name for each in hub.search_tools("weather")] == ["a__mail"]
    with pytest.raises(ConfigError, match="embed"):
        Hub({}, embed="a model")


@pytest.mark.parametrize(
    ("mistyped", "meant"),
    [
        ("github__create_isue", ["github__create_issue"]),
        ("githb__create_issue", ["github__create_issue"]),
        ("github.create_issue", ["github__create_issue"]),
        ("GitHub_createIssue", ["github__create_issue"]),
        ("create_issue", ["github__create_issue", "linear__create_issue"]),
        ("github__read_file", ["files__read_file"]),
        ("github__zip", []),
        ("", []),
        ("x" * 100_000, []),
    ],
    ids=lambda each: str(each)[:20],
)
def test_suggestions(mistyped, meant):
    known = ["github__create_issue", "github__fork", "linear__create_issue", "files__read_file"]
    assert suggestion(mistyped, known) == (f" Did you mean {' or '.join(map(repr, meant))}?" if meant else "")
