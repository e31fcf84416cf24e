"""Times one Python client. Reads jobs as lines of JSON, and prints the seconds that one operation took in each.

python bench/worker.py mcpdial|mcp|fastmcp
"""

import asyncio
import contextlib
import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from clients import Operation, new_client

WARM_UP, MEASURE, BATCH = 0.3, 0.7, 0.05
LIBRARY = sys.argv[1]


def batches(width):
    """Yields how many operations each lane should do next, and ends by printing the median time of one."""
    count, samples, began = 1, [], time.perf_counter()
    while time.perf_counter() - began < WARM_UP + MEASURE or not samples:
        start = time.perf_counter()
        yield count
        each = (time.perf_counter() - start) / count
        count = max(1, round(BATCH / each))
        if start - began > WARM_UP:
            samples.append(each / width)
    print(statistics.median(samples), flush=True)


async def run_async(job, operation, task_group, start):
    async def lane(client, count):
        for n in range(count):
            assert operation.is_right(await operation.run(client, n), n)

    async with new_client(LIBRARY, job["target"], **operation.handlers) as client:
        for count in batches(job["width"]):
            async with task_group() as group:
                for _ in range(job["width"]):
                    start(group, lane, client, count)


def run_blocking(job, operation):
    def lane(count):
        for n in range(count):
            assert operation.is_right(portal.call(operation.run, client, n) if portal else operation.run(client, n), n)

    with contextlib.ExitStack() as stack:
        client, portal = new_client(LIBRARY, job["target"], blocking=True, **operation.handlers), None
        if LIBRARY != "mcpdial":
            from anyio.from_thread import start_blocking_portal

            portal = stack.enter_context(start_blocking_portal())
            client = portal.wrap_async_context_manager(client)
        client = stack.enter_context(client)
        each_lane = stack.enter_context(ThreadPoolExecutor(job["width"])).map if job["width"] > 1 else map
        for count in batches(job["width"]):
            list(each_lane(lane, [count] * job["width"]))


for line in sys.stdin:
    job = json.loads(line)
    operation = Operation(LIBRARY, job["operation"], job["size"])
    if job["runtime"] == "blocking":
        run_blocking(job, operation)
    elif job["runtime"] == "trio":
        import trio

        trio.run(run_async, job, operation, trio.open_nursery, lambda group, *call: group.start_soon(*call))
    else:
        asyncio.run(run_async(job, operation, asyncio.TaskGroup, lambda group, lane, *a: group.create_task(lane(*a))))
