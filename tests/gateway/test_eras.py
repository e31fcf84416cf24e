"""Each era of caller with each era of upstream."""

import sys
import threading

import pytest

from mcpdial import Client, RequestTimeoutError, ServerError, Stdio
from mcpdial.gateway import Gateway
from tests.gateway.served import answering, behind_fixture, front_fixture, pool_fixture, shop  # noqa: F401
from tests.support import LEGACY, STATELESS, calling, eventually
from tests.support.scripted import notification, text, tool

SAID = {"role": "assistant", "model": "m", "content": {"type": "text", "text": "said"}}
ELICIT = {"message": "Who?", "requestedSchema": {"type": "object", "properties": {"value": {"type": "string"}}}}


@pytest.fixture
def through(front, serve, behind, version):
    """Gives a server, and a client of a gateway to it."""

    def connected(server=None, **options):
        server = server or shop()
        return server, front(serve(server), protocol_version=behind).client(version, **options)

    return connected


def question(method, params, id="q"):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def test_all_that_is_offered(through, tmp_path):
    (tmp_path / "refunds").mkdir()
    (tmp_path / "refunds" / "SKILL.md").write_text("---\nname: refunds\ndescription: How to refund.\n---\nGently.\n")
    (server := shop(page_size=2)).skills(tmp_path / "refunds")
    heard = []
    _, client = through(server, log_level="warning", on_log=heard.append)
    assert (client.server_info.name, client.server_info.version, client.instructions) == ("shop", "3", "Ask shop.")
    assert [each.name for each in client.list_tools()][:4] == ["whose", "pid", "header", "numbers"]
    assert client.call_tool("numbers", into=list[int]) == [1, 2]
    assert client.get_prompt("greet", {"who": "ann"}).messages[0].content.text == "shop greets ann"
    assert client.complete(client.list_prompts()[0], "who", "a").values == ["ann"]
    assert client.complete(client.list_resource_templates()[0], "item", "").values == ["pen"]
    assert client.read_resource("shop://items/pen").text == "shop pen"
    assert "Gently." in client.read_resource(client.list_skills()[0].uri).text
    with pytest.raises(ServerError) as missing:
        client.read_resource("note://none")
    assert missing.value.code == (-32602 if client.protocol_version == STATELESS else -32002)

    steps = []
    assert client.call_tool("steps", on_progress=steps.append).text == "done"
    assert [(each.progress, each.total, each.message) for each in steps] == [(1, 2, "step 1"), (2, 2, "step 2")]
    assert eventually(lambda: [each.data for each in heard]) == ["large"]


def test_questions(through):
    handlers = {"on_elicitation": answering("ann"), "on_sampling": lambda _: SAID, "roots": ["file:///home/ann"]}
    server, client = through(**handlers, url_elicitation=True)
    assert client.call_tool("ask_all").text == "ann said file:///home/ann"
    assert server.events == ["asked"]
    assert client.read_resource("shop://items/asked").text == "ann"
    assert client.call_tool("visit", into=bool) is True


def test_tasks_and_cancellation(through):
    server, client = through(on_elicitation=answering("ann"))
    assert client.call_tool("job", {"asks": True}).text == "ann"
    with pytest.raises(RequestTimeoutError):
        client.call_tool("hold", {"gate": "call"}, timeout=0.5)
    eventually(lambda: server.events.count("call started") == server.events.count("call cancelled"))


@pytest.mark.parametrize(("behind", "version"), [(STATELESS, STATELESS), (LEGACY, STATELESS), (LEGACY, LEGACY)])
def test_a_task_stays_one(through):
    server, client = through()
    first, second = (client.start_task("job", {"gate": gate}) for gate in "ab")
    eventually(lambda: client.get_task(first).status_message == "begun" and "b started" in server.events)
    client.cancel_task(second)
    eventually(lambda: "b cancelled" in server.events)
    client.call_tool("release", {"gate": "a"})
    assert client.task_result(first).text == "a"


def test_changes(through):
    server, client = through()
    with client.listen(tools=True, resources=["note://top"]) as events:
        server.tool(lambda: "new", name="added")
        assert events.next(10).method == "notifications/tools/list_changed"
        assert client.call_tool("added").text == "new"
        server.updated("note://top")
        assert events.next(10).uri == "note://top"


def test_nothing_is_lost_and_nothing_of_the_hop_goes_on(script, front):
    script.tools = [tool("echo", later=[1], _meta={"ui": {"resourceUri": "ui://app"}})]
    result = {"content": [{"type": "text", "text": "ok", "later": 2}], "later": 3, "_meta": {"com.example/x": 4}}
    script.on("tools/call", result)
    served = front(script.target)
    for version in (STATELESS, LEGACY):
        client = served.client(version, client_info={"name": "the caller", "version": "1"})
        assert client.list_tools()[0].to_dict() == script.tools[0]
        got = client.request("tools/call", {"name": "echo", "later": 5}, meta={"com.example/y": 6})
        assert (got["content"], got["later"], got["_meta"]["com.example/x"]) == (result["content"], 3, 4)
        sent = script.seen("tools/call")[-1]
        assert (sent.params["later"], sent.meta["com.example/y"], b"the caller" in sent.body) == (5, 6, False)


def test_an_error_keeps_its_code_unless_that_would_repeat_the_call(legacy, front, version):
    client = front(legacy.target).client(version)
    data = {"supported": [LEGACY, STATELESS], "elicitations": []}
    kept, changed = [-32602, -32601, -32002, -32000, 7], [-32700, -32600, -32020, -32042, -31401, -31429, -31503]
    for code in kept + changed:
        legacy.requests.clear()
        legacy.on("tools/call", lambda request, code=code: request.error(code, "no", data))
        with pytest.raises(ServerError) as raised:
            client.call_tool("echo")
        expected = (code, data) if code in kept else (-32603, {"code": code, "data": data})
        assert (raised.value.code, raised.value.data, raised.value.message) == (*expected, "no")
        assert len(legacy.seen("tools/call")) == 1


def test_a_lone_servers_list_that_fails_is_not_an_empty_one(script, front):
    script.capabilities["resources"] = {}
    script.on("resources/list", lambda request: request.error(-32000, "The database is down"))
    client = front(script.target).client()
    with pytest.raises(ServerError, match="The database is down") as raised:
        client.list_resources()
    assert raised.value.code == -32000
    script.on("resources/list", {"resources": []})
    assert client.list_resources() == []


def test_a_call_that_was_cut_off_is_not_sent_again(script, front):
    served = front(script.target)
    for count, version in enumerate((STATELESS, LEGACY), 1):
        script.once("tools/call", lambda request: request.cut())
        result = served.client(version).call_tool("echo", retry=True)
        assert result.is_error and "The call may have run" in result.text and "retry" not in result.text
        assert len(script.seen("tools/call")) == count


def test_a_task_whose_process_dies_may_have_run(scripted, front):
    script, when = scripted("stdio", LEGACY), "2026-01-01T00:00:00Z"
    script.capabilities["tasks"] = {"requests": {"tools": {"call": {}}}}
    script.tools = [tool("echo", execution={"taskSupport": "optional"})]

    def start_and_die(request):
        request.result(
            {"task": {"taskId": "t", "status": "working", "createdAt": when, "lastUpdatedAt": when, "ttl": 1}}
        )
        request.cut()

    script.on("tools/call", start_and_die)
    script.on(
        "tasks/result", lambda request: request.cut() if len(script.seen("initialize")) == 1 else request.error(-32602)
    )
    assert "The call may have run" in front(script.target).client().call_tool("echo").text


def test_a_task_that_a_url_has_forgotten_may_have_run(scripted, front, version):
    script, when = scripted("json", STATELESS), "2026-01-01T00:00:00Z"
    script.capabilities["extensions"] = {"io.modelcontextprotocol/tasks": {}}
    task = {"taskId": "t", "status": "working", "createdAt": when, "lastUpdatedAt": when, "ttlMs": 1}
    script.on("tools/call", task | {"resultType": "task"})
    client = front(script.target).client(version)
    script.on("tasks/get", lambda request: request.error(-32602))
    assert "The call may have run" in client.call_tool("echo").text
    script.on("tasks/get", task | {"status": "failed", "error": {"code": -32602, "message": "No such year"}})
    with pytest.raises(ServerError, match="No such year"):
        client.call_tool("echo")


@pytest.mark.parametrize("support", ["optional", "required"])
def test_for_a_caller_that_takes_no_task_one_is_made_only_if_it_must_be(scripted, front, support):
    script = scripted("json", LEGACY)
    script.capabilities["tasks"] = {"requests": {"tools": {"call": {}}}}
    script.tools = [tool("echo", execution={"taskSupport": support})]
    task = {"taskId": "t", "status": "working"}
    script.on("tools/call", lambda request: {"task": task} if "task" in request.params else text("ok"))
    for method in ("tasks/result", "tasks/get"):
        script.on(method, lambda request: request.error(-32602))
    said = front(script.target).client(LEGACY).call_tool("echo").text
    assert said == "ok" if support == "optional" else "The call may have run" in said


def test_a_legacy_upstream_decides_what_a_refusal_means(front, serve):
    served = front(serve(shop()), protocol_version=LEGACY)
    assert served.client().call_tool("sample_or_not").text == "went without"
    assert served.client(on_sampling=lambda _: SAID).call_tool("sample_or_not").text == "m"
    first = calling.call(served.url, "sample_or_not")
    malformed = calling.call(
        served.url, "sample_or_not", after=first, answers={key: {} for key in first["inputRequests"]}
    )
    assert calling.text_of(malformed) == "went without"


def test_a_question_that_the_upstream_withdraws_holds_nothing_up(legacy, front):
    is_asked = threading.Event()

    def ask_briefly(request):
        request.emit(question("elicitation/create", ELICIT))
        is_asked.wait(10)
        request.emit(notification("notifications/cancelled", requestId="q"))
        return text("gave up")

    legacy.on("tools/call", ask_briefly)
    served = front(legacy.target)
    first = calling.call(served.url, "echo")
    is_asked.set()
    rounds = [first]
    eventually(lambda: rounds.append(calling.call(served.url, "echo", after=rounds[-1])) or "content" in rounds[-1])
    assert calling.text_of(rounds[-1]) == "gave up"


class TestSeveralCallsOnOneLegacyProcess:
    """Its messages do not say which call they are for."""

    @pytest.fixture
    def transport(self):
        return "stdio"

    def test_each_question_gets_its_own_answer(self, front, serve, version, pool):
        client = front(serve(shop()), protocol_version=LEGACY).client(
            version, on_elicitation=lambda asked: calling.accept(asked.message)
        )
        messages = [f"message {number}" for number in range(24)]
        assert list(pool.map(lambda each: client.call_tool("ask", {"message": each}).text, messages)) == messages

    def test_a_question_outlasts_the_call_that_carries_it(self, front, serve, version, pool):
        def answer(_):
            other.call_tool("release", {"gate": "late"})
            other.call_tool("whose")  # by when the upstream has answered the late call
            return calling.accept("ann")

        served = front(serve(server := shop()), protocol_version=LEGACY)
        client, other = served.client(version, on_elicitation=answer), served.client()
        early = pool.submit(client.call_tool, "hold", {"gate": "early", "then_asks": True})
        eventually(lambda: "early started" in server.events)
        late = pool.submit(client.call_tool, "hold", {"gate": "late"})
        eventually(lambda: "late started" in server.events)
        other.call_tool("release", {"gate": "early"})
        assert (early.result(20).text, late.result(20).text) == ("ann", "late")

    def test_a_host_that_never_answers_gets_no_later_question(self, front, serve):
        served = front(serve(shop()), protocol_version=LEGACY)
        assert calling.call(served.url, "ask")["resultType"] == "input_required"
        assert served.client().call_tool("sample_or_not").text == "went without"

    def test_a_log_is_heard(self, front, serve, version, pool):
        heard, served = [], front(serve(server := shop()), protocol_version=LEGACY)
        client = served.client(version, log_level="error", on_log=heard.append)
        with client.listen(tools=True):
            held = pool.submit(client.call_tool, "hold", {"gate": "a"})
            eventually(lambda: server.events)
            client.call_tool("steps")
            assert eventually(lambda: [each.data for each in heard]) == ["large"]
            client.call_tool("release", {"gate": "a"})
            held.result(20)


class TestRootsThatAnUpstreamKeeps:
    @pytest.fixture(params=["at its start", "in its first call"])
    def keeper(self, scripted, request):
        """It asks again when it is told of a change. Its tool waits for `go`, and says what the roots then are."""
        script, roots, count = scripted("stdio", LEGACY), [], iter(range(1000))
        script.go = threading.Event()
        script.go.set()

        def ask(incoming):
            incoming.emit(question("roots/list", {}, next(count)))

        def call(incoming):
            if not roots:
                ask(incoming)
            eventually(lambda: roots)
            script.go.wait(20)
            return text(" ".join(each["uri"] for each in roots[-1]))

        if request.param == "at its start":
            script.on("notifications/initialized", ask)
            script.once("tools/list", lambda _: eventually(lambda: roots) and {"tools": script.tools})
        script.on("notifications/roots/list_changed", ask)
        script.on("response", lambda incoming: roots.append(incoming.message["result"]["roots"]))
        script.on("ping", lambda _: eventually(lambda: len(roots) == len(script.seen("response"))) and {})
        script.on("tools/call", call)
        return script

    def test_each_host_has_its_own(self, keeper, front, version, pool):
        served, roots = front(keeper.target), ["file:///a"]
        first, second = served.client(version, roots=lambda: roots), served.client(version, roots=["file:///b"])
        assert first.call_tool("echo").text == "file:///a"
        keeper.wait_for("response", 2)
        assert second.call_tool("echo").text == "file:///b"
        assert served.client(version).call_tool("echo").text == ""
        roots[0] = "file:///c"
        keeper.go.clear()
        slow = pool.submit(first.call_tool, "echo")
        keeper.wait_for("tools/call", 4)
        waiting = pool.submit(second.call_tool, "echo")
        threading.Timer(0.3, keeper.go.set).start()
        assert (slow.result(20).text, waiting.result(20).text) == ("file:///c", "file:///b")

    def test_the_authors_hold_for_every_host(self, keeper, front):
        client = front(keeper.target, roots=["file:///fixed"]).client(roots=["file:///a"])
        assert [client.call_tool("echo").text for _ in range(2)] == ["file:///fixed"] * 2


def test_an_authors_handler_answers_in_the_callers_place(behind):
    gateway = Gateway(shop(), protocol_version=behind, on_sampling=lambda _: SAID)
    with Client(gateway, on_elicitation=answering("ann"), roots=["file:///a"]) as client:
        assert client.call_tool("ask_all").text == "ann said file:///a"


def test_on_stdio_an_upstream_hears_what_the_one_host_can_do(scripted, version):
    legacy, apps = (
        scripted("json", LEGACY),
        {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}},
    )
    command = Stdio(sys.executable, "-m", "mcpdial", "gateway", legacy.target)
    with Client(command, protocol_version=version, on_elicitation=answering("ann"), extensions=apps) as client:
        client.list_tools()
    assert legacy.seen("initialize")[0].params["capabilities"] == {"elicitation": {}, "extensions": apps}
