"""Times one Python client. Reads jobs as lines of JSON, and prints the seconds that one operation took in each.

python bench/worker.py mcpdial|mcp|fastmcp
"""

import asyncio
import contextlib
import json
import statistics
import sys
import time

WARM_UP, MEASURE, BATCH = 0.3, 0.7, 0.05
LIBRARY = sys.argv[1]


def new_client(target, blocking=False):
    """With default settings, so each library validates what it would for a user."""
    is_url = isinstance(target, str)
    if LIBRARY == "mcpdial":
        from mcpdial import AsyncClient, Client, Stdio

        return (Client if blocking else AsyncClient)(target if is_url else Stdio(*target))
    if LIBRARY == "mcp":
        from mcp import Client, StdioServerParameters

        return Client(target if is_url else StdioServerParameters(command=target[0], args=target[1:]))
    from fastmcp import Client
    from fastmcp.client.transports import StdioTransport

    return Client(target if is_url else StdioTransport(target[0], target[1:], keep_alive=False))


def operation(job, n):
    """The method, its arguments, and the check of its answer."""
    size = job["size"]
    match job["operation"]:
        case "small":
            return "call_tool", ("double", {"n": n % 100}), lambda result: result.content[0].text == str(n % 100 * 2)
        case "list":
            return "list_tools", (), lambda result: len(getattr(result, "tools", result)) == size
        case "rows":
            return "call_tool", ("rows", {"rows": size}), lambda r: r.structured_content["rows"][-1]["id"] == size - 1
        case "text":
            return "call_tool", ("text", {"size": size}), lambda result: len(result.content[0].text) == size


def batches(width):
    """Yields how many operations each lane should do next, and ends with the median time of one."""
    count, samples, began = 1, [], time.perf_counter()
    while time.perf_counter() - began < WARM_UP + MEASURE or len(samples) < 3:
        start = time.perf_counter()
        yield count
        each = (time.perf_counter() - start) / count
        count = max(1, round(BATCH / each))
        if start - began > WARM_UP:
            samples.append(each / width)
    print(statistics.median(samples), flush=True)


async def run_async(job, task_group, start):
    operations = [operation(job, n) for n in range(100)]

    async def lane(client, count):
        for n in range(count):
            method, arguments, is_right = operations[n % 100]
            assert is_right(await getattr(client, method)(*arguments))

    async with new_client(job["target"]) as client:
        for count in batches(job["width"]):
            async with task_group() as group:
                for _ in range(job["width"]):
                    start(group, lane, client, count)


def run_blocking(job):
    operations = [operation(job, n) for n in range(100)]
    with contextlib.ExitStack() as stack:
        if LIBRARY == "mcpdial":
            client = stack.enter_context(new_client(job["target"], blocking=True))
            call = lambda method, *arguments: method(*arguments)  # noqa: E731
        else:
            from anyio.from_thread import start_blocking_portal

            portal = stack.enter_context(start_blocking_portal())
            client = stack.enter_context(portal.wrap_async_context_manager(new_client(job["target"])))
            call = portal.call
        for count in batches(1):
            for n in range(count):
                method, arguments, is_right = operations[n % 100]
                assert is_right(call(getattr(client, method), *arguments))


for line in sys.stdin:
    job = json.loads(line)
    if job["runtime"] == "blocking":
        run_blocking(job)
    elif job["runtime"] == "trio":
        import trio

        trio.run(run_async, job, trio.open_nursery, lambda group, *call: group.start_soon(*call))
    else:
        asyncio.run(run_async(job, asyncio.TaskGroup, lambda group, lane, *args: group.create_task(lane(*args))))
