"""Users call five upstreams through a gateway, while those are killed and callers vanish: `make soak`. Linux only.

It fails if a user gets what is another's, a tool runs twice or against the gateway's word, a process is left, the
gateway logs an error, or anything in it keeps growing.
"""

import argparse
import asyncio
import json
import random
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import aiohttp

from mcpdial import AsyncClient, Http, OutputValidationError, RequestTimeoutError, ServerError
from mcpdial.auth import Bearer
from tests.interop.servers import listening
from tests.support import LEGACY, STATELESS, free_port
from tests.support.processes import living

COMMAND = [sys.executable, str(Path(__file__).parent / "support" / "soak_gateway.py")]
UPSTREAMS = ["stdio", "stdio-legacy", "shared", "http", "http-legacy"]
FATES = {"plain": 55, "progress": 12, "ask": 12, "hasty": 8, "task": 4, "unanswered": 3, "listen": 2, "vanish": 4}
CALLERS_PER_USER = 2
MAX_GROWTH = {"objects": 20_000, "MiB": 16, "descriptors": 40, "tasks": 40}


class Soak:
    def __init__(self, url, http):
        self.url, self.http = url, http
        self.outcomes, self.crossed = {}, []

    def client(self, user, version):
        def answer(question):
            self.expect(question.message.split()[0], user)
            return {"action": "accept", "content": {"value": question.message}}

        handlers = {"on_elicitation": answer, "on_log": lambda log: self.expect(log.data, user)}
        return AsyncClient(Http(self.url, auth=Bearer(user)), protocol_version=version, log_level="error", **handlers)

    def expect(self, got, wanted):
        if got != wanted:
            self.crossed.append((got, wanted))

    async def vanish(self, user, params):
        """Open a legacy session with a stream and a call, and never come back."""
        message, headers = {"jsonrpc": "2.0", "id": 1, "method": "initialize"}, {"Authorization": f"Bearer {user}"}
        handshake = message | {"params": {"protocolVersion": LEGACY, "capabilities": {}}}
        async with self.http.post(self.url, json=handshake, headers=headers) as response:
            headers["Mcp-Session-Id"] = response.headers["Mcp-Session-Id"]
        (await self.http.get(self.url, headers=headers)).close()
        call = message | {"method": "tools/call", "params": params}
        (await self.http.post(self.url, headers=headers, json=call)).close()

    async def call(self, client, user, number, upstream, fate):
        tool, arguments = f"{upstream}__echo", {"n": number, "user": user, "fate": fate, "upstream": upstream}
        wanted = f"{user} {number}"
        if fate == "listen":
            async with client.listen(tools=True):
                return "abandoned"
        if fate == "vanish":
            await self.vanish(user, {"name": tool, "arguments": arguments})
            return "abandoned"
        if fate == "unanswered" and client.protocol_version == STATELESS:
            await client.try_call_tool(tool, arguments, defer=["elicitation"])
            return "abandoned"
        seconds = 0.001 * (1 + number % 100) if fate == "hasty" else 120
        on_progress = None if fate == "task" else lambda progress: self.expect(progress.message, wanted)
        try:
            result = await client.call_tool(tool, arguments, timeout=120, max_time=seconds, on_progress=on_progress)
        except RequestTimeoutError:
            assert fate == "hasty", f"call {number} ({fate}) was left waiting"
            return "abandoned"
        except OutputValidationError as error:  # its time ended between the result and the list of tools
            assert fate == "hasty", error
            result = error.result
        except ServerError:  # such as for a task or a question that a killed upstream held
            assert fate in ("task", "ask", "unanswered")
            return "failed"
        if result.is_error:
            return "not run" if "Nothing was run" in result.text else "failed"
        self.expect(result.text, wanted)
        return "answered"

    async def caller(self, client, user, work):
        for number, upstream, fate in work:
            self.outcomes[number] = await self.call(client, user, number, upstream, fate)


async def keep_serving(command):
    """An upstream at a URL, started again whenever it has been killed."""
    while True:
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                while process.poll() is None:
                    await asyncio.sleep(0.05)
            finally:
                process.kill()


def plan(calls, kills, seed):
    chance = random.Random(seed)
    fates, upstreams = chance.choices(list(FATES), FATES.values(), k=calls), chance.choices(UPSTREAMS, k=calls)
    for kill in range(kills):
        number = (2 * kill + 1) * calls // (2 * kills)
        fates[number], upstreams[number] = "kill", UPSTREAMS[kill % len(UPSTREAMS)]
    return list(zip(range(calls), upstreams, fates, strict=True))


def check_ledger(ledger, outcomes):
    rows = [line.split() for line in ledger.splitlines()]
    runs, users_of = Counter(int(row[0]) for row in rows), defaultdict(set)
    assert max(runs.values()) == 1, f"run twice: {runs.most_common(1)}"
    for number, outcome in outcomes.items():
        assert {"answered": 1, "not run": 0}.get(outcome, runs[number]) == runs[number], (number, outcome)
    for _, user, upstream, sender in rows:
        if upstream.startswith("http"):
            assert sender == user, f"{user}'s call had the token of {sender}"
        elif upstream != "shared":
            users_of[sender].add(user)
    assert all(len(each) == 1 for each in users_of.values()), "two users shared a process"


async def soak(users, calls, kills, seed, *, measures=True):
    """Gives a line of figures, or raises AssertionError."""
    work, readings = plan(calls, kills, seed), []
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ports = [free_port() for _ in range(3)]
        urls = [f"http://127.0.0.1:{port}/mcp" for port in ports]
        keepers = [asyncio.Task(keep_serving([*COMMAND, folder, "upstream", str(port)])) for port in ports[1:]]
        stack.push_async_callback(asyncio.wait, keepers)
        for keeper in keepers:
            stack.callback(keeper.cancel)
        await asyncio.sleep(0)

        def processes():
            return [int(each) for each in (folder / "pids").read_text().split()]

        with listening([*COMMAND, folder, "gateway", str(ports[0]), *urls[1:]], ports[0]) as gateway:
            async with AsyncExitStack() as clients:
                run = Soak(urls[0], await clients.enter_async_context(aiohttp.ClientSession()))
                callers = []
                for number in range(users):
                    client = run.client(user := f"user{number}", (STATELESS, LEGACY)[number % 2])
                    callers += [partial(run.caller, await clients.enter_async_context(client), user)] * CALLERS_PER_USER
                for some in map(iter, [work[: calls // 4], work[calls // 4 :]]):
                    await asyncio.gather(*(each(some) for each in callers))
                    if measures:  # once the idle processes have ended, with all the users still connected
                        async with asyncio.timeout(120):
                            while living(processes()):
                                await asyncio.sleep(1)
                        await asyncio.sleep(3)
                        readings.append(json.loads((await client.call_tool("in_use")).text))
            gateway.terminate()
            assert await asyncio.to_thread(gateway.wait, 60) == 0
        started = processes()
        assert not living(started), "a process is left"
        assert not (logged := (folder / "log").read_text()), logged
        assert not run.crossed, run.crossed[:5]
        check_ledger((folder / "ledger").read_text(), run.outcomes)
    counts = Counter(run.outcomes.values())
    assert counts["answered"] > calls / 3, counts
    growth = {name: readings[1][name] - readings[0][name] for name in MAX_GROWTH if measures}
    assert all(growth[name] <= MAX_GROWTH[name] for name in growth), f"it grew by {growth}"
    shown = ", ".join(f"{amount:+} {name}" for name, amount in growth.items())
    figures = f"{users} users, {calls} calls, {kills} kills, {len(started)} processes"
    return (
        f"gateway: {figures}; {', '.join(f'{count} {name}' for name, count in counts.most_common())}; growth: {shown}"
    )


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--calls", type=int, default=200_000, help="it makes half as many, which each take two hops")
    arguments.add_argument("--seed", type=int, default=0)
    chosen, _ = arguments.parse_known_args()  # the rest are for the client's soak
    print(asyncio.run(soak(20, chosen.calls // 2, chosen.calls // 2000, chosen.seed)))


if __name__ == "__main__":
    main()
