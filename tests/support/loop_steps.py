"""Ways for a program to end after a given number of iterations of its asyncio loop."""

import asyncio


async def step_loop(count):
    """Lets the loop run `count` iterations."""
    for _ in range(count):
        await asyncio.sleep(0)


async def step_loop_and_cancel_all(count):
    """A common way to shut a program down."""
    await step_loop(count)
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
