"""Makes calls while servers are killed, connections are cut and callers give up: `make soak`. Linux only.

Each transport's calls are shared among the runtimes and the eras. It fails if an answer is wrong, a tool runs
twice, an error wrongly says that it never ran, a call is left waiting, or anything keeps growing.
"""

import argparse
import asyncio
import gc
import logging
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import trio

from mcpdial import RequestTimeoutError, Stdio, TransportError
from tests.support import LEGACY, STATELESS, eventually
from tests.support.runtimes import RUNTIMES, BlockingProxy

BOTH_ERAS = (STATELESS, LEGACY)
TRANSPORTS = {"stdio": BOTH_ERAS, "json": BOTH_ERAS, "sse": BOTH_ERAS, "old-sse": ("2024-11-05",)}
CALLERS = 16
# Out of 10,000 calls. The caller gives up on "never" and "hasty"; with "kill" it kills the server afterwards.
FATES = {"prompt": 9173, "late": 400, "twice": 100, "never": 100, "hasty": 200, "forget": 10, "cut": 10, "kill": 7}
# No honest wait comes near this, so a call that meets it was left waiting.
PATIENCE = 30
ANSWERED, GIVEN_UP, MAY_HAVE_RUN, NEVER_RAN = range(1, 5)
# What may be added after the first quarter of a run, which is room for the pool of connections to vary.
MAX_GROWTH = {"objects": 4000, "MiB": 16, "descriptors": 2 * CALLERS, "threads": 0, "tasks": 0}


class Server:
    """The client restarts a process of its own. One at a URL is restarted here."""

    def __init__(self, transport, version, ledger, stack):
        self._process = None
        self._lock = threading.Lock()
        # Bound but not listening: connections are refused during an outage, and nobody else takes the port.
        holder = stack.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        holder.bind(("127.0.0.1", 0))
        port, script = holder.getsockname()[1], Path(__file__).parent / "support" / "soak_server.py"
        self._command = [sys.executable, "-I", "-S", str(script), transport, version, str(ledger), str(port)]
        self.target = Stdio(*self._command) if transport == "stdio" else f"http://127.0.0.1:{port}/mcp"
        if transport != "stdio":
            self._start()
            stack.callback(self._stop)

    def _start(self):
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(self._command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        self._process.stdout.readline()

    def _stop(self):
        with self._process:
            self._process.kill()

    def kill(self, pid):
        with self._lock, suppress(ProcessLookupError):
            if self._process is None:
                os.kill(pid, signal.SIGKILL)
            elif self._process.pid == pid:
                self._stop()
                self._start()


class Run:
    """One client of one runtime, and its callers."""

    def __init__(self, client, server, fates):
        self.client, self.server, self.fates = client, server, fates
        self.runtime = client.runtime
        self.outcomes = bytearray(len(fates))

    async def _call(self, number, seconds):
        call, arguments = self.client.real.call_tool, {"n": number, "fate": self.fates[number]}
        if not self.runtime.is_async:
            return call("echo", arguments, max_time=seconds)
        if self.runtime.name == "trio":
            with trio.fail_after(seconds):
                return await call("echo", arguments)
        async with asyncio.timeout(seconds):
            return await call("echo", arguments)

    async def _caller(self, numbers):
        for number in numbers:
            fate = self.fates[number]
            seconds = 0.0001 * (1 + number % 50) if fate in ("never", "hasty") else PATIENCE
            try:
                echoed, pid = map(int, (await self._call(number, seconds)).text.split())
            except (RequestTimeoutError, TimeoutError, trio.TooSlowError) as error:
                assert seconds < PATIENCE, f"call {number} ({fate}) was left waiting"
                self.outcomes[number] = GIVEN_UP if getattr(error, "may_have_run", True) else NEVER_RAN
            except TransportError as error:
                self.outcomes[number] = MAY_HAVE_RUN if error.may_have_run else NEVER_RAN
                await self._rest()
            else:
                assert echoed == number, f"call {number} got the answer to {echoed}"
                self.outcomes[number] = ANSWERED
                if fate == "kill":
                    threading.Thread(target=self.server.kill, args=(pid,)).start()

    async def _rest(self):
        """Or an outage would use up thousands of calls."""
        await self.runtime.sleep(0.03) if self.runtime.is_async else time.sleep(0.03)

    def make_calls(self, first, last):
        def block(numbers):
            with suppress(StopIteration):  # with a blocking client the coroutine never yields
                self._caller(numbers).send(None)

        numbers, caller = iter(range(first, last)), self._caller if self.runtime.is_async else block
        for job in [self.runtime.start(caller, numbers) for _ in range(CALLERS)]:
            job.result(None)

    def at_rest(self):
        """What is in use once the client works again and has nothing to do."""

        def works():
            with suppress(TransportError):
                return self.client.list_tools(fresh=True)

        session, loop = self.client.real._engine.own, self.client.real._engine_loop.loop
        for _ in range(2):  # the last kill may be under way
            eventually(works, PATIENCE + 10)
            time.sleep(0.2)
        eventually(lambda: works() and not session.connector.era.connection.pending)
        gc.collect()
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return {
            "objects": sys.getallocatedblocks(),
            "MiB": resident >> 20,
            "descriptors": len(os.listdir("/proc/self/fd")),
            "threads": lowest(threading.active_count),
            "tasks": lowest(lambda: len(asyncio.all_tasks(loop))),
        }


def lowest(count):
    """Without what was just about to end."""
    return min(time.sleep(0.01) or count() for _ in range(10))


def check_ledger(ledger, outcomes):
    runs = Counter(map(int, ledger.read_bytes().split()))
    for number, outcome in enumerate(outcomes):
        allowed = {ANSWERED: (1,), NEVER_RAN: (0,), GIVEN_UP: (0, 1), MAY_HAVE_RUN: (0, 1)}[outcome]
        assert runs[number] in allowed, f"call {number}, with outcome {outcome}, ran {runs[number]} times"


def soak(transport, version, runtime, calls, seed):
    """Gives a line of figures, or raises AssertionError."""
    fates = random.Random(f"{seed} {transport} {version} {runtime.name}").choices(list(FATES), FATES.values(), k=calls)
    for fifths, fate in enumerate(["kill", "cut", "forget"], 2):  # so that the shortest run has them too
        fates[calls * fifths // 5] = fate
    descriptors, threads, started = len(os.listdir("/proc/self/fd")), threading.active_count(), time.monotonic()
    with ExitStack() as stack:
        ledger = Path(stack.enter_context(tempfile.TemporaryDirectory()), "ledger")
        server = Server(transport, version, ledger, stack)
        run = Run(stack.enter_context(BlockingProxy(runtime, runtime.client_type(server.target))), server, fates)
        run.make_calls(0, calls // 4)
        early = run.at_rest()
        run.make_calls(calls // 4, calls)
        growth = {name: amount - early[name] for name, amount in run.at_rest().items()}
        check_ledger(ledger, run.outcomes)
    assert all(growth[name] <= MAX_GROWTH[name] for name in growth), f"it grew by {growth}"
    eventually(lambda: len(os.listdir("/proc/self/fd")) <= descriptors and threading.active_count() <= threads)
    answered, given_up, unsure, unsent = map(run.outcomes.count, (ANSWERED, GIVEN_UP, MAY_HAVE_RUN, NEVER_RAN))
    assert answered, "no call was answered"
    return (
        f"{transport} {version} {runtime.name}: {calls} calls in {time.monotonic() - started:.0f} s, "
        f"{fates.count('kill')} kills and {fates.count('cut')} cuts drawn; {answered} answered, {given_up} given up, "
        f"{unsure} may have run, {unsent} never ran; growth: {', '.join(f'{n:+} {name}' for name, n in growth.items())}"
    )


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--transports", nargs="+", choices=TRANSPORTS, default=list(TRANSPORTS))
    arguments.add_argument("--calls", type=int, default=200_000, help="for each transport")
    arguments.add_argument("--seed", type=int, default=0)
    chosen = arguments.parse_args()
    logging.getLogger("mcpdial").setLevel(logging.ERROR)  # each restart is a warning
    complaints = []
    logging.getLogger("asyncio").addFilter(lambda record: complaints.append(record.getMessage()) or True)
    for transport in chosen.transports:
        runs = [(version, kind) for version in TRANSPORTS[transport] for kind in RUNTIMES]
        for version, kind in runs:
            runtime = kind()
            print(soak(transport, version, runtime, -(-chosen.calls // len(runs)), chosen.seed), flush=True)
            runtime.stop()
    assert not complaints, complaints


if __name__ == "__main__":
    main()
