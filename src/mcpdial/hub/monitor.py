"""One server of a hub as one user sees it: whether it works, and what it offers."""

import asyncio
import logging
import math
from collections.abc import Callable, Coroutine
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

from .._logs import logger
from .._runtime.backoff import Backoff
from .._runtime.cancellation import cancel_all
from .._wire import methods
from .._wire.codec import Json, decode, dump
from .._wire.methods import Method
from .._wire.names import METHOD_NOT_FOUND
from ..client.call import Call
from ..client.session import Session
from ..errors import AuthError, McpError, ServerError
from .names import prefix_of, public_names
from .values import OWN_NAME, SERVER, ServerStatus, State

BACKOFF = Backoff(0.25, 30)
# The wait for a list that has no reason to have changed. Many servers answer nothing while they run a tool.
BRIEF_WAIT = 1.0


class HubList(NamedTuple):
    """One list of one server."""

    frame: bytes
    """As bytes, so that each caller gets its own copy."""
    length: int
    routes: dict[str, str]
    """The server's own name for each public one, of the tools that are not allowed too."""


class Lists:
    """Makes one server's lists. Users who are given the same one share it."""

    def __init__(self, server: str, allows: Callable[[str], bool]) -> None:
        self._server, self._prefix = server, prefix_of(server)
        self._allows = allows
        self._latest: dict[str, HubList] = {}

    def relabel(self, listing: Method, wires: list[Json]) -> tuple[list[Json], HubList]:
        """In place, since a session keeps no part of a list that it returns."""
        latest = self._latest.get(listing.items)
        routes = latest.routes if latest else {}
        if listing in (methods.LIST_TOOLS, methods.LIST_PROMPTS):
            by_name = {wire["name"]: wire for wire in wires}
            if list(by_name) != list(routes.values()):
                routes = {name: own for own, name in public_names(self._prefix, by_name).items()}
            wires = []
            for name, own in routes.items():
                if listing is not methods.LIST_TOOLS or self._allows(own):
                    wires.append(wire := by_name[own])
                    wire["name"], wire[OWN_NAME] = name, own
        for wire in wires:
            wire[SERVER] = self._server
        made = HubList(dump(wires), len(wires), routes)
        self._latest[listing.items] = made = latest if latest is not None and latest == made else made
        return wires, made


class _Stored(NamedTuple):
    """The latest copy of one list."""

    items: HubList
    asked_at: float
    changes: int
    """How many changes the server had announced by then."""


class ServerMonitor:
    """Keeps it connected. It is "connecting" at the start and after a loss, and "failed" once an attempt has failed."""

    def __init__(self, session: Session, call: Call, lists: Lists, patience: float) -> None:
        self.session = session
        self.state: State = "connecting"
        self.error: McpError | None = None
        self.routes: dict[str, dict[str, str]] = {}
        """The server's own name for each public one. They outlast a failure, so that a call can say what is wrong."""
        self.watchers: set[Callable[[], None]] = set()
        """Told when what the server offers has come or gone."""
        self._name = session.context.name
        self._call = call
        """The user's latest, whose credentials the monitor's own requests have."""
        self._refused: tuple[Call | None, object] = None, None
        """The user's call and credentials when the server last refused them."""
        self.used_at = monotonic()
        self._relabel = lists.relabel
        self._patience = patience
        self._since = monotonic()
        self._waiting = 0
        self._changed = asyncio.Event()
        self._recheck_due = asyncio.Event()
        self._lists: dict[str, _Stored] = {}
        self._under_way: dict[asyncio.Task[list[Json] | None], float] = {}
        self.supervisor = session.context.spawn(self._keep_connected())

    def status(self) -> ServerStatus:
        era, tools = self.session.connector.last_era, self._lists.get(methods.LIST_TOOLS.items)
        count = tools.items.length if tools and self.is_ready else 0
        return ServerStatus(self.state, self.error, era.version if era else None, count)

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
                watcher()

    @property
    def next_state(self) -> asyncio.Event:
        """Set when it leaves the state that it is in now."""
        return self._changed

    def recheck(self) -> None:
        """Have the server's health looked at now."""
        self._recheck_due.set()

    def use(self, call: Call) -> None:
        """Take a call's credentials, which may be newer."""
        self.used_at = monotonic()
        if call.user_key is None:
            self._call = call

    def new_call(self, timeout: float | None = None) -> Call:
        """With the user's latest credentials."""
        return self._call.background_copy(timeout or self._call.caller.settings.timeout, math.inf)

    async def retry_if_renewed(self) -> None:
        """After a refusal, try again once the user has other credentials, or a function that may give some."""
        if self.state == "failed" and isinstance(self.error, AuthError):
            auth, call = self._call.caller.auth, self._call
            is_new = call is not self._refused[0] and auth is not None and auth.varies_by_call
            if (is_new or await self._credentials(call) not in (None, self._refused[1])) and self.state == "failed":
                self.enter("connecting", self.error)
                self.recheck()

    async def _keep_connected(self) -> None:
        connector, failures = self.session.connector, 0
        while not connector.closing.is_set():
            since, call = monotonic(), self.new_call(math.inf)
            try:
                era = await connector.ready(call)  # connect_timeout bounds it
                await self._probe(call := self.new_call())
            except Exception as error:
                await self._fail(error, call)
            else:
                self.enter("ready")
                self._recheck_due.clear()
                await _first_of(era.ended.wait(), self._recheck_due.wait())
                if era.ended.is_set():
                    self.enter("connecting", era.connection.failure[0] if era.connection.failure else None)
                elif not isinstance(self.error, AuthError):
                    continue
            failures = 0 if monotonic() - since > BACKOFF.longest and self.state != "failed" else failures + 1
            delay = BACKOFF.delay(failures - 1)
            # Asking again for a login that was refused would only open another browser window.
            if self.state == "failed" and (isinstance(self.error, AuthError) or connector.is_given_up):
                delay = math.inf
            if not (self._waiting and self.state == "connecting"):
                self._recheck_due.clear()
                await wait_for(self._recheck_due, delay)

    async def _fail(self, raised: Exception, call: Call) -> None:
        if self.session.connector.closing.is_set():
            return
        if isinstance(raised, AuthError):
            self._refused = self._call, await self._credentials(call)
        self.enter("failed", self._as_own(raised))

    async def _credentials(self, call: Call) -> object:
        with suppress(McpError, TimeoutError):
            async with asyncio.timeout(BRIEF_WAIT):
                return call.caller.credentials, call.identity and await call.identity.credential()
        return None

    async def _probe(self, call: Call) -> None:
        """A listing shows that the server works, and fills the table of routes."""
        declared = (await self.session.requests.description(call)).declared
        if "tools" not in declared and call.caller.settings.check_capabilities and not self._lists:
            is_empty = declared.isdisjoint(("resources", "prompts"))
            text = "%s does not declare the tools capability. If it has some, pass check_capabilities=False."
            logger.log(logging.WARNING if is_empty else logging.INFO, text, self._name)
        for listing in (methods.LIST_TOOLS, methods.LIST_RESOURCES, methods.LIST_PROMPTS):
            if listing is methods.LIST_TOOLS or "tools" not in declared:
                await self._fetch(listing, call, fresh=True)

    async def settle(self) -> bool:
        """Wait for an attempt to connect, within the hub's patience. Says whether it was ready at once."""
        if self.is_ready and self.session.connector.era is None:
            self.enter("connecting")
        if self.state != "connecting":
            return self.is_ready
        self.recheck()  # someone is waiting, so the pause before the next attempt is over
        self._waiting += 1
        try:
            await wait_for(self._changed, self._since + self._patience - monotonic())
        finally:
            self._waiting -= 1
        return False

    async def refresh(self, listing: Method, call: Call, *, fresh: bool = False) -> list[Json] | None:
        """Bring a list up to date, and hand it over. None stands for the one that is `listed`."""
        start = monotonic()
        if fresh and self.state == "failed":
            self.enter("connecting", self.error)
        await self.retry_if_renewed()
        was_ready = await self.settle()
        if not self.is_ready or (listing is methods.LIST_TOOLS and not was_ready):  # connecting has just listed those
            return None
        stored = self._lists.get(listing.items)
        is_needed = fresh or stored is None or stored.changes != self.session.cache.changes_of(listing)
        wait = self._patience if is_needed else min(self._patience, BRIEF_WAIT)
        if any(since + wait <= monotonic() for since in self._under_way.values()):
            return None
        own = self.new_call() if call.user_key else call.background_copy(call.caller.settings.timeout, math.inf)
        task = self.session.context.spawn(self._fetch_or_recheck(listing, own, fresh))
        self._under_way[task] = monotonic()
        task.add_done_callback(self._under_way.pop)
        await asyncio.wait([task], timeout=finite(start + wait - monotonic()))
        if is_needed and not task.done():
            logger.warning("%s: %s is slow, so the hub does not wait for it.", self._name, listing.name)
        await self.settle()  # another user's call may have had the connection opened again
        return task.result() if task.done() and not task.cancelled() else None

    async def _fetch_or_recheck(self, listing: Method, call: Call, fresh: bool) -> list[Json] | None:
        try:
            return await self._fetch(listing, call, fresh=fresh)
        except Exception as raised:
            if not self.session.connector.closing.is_set():
                if listing is methods.LIST_TOOLS:
                    await self._fail(raised, call)
                else:
                    self._lists.pop(listing.items, None)
                    logger.warning("%s", self._as_own(raised))
                self.recheck()
            return None

    def _as_own(self, error: Exception) -> McpError:
        """A user's transport or credentials may raise anything."""
        if isinstance(error, McpError):
            return error
        return McpError(f"{self._name}: {self.session.context.secrets.quote(repr(error))}")

    async def _fetch(self, listing: Method, call: Call, *, fresh: bool) -> list[Json] | None:
        session, asked_at = self.session, monotonic()
        call.fresh, changes = fresh, session.cache.changes_of(listing)
        items: list[Any] = []
        try:
            await session.requests.description(call)
            if (await session.connector.ready(call)).allows(listing, call.caller):
                is_tools = listing is methods.LIST_TOOLS
                items = await (
                    session.catalog.list_tools(call) if is_tools else session.paginator.collect(listing, call)
                )
        except ServerError as error:
            if error.code != METHOD_NOT_FOUND:  # many servers with resources know nothing of templates
                raise
        if (stored := self._lists.get(listing.items)) and asked_at < stored.asked_at:
            return None  # a later listing has overtaken this one
        wires, made = self._relabel(listing, [item._wire for item in items])
        self._lists[listing.items], self.routes[listing.items] = _Stored(made, asked_at, changes), made.routes
        return wires

    def listed(self, listing: Method) -> list[Json]:
        """As it was last seen, even if the server has failed since."""
        stored = self._lists.get(listing.items)
        return decode(stored.items.frame) if stored else []


def finite(seconds: float) -> float | None:
    return None if seconds == math.inf else seconds


async def wait_for(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(finite(seconds)):
            await event.wait()


async def _first_of(*waits: Coroutine[Any, Any, Any]) -> None:
    tasks = [asyncio.Task(wait) for wait in waits]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel_all(tasks)
