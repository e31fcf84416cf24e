"""One server of a hub: its engine, and a monitor for each user."""

import asyncio
import itertools
from time import monotonic

from .._logs import logger
from ..client.call import Call, Caller, Headers
from ..client.engine import ClientEngine
from ..client.session import Session
from ..errors import McpError
from .monitor import BACKOFF, Lists, ServerMonitor, wait_for
from .values import ServerStatus

# For one user, each set of headers has lists of its own.
MAX_MONITORS_PER_USER = 16


class Upstream:
    """One server of a hub. `takes_shared_login` is false if it has credentials of its own."""

    def __init__(
        self, name: str, engine: ClientEngine, lists: Lists, patience: float, *, takes_shared_login: bool
    ) -> None:
        self.name = name
        self.engine = engine
        self.takes_shared_login = takes_shared_login
        self._lists = lists
        self._patience = patience
        self._monitors: dict[Session, dict[Headers, ServerMonitor]] = {}
        self._own: ServerMonitor | None = None
        self._own_status = ServerStatus("connecting")
        """Until there is an own monitor: the hub's credentials may be slow to come, or there may be none."""
        self.start: asyncio.Task[None] | None = None
        self._has_tried = asyncio.Event()

    def monitor(self, session: Session, call: Call) -> ServerMonitor:
        """The server as the call's user sees it. A shared process is the same for all."""
        variant = call.caller.variant
        monitors = self._monitors.get(session) or self._monitors.setdefault(session, {})
        if (monitor := monitors.get(variant)) is None:
            spare = [each for each in monitors.values() if not each.watchers and each is not self._own]
            for each in spare[: 1 - MAX_MONITORS_PER_USER]:
                if monotonic() > each.used_at + min(3 * self._patience, 60):  # by when no listing waits for it
                    each.supervisor.cancel()
            monitor = monitors[variant] = ServerMonitor(session, call, self._lists, self._patience)
            monitor.supervisor.add_done_callback(lambda _: self._remove(session, variant))
        monitor.use(call)
        return monitor

    def _remove(self, session: Session, variant: Headers) -> None:
        self._monitors[session].pop(variant).enter("closed")
        if not self._monitors[session]:
            del self._monitors[session]

    def status(self, caller: Caller) -> ServerStatus:
        is_own, session = self.engine.is_shared or caller is self.engine.caller, self.engine.session_of(caller)
        monitor = self._own if is_own else self._monitors.get(session, {}).get(caller.variant) if session else None
        if self.engine.closing.is_set():
            return ServerStatus("closed", None, monitor.status().protocol_version if monitor else None)
        if monitor is not None:
            return monitor.status()
        return self._own_status if is_own else ServerStatus("connecting")

    async def connect(self) -> None:
        """Wait, with patience, for the hub's own connection."""
        self.start = self.start or asyncio.Task(self._start())
        await wait_for(self._has_tried, self._patience)
        if self._own is not None:
            await self._own.settle()

    async def _start(self) -> None:
        try:
            for failures in itertools.count():
                try:
                    with await self.engine.begin_as_owner() as (session, call):
                        self._own = self.monitor(session, call)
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
