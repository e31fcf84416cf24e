"""A whole short program: import, connect, one operation, close. Prints its peak memory before and after the call.

python bench/once.py LIBRARY OPERATION SIZE URL|COMMAND...
"""

import asyncio
import sys

from clients import Operation, new_client


def peak_bytes():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))


async def main(library, name, size, *target):
    operation = Operation(library, name, int(size))
    async with new_client(library, target if len(target) > 1 else target[0]) as client:
        before = peak_bytes()
        assert operation.is_right(await operation.run(client, 1), 1)
        print(before, peak_bytes())


asyncio.run(main(*sys.argv[1:]))
