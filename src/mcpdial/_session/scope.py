"""What one client owns across all its connections: settings, background tasks and the clock of its timeouts."""

import asyncio
import math
from collections.abc import Callable, Collection, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import Any, TypeVar

from .._bridge import Errand, Home, UserCall, closed_error
from .._cancelling import cancel_all
from .._wire.codec import NotJsonError, encode
from ..errors import ConfigError, RequestTimeoutError
from ..transports.channel import logger
from ..transports.targets import Target, checked_headers, describe
from .backlog import Backlog
from .options import Call, CallOptions, Settings, check_positive

T = TypeVar("T")


class Scope:
    def __init__(self, target: Target, settings: Settings, home: Home) -> None:
        self.target = target
        self.settings = settings
        self.name, self.secrets = describe(target)
        self.loop = home.loop
        self._home = home
        self._tasks: set[asyncio.Task[Any]] = set()
        self._notes: Backlog[UserCall] = Backlog()
        self._worker: asyncio.Task[None] | None = None
        self._errands: set[Errand] = set()
        self._pauses = 0
        self._resumed_at = 0.0
        self.closing = asyncio.Event()

    def new_call(self, options: CallOptions) -> Call:
        call = Call(self.settings.timeout, self.settings.max_time, monotonic())
        for name, value in options.items():
            if name not in CallOptions.__annotations__:
                raise TypeError(f"unexpected keyword argument {name!r}")
            if value is not None:
                if name in ("timeout", "max_time"):
                    check_positive(name, value)
                elif name in ("meta", "headers") and not isinstance(value, Mapping):
                    raise ConfigError(f"{name} must be a mapping, not {type(value).__name__}.")
                setattr(call, name, value)
        if call.meta:
            try:
                encode(call.meta)
            except NotJsonError as error:
                raise ConfigError(f"meta cannot be sent: {error}.") from None
        if call.headers:
            call.headers = checked_headers(call.headers)
            for secret in call.headers.values():
                self.secrets.add(secret, of_call=True)
        return call

    def background_call(self, timeout: float | None = None) -> Call:
        return Call(timeout or self.settings.timeout, started=monotonic(), is_background=True)

    def timed_out(self, call: Call, what: str, said: str = "", *, may_have_run: bool = False) -> RequestTimeoutError:
        option, seconds = ("max_time", call.max_time) if monotonic() >= call.ceiling else ("timeout", call.timeout)
        text = f"{self.name}: {what} timed out after {seconds:g} s. If the server needs longer, raise {option}."
        return RequestTimeoutError(text + said, may_have_run=may_have_run)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.Task(work)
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
        return await self._home.perform(Errand([(function, args)]))

    async def run_handlers(self, calls: Sequence[UserCall], call: Call) -> Any:
        """Run handlers for a call, in its caller's own thread or task."""
        call.errand = errand = Errand(calls, call.ceiling)
        self._errands.add(errand)
        if self.closing.is_set():
            self.interrupt_handlers()
        try:
            result = await self._home.perform(errand)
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
        """Have the client's worker tell a handler of something that belongs to no call. Order is kept."""
        self._notes.add(user_call, size)
        if self._worker is None:
            self._worker = self.spawn(self._work())

    async def _work(self) -> None:
        try:
            while self._notes:
                await self._home.perform(Errand(self.take(self._notes), logs_errors=True))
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
