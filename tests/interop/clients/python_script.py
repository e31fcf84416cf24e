"""Makes some calls through version 1 or 2 of the official SDK's client, and prints their texts.

python python_script.py auto|legacy SCRIPT

SCRIPT is JSON: `command` and `env`, or `url` and `token`; and `calls`, pairs of a tool and its arguments. Like a host,
it lists the tools again when it is told of a change, and calls only what is listed.
"""

import asyncio
import json
import sys
from contextlib import AsyncExitStack

import anyio
import mcp
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client
from python_sdk import elicit, roots, sample, wire


async def main(mode, script):
    changed = asyncio.Event()

    async def on_message(message):
        if wire(message).get("method") == "notifications/tools/list_changed":
            changed.set()

    callbacks = {"elicitation_callback": elicit, "sampling_callback": sample, "list_roots_callback": roots}
    async with AsyncExitStack() as stack:
        if "url" in script:
            http = await stack.enter_async_context(
                create_mcp_http_client({"Authorization": f"Bearer {script['token']}"})
            )
            transport = streamable_http_client(script["url"], http_client=http)
        else:
            command, *args = script["command"]
            transport = mcp.stdio_client(mcp.StdioServerParameters(command=command, args=args, env=script["env"]))
        if hasattr(mcp, "Client"):
            client = mcp.Client(transport, mode=mode, message_handler=on_message, **callbacks)
            version = (await stack.enter_async_context(client)).protocol_version
        else:
            streams = await stack.enter_async_context(transport)
            client = mcp.ClientSession(*streams[:2], message_handler=on_message, **callbacks)
            version = (await (await stack.enter_async_context(client)).initialize()).protocolVersion
        if mode == "auto":
            await stack.enter_async_context(client.listen(tools_list_changed=True))
        texts = []
        for name, arguments in script["calls"]:
            while name not in [tool.name for tool in (await client.list_tools()).tools]:
                await changed.wait()
                changed.clear()
            result = await client.call_tool(name, arguments)
            texts.append("\n".join(part.text for part in result.content if part.type == "text"))
        print(json.dumps({"version": version, "texts": texts}))


try:
    asyncio.run(main(sys.argv[1], json.loads(sys.argv[2])))
except* anyio.BrokenResourceError:  # version 1 raises it if a notification arrives while it closes
    pass
