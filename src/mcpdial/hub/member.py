"""One server of a hub: keeps it connected, and remembers what it offers."""

import asyncio
import math
from collections.abc import Callable, Coroutine
from contextlib import suppress
from time import monotonic
from typing import Any, TypeAlias

from .._session import paging
from .._session.eras import Era
from .._wire.codec import Json, decode, dump
from .._wire.names import METHOD_NOT_FOUND
from ..errors import AuthError, McpError, ServerError
from ..transports.channel import cancel_all, logger
from .lent import AsyncHubClient
from .names import prefix_of, public_names
from .values import OWN_NAME, SERVER, ServerStatus, State

Listing: TypeAlias = paging.Listing[Any]

FIRST_RETRY, LAST_RETRY = 0.25, 30.0


class Member:
    """It is "connecting" at the start and after losing its connection, and "failed" once an attempt has failed."""

    def __init__(self, name: str, client: AsyncHubClient, patience: float) -> None:
        self.name, self.prefix = name, prefix_of(name)
        self.client = client
        self.session = client._session
        self.state: State = "connecting"
        self.error: McpError | None = None
        self.routes: dict[str, dict[str, str]] = {"tools": {}, "prompts": {}}
        """The server's own name for each public one. They outlast a failure, so that a call can say what is wrong."""
        self.watchers: set[Callable[[Member], None]] = set()
        """Told when what the server offers has come or gone."""
        self._patience = patience
        self._since = monotonic()
        self._changed = asyncio.Event()
        self._doubted = asyncio.Event()
        self._tool_count = 0
        # As bytes, so that each caller gets its own copy, and with the time at which they were asked for.
        self._lists: dict[str, tuple[float, bytes]] = {}
        self._under_way: dict[asyncio.Task[None], float] = {}

    def status(self) -> ServerStatus:
        era = self.session.link.last_era
        return ServerStatus(self.state, self.error, era.version if era else None, self._tool_count * self.is_ready)

    @property
    def is_ready(self) -> bool:
        return self.state == "ready"

    def enter(self, state: State, error: McpError | None = None) -> None:
        if self.state == "closed":
            return
        before, self.state, self.error = self.state, state, error
        if state == before:
            return
        self._since = monotonic()
        self._changed.set()
        self._changed = asyncio.Event()
        if state == "failed":
            logger.warning("The hub carries on without %s", error)
        if "ready" in (before, state) and state != "closed":
            for watcher in self.watchers:
                watcher(self)

    async def next_state(self) -> None:
        await self._changed.wait()

    def doubt(self) -> None:
        """Have the server's health looked at now."""
        self._doubted.set()

    async def keep_connected(self) -> None:
        link, scope, failures = self.session.link, self.session.scope, 0
        while not scope.closing.is_set():
            since = monotonic()
            try:
                era = await link.ready(scope.background_call(math.inf))  # connect_timeout bounds it
                await self._probe(era)
            except McpError as error:
                self.enter("failed", error)
            except Exception as error:  # a user's transport may raise anything
                self.enter("failed", McpError(f"{scope.name}: {scope.secrets.quote(repr(error))}"))
            else:
                self.enter("ready")
                self._doubted.clear()
                await _first_of(era.ended.wait(), self._doubted.wait())
                if era.ended.is_set():
                    self.enter("connecting", era.connection.failure[0] if era.connection.failure else None)
                elif not isinstance(self.error, AuthError):
                    continue
            failures = 0 if monotonic() - since > LAST_RETRY and self.state != "failed" else failures + 1
            delay = min(FIRST_RETRY * 2 ** min(failures - 1, 10), LAST_RETRY)
            # Asking again for a login that was refused would only open another browser window.
            if isinstance(self.error, AuthError) or (link.is_given_up and self.state == "failed"):
                delay = math.inf
            self._doubted.clear()
            await _wait(self._doubted, delay)

    async def _probe(self, era: Era) -> None:
        """A listing shows that the server works, and fills the table of routes."""
        for listing in (paging.TOOLS, paging.RESOURCES, paging.PROMPTS):
            if listing is paging.TOOLS or "tools" not in era.declared:
                await self._fetch(listing, fresh=True)

    async def settle(self) -> None:
        """Wait for an attempt to connect, unless it has already used up the hub's patience."""
        if self.state == "connecting":
            await _wait(self._changed, self._since + self._patience - monotonic())

    async def refresh(self, listing: Listing, *, fresh: bool = False) -> None:
        """Bring a list up to date. A server that is too slow keeps the one that it gave before."""
        deadline = monotonic() + self._patience
        if fresh and self.state == "failed":
            self.enter("connecting", self.error)
        if self.state == "connecting":
            self.doubt()  # someone is waiting, so the pause before the next attempt is over
        was_ready = self.is_ready
        await self.settle()
        if self.is_ready and (was_ready or listing is not paging.TOOLS):
            if any(since + self._patience <= monotonic() for since in self._under_way.values()):
                return
            task = self.session.scope.spawn(self._fetch_or_doubt(listing, fresh))
            self._under_way[task] = monotonic()
            task.add_done_callback(self._under_way.pop)
            if not (await asyncio.wait([task], timeout=_finite(deadline - monotonic())))[0]:
                logger.warning(
                    "%s: %s is slow, so the hub does not wait for it.", self.client._name, listing.method.name
                )

    async def _fetch_or_doubt(self, listing: Listing, fresh: bool) -> None:
        try:
            await self._fetch(listing, fresh=fresh)
        except McpError as error:
            if self.session.scope.closing.is_set():
                return
            self._lists.pop(listing.member, None)
            if listing is paging.TOOLS:
                self.enter("failed", error)
            else:
                logger.warning("%s", error)
            self.doubt()

    async def _fetch(self, listing: Listing, *, fresh: bool) -> None:
        session, call = self.session, self.session.scope.background_call()
        call.fresh = fresh
        items: list[Any] = []
        try:
            if listing.method.capability in (await session.link.ready(call)).declared:
                is_tools = listing is paging.TOOLS
                items = await (session.catalog.list_tools(call) if is_tools else session.pager.collect(listing, call))
        except ServerError as error:
            if error.code != METHOD_NOT_FOUND:  # many servers with resources know nothing of templates
                raise
        if call.started >= self._lists.get(listing.member, (0,))[0]:
            self._lists[listing.member] = call.started, dump(self._relabelled(listing, items))

    def _relabelled(self, listing: Listing, items: list[Any]) -> list[Json]:
        wires = [item._wire | {SERVER: self.name} for item in items]
        if listing.member not in self.routes:
            return wires
        by_name = {wire["name"]: wire for wire in wires}
        names = public_names(self.prefix, by_name)
        self.routes[listing.member] = {name: own for own, name in names.items()}
        if listing is paging.TOOLS:
            names = {own: name for own, name in names.items() if self.client._allows(own)}
            self._tool_count = len(names)
        return [by_name[own] | {"name": name, OWN_NAME: own} for own, name in names.items()]

    def listed(self, listing: Listing) -> list[Json]:
        stored = self._lists.get(listing.member)
        return decode(stored[1]) if stored and self.is_ready else []


def _finite(seconds: float) -> float | None:
    return None if seconds == math.inf else seconds


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_finite(seconds)):
            await event.wait()


async def _first_of(*waits: Coroutine[Any, Any, Any]) -> None:
    tasks = [asyncio.create_task(wait) for wait in waits]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel_all(tasks)
