"""Cancelling asyncio tasks, and keeping clean-up from being cancelled.

At its end, `asyncio.run` stops the loop, cancels every task at whatever step it is, and waits for them. Many programs
do the same from a task of their own.
"""

import asyncio
from collections.abc import Coroutine, Iterable
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


async def cancel_all(tasks: Iterable[asyncio.Task[Any] | None], patience: float = 1) -> None:
    """Cancel tasks and wait for them, but not for one that refuses to end."""
    others = [task for task in tasks if task is not None and task is not asyncio.current_task()]
    for task in others:
        task.cancel()
    if others:
        await asyncio.wait(others, timeout=patience)


def primed(work: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
    """Run a coroutine up to the `await asyncio.sleep(0)` with which its `try` must begin.

    A task that is cancelled before its first step would otherwise run no code, not even its `finally`.
    """
    work.send(None)
    return work


class LastingTask(asyncio.Task[T]):
    """Only its own timeouts cancel it, so the work must have a deadline."""

    def cancel(self, msg: Any = None) -> bool:
        loop = self.get_loop()
        is_own = loop.is_running() and asyncio.current_task(loop) in (self, None)  # a timeout fires outside any task
        return is_own and super().cancel(msg)


async def uninterrupted(work: Coroutine[Any, Any, T]) -> T:
    """Put off a cancellation until the work has ended. The work must have its own deadline."""
    task = LastingTask(work)
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        while not task.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        task.exception()  # seen, so that asyncio does not log it
        raise
    return task.result()
