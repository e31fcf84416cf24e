"""One server of a hub: its engine, a monitor for each user, and if it is lazy, when it runs."""

import asyncio
import itertools
import math
from collections.abc import Sequence
from time import monotonic
from weakref import WeakValueDictionary

from .._logs import logger
from .._runtime import EngineLoop
from .._runtime.cancellation import cancel_all
from .._wire import methods
from .._wire.methods import Method
from ..client.call import Call, Caller, Headers
from ..client.engine import ClientEngine
from ..client.features.subscriptions import Feed
from ..client.session import Session
from ..errors import McpError, printable
from ..transports.targets import describe
from .announcements import Announcements
from .lists import EMPTY, HubList
from .monitor import BACKOFF, ServerMonitor, wait_for
from .options import UpstreamSettings
from .values import ServerStatus

# For one user, each set of headers has lists of its own.
MAX_MONITORS_PER_USER = 16
# A lazy server that was started only to be listed runs for this long, in case a call follows.
UNUSED_LIFE = 10.0


class Upstream:
    """One server of a hub. No process starts until `after` are done, which close those that it replaces."""

    def __init__(
        self,
        settings: UpstreamSettings,
        engine_loop: EngineLoop,
        user_streams: set[Feed],
        after: Sequence[asyncio.Task[None]] = (),
    ) -> None:
        self.name, self.is_lazy, self.takes_shared_login = settings.name, settings.is_lazy, settings.takes_shared_login
        label = f"{printable(self.name, 80)} ({describe(settings.target)[0]})"
        self.engine = ClientEngine(
            settings.target,
            settings.caller,
            engine_loop,
            name=label,
            allows=settings.allows,
            after=() if settings.caller.is_http else after,
        )
        self.store, self.allows, self.has_rules = settings.store, settings.allows, settings.has_rules
        self.lists = settings.lists
        self.starts_on_call = self.is_lazy or bool(after)
        """A call waits for it to start, since the program cannot have."""
        self._settings, self._user_streams = settings, user_streams
        self._monitors: dict[Session, dict[Headers, ServerMonitor]] = {}
        self._own: ServerMonitor | None = None
        self._own_status = ServerStatus("connecting")
        """Until there is an own monitor: the hub's credentials may be slow to come, or there may be none."""
        self._start_task: asyncio.Task[None] | None = None
        self._has_tried = asyncio.Event()
        self._starts: WeakValueDictionary[str | None, asyncio.Event] = WeakValueDictionary()
        if self.is_lazy:
            self.engine.on_begin = self.monitor  # for calls through `hub[name]`
            self.engine._users.make_room = self._stop_longest_idle

    def set_patience(self, patience: float) -> None:
        self._settings = self._settings._replace(patience=patience)
        for monitors in self._monitors.values():
            for each in monitors.values():
                each._patience = patience

    # Monitors.

    def monitor(self, session: Session, call: Call) -> ServerMonitor:
        """The server as the call's user sees it. A shared process is the same for all."""
        monitor = self._monitors.get(session, {}).get(call.caller.variant) or self._add_monitor(session, call)
        monitor.use(call)
        return monitor

    def _add_monitor(self, session: Session, call: Call) -> ServerMonitor:
        settings, variant, monitors = self._settings, call.caller.variant, self._monitors.setdefault(session, {})
        spare = [each for each in monitors.values() if not each.watchers and each is not self._own]
        for each in spare[: 1 - MAX_MONITORS_PER_USER]:
            if monotonic() > each.used_at + min(3 * settings.patience, 60):  # by when no listing waits for it
                each.supervisor.cancel()
        is_own = session is self.engine.own and not variant
        announcements = Announcements(session, None if is_own or not call.caller.is_http else self._user_streams)
        store = self.store if is_own else None
        monitor = ServerMonitor(session, call, settings.lists, settings.patience, announcements, store)
        monitor.supervisor.add_done_callback(lambda _: self._remove(session, variant))
        if self.is_lazy and not monitors:
            session.context.spawn(self._stop_when_idle(monitor, is_own=is_own))
        monitors[variant] = monitor
        if started := self._starts.pop(session.user.name, None):
            started.set()
        return monitor

    def _remove(self, session: Session, variant: Headers) -> None:
        self._monitors[session].pop(variant).enter("closed")
        if not self._monitors[session]:
            del self._monitors[session]

    def monitor_of(self, caller: Caller) -> ServerMonitor | None:
        """The one that a caller has. If its credentials vary by call, that of the last call."""
        session = self.engine.session_of(caller)
        return self._monitors.get(session, {}).get(caller.variant) if session else None

    def known(self, caller: Caller, listing: Method) -> HubList:
        """What a caller was last offered, if it can be told who that is without asking its credentials."""
        monitor = None if caller.auth and caller.auth.varies_by_call else self.monitor_of(caller)
        return self.stored(caller, listing) or (monitor.listed(listing) if monitor and monitor.is_ready else EMPTY)

    def last_listed(self, caller: Caller, listing: Method) -> HubList:
        """Also while the server is down. The caller has just been used, which says who it is."""
        monitor = self.monitor_of(caller)
        return self.stored(caller, listing) or (monitor.last_listed(listing) if monitor else EMPTY)

    def status(self, caller: Caller) -> ServerStatus:
        is_own = not self.is_lazy and (self.engine.is_shared or caller is self.engine.caller)
        monitor = self._own if is_own else self.monitor_of(caller)
        if self.engine.closing.is_set():
            return ServerStatus("closed", None, monitor.status().protocol_version if monitor else None)
        if monitor is not None:
            return monitor.status()
        if self.is_lazy:
            tools = self.stored(caller, methods.LIST_TOOLS)
            version = self.store.protocol_version if tools and self.store else None
            return ServerStatus("idle", None, version, tools.length if tools else 0)
        return self._own_status if is_own else ServerStatus("connecting")

    # Starting and closing.

    def start(self) -> None:
        """Open the hub's own connection."""
        self._start_task = self._start_task or asyncio.Task(self._start())

    async def wait_for_start(self) -> None:
        """With patience, and only if it was told to start."""
        if self._start_task is not None:
            await wait_for(self._has_tried, self._settings.patience)
        if self._own is not None:
            await self._own.settle(self._settings.patience if self.starts_on_call else None)

    async def _start(self) -> None:
        try:
            for failures in itertools.count():
                try:
                    with await self.engine.begin_as_owner() as (session, call):
                        self._own, call.is_background = self.monitor(session, call), True
                        self._has_tried.set()
                        await self._own.settle()
                        return
                except McpError as error:
                    self._own_status = ServerStatus("failed", error.with_traceback(None))
                    if not failures:
                        logger.warning("The hub carries on without %s", error)
                self._has_tried.set()
                await asyncio.sleep(BACKOFF.delay(failures))
        finally:
            self._has_tried.set()

    def close_soon(self) -> None:
        self.engine.close_soon()
        if self._start_task is not None:
            self._start_task.cancel()

    async def close(self, grace: float = 0) -> None:
        """Calls that are under way have `grace` seconds to finish."""
        await cancel_all([self._start_task])
        self._has_tried.set()  # the task may not have begun
        deadline = monotonic() + grace
        while self.engine.has_calls and monotonic() < deadline and not self.engine.closing.is_set():
            await wait_for(self.engine.closing, 0.02)
        await self.engine.close()
        if self.store is not None:
            await self.store.flush()

    # A lazy server.

    def _is_like_own(self, caller: Caller) -> bool:
        """Whether the server could not tell this caller from the hub itself."""
        own = self.engine.caller
        if self.engine.is_shared or caller is own:
            return True
        has_same_handlers = (caller.offers, caller.settings.roots) == (own.offers, own.settings.roots)
        return has_same_handlers and not (own.is_http and (caller.headers or caller.has_own_auth))

    def stored(self, caller: Caller, listing: Method) -> HubList | None:
        """The list that stands in for the server while it is not running for this caller."""
        if self.store is None or not self._is_like_own(caller):
            return None
        monitor = self.monitor_of(caller)
        return self.store.get(listing) if monitor is None or monitor.is_starting else None

    def can_list_for(self, caller: Caller) -> bool:
        """Whether the hub's own process can fill the store, so that no user needs one only to list."""
        is_apart = not (self.engine.is_shared or caller.is_http or caller is self.engine.caller)
        return is_apart and self._is_like_own(caller) and self.monitor_of(caller) is None

    def next_start(self, caller: Caller) -> asyncio.Event:
        """Set when the server may have been started for this caller, or the stored lists have changed."""
        return self._starts.setdefault(None if self.engine.is_shared else caller.user.name, asyncio.Event())

    async def _stop_when_idle(self, monitor: ServerMonitor, *, is_own: bool) -> None:
        session, store = monitor.session, self.store
        changes = store and store.changes
        while monitor.is_starting:
            await monitor.next_state.wait()
        while store and store.changes != changes and self._starts:
            self._starts.popitem()[1].set()
        since = monotonic()
        while (limit := self._idle_limit(monitor, is_own=is_own)) < math.inf:
            left = max(since, session.used_at or since) + limit - monotonic()
            if left <= 0 and is_own and session.used_at is None:
                # Some servers add tools a moment after they start, and say so.
                await monitor.refresh(methods.LIST_TOOLS, monitor.new_call(), max_age=math.inf)
                if session.used_at is not None:
                    continue
            if left <= 0 and not session.is_busy:
                self._stop(session)
                return
            await asyncio.sleep(left if left > 0 else min(limit, 1))

    def _idle_limit(self, monitor: ServerMonitor, *, is_own: bool) -> float:
        store, is_unused = self.store, is_own and monitor.session.used_at is None and monitor.is_ready
        if is_unused and store and all(store.get(listing) for listing in monitor.all_listed()):
            return min(self._settings.stop_idle, UNUSED_LIFE)
        return self._settings.stop_idle

    def _stop_longest_idle(self) -> bool:
        """A listener for lists holds a user's session, but needs no process."""
        live = (each for each in self._monitors if each is not self.engine.own and not each.context.closing.is_set())
        if idle := [each for each in live if not each.is_busy]:
            self._stop(min(idle, key=lambda each: each.used_at or 0))
        return bool(idle)

    def _stop(self, session: Session) -> None:
        if session.context.closing.is_set():
            return
        for monitor in self._monitors.get(session, {}).values():
            store, lists = self.store, monitor.all_listed()
            if store and not (monitor.is_ready and all(store.get(key) in (None, lists[key]) for key in lists)):
                monitor.tell_watchers()  # the stored lists take the place of others
            monitor.enter("closed")
        self.engine.end_session(session)
