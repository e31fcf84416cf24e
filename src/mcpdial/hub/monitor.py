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
from .._wire.codec import Json
from .._wire.methods import Method
from .._wire.names import METHOD_NOT_FOUND
from ..client.call import Call
from ..client.session import Session
from ..errors import AuthError, McpError, ServerError
from .announcements import Announcements
from .lists import EMPTY, OTHER_LISTS, HubList, Lists
from .store import ListStore
from .values import ServerStatus, State

BACKOFF = Backoff(0.25, 30)
# The wait for a list that has no reason to have changed. Many servers answer nothing while they run a tool.
BRIEF_WAIT = 1.0


class _Listed(NamedTuple):
    """The latest copy of one list, and how things stood when it was asked for."""

    items: HubList
    asked_at: float
    changes: int
    """How many changes the server had announced."""
    mark: object
    """What `Announcements` gave."""
    credentials: object


class ServerMonitor:
    """Keeps it connected. It is "connecting" at the start and after a loss, and "failed" once an attempt has failed.

    It keeps a `store` up to date, if it is given one.
    """

    def __init__(
        self,
        session: Session,
        call: Call,
        lists: Lists,
        patience: float,
        announcements: Announcements,
        store: ListStore | None,
    ) -> None:
        self.session = session
        self.state: State = "connecting"
        self.error: McpError | None = None
        self.is_starting = True
        """Its first attempt to connect has yet to end."""
        self.watchers: set[Callable[[], None]] = set()
        """Told when what the server offers has come or gone."""
        self._name = session.context.name
        self._call = call
        """The user's latest, whose credentials the monitor's own requests have."""
        self._refused: tuple[Call | None, object] = None, None
        """The user's call and credentials when the server last refused them."""
        self.used_at = monotonic()
        self._relabel = lists.relabel
        self._announcements, self._store = announcements, store
        self._has_checked_store = False
        self._patience = patience
        self._since = monotonic()
        self._waiting = 0
        self._changed = asyncio.Event()
        self._recheck_due = asyncio.Event()
        self._rechecked_at = -math.inf
        self._lists: dict[str, _Listed] = {}
        self._lost: dict[str, HubList] = {}
        self.list_errors: dict[str, McpError] = {}
        """Why a list is missing, although the server is ready."""
        self._under_way: dict[asyncio.Task[list[Json] | None], tuple[Method, float]] = {}
        self.supervisor = session.context.spawn(self._keep_connected())
        self.supervisor.add_done_callback(lambda _: announcements.stop())

    def status(self) -> ServerStatus:
        era, tools = self.session.connector.last_era, self.listed(methods.LIST_TOOLS)
        count = tools.length if self.is_ready else 0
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
        self._since, self.is_starting = monotonic(), False
        self._changed.set()
        self._changed = asyncio.Event()
        if state == "failed":
            logger.warning("The hub carries on without %s", error)
        if "ready" in (before, state) and state != "closed":
            self.tell_watchers()

    def tell_watchers(self) -> None:
        for watcher in self.watchers:
            watcher()

    @property
    def next_state(self) -> asyncio.Event:
        """Set when it leaves the state that it is in now."""
        return self._changed

    def recheck(self) -> None:
        """Have the server's health looked at now."""
        self._recheck_due.set()
        self._rechecked_at = monotonic()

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
                    self._announcements.stop()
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
        """None if they cannot be had."""
        if call.identity is None or call.identity.authorizer is None:
            return call.caller.credentials if call.identity else (), None
        with suppress(McpError, TimeoutError):
            async with asyncio.timeout(BRIEF_WAIT):
                return call.caller.credentials, await call.identity.credential()
        return None

    async def _probe(self, call: Call) -> None:
        """A listing shows that the server works, and fills the table of routes."""
        declared = (await self.session.requests.description(call)).declared
        if "tools" not in declared and call.caller.settings.check_capabilities and not self._lists:
            is_empty = declared.isdisjoint(("resources", "prompts"))
            text = "%s does not declare the tools capability. If it has some, pass check_capabilities=False."
            logger.log(logging.WARNING if is_empty else logging.INFO, text, self._name)
        await self._announcements.start(call)
        await self._fetch(methods.DISCOVER, call, fresh=True)
        if self._store is not None and not self._has_checked_store:
            self._has_checked_store = True  # a list that fails leads to another probe, which must not ask again
            for listing in OTHER_LISTS:  # one that is not declared is empty, and takes no request
                if self._store.get(listing) is not None or listing.capability not in declared:
                    self.session.context.spawn(self._fetch_or_recheck(listing, self.new_call(), True))
        for listing in (methods.LIST_TOOLS, methods.LIST_RESOURCES, methods.LIST_PROMPTS):
            if listing is methods.LIST_TOOLS or "tools" not in declared:
                await self._fetch(listing, call, fresh=True)

    async def settle(self, seconds: float | None = None) -> bool:
        """Wait for an attempt to connect, by default within the hub's patience. Says whether it was ready at once."""
        if self.is_ready and self.session.connector.era is None:
            self.enter("connecting")
        if self.state != "connecting":
            return self.is_ready
        self.recheck()  # someone is waiting, so the pause before the next attempt is over
        self._waiting += 1
        try:
            await wait_for(self._changed, seconds or self._since + self._patience - monotonic())
        finally:
            self._waiting -= 1
        return False

    async def refresh(
        self, listing: Method, call: Call, *, fresh: bool = False, max_age: float = 0, insists: bool = False
    ) -> list[Json] | None:
        """Bring a list up to date, and hand it over. None stands for the one that is `listed`.

        For `max_age` seconds, a server that does not announce its changes is taken to have made none. A slow one
        keeps its old list, unless the caller `insists`: then it is waited for as long as the call allows.
        """
        start = monotonic()
        if fresh and self.state == "failed":
            self.enter("connecting", self.error)
        await self.retry_if_renewed()
        was_ready = await self.settle()
        if not self.is_ready or (listing is methods.LIST_TOOLS and not was_ready):  # connecting has just listed those
            return None
        known = self._lists.get(listing.name)
        is_needed = fresh or known is None or known.changes != self.session.cache.changes_of(listing)
        if known and 0 < max_age < math.inf and known.asked_at < self._rechecked_at:
            is_needed = True  # after a failure, another server may be in its place
        if known and not is_needed and await self._is_current(listing, known, call, max_age):
            return None
        wait = self._patience if is_needed else min(self._patience, BRIEF_WAIT)
        is_slow = (each is listing and since + wait <= monotonic() for each, since in self._under_way.values())
        if not insists and any(is_slow):
            return None
        own = self.new_call() if call.user_key else call.background_copy(call.caller.settings.timeout, math.inf)
        task = self.session.context.spawn(self._fetch_or_recheck(listing, own, fresh))
        self._under_way[task] = listing, monotonic()
        task.add_done_callback(self._under_way.pop)
        if not insists:
            await asyncio.wait([task], timeout=as_timeout(start + wait - monotonic()))
        elif not await self.session.context.wait([task], call.timeout, call.deadline, start):  # which a login pauses
            raise self.session.context.timed_out(call, listing.name)
        if is_needed and not task.done():
            logger.warning("%s: %s is slow, so the hub does not wait for it.", self._name, listing.name)
            given = self.listed(listing)  # a listener will not ask again unless it is told
            task.add_done_callback(lambda _: None if self.listed(listing) == given else self.tell_watchers())
        await self.settle()  # another user's call may have had the connection opened again
        return task.result() if task.done() and not task.cancelled() else None

    async def _is_current(self, listing: Method, known: _Listed, call: Call, max_age: float) -> bool:
        is_recent = monotonic() < known.asked_at + max_age
        if is_recent or self._announcements.is_unchanged(listing, known.mark, known.asked_at):
            return (credentials := await self._credentials(call)) is not None and credentials == known.credentials
        return False

    async def _fetch_or_recheck(self, listing: Method, call: Call, fresh: bool) -> list[Json] | None:
        try:
            return await self._fetch(listing, call, fresh=fresh)
        except Exception as raised:
            if not self.session.connector.closing.is_set():
                if listing is methods.LIST_TOOLS:
                    await self._fail(raised, call)
                else:
                    self._lost[listing.name] = self.last_listed(listing)
                    self._lists.pop(listing.name, None)
                    self.list_errors[listing.name] = error = self._as_own(raised)
                    logger.warning("%s", error)
                self.recheck()
            return None

    def _as_own(self, error: Exception) -> McpError:
        """A user's transport or credentials may raise anything."""
        if isinstance(error, McpError):
            return error
        return McpError(f"{self._name}: {self.session.context.secrets.quote(repr(error))}")

    async def _fetch(self, listing: Method, call: Call, *, fresh: bool) -> list[Json] | None:
        session, call.fresh = self.session, fresh
        description = await session.requests.description(call)
        credentials = await self._credentials(call)
        era = await session.connector.ready(call)
        asked = monotonic(), session.cache.changes_of(listing), self._announcements.mark(listing), credentials
        # What a process or a session lists after a call may be that caller's doing, and a new one would not list it.
        store = None if era.holds_tasks and session.connector.has_state else self._store
        items: list[Any] = [description.as_result()] if listing is methods.DISCOVER else []
        is_public = description.is_public
        try:
            if listing is methods.LIST_TOOLS and era.allows(listing, call.caller):
                items, _, is_public = await session.catalog.list_tools(call)
            elif listing.items and era.allows(listing, call.caller):
                items, _, is_public = await session.paginator.pages(listing, call)
        except ServerError as error:
            if error.code != METHOD_NOT_FOUND:  # many servers with resources know nothing of templates
                raise
        if (known := self._lists.get(listing.name)) and asked[0] < known.asked_at:
            return None  # a later listing has overtaken this one
        wires = [item._wire for item in items]
        if store is not None:
            store.put(listing, wires, era.version, session.context.secrets, is_public=is_public)
        wires, made = self._relabel(listing, wires)
        self._lists[listing.name] = _Listed(made, *asked)
        self.list_errors.pop(listing.name, None)
        return wires

    def listed(self, listing: Method) -> HubList:
        """As it was last seen. It outlasts a failure, so that a call can say what is wrong."""
        known = self._lists.get(listing.name)
        return known.items if known else EMPTY

    def last_listed(self, listing: Method) -> HubList:
        """Also if asking for it has failed since."""
        return self.listed(listing) if listing.name in self._lists else self._lost.get(listing.name, EMPTY)

    def all_listed(self) -> dict[Method, HubList]:
        return {methods.BY_NAME[name]: known.items for name, known in self._lists.items()}


def as_timeout(seconds: float) -> float | None:
    return None if seconds == math.inf else seconds


async def wait_for(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(as_timeout(seconds)):
            await event.wait()


async def _first_of(*waits: Coroutine[Any, Any, Any]) -> None:
    tasks = [asyncio.Task(wait) for wait in waits]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel_all(tasks)
