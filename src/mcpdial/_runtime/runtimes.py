"""The little that differs between asyncio, trio and plain threads, and between platforms."""

import asyncio
import contextvars
import math
import sys
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias

from ..errors import ConfigError
from .handlers import HandlerJob


class Deliveries:
    """Takes items from any thread to the mailboxes of one loop, which is woken once for all that come together."""

    def __init__(self, call_soon: Callable[[Callable[[], None]], object]) -> None:
        self._call_soon = call_soon
        self._waiting: deque[tuple[Mailbox, Any]] = deque()
        self._is_woken = False

    def add(self, mailbox: "Mailbox", item: Any) -> None:
        self._waiting.append((mailbox, item))
        if not self._is_woken:
            self._is_woken = True
            with suppress(RuntimeError):  # the caller's loop has ended
                self._call_soon(self._deliver)

    def _deliver(self) -> None:
        self._is_woken = False
        while self._waiting:
            mailbox, item = self._waiting.popleft()
            mailbox.deliver(item)


class Asyncio:
    """How to wait and to run handlers in a program's asyncio loop."""

    new_event = asyncio.Event

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.call_soon = loop.call_soon_threadsafe
        self.deliveries = Deliveries(self.call_soon)

    async def in_time(self, job: HandlerJob, work: Awaitable[None]) -> None:
        def expire() -> None:
            with suppress(RuntimeError):  # the wait has ended
                limit.reschedule(0)

        limit = asyncio.timeout(None)
        job.stop_waiting = partial(self.call_soon, expire)
        try:
            async with limit:
                limit.reschedule(None if (left := job.seconds_left) == math.inf else self.loop.time() + left)
                await work
        except TimeoutError:
            if not limit.expired():
                raise

    def shield(self) -> AbstractContextManager[Any]:
        return nullcontext()  # a cancellation strikes once, so clean-up can wait without a shield

    def start(self, job: HandlerJob, done: Callable[[], None]) -> None:
        asyncio.run_coroutine_threadsafe(_perform(self, job, done), self.loop)


class Trio:
    """The same, under trio."""

    def __init__(self, token: Any) -> None:
        self.token = token
        self._trio: Any = sys.modules["trio"]
        self.new_event = self._trio.Event
        self.call_soon = token.run_sync_soon
        self.deliveries = Deliveries(self.call_soon)

    async def in_time(self, job: HandlerJob, work: Awaitable[None]) -> None:
        with self._trio.CancelScope() as scope:
            job.stop_waiting = partial(self.call_soon, scope.cancel)
            scope.deadline = self._trio.current_time() + job.seconds_left
            await work

    def shield(self) -> AbstractContextManager[Any]:
        return self._trio.CancelScope(shield=True)  # type: ignore[no-any-return]

    def start(self, job: HandlerJob, done: Callable[[], None]) -> None:
        def attempt(action: Callable[..., Any], *args: Any) -> None:
            try:
                action(*args)
            except RuntimeError:  # `trio.run` has ended, but a token that was under way must still be saved
                (workers := Threads()).start(job, done)
                workers.stop()

        spawn = partial(self._trio.lowlevel.spawn_system_task, context=contextvars.copy_context())
        attempt(self.call_soon, attempt, spawn, _perform, self, job, done)


AsyncRuntime: TypeAlias = Asyncio | Trio


async def _perform(runtime: AsyncRuntime, job: HandlerJob, done: Callable[[], None]) -> None:
    try:
        await job.run_async(runtime.in_time)
    finally:
        done()


class Threads:
    """The workers of a blocking client.

    They are daemons, which a ThreadPoolExecutor's are not: a handler that waits for a person must not keep the
    program from exiting.
    """

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[contextvars.Context, HandlerJob, Callable[[], None]] | None] = SimpleQueue()
        self._idle = threading.Semaphore(0)

    def start(self, job: HandlerJob, done: Callable[[], None]) -> None:
        self._jobs.put((contextvars.copy_context(), job, done))
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._work, name="mcpdial-worker", daemon=True).start()

    def _work(self) -> None:
        while self._work_once():
            pass
        self.stop()  # for the next worker

    def _work_once(self) -> bool:
        """A function of its own, so that an idle worker holds nothing of its last job."""
        if (item := self._jobs.get()) is None:
            return False
        context, job, done = item
        try:
            context.run(job.run)
            self._idle.release()
        finally:
            done()
        return True

    def stop(self) -> None:
        self._jobs.put(None)


def current_runtime(known: object = None) -> AsyncRuntime:
    """`known` itself if it is that one, so that its callers share their wake-ups."""
    loop = asyncio._get_running_loop()
    if loop is not None and asyncio.current_task(loop) is not None:
        return known if isinstance(known, Asyncio) and known.loop is loop else Asyncio(loop)
    try:
        token = sys.modules["trio"].lowlevel.current_trio_token()
    except (KeyError, RuntimeError):
        raise ConfigError("AsyncClient runs under asyncio or trio. Elsewhere, use Client.") from None
    return known if isinstance(known, Trio) and known.token is token else Trio(token)


def next_from(mailbox: SimpleQueue[Any]) -> Any:
    """In short waits. Ctrl-C does not end a wait that begins just after it strikes, nor any wait on Windows."""
    while True:
        try:
            return mailbox.get(True, 0.1)
        except Empty:
            if threading.current_thread() is not threading.main_thread():  # which alone gets Ctrl-C
                return mailbox.get()


class Mailbox:
    """What `SimpleQueue` is to a blocking caller."""

    def __init__(self, runtime: AsyncRuntime) -> None:
        self._runtime = runtime
        self._items: deque[Any] = deque()
        self._arrival: Any = None

    def put(self, item: Any) -> None:
        self._runtime.deliveries.add(self, item)

    def deliver(self, item: Any) -> None:
        self._items.append(item)
        if self._arrival is not None:
            self._arrival.set()

    async def get(self) -> Any:
        if not self._items:
            self._arrival = self._runtime.new_event()
            await self._arrival.wait()
        return self._items.popleft()


if sys.platform == "win32":
    from concurrent.futures import ThreadPoolExecutor

    def has_pipes(loop: asyncio.AbstractEventLoop) -> bool:
        return not isinstance(loop, asyncio.SelectorEventLoop)  # which Jupyter and uvicorn choose

    def new_loop() -> asyncio.AbstractEventLoop:
        # Made in the main thread, it would take over the program's signal wake-up descriptor.
        with ThreadPoolExecutor(1) as elsewhere:
            return elsewhere.submit(asyncio.ProactorEventLoop).result()
else:
    new_loop = asyncio.new_event_loop

    def has_pipes(loop: asyncio.AbstractEventLoop) -> bool:
        return True
