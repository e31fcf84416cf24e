"""Prints a gateway's own CPU time for a call from HTTP to a stdio upstream: python -m bench.gateway

Beside it are fastmcp's proxy and npm's mcp-proxy, with their defaults. Only ours checks a token, as it does by default.
"""

import asyncio
import ctypes
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

from mcpdial import AsyncClient, Http, McpError
from mcpdial.auth import Bearer
from tests import peers
from tests.interop.servers import listening
from tests.support import LEGACY, STATELESS, free_port

from .measure import HERE, PYTHONS
from .serving import CALLS

ROUNDS, SECONDS = 5, 0.5
GATEWAYS = ("mcpdial", "fastmcp", "mcp-proxy")
FASTMCP = """
import sys
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy

proxy = create_proxy(StdioTransport(sys.argv[2], sys.argv[3:]))
proxy.run("http", host="127.0.0.1", port=int(sys.argv[1]), log_level="warning", show_banner=False)
"""


class Load(NamedTuple):
    title: str
    call: str | None = "Small call"
    """None lists the tools."""
    at_once: int = 1
    version: str = STATELESS
    more_tools: int = 0


LOADS = [
    Load("Small call, one at a time"),
    Load("Small call, 16 at a time", at_once=16),
    Load("Small call, 16 legacy callers", at_once=16, version=LEGACY),
    Load("1,000 rows out", "1,000 rows out"),
    Load("200 kB of text in and out", "200 kB of text in and out"),
    Load("Small call, among 5,000 tools", more_tools=5000),
    Load("Listing 5,000 tools", None, more_tools=5000),
]


def cpu_seconds(pid):
    """Of all its threads, and of none of its children. /proc counts only in hundredths."""
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
    return time.clock_gettime(clock.value)


async def start(stack, name, load):
    """Gives the process, and a client for each caller."""
    upstream = ["env", f"MORE_TOOLS={load.more_tools}", sys.executable, str(HERE / "tools.py"), "mcpdial"]
    port, token = str(free_port()), Path(stack.enter_context(tempfile.TemporaryDirectory()), "token")
    ours = [sys.executable, "-m", "mcpdial", "gateway", f"stdio:{shlex.join(upstream)}"]
    npm = [*peers.NODE, peers.NODE_MODULES / ".bin" / "mcp-proxy"]
    command = {
        "mcpdial": [*ours, "--http", port, "--token-file", token],
        "fastmcp": [PYTHONS["fastmcp"], "-c", FASTMCP, port, *upstream],
        "mcp-proxy": [*npm, "--host", "127.0.0.1", "--port", port, "--", *upstream],
    }[name]
    process = stack.enter_context(listening(command, int(port), stderr=subprocess.DEVNULL))
    target = Http(f"http://127.0.0.1:{port}/mcp", auth=Bearer(token) if name == "mcpdial" else None)
    clients = [AsyncClient(target, protocol_version=load.version) for _ in range(load.at_once)]
    return process, [await stack.enter_async_context(each) for each in clients]


async def microseconds(process, clients, load):
    async def use(client):
        count = 0
        while not count or time.perf_counter() < deadline:
            if load.call is None:
                assert len(await client.list_tools(fresh=True)) > load.more_tools
            else:
                tool, arguments, check = CALLS[load.call]
                assert check(await client.call_tool(tool, arguments))
            count += 1
        return count

    before, deadline = cpu_seconds(process.pid), time.perf_counter() + SECONDS
    counts = await asyncio.gather(*map(use, clients))
    return (cpu_seconds(process.pid) - before) / sum(counts) * 1e6


async def measure(load):
    """The gateways take turns. One of the others that fails has no figure."""
    async with AsyncExitStack() as stack:
        running = {name: await start(stack, name, load) for name in GATEWAYS}
        times = {name: [] for name in GATEWAYS}
        for _ in range(ROUNDS + 1):
            for name in list(times):
                try:
                    times[name].append(await microseconds(*running[name], load))
                except McpError as error:
                    if name == "mcpdial":
                        raise
                    print(f"{name}, {load.title}: {error}", file=sys.stderr)
                    del times[name]
        return {name: statistics.median(each[1:]) for name, each in times.items()}  # the first warms up


async def main():
    print(f"| The gateway's own CPU | {' | '.join(GATEWAYS)} | Against the better |\n{'| --- ' * 5}|")
    for load in LOADS:
        times = await measure(load)
        cells = [f"{times[name]:,.0f} µs" if name in times else "fails" for name in GATEWAYS]
        ours = times.pop("mcpdial")
        ratio = f"{min(times.values()) / ours:.1f}x" if times else ""
        print(f"| {load.title} | {' | '.join(cells)} | {ratio} |", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
