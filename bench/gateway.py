"""Prints a gateway's own CPU time for a call from HTTP to a stdio upstream: python -m bench.gateway

Beside it are fastmcp's proxy and npm's mcp-proxy, with their defaults. Only ours checks a token, as it does by default.
"""

import asyncio
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from tests import peers
from tests.interop.servers import listening
from tests.support import LEGACY, STATELESS, free_port

from .load import PATIENCE, HttpCaller, RefusedError, in_turns
from .measure import HERE, PYTHONS
from .serving import connect, echo, listing, rows, small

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
    operation: Callable = small
    at_once: int = 1
    version: str = STATELESS
    more_tools: int = 0


LOADS = [
    Load("Small call, one at a time"),
    Load("Small call, 16 at a time", at_once=16),
    Load("Small call, 16 legacy callers", at_once=16, version=LEGACY),
    Load("1,000 rows out", rows),
    Load("200 kB of text in and out", echo),
    Load("Small call, among 5,000 tools", more_tools=5000),
    Load("Listing 5,000 tools", listing(5000), more_tools=5000),
]


async def start(stack, name, load):
    """Gives the process's id, and its callers."""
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
    bearer = token.read_text().strip() if name == "mcpdial" else None
    opening = (HttpCaller.of(int(port), load.version, bearer and (lambda: bearer)) for _ in range(load.at_once))
    return process.pid, [await connect(stack, each) for each in opening]


async def measure(load):
    """One of the others that fails has no figure."""
    with ExitStack() as stack:
        targets = {}
        for name in GATEWAYS:
            try:
                async with asyncio.timeout(2 * PATIENCE):
                    pid, callers = await start(stack, name, load)
                    await load.operation(callers[0])
                targets[name] = pid, callers
            except RefusedError as error:
                if name == "mcpdial":
                    raise
                print(f"{name}, {load.title}: {error}", file=sys.stderr)
        measured = await in_turns(targets, load.operation, ROUNDS, SECONDS)
        return {name: each.cpu * 1e6 for name, each in measured.items()}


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
