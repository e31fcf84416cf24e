"""A hub's `listen()`: every server's change events, and their own comings and goings, as one stream."""

import asyncio
import itertools
import math
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from .._logs import logger
from .._wire import methods
from ..client.events import EventQueue
from ..client.features.subscriptions import MISSED, Feed
from ..client.subscription import AsyncSubscription, Subscription
from ..errors import AuthError, ConfigError, McpError, ProtocolError, ServerError
from ..types import Event, SubscriptionFilter
from .engine import HubEngine
from .monitor import BACKOFF, ServerMonitor, as_timeout, wait_for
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
            engine.upstream(name).name: [uris] if isinstance(uris, str) else list(map(str, uris))
            for name, uris in resources.items()
        }
        self._changes = [name for name, row in methods.LIST_CHANGES.items() if lists._wire.get(row.filter_key)]
        self.agreed: SubscriptionFilter | None = None
        self._missed: list[HubEvent] = []
        self.events = EventQueue("The hub", self._missed, lambda: self._closing is None or self._closing.done())
        self._feeds: dict[str, Feed] = {}
        self._closing: asyncio.Task[object] | None = None
        self._followers: dict[str, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()

    async def open(self) -> None:
        self._closing = self._spawn(self._engine.closing.wait())
        self._closing.add_done_callback(lambda _: self.stop())
        self._engine.watchers.add(self._on_server)
        self._followers.clear()
        self._missed.clear()
        if tried := [self._start_following(each) for each in self._engine.upstreams if self._wants(each.name)]:
            await asyncio.wait(tried, timeout=as_timeout(self._engine.patience))
        live = (feed.agreed for feed in self._feeds.values() if feed.agreed)
        self.agreed = self._filter([uri for agreed in live for uri in agreed.resources])

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        self._tasks.add(task := asyncio.Task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    def _wants(self, name: str) -> bool:
        return bool(self._changes) or name in self._uris

    def _start_following(self, upstream: Upstream) -> asyncio.Future[None]:
        """The future is cancelled once the server has been tried."""
        tried = asyncio.get_running_loop().create_future()
        self._followers[upstream.name] = task = self._spawn(self._follow(upstream, tried.cancel))
        task.add_done_callback(lambda _: tried.cancel())
        self._missed.append(HubEvent(upstream.name, *MISSED))
        return tried

    def _on_server(self, name: str, upstream: Upstream | None) -> None:
        """A server has been added, replaced or removed."""
        if follower := self._followers.pop(name, None):
            follower.cancel()
            self._feeds.pop(name, None)
            self._missed.remove(HubEvent(name, *MISSED))
            self._on_presence(name)
        if upstream is not None and self._wants(name):
            tried = self._start_following(upstream)
            follower = self._followers[name]
            tried.add_done_callback(lambda _: None if follower.cancelling() else self._on_presence(name))

    def _filter(self, uris: list[str]) -> SubscriptionFilter:
        lists = self._lists
        return SubscriptionFilter(
            tools=lists.tools, prompts=lists.prompts, resource_list=lists.resource_list, resources=uris
        )

    async def _follow(self, upstream: Upstream, on_tried: Callable[[], object]) -> None:
        on_presence, monitor, has_warned = partial(self._on_presence, upstream.name), None, False
        try:
            for attempt in itertools.count():
                next_state, delay = None, BACKOFF.delay(attempt)
                try:
                    if monitor is None or monitor.state == "closed":  # as a lazy server's is once it has stopped
                        _unwatch(monitor, on_presence)
                        monitor = None
                        has_waited = await self._wait_for_start(upstream, on_tried)
                        monitor = await self._watch(upstream, on_presence)
                        if has_waited and not monitor.is_ready:
                            on_presence()  # its stored lists no longer stand in for it
                    await monitor.retry_if_renewed()
                    next_state = monitor.next_state  # taken first: the server may be back before its feed has closed
                    if monitor.is_ready:
                        await self._run_feed(upstream, monitor, on_tried)
                    if monitor.state == "closed":
                        delay = 0.01
                    elif not isinstance(monitor.error, AuthError):
                        delay = math.inf  # until the server's state changes
                except McpError as error:
                    if not (has_warned or self._engine.closing.is_set()):
                        logger.warning("No change events for now from %s", error)
                    has_warned = True
                on_tried()
                await (asyncio.sleep(delay) if next_state is None else wait_for(next_state, delay))
        finally:
            _unwatch(monitor, on_presence)

    async def _wait_for_start(self, upstream: Upstream, on_tried: Callable[[], object]) -> bool:
        """A listener starts a lazy server only for its resources. Says whether it had to wait."""
        caller, store, has_waited = caller_of(self._user, upstream), upstream.store, False
        while upstream.is_lazy and not self._uris.get(upstream.name) and upstream.monitor_of(caller) is None:
            on_tried()
            changes, has_waited = store and store.changes, True
            await upstream.next_start(caller).wait()
            if store and store.changes != changes:
                self._on_presence(upstream.name)
        return has_waited

    async def _watch(self, upstream: Upstream, on_presence: Callable[[], None]) -> ServerMonitor:
        """The user's monitor, whose session is then held."""
        with await upstream.engine.begin(caller_of(self._user, upstream), {}) as (session, call):
            monitor, call.is_background = upstream.monitor(session, call), True
            await monitor.settle()
            monitor.watchers.add(on_presence)
            session.holds += 1
            return monitor

    async def _run_feed(self, upstream: Upstream, monitor: ServerMonitor, on_tried: Callable[[], object]) -> None:
        """Raises if it has ended for a reason that may pass although the server's state stays the same."""
        wanted, on_event = self._filter(self._uris.get(upstream.name, [])), partial(self._on_event, upstream)
        feed = self._feeds[upstream.name] = await monitor.session.listen(wanted, monitor.new_call(), on_event)
        feed.is_passive = not wanted.resources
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

    def _on_presence(self, name: str) -> None:
        for method in self._changes if self.agreed is not None else ():
            self.events.add(HubEvent(name, method))

    def stop(self) -> None:
        self._engine.watchers.discard(self._on_server)
        for task in self._tasks:
            if not task.cancelling():
                task.cancel()
        self.events.flush()

    async def close(self) -> None:
        self.stop()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=2)


def _unwatch(monitor: ServerMonitor | None, on_presence: Callable[[], None]) -> None:
    if monitor is not None:
        monitor.watchers.discard(on_presence)
        monitor.session.release()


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
