"""Uses the demo server through the official SDK's client, and prints what it saw.

python sdk2_client.py auto|legacy URL|COMMAND...
"""

import asyncio
import json
import sys

from mcp import Client, StdioServerParameters
from mcp.types import ElicitResult, PromptReference


async def main(mode, first, *rest):
    steps = []

    async def elicit(context, params):
        return ElicitResult(action="accept", content={"name": "Ada"})

    async def progress(done, total, message):
        steps.append(done)

    target = StdioServerParameters(command=first, args=list(rest)) if rest else first
    async with Client(target, mode=mode, elicitation_callback=elicit) as client:
        await client.call_tool("wait", {"seconds": 0.05}, progress_callback=progress)
        review = PromptReference(type="ref/prompt", name="review")
        seen = {
            "version": client.protocol_version,
            "first tool": (await client.list_tools()).tools[0].name,
            "sum": (await client.call_tool("add", {"a": 2, "b": 3})).content[0].text,
            "counts": (await client.call_tool("count", {"text": "a b"})).structured_content,
            "greeting": (await client.call_tool("greet")).content[0].text,
            "square": (await client.read_resource("demo://squares/4")).contents[0].text,
            "role": (await client.get_prompt("review", {"code": "1"})).messages[0].role,
            "completions": (await client.complete(review, {"name": "language", "value": "r"})).completion.values,
            "steps": len(steps),
        }
    print(json.dumps(seen))


asyncio.run(main(*sys.argv[1:]))
