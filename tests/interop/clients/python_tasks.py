"""Runs tasks in the form of 2025-11-25, through version 1 of the official SDK. python python_tasks.py URL|COMMAND..."""

import asyncio
import json
import sys
from contextlib import AsyncExitStack

import mcp
from python_sdk import connect, elicit


async def main(first, *rest):
    target = mcp.StdioServerParameters(command=first, args=list(rest)) if rest else first
    async with AsyncExitStack() as stack:
        tasks = (await connect(stack, "legacy", target, elicitation_callback=elicit))[0].experimental
        created = (await tasks.call_tool_as_task("report")).task
        result = await tasks.get_task_result(created.taskId, mcp.types.CallToolResult)
        slow = (await tasks.call_tool_as_task("report", {"seconds": 1000})).task
        async for task in tasks.poll_task(slow.taskId):
            if task.statusMessage:
                message = task.statusMessage
                await tasks.cancel_task(slow.taskId)
    seen = {"created": created.status, "result": result.structuredContent, "message": message, "end": task.status}
    print(json.dumps(seen))


asyncio.run(main(*sys.argv[1:]))
