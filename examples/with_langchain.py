"""A hub's tools in a LangChain agent."""

import asyncio
import sys

from langchain.agents import create_agent
from langchain_core.tools import StructuredTool

from mcpdial import AsyncHub, AsyncToolbox


def as_tool(toolbox, function):
    async def call(**arguments):
        [message] = await toolbox.run([{"id": "", "function": {"name": function["name"], "arguments": arguments}}])
        return message["content"]

    return StructuredTool(
        name=function["name"],
        description=function.get("description", ""),
        args_schema=function["parameters"],
        coroutine=call,
    )


async def ask(config, model, question):
    async with AsyncHub.from_config(config) as hub:
        toolbox = AsyncToolbox(hub, "openai-chat")
        agent = create_agent(model, [as_tool(toolbox, each["function"]) for each in await toolbox.definitions()])
        state = await agent.ainvoke({"messages": [{"role": "user", "content": question}]})
        return state["messages"][-1].text


if __name__ == "__main__":
    print(asyncio.run(ask(*sys.argv[1:])))
