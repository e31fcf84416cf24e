"""Times each framework's adapter against the framework's own MCP support, and prints Markdown rows.

It runs in the frameworks' environment, with the tests' scripted models and a server that costs almost nothing.
"""

import asyncio
import json
import statistics
from time import perf_counter

from agents.tool_context import ToolContext
from pydantic_ai import RunContext, RunUsage

from mcpdial import AsyncClient, Stdio
from mcpdial.adapters.langchain import aload_tools
from tests.frameworks.drivers import LANGCHAIN, OPENAI_AGENTS, PYDANTIC_AI, Run

from .measure import SERVER

FRAMEWORKS = {"LangChain": LANGCHAIN, "Pydantic AI": PYDANTIC_AI, "OpenAI Agents SDK": OPENAI_AGENTS}
ROUNDS = 7


async def caller(framework, tools, name, arguments):
    """Calls a tool as the framework's agent does, without the agent."""
    if framework is LANGCHAIN:
        tool = next(each for each in tools if each.name == name)
        return lambda: tool.ainvoke({"type": "tool_call", "id": "1", "name": name, "args": arguments})
    if framework is PYDANTIC_AI:
        context = RunContext(deps=None, model=framework.model(None), usage=RunUsage())
        tool = (await tools.get_tools(context))[name]
        return lambda: tools.call_tool(name, arguments, context, tool)
    text = json.dumps(arguments)
    context = ToolContext(None, tool_name=name, tool_call_id="1", tool_arguments=text)
    tool = next(each for each in await framework.agent(tools, Run(())).get_mcp_tools(context) if each.name == name)
    return lambda: tool.on_invoke_tool(context, text)


async def row(title, works, repeats, expected):
    """In turns, so that the machine's noise falls on both."""
    times = [[], []]
    for work in works:
        assert expected in str(await work())
    for _ in range(ROUNDS):
        for work, taken in zip(works, times, strict=True):
            start = perf_counter()
            for _ in range(repeats):
                await work()
            taken.append((perf_counter() - start) / repeats)
    ours, theirs = map(statistics.median, times)
    print(f"| {title} | {ours * 1e3:.3g} ms | {theirs * 1e3:.3g} ms | {theirs / ours:.1f} |", flush=True)


async def compare(title, framework, count):
    program, *arguments = *SERVER, "stdio", "--tools", str(count)
    async with AsyncClient(Stdio(program, *arguments)) as client, framework.built_in(program, arguments, {}) as theirs:
        ours = framework.adapter(client)
        if framework is OPENAI_AGENTS:
            theirs.use_structured_content = True  # or its model would get no rows
        if count == 3:
            both = await aload_tools(client) if framework is LANGCHAIN else ours, theirs
            small = [await caller(framework, each, "double", {"n": 617}) for each in both]
            await row(f"{title}: a small call", small, 100, "1234")
            rows = [await caller(framework, each, "rows", {"rows": 1000}) for each in both]
            await row(f"{title}: a call that gives 1,000 rows", rows, 5, "999th")

        async def run(tools):
            return (await framework.run(tools, [("double", {"n": 617})])).results[0].text

        await row(f"{title}: a run with one call, {count} tools", [lambda: run(ours), lambda: run(theirs)], 3, "1234")


async def main():
    print("| Workload | Adapter | The framework's own | Times as fast |\n| --- | --- | --- | --- |")
    for title, framework in FRAMEWORKS.items():
        for count in (3, 300):
            await compare(title, framework, count)


if __name__ == "__main__":
    asyncio.run(main())
