"""Runs plain functions off the loop: on a bounded pool of threads, or on the main one."""

import asyncio
import contextvars
import threading
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from .errors import ToolFailure
from .limits import Limits

Jobs: TypeAlias = SimpleQueue[Callable[[], None] | None]

main_thread_jobs: contextvars.ContextVar[Jobs | None] = contextvars.ContextVar("main_thread_jobs", default=None)
"""Set by `Server.run`, whose main thread serves the queue."""


class ThreadPool:
    """Its threads are daemons, which a ThreadPoolExecutor's are not: a function that hangs must not stop the exit."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._loop = asyncio.get_running_loop()
        self._jobs: Jobs = SimpleQueue()
        self._main_jobs = main_thread_jobs.get()
        self._threads = self._busy = 0
        self._turns: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()
        self._finished: deque[Callable[[], None]] = deque()
        self._is_waking = False

    async def run(self, function: Callable[[], Any], caller: Hashable, *, on_main: bool = False) -> Any:
        """With the context variables of the present task. One caller cannot take all of the threads."""
        if on_main and self._main_jobs is None:
            if threading.current_thread() is not threading.main_thread():
                raise ToolFailure("It needs the main thread. Serve it with Server.run(), or on that thread's loop.")
            return function()
        if (turns := self._turns.get(caller)) is None:
            turns = self._turns[caller] = asyncio.Semaphore(self._limits.threads_per_caller)
        await turns.acquire()
        outcome: asyncio.Future[tuple[Any, BaseException | None]] = self._loop.create_future()
        jobs = self._main_jobs if on_main and self._main_jobs else self._jobs
        self._busy += jobs is self._jobs
        jobs.put(partial(self._work, contextvars.copy_context(), function, outcome, turns, jobs is self._jobs))
        if self._threads < min(self._busy, self._limits.threads):
            try:
                threading.Thread(target=self._serve, name="mcpdial-function", daemon=True).start()
            except RuntimeError:  # the system has no more, and a call that has failed must not run later
                outcome.cancel()
                raise
            self._threads += 1
        result, error = await outcome
        if error is not None:
            raise error
        return result

    def _work(
        self,
        context: contextvars.Context,
        function: Callable[[], Any],
        outcome: asyncio.Future[Any],
        turns: asyncio.Semaphore,
        is_pooled: bool,
    ) -> None:
        result = error = None
        try:
            if not outcome.cancelled():
                result = context.run(function)
        except BaseException as raised:  # as a value, since a future refuses StopIteration
            error = raised

        def finish() -> None:
            # Only now, since a cancelled function keeps its thread until it returns.
            turns.release()
            self._busy -= is_pooled
            if not outcome.done():
                outcome.set_result((result, error))

        self._finished.append(finish)
        if not self._is_waking:  # each wake-up is a system call, and lets another thread take the GIL
            self._is_waking = True
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._finish_all)

    def _finish_all(self) -> None:
        self._is_waking = False
        while self._finished:
            self._finished.popleft()()

    def _serve(self) -> None:
        while (job := self._jobs.get()) is not None:
            job()
            del job  # so that an idle thread holds no result

    @property
    def is_busy(self) -> bool:
        return self._busy > 0

    def close(self) -> None:
        for _ in range(self._threads):
            self._jobs.put(None)
        self._threads = 0
