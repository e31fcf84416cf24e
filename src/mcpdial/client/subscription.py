"""What `listen()` returns, and the listener that fills its queue from a feed in the user's session."""

from asyncio import _get_running_loop
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Self

from .._runtime import Facade
from ..errors import ConfigError, TransportError
from ..types import Event, SubscriptionFilter
from .call import Caller
from .engine import ClientEngine
from .events import EventQueue
from .features.subscriptions import MISSED, Feed
from .options import CallOptions


class Listener:
    """The engine's side of a `Subscription`."""

    def __init__(self, engine: ClientEngine, caller: Caller, wanted: SubscriptionFilter, options: CallOptions) -> None:
        self._engine, self._caller, self._wanted, self._options = engine, caller, wanted, options
        self._feed: Feed | None = None
        self.events: EventQueue[Event] = EventQueue(engine.name, [MISSED], lambda: self._has_ended)
        self._has_ended = True

    @property
    def agreed(self) -> SubscriptionFilter | None:
        return self._feed.agreed if self._feed else None

    async def open(self) -> None:
        """If it raises, the caller must stop it."""
        with await self._engine.begin(self._caller, self._options) as (session, call):
            self._feed = feed = await session.listen(self._wanted, call, self.events.add)
        self.events.error, self._has_ended = None, False
        feed.runner.add_done_callback(lambda _: self._on_end(feed))
        await feed.wait_until_live()

    def _on_end(self, feed: Feed) -> None:
        if feed is self._feed:
            self.events.error, self._has_ended = feed.error, True
            self.events.flush()

    def stop(self) -> None:
        if self._feed is not None:
            self._feed.stop()

    async def close(self) -> None:
        if self._feed is not None:
            await self._feed.close()


class _BaseSubscription:
    """Takes events from a listener's queue, in the consumer's own thread or task."""

    def __init__(self, client: Facade, listener: Listener) -> None:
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
