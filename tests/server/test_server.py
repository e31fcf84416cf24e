"""Middleware, changes while running, inclusion, paging, capabilities and traces, on both eras."""

import asyncio
import io
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcpdial import Client, ConfigError, ServerError
from mcpdial.server import Context, RpcError, ToolFailure, User
from mcpdial.types import PromptMessage, ResourceContents
from tests.support import LEGACY, calling
from tests.support.calling import Server
from tests.support.processes import run_program

dial = calling.dial


def offering(*names, **options):
    """A server with a tool of each name, which gives that name."""
    server = Server(**options)
    for name in names:
        add_tool(server, name)
    return server


def add_tool(server, name):
    server.tool(lambda: name, name=name)


def tool_names(client, **options):
    return [tool.name for tool in client.list_tools(fresh=True, **options)]


# Middleware.


def test_middleware_wraps_requests_in_order(dial):
    events = []

    async def outer(request, call_next):
        events.append(request.method)
        request.state["trail"] = [*request.state.get("trail", []), "outer"]
        return await call_next(request)

    server = Server(middleware=[outer])

    @server.middleware
    async def inner(request, call_next):
        request.state["trail"].append("inner")
        if request.method != "tools/call":
            return await call_next(request)
        request.params = request.params | {"arguments": {"word": "changed"}}
        return await call_next(request) | {"_meta": {"x/seen": True}}

    @server.tool
    def say(word: str, context: Context):
        return " ".join([*context.state["trail"], word])

    client = dial(server)
    for _ in range(2):
        result = client.call_tool("say", {"word": "given"})
        assert (result.text, result.meta["x/seen"]) == ("outer inner changed", True)
    client.list_tools(fresh=True)
    assert events[0] in ("initialize", "server/discover")
    assert events[-1] == "tools/list"


def test_what_middleware_changes_in_a_result_reaches_no_other_caller():
    server, seen = Server(), []
    message = PromptMessage.from_dict({"role": "user", "content": {"type": "text", "text": "", "_meta": {"a": {}}}})
    contents = ResourceContents.from_dict({"uri": "shop://a", "text": "", "_meta": {"a": {}}})

    @server.tool
    async def ask(word: str, context: Context):
        await context.elicit("Sure?", into=bool)

    server.prompt(lambda: message, name="p")
    server.resource("shop://a", name="a")(lambda: contents)

    def mark(value):
        for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            mark(each)
        if isinstance(value, dict):
            value["private"] = "ann's"

    @server.middleware
    async def change(request, call_next):
        seen.append(json.dumps(result := await call_next(request)))
        mark(result)
        return json.loads(seen[-1])

    for _ in range(2):
        with Client(server, on_elicitation=lambda _: {"action": "decline"}) as client:
            client.list_tools(), client.list_prompts(), client.list_resources()
            client.call_tool("ask", {"word": "a"}), client.get_prompt("p"), client.read_resource("shop://a")
    assert [each for each in seen if "ann's" in each] == []


def test_middleware_gives_each_user_a_list(dial):
    server = offering("read", "drop")

    @server.middleware
    async def hide(request, call_next):
        result = await call_next(request)
        if request.method == "tools/list" and request.user != User("ann"):
            result["tools"].pop()
        return result

    client = dial(server)
    assert [tool_names(client, meta={"user": user}) for user in ("bob", "ann")] == [["read"], ["read", "drop"]]


def test_an_on_message_that_fails_loses_no_message(dial, caplog):
    server = offering("work", on_message=lambda message: message["params"]["name"])
    assert dial(server).call_tool("work").text == "work"
    assert "on_message failed" in caplog.text


@pytest.mark.parametrize("hook", ["on_message", "on_crash"])
def test_a_hook_that_would_never_be_awaited_is_refused(hook):
    with pytest.raises(ConfigError, match=f"{hook} must be a plain function"):
        Server(**{hook: asyncio.sleep})


def test_whatever_middleware_raises_the_caller_is_answered(dial):
    server, runs = Server(), []
    errors = {
        "failure": ToolFailure("Not today."),
        "rpc": RpcError(-1, "No.", {"why": "policy"}),
        "crash": OSError("password"),
        "exit": SystemExit("password"),
        "base": BaseException("password"),
        "cancelled": asyncio.CancelledError("password"),
    }
    server.tool(lambda how: runs.append(how), name="work")

    @server.middleware
    async def refuse(request, call_next):
        if request.method != "tools/call":
            return await call_next(request)
        if error := errors.get(request.params["arguments"]["how"]):
            raise error
        return None

    def outcome(how):
        try:
            return client.call_tool("work", {"how": how}).text
        except ServerError as error:
            return f"{error.code} {error.message} {error.data}"

    client = dial(server)
    assert (outcome("failure"), outcome("rpc")) == ("Not today.", "-1 No. {'why': 'policy'}")
    for how in ("crash", "exit", "base", "cancelled", "no result"):
        assert "The server" in (text := outcome(how))
        assert "password" not in text
    assert runs == []


@pytest.mark.parametrize("is_refused", [False, True])
def test_requests_right_behind_the_handshake_wait_for_it(is_refused):
    server = offering("first")

    @server.middleware
    async def slow(request, call_next):
        if request.method == "initialize":
            await asyncio.sleep(0.05)
            if is_refused:
                raise RpcError(-1, "No.")
        return await call_next(request)

    requests = [
        {"id": 1, "method": "initialize", "params": {"protocolVersion": LEGACY, "capabilities": {}}},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "first"}},
    ]
    lines = "".join(json.dumps({"jsonrpc": "2.0"} | each) + "\n" for each in requests)
    server.run_stdio(io.BytesIO(lines.encode()), output := io.BytesIO())
    first, second = map(json.loads, output.getvalue().splitlines())
    assert (first["id"], second["id"]) == (1, 2)
    if is_refused:
        assert second["error"]["code"] == -32600
    else:
        assert second["result"]["content"][0]["text"] == "first"


# Changes.


def test_adding_and_removing_while_running(dial):
    server = Server(declares=["tools", "prompts", "resources"])
    client = dial(server)

    def note():
        return "note"

    with client.listen(tools=True, prompts=True, resource_list=True) as events:
        for kind, add, listed, key in [
            ("tools", server.tool, client.list_tools, note),
            ("prompts", server.prompt, client.list_prompts, "note"),
            ("resources", server.resource("notes://one"), client.list_resources, "notes://one"),
        ]:
            add(note)
            assert events.next(20).method == f"notifications/{kind}/list_changed"
            assert [each.name for each in listed()] == ["note"]
            server.remove(key)
            assert events.next(20).method == f"notifications/{kind}/list_changed"
            assert listed() == []
    with pytest.raises(ServerError, match="Unknown tool"):
        client.call_tool("note")


def test_each_subscriber_gets_only_what_it_asked_for(dial):
    server = Server(declares=["tools", "resources"])
    with (
        dial(server).listen(resources=["notes://ann", "notes://all"]) as anns,
        dial(server).listen(resources=["notes://bob", "notes://all"]) as bobs,
    ):
        server.changed("tools")
        for name in ("ann", "bob", "all"):
            server.updated(f"notes://{name}")
        assert [anns.next(20).uri for _ in range(2)] == ["notes://ann", "notes://all"]
        assert [bobs.next(20).uri for _ in range(2)] == ["notes://bob", "notes://all"]


def test_a_tool_that_is_removed_finishes_its_call(dial):
    server = Server()

    @server.tool
    async def once(context: Context):
        await asyncio.sleep(0)
        server.remove(once)
        return "done"

    assert dial(server).call_tool("once").text == "done"


def test_changes_that_make_no_sense_are_refused():
    server, child = offering("same", "db_taken"), offering("free", "taken")
    server.prompt(lambda: "x", name="same")
    for change, message in [
        (lambda: add_tool(server, "same"), "already"),
        (lambda: server.remove("same"), "More than one"),
        (lambda: server.remove("absent"), "has no"),
        (lambda: server.changed("things"), "is not"),
        (lambda: server.include(child, "db"), "already"),
        (lambda: server.include(server), "itself"),
    ]:
        with pytest.raises(ConfigError, match=message):
            change()
    with Client(server) as client:
        assert tool_names(client) == ["same", "db_taken"]


def test_removing_by_name_does_not_look_at_the_others():
    class Name(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            assert other != "kept"
            return super().__eq__(other)

    offering("kept", "gone").remove(Name("gone"))


# Inclusion.


def test_an_included_server_is_offered_under_its_prefix_now_and_later(dial):
    server, child = offering("own"), offering("query")
    child.prompt(lambda table: table, name="explain", complete={"table": ["users", "orders"]})
    child.resource("db://{table}", name="table")(lambda table: f"rows of {table}")
    server.include(child, "db")
    client = dial(server)
    assert client.call_tool("db_query").text == "query"
    assert client.get_prompt("db_explain", {"table": "users"}).messages[0].content.text == "users"
    assert client.read_resource("db://users").contents[0].text == "rows of users"
    params = {"ref": {"type": "ref/prompt", "name": "db_explain"}, "argument": {"name": "table", "value": "u"}}
    assert client.request("completion/complete", params)["completion"]["values"] == ["users"]
    with client.listen(tools=True, resources=["db://users"]) as events:
        add_tool(child, "insert")
        child.remove("query")
        child.updated("db://users")
        while (event := events.next(20)).uri is None:
            assert event.method == "notifications/tools/list_changed"
        assert [tool.name for tool in client.list_tools()] == ["own", "db_insert"]


def test_each_servers_middleware_knows_its_own_names():
    seen = []

    async def note(request, call_next):
        is_call, before = request.method == "tools/call", request.params.get("name")
        result = await call_next(request)
        if is_call:
            seen.append((before, request.params["name"]))
        return result

    outer, middle, inner = Server(middleware=[note]), Server(middleware=[note]), offering("drop", middleware=[note])
    outer.include(middle, "shop")
    middle.include(inner, "db")
    with Client(outer) as client:
        for extra in ({}, {"ref": {"name": "other"}}):
            seen.clear()
            client.request("tools/call", {"name": "shop_db_drop"} | extra)
            assert seen == [(name, name) for name in ("drop", "db_drop", "shop_db_drop")]


def test_an_included_server_cannot_remove_what_has_replaced_its_tool():
    server, child = Server(), offering("query")
    server.include(child, "db")
    server.remove("db_query")
    add_tool(server, "db_query")
    child.remove("query")
    with Client(server) as client:
        assert client.call_tool("db_query").text == "db_query"


# Paging.


def test_pages_keep_their_order_while_the_list_changes(dial):
    server = offering(*"edcba", page_size=2)
    client = dial(server)
    first = client.request("tools/list")
    assert [tool["name"] for tool in first["tools"]] == ["e", "d"]
    server.remove("e")
    server.remove("d")
    add_tool(server, "f")
    second = client.request("tools/list", {"cursor": first["nextCursor"]})
    third = client.request("tools/list", {"cursor": second["nextCursor"]})
    assert [tool["name"] for tool in second["tools"] + third["tools"]] == list("cbaf")
    assert "nextCursor" not in third


def test_a_cursor_is_good_only_for_the_list_that_gave_it(dial):
    client, other = (dial(offering("a", "b", page_size=1, declares=["prompts"])) for _ in range(2))
    cursor = client.request("tools/list")["nextCursor"]
    wrong = [(client, "tools/list", each) for each in ("A" + cursor[1:], cursor[:-1], "1", "é", 1, [])]
    for asked, method, given in [*wrong, (client, "prompts/list", cursor), (other, "tools/list", cursor)]:
        with pytest.raises(ServerError, match="Invalid cursor") as raised:
            asked.request(method, {"cursor": given})
        assert raised.value.code == -32602


def test_what_threads_add_at_once_is_all_listed():
    server, names = Server(page_size=3), [f"tool{number}" for number in range(100)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: add_tool(server, name), names))
    with Client(server) as client:
        assert sorted(tool_names(client)) == sorted(names)


# Capabilities.


def test_capabilities_are_those_of_what_is_offered(serve, version):
    server, child = Server(instructions="Be brief."), Server()
    target = serve(server)

    def declared():
        with Client(target, protocol_version=version) as client:
            told = client.discover()
            assert told.instructions == "Be brief."
            if "prompts" not in (names := set(told.to_dict()["capabilities"])):
                with pytest.raises(ServerError, match="Method not found"):
                    client.request("prompts/list")
            return names

    def logs(context: Context): ...

    assert declared() == set()
    add_tool(server, "a")
    assert declared() == {"tools"}
    server.prompt(lambda word: word, name="say")
    server.tool(logs)
    assert declared() == {"tools", "prompts", "logging"}
    child.resource("db://{table}", name="table", complete={"table": ["users"]})(lambda table: table)
    server.include(child)
    assert declared() == {"tools", "prompts", "logging", "resources", "completions"}


# Traces.


def test_a_span_continues_its_callers_trace(version):
    program = """
        import json, logging, sys
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
        from mcpdial import Client
        from tests.support.calling import Server

        server, exporter, provider = Server(), InMemorySpanExporter(), TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        trace.set_tracer_provider(provider)
        logging.getLogger("mcpdial").setLevel("CRITICAL")
        tracer = provider.get_tracer("app")

        @server.tool
        def work(user: str, password: str):
            with tracer.start_as_current_span(f"inside {user}"):
                pass
            assert user == "ann", password

        with server.serve_http() as url, Client(url, protocol_version=sys.argv[1]) as client:
            for user in ("ann", "bob"):
                with tracer.start_as_current_span(user):
                    client.call_tool("work", {"user": user, "password": "hunter2"})

        spans = {span.context.span_id: span for span in exporter.get_finished_spans()}
        assert "hunter2" not in "".join(span.to_json() for span in spans.values())

        def ancestry(span):
            own = [span.name, span.kind.name, span.attributes.get("error.type")]
            return [own, *(ancestry(spans[span.parent.span_id]) if span.parent else [])]

        print(json.dumps([ancestry(span) for span in spans.values() if span.name.startswith("inside")]))
    """
    chains = json.loads(run_program(program, version))
    for chain, user, error in zip(chains, ("ann", "bob"), (None, "tool_error"), strict=True):
        assert chain == [
            [f"inside {user}", "INTERNAL", None],
            ["tools/call work", "SERVER", error],
            ["tools/call work", "CLIENT", error],
            [user, "INTERNAL", None],
        ]


def test_an_update_reaches_a_subscriber_who_escaped_the_uri(dial):
    server = Server(declares=["resources"])
    with dial(server).listen(resources=["file:///my%20notes.txt"]) as events:
        server.updated("file:///other.txt"), server.updated("file:///my notes.txt")
        assert events.next(20).uri == "file:///my%20notes.txt"
