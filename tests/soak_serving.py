"""Calls a server while its callers vanish at every stage: `make soak`. Linux only.

It fails if an answer is wrong, a tool runs twice, the server logs anything, or anything in it keeps growing.
"""

import argparse
import asyncio
import itertools
import json
import random
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import aiohttp

from mcpdial import AsyncClient, RequestTimeoutError, Stdio
from tests.interop.servers import listening
from tests.support import LEGACY, STATELESS, free_port

COMMAND = [sys.executable, str(Path(__file__).parent / "support" / "soak_tools.py")]
CALLERS = 16
FATES = {"plain": 40, "thread": 20, "progress": 10, "ask": 10, "hasty": 8, "unanswered": 4, "listen": 4, "raw": 4}
MAX_GROWTH = {"objects": 4000, "MiB": 8, "descriptors": 4 * CALLERS, "tasks": 4 * CALLERS}


async def vanish(url, http, number):
    """Send half a body, or open a legacy session with a stream and a call, and never come back."""
    if number % 2:
        _, writer = await asyncio.open_connection("127.0.0.1", int(url.split(":")[2].split("/")[0]))
        writer.write(b'POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\n{"jsonrpc"')
        await asyncio.sleep(0.001)
        writer.transport.abort()
        return
    message = {"jsonrpc": "2.0", "id": 1, "method": "initialize"}
    async with http.post(url, json=message | {"params": {"protocolVersion": LEGACY, "capabilities": {}}}) as response:
        session = {"Mcp-Session-Id": response.headers["Mcp-Session-Id"]}
    params = {"name": "echo", "arguments": {"n": number, "fate": "progress"}, "_meta": {"progressToken": 1}}
    call = message | {"method": "tools/call", "params": params}
    for request in (http.get(url, headers=session), http.post(url, headers=session, json=call)):
        (await request).close()


async def call(client, http, number, fate, late):
    """Says whether it was answered."""
    tool, arguments = "in_thread" if fate == "thread" else "echo", {"n": number, "fate": fate}
    if fate == "listen":
        async with client.listen(tools=True):
            return False
    if fate == "raw" and hasattr(client.target, "url"):
        await vanish(client.target.url, http, number)
        return False
    if fate == "unanswered" and client.protocol_version == STATELESS:
        await client.try_call_tool(tool, arguments, defer=["elicitation"])
        return False
    with suppress(RequestTimeoutError):
        seconds = 0.0002 * (1 + number % 50) if fate == "hasty" else 60
        result = await client.call_tool(tool, arguments, max_time=seconds, on_progress=lambda _: None)
        if result.text.startswith("No answer to"):  # a busy machine can stall the client past the short answer_time
            late.append(number)
            return False
        assert result.text == str(number), f"call {number} ({fate}) got {result.text}"
        return True
    assert fate == "hasty", f"call {number} ({fate}) was left waiting"
    return False


async def soak(transport, version, calls, seed):
    """Gives a line of figures, or raises AssertionError."""
    fates = random.Random(f"{seed} {transport} {version}").choices(list(FATES), FATES.values(), k=calls)
    numbers, answered, late, readings = iter(range(calls)), set(), [], []

    async def caller(some):
        answered.update([number for number in some if await call(client, http, number, fates[number], late)])

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        target = Stdio(*COMMAND, str(folder))
        if transport == "http":
            stack.enter_context(listening([*COMMAND, str(folder), str(port := free_port())], port))
            target = f"http://127.0.0.1:{port}/mcp"
        client = AsyncClient(target, protocol_version=version, on_elicitation=lambda _: {"action": "accept"})
        async with client, aiohttp.ClientSession() as http:
            for some in (itertools.islice(numbers, calls // 4), numbers):
                await asyncio.gather(*(caller(some) for _ in range(CALLERS)))
                await asyncio.sleep(2)  # for what was abandoned to expire
                readings.append(json.loads((await client.call_tool("in_use")).text))
        runs = Counter(map(int, (folder / "ledger").read_bytes().split()))
        assert not (logged := (folder / "log").read_text()), logged
    assert answered and answered <= runs.keys() and max(runs.values()) == 1, runs.most_common(1)
    assert len(late) <= CALLERS, f"more answers were lost than one stall explains: {late}"
    growth = {name: readings[1][name] - readings[0][name] for name in MAX_GROWTH}
    assert all(growth[name] <= MAX_GROWTH[name] for name in growth), f"it grew by {growth}"
    shown = ", ".join(f"{amount:+} {name}" for name, amount in growth.items())
    return f"server {transport} {version}: {calls} calls, {calls - len(answered)} abandoned; growth: {shown}"


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--calls", type=int, default=200_000, help="for each transport")
    arguments.add_argument("--seed", type=int, default=0)
    chosen, _ = arguments.parse_known_args()  # the rest are for the client's soak
    for transport, version in itertools.product(("stdio", "http"), (STATELESS, LEGACY)):
        print(asyncio.run(soak(transport, version, chosen.calls // 2, chosen.seed)), flush=True)


if __name__ == "__main__":
    main()
