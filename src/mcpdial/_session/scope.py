"""What one user of a client owns across connections: secrets, background tasks and the clock of the timeouts."""

import asyncio
import itertools
import math
from collections.abc import Callable, Collection, Coroutine, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import Context
from time import monotonic
from typing import Any, TypeVar
from weakref import WeakSet

from .._bridge import Errand, Home, UserCall, closed_error
from .._cancelling import cancel_all
from .._secrets import Secrets
from ..errors import RequestTimeoutError
from ..transports.auth import Auth, Authorizer
from ..transports.channel import SharedPool, logger
from ..transports.targets import Http, Target, describe
from .backlog import Backlog
from .call import Call, Caller
from .options import Settings

T = TypeVar("T")


class Scope:
    """A user's has the client's as its `parent`."""

    def __init__(self, target: Target, settings: Settings, home: Home, parent: "Scope | None" = None) -> None:
        self.target = target
        self.settings = settings
        """Its handlers get what cannot be tied to a call."""
        self.name: str
        self.secrets: Secrets
        self.name, self.secrets = (parent.name, Secrets(parent=parent.secrets)) if parent else describe(target)
        self.shared_pool: SharedPool = parent.shared_pool if parent else SharedPool()
        self.request_ids: Iterator[int] = parent.request_ids if parent else itertools.count(1)
        self.has_guests = False
        """Other users than its own have made calls on its connection."""
        self.on_token_replaced: Callable[[Hashable, Hashable], None] | None = None
        self.loop = home.loop
        self.home = home
        self._tasks: set[asyncio.Task[Any]] = set()
        self._notes: Backlog[UserCall] = Backlog()
        self._worker: asyncio.Task[None] | None = None
        self._errands: set[Errand] = set()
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

    def token_replaced(self, old: Hashable, new: Hashable) -> None:
        if self.on_token_replaced is not None:
            self.on_token_replaced(old, new)

    def timed_out(self, call: Call, what: str, said: str = "", *, may_have_run: bool = False) -> RequestTimeoutError:
        option, seconds = ("max_time", call.max_time) if monotonic() >= call.ceiling else ("timeout", call.timeout)
        text = f"{self.name}: {what} timed out after {seconds:g} s. If the server needs longer, raise {option}."
        return RequestTimeoutError(text + said, may_have_run=may_have_run)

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

    async def wait(self, tasks: Collection[asyncio.Task[Any]], seconds: float, ceiling: float = math.inf) -> bool:
        """Whether one of the tasks ended in time. None of them is cancelled."""
        since = monotonic()
        while not any(task.done() for task in tasks):
            left = min(self.due(since, seconds), ceiling) - monotonic()
            if left <= 0:
                return False
            await asyncio.wait(tasks, timeout=min(left, 3600), return_when=asyncio.FIRST_COMPLETED)
        return True

    async def sleep(self, seconds: float) -> None:
        """A sleep that closing the client cuts short."""
        try:
            async with asyncio.timeout(seconds):
                await self.closing.wait()
        except TimeoutError:
            return
        raise closed_error(self.name)

    async def call_user(self, function: Callable[..., Any], *args: Any) -> Any:
        return await self.home.perform(Errand([(function, args)]))

    async def run_handlers(self, calls: Sequence[UserCall], call: Call) -> Any:
        """Run handlers for a call, in its caller's own thread or task."""
        call.errand = errand = Errand(calls, call.ceiling)
        self._errands.add(errand)
        if self.closing.is_set():
            self.interrupt_handlers()
        try:
            result = await self.home.perform(errand)
        except Exception as error:
            call.handler_error = error
            raise
        finally:
            call.errand = None
            self._errands.discard(errand)
        if errand.is_overdue:
            raise errand.interruption or self.timed_out(call, "a handler", may_have_run=True)
        return result

    def interrupt_handlers(self) -> None:
        for errand in self._errands:
            errand.interrupt(error := closed_error(self.name))
            error.may_have_run = True

    def note(self, user_call: UserCall, size: int) -> None:
        """Have a worker tell a handler of something that belongs to no call, in order and in nobody's context."""
        self._notes.add(user_call, size)
        if self._worker is None:
            self._worker = self.spawn(self._work(), Context())

    async def _work(self) -> None:
        try:
            while self._notes:
                await self.home.perform(Errand(self.take(self._notes), logs_errors=True))
        finally:
            self._worker = None

    async def finish_notes(self, seconds: float) -> None:
        if self._worker is not None:
            await asyncio.wait([self._worker], timeout=seconds)

    def take(self, notes: Backlog[UserCall]) -> list[UserCall]:
        calls, dropped = notes.take()
        if dropped:
            logger.warning("%s: a handler is too slow, so %d notifications were dropped", self.name, dropped)
        return calls
