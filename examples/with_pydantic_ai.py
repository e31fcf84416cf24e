"""A hub's tools in a Pydantic AI agent."""

import asyncio
import sys

from pydantic_ai import Agent, Tool

from mcpdial import AsyncHub, AsyncToolbox


def as_tool(toolbox, function):
    async def call(**arguments):
        [message] = await toolbox.run([{"id": "", "function": {"name": function["name"], "arguments": arguments}}])
        return message["content"]

    return Tool.from_schema(call, function["name"], function.get("description"), function["parameters"])


async def ask(config, model, question):
    async with AsyncHub.from_config(config) as hub:
        toolbox = AsyncToolbox(hub, "openai-chat")
        agent = Agent(model, tools=[as_tool(toolbox, each["function"]) for each in await toolbox.definitions()])
        return (await agent.run(question)).output


if __name__ == "__main__":
    print(asyncio.run(ask(*sys.argv[1:])))
