"""`listen()`: one stream of change events, kept live across dropped streams and restarts."""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Callable
from time import monotonic

from ..._logs import logger
from ..._runtime import closed_error
from ..._runtime.backoff import Backoff
from ..._runtime.cancellation import cancel_all
from ..._wire import methods
from ..._wire.codec import Json
from ..._wire.uris import covering
from ...errors import McpError, ProtocolError, RequestTimeoutError, TransportError
from ...types import Event, SubscriptionFilter
from ..call import Call
from .requests import Feature, Requests
from .retries import Retries

MISSED = Event("mcpdial/missed", missed=True)
BACKOFF = Backoff(0.05, 5)
WARN_AFTER_FAILURES = 6


class Subscriptions(Feature):
    """The feeds on one connection."""

    def __init__(self, requests: Requests, on_missed: Callable[[], None]) -> None:
        super().__init__(requests)
        self.on_missed = on_missed
        self.feeds: set[Feed] = set()
        self.holders: Counter[str] = Counter()
        """How many feeds need each resource. A legacy session has one subscription for them all."""
        self.leaving: dict[str, asyncio.Task[None]] = {}
        """Unsubscriptions under way. Over HTTP, a later subscription could overtake one."""

    def unsubscribe(self, uri: str, call: Call) -> None:
        era = self._connector.era
        if era is not None and uri not in self._connector.subscribed and (task := era.unsubscribe(uri, call)):
            self.leaving[uri] = task
            task.add_done_callback(lambda _: self.leaving.get(uri) is task and self.leaving.pop(uri))

    def on_change(self, method: str, params: Json) -> None:
        for feed in self.feeds:
            if feed.hears_all_changes:
                feed.offer(method, params)

    def interrupt(self) -> None:
        for feed in self.feeds:
            feed.interrupted.set()


class Feed(Feature):
    """One subscription. It starts at once, and gives its events to `on_event` until it fails or is stopped."""

    def __init__(
        self, all_feeds: Subscriptions, wanted: SubscriptionFilter, call: Call, on_event: Callable[[Event], None]
    ) -> None:
        super().__init__(all_feeds._requests)
        self._all = all_feeds
        self._call = call
        self.wanted = wanted
        self.on_event = on_event
        self.agreed: SubscriptionFilter | None = None
        self.error: McpError | None = None
        """Why it has ended, unless it was stopped."""
        self.is_live = False
        self.is_passive = False
        """It follows a server that runs, and is no reason to keep it running."""
        self.hears_all_changes = False
        """On a legacy connection notifications name no subscription, so each feed filters them all."""
        self.interrupted = asyncio.Event()
        """Set when a legacy session or its stream ends, or when that has had a gap."""
        self._held: set[str] = set()
        self._retries = Retries(self._context, self._connector)
        self._settled = asyncio.Event()
        all_feeds.feeds.add(self)
        self.runner = self._context.spawn(self._run())
        self.runner.add_done_callback(self._on_end)

    def _on_end(self, _: object) -> None:
        self.hears_all_changes = False
        self._settled.set()

    def call(self) -> Call:
        call = self._call.background_copy(max_time=math.inf)
        call.meta = self._call.meta
        return call

    async def wait_until_live(self) -> None:
        """If it raises, the caller must stop the feed."""
        await self._settled.wait()
        if self.agreed is None:
            raise self.error or closed_error(self._context.name)

    async def _run(self) -> None:
        connector, failures = self._connector, 0
        while not self._context.closing.is_set():
            since, era = monotonic(), None
            try:
                era = await connector.ready(self.call())
                try:
                    request = await era.follow(self)
                finally:
                    self.is_live = False
                if request is not None and request.error is not None:
                    await self._retries.prepare(era, request)
                elif self.agreed is None and not era.ended.is_set():
                    raise ProtocolError(f"{self._context.name}: the server ended the subscription unacknowledged.")
            except McpError as error:
                is_passing = isinstance(error, TransportError | RequestTimeoutError) or (era and era.ended.is_set())
                if self.agreed is None or not is_passing or connector.is_given_up:
                    self.error = None if self._context.closing.is_set() else error
                    return
                level = logging.WARNING if failures == WARN_AFTER_FAILURES else logging.DEBUG
                logger.log(level, "A subscription is down, and will be tried again: %s", error)
            failures = 0 if monotonic() - since > 1 else failures + 1
            await asyncio.sleep(BACKOFF.delay(failures))

    async def subscribe(self, uri: str) -> None:
        if uri not in self._held:
            self._held.add(uri)
            self._all.holders[uri] += 1
        if task := self._all.leaving.get(uri):
            await asyncio.wait([task])
        await self._requests.result(methods.SUBSCRIBE, {"uri": uri}, self.call())

    def go_live(self, agreed: SubscriptionFilter) -> None:
        if self.agreed is None:
            self._cache.on_subscribed(agreed)
        else:
            self._all.on_missed()
            self.on_event(MISSED)
        self.agreed, self._retries = agreed, Retries(self._context, self._connector)
        self.is_live = True
        self._settled.set()

    def offer(self, method: str, params: Json) -> None:
        if method in methods.LIST_CHANGES:
            if self.wanted._wire.get(methods.LIST_CHANGES[method].filter_key):
                self.on_event(Event(method))
        elif method == methods.RESOURCE_UPDATED.name and isinstance(uri := params.get("uri"), str):
            is_ours = not self.hears_all_changes or uri in self._held
            if is_ours or not self._held.isdisjoint(covering(uri)):
                self.on_event(Event(method, uri))

    def stop(self) -> None:
        self._all.feeds.discard(self)
        self.runner.cancel()
        holders = self._all.holders
        while self._held:
            uri = self._held.pop()
            holders[uri] -= 1
            if not holders[uri]:
                del holders[uri]
                self._all.unsubscribe(uri, self.call())

    async def close(self) -> None:
        self.stop()
        await cancel_all([self.runner])
        if (era := self._connector.era) is not None:
            await era.connection.flush()
