"""Prints the client's CPU time for a call with each kind of credentials: python -m bench.auth"""

import asyncio
import multiprocessing
import statistics
import time
from contextlib import AsyncExitStack

from mcpdial import AsyncClient, Client, Http
from mcpdial.auth import Bearer, MemoryStore, OAuth
from tests.auth.fakes import Protected, Provider, approve

RUNS, CALLS = 9, 500


def serve(pipe):
    server = Protected(Provider())
    server.routes["/mcp"] = lambda request: (
        server.answer(request) if "Authorization" in request.headers else server.guard(request)
    )
    pipe.send(server.url)
    pipe.recv()


def targets(url):
    web = {"redirect": approve, "redirect_uri": "https://app.example/back"}
    return {
        "A fixed header": Http(url, {"Authorization": "Bearer a-fixed-token"}),
        "`Bearer(text)`": Http(url, auth=Bearer("a-fixed-token")),
        "`Bearer(function)`": Http(url, auth=Bearer(lambda: "a-fixed-token")),
        "`OAuth()`": Http(url, auth=OAuth(store=MemoryStore(), **web)),
        "`OAuth(dpop=True)`": Http(url, auth=OAuth(store=MemoryStore(), dpop=True, **web)),
    }


async def microseconds(client):
    started = time.process_time()
    for _ in range(CALLS):
        if asyncio.iscoroutine(result := client.call_tool("echo")):
            await result
    return (time.process_time() - started) / CALLS * 1e6


async def compare(url):
    async with AsyncExitStack() as stack:
        rows = {
            name: [stack.enter_context(Client(target)), await stack.enter_async_context(AsyncClient(target))]
            for name, target in targets(url).items()
        }
        times = {client: [] for row in rows.values() for client in row}
        for _ in range(RUNS):  # in turns, so that a busy moment does not fall on one of them
            for client, its_times in times.items():
                its_times.append(await microseconds(client))
    print("| Credentials | `Client` | `AsyncClient` on asyncio |\n| --- | --- | --- |")
    for name, row in rows.items():
        print(f"| {name} |", *(f"{statistics.median(times[client]):.0f} |" for client in row))


if __name__ == "__main__":
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(theirs,), daemon=True).start()
    asyncio.run(compare(ours.recv()))
