"""The sessions of a client's users: made on first use, and ended when they have been idle too long."""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from contextvars import Context
from functools import partial
from time import monotonic

from .._logs import logger
from ..errors import Option, TransportError
from ..transports.targets import Stdio
from .call import UserKey
from .context import ClientContext
from .features.cache import Cache, CacheStore, Partition
from .features.catalog import SharedTools
from .session import Session

# The second is for users who each keep a descriptor open: with a process, or with a legacy session's stream.
MAX_USERS, MAX_CONNECTED_USERS = 1000, 100


class Users:
    """The table of sessions. `allows` says which tools may be used, and none connects until `after` are done."""

    def __init__(
        self, context: ClientContext, allows: Callable[[str], bool] | None, after: Sequence[asyncio.Task[None]]
    ) -> None:
        self._after = after
        self._context = context
        self._allows = allows
        self._has_processes = isinstance(context.target, Stdio) and context.target.per_user
        self._store = CacheStore(context.settings.cache_size)
        self._public = Partition()
        self._shared_tools = SharedTools()
        self.sessions: dict[UserKey, Session] = {}
        self._idle: OrderedDict[Session, float] = OrderedDict()
        """Since when, the longest first."""
        self._ending: dict[UserKey, asyncio.Task[None]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self.make_room: Callable[[], bool] = bool
        """At the limit of processes, it may drop a session that is held. Says whether it has."""

    def hold(self, user: UserKey) -> Session:
        """The user's session, which stays until it is released."""
        session = self.sessions.get(user) or self._add(user)
        if not session.holds:
            self._idle.pop(session, None)
        session.holds += 1
        return session

    def _add(self, user: UserKey) -> Session:
        client = self._context
        if self._has_processes and len(self.sessions) > (limit := client.settings.max_users or MAX_CONNECTED_USERS):
            if self._idle:
                self.drop(next(iter(self._idle)))
            elif not self.make_room():
                raise TransportError(f"{client.name}: {limit} busy users have a process each.").with_hint(
                    "To allow more, raise ", Option("max_users"), "."
                )
        context = ClientContext(client.target, client.settings, client.engine_loop, client)
        # Each process is a server of its own, and what it calls public is so only among its own callers.
        cache = Cache(self._store, Partition() if self._has_processes else self._public)
        session = self.sessions[user] = Session(user, context, cache, self._shared_tools, self._allows, self._on_idle)
        for closer in (self._ending.get(user), *self._after):
            if closer is not None and not closer.done():
                session.connector.open_after(closer)
        context.token_replaced = partial(self._rename, session)
        return session

    def _rename(self, session: Session, old: Hashable, new: Hashable) -> None:
        renamed = session.user._replace(token=new)
        if session.user.token == old and self.sessions.get(session.user) is session and renamed not in self.sessions:
            self.sessions[renamed] = self.sessions.pop(session.user)
            session.user = renamed

    def _on_idle(self, session: Session) -> None:
        if session.context.closing.is_set():
            return
        self._idle[session] = monotonic()
        era = session.connector.last_era
        if era is None:  # it has nothing to lose, so refused tokens push out no session that works
            self._idle[session] = next(iter(self._idle.values()))
            self._idle.move_to_end(session, last=False)
        usual = MAX_CONNECTED_USERS if self._has_processes or (era and era.has_session) else MAX_USERS
        while len(self._idle) > (self._context.settings.max_users or usual):
            self.drop(next(iter(self._idle)))
        if self._timer is None:
            self._expire()

    def _expire(self) -> None:
        self._timer, max_idle = None, self._context.settings.max_idle
        while self._idle and max_idle < math.inf:
            session, since = next(iter(self._idle.items()))
            if (left := since + max_idle - monotonic()) > 0:
                self._timer = self._context.loop.call_later(left, self._expire, context=Context())
                return
            self.drop(session)

    def drop(self, session: Session) -> None:
        logger.debug("%s: dropping an idle user", self._context.name)
        self._idle.pop(session, None)
        del self.sessions[session.user]
        session.cache.close()
        closer = self._ending[session.user] = session.connector.close_soon()
        closer.add_done_callback(lambda _: self._ending.get(session.user) is closer and self._ending.pop(session.user))

    def close_soon(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._idle.clear()
        for session in self.sessions.values():
            session.connector.close_soon()

    async def close(self) -> None:
        self.close_soon()
        if closers := [*self._ending.values(), *(each.connector.close_soon() for each in self.sessions.values())]:
            await asyncio.wait(closers)
