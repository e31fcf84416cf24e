"""A hub's tools in an agent of the OpenAI Agents SDK."""

import asyncio
import sys

from agents import Agent, FunctionTool, Runner

from mcpdial import AsyncHub, AsyncToolbox


def as_tool(toolbox, function):
    async def call(context, arguments):
        [message] = await toolbox.run([{"id": "", "function": {"name": function["name"], "arguments": arguments}}])
        return message["content"]

    # Strict mode would make every optional argument a required one.
    description = function.get("description", "")
    return FunctionTool(function["name"], description, function["parameters"], call, strict_json_schema=False)


async def ask(config, model, question):
    async with AsyncHub.from_config(config) as hub:
        toolbox = AsyncToolbox(hub, "openai-chat")
        tools = [as_tool(toolbox, each["function"]) for each in await toolbox.definitions()]
        return (await Runner.run(Agent(name="Assistant", model=model, tools=tools), question)).final_output


if __name__ == "__main__":
    print(asyncio.run(ask(*sys.argv[1:])))
