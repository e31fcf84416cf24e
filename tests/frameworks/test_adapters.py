"""What holds for every adapter."""

import asyncio
import subprocess
import sys

import pytest

from mcpdial import AsyncClient, AsyncHub, Client, ConfigError, ElicitResult, Hub, TransportError
from mcpdial.server import Context
from mcpdial.testing import Server
from mcpdial.testing.demo import demo

ADD = {"a": 19, "b": 23}


@pytest.mark.asyncio
@pytest.mark.parametrize("is_view", [False, True], ids=["own", "view"])
@pytest.mark.parametrize("kind", [Client, AsyncClient, Hub, AsyncHub])
async def test_every_source(framework, kind, is_view, version):
    is_hub = kind in (Hub, AsyncHub)
    source = kind({"demo": demo} if is_hub else demo, protocol_version=version)

    async def check():
        adapter = framework.adapter(source.for_user("ann") if is_view else source)
        run = await framework.run(adapter, [("demo__add" if is_hub else "add", ADD)])
        assert [each[:2] for each in run.results] == [(["42"], False)]

    if kind in (Client, Hub):
        with source:
            await check()
    else:
        async with source:
            await check()


def test_a_blocking_run(framework, client):
    run = framework.run_blocking(framework.adapter(client), [("add", ADD), ("fail", {})])
    assert [each.failed for each in run.results] == [False, True]
    assert run.results[0].text == "42"


@pytest.mark.asyncio
async def test_users_are_kept_apart(framework, servers):
    server = Server("bank")

    @server.tool
    async def whoami(context: Context) -> str:
        await asyncio.sleep(0.01)
        return context.headers["x-user"]

    async with AsyncHub({"bank": servers.enter_context(server.serve_http())}) as hub:

        async def ask(name):
            view = hub.for_user(name, per_server={"bank": {"headers": {"X-User": name}}})
            run = await framework.run(framework.adapter(view), *[[("bank__whoami", {})]] * 2)
            return [each.text for each in run.results]

        assert await asyncio.gather(ask("ann"), ask("bob")) == [["ann", "ann"], ["bob", "bob"]]


@pytest.mark.asyncio
async def test_a_blocking_source_does_not_block_the_loop(framework):
    server, both = Server(), asyncio.Barrier(2)

    @server.tool
    async def meet() -> str:
        await both.wait()
        return "Met."

    with Client(server, timeout=20) as client:
        run = await framework.run(framework.adapter(client), [("meet", {})] * 2)
    assert [each.text for each in run.results] == ["Met."] * 2


@pytest.mark.asyncio
async def test_approval(framework, client, runs):
    async def approve(call):
        return call.arguments["item"] == "tea" or "Too dear."

    calls = [("buy", {"item": "gold"}), ("buy", {"item": "tea"})]
    gold, tea = (await framework.run(framework.adapter(client, approve=approve), calls)).results
    assert (gold.failed, tea.failed, runs()) == (True, False, ["tea"])
    assert "Too dear." in gold.text


@pytest.mark.asyncio
async def test_a_subset_and_a_limit(framework, client):
    run = await framework.run(framework.adapter(client, allow=["long"], max_output=1000), [("long", {})])
    assert list(run.tools[0]) == ["long"]
    assert 500 < len(run.results[0].text) < 1500


@pytest.mark.asyncio
async def test_search(framework, client, runs):
    turns = [("search_tools", {"query": "add numbers"})], [("call_tool", {"name": "buy", "arguments": {"item": "tea"}})]
    run = await framework.run(framework.adapter(client, search=True), *turns)
    assert len(run.tools[0]) == 4
    assert framework.is_read_only(run.tools[0]["search_tools"])
    assert "Add two numbers." in run.results[0].text
    assert (run.results[1].text, runs()) == ("Bought tea.", ["tea"])


@pytest.mark.asyncio
async def test_progress(framework, client):
    reports = []
    await framework.run(framework.adapter(client, on_progress=reports.append), [("work", {"seconds": 0.05})])
    assert [(each.progress, each.total) for each in reports] == [(1, 2)]


@pytest.mark.asyncio
async def test_a_question_goes_to_the_handler(framework):
    async with AsyncClient(
        demo, on_elicitation=lambda _: ElicitResult(action="accept", content={"name": "Ada"})
    ) as client:
        assert (await framework.run(framework.adapter(client), [("greet", {})])).results[0].text == "Hello, Ada!"


@pytest.mark.asyncio
async def test_arguments_of_any_name_and_wrong_ones(framework, client):
    names = ("config", "run_manager", "callbacks", "self")
    calls = [("echo", {name: name for name in names})], *[[("add", {"a": "x"})]] * 3
    echo, *wrong = (await framework.run(framework.adapter(client), *calls)).results
    assert echo.text == " ".join(names)
    assert [each.failed for each in wrong] == [True] * 3


@pytest.mark.asyncio
async def test_a_crash_is_a_failure_and_is_not_repeated(framework, client, runs):
    crash, add = (await framework.run(framework.adapter(client), [("crash", {})], [("add", ADD)])).results
    assert (crash.failed, runs(), add.text) == (True, ["crash"], "42")
    assert "may have run" in crash.text


@pytest.mark.asyncio
async def test_cancelling_a_run_cancels_its_call(framework):
    server, started, cancelled = Server(), asyncio.Event(), asyncio.Event()

    @server.tool
    async def wait() -> None:
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    async with AsyncClient(server) as client, asyncio.timeout(20):
        run = asyncio.create_task(framework.run(framework.adapter(client), [("wait", {})]))
        await started.wait()
        run.cancel()
        await cancelled.wait()
        with pytest.raises(asyncio.CancelledError):
            await run


@pytest.mark.asyncio
@pytest.mark.parametrize(
    "schema", [{"type": "object"}, {"type": "object", "anyOf": [{"properties": {"id": {"type": "string"}}}]}]
)
async def test_an_odd_schema_becomes_a_plain_object(framework, scripted, schema):
    script = scripted("json")
    script.tools = [{"name": "find.it", "inputSchema": schema, "outputSchema": {"type": "array", "properties": []}}]
    async with AsyncClient(script.target) as client:
        [(name, tool)] = (await framework.run(framework.adapter(client))).tools[0].items()
    assert "." not in name
    assert framework.schema(tool).keys() <= {"type", "properties", "description"}
    assert list(framework.schema(tool)["properties"]) == (["id"] if "anyOf" in schema else [])


@pytest.mark.asyncio
async def test_a_slip_in_one_schema_costs_no_run(framework, scripted):
    sound = {"$ref": "#/properties/km~1h"}
    slips = [
        {"$ref": "#/$defs/Gone"},
        {"$ref": "other.json#/Id"},
        {"$ref": "#/properties/km/h"},
        {"type": "string", "required": True},
        {"anyOf": [{"type": "object", "properties": []}]},
        {"type": "array", "items": "string"},
    ]
    schemas = [{"type": "object", "properties": {"km/h": {"type": "number"}, "a": each}} for each in (sound, *slips)]
    script = scripted("json")
    script.tools = [{"name": f"t{number}", "inputSchema": each} for number, each in enumerate(schemas)]
    async with AsyncClient(script.target) as client:
        tools = list((await framework.run(framework.adapter(client))).tools[0].values())
    for each in tools:
        framework.fit_to_provider(each)
    assert (len(tools), framework.schema(tools[0])) == (len(schemas), schemas[0])


@pytest.mark.asyncio
async def test_mistakes(framework):
    with pytest.raises(ConfigError, match="a hub or a client"):
        framework.adapter("http://127.0.0.1/mcp")
    with pytest.raises(TypeError, match="aprove"):
        framework.adapter(Client(demo), aprove=print)
    with pytest.raises(TransportError, match="not connected"):
        await framework.run(framework.adapter(Client(demo)))


@pytest.mark.parametrize("module", ["langchain", "pydantic_ai"])
def test_the_official_sdk_is_not_needed(module):
    absent = {"mcp", "fastmcp", "agents", "langchain", "pydantic_ai"} - {module}
    program = f"import sys; sys.modules.update(dict.fromkeys({absent})); import mcpdial.adapters.{module}"
    subprocess.run([sys.executable, "-c", program], check=True)
