"""A hub's tools in an agent of the OpenAI Agents SDK."""

import asyncio
import sys

from agents import Agent, Runner

from mcpdial import AsyncHub
from mcpdial.adapters.openai_agents import McpServer


async def ask(config, model, question):
    async with AsyncHub.from_config(config) as hub:
        agent = Agent(name="Assistant", model=model, mcp_servers=[McpServer(hub)])
        return (await Runner.run(agent, question)).final_output


if __name__ == "__main__":
    print(asyncio.run(ask(*sys.argv[1:])))
