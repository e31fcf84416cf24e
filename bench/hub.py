"""Times hubs with slow servers, many tools and many servers, and prints Markdown rows."""

import asyncio
import statistics
import sys
import tempfile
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


async def changing_servers():
    """A stateless server that announces its changes has a subscription open beside its calls."""
    large = Stdio(*SERVER, "--tools", "500", "--announces")
    async with AsyncHub({f"s{n}": large for n in range(10)}) as hub, AsyncHub({"s9": Stdio(*SERVER)}) as plain:
        row("5,000 tools on servers that announce changes: `list_tools()`", await median(hub.list_tools, 9))
        row("The same: the first `search_tools()`", await median(lambda: hub.search_tools("double a number"), 1))
        row("The same: later ones", await median(lambda: hub.search_tools("search collection 17 for records"), 99))
        subscribed, unsubscribed = [], []
        for _ in range(9):
            subscribed.append(await median(lambda: hub.call_tool("s9__double", {"n": 1}), 500))
            unsubscribed.append(await median(lambda: plain.call_tool("s9__double", {"n": 1}), 500))
        row("The same: a small call", statistics.median(subscribed))
        row("That call to a server that announces nothing", statistics.median(unsubscribed))
        names = iter(range(9))
        row("`add()` of a small server", await median(lambda: hub.add(f"n{next(names)}", Stdio(*SERVER)), 9))
        row("`restart()` of it", await median(lambda: hub.restart("n0"), 9))
        names = iter(range(9))
        row("`remove()` of it", await median(lambda: hub.remove(f"n{next(names)}"), 9))


async def many_servers():
    servers = {f"s{n}": Stdio(*SERVER, "--tools", "10", "--announces", env={"NUMBER": str(n)}) for n in range(36)}
    listings = []

    def count(message):
        listings.append(message.message.get("method") == "tools/list")

    async def one_call(**options):
        start = perf_counter()
        async with AsyncHub(servers, on_message=count, **options) as hub:
            toolbox = AsyncToolbox(hub, "anthropic")
            assert len(await toolbox.definitions()) == 360
            assert (await hub.call_tool("s7__double", {"n": 1})).text == "2"
            seconds, running = perf_counter() - start, sum(each.state == "ready" for each in hub.status().values())
            await asyncio.sleep(0.5)  # the model's turn
            listings.clear()
            await toolbox.definitions()
            await asyncio.sleep(0.1)  # for the handler to be told
            return seconds, f"{running} running, and {sum(listings)} listings for the next definitions"

    with tempfile.TemporaryDirectory() as folder:
        lazy = {"lazy": True, "lists_folder": folder}
        for title, options in (("all started", {}), ("lazy, first run", lazy), ("lazy, later runs", lazy)):
            seconds, counts = await one_call(**options)
            row(f"36 servers, {title}: connect, define and call ({counts})", seconds)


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
    await changing_servers()
    await many_servers()


if __name__ == "__main__":
    asyncio.run(main())
