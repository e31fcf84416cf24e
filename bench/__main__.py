"""Prints the tables of docs/performance.md."""

import argparse
from pathlib import Path

from .chart import chart
from .measure import PYTHONS, WORKERS, per_operation, whole_program
from .tables import duration, head, row
from .workloads import CORE, WIDE, Workload

RUNTIMES = ("asyncio", "blocking", "trio")


def ratio(times):
    return times["mcp"] / times["mcpdial"]


def chosen(workloads):
    return [each for each in workloads if not options.only or any(word in each.title for word in options.only)]


def core():
    head("Workload", *options.clients, "Against mcp")
    ratios = {}

    def report(workload, times):
        ratios[workload.title] = ratio(times)
        shown = [duration(times[name]) if name in times else "" for name in options.clients]
        row(workload.title, *shown, f"{ratio(times):.1f}x")

    for workload in chosen(CORE):
        clients = options.clients if workload.runtime == "asyncio" else ["mcpdial", "mcp"]
        report(workload, per_operation(workload, clients, options.rounds))
    for workload in chosen([Workload("Import, connect, one call, close", "stdio")]):
        clients = [name for name in options.clients if name in PYTHONS]
        report(workload, whole_program(workload, clients, 3 * options.rounds)[0])
    if options.chart:
        options.chart.write_text(chart(ratios))


def memory():
    clients = [name for name in options.clients if name in PYTHONS]
    head("Peak resident memory", *clients)
    peak = whole_program(Workload("", "stdio"), clients, 1)[1]
    row("A program that makes one small call, stdio", *(f"{peak[name] / 1e6:.0f} MB" for name in clients))
    for title, transport in (("stdio", "stdio"), ("HTTP", "json"), ("SSE", "events")):
        able = ["mcpdial"] if transport == "events" else clients  # the others refuse an event of over 1 MiB
        added = whole_program(Workload("", transport, "text", 8_000_000), able, 1)[2]
        row(
            f"Added by 8 MB of text, {title}",
            *(f"{added[name] / 1e6:.0f} MB" if name in added else "" for name in clients),
        )


def wide():
    head("Workload", *RUNTIMES)
    for workload in chosen(WIDE):
        times = [
            per_operation(workload._replace(runtime=each), ["mcpdial", "mcp"], options.rounds) for each in RUNTIMES
        ]
        row(workload.title, *(f"{duration(each['mcpdial'])}, {ratio(each):.1f}x" for each in times))


TABLES = {"core": core, "memory": memory, "wide": wide}
parser = argparse.ArgumentParser(prog="python -m bench")
parser.add_argument("--tables", nargs="+", default=["core", "memory"], choices=TABLES)
parser.add_argument("only", nargs="*", help="run only the workloads whose title has one of these")
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--clients", nargs="+", default=list(WORKERS), choices=WORKERS, help="mcpdial, mcp, and any others")
parser.add_argument("--chart", type=Path, help="draw the core table's ratios in this SVG file")
options = parser.parse_args()
for table in options.tables:
    if table != "memory" or not options.only:
        TABLES[table]()
