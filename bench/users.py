"""Prints what views cost, and the memory after many users: python -m bench.users"""

import asyncio
import gc
import os
import statistics
from contextlib import AsyncExitStack
from pathlib import Path
from time import perf_counter

from mcpdial import AsyncClient, AsyncHub, Client, Http, Stdio
from mcpdial.auth import Bearer

from .measure import served
from .workloads import Workload

ROUNDS, CALLS, USERS = 31, 200, 100_000
TOKEN = "a-token-of-the-usual-length-0123456789"


def ask(params):
    return {"action": "decline"}


async def microseconds(call):
    started = perf_counter()
    for _ in range(CALLS):
        if asyncio.iscoroutine(result := call()):
            result = await result
    assert not result.is_error
    return (perf_counter() - started) / CALLS * 1e6


async def compare(title, source, tool, credentials):
    def view():
        return source.for_user("ann", on_elicitation=ask, **credentials())

    kept = view()
    calls = [lambda: source.call_tool(tool, {"n": 1}), lambda: kept.call_tool(tool, {"n": 1})]
    calls.append(lambda: view().call_tool(tool, {"n": 1}))
    rounds = [[await microseconds(call) for call in calls] for _ in range(ROUNDS)]  # in turns, for the noise
    ratios = [statistics.median(times[n] / times[0] for times in rounds) - 1 for n in (1, 2)]
    plain = statistics.median(times[0] for times in rounds)
    print(f"| {title} | {plain:.0f} µs | {ratios[0]:+.1%} | {ratios[1]:+.1%} |", flush=True)


async def cost_of_views():
    print("| A small call | Plain | Through a view | Through a new view each time |\n| --- | --- | --- | --- |")
    for transport, title in (("stdio", "stdio"), ("json", "HTTP")):
        with served(Workload("", transport)) as (address, _):
            target = Stdio(*address) if transport == "stdio" else Http(address, auth=Bearer(TOKEN))
            own = dict if transport == "stdio" else lambda: {"auth": Bearer(TOKEN + "-ann")}
            async with AsyncExitStack() as stack:
                client = await stack.enter_async_context(AsyncClient(target, on_elicitation=ask))
                await compare(title, client, "double", own)
                await compare(
                    f"{title}, blocking", stack.enter_context(Client(target, on_elicitation=ask)), "double", own
                )
                hub = await stack.enter_async_context(AsyncHub({"s": target}, on_elicitation=ask))
                await compare(f"{title}, hub", hub, "s__double", lambda own=own: {"per_server": {"s": own()}})


def megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


async def memory(title, source, tool, has_tokens):
    async def visit(numbers):
        for number in numbers:
            own = {"auth": Bearer(f"{TOKEN}-{number}")} if has_tokens else {}
            assert not (await source.for_user(f"user{number}", **own).call_tool(tool, {"n": 1})).is_error

    sizes, started = [], perf_counter()
    async with source:
        for first, last in ((0, USERS // 10), (USERS // 10, USERS // 2), (USERS // 2, USERS)):
            await visit(range(first, last))
            sizes.append(f"{megabytes():.0f} MB")
    print(f"| {title} |", " | ".join(sizes), f"| {(perf_counter() - started) / USERS * 1e6:.0f} µs |", flush=True)


async def memory_of_users():
    print("\n| Resident memory after | 10,000 users | 50,000 | 100,000 | A new user's call |\n|" + " --- |" * 5)
    with served(Workload("", "stdio")) as (command, _):
        await memory("A shared process", AsyncClient(Stdio(*command)), "double", False)
    for title, is_legacy in (("HTTP", False), ("HTTP, legacy sessions", True)):
        with served(Workload("", "json", legacy=is_legacy)) as (url, _):
            await memory(title, AsyncClient(url), "double", True)
            if not is_legacy:
                await memory(f"{title}, hub", AsyncHub({"s": url}), "s__double", True)


if __name__ == "__main__":
    asyncio.run(cost_of_views())
    asyncio.run(memory_of_users())
