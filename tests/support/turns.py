"""Ways for a program to end after so many turns of its asyncio loop."""

import asyncio


async def turns(count):
    for _ in range(count):
        await asyncio.sleep(0)


async def turns_and_cancel_all(count):
    """A common way to shut a program down."""
    await turns(count)
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
