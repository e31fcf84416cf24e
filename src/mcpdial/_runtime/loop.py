"""Runs the engine's event loop, and lets other threads run coroutines on it."""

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

from ..errors import ConfigError, McpError, TransportError
from .cancellation import primed
from .handlers import HandlerJob
from .runtimes import Asyncio, Mailbox, Threads, current_runtime, has_pipes, new_loop, next_from

T = TypeVar("T")


class _Submission:
    """A coroutine from another thread or runtime, and the way back to its caller."""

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
            self.error = None  # or the traceback would keep this submission alive in a cycle


class EngineLoop:
    """The engine's loop: the caller's own under asyncio, and otherwise a private one in a thread."""

    def __init__(self, name: str, *, blocking: bool) -> None:
        self._name = name
        self._runtime = Threads() if blocking else current_runtime()
        self._submissions: set[_Submission] = set()
        self._submitted: deque[_Submission] = deque()
        self._is_woken = False
        self._by_task: dict[asyncio.Task[Any] | None, _Submission] = {}
        self._thread: threading.Thread | None = None
        self._is_finished = asyncio.Event()
        self.engine: object = None
        """The engine that this loop was made for. It stops the loop, and a forked child must not finalize it."""
        self.is_stopped = False
        self.is_inherited = False
        if isinstance(self._runtime, Asyncio) and has_pipes(asyncio.get_running_loop()):
            self.loop = asyncio.get_running_loop()
        else:
            self.loop = new_loop()
            self._thread = threading.Thread(target=self._run_loop, name="mcpdial", daemon=True)
            self._thread.start()
        self.direct_loop: object = self.loop
        """Code that runs on this loop awaits the engine directly."""
        _engine_loops.add(self)

    # The caller's side.

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine on the engine, and block until it ends. Ctrl-C cancels it."""
        mailbox: SimpleQueue[Any] = SimpleQueue()
        submission = _Submission(work, mailbox.put)
        if asyncio._get_running_loop() is self.loop:
            work.close()
            raise ConfigError(f"{self._name}: a blocking Client cannot be called from its own transport.")
        try:
            self._submit(submission)
            while (item := next_from(mailbox)) is not submission:
                job, done = item
                job.run()
                done()
        except BaseException:
            self.call_soon(self._cancel, submission)
            raise
        return submission.outcome()  # type: ignore[no-any-return]

    async def run_async(self, work: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine on the engine, from any asyncio or trio task."""
        if asyncio._get_running_loop() is self.direct_loop and asyncio.current_task():
            return await work
        runtime = current_runtime(self._runtime)
        mailbox = Mailbox(runtime)
        submission = _Submission(work, mailbox.put)
        try:
            self._submit(submission)
            while (item := await mailbox.get()) is not submission:
                job, done = item
                await job.run_async(runtime.in_time)
                done()
        except BaseException:
            self.call_soon(self._cancel, submission)
            raise
        return submission.outcome()  # type: ignore[no-any-return]

    async def run_shielded(self, work: Coroutine[Any, Any, None]) -> None:
        """As `run_async`, but carries on inside a cancelled trio scope. The work must have its own deadline."""
        with current_runtime().shield():
            await self.run_async(work)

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
        return is_running and not (self.is_stopped or self.is_inherited)

    def _submit(self, submission: _Submission) -> None:
        # Registered before the check: then either the loop sees it before stopping, or we see the loop stopped.
        self._submissions.add(submission)
        if not self.is_reachable:
            submission.work.close()
            self._submissions.discard(submission)
            self.call_soon(self._stop_if_idle)
            raise self._refusal()
        self._submitted.append(submission)
        if not self._is_woken:
            self._is_woken = True
            self.call_soon(self._start_submitted)
        if self.is_stopped:  # just now, and a loop that is the user's may never turn again
            self._reject_submitted()
            self.call_soon(self._stop_if_idle)

    def _take_submitted(self) -> Iterator[_Submission]:
        """Any thread may take them, and each goes to one taker."""
        try:
            while self._submitted:
                yield self._submitted.popleft()
        except IndexError:
            return

    def _reject_submitted(self) -> None:
        for submission in self._take_submitted():
            submission.work.close()
            submission.error = closed_error(self._name)
            self._submissions.discard(submission)
            submission.post(submission)

    def _refusal(self) -> McpError:
        if self.is_inherited:
            return TransportError(f"{self._name}: this client belongs to the parent process. Make a new one.")
        if self.is_stopped or self._thread:
            return closed_error(self._name)
        return TransportError(
            f"{self._name}: the event loop that this client connected on is not running. Connect on the loop "
            "that uses it; with pytest-asyncio, give the fixture and the test the same loop_scope."
        )

    def join(self) -> None:
        """Wait for the private thread to end, unless a submission still needs it."""
        if self._thread is not None and self.is_stopped and not (self._submissions or self.is_inherited):
            self._thread.join(1)

    # The engine's side.

    def _run_loop(self) -> None:
        try:
            self.loop.run_until_complete(self._is_finished.wait())
            self.loop.run_until_complete(self.loop.shutdown_asyncgens())
        finally:
            self.loop.close()

    def _start_submitted(self) -> None:
        self._is_woken = False
        for submission in self._take_submitted():
            submission.task = asyncio.Task(primed(self._run_submission(submission)), context=submission.context)

    async def _run_submission(self, submission: _Submission) -> None:
        task = None
        try:
            await asyncio.sleep(0)  # primed
            self._by_task[task := asyncio.current_task()] = submission
            submission.result = await submission.work
        except asyncio.CancelledError:
            submission.work.close()
            submission.error = closed = closed_error(self._name)
            closed.may_have_run = task is not None
        except BaseException as error:
            submission.error = error
        self._by_task.pop(task, None)
        submission.task = None  # freeing it runs a callback, which in the caller's thread could swallow a Ctrl-C
        self._submissions.discard(submission)
        submission.post(submission)
        if self.is_stopped:
            self._stop_if_idle()

    def _cancel(self, submission: _Submission) -> None:
        self._start_submitted()  # Ctrl-C may have struck anywhere in `_submit`
        if submission.task is not None:
            submission.task.cancel()
        else:
            submission.work.close()
            self._submissions.discard(submission)
            self._stop_if_idle()

    def stop(self) -> None:
        """Take no more submissions, and end the private thread once those under way have ended."""
        self.is_stopped = True
        _engine_loops.discard(self)
        self._reject_submitted()
        if isinstance(self._runtime, Threads):
            self._runtime.stop()
        self._stop_if_idle()

    def _stop_if_idle(self) -> None:
        if self.is_stopped and not self._submissions:
            self._is_finished.set()

    async def gather(self, works: Sequence[Coroutine[Any, Any, T]]) -> list[T]:
        """Run each in a task of its own, with its handlers still going to the current task's caller."""
        tasks = [asyncio.Task(work) for work in works]
        if (submission := self._by_task.get(asyncio.current_task())) is not None:
            self._by_task.update(dict.fromkeys(tasks, submission))
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                self._by_task.pop(task, None)
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def run_handlers(self, job: HandlerJob) -> Any:
        """Run handlers where the caller of the current task is. With no caller, the client finds a worker."""
        submission = self._by_task.get(asyncio.current_task())
        if submission is None and self._thread is None and isinstance(self._runtime, Asyncio):
            await job.run_async(self._runtime.in_time)
        else:
            finished = asyncio.Event()
            done = partial(self.call_soon, finished.set)
            if submission is not None:
                submission.post((job, done))
            else:
                self._runtime.start(job, done)
            await finished.wait()
        if job.error is not None:
            raise job.error
        return job.result


def is_private_thread() -> bool:
    """Whether this code runs on an engine's private loop, and not on the program's."""
    return any(each._thread is threading.current_thread() for each in list(_engine_loops))


def closed_error(name: str) -> TransportError:
    return TransportError(f"{name}: the client is closed.")


_engine_loops: set[EngineLoop] = set()


def _detach_after_fork() -> None:
    """In a forked child. Finalizing a loop or a socket here would unregister it from the parent's epoll."""
    for engine_loop in _engine_loops:
        import ctypes

        engine_loop.is_inherited, engine_loop.direct_loop = True, object()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine_loop))
    _engine_loops.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_detach_after_fork)
