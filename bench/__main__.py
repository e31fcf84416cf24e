"""Runs each client in turn on each workload, and prints the medians. See docs/performance.md."""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tests import peers

HERE = Path(__file__).parent
SERVER = [sys.executable, "-S", str(HERE / "server.py")]
WORKERS = {
    "mcpdial": [sys.executable, HERE / "worker.py", "mcpdial"],
    "mcp": [peers.program("mcp2"), HERE / "worker.py", "mcp"],
    "fastmcp": [peers.program("fastmcp"), HERE / "worker.py", "fastmcp"],
    "typescript": [*peers.NODE, HERE / "worker.mjs", peers.INSTALLED / "node"],
}


class Workload(NamedTuple):
    title: str
    goal: float
    transport: str
    operation: str = "small"
    size: int = 0
    width: int = 1
    runtime: str = "asyncio"


WORKLOADS = [
    Workload("Small call, stdio", 2.5, "stdio"),
    Workload("Small call, stdio, 64 at a time", 10, "stdio", width=64),
    Workload("Small call, HTTP", 3.5, "json"),
    Workload("Small call, HTTP, 64 at a time", 7, "json", width=64),
    Workload("Small call, HTTP, SSE answer", 5, "events"),
    Workload("Listing 500 tools, stdio", 10, "stdio", "list", 500),
    Workload("1,000 validated rows, stdio", 40, "stdio", "rows", 1000),
    Workload("8 MB of text, stdio", 2, "stdio", "text", 8_000_000),
    Workload("8 MB of text, HTTP", 2, "json", "text", 8_000_000),
    Workload("Blocking small call, stdio", 2.5, "stdio", runtime="blocking"),
    Workload("Blocking small call, HTTP", 3.5, "json", runtime="blocking"),
    Workload("trio small call, stdio", 1, "stdio", runtime="trio"),
    Workload("trio small call, HTTP", 2, "json", runtime="trio"),
    Workload("trio, stdio, 64 at a time", 4, "stdio", width=64, runtime="trio"),
    Workload("trio, HTTP, 64 at a time", 4, "json", width=64, runtime="trio"),
]


@contextlib.contextmanager
def running(command):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def served(workload):
    tools = ["--tools", str(workload.size)] if workload.operation == "list" else []
    if workload.transport == "stdio":
        yield [*SERVER, "stdio", *tools]
    else:
        with running([*SERVER, "http", *tools]) as server:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}/{workload.transport}"


def measure(workload, clients, rounds):
    """Each client's median over the rounds. They take turns, so that the machine's noise falls on them all."""
    names = [name for name in clients if workload.runtime == "asyncio" or name in ("mcpdial", "mcp")]
    times = {name: [] for name in names}
    with served(workload) as target, contextlib.ExitStack() as stack:
        workers = {name: stack.enter_context(running(WORKERS[name])) for name in names}
        for _ in range(rounds):
            for name, worker in workers.items():
                print(json.dumps(workload._asdict() | {"target": target}), file=worker.stdin)
                times[name].append(float(worker.stdout.readline()))
    return {name: statistics.median(each) for name, each in times.items()}


def shown(seconds):
    if seconds is None:
        return ""
    return f"{seconds * 1e6:.3g} µs" if seconds < 0.9995e-3 else f"{seconds * 1e3:.4g} ms"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("words", nargs="*", help="run only the workloads whose title has one of these")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--clients", nargs="+", default=list(WORKERS), choices=WORKERS)
    options = parser.parse_args()
    print("| Workload |", " | ".join(options.clients), "| Against mcp | Goal |")
    print("| --- " * (len(options.clients) + 3) + "|")
    for workload in WORKLOADS:
        if not options.words or any(word in workload.title for word in options.words):
            times = measure(workload, options.clients, options.rounds)
            ratio = f"{times['mcp'] / times['mcpdial']:.1f}x" if {"mcp", "mcpdial"} <= set(times) else ""
            cells = [workload.title, *(shown(times.get(name)) for name in options.clients), ratio, f"{workload.goal}x"]
            print("|", " | ".join(cells), "|", flush=True)


main()
