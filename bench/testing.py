"""Times ASGI applications as targets, and recording and replaying, and prints Markdown rows."""

import asyncio
import logging
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

from bench.hub import SERVER, median, row
from mcpdial import Asgi, AsyncClient, Client, Stdio
from mcpdial.testing import Server, record, replay
from tests import peers

SUM = "add", {"a": 2, "b": 3}


def new_app(library):
    if library != "mcpdial":
        from tests.interop.asgi_apps import build

        return build(library, [])[1]()
    server = Server(records=False)

    @server.tool
    async def add(a: int, b: int) -> int:
        return a + b

    return server


def applications(library):
    """In a process of its own, in that library's environment. Each connection starts a new application."""
    logging.disable()  # mcp 1 prints a traceback when a session ends, also over a socket
    connects, calls, closes = [], [], []
    for _ in range(16):
        client, start = Client(Asgi(new_app(library))), perf_counter()
        with client:
            connects.append(perf_counter() - start)
            assert client.call_tool(*SUM).text == "5"
            start = perf_counter()
            for _ in range(20):
                client.call_tool(*SUM)
            calls.append((perf_counter() - start) / 20)
            start = perf_counter()
        closes.append(perf_counter() - start)
    figures = connects[0], *(statistics.median(each[1:]) for each in (connects, calls, closes))
    print(f"| {library} | {' | '.join(f'{each * 1e3:.3g} ms' for each in figures)} |", flush=True)


async def calls(target, count, secrets):
    """The time for each call. With `secrets`, each has a credential of its own."""
    async with AsyncClient(target) as client:
        start = perf_counter()
        for n in range(count):
            await client.call_tool("double", {"n": n} | ({"api_key": f"{secrets}-{n:08}"} if secrets else {}))
        return (perf_counter() - start) / count


async def first_list(target):
    async with AsyncClient(target) as client:
        assert await client.list_tools()


async def recordings(path):
    print("\n| Recording workload | Time |\n| --- | --- |")
    real = Stdio(*SERVER)
    row("A small call over stdio", await calls(real, 10_000, None))
    for count, secrets in ((10_000, None), (1000, "key"), (10_000, "key")):
        title = f"{count:,} calls{', each with its own secret' if secrets else ''}"
        with record(real, path) as target:
            row(f"{title}: one, while recording", await calls(target, count, secrets))
            start = perf_counter()
        row(f"{title}: masking and saving", perf_counter() - start)
        start, target = perf_counter(), replay(path)
        row(f"{title}: loading", perf_counter() - start)
        row(f"{title}: one, replayed", await calls(target, count, secrets and "other"))

    real = Stdio(*peers.node_program("server-everything"), "stdio")
    with record(real, path) as target:
        await first_list(target)
    row("server-everything: start, list and close", await median(lambda: first_list(real), 5))
    row("The same from its recording, with loading", await median(lambda: first_list(replay(path)), 5))


def main():
    print("| ASGI application on | First connect, with imports | Later connects | A small call | Close |")
    print("| --- | --- | --- | --- | --- |", flush=True)
    subprocess.run([sys.executable, "-m", "bench.testing", "mcpdial"], check=True)
    for library in ("mcp2", "mcp1.30", "fastmcp"):
        subprocess.run([*peers.with_mcpdial(library, "bench.testing"), library], check=True)
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(recordings(Path(folder, "recording.json")))


if __name__ == "__main__":
    applications(sys.argv[1]) if sys.argv[1:] else main()
