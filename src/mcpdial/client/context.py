"""What one user of a client owns across connections: secrets, background tasks and the clock of the timeouts."""

import asyncio
import itertools
import math
from collections.abc import Callable, Collection, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from contextvars import Context
from time import monotonic
from typing import Any, TypeVar
from weakref import WeakSet

from .._logs import logger
from .._runtime import EngineLoop, HandlerCall, HandlerJob, closed_error
from .._runtime.cancellation import cancel_all
from .._runtime.queues import BoundedQueue
from .._secrets import Secrets
from ..errors import Option, RequestTimeoutError
from ..transports.auth import Auth, Authorizer, Identity
from ..transports.channel import SharedPool
from ..transports.targets import Http, Target, describe
from .call import Call, Caller
from .options import ClientSettings

T = TypeVar("T")


class HandlerError(Exception):
    """Carries a handler's exception to the end of its call, so that it is never taken for the call's own failure."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class ClientContext:
    """Secrets, tasks and handlers, of a client or of one user. A user's context has the client's as its `parent`."""

    def __init__(
        self, target: Target, settings: ClientSettings, engine_loop: EngineLoop, parent: "ClientContext | None" = None
    ) -> None:
        self.target = target
        self.settings = settings
        """Its handlers get what cannot be tied to a call."""
        self.name: str
        self.secrets: Secrets
        self.name, self.secrets = (parent.name, Secrets(parent=parent.secrets)) if parent else describe(target)
        self.shared_pool: SharedPool = parent.shared_pool if parent else SharedPool()
        self.request_ids: Iterator[int] = parent.request_ids if parent else itertools.count(1)
        self.taps: list[Callable[[str, Any, str | None], None]] = parent.taps if parent else []
        """Each sees every message at once and unmasked, with its direction and the name of its call's user."""
        self.is_shared = False
        """Other users than its own have made calls on its connection."""
        self.token_replaced: Callable[..., None] = lambda old, new: None
        self.loop = engine_loop.loop
        self.engine_loop = engine_loop
        self._tasks: set[asyncio.Task[Any]] = set()
        self._handler_calls: BoundedQueue[HandlerCall] = BoundedQueue()
        self._worker: asyncio.Task[None] | None = None
        self._jobs: set[HandlerJob] = set()
        self._pauses = 0
        self._resumed_at = 0.0
        self._bound: tuple[Auth, Authorizer] | None = None
        self._authorizers: WeakSet[Authorizer] = WeakSet()
        self.closing = asyncio.Event()

    def background_call(self, timeout: float | None = None) -> Call:
        caller = Caller(self.settings, self.settings.offers)
        return Call(caller, timeout or self.settings.timeout, started=monotonic(), is_background=True)

    def authorizer(self, auth: Auth, *, is_of_call: bool = False) -> Authorizer:
        """The same one for as long as the user's credentials stay the same."""
        assert isinstance(self.target, Http)
        if is_of_call:
            return auth.bind(self.target, self)
        if self._bound is None or (auth is not self._bound[0] and auth != self._bound[0]):
            if self._bound is not None:
                self.spawn(self._bound[1].aclose())
            self._bound = auth, auth.bind(self.target, self)
            self._authorizers.add(self._bound[1])
        return self._bound[1]

    async def close_authorizers(self) -> None:
        """Earlier ones too, if a call still has them: each may be saving a token."""
        for authorizer in list(self._authorizers):
            await authorizer.aclose()

    def timed_out(self, call: Call, what: str, *, may_have_run: bool = False) -> RequestTimeoutError:
        option, seconds = ("max_time", call.max_time) if monotonic() >= call.deadline else ("timeout", call.timeout)
        error = RequestTimeoutError(f"{self.name}: {what} timed out after {seconds:g} s.", may_have_run=may_have_run)
        return error.with_hint("If the server needs longer, raise ", Option(option), ".")

    def spawn(self, work: Coroutine[Any, Any, T], context: Context | None = None) -> asyncio.Task[T]:
        task = asyncio.Task(work, context=context)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def end_tasks(self) -> None:
        await cancel_all(self._tasks)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            self._resumed_at = monotonic()

    def due(self, since: float, seconds: float) -> float:
        """When a wait that began at `since` runs out. It starts again after a pause."""
        return (monotonic() if self._pauses else max(since, self._resumed_at)) + seconds

    async def wait(
        self, tasks: Collection[asyncio.Task[Any]], seconds: float, deadline: float = math.inf, since: float = 0
    ) -> bool:
        """Whether one of the tasks ended in time, counted from now or `since`. None of them is cancelled."""
        since = since or monotonic()
        while not any(task.done() for task in tasks):
            left = min(self.due(since, seconds), deadline) - monotonic()
            if left <= 0:
                return False
            await asyncio.wait(tasks, timeout=min(left, 3600), return_when=asyncio.FIRST_COMPLETED)
        return True

    async def get_credentials(self, work: Coroutine[Any, Any, T], call: Call) -> T:
        """In a task, so that the call's time limits and closing end the wait for a function or a provider."""
        task = self.spawn(work)
        try:
            if not await self.wait([task], call.timeout, call.deadline):
                raise self.timed_out(call, "getting its credentials")
        finally:
            task.cancel()
        if task.cancelled():
            raise closed_error(self.name)
        return task.result()

    async def credential(self, identity: Identity | None, call: Call) -> str | None:
        """The Authorization header that its next request would have."""
        if identity is None or identity.authorizer is None:
            return None
        return await self.get_credentials(identity.authorizer.credential(), call)

    async def sleep(self, seconds: float) -> None:
        """A sleep that closing the client cuts short."""
        try:
            async with asyncio.timeout(seconds):
                await self.closing.wait()
        except TimeoutError:
            return
        raise closed_error(self.name)

    async def call_user(self, function: Callable[..., Any], *args: Any) -> Any:
        return await self.engine_loop.run_handlers(HandlerJob([(function, args)]))

    async def run_handlers(self, calls: Sequence[HandlerCall], call: Call) -> Any:
        """Run handlers for a call, in its caller's own thread or task."""
        call.job = job = HandlerJob(calls, call.deadline)
        self._jobs.add(job)
        if self.closing.is_set():
            self.interrupt_handlers()
        try:
            result = await self.engine_loop.run_handlers(job)
        except Exception as error:
            raise HandlerError(error) from None
        finally:
            call.job = None
            self._jobs.discard(job)
        if job.is_overdue:
            raise job.interruption or self.timed_out(call, "a handler", may_have_run=True)
        return result

    def interrupt_handlers(self) -> None:
        for job in self._jobs:
            job.interrupt(error := closed_error(self.name))
            error.may_have_run = True

    def queue_handler(self, handler_call: HandlerCall, size: int) -> None:
        """Have a worker tell a handler of something that belongs to no call, in order and in nobody's context."""
        self._handler_calls.add(handler_call, size)
        if self._worker is None:
            self._worker = self.spawn(self._work(), Context())

    async def _work(self) -> None:
        try:
            while self._handler_calls:
                await self.engine_loop.run_handlers(
                    HandlerJob(self.take_handler_calls(self._handler_calls), logs_errors=True)
                )
        finally:
            self._worker = None

    async def finish_handlers(self, seconds: float) -> None:
        if self._worker is not None:
            await asyncio.wait([self._worker], timeout=seconds)

    def take_handler_calls(self, handler_calls: BoundedQueue[HandlerCall]) -> list[HandlerCall]:
        calls, dropped = handler_calls.take()
        if dropped:
            logger.warning("%s: a handler is too slow, so %d notifications were dropped", self.name, dropped)
        return calls
