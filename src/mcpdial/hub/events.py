"""A hub's `listen()`: every server's change events, and their own comings and goings, as one stream."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from .._session.inbox import Inbox
from .._session.subscriptions import MISSED, Feed
from ..errors import ConfigError, McpError
from ..subscription import AsyncSubscription, Subscription
from ..transports.channel import logger
from ..types import SubscriptionFilter
from .group import Group
from .member import Member
from .values import HubEvent

_LISTS = {"tools": "tools", "prompts": "prompts", "resource_list": "resources"}


class HubFeed:
    """To a subscription, it is what a client's `Feed` is."""

    def __init__(
        self, group: Group, lists: SubscriptionFilter, resources: Mapping[str, Iterable[str]], patience: float
    ) -> None:
        if not isinstance(resources, Mapping):
            raise ConfigError("A hub's listen() takes resources by server: resources={'files': [uri]}.")
        if not (lists.tools or lists.prompts or lists.resource_list or resources):
            raise ConfigError("listen() needs one of tools, prompts, resource_list or resources.")
        self._group, self._lists, self._patience = group, lists, patience
        self._uris = {
            group.member(name): [uris] if isinstance(uris, str) else list(map(str, uris))
            for name, uris in resources.items()
        }
        self._changes = [f"notifications/{kind}/list_changed" for key, kind in _LISTS.items() if getattr(lists, key)]
        self._members = group.members if self._changes else list(self._uris)
        self.agreed: SubscriptionFilter | None = None
        missed = [HubEvent(member.name, *MISSED) for member in self._members]
        self.inbox = Inbox("The hub", missed, lambda: self._tasks[0].done())
        self._feeds: dict[Member, Feed] = {}
        self._tasks: list[asyncio.Task[object]] = []

    async def open(self) -> None:
        loop = asyncio.get_running_loop()
        tried = {member: loop.create_future() for member in self._members}  # each ends by being cancelled
        self._tasks = [asyncio.Task(self._group.closing.wait())]
        self._tasks[0].add_done_callback(lambda _: self.stop())
        for member in self._members:
            member.watchers.add(self._on_presence)
            self._tasks.append(task := asyncio.Task(self._follow(member, tried[member].cancel)))
            task.add_done_callback(tried[member].cancel)
        if awaited := [tried[member] for member in self._members if member.is_ready]:
            await asyncio.wait(awaited, timeout=min(self._patience, 3600))
        live = (feed.agreed for feed in self._feeds.values() if feed.agreed)
        self.agreed = self._filter([uri for agreed in live for uri in agreed.resources])

    def _filter(self, uris: list[str]) -> SubscriptionFilter:
        lists = self._lists
        return SubscriptionFilter(
            tools=lists.tools, prompts=lists.prompts, resource_list=lists.resource_list, resources=uris
        )

    async def _follow(self, member: Member, on_tried: Callable[[], object]) -> None:
        session = member.session
        while True:
            next_state = member.next_state  # taken first: the server may be back before its old feed has closed
            if member.is_ready:
                wanted = self._filter(self._uris.get(member, []))
                self._feeds[member] = feed = Feed(session.subscriptions, wanted, session.scope.background_call())
                try:
                    try:
                        await feed.open()
                    finally:
                        on_tried()
                    if self.agreed is not None:  # it is late, so something may have changed unseen
                        self.inbox.add(HubEvent(member.name, *MISSED))
                    while await feed.inbox.fill():
                        while feed.inbox.ready:
                            self.inbox.add(HubEvent(member.name, *feed.inbox.ready.popleft()))
                except McpError as error:
                    logger.info("No change events for now from %s", error)
                finally:
                    await feed.close()
            on_tried()
            await next_state.wait()

    def _on_presence(self, member: Member) -> None:
        for method in self._changes:
            self.inbox.add(HubEvent(member.name, method))

    def stop(self) -> None:
        for member in self._members:
            member.watchers.discard(self._on_presence)
        for task in self._tasks:
            if not task.cancelling():
                task.cancel()
        self.inbox.stir()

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
