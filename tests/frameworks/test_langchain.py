import re
from contextvars import ContextVar, copy_context

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolRetryMiddleware, wrap_tool_call
from langchain_core.messages import SystemMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from mcpdial import AsyncClient, Client, ConfigError, Http, Hub
from mcpdial.adapters.langchain import McpMiddleware, aload_tools, load_tools
from mcpdial.auth import Bearer
from mcpdial.testing.demo import demo
from tests.frameworks.drivers import LANGCHAIN, Run
from tests.support.scripted import tool as scripted_tool

THREAD = {"configurable": {"thread_id": "1"}}
RETRY = [ToolRetryMiddleware(max_retries=2, initial_delay=0)]


def test_plain_tools(client):
    tools = load_tools(client, allow=["add", "fail"])
    assert tools[0].invoke({"a": 2, "b": 3}) == [{"type": "text", "text": "5"}]
    results = LANGCHAIN.run_blocking(tools, [("add", {"a": 1}), ("fail", {})]).results
    assert [each.failed for each in results] == [False, True]


def test_a_hubs_tool_names_its_server():
    with Hub({"sums": demo}) as hub:
        assert load_tools(hub)[0].metadata["mcp"]["server"] == {"name": "sums"}


@pytest.mark.asyncio
async def test_an_async_source_refuses_to_block():
    async with AsyncClient(demo) as client:
        add, *_ = await aload_tools(client)
        assert await add.ainvoke({"a": 2, "b": 3}) == [{"type": "text", "text": "5"}]
        with pytest.raises(ConfigError, match="aload_tools"):
            load_tools(client)
        with pytest.raises(ConfigError, match="ainvoke"):
            add.invoke({"a": 2, "b": 3})
        with pytest.raises(ConfigError, match="ainvoke"):
            LANGCHAIN.run_blocking(McpMiddleware(client))


def test_beside_other_tools(client):
    @tool
    def own() -> str:
        """The agent's own."""
        return "Mine."

    with Client(demo) as second:
        both = [McpMiddleware(client, deny=["echo"]), McpMiddleware(second, name="demo", allow=["echo"])]
        calls = [("own", {}), ("add", {"a": 1}), ("echo", {"text": "Hi."}), ("press", {})]
        *found, unknown = LANGCHAIN.run_blocking([own], calls, middleware=both).results
        assert ([each.text for each in found], unknown.failed) == (["Mine.", "1", "Hi."], True)
        assert {"own", "add", "echo"} <= set(re.findall(r"\w+", unknown.text.partition("try one of")[2]))
        with pytest.raises(ConfigError, match="already has a tool called 'add'"):
            LANGCHAIN.run_blocking(load_tools(second), middleware=both[:1])


def test_a_wrong_name_is_answered_with_the_callers_own_tools(scripted):
    script, user = scripted("json"), ContextVar("user", default="ann")
    script.on("tools/list", lambda request: {"tools": [scripted_tool(f"of_{request.headers['Authorization'][-3:]}")]})

    @wrap_tool_call
    def meanwhile(request, handler):
        as_bob = copy_context()
        as_bob.run(user.set, "bob")
        assert list(as_bob.run(LANGCHAIN.run_blocking, shared).tools[0]) == ["of_bob"]
        return handler(request)

    with Client(Http(script.target, auth=Bearer(lambda: f"token-of-{user.get()}"))) as client:
        shared = McpMiddleware(client)
        run = LANGCHAIN.run_blocking([], [("wrong", {})], middleware=[shared, meanwhile])
    assert run.results[0].text.endswith("[of_ann].")


@pytest.mark.parametrize("prompt", ["Be brief.", SystemMessage([{"type": "text", "text": "Be brief."}])])
def test_instructions_follow_the_agents_own_if_asked_for(client, prompt):
    assert LANGCHAIN.run_blocking(McpMiddleware(client), system_prompt=prompt).instructions == "Be brief."
    run = LANGCHAIN.run_blocking(
        McpMiddleware(client, include_instructions=True), [("add", {"a": 1})], system_prompt=prompt
    )
    assert run.instructions.replace("\n", "") == "Be brief.Prices are in euros."


def test_retries_repeat_no_failure(client, runs):
    run = LANGCHAIN.run_blocking(McpMiddleware(client), [("fail", {})], [("crash", {})], middleware=RETRY)
    assert ([each.failed for each in run.results], runs()) == ([True, True], ["fail", "crash"])


@pytest.mark.asyncio
async def test_retries_repeat_no_timeout(target, runs):
    async with AsyncClient(target, timeout=2) as client:
        run = await LANGCHAIN.run(McpMiddleware(client), [("work", {"seconds": 60})], middleware=RETRY)
    assert (run.results[0].failed, runs()) == (True, ["work"])


@pytest.mark.asyncio
async def test_retries_repeat_no_call_whose_handler_raised(client, runs, caplog):
    adapter, turn = McpMiddleware(client, on_progress=lambda _: 1 / 0), [("work", {"seconds": 5})]
    for run in (
        await LANGCHAIN.run(adapter, turn, middleware=RETRY),
        LANGCHAIN.run_blocking(adapter, turn, middleware=RETRY),
    ):
        assert run.results[0].failed
    assert runs() == ["work", "work"]
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("by", ["approve", "middleware"])
def test_an_interrupt_resumes_in_another_agent_and_runs_each_tool_once(client, runs, by):
    run, saver = Run([[("fail", {}), ("buy", {"item": "tea"})]]), InMemorySaver()

    def agent():
        if by == "middleware":
            others, options = [HumanInTheLoopMiddleware({"buy": True})], {}
        else:
            others, options = [], {"approve": lambda call: call.tool.name != "buy" or interrupt(call.arguments)}
        return LANGCHAIN.agent(McpMiddleware(client, **options), run, others, checkpointer=saver)

    assert agent().invoke({"messages": "Go."}, THREAD)["__interrupt__"]
    assert "tea" not in runs()
    agent().invoke(Command(resume=by == "approve" or {"decisions": [{"type": "approve"}]}), THREAD)
    assert (run.results[1].text, sorted(runs())) == ("Bought tea.", ["fail", "tea"])


@pytest.mark.asyncio
async def test_an_open_object_stays_open(scripted):
    script = scripted("json")
    properties = {"open": {"type": "object"}, "shut": {"type": "object", "additionalProperties": False}}
    script.tools = [{"name": "save", "inputSchema": {"type": "object", "properties": properties}}]
    async with AsyncClient(script.target) as client:
        [save] = await aload_tools(client)
    assert [each["additionalProperties"] for each in save.args.values()] == [True, False]
