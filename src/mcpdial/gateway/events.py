"""The upstreams' changes, for each user. A user's listeners share one subscription to each thing."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextvars import Context
from typing import TypeAlias

from .._logs import logger
from .._runtime.backoff import Backoff
from .._runtime.cancellation import cancel_all
from .._wire import methods
from .._wire.codec import Json
from ..hub import AsyncHub, HubEvent
from ..hub.events import HubListener
from ..hub.upstream import Upstream
from ..server import User
from ..types import SubscriptionFilter
from .uris import Place

OnChange: TypeAlias = Callable[[str, Json], None]
# The user's view, and where a URI leads if one is given.
Locate: TypeAlias = Callable[[User | None, str | None], Awaitable[tuple[AsyncHub, Place | None]]]
# A user's id, and a resource's URI or None for the lists.
Topic: TypeAlias = tuple[str | None, str | None]

BACKOFF = Backoff(1, 30)
MAX_WAIT = 5.0


def _topic(user: User | None, uri: str | None) -> Topic:
    return None if user is None else user.id, uri


class _Listener(HubListener):
    """A user's credentials are for the servers that there were. It ends at a new one, to be opened again with more."""

    def _on_server(self, name: str, upstream: Upstream | None) -> None:
        if self._closing and self._user and self._changes and upstream and name not in self._followers:
            self._closing.cancel()
        else:
            super()._on_server(name, upstream)


class _Feed:
    """One topic."""

    def __init__(self, locate: Locate, user: User | None, uri: str | None) -> None:
        self.user = user
        self.listeners: set[OnChange] = set()
        self.tried = asyncio.Event()
        self.task = asyncio.Task(self._run(locate, uri), context=Context())

    async def _run(self, locate: Locate, uri: str | None) -> None:
        failures = 0
        while True:
            try:
                hub, place = await locate(self.user, uri)
                await self._follow(hub, place, uri)
                if hub._engine.closing.is_set():
                    return
                continue
            except Exception as error:  # the resource may be listed later
                logger.debug("The gateway cannot follow a change yet: %s", type(error).__name__)
            self.tried.set()
            await asyncio.sleep(BACKOFF.delay(failures))
            failures += 1

    async def _follow(self, hub: AsyncHub, place: Place | None, uri: str | None) -> None:
        lists = SubscriptionFilter(tools=not place, prompts=not place, resource_list=not place)
        listener = _Listener(hub._engine, hub._user, lists, {place.server: [place.uri]} if place else {})
        try:
            await listener.open()
            if self.tried.is_set():
                self._tell(HubEvent("", "", missed=True), uri)
            self.tried.set()
            while await listener.events.fill():
                while listener.events.ready:
                    self._tell(listener.events.ready.popleft(), uri)
        finally:
            await listener.close()

    def _tell(self, event: HubEvent, uri: str | None) -> None:
        if uri is not None:
            self.tell(methods.RESOURCE_UPDATED.name, {"uri": uri})
        else:
            for method in methods.LIST_CHANGES if event.missed else [event.method]:
                self.tell(method, {})

    def tell(self, method: str, params: Json) -> None:
        for listener in list(self.listeners):
            listener(method, params)


class Events:
    """One loop's."""

    def __init__(self, locate: Locate) -> None:
        self._locate = locate
        self._feeds: dict[Topic, _Feed] = {}
        self._ending: set[asyncio.Task[None]] = set()

    def join(self, user: User | None, uri: str | None, listener: OnChange) -> _Feed:
        if (feed := self._feeds.get(topic := _topic(user, uri))) is None:
            feed = self._feeds[topic] = _Feed(self._locate, user, uri)
        feed.user = user
        feed.listeners.add(listener)
        return feed

    def leave(self, topic: Topic, listener: OnChange) -> None:
        if (feed := self._feeds.get(topic)) is not None:
            feed.listeners.discard(listener)
            if not feed.listeners:
                del self._feeds[topic]
                self._ending.add(feed.task)
                feed.task.add_done_callback(self._ending.discard)
                feed.task.cancel()

    def log(self, user_id: str | None, params: Json) -> None:
        if (feed := self._feeds.get((user_id, None))) is not None:
            feed.tell(methods.LOG.name, params)

    async def close(self) -> None:
        feeds, self._feeds = self._feeds, {}
        await cancel_all([*(each.task for each in feeds.values()), *self._ending])


class GatewayWatch:
    """One listener's topics. A URI that `is_own` belongs to the gateway's own functions."""

    def __init__(self, events: Events, listener: OnChange, is_own: Callable[[str], bool]) -> None:
        self._events, self._listener, self._is_own = events, listener, is_own
        self._feeds: dict[Topic, _Feed] = {}

    def follow(self, user: User | None, uris: Collection[str]) -> None:
        theirs = [None, *(uri for uri in uris if not self._is_own(uri))]
        topics = {_topic(user, uri): self._events.join(user, uri, self._listener) for uri in theirs}
        for topic in self._feeds.keys() - topics.keys():
            self._events.leave(topic, self._listener)
        self._feeds = topics

    async def wait(self) -> None:
        waits = [asyncio.Task(each.tried.wait()) for each in self._feeds.values() if not each.tried.is_set()]
        try:
            if waits:
                await asyncio.wait(waits, timeout=MAX_WAIT)
        finally:
            for each in waits:
                each.cancel()

    def close(self) -> None:
        while self._feeds:
            self._events.leave(self._feeds.popitem()[0], self._listener)
