"""A subscription's events, on their way from the engine to consumers in any thread or task."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Generic, TypeVar

from .._runtime.queues import BoundedQueue
from ..errors import RequestTimeoutError

MAX_QUEUED_EVENT_BYTES = 8 << 20


E = TypeVar("E")


class EventQueue(Generic[E]):
    """A consumer pops from `ready` itself. An event that came as a wait's result would be lost if it was cancelled."""

    def __init__(self, name: str, missed: Sequence[E], has_ended: Callable[[], bool]) -> None:
        self.ready: deque[E] = deque()
        self.error: Exception | None = None
        """Why it has ended. It is raised after the last event."""
        self._name, self._missed, self._has_ended = name, missed, has_ended
        self._queued: BoundedQueue[E] = BoundedQueue(MAX_QUEUED_EVENT_BYTES)
        self._woken = asyncio.Event()

    def add(self, event: E) -> None:
        self._queued.add(event, len(getattr(event, "uri", None) or ""))
        self._woken.set()

    async def fill(self, timeout: float | None = None, since: float = 0) -> bool:
        """Wait until events are ready, for `timeout` from `since`. False if no more will come."""
        try:
            async with asyncio.timeout(None if timeout is None else since + timeout - monotonic()):
                # Another wait, even one that was just cancelled, may have filled `ready` since the caller looked.
                while not (self.ready or self._queued or self._has_ended()):
                    self._woken.clear()
                    await self._woken.wait()
        except TimeoutError:
            raise RequestTimeoutError(f"{self._name}: no event came within {timeout:g} s.") from None
        if not self.ready:
            self.flush()
        if not self.ready and self.error is not None:
            raise self.error
        return bool(self.ready)

    def flush(self) -> None:
        """Also to be called at the end, since a consumer cannot reach an engine that has closed."""
        events, dropped = self._queued.take()
        self.ready.extend([*self._missed, *events] if dropped else events)
        self._woken.set()
