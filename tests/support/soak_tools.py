"""The server of tests/soak_serving.py: python soak_tools.py FOLDER [PORT]"""

import asyncio
import gc
import logging
import os
import sys
from pathlib import Path

from mcpdial.server import Context, Limits, Server
from mcpdial.server.http import sessions

folder = Path(sys.argv[1])
logging.basicConfig(filename=folder / "log")
logging.getLogger("asyncio").addFilter(lambda record: not str(record.msg).startswith("Executing"))  # a busy machine
ledger = os.open(folder / "ledger", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
# Low, so that what callers leave behind has reached its bound by the first reading.
server = Server("soak", limits=Limits(answer_time=1.5, sessions=50))
sessions.RESUMABLE_FOR = 1


@server.tool
async def echo(context: Context, n: int, fate: str) -> str:
    os.write(ledger, b"%d\n" % n)
    if fate in ("ask", "unanswered"):
        await context.elicit("Go on?")
    for step in range(3 if fate in ("progress", "hasty") else 0):
        context.progress(step)
        await asyncio.sleep(0.002)
    return str(n)


@server.tool
def in_thread(n: int, fate: str) -> str:
    os.write(ledger, b"%d\n" % n)
    return str(n)


@server.tool
async def in_use() -> dict[str, int]:
    gc.collect()
    return {
        "objects": sys.getallocatedblocks(),
        "MiB": int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20,
        "descriptors": len(os.listdir("/proc/self/fd")),
        "tasks": len(asyncio.all_tasks()),
    }


server.run(port=int(sys.argv[2]) if sys.argv[2:] else None)
