"""One server of a hub: keeps it connected, and remembers what it offers."""

import asyncio
import math
from collections.abc import Callable, Coroutine
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple, TypeAlias

from .._cancelling import cancel_all
from .._session import paging
from .._session.eras import Era
from .._wire.codec import Json, decode, dump
from .._wire.names import METHOD_NOT_FOUND
from ..errors import AuthError, McpError, ServerError
from ..transports.channel import logger
from .lent import AsyncHubClient
from .names import prefix_of, public_names
from .values import OWN_NAME, SERVER, ServerStatus, State

Listing: TypeAlias = paging.Listing[Any]

FIRST_RETRY, LAST_RETRY = 0.25, 30.0
# The wait for a list that has no reason to have changed. Many servers answer nothing while they run a tool.
BRIEF_WAIT = 1.0


class _Stored(NamedTuple):
    wires: bytes
    """As bytes, so that each caller gets its own copy."""
    asked_at: float
    changes: int
    """How many changes the server had announced by then."""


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
        self._lists: dict[str, _Stored] = {}
        self._under_way: dict[asyncio.Task[list[Json] | None], float] = {}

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

    @property
    def next_state(self) -> asyncio.Event:
        """Set when it leaves the state that it is in now."""
        return self._changed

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
            except Exception as error:
                self.enter("failed", self._as_own(error))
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

    async def refresh(self, listing: Listing, *, fresh: bool = False) -> list[Json] | None:
        """Bring a list up to date, and hand it over. None stands for the one that is `listed`."""
        start = monotonic()
        if fresh and self.state == "failed":
            self.enter("connecting", self.error)
        if self.state == "connecting":
            self.doubt()  # someone is waiting, so the pause before the next attempt is over
        was_ready = self.is_ready
        await self.settle()
        if not self.is_ready or (listing is paging.TOOLS and not was_ready):  # connecting has just listed those
            return None
        stored = self._lists.get(listing.member)
        is_needed = fresh or stored is None or stored.changes != self.session.cache.generation
        wait = self._patience if is_needed else min(self._patience, BRIEF_WAIT)
        if any(since + wait <= monotonic() for since in self._under_way.values()):
            return None
        task = self.session.scope.spawn(self._fetch_or_doubt(listing, fresh))
        self._under_way[task] = monotonic()
        task.add_done_callback(self._under_way.pop)
        await asyncio.wait([task], timeout=_finite(start + wait - monotonic()))
        if is_needed and not task.done():
            logger.warning("%s: %s is slow, so the hub does not wait for it.", self.client._name, listing.method.name)
        return task.result() if task.done() and not task.cancelled() else None

    async def _fetch_or_doubt(self, listing: Listing, fresh: bool) -> list[Json] | None:
        try:
            return await self._fetch(listing, fresh=fresh)
        except Exception as raised:
            if not self.session.scope.closing.is_set():
                self._lists.pop(listing.member, None)
                if listing is paging.TOOLS:
                    self.enter("failed", self._as_own(raised))
                else:
                    logger.warning("%s", self._as_own(raised))
                self.doubt()
            return None

    def _as_own(self, error: Exception) -> McpError:
        """A user's transport or credentials may raise anything."""
        scope = self.session.scope
        return error if isinstance(error, McpError) else McpError(f"{scope.name}: {scope.secrets.quote(repr(error))}")

    async def _fetch(self, listing: Listing, *, fresh: bool) -> list[Json] | None:
        session, call = self.session, self.session.scope.background_call()
        call.fresh, changes = fresh, session.cache.generation
        items: list[Any] = []
        try:
            if listing.method.capability in (await session.link.ready(call)).declared:
                is_tools = listing is paging.TOOLS
                items = await (session.catalog.list_tools(call) if is_tools else session.pager.collect(listing, call))
        except ServerError as error:
            if error.code != METHOD_NOT_FOUND:  # many servers with resources know nothing of templates
                raise
        if (stored := self._lists.get(listing.member)) and call.started < stored.asked_at:
            return None  # a later listing has overtaken this one
        wires = self._relabelled(listing, [item._wire for item in items])
        self._lists[listing.member] = _Stored(dump(wires), call.started, changes)
        return wires

    def _relabelled(self, listing: Listing, wires: list[Json]) -> list[Json]:
        """In place, since a session keeps no part of a list that it returns."""
        if listing.member in self.routes:
            by_name = {wire["name"]: wire for wire in wires}
            if list(by_name) != list(self.routes[listing.member].values()):
                self.routes[listing.member] = {name: own for own, name in public_names(self.prefix, by_name).items()}
            wires = []
            for name, own in self.routes[listing.member].items():
                if listing is not paging.TOOLS or self.client._allows(own):
                    wires.append(wire := by_name[own])
                    wire["name"], wire[OWN_NAME] = name, own
        for wire in wires:
            wire[SERVER] = self.name
        if listing is paging.TOOLS:
            self._tool_count = len(wires)
        return wires

    def listed(self, listing: Listing) -> list[Json]:
        stored = self._lists.get(listing.member)
        return decode(stored.wires) if stored and self.is_ready else []


def _finite(seconds: float) -> float | None:
    return None if seconds == math.inf else seconds


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_finite(seconds)):
            await event.wait()


async def _first_of(*waits: Coroutine[Any, Any, Any]) -> None:
    tasks = [asyncio.Task(wait) for wait in waits]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel_all(tasks)
