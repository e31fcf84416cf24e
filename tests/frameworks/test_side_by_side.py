"""Each adapter and its framework's own MCP support, with the same script and the same server."""

import asyncio
import functools
import json
from dataclasses import replace

import pytest
from pydantic_ai.mcp import get_mcp_tool_result_metadata

from mcpdial import AsyncClient
from tests.frameworks.drivers import LANGCHAIN, OPENAI_AGENTS, PYDANTIC_AI
from tests.frameworks.server import PDF, PNG, WAV

CALLS = {
    "add": {"a": 19, "b": 23},
    "weather": {"city": "Köln"},
    "chart": {"points": 3},
    **{name: {} for name in ("numbers", "summary", "picture", "document", "references", "receipt", "fail", "sound")},
}


def with_return_schemas(context, tools):
    return [replace(tool, include_return_schema=bool(tool.return_schema)) for tool in tools]


@pytest.fixture(scope="module")
def compare(command, target):
    """Gives, for a framework, our run and its own, each with its results by tool."""

    async def run(framework, tools, calls):
        tools = tools.prepared(with_return_schemas) if framework is PYDANTIC_AI else tools
        run = await framework.run(tools, list(calls.items()), [("grow", {})])
        run.results = dict(zip(calls, run.results, strict=False))
        return run

    async def ours(framework):
        options = {} if framework is OPENAI_AGENTS else {"include_instructions": True}
        async with AsyncClient(target) as client:
            return await run(framework, framework.adapter(client, **options), CALLS)

    async def theirs(framework):
        # LangChain's own raises on audio.
        calls = {name: given for name, given in CALLS.items() if (framework, name) != (LANGCHAIN, "sound")}
        async with framework.built_in(*command) as tools:
            return await run(framework, tools, calls)

    async def both(framework):
        return await asyncio.gather(ours(framework), theirs(framework))

    return functools.cache(lambda framework: asyncio.run(both(framework)))


def test_definitions(framework, compare):
    ours, theirs = (run.tools[0] for run in compare(framework))
    assert ours.keys() == theirs.keys() - {"press"}  # which is for the user alone
    for name, tool in ours.items():
        assert (tool.description or "") == (theirs[name].description or "")
        assert framework.schema(tool) == framework.schema(theirs[name])
    assert framework.is_read_only(ours["add"]) is framework.is_read_only(theirs["add"]) is True


def test_text_and_images(framework, compare):
    for run in compare(framework):
        assert run.results["add"][:2] == (["42"], False)
        assert json.loads(run.results["weather"].text) == {"city": "Köln", "degrees": 21}
        assert run.results["numbers"].parts == ["1", "2", "3"]
        assert run.results["picture"].parts == ["A dot.", ("image/png", PNG)]


def test_a_failed_tool(framework, compare):
    ours, theirs = (run.results["fail"] for run in compare(framework))
    assert "Out of stock." in theirs.text
    assert theirs.text in ours.text
    assert ours.failed


def test_resources(framework, compare):
    for run in compare(framework):
        assert "No refunds." in run.results["references"].text
        assert "shop://prices" in str(run.results["references"].parts)


@pytest.mark.parametrize(
    ("driver", "name", "part"),
    [
        (LANGCHAIN, "document", ("application/pdf", PDF)),
        (PYDANTIC_AI, "document", ("application/pdf", PDF)),
        (PYDANTIC_AI, "sound", ("audio/wav", WAV)),
    ],
)
def test_other_media(compare, driver, name, part):
    for run in compare(driver):
        assert part in run.results[name].parts


@pytest.mark.parametrize("driver", [LANGCHAIN, OPENAI_AGENTS])
def test_media_that_a_framework_cannot_carry_is_named(compare, driver):
    sound = compare(driver)[0].results["sound"]
    assert sound[:2] == (["[Content of type audio/wav was left out.]"], False)


def test_a_summary_comes_with_its_data(framework, compare):
    summary, data = compare(framework)[0].results["summary"].parts
    assert (summary, json.loads(data)) == ("It is mild.", {"city": "Oslo", "degrees": 12})


def test_what_is_for_the_user_is_kept_from_the_model(framework, compare):
    seen = compare(framework)[0].results["receipt"].text
    assert ("Paid." in seen, "4242" in seen) == (True, False)


def test_a_new_tool_is_offered_at_the_next_turn(framework, compare):
    first, _, last = compare(framework)[0].tools
    assert last.keys() - first.keys() == {"new"}


def test_langchain_metadata_and_artifacts(compare):
    ours, theirs = compare(LANGCHAIN)
    for name, tool in ours.tools[0].items():
        assert tool.metadata == theirs.tools[0][name].metadata
    for name, result in theirs.results.items():
        assert (ours.results[name].native.artifact, ours.results[name].failed) == (
            result.native.artifact,
            result.failed,
        )
    assert ours.results["add"].native.artifact == {"structured_content": {"result": 42}}
    assert ours.instructions == "Prices are in euros."


def test_pydantic_ai_definitions_and_instructions(compare):
    ours, theirs = compare(PYDANTIC_AI)
    for name, tool in ours.tools[0].items():
        other = theirs.tools[0][name]
        assert (tool.annotations, tool.description or "") == (other.annotations, other.description or "")
        assert (tool.metadata["meta"], tool.metadata["annotations"]) == (
            other.metadata["meta"],
            other.metadata["annotations"],
        )
    assert '"type": "integer"' in ours.tools[0]["add"].description  # where this model is given the return schema
    assert ours.instructions == theirs.instructions
    assert "Prices are in euros." in ours.instructions


def test_pydantic_ai_values_and_metadata(compare):
    ours, theirs = ({name: each.native for name, each in run.results.items()} for run in compare(PYDANTIC_AI))
    for name in ("add", "weather", "numbers", "picture", "sound", "chart", "fail"):
        assert (ours[name].content, ours[name].outcome) == (theirs[name].content, theirs[name].outcome)
    for name in CALLS:
        assert get_mcp_tool_result_metadata(ours[name]) == get_mcp_tool_result_metadata(theirs[name])
    assert ours["add"].content == 42
    assert get_mcp_tool_result_metadata(ours["receipt"]).user_content[0].content == "Card 4242"
    assert ours["summary"].metadata["structured_content"] == theirs["summary"].content
    app, other = ours["chart"].metadata["mcp_app"], theirs["chart"].metadata["mcp_app"]
    assert app | {"result": app["result"]["content"]} == other | {"result": other["result"]["content"]}


def test_openai_agents_annotations(compare):
    ours, theirs = (run.tools[0] for run in compare(OPENAI_AGENTS))
    for name, tool in ours.items():
        other = theirs[name]
        assert (tool.mcp_annotations, tool.strict_json_schema) == (other.mcp_annotations, other.strict_json_schema)


def test_what_the_manual_says_of_the_frameworks_own(framework, compare):
    theirs = compare(framework)[1]
    assert ("press" in theirs.tools[0]) == ("4242" in theirs.results["receipt"].text) == (framework is not PYDANTIC_AI)
    assert not all(each in theirs.results["summary"].text for each in ("mild", "Oslo"))
    assert theirs.results["fail"].failed == (framework is not OPENAI_AGENTS)
    assert ("new" in theirs.tools[-1]) == (framework is OPENAI_AGENTS)
