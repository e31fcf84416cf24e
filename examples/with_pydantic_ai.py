"""A hub's tools in a Pydantic AI agent."""

import asyncio
import sys

from pydantic_ai import Agent

from mcpdial import AsyncHub
from mcpdial.adapters.pydantic_ai import McpToolset


async def ask(config, model, question):
    async with AsyncHub.from_config(config) as hub:
        agent = Agent(model, toolsets=[McpToolset(hub)])
        return (await agent.run(question)).output


if __name__ == "__main__":
    print(asyncio.run(ask(*sys.argv[1:])))
