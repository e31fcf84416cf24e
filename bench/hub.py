"""Times a hub with slow servers and a hub with many tools, and prints Markdown rows."""

import asyncio
import statistics
import sys
from pathlib import Path
from time import perf_counter

from mcpdial import AsyncClient, AsyncHub, AsyncToolbox, Stdio

SERVER = [sys.executable, "-S", str(Path(__file__).with_name("server.py")), "stdio"]
SLOW_SERVER = Stdio("sh", "-c", 'sleep 1; exec "$@"', "sh", *SERVER)


async def median(work, rounds):
    times = []
    for _ in range(rounds):
        start = perf_counter()
        await work()
        times.append(perf_counter() - start)
    return statistics.median(times)


async def time_to_ready(servers, tools):
    times = []
    for _ in range(3):
        start = perf_counter()
        async with AsyncHub(servers) as hub:
            times.append(perf_counter() - start)
            assert sum(each.tools for each in hub.status().values()) == tools
    return statistics.median(times)


def row(title, seconds):
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    print(f"| {title} | {seconds * scale:.3g} {unit} |", flush=True)


async def main():
    print("| Hub workload | Time |\n| --- | --- |")
    row("One server that takes 1 s to start: ready", await time_to_ready({"s": SLOW_SERVER}, 3))
    row("20 such servers: ready", await time_to_ready({f"s{n}": SLOW_SERVER for n in range(20)}, 60))

    large = Stdio(*SERVER, "--tools", "500")
    servers = {f"s{n}": large for n in range(10)}
    row("5,000 tools on 10 servers: ready", await time_to_ready(servers, 5000))
    async with AsyncHub(servers) as hub, AsyncClient(large) as client:
        row("5,000 tools: `list_tools()`", await median(hub.list_tools, 9))
        async with AsyncClient(Stdio(*SERVER, "--tools", "5000")) as single:
            row("5,000 tools of one server, on a single client", await median(single.list_tools, 9))
        first = await median(lambda: AsyncToolbox(hub, "anthropic").definitions(), 9)
        row("5,000 tools: a toolbox's first definitions for Anthropic", first)
        row("5,000 tools: its later ones", await median(AsyncToolbox(hub, "anthropic").definitions, 9))
        through_hub, direct = [], []
        for _ in range(9):  # in turns, so that the machine's noise falls on both
            through_hub.append(await median(lambda: hub.call_tool("s9__double", {"n": 1}), 500))
            direct.append(await median(lambda: client.call_tool("double", {"n": 1}), 500))
        row("5,000 tools: a small call", statistics.median(through_hub))
        row("The same call on a single client", statistics.median(direct))


if __name__ == "__main__":
    asyncio.run(main())
