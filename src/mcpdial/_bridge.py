"""Lets any thread or runtime use the engine, which lives on one asyncio loop.

A caller elsewhere hands its coroutine over as a visit, and waits at a mailbox. The engine posts two things
there: errands, which are the user's handlers to run in the caller's own thread or task, and the outcome.
"""

from __future__ import annotations

import asyncio
import contextvars
import logging
import math
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeAlias, TypeVar

from .errors import ConfigError, McpError, TransportError

T = TypeVar("T")
UserCall: TypeAlias = tuple[Callable[..., Any], tuple[Any, ...]]
logger = logging.getLogger("mcpdial")


class Errand:
    """Calls of the user's functions, to be made in order. The outcome is the last one's."""

    def __init__(self, calls: Sequence[UserCall], deadline: float = math.inf, *, logs_errors: bool = False):
        self._calls = calls
        self._deadline = deadline
        self._logs_errors = logs_errors
        self.result: Any = None
        self.error: Exception | None = None
        self.is_overdue = False

    def _in_time(self) -> Iterator[UserCall]:
        """A plain function cannot be interrupted, but the next one need not start."""
        for call in self._calls:
            if time.monotonic() > self._deadline:
                self.is_overdue = True
                return
            yield call

    def perform(self) -> None:
        for function, args in self._in_time():
            try:
                self.result = function(*args)
                if isinstance(self.result, Coroutine):
                    self.result.close()
                    raise ConfigError("Client cannot run an async handler. Use a plain one, or AsyncClient.")
            except Exception as error:
                if self._gives_up_on(error):
                    return

    async def perform_async(self, runtime: _Runtime) -> None:
        for function, args in self._in_time():
            try:
                self.result = function(*args)
                if self.result is not None and isinstance(self.result, Awaitable):
                    self.is_overdue = True
                    await runtime.within(self._deadline - time.monotonic(), self._finish(self.result))
            except Exception as error:
                if self._gives_up_on(error):
                    return

    async def _finish(self, result: Awaitable[Any]) -> None:
        self.result = await result
        self.is_overdue = False

    def _gives_up_on(self, error: Exception) -> bool:
        self.is_overdue = False
        if self._logs_errors:
            logger.error("A handler failed", exc_info=error)
        else:
            self.error = error
        return not self._logs_errors


class _Asyncio:
    new_event = asyncio.Event

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self.call_soon = loop.call_soon_threadsafe

    async def within(self, seconds: float, work: Awaitable[None]) -> None:
        limit = asyncio.timeout(None if seconds == math.inf else seconds)
        try:
            async with limit:
                await work
        except TimeoutError:
            if not limit.expired():
                raise

    def shield(self) -> AbstractContextManager[Any]:
        return nullcontext()  # a cancellation strikes once, so clean-up can wait without a shield

    def start(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        asyncio.run_coroutine_threadsafe(work(), self._loop)


class _Trio:
    def __init__(self) -> None:
        self._trio: Any = sys.modules["trio"]
        self.new_event = self._trio.Event
        self.call_soon = self._trio.lowlevel.current_trio_token().run_sync_soon

    async def within(self, seconds: float, work: Awaitable[None]) -> None:
        with self._trio.move_on_after(max(seconds, 0)):
            await work

    def shield(self) -> AbstractContextManager[Any]:
        return self._trio.CancelScope(shield=True)  # type: ignore[no-any-return]

    def start(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        context = contextvars.copy_context()
        self.call_soon(partial(self._trio.lowlevel.spawn_system_task, work, context=context))


_Runtime: TypeAlias = _Asyncio | _Trio


def _current_runtime() -> _Runtime:
    loop = asyncio._get_running_loop()
    if loop is not None and asyncio.current_task(loop) is not None:
        return _Asyncio(loop)
    with suppress(KeyError, RuntimeError):
        return _Trio()
    raise ConfigError("AsyncClient runs under asyncio or trio. Elsewhere, use Client.")


class _Mailbox:
    """What `SimpleQueue` is to a blocking caller."""

    def __init__(self, runtime: _Runtime) -> None:
        self._runtime = runtime
        self._items: deque[Any] = deque()
        self._arrival: Any = None

    def put(self, item: Any) -> None:
        with suppress(RuntimeError):  # the caller's loop has ended
            self._runtime.call_soon(self._deliver, item)

    def _deliver(self, item: Any) -> None:
        self._items.append(item)
        if self._arrival is not None:
            self._arrival.set()

    async def get(self) -> Any:
        if not self._items:
            self._arrival = self._runtime.new_event()
            await self._arrival.wait()
        return self._items.popleft()


class _Visit:
    __slots__ = ("context", "error", "post", "result", "task", "work")

    def __init__(self, work: Coroutine[Any, Any, Any], post: Callable[[Any], None]) -> None:
        self.work = work
        self.post = post
        self.context = contextvars.copy_context()
        self.task: asyncio.Task[None] | None = None
        self.result: Any = None
        self.error: BaseException | None = None

    def outcome(self) -> Any:
        if self.error is None:
            return self.result
        try:
            raise self.error
        finally:
            self.error = None  # or the traceback would keep this visit alive in a cycle


class Home:
    """The engine's loop: the caller's own under asyncio, and otherwise a private one in a thread."""

    def __init__(self, name: str, *, blocking: bool) -> None:
        self._name = name
        self._runtime = None if blocking else _current_runtime()
        self._visits: set[_Visit] = set()
        self._arrivals: deque[_Visit] = deque()
        self._is_woken = False
        self._by_task: dict[asyncio.Task[Any] | None, _Visit] = {}
        self._thread: threading.Thread | None = None
        self.tenant: object = None
        """What lives here, which a forked child must keep from being finalized."""
        self.lodgers = 0
        """How many sessions live here besides the tenant. Each of them calls `retire` too."""
        self.is_retired = False
        self.is_inherited = False
        if isinstance(self._runtime, _Asyncio) and _has_pipes(asyncio.get_running_loop()):
            self.loop = asyncio.get_running_loop()
        else:
            self.loop = _new_loop()
            self._thread = threading.Thread(target=self._run_loop, name="mcpdial", daemon=True)
            self._thread.start()
        self.direct_loop: object = self.loop
        """Code that runs on this loop awaits the engine directly."""
        _homes.add(self)

    # The caller's side.

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine on the engine, and block until it ends. Ctrl-C cancels it."""
        mailbox: SimpleQueue[Any] = SimpleQueue()
        visit = _Visit(work, mailbox.put)
        if asyncio._get_running_loop() is self.loop:
            work.close()
            raise ConfigError(f"{self._name}: a blocking Client cannot be called from its own transport.")
        try:
            self._submit(visit)
            while (item := _next_from(mailbox)) is not visit:
                errand, done = item
                errand.perform()
                done()
        except BaseException:
            self.call_soon(self._cancel, visit)
            raise
        return visit.outcome()  # type: ignore[no-any-return]

    async def visit(self, work: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine on the engine, from any asyncio or trio task."""
        if asyncio._get_running_loop() is self.direct_loop and asyncio.current_task():
            return await work
        runtime = _current_runtime()
        mailbox = _Mailbox(runtime)
        visit = _Visit(work, mailbox.put)
        try:
            self._submit(visit)
            while (item := await mailbox.get()) is not visit:
                errand, done = item
                await errand.perform_async(runtime)
                done()
        except BaseException:
            self.call_soon(self._cancel, visit)
            raise
        return visit.outcome()  # type: ignore[no-any-return]

    async def visit_to_clean_up(self, work: Coroutine[Any, Any, None]) -> None:
        """As `visit`, but carries on inside a cancelled trio scope. The work must have its own deadline."""
        with _current_runtime().shield():
            await self.visit(work)

    def call_soon(self, callback: Callable[..., Any], *args: Any) -> None:
        if not self.is_inherited:
            with suppress(RuntimeError):  # the loop has closed
                self.loop.call_soon_threadsafe(callback, *args)

    @property
    def is_reachable(self) -> bool:
        # While Python exits, and runs `__del__` methods, the private thread is frozen.
        is_running = not sys.is_finalizing() if self._thread else self.loop.is_running()
        return is_running and not (self.is_retired or self.is_inherited)

    def _submit(self, visit: _Visit) -> None:
        # Registered before the check: then either the loop sees the visit before it stops, or we see it retired.
        self._visits.add(visit)
        if not self.is_reachable:
            visit.work.close()
            self._visits.discard(visit)
            self.call_soon(self._stop_if_idle)
            raise self._refusal()
        self._arrivals.append(visit)
        if not self._is_woken:
            self._is_woken = True
            self.loop.call_soon_threadsafe(self._admit)

    def _refusal(self) -> McpError:
        if self.is_inherited:
            return TransportError(f"{self._name}: this client belongs to the parent process. Make a new one.")
        if self.is_retired or self._thread:
            return closed_error(self._name)
        return TransportError(
            f"{self._name}: the event loop that this client connected on is not running. Connect on the loop "
            "that uses it; with pytest-asyncio, give the fixture and the test the same loop_scope."
        )

    def join(self) -> None:
        """Wait for the private thread to end, unless a visit still needs it."""
        if self._thread is not None and self.is_retired and not (self._visits or self.is_inherited):
            self._thread.join(1)

    # The engine's side.

    def _run_loop(self) -> None:
        try:
            self.loop.run_forever()
            self.loop.run_until_complete(self.loop.shutdown_asyncgens())
        finally:
            self.loop.close()

    def _admit(self) -> None:
        self._is_woken = False
        while self._arrivals:
            visit = self._arrivals.popleft()
            visit.task = self.loop.create_task(self._host(visit), context=visit.context)

    async def _host(self, visit: _Visit) -> None:
        task = asyncio.current_task()
        self._by_task[task] = visit
        try:
            visit.result = await visit.work
        except asyncio.CancelledError:
            visit.error = closed_error(self._name)
        except BaseException as error:
            visit.error = error
        del self._by_task[task]
        self._visits.discard(visit)
        visit.post(visit)
        if self.is_retired:
            self._stop_if_idle()

    def _cancel(self, visit: _Visit) -> None:
        self._admit()  # Ctrl-C may have struck anywhere in `_submit`
        if visit.task is not None:
            self.loop.call_soon(visit.task.cancel)  # after its first step, so that `_host` can tidy up
        else:
            visit.work.close()
            self._visits.discard(visit)
            self._stop_if_idle()

    def retire(self) -> None:
        """Take no more visits, and end the private thread once those under way have ended."""
        if self.lodgers:
            self.lodgers -= 1
            return
        self.is_retired = True
        _homes.discard(self)
        self._stop_if_idle()

    def _stop_if_idle(self) -> None:
        if self._thread is not None and self.is_retired and not self._visits:
            self.loop.stop()

    async def side_by_side(self, works: Sequence[Coroutine[Any, Any, T]]) -> list[T]:
        """Run each in a task of its own, with its errands still going to the current task's caller."""
        tasks = [self.loop.create_task(work) for work in works]
        if (visit := self._by_task.get(asyncio.current_task())) is not None:
            self._by_task.update(dict.fromkeys(tasks, visit))
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                self._by_task.pop(task, None)
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def perform(self, errand: Errand) -> Any:
        """Run an errand where the caller of the current task is. With no caller, the client finds a worker."""
        visit = self._by_task.get(asyncio.current_task())
        if visit is None and self._runtime is not None and self._thread is None:
            await errand.perform_async(self._runtime)
        else:
            finished = asyncio.Event()
            done = partial(self.call_soon, finished.set)
            if visit is not None:
                visit.post((errand, done))
            elif self._runtime is not None:
                _start_task(self._runtime, errand, done)
            else:
                _start_thread(errand, done)
            await finished.wait()
        if errand.error is not None:
            raise errand.error
        return errand.result


def _start_task(runtime: _Runtime, errand: Errand, done: Callable[[], None]) -> None:
    async def work() -> None:
        try:
            await errand.perform_async(runtime)
        finally:
            done()

    runtime.start(work)


def _start_thread(errand: Errand, done: Callable[[], None]) -> None:
    def work() -> None:
        try:
            errand.perform()
        finally:
            done()

    # A daemon, so that a handler which waits for a person does not keep the program from exiting.
    threading.Thread(target=contextvars.copy_context().run, args=(work,), name="mcpdial-worker", daemon=True).start()


if sys.platform == "win32":
    from concurrent.futures import ThreadPoolExecutor
    from queue import Empty

    def _has_pipes(loop: asyncio.AbstractEventLoop) -> bool:
        return not isinstance(loop, asyncio.SelectorEventLoop)  # which Jupyter and uvicorn choose

    def _new_loop() -> asyncio.AbstractEventLoop:
        # Made in the main thread, it would take over the program's signal wake-up descriptor.
        with ThreadPoolExecutor(1) as elsewhere:
            return elsewhere.submit(asyncio.ProactorEventLoop).result()

    def _next_from(mailbox: SimpleQueue[Any]) -> Any:
        while True:  # Ctrl-C does not interrupt a wait on Windows
            with suppress(Empty):
                return mailbox.get(timeout=0.1)
else:
    _next_from = SimpleQueue.get
    _new_loop = asyncio.new_event_loop

    def _has_pipes(loop: asyncio.AbstractEventLoop) -> bool:
        return True


def closed_error(name: str) -> TransportError:
    return TransportError(f"{name}: the client is closed.")


_homes: set[Home] = set()


def _disown() -> None:
    """In a forked child. Finalizing a loop or a socket here would unregister it from the parent's epoll."""
    for home in _homes:
        import ctypes

        home.is_inherited, home.direct_loop = True, object()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(home))
    _homes.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown)
