"""Prints what a server spends on a request, beside the official SDKs: python -m bench.serving [WORD OF A TITLE]..."""

import argparse
import asyncio
import compileall
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from pathlib import Path
from time import perf_counter
from typing import Literal, NamedTuple

from tests import peers
from tests.interop.servers import listening
from tests.server.logins import Issuer, key, signed
from tests.support import LEGACY, STATELESS, free_port
from tests.support.redis import RedisServer

from .load import PATIENCE, HttpCaller, StdioCaller, cpu_seconds, in_turns, resident_bytes
from .measure import HERE, PYTHONS, WORKERS, running
from .tables import duration, head, row
from .workloads import Workload

ROUNDS, SECONDS = 5, 0.2
SESSIONS, SUBSCRIPTIONS, BATCH = 3000, 10_000, 50
COMMANDS = {
    "mcpdial": [PYTHONS["mcpdial"], HERE / "tools.py", "mcpdial"],
    "mcp": [PYTHONS["mcp"], HERE / "tools.py", "mcp"],
    "TypeScript": [peers.NODE[0], HERE / "tools.mjs", peers.INSTALLED / "node"],
    "Floor": [sys.executable, HERE / "floor.py"],
}
OURS, PYTHON, SDKS = ("mcpdial",), ("mcpdial", "mcp"), ("mcpdial", "mcp", "TypeScript")
TEXT = 'She said, "the café is shut."\n\tSo we left.\n' * 5000
WIDE = (("WIDE", "1"),)


def calling(tool, check, **arguments):
    async def operation(caller):
        result = await caller.call(tool, **arguments)
        assert check(result), str(result)[:500]

    return operation


def says(text):
    return lambda result: result["content"][0]["text"] == text


def listing(least):
    async def operation(caller):
        count = len((page := await caller.request("tools/list"))["tools"])
        while "nextCursor" in page:
            count += len((page := await caller.request("tools/list", cursor=page["nextCursor"]))["tools"])
        assert count >= least

    return operation


def ordering(count):
    items = [{"name": f'The "{n}th" café', "count": n + 1, "size": "small", "note": None} for n in range(count)]
    return calling("place", says(str(count)), order={"customer": "Ann", "items": items})


async def question(caller):
    asked = await caller.call("confirm")
    answers = {each: {"action": "accept", "content": {"yes": True}} for each in asked["inputRequests"]}
    again = {"inputResponses": answers, "requestState": asked["requestState"]}
    assert says("true")(await caller.request("tools/call", name="confirm", arguments={}, **again))


async def task(caller):
    state = await caller.call("double_as_task", n=21)
    while "result" not in state:
        state = await caller.request("tasks/get", taskId=state["taskId"])
    assert says("42")(state["result"])


small = calling("double", says("42"), n=21)
rows = calling("table", lambda result: result["structuredContent"]["rows"][-1]["id"] == 999, size=1000)
echo = calling("echo", says(TEXT), text=TEXT)


def text(size):
    return calling("text", lambda result: len(result["content"][0]["text"]) == size, size=size)


class Load(NamedTuple):
    title: str
    operation: Callable = small
    at_once: int = 1
    servers: tuple = tuple(COMMANDS)
    is_stdio: bool = False
    version: str = STATELESS
    environment: tuple = ()
    tokens: Literal["one", "new"] | None = None
    has_redis: bool = False


CORE = [
    Load("Async tool, stdio", is_stdio=True),
    Load("Async tool, stdio, 64 at a time", at_once=64, is_stdio=True),
    Load("Async tool, HTTP"),
    Load("Async tool, HTTP, 64 at a time", at_once=64),
    Load("The same in legacy sessions", at_once=64, version=LEGACY),
    Load("Plain function, HTTP, 64 at a time", calling("double_in_thread", says("42"), n=21), 64),
    Load("1,000 dataclass rows, checked", rows),
    Load("Listing 500 tools", listing(500), environment=(("MORE_TOOLS", "495"),)),
    Load("800 KB of text", text(800_000)),
]
OTHERS = [
    Load("200 KB of text in and out", echo, servers=PYTHON),
    Load("Listing 5,000 tools", listing(5000), servers=OURS, environment=(("MORE_TOOLS", "4995"),)),
    Load("Pydantic arguments, 3 items", ordering(3), servers=PYTHON, environment=WIDE),
    Load("Pydantic arguments, 1,000 items", ordering(1000), servers=PYTHON, environment=WIDE),
    Load("A JWT", servers=PYTHON, tokens="one"),
    Load("A new JWT each time", servers=PYTHON, tokens="new"),
    Load("A question and its answer", question, servers=PYTHON, environment=WIDE),
    Load("A task and its result", task, servers=OURS, environment=WIDE),
    Load("A question and its answer, with Redis", question, servers=OURS, environment=WIDE, has_redis=True),
    Load("A task and its result, with Redis", task, servers=OURS, environment=WIDE, has_redis=True),
]


def compare(title, times, names):
    ratio = f"{times['mcp'] / times['mcpdial']:.1f}x" if "mcp" in times else ""
    row(title, *(duration(times[name]) if name in times else "" for name in names), ratio)


@contextmanager
def over_http(name, environment=()):
    """Gives the process's id, and its port."""
    port, env = free_port(), os.environ | dict(environment)
    with listening([*COMMANDS[name], str(port)], port, env=env, stderr=subprocess.DEVNULL) as process:
        yield process.pid, port


def start_redis(stack):
    return stack.enter_context(RedisServer(Path(stack.enter_context(tempfile.TemporaryDirectory())))).url


def new_token(issuer, signing_key, port):
    return signed(issuer.claims(f"http://127.0.0.1:{port}/mcp", jti=str(perf_counter())), signing_key, "RS256")


async def connect(stack, opening):
    return stack.enter_context(closing(await opening))


async def measure(load):
    with ExitStack() as stack:
        environment, targets = dict(load.environment), {}
        if load.has_redis:
            environment["STORE"] = start_redis(stack)
        if load.tokens:
            issuer, signing_key = stack.enter_context(closing(Issuer())), key("bench", "RSA", 2048)
            issuer.keys, environment["ISSUER"] = [signing_key.as_dict(private=False)], issuer.url
        for name in load.servers:
            if load.is_stdio:
                process = stack.enter_context(running(COMMANDS[name]))
                caller = await connect(stack, StdioCaller.of(process, load.version))
                targets[name] = process.pid, [caller] * load.at_once
                await load.operation(caller)  # so that its start is over
                continue
            (pid, port), token = stack.enter_context(over_http(name, environment)), None
            if load.tokens:
                new = partial(new_token, issuer, signing_key, port)
                token = new if load.tokens == "new" else cache(new)
            opening = (HttpCaller.of(port, load.version, token) for _ in range(load.at_once))
            targets[name] = pid, [await connect(stack, each) for each in opening]
            await load.operation(targets[name][1][0])
        return await in_turns(targets, load.operation, ROUNDS, SECONDS)


async def start_up(name):
    began = perf_counter()
    with running(COMMANDS[name]) as process, closing(await StdioCaller.of(process)) as caller:
        await asyncio.wait_for(small(caller), PATIENCE)
        return perf_counter() - began


async def in_batches(start, count):
    return [each for _ in range(count // BATCH) for each in await asyncio.gather(*(start() for _ in range(BATCH)))]


async def abandoned_sessions(name):
    """The memory that they add."""

    async def abandon():
        with closing(await HttpCaller.of(port, LEGACY)) as caller:
            await small(caller)

    with over_http(name) as (pid, port):
        await in_batches(abandon, BATCH)
        before = resident_bytes(pid)
        await in_batches(abandon, SESSIONS)
        return f"{(resident_bytes(pid) - before) / 1e6:.1f} MB"


async def subscribe(stack, port):
    caller = await connect(stack, HttpCaller.of(port))
    stack.callback(caller.request("subscriptions/listen", notifications={"toolsListChanged": True}).cancel)
    assert (await caller.notifications.get())["method"] == "notifications/subscriptions/acknowledged"
    return caller


async def announce(sender, listeners):
    await sender.call("announce")
    for each in listeners:
        assert (await each.notifications.get())["method"] == "notifications/tools/list_changed"


async def subscriptions():
    """Ours alone, since the SDKs' defaults refuse so many."""
    with over_http("mcpdial", WIDE) as (pid, port), ExitStack() as stack:
        await announce(sender := await connect(stack, HttpCaller.of(port)), [])
        memory = resident_bytes(pid)
        listeners = await in_batches(partial(subscribe, stack, port), SUBSCRIPTIONS)
        await sender.prepare()
        memory, cpu, began = resident_bytes(pid) - memory, cpu_seconds(pid), perf_counter()
        await announce(sender, listeners)
        elapsed, cpu = perf_counter() - began, cpu_seconds(pid) - cpu
        print(f"\n{SUBSCRIPTIONS:,} open subscriptions add {memory / 1e6:.0f} MB.", end=" ")
        print(f"All are told of a change in {duration(elapsed)}, with {duration(cpu)} of the server's CPU.")


async def event_through_redis():
    """From a call on one replica to a subscriber on another."""
    with ExitStack() as stack:
        environment = dict(WIDE, STORE=start_redis(stack))
        replicas = [stack.enter_context(over_http("mcpdial", environment)) for _ in range(2)]
        sender, listener = await connect(stack, HttpCaller.of(replicas[0][1])), await subscribe(stack, replicas[1][1])
        targets = {pid: (pid, [sender]) for pid, _ in replicas}
        sent, heard = (await in_turns(targets, lambda each: announce(each, [listener]), ROUNDS, SECONDS)).values()
        print(f"\nAn event through Redis takes {duration(sent.cpu)} of CPU on its replica, with the call,", end=" ")
        print(f"and {duration(heard.cpu)} on the subscriber's. 99% arrive within {duration(heard.p99)}.")


def together(is_stdio):
    """The time for a call from each library's client to its own server."""
    with ExitStack() as stack:
        jobs, times = {}, {name: [] for name in PYTHON}
        for name in PYTHON:
            target = list(map(str, COMMANDS[name]))
            if not is_stdio:
                target = f"http://127.0.0.1:{stack.enter_context(over_http(name))[1]}/mcp"
            job = json.dumps(Workload(title="", transport="")._asdict() | {"target": target})
            jobs[name] = stack.enter_context(running(WORKERS[name])), job
        for _ in range(3):
            for name, (worker, job) in jobs.items():
                print(job, file=worker.stdin)
                times[name].append(float(worker.stdout.readline()))
        return {name: statistics.median(each) for name, each in times.items()}


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.serving")
    parser.add_argument("only", nargs="*", help="run only the rows whose title has one of these")
    parser.add_argument(
        "--servers", nargs="+", default=list(COMMANDS), choices=COMMANDS, help="mcpdial, and any others"
    )
    options, measured = parser.parse_args(), {}
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

    def is_chosen(title):
        return not options.only or any(word in title for word in options.only)

    def among(names):
        return [each for each in names if each in options.servers]

    def run(coroutine):
        return asyncio.run(asyncio.wait_for(coroutine, 3 * PATIENCE))

    def table(loads, names):
        head("The server's CPU", *names, "Against mcp")
        for load in (each for each in loads if is_chosen(each.title)):
            measured[load.title] = figures = run(measure(load._replace(servers=among(load.servers))))
            compare(load.title, {name: each.cpu for name, each in figures.items()}, names)

    table(CORE, among(COMMANDS))
    if is_chosen(title := "Start to first result, stdio (elapsed)"):
        compileall.compile_dir(HERE.parent / "src", quiet=1)  # as pip has done for the SDK
        times = zip(*([run(start_up(name)) for name in among(SDKS)] for _ in range(7)), strict=True)
        compare(title, dict(zip(among(SDKS), map(statistics.median, times), strict=True)), among(COMMANDS))
    head("Requests a second; 99th percentile", *among(COMMANDS))
    for title, figures in measured.items():
        row(title, *(f"{each.per_second:,.0f}; {duration(each.p99)}" for each in figures.values()))
    table(OTHERS, among(PYTHON))
    if is_chosen("An event through Redis"):
        run(event_through_redis())
    if is_chosen(title := f"{SESSIONS:,} abandoned sessions"):
        head("Memory added", *among(SDKS))
        row(title, *(run(abandoned_sessions(name)) for name in among(SDKS)))
    if is_chosen("open subscriptions"):
        run(subscriptions())
    if is_chosen("Client and server together"):
        head("Client and server together (elapsed)", *PYTHON, "Against mcp")
        for title, is_stdio in (("Async tool, stdio", True), ("Async tool, HTTP", False)):
            compare(title, together(is_stdio), PYTHON)


if __name__ == "__main__":
    main()
