"""Prints the CPU time that a server spends on a call, beside the official SDK's: python -m bench.serving"""

import asyncio
import statistics
import subprocess
from contextlib import AsyncExitStack, closing
from time import perf_counter

from mcpdial import AsyncClient, Http, Stdio
from mcpdial.auth import Bearer
from tests.interop.servers import listening
from tests.server.logins import Issuer, key, signed
from tests.support import LEGACY, STATELESS, free_port

from .measure import HERE, PYTHONS

ROUNDS, SECONDS = 7, 0.3
FRAMEWORKS = ("mcpdial", "mcp")
TEXT = 'She said, "the café is shut."\n\tSo we left.\n' * 5000
# Each has its tool, its arguments, and the check of its result.
CALLS = {
    "Small call": ("double", {"n": 21}, lambda result: result.text == "42"),
    "Small call, plain function": ("double_in_thread", {"n": 21}, lambda result: result.text == "42"),
    "1,000 rows out": ("table", {"size": 1000}, lambda result: len(result.structured_content["rows"]) == 1000),
    "200 kB of text in and out": ("echo", {"text": TEXT}, lambda result: result.text == TEXT),
}


async def microseconds(client, tool, arguments, check):
    before, deadline, count = float((await client.call_tool("cpu_seconds")).text), perf_counter() + SECONDS, 0
    while perf_counter() < deadline:
        assert check(await client.call_tool(tool, arguments))
        count += 1
    return (float((await client.call_tool("cpu_seconds")).text) - before) / count * 1e6


async def connect(stack, framework, transport, version):
    command = [PYTHONS[framework], str(HERE / "tools.py"), framework]
    target = Stdio(*command)
    if transport == "HTTP":
        stack.enter_context(listening([*command, str(port := free_port())], port, stderr=subprocess.DEVNULL))
        target = f"http://127.0.0.1:{port}/mcp"
    return await stack.enter_async_context(AsyncClient(target, protocol_version=version))


async def connect_with_jwt(stack, framework, *, reuses):
    issuer, port, signing_key = stack.enter_context(closing(Issuer())), free_port(), key("bench", "RSA", 2048)
    issuer.keys, url = [signing_key.as_dict(private=False)], f"http://127.0.0.1:{port}/mcp"
    command = [PYTHONS[framework], str(HERE / "tools.py"), framework, str(port), issuer.url]
    stack.enter_context(listening(command, port, stderr=subprocess.DEVNULL))

    def new_token():
        return signed(issuer.claims(url, jti=str(perf_counter())), signing_key, "RS256")

    auth = Bearer(new_token()) if reuses else Bearer(new_token, user="ann")
    return await stack.enter_async_context(AsyncClient(Http(url, auth=auth), protocol_version=STATELESS))


async def compare(name, clients, call):
    rounds = [[await microseconds(each, *call) for each in clients] for _ in range(ROUNDS + 1)]
    ours, theirs = map(statistics.median, zip(*rounds[1:], strict=True))  # the first warms up
    print(f"| {name} | {ours:,.0f} µs | {theirs:,.0f} µs | {theirs / ours:.1f}x |", flush=True)


async def main():
    print("| The server's CPU for a call | mcpdial | mcp | Against mcp |\n| --- | --- | --- | --- |")
    for transport in ("stdio", "HTTP"):
        for version, titles in ((STATELESS, list(CALLS)), (LEGACY, ["Small call"])):
            async with AsyncExitStack() as stack:
                clients = [await connect(stack, each, transport, version) for each in FRAMEWORKS]
                for title in titles:
                    name = f"{title}, {transport}{', legacy' if version == LEGACY else ''}"
                    await compare(name, clients, CALLS[title])
    for title, reuses in (("with a JWT", True), ("with a new JWT each time", False)):
        async with AsyncExitStack() as stack:
            clients = [await connect_with_jwt(stack, each, reuses=reuses) for each in FRAMEWORKS]
            await compare(f"Small call, HTTP, {title}", clients, CALLS["Small call"])


if __name__ == "__main__":
    asyncio.run(main())
