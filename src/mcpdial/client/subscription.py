"""What `listen()` returns."""

from asyncio import _get_running_loop
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Self

from ..errors import ConfigError, TransportError
from ..types import Event, SubscriptionFilter
from .base import BaseClient
from .listener import Listener


class _BaseSubscription:
    """Takes events from a listener's queue, in the consumer's own thread or task."""

    def __init__(self, client: BaseClient, listener: Listener) -> None:
        self._client = client  # which would close if it were collected
        self._engine_loop = client._engine_loop
        self._listener = listener

    @property
    def agreed(self) -> SubscriptionFilter:
        """The part of what was asked for that the server will send."""
        if self._listener.agreed is None:
            raise ConfigError("The subscription is not live yet. Enter it with `with` or `async with`.")
        return self._listener.agreed

    @contextmanager
    def _stopped_if_interrupted(self) -> Iterator[None]:
        try:
            yield
        except BaseException:  # the engine may have opened the feed already, or not begun to close it
            if _get_running_loop() is self._engine_loop.direct_loop:
                self._listener.stop()  # at once, or it would strike a retry
            else:
                self._engine_loop.call_soon(self._listener.stop)
            raise

    def _pop(self) -> Event | None:
        try:
            return self._listener.events.ready.popleft()
        except IndexError:
            return None

    def _may_wait(self) -> bool:
        return bool(self.agreed) and not self._engine_loop.is_stopped

    @contextmanager
    def _until_closed(self) -> Iterator[None]:
        try:
            yield
        except TransportError:
            if not self._engine_loop.is_stopped:  # which it may have become since `_may_wait`
                raise


class AsyncSubscription(_BaseSubscription):
    """Change events, in order. Iteration ends when the block is left or the client closes."""

    async def __aenter__(self) -> Self:
        with self._stopped_if_interrupted():
            await self._engine_loop.run_async(self._listener.open())
        return self

    async def __aexit__(self, *_: object) -> None:
        with suppress(TransportError), self._stopped_if_interrupted():  # the client may have closed
            await self._engine_loop.run_shielded(self._listener.close())

    async def next(self, timeout: float | None = None) -> Event | None:
        """The next event, or None at the end. Raises RequestTimeoutError if none comes in time."""
        since = monotonic()
        while (event := self._pop()) is None:  # another consumer may be quicker
            with self._until_closed():
                if self._may_wait() and await self._engine_loop.run_async(self._listener.events.fill(timeout, since)):
                    continue
            return self._pop()  # closing hands over the last ones
        return event

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if (event := await self.next()) is None:
            raise StopAsyncIteration
        return event


class Subscription(_BaseSubscription):
    """Change events, in order. Iteration ends when the block is left or the client closes."""

    def __enter__(self) -> Self:
        with self._stopped_if_interrupted():
            self._engine_loop.run(self._listener.open())
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(TransportError), self._stopped_if_interrupted():  # the client may have closed
            self._engine_loop.run(self._listener.close())

    def next(self, timeout: float | None = None) -> Event | None:
        """The next event, or None at the end. Raises RequestTimeoutError if none comes in time."""
        since = monotonic()
        while (event := self._pop()) is None:  # another consumer may be quicker
            with self._until_closed():
                if self._may_wait() and self._engine_loop.run(self._listener.events.fill(timeout, since)):
                    continue
            return self._pop()  # closing hands over the last ones
        return event

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        if (event := self.next()) is None:
            raise StopIteration
        return event
