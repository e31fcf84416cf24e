import pytest
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ModelMessagesTypeAdapter

from mcpdial import AsyncHub
from mcpdial.adapters.pydantic_ai import McpToolset
from mcpdial.testing import Server
from tests.frameworks.drivers import PYDANTIC_AI, Run

pytestmark = pytest.mark.asyncio


async def test_retries_repeat_no_failure(client, runs):
    run = await PYDANTIC_AI.run(McpToolset(client), [("fail", {})], retries=3)
    assert (run.results[0].native.outcome, runs()) == ("failed", ["fail"])


async def test_its_own_approval_and_a_saved_history(client, runs):
    run = Run([[("shop_buy", {"item": "tea"}), *((f"shop_{name}", {}) for name in ("picture", "receipt", "summary"))]])
    toolset = McpToolset(client).approval_required(lambda context, tool, arguments: tool.name == "buy").prefixed("shop")
    agent = Agent(PYDANTIC_AI.model(run), toolsets=[toolset], output_type=[str, DeferredToolRequests])
    paused = await agent.run("Go.")
    assert runs() == []
    history = ModelMessagesTypeAdapter.validate_json(paused.all_messages_json())
    approved = DeferredToolResults(approvals={paused.output.approvals[0].tool_call_id: True})
    await agent.run(message_history=history, deferred_tool_results=approved)
    assert (len(run.results), runs()) == (4, ["tea"])


async def test_a_cut_result_is_whole_in_the_metadata(client):
    [result] = (await PYDANTIC_AI.run(McpToolset(client, max_output=1000), [("long", {})])).results
    assert len(result.text) < 1500
    assert result.native.metadata["structured_content"] == {"result": "word " * 100_000}


async def test_instructions_are_given_only_if_asked_for(target):
    async with AsyncHub({"shop": target, "mute": Server()}) as hub:
        assert (await PYDANTIC_AI.run(McpToolset(hub))).instructions is None
        assert (await PYDANTIC_AI.run(McpToolset(hub["mute"], include_instructions=True))).instructions is None
        assert "in euros" in (await PYDANTIC_AI.run(McpToolset(hub, include_instructions=True))).instructions


async def test_a_handlers_exception_ends_the_run(client, runs):
    with pytest.raises(ZeroDivisionError):
        await PYDANTIC_AI.run(McpToolset(client, on_progress=lambda _: 1 / 0), [("work", {"seconds": 5})], retries=3)
    assert runs() == ["work"]
