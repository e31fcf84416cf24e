"""A hub's `listen()`: every server's change events, and their own comings and goings, as one stream."""

import asyncio
import itertools
import math
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING

from .._logs import logger
from .._wire import methods
from ..client.events import EventQueue
from ..client.features.subscriptions import MISSED, Feed
from ..client.subscription import AsyncSubscription, Subscription
from ..errors import AuthError, ConfigError, McpError, ProtocolError, ServerError
from ..types import Event, SubscriptionFilter
from .engine import HubEngine
from .monitor import BACKOFF, ServerMonitor, finite, wait_for
from .upstream import Upstream
from .users import HubUser, caller_of
from .values import HubEvent


class HubListener:
    """To a subscription, it is what a client's `Listener` is."""

    def __init__(
        self, engine: HubEngine, user: HubUser | None, lists: SubscriptionFilter, resources: Mapping[str, Iterable[str]]
    ) -> None:
        if not isinstance(resources, Mapping):
            raise ConfigError("A hub's listen() takes resources by server: resources={'files': [uri]}.")
        if not (lists.tools or lists.prompts or lists.resource_list or resources):
            raise ConfigError("listen() needs one of tools, prompts, resource_list or resources.")
        self._engine, self._user, self._lists = engine, user, lists
        self._uris = {
            engine.upstream(name): [uris] if isinstance(uris, str) else list(map(str, uris))
            for name, uris in resources.items()
        }
        self._changes = [name for name, row in methods.LIST_CHANGES.items() if lists._wire.get(row.filter_key)]
        self._upstreams = engine.upstreams if self._changes else list(self._uris)
        self.agreed: SubscriptionFilter | None = None
        missed = [HubEvent(upstream.name, *MISSED) for upstream in self._upstreams]
        self.events = EventQueue("The hub", missed, lambda: self._tasks[0].done())
        self._feeds: dict[Upstream, Feed] = {}
        self._tasks: list[asyncio.Task[object]] = []

    async def open(self) -> None:
        loop = asyncio.get_running_loop()
        tried = {upstream: loop.create_future() for upstream in self._upstreams}  # each ends by being cancelled
        self._tasks = [asyncio.Task(self._engine.closing.wait())]
        self._tasks[0].add_done_callback(lambda _: self.stop())
        for upstream in self._upstreams:
            self._tasks.append(task := asyncio.Task(self._follow(upstream, tried[upstream].cancel)))
            task.add_done_callback(tried[upstream].cancel)
        if tried:
            await asyncio.wait(tried.values(), timeout=finite(self._engine.patience))
        live = (feed.agreed for feed in self._feeds.values() if feed.agreed)
        self.agreed = self._filter([uri for agreed in live for uri in agreed.resources])

    def _filter(self, uris: list[str]) -> SubscriptionFilter:
        lists = self._lists
        return SubscriptionFilter(
            tools=lists.tools, prompts=lists.prompts, resource_list=lists.resource_list, resources=uris
        )

    async def _follow(self, upstream: Upstream, on_tried: Callable[[], object]) -> None:
        on_presence, monitor, has_warned = partial(self._on_presence, upstream), None, False
        try:
            for attempt in itertools.count():
                next_state, delay = None, BACKOFF.delay(attempt)
                try:
                    monitor = monitor or await self._watch(upstream, on_presence)
                    await monitor.retry_if_renewed()
                    next_state = monitor.next_state  # taken first: the server may be back before its feed has closed
                    if monitor.is_ready:
                        await self._run_feed(upstream, monitor, on_tried)
                    if not isinstance(monitor.error, AuthError):
                        delay = math.inf  # until the server's state changes
                except McpError as error:
                    if not (has_warned or self._engine.closing.is_set()):
                        logger.warning("No change events for now from %s", error)
                    has_warned = True
                on_tried()
                await (asyncio.sleep(delay) if next_state is None else wait_for(next_state, delay))
        finally:
            if monitor is not None:
                monitor.watchers.discard(on_presence)
                monitor.session.release()

    async def _watch(self, upstream: Upstream, on_presence: Callable[[], None]) -> ServerMonitor:
        """The user's monitor, whose session is then held."""
        with await upstream.engine.begin(caller_of(self._user, upstream), {}) as (session, call):
            monitor = upstream.monitor(session, call)
            await monitor.settle()
            monitor.watchers.add(on_presence)
            session.holds += 1
            return monitor

    async def _run_feed(self, upstream: Upstream, monitor: ServerMonitor, on_tried: Callable[[], object]) -> None:
        """Raises if it has ended for a reason that may pass although the server's state stays the same."""
        wanted, on_event = self._filter(self._uris.get(upstream, [])), partial(self._on_event, upstream)
        feed = self._feeds[upstream] = await monitor.session.listen(wanted, monitor.new_call(), on_event)
        try:
            await feed.wait_until_live()
            on_tried()
            if self.agreed is not None:  # it is late, so something may have changed unseen
                on_event(MISSED)
            await asyncio.wait([feed.runner])
        except (ServerError, ProtocolError) as error:
            logger.info("No change events from %s", error)
            return
        finally:
            await feed.close()
        if feed.error is not None and monitor.is_ready:
            monitor.recheck()
            on_event(MISSED)
            raise feed.error

    def _on_event(self, upstream: Upstream, event: Event) -> None:
        self.events.add(HubEvent(upstream.name, *event))

    def _on_presence(self, upstream: Upstream) -> None:
        for method in self._changes if self.agreed is not None else ():
            self.events.add(HubEvent(upstream.name, method))

    def stop(self) -> None:
        for task in self._tasks:
            if not task.cancelling():
                task.cancel()
        self.events.flush()

    async def close(self) -> None:
        self.stop()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=2)


class AsyncHubSubscription(AsyncSubscription):
    """A hub's change events, in order. Iteration ends when the block is left or the hub closes."""

    if TYPE_CHECKING:

        async def next(self, timeout: float | None = None) -> HubEvent | None: ...  # type: ignore[override]
        def __aiter__(self) -> AsyncIterator[HubEvent]: ...  # type: ignore[override]


class HubSubscription(Subscription):
    """A hub's change events, in order. Iteration ends when the block is left or the hub closes."""

    if TYPE_CHECKING:

        def next(self, timeout: float | None = None) -> HubEvent | None: ...  # type: ignore[override]
        def __iter__(self) -> Iterator[HubEvent]: ...  # type: ignore[override]
