"""What answers a server's requests, and what the engine lends it for that."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager, suppress
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from .._logs import logger
from .._wire.codec import Json
from .errors import OnCrash
from .limits import Limits
from .questions import Rounds
from .request import Request
from .signing import Signer
from .threads import ThreadPool
from .timeouts import Timeouts

Lifespan: TypeAlias = Callable[[], AbstractAsyncContextManager[Any]]


class Lifespans:
    """Runs each lifespan once, in a task of its own, so that it starts and ends in the same one."""

    def __init__(self) -> None:
        self._values: dict[Lifespan, asyncio.Future[Any]] = {}
        self._tasks: list[tuple[asyncio.Task[None], asyncio.Event]] = []

    async def value_of(self, lifespan: Lifespan | None) -> Any:
        if lifespan is None:
            return None
        if (value := self._values.get(lifespan)) is None:
            value = self._values[lifespan] = asyncio.get_running_loop().create_future()
            stop = asyncio.Event()
            self._tasks.append((asyncio.Task(self._run(lifespan, value, stop), context=Context()), stop))
        return value.result() if value.done() else await asyncio.shield(value)

    async def _run(self, lifespan: Lifespan, value: asyncio.Future[Any], stop: asyncio.Event) -> None:
        try:
            async with lifespan() as yielded:
                value.set_result(yielded)
                with suppress(asyncio.CancelledError):  # the loop is ending, and what follows `yield` must still run
                    await stop.wait()
        except Exception as error:
            if value.done():
                logger.error("A lifespan failed at its end", exc_info=True)
            else:
                del self._values[lifespan]  # the next request tries again
                self._tasks = [each for each in self._tasks if each[1] is not stop]
                value.set_exception(error)
        finally:
            value.cancel()

    async def close(self, seconds: float) -> None:
        """The last to start is the first to end."""
        while self._tasks:
            task, stop = self._tasks.pop()
            stop.set()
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


class Offerings(ABC):
    """What a server offers, whatever the era and the transport."""

    @abstractmethod
    def capabilities(self) -> Json: ...

    @abstractmethod
    def lifespans(self) -> Iterable[Lifespan]:
        """To be started before the first request."""

    @abstractmethod
    async def answer(self, request: Request, services: Services) -> Json:
        """The result of any method but those of the lifecycle. The caller may change its top level."""
