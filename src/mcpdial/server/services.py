"""What answers a server's requests, and what the engine lends it for that."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import AbstractAsyncContextManager
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

from .._logs import logger
from .._wire.codec import Json
from .errors import OnCrash
from .limits import Limits
from .request import Handler, Request
from .rounds import Rounds
from .signing import Signer
from .threads import ThreadPool
from .timeouts import Timeouts
from .users import Access, User

Lifespan: TypeAlias = Callable[[], AbstractAsyncContextManager[Any]]


class Lifespans:
    """Runs each lifespan in a task of its own, so that it starts and ends in the same one."""

    def __init__(self) -> None:
        self.are_running = False
        self._values: dict[Lifespan, asyncio.Future[Any]] = {}
        self._tasks: dict[Lifespan, tuple[asyncio.Task[None], asyncio.Event]] = {}

    async def start(self, lifespans: list[Lifespan]) -> None:
        for lifespan in lifespans:
            await self.value_of(lifespan)
        # One may have died while a later one started.
        self.are_running = all(each in self._values and self._values[each].done() for each in lifespans)

    async def value_of(self, lifespan: Lifespan | None) -> Any:
        """Starts one that has not run yet, has failed to start or has died."""
        if lifespan is None:
            return None
        if (value := self._values.get(lifespan)) is None:
            value = self._values[lifespan] = asyncio.get_running_loop().create_future()
            stop, earlier = asyncio.Event(), self._tasks[lifespan][0] if lifespan in self._tasks else None
            self._tasks[lifespan] = asyncio.Task(self._run(lifespan, value, stop, earlier), context=Context()), stop
        return value.result() if value.done() else await asyncio.shield(value)

    async def _run(
        self, lifespan: Lifespan, value: asyncio.Future[Any], stop: asyncio.Event, earlier: asyncio.Task[None] | None
    ) -> None:
        try:
            if earlier is not None:  # it may still hold a port or a lock
                await asyncio.wait([earlier])
            async with lifespan() as yielded:
                value.set_result(yielded)
                try:
                    await stop.wait()
                except asyncio.CancelledError:  # by its task group or the loop's end. What follows `yield` must run.
                    self._forget(lifespan, value)
        except (Exception, SystemExit) as error:
            if value.done():
                logger.error("A lifespan failed after its start", exc_info=True)
            else:
                value.set_exception(error)
        finally:
            value.cancel()
            if not stop.is_set():
                self._forget(lifespan, value)

    def _forget(self, lifespan: Lifespan, value: asyncio.Future[Any]) -> None:
        if self._values.get(lifespan) is value:
            del self._values[lifespan]
            self.are_running = False

    async def close(self, seconds: float) -> None:
        """The last to start is the first to end."""
        while self._tasks:
            lifespan, (task, stop) = self._tasks.popitem()
            stop.set()
            if lifespan in self._values and not self._values[lifespan].done():
                task.cancel()
            await asyncio.wait([task], timeout=seconds)
            task.cancel()


@dataclass(eq=False, repr=False)
class Services:
    """One server's, on one event loop."""

    limits: Limits
    signer: Signer
    on_crash: OnCrash | None
    rounds: Rounds
    threads: ThreadPool
    lifespans: Lifespans
    timeouts: Timeouts = field(default_factory=Timeouts)


class Watch(Protocol):
    """One listener's changes, where those depend on who listens. Only `wait` waits."""

    def follow(self, user: User | None, uris: Collection[str]) -> None:
        """The lists and these resources, in place of what it has followed so far."""

    async def wait(self) -> None:
        """Until no change can be missed, within a bound."""

    def close(self) -> None: ...


class Offerings(ABC):
    """What a server offers, whatever the era and the transport."""

    @abstractmethod
    def capabilities(self) -> Json: ...

    async def introduce(self, request: Request, services: Services) -> Json:
        """What a handshake or a discover result says: `capabilities`, and any other `instructions` or `serverInfo`."""
        return {"capabilities": self.capabilities()}

    def watch(self, on_change: Callable[[str, Json], None], services: Services) -> Watch | None:
        """For changes beyond those that are announced to everyone."""
        return None

    @abstractmethod
    def lifespans(self) -> list[Lifespan]:
        """To be started before the first request."""

    @abstractmethod
    def scopes(self) -> set[str]:
        """All that anything needs."""

    @abstractmethod
    def access_to(self, uri: str) -> Access:
        """Who may hear of a resource's updates."""

    async def around_tool(self, name: str, handler: Handler, request: Request, services: Services) -> Json:
        """Takes a request about a tool's task through whatever may have said whose the call was."""
        return await handler(request)

    @abstractmethod
    async def answer(self, request: Request, services: Services) -> Json:
        """The result of any method but those of the lifecycle and of tasks. The caller may change its top level.

        A call, a read or a prompt must get `request.authorize` before it starts.
        """
