"""The engine's loop, and the visits that callers elsewhere pay to it."""

import asyncio
import contextvars
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Iterator, Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from .._cancelling import primed
from ..errors import ConfigError, McpError, TransportError
from .errands import Errand
from .runtimes import Asyncio, Mailbox, Threads, current_runtime, has_pipes, new_loop, next_from

T = TypeVar("T")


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
        self._runtime = Threads() if blocking else current_runtime()
        self._visits: set[_Visit] = set()
        self._arrivals: deque[_Visit] = deque()
        self._is_woken = False
        self._by_task: dict[asyncio.Task[Any] | None, _Visit] = {}
        self._thread: threading.Thread | None = None
        self._vacated = asyncio.Event()
        self.tenant: object = None
        """What this home was made for. It retires the home, and a forked child must not finalize it."""
        self.is_retired = False
        self.is_inherited = False
        if isinstance(self._runtime, Asyncio) and has_pipes(asyncio.get_running_loop()):
            self.loop = asyncio.get_running_loop()
        else:
            self.loop = new_loop()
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
            while (item := next_from(mailbox)) is not visit:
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
        runtime = current_runtime()
        mailbox = Mailbox(runtime)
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
        with current_runtime().shield():
            await self.visit(work)

    def call_soon(self, callback: Callable[..., Any], *args: Any) -> None:
        if not self.is_inherited:
            try:  # noqa: SIM105  `suppress` would slow every blocking call
                self.loop.call_soon_threadsafe(callback, *args)
            except RuntimeError:  # the loop has closed
                pass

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
            self.call_soon(self._admit)
        if self.is_retired:  # just now, and a loop that is the user's may never turn again
            self._turn_away()
            self.call_soon(self._stop_if_idle)

    def _take_arrivals(self) -> Iterator[_Visit]:
        """Any thread may take them, and each goes to one taker."""
        try:
            while self._arrivals:
                yield self._arrivals.popleft()
        except IndexError:
            return

    def _turn_away(self) -> None:
        for visit in self._take_arrivals():
            visit.work.close()
            visit.error = closed_error(self._name)
            self._visits.discard(visit)
            visit.post(visit)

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
            self.loop.run_until_complete(self._vacated.wait())
            self.loop.run_until_complete(self.loop.shutdown_asyncgens())
        finally:
            self.loop.close()

    def _admit(self) -> None:
        self._is_woken = False
        for visit in self._take_arrivals():
            visit.task = asyncio.Task(primed(self._host(visit)), context=visit.context)

    async def _host(self, visit: _Visit) -> None:
        task = None
        try:
            await asyncio.sleep(0)  # primed
            self._by_task[task := asyncio.current_task()] = visit
            visit.result = await visit.work
        except asyncio.CancelledError:
            visit.work.close()
            visit.error = closed = closed_error(self._name)
            closed.may_have_run = task is not None
        except BaseException as error:
            visit.error = error
        self._by_task.pop(task, None)
        self._visits.discard(visit)
        visit.post(visit)
        if self.is_retired:
            self._stop_if_idle()

    def _cancel(self, visit: _Visit) -> None:
        self._admit()  # Ctrl-C may have struck anywhere in `_submit`
        if visit.task is not None:
            visit.task.cancel()
        else:
            visit.work.close()
            self._visits.discard(visit)
            self._stop_if_idle()

    def retire(self) -> None:
        """Take no more visits, and end the private thread once those under way have ended."""
        self.is_retired = True
        _homes.discard(self)
        self._turn_away()
        if isinstance(self._runtime, Threads):
            self._runtime.stop()
        self._stop_if_idle()

    def _stop_if_idle(self) -> None:
        if self.is_retired and not self._visits:
            self._vacated.set()

    async def side_by_side(self, works: Sequence[Coroutine[Any, Any, T]]) -> list[T]:
        """Run each in a task of its own, with its errands still going to the current task's caller."""
        tasks = [asyncio.Task(work) for work in works]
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
        if visit is None and self._thread is None and isinstance(self._runtime, Asyncio):
            await errand.perform_async(self._runtime)
        else:
            finished = asyncio.Event()
            done = partial(self.call_soon, finished.set)
            if visit is not None:
                visit.post((errand, done))
            else:
                self._runtime.start(errand, done)
            await finished.wait()
        if errand.error is not None:
            raise errand.error
        return errand.result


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
