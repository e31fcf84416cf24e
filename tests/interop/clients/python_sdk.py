"""Uses server.py through version 1 or 2 of the official SDK's client, and prints what it saw.

python python_sdk.py auto|legacy URL|COMMAND...
"""

import asyncio
import json
import sys
from contextlib import AsyncExitStack

import mcp
from mcp import types

README = "demo://readme"


async def elicit(context, params):
    return types.ElicitResult(action="accept", content={"name": "Ada"})


async def sample(context, params):
    return types.CreateMessageResult(role="assistant", model="m", content=types.TextContent(type="text", text="Hello"))


async def roots(context):
    return types.ListRootsResult(roots=[types.Root(uri="file:///work")])


def wire(value):
    return value.model_dump(by_alias=True, mode="json")


async def connect(stack, mode, target, **callbacks):
    """The client, and the version that it speaks."""
    if hasattr(mcp, "Client"):
        client = await stack.enter_async_context(mcp.Client(target, mode=mode, **callbacks))
        return client, client.protocol_version
    from mcp.client.streamable_http import streamable_http_client

    streams = await stack.enter_async_context(
        streamable_http_client(target) if isinstance(target, str) else mcp.stdio_client(target)
    )
    session = await stack.enter_async_context(mcp.ClientSession(*streams[:2], **callbacks))
    return session, (await session.initialize()).protocolVersion


async def main(mode, first, *rest):
    steps, events = [], asyncio.Queue()

    async def progress(done, total, message):
        steps.append(done)

    async def on_message(message):
        if (method := wire(message).get("method", "")).endswith(("changed", "updated")):
            events.put_nowait(method)

    async def text(tool, arguments=None, **options):
        return (await client.call_tool(tool, arguments, **options)).content[0].text

    target = mcp.StdioServerParameters(command=first, args=list(rest)) if rest else first
    callbacks = {"elicitation_callback": elicit, "sampling_callback": sample, "list_roots_callback": roots}
    async with AsyncExitStack() as stack:
        client, version = await connect(stack, mode, target, message_handler=on_message, **callbacks)
        if mode == "auto":
            await stack.enter_async_context(client.listen(tools_list_changed=True, resource_subscriptions=[README]))
        else:
            await client.subscribe_resource(README)
        await text("wait", {"seconds": 0.05}, progress_callback=progress)
        review = types.PromptReference(type="ref/prompt", name="review")
        seen = {
            "version": version,
            "sum": await text("add", {"a": 2, "b": 3}),
            "counts": wire(await client.call_tool("count", {"text": "a b"}))["structuredContent"],
            "numbers": wire(await client.call_tool("numbers"))["structuredContent"],
            "report": wire(await client.call_tool("report"))["structuredContent"],
            "interview": await text("interview"),
            "square": (await client.read_resource("demo://squares/4")).contents[0].text,
            "role": (await client.get_prompt("review", {"code": "1"})).messages[0].role,
            "completions": (await client.complete(review, {"name": "language", "value": "r"})).completion.values,
            "steps": len(steps),
        }
        await client.call_tool("change")
        seen["events"] = sorted([await events.get(), await events.get()])
        seen["has new tool"] = "new" in [tool.name for tool in (await client.list_tools()).tools]
    print(json.dumps(seen))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
