import pytest
from agents import RunConfig, Runner

from mcpdial import AsyncHub
from mcpdial.adapters.openai_agents import McpServer
from mcpdial.testing.demo import demo
from tests.frameworks.drivers import OPENAI_AGENTS, Run

pytestmark = pytest.mark.asyncio


async def test_its_own_approval(client, runs):
    run = Run([[("buy", {"item": "tea"})]])
    agent = OPENAI_AGENTS.agent(McpServer(client, require_approval={"buy": "always"}), run)
    paused = await Runner.run(agent, "Go.")
    assert runs() == []
    (state := paused.to_state()).approve(paused.interruptions[0])
    await Runner.run(agent, state)
    assert (run.results[0].text, runs()) == ("Bought tea.", ["tea"])


async def test_a_wrong_name_can_go_back_to_the_model(client, runs):
    run = Run([[("buy", {"item": "tea"})], [("call_tool", {"name": "buy", "arguments": {"item": "tea"}})]])
    config = RunConfig(tool_not_found_behavior="return_error_to_model")
    await Runner.run(OPENAI_AGENTS.agent(McpServer(client, search=True), run), "Go.", run_config=config)
    assert (run.results[1].text, runs()) == ("Bought tea.", ["tea"])


async def test_meta_and_structured_results_reach_its_hooks(client):
    seen = {}
    server = McpServer(
        client,
        tool_meta_resolver=lambda context: {"shop/user": "ann"},
        custom_data_extractor=lambda context: seen.update({context.tool_name: context}),
    )
    run = await OPENAI_AGENTS.run(server, [(name, {}) for name in ("request_meta", "summary", "receipt", "fail")])
    assert run.results[0].text == "ann"
    assert seen["summary"].structured_content == {"city": "Oslo", "degrees": 12}
    assert (seen["receipt"].result_meta["shop/order"], seen["receipt"].is_error, seen["fail"].is_error) == (
        7,
        False,
        True,
    )


async def test_instructions(client):
    server = McpServer(client)
    assert (await OPENAI_AGENTS.run(server, instructions=server.instructions)).instructions == "Prices are in euros."


async def test_prompts_and_resources_are_as_its_own(client, command):
    async def read(server):
        return [
            (await server.list_prompts()).prompts,
            (await server.get_prompt("greet", {"name": "Ada"})).messages,
            (await server.list_resources()).resources,
            (await server.list_resource_templates()).resource_templates,
            (await server.read_resource("shop://items/tea")).contents,
        ]

    async with OPENAI_AGENTS.built_in(*command) as theirs:
        assert await read(theirs) == (ours := await read(McpServer(client)))
    assert all(ours)


async def test_a_hubs_prompts_and_resources():
    async with AsyncHub({"demo": demo}) as hub:
        server = McpServer(hub)
        assert (await server.list_prompts()).prompts[0].name == "demo__review"
        assert (await server.read_resource("demo://squares/7")).contents[0].text == "49"


async def test_a_handlers_exception_goes_to_its_error_function(client, runs):
    server = McpServer(client, on_progress=lambda _: 1 / 0, failure_error_function=lambda _, error: str(error))
    [result] = (await OPENAI_AGENTS.run(server, [("work", {"seconds": 5})])).results
    assert ("division by zero" in result.text, runs()) == (True, ["work"])
