"""Elicitation, sampling and roots: the same handlers in both eras."""

import contextvars
import json
import threading
import time

import pytest

from mcpdial import (
    ConfigError,
    CreateMessageResult,
    ElicitResult,
    PendingInput,
    ProtocolError,
    RequestTimeoutError,
    Root,
    ServerError,
    TextContent,
    ToolUseContent,
    TransportError,
)
from mcpdial.testing import Context, Server
from tests.support import STATELESS, eventually
from tests.support.clock import ManualClock
from tests.support.scripted import notification, text

FORM = {"name": {"type": "string"}, "age": {"type": "integer", "default": 30}, "ok": {"default": False}}
URL = {"mode": "url", "message": "Log in", "url": "https://example.com/login", "elicitationId": "1"}
WITH_TOOLS = {"messages": [], "maxTokens": 1, "tools": [{"name": "look", "inputSchema": {"type": "object"}}]}


def asking_server(version):
    server = Server("asker", versions=[version])

    @server.tool
    async def form(context: Context):
        return (await context.elicit("Who?", FORM)).to_dict()

    async def interview(context: Context) -> str:
        name = (await context.elicit("Who?", FORM)).content["name"]
        said = (await context.sample(f"Greet {name}")).content.text
        return f"{said} in {[root.uri for root in await context.roots()]}"

    server.tool(interview), server.prompt(interview), server.resource("x://interview")(interview)

    @server.tool
    async def ask(context: Context, method: str, params: dict):
        return await context.ask(method, params)

    @server.tool
    def add(a: int, b: int) -> int:
        return a + b

    return server


@pytest.fixture
def target(serve, version):
    return serve(asking_server(version))


def accept(params):
    return ElicitResult(action="accept", content={"name": "Ada"})


def parrot(params):
    return CreateMessageResult(content=TextContent(text=params.messages[0].content.text + "!"), model="parrot")


def test_one_call_may_ask_for_all_three(connect, target, tmp_path):
    roots = [tmp_path / "a b", "file:///c", Root(uri="file:///d", name="d")]
    client = connect(target, on_elicitation=accept, on_sampling=parrot, roots=roots)
    expected = f"Greet Ada! in {[f'{tmp_path.as_uri()}/a%20b', 'file:///c', 'file:///d']}"
    assert client.call_tool("interview").text == expected
    assert client.read_resource("x://interview").text == expected
    assert client.get_prompt("interview").messages[0].content.text == expected


def test_a_form_gets_its_defaults(connect, target):
    answers = [{"action": "accept", "content": {"name": "Ada", "ok": True}}, {"action": "accept"}]
    answers.append({"action": "decline", "content": {"name": "private"}})
    asked = []
    client = connect(target, on_elicitation=lambda params: asked.append(params) or answers.pop(0))
    assert [client.call_tool("form").structured_content for _ in range(3)] == [
        {"action": "accept", "content": {"name": "Ada", "age": 30, "ok": True}},
        {"action": "accept", "content": {"age": 30, "ok": False}},
        {"action": "decline"},
    ]
    assert (asked[0].message, asked[0].mode, asked[0].server.name) == ("Who?", "form", "asker")
    assert asked[0].requested_schema["properties"] == FORM


def test_urls_and_tools_need_the_users_consent(connect, target, version, monkeypatch):
    monkeypatch.setattr("mcpdial.server.questions.check_capability", lambda *_: None)  # a server that asks anyway
    seen = []

    def use_tool(params):
        return CreateMessageResult(content=[ToolUseContent(id="1", name=params.tools[0].name)], model="m")

    handlers = {"on_elicitation": lambda params: seen.append(params.url) or accept(params), "on_sampling": use_tool}
    willing = connect(target, **handlers, url_elicitation=True, sampling_tools=True)
    visit = {"method": "elicitation/create", "params": URL}
    sample = {"method": "sampling/createMessage", "params": WITH_TOOLS}
    assert willing.call_tool("ask", visit).structured_content == {"action": "accept"}
    assert willing.call_tool("ask", sample).structured_content["content"][0]["name"] == "look"
    script = {"method": "elicitation/create", "params": URL | {"url": "javascript:alert(1)"}}
    unwilling = connect(target, **handlers)
    for client, request in ((unwilling, visit), (unwilling, sample), (willing, script)):
        if version == STATELESS:
            with pytest.raises(ProtocolError, match=r"url_elicitation|sampling_tools|http\(s\) URL"):
                client.call_tool("ask", request)
        else:
            assert client.call_tool("ask", request).is_error
    assert seen == [URL["url"]]


def test_input_without_a_handler_names_the_option(connect, stateless):
    stateless.on("tools/call", {"resultType": "input_required", "inputRequests": {"a": {"method": "roots/list"}}})
    with pytest.raises(ProtocolError, match="Pass roots="):
        connect(stateless).call_tool("echo")


@pytest.mark.parametrize(
    "error", [KeyError("mine"), TransportError("nested", may_have_run=False), ServerError(-32020, "nested")], ids=repr
)
def test_a_handlers_exception_reaches_its_caller(connect, target, error):
    calls = []

    def fail(params):
        calls.append(params)
        raise error

    client = connect(target, on_elicitation=fail)
    with pytest.raises(type(error)) as caught:
        client.call_tool("form")
    assert (caught.value, len(calls)) == (error, 1)
    assert client.call_tool("add", {"a": 1, "b": 1}).text == "2"


@pytest.mark.parametrize("answer", [None, {"action": "yes"}, {"action": "accept", "content": {"x": float("nan")}}])
def test_a_wrong_answer_is_the_users_fault(connect, target, answer):
    with pytest.raises(ConfigError):
        connect(target, on_elicitation=lambda params: answer).call_tool("form")


def test_a_handler_runs_in_its_caller_and_may_call_the_client(connect, runtime, target):
    variable, places = contextvars.ContextVar("variable"), []

    def note_place():
        places.append((threading.current_thread(), runtime.is_async and runtime.current_task(), variable.get()))

    def handle(params):
        note_place()
        return {"action": "accept", "content": {"name": client.real.call_tool("add", {"a": 1, "b": 2}).text}}

    async def handle_async(params):
        note_place()
        await runtime.sleep(0)
        return {"action": "accept", "content": {"name": (await client.real.call_tool("add", {"a": 1, "b": 2})).text}}

    def call():
        variable.set("the caller's")
        note_place()
        return client.real.call_tool("form")

    async def call_async():
        return await call()

    client = connect(target, on_elicitation=handle_async if runtime.is_async else handle)
    result = runtime.start(call_async if runtime.is_async else call).result()
    assert result.structured_content["content"]["name"] == "3"
    assert places[0] == places[1]


def test_the_timeout_pauses_while_a_handler_runs(connect, target, monkeypatch):
    def slow(params):
        clock.advance(1)
        time.sleep(0.3)  # for the timer to fire
        return accept(params)

    client, clock = connect(target, on_elicitation=slow), ManualClock(monkeypatch)
    assert not client.call_tool("form", timeout=0.1).is_error


def test_max_time_ends_an_async_handler(connect, runtime, target):
    async def forever(params):
        await runtime.sleep(1000)

    with pytest.raises(RequestTimeoutError if runtime.is_async else ConfigError, match=r"max_time|async handler"):
        connect(target, on_elicitation=forever).call_tool("form", max_time=0.5)


def test_a_request_that_belongs_to_no_call_goes_to_a_worker(connect, runtime, legacy, caplog):
    async def roots_async():
        await runtime.sleep(0)
        return ["file:///" + (await client.real.call_tool("echo")).text]

    def roots():
        return ["file:///" + client.real.call_tool("echo").text]

    client = connect(legacy, roots=roots_async if runtime.is_async else roots, on_sampling=lambda params: {}["private"])
    legacy.push({"jsonrpc": "2.0", "id": "r", "method": "roots/list"})
    assert legacy.wait_for("response").message["result"] == {"roots": [{"uri": "file:///ok"}]}
    legacy.push({"jsonrpc": "2.0", "id": "s", "method": "sampling/createMessage", "params": {"messages": []}})
    refusal = legacy.wait_for("response", 2)
    assert refusal.message["error"]["code"] == -32603
    assert b"private" not in refusal.body
    assert "KeyError" in caplog.text


def test_a_request_that_the_server_cancels_is_not_answered(connect, runtime, legacy):
    asked, go_on = [], threading.Event()

    def handle(params):
        asked.append(params)
        go_on.wait(10)
        return accept(params)

    async def handle_async(params):
        asked.append(params)
        while not go_on.is_set():
            await runtime.sleep(0.01)
        return accept(params)

    client = connect(legacy, on_elicitation=handle_async if runtime.is_async else handle)
    legacy.push({"jsonrpc": "2.0", "id": "e", "method": "elicitation/create", "params": {"message": "?"}})
    eventually(lambda: asked)
    legacy.push(notification("notifications/cancelled", requestId="e"))
    legacy.push({"jsonrpc": "2.0", "id": "p", "method": "ping"})
    legacy.wait_for("response")
    go_on.set()
    time.sleep(0.1)
    client.close()
    assert [response.id for response in legacy.seen("response")] == ["p"]


def test_a_stateless_server_gets_no_responses(connect, stateless):
    stateless.on("tools/call", lambda r: r.emit({"jsonrpc": "2.0", "id": "p", "method": "ping"}) or text("ok"))
    client = connect(stateless)
    client.call_tool("echo")
    client.close()
    assert not stateless.seen("response")


def test_a_legacy_refusal_that_names_a_url_is_a_round_too(connect, legacy):
    def refuse(request):
        request.error(-32042, data={"elicitations": [URL]})

    legacy.once("tools/call", refuse)
    assert connect(legacy, on_elicitation=accept, url_elicitation=True).call_tool("echo").text == "ok"
    legacy.once("tools/call", refuse)
    with pytest.raises(ServerError, match="-32042"):
        connect(legacy, on_elicitation=lambda params: {"action": "decline"}, url_elicitation=True).call_tool("echo")


@pytest.mark.parametrize(
    ("operation", "subject", "read"),
    [
        ("try_call_tool", "interview", lambda result: result.text),
        ("try_read_resource", "x://interview", lambda result: result.text),
        ("try_get_prompt", "interview", lambda result: result.messages[0].content.text),
    ],
    ids=["tool", "resource", "prompt"],
)
def test_deferred_input_resumes_on_another_client(connect, serve, operation, subject, read):
    def replica():
        return connect(serve(asking_server(STATELESS)), on_sampling=parrot)

    def stored(pending):
        return PendingInput.from_dict(json.loads(json.dumps(pending.to_dict())))

    pending = stored(getattr(replica(), operation)(subject, defer=["elicitation", "roots"]))
    ((key, request),) = pending.requests.items()
    assert (request.message, request.server.name) == ("Who?", "asker")
    client = replica()
    with pytest.raises(ConfigError, match=key):
        client.resume(pending, {})
    pending = stored(client.resume(pending, {key: accept(request)}))
    (key,) = pending.requests
    assert read(replica().resume(pending, {key: ["file:///w"]})) == "Greet Ada! in ['file:///w']"


def test_handlers_answers_are_kept_while_the_rest_is_deferred(connect, stateless):
    asked = {"r": {"method": "roots/list"}, "e": {"method": "elicitation/create", "params": {"message": "?"}}}
    stateless.once("tools/call", {"resultType": "input_required", "inputRequests": asked, "requestState": "s\ud83d"})
    client = connect(stateless, roots=[])
    pending = client.try_call_tool("echo", {"a": 1}, defer=["elicitation"])
    assert (list(pending.requests), pending.request_state) == (["e"], "s\ud83d")
    assert client.resume(pending, {"e": {"action": "cancel"}}).text == "ok"
    client.call_tool("echo")
    first, second, plain = stateless.seen("tools/call")
    assert second.params["inputResponses"] == {"r": {"roots": []}, "e": {"action": "cancel"}}
    assert (second.params["requestState"], second.params["arguments"]) == ("s\ud83d", {"a": 1})
    declared = [set(each.meta["io.modelcontextprotocol/clientCapabilities"]) for each in (first, second, plain)]
    assert declared == [{"roots", "elicitation"}, {"roots", "elicitation"}, {"roots"}]


def test_input_cannot_be_deferred_on_a_legacy_server(connect, legacy):
    with pytest.raises(ProtocolError, match="on_elicitation"):
        connect(legacy).try_call_tool("echo", defer=["elicitation"])


@pytest.mark.parametrize("ending", ["close", "cut"])
def test_an_async_handler_does_not_keep_a_call_from_ending(connect, runtime, script, ending):
    if not runtime.is_async or (script.is_stateless and ending == "cut"):
        pytest.skip("a plain handler cannot be interrupted, and no stateless request is in flight")
    asked, ask = [], {"method": "elicitation/create", "params": {"message": "?"}}

    async def forever(params):
        asked.append(params)
        await runtime.sleep(1000)

    if script.is_stateless:
        script.on("tools/call", {"resultType": "input_required", "inputRequests": {"q": ask}})
    else:
        script.on("tools/call", lambda request: request.emit({"jsonrpc": "2.0", "id": "q"} | ask))
    client = connect(script, on_elicitation=forever)
    job = client.start("call_tool", "echo")
    eventually(lambda: asked)
    client.close() if ending == "close" else script.seen("tools/call")[0].cut()
    with pytest.raises(TransportError) as caught:
        job.result(20)
    assert caught.value.may_have_run


@pytest.mark.parametrize("transport", ["json"])
def test_a_call_may_have_run_once_it_has_asked_for_input(connect, stateless):
    stateless.once("tools/call", {"resultType": "input_required", "requestState": "s"}, lambda r: r.http(429))
    with pytest.raises(TransportError, match="may have run"):
        connect(stateless).call_tool("echo")


@pytest.mark.parametrize("transport", ["stdio"])
def test_a_late_request_for_a_call_that_was_given_up_fails_no_other(connect, legacy):
    def late(request):
        request.emit({"jsonrpc": "2.0", "id": "late", "method": "roots/list"})
        return legacy.wait_for("response") and text("ok")

    legacy.once("tools/call", lambda request: None, late)
    client = connect(legacy, roots=lambda: 1 / 0)
    with pytest.raises(RequestTimeoutError):
        client.call_tool("echo", timeout=0.2)
    assert client.call_tool("echo").text == "ok"
