"""A client's `listen()`: a feed in its user's session, and the queue that the feed fills."""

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
