"""The servers of tests/soak_gateway.py.

python soak_gateway.py FOLDER upstream [PORT]
python soak_gateway.py FOLDER gateway PORT URL URL
"""

import asyncio
import gc
import logging
import os
import signal
import sys
from pathlib import Path

from mcpdial import Stdio
from mcpdial.server import Context, Limits, Server, User

LEGACY = "2025-11-25"
folder, role, *words = Path(sys.argv[1]), *sys.argv[2:]


def upstream(port=None):
    server = Server("soak", limits=Limits(answer_time=5, shutdown_time=0.2))
    ledger = os.open(folder / "ledger", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    if port is None:
        with (folder / "pids").open("a") as pids:
            print(os.getpid(), file=pids)

    @server.tool(task="manual")
    async def echo(context: Context, n: int, user: str, fate: str, upstream: str) -> str:
        sender = context.headers.get("authorization", "").removeprefix("Bearer ") or os.getpid()
        os.write(ledger, f"{n} {user} {upstream} {sender}\n".encode())
        if fate == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if fate == "task":
            await context.start_task()
        if fate in ("ask", "unanswered") and (answer := await context.elicit(f"{user} {n}", into=str)) != f"{user} {n}":
            return f"a crossed answer: {answer}"
        for step in range(3 if fate in ("progress", "hasty") else 0):
            context.progress(step, message=f"{user} {n}")
            context.log("error", user)
            await asyncio.sleep(0.002)
        return f"{user} {n}"

    server.run(port=port and int(port))


def gateway(port, stateless_url, legacy_url):
    from mcpdial.auth import Bearer
    from mcpdial.gateway import Gateway
    from mcpdial.server.http import sessions, streams

    logging.basicConfig(filename=folder / "log", level="ERROR")
    logging.getLogger("mcpdial.server").disabled = True  # it gets what the shared upstream logs
    process = Stdio(sys.executable, __file__, str(folder), "upstream")
    urls = {"http": stateless_url, "http-legacy": legacy_url}
    sessions.RESUMABLE_FOR, streams.MAX_REPLAYED = 1, 4096  # so that what is kept for resuming is full by each reading
    served = Gateway(
        {"stdio": process, "stdio-legacy": process, "shared": process} | urls,
        auth=User,
        shared=["shared"],
        credentials=lambda user: {name: {"auth": Bearer(user.id)} for name in urls},
        per_server={name: {"protocol_version": LEGACY} for name in ("stdio-legacy", "http-legacy")},
        lists_folder=folder,
        stop_idle=30,  # above the time that 40 processes take to start, or they would push each other out
        # Low, so that what callers leave behind has gone by each reading.
        limits=Limits(answer_time=3, task_keep_time=5, sessions=50),
    )

    @served.tool
    async def in_use() -> dict[str, int]:
        gc.collect()
        return {
            "objects": sys.getallocatedblocks(),
            "MiB": int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20,
            "descriptors": len(os.listdir("/proc/self/fd")),
            "tasks": len(asyncio.all_tasks()),
        }

    served.run(port=int(port))


{"upstream": upstream, "gateway": gateway}[role](*words)
