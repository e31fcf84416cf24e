"""Keeps one user connected: opens, reopens after a crash or an expired session, and closes."""

import asyncio
import logging
import math
from contextlib import suppress
from copy import copy
from functools import partial
from time import monotonic
from typing import Protocol

from ..._logs import logger
from ..._runtime import Engine, closed_error
from ..._runtime.backoff import Backoff
from ..._runtime.cancellation import LastingTask, cancel_all, primed, uninterrupted
from ..._wire.codec import Json
from ...errors import AuthError, McpError, Option, RequestTimeoutError, TransportError
from ...transports.auth import Identity
from ...transports.channel import FailureKind
from ..call import Call, UserKey
from ..context import ClientContext
from ..options import ClientSettings
from .eras import Era
from .incoming import Connection
from .negotiation import Negotiation, Opening, Route
from .outgoing import EraRules

# After this many deaths with no answered call between them, the process is left alone for a while.
MAX_CRASHES, CRASH_COOL_DOWN = 5, 30.0
CRASH_BACKOFF = Backoff(0.1, 0.8)
RESTORE_BACKOFF, RESTORE_ATTEMPTS = Backoff(0.5, 30), 8
# A process that has lived this long was not part of a crash loop.
STABLE_LIFE = 30.0


class Observer(Protocol):
    """The session, as its connector sees it."""

    def on_open(self, era: Era) -> None: ...
    def on_end(self) -> None: ...
    def on_change(self, method: str, params: Json) -> None: ...
    def on_gap(self) -> None: ...
    def on_stream_refused(self) -> None: ...
    def public_opening(self) -> Opening | None: ...


class Connector(Engine):
    """Gives each call the era of a live connection."""

    def __init__(self, context: ClientContext, observer: Observer) -> None:
        super().__init__(context.engine_loop, context.closing)
        self._context = context
        self._observer = observer
        self.on_change, self.on_gap, self.on_stream_refused = (
            observer.on_change,
            observer.on_gap,
            observer.on_stream_refused,
        )
        self.era: Era | None = None
        """Set while requests can be sent."""
        self.last_era: Era | None = None
        self.lost_state: TransportError | None = None
        """To be raised once, by the user's next call."""
        self.crashes = 0
        self.log_level = context.settings.log_level
        self.subscribed: dict[str, dict[UserKey | None, ClientSettings]] = {}
        """Who has called `subscribe_resource` for each URI."""
        self.offers: frozenset[str] = frozenset()
        """What the handlers of all its calls so far can answer."""
        self.has_state = False
        """The server may be keeping something for this connection's calls."""
        self._route = Route(context.settings.protocol_version)
        self._connection: Connection | None = None
        self._opening: asyncio.Task[Era | McpError] | None = None
        self._opener: Call
        self._opened_at = 0.0
        self._death: tuple[TransportError, float] | None = None
        self._closers: set[asyncio.Task[None]] = set()

    def open_after(self, closer: asyncio.Task[None]) -> None:
        """The old process may hold a port or a lock that the new one needs."""
        self._closers.add(closer)
        closer.add_done_callback(self._closers.discard)

    def offer(self, offers: frozenset[str]) -> None:
        """A legacy server hears of a client's handlers only in the handshake, so more of them take a new one."""
        self.offers |= offers
        if self.era is None or self.era.declares(self.offers):
            return
        if self.has_state:
            logger.warning(
                "%s: its session began without some of this user's handlers, so the server does not know of them. "
                "Give such handlers to the client, or to every view.",
                self._context.name,
            )
        else:
            self.end_era(self.era)
            self._drop_connection()

    async def ready(self, call: Call) -> Era:
        context, since = self._context, monotonic()
        while True:
            if context.closing.is_set():
                raise closed_error(context.name)
            if self.lost_state is not None and not call.is_background:
                error, self.lost_state = self.lost_state, None
                raise error
            if self.era is not None:
                return self.era
            if self._opening is None or self._opening.done():
                self._opener = call.for_session(math.inf)
                self._opening = context.spawn(self._open(self._opener))
            opening, opener = self._opening, self._opener
            # Restarting a process is what connect_timeout is for. Any other opening is just an answer to wait for.
            if not await context.wait([opening], math.inf if self._death else call.timeout, call.deadline, since):
                raise context.timed_out(call, "reconnecting" if self.last_era else "connecting")
            outcome = closed_error(context.name) if opening.cancelled() else opening.result()
            if not isinstance(outcome, McpError):
                return outcome
            if not isinstance(outcome, AuthError) or await _has_credentials_of(opener, call, context):
                raise copy(outcome) from outcome.__cause__

    async def _open(self, call: Call) -> Era | McpError:
        context, limit = self._context, self._context.settings.connect_timeout
        if refusal := await self._wait_to_restart():
            return refusal
        if self._connection is None and self._closers:  # the old process's calls may outlast connect_timeout
            await asyncio.wait(self._closers)
        attempt = context.spawn(self._negotiate(call))
        try:
            if not await context.wait([attempt], limit):
                timeout = RequestTimeoutError(f"{context.name}: connecting timed out after {limit:g} s.")
                raise timeout.with_hint("If the server needs longer, raise ", Option("connect_timeout"), ".")
            era = attempt.result()
        except McpError as error:
            await cancel_all([attempt])
            self._on_failed_opening(error)
            if isinstance(error, TransportError | RequestTimeoutError):
                error.may_have_run = False  # the handshake may have, but not the calls that wait for it
            return error
        finally:
            await cancel_all([] if attempt.done() else [attempt])
        if context.closing.is_set():  # after the last answer, and too late to cancel this
            return closed_error(context.name)
        self._opened_at, self._death, self.last_era = monotonic(), None, era
        self.era, self.has_state = era, False
        self._observer.on_open(era)
        if era.connection.failure is not None:  # it went between its last answer and now
            self.on_lost(era.connection, *era.connection.failure)
        return era

    async def _negotiate(self, call: Call) -> Era:
        connection, reconnect = self._connection, partial(self._reconnect, call.identity or Identity())
        if connection is None or connection.failure is not None:
            connection = await reconnect(self._route.is_old_sse)
        known = self._observer.public_opening() if self.last_era is None else None
        era = await Negotiation(self._context, connection, reconnect, call, self.offers).run(self._route.version, known)
        era.connection.use_era(era)  # a slow server may have been tried in both
        self._route.learn(era)
        await era.restore(self.log_level, self.subscribed)
        if era.declares(self.offers):
            return era
        self._drop_connection()  # a call with more handlers has come meanwhile
        return await self._negotiate(call)

    def restore_session(self) -> None:
        """Tell a live session its log level and its subscriptions again."""

        async def restore(era: Era) -> None:
            for attempt in range(RESTORE_ATTEMPTS):
                try:
                    await era.restore(self.log_level, self.subscribed)
                    return
                except McpError as error:  # a server that has just restarted may not be ready
                    if era.ended.is_set():  # the next one is told
                        return
                    logger.warning("%s", error)
                await asyncio.sleep(RESTORE_BACKOFF.delay(attempt))

        if self.era is not None:
            self._context.spawn(restore(self.era))

    async def _reconnect(self, identity: Identity, old_sse: bool) -> Connection:
        self._drop_connection()
        if self._closers:
            await asyncio.wait(self._closers)
        self._connection = Connection(self._context, self, identity, old_sse=old_sse)
        await self._connection.channel.open()
        return self._connection

    def _drop_connection(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            self.open_after(LastingTask(primed(connection.close())))

    def _on_failed_opening(self, error: McpError) -> None:
        if self._connection is not None and (crash := self._connection.channel.as_crash(error)):
            self._count_crash(crash)
        self._route.on_failure(error)
        if not (self._connection and self._connection.has_stateless_calls):
            self._drop_connection()

    @property
    def is_given_up(self) -> bool:
        """Whether the process or the session has ended, and the options allow no new one."""
        if self._death is not None:
            return not self._context.settings.restart
        has_ended = self.era is None and self.last_era is not None and self.last_era.has_session
        return has_ended and self.has_state and not self._context.settings.renew_session

    def _count_crash(self, error: TransportError) -> None:
        self.crashes += 1
        self._death = (error, monotonic())

    async def _wait_to_restart(self) -> TransportError | None:
        """Back off before a dead process is started again, or say why it will not be."""
        if self._death is None:
            if self.is_given_up:
                return TransportError(f"{self._context.name}: the session has ended, and what it held is lost.")
            return None
        death, when = self._death
        since = monotonic() - when
        if self.is_given_up:
            return copy(death).with_hint("The client was made with ", Option("restart", False), ", so make a new one.")
        if self.crashes >= MAX_CRASHES and since < CRASH_COOL_DOWN:
            wait = CRASH_COOL_DOWN - since
            return copy(death).with_hint(
                f"It has crashed {self.crashes} times in a row; the next try is in {wait:.0f} s."
            )
        if self.crashes > 1:
            await asyncio.sleep(CRASH_BACKOFF.delay(self.crashes - 2) - since)
        # A hub keeps trying a server that has never worked, and has warned of that once.
        level = logging.WARNING if self.last_era else logging.INFO
        logger.log(level, "%s Starting it again.", str(death).partition("\n")[0])
        return None

    def end_era(self, era: EraRules | None, version: str | None = None) -> None:
        """Have the next request open again, with another version if one is given. Only the first caller counts."""
        if self.era is not None and era is self.era:
            self.era.ended.set()
            self.era = None
            self._route.version = version or self._route.version
            self._observer.on_end()

    def forget_era(self, era: Era) -> None:
        """The server has been replaced by one of the other era, so the next request finds out anew."""
        if era is self.era:
            self._route.forget_version()
            self.end_era(era)

    def on_lost(self, connection: Connection, error: TransportError, failure_kind: FailureKind | None) -> None:
        era = self.era
        if era is None or era.connection is not connection:
            return  # a negotiation is under way, and will find out
        if failure_kind is FailureKind.EXITED:
            if monotonic() - self._opened_at > STABLE_LIFE:
                self.crashes = 0
            self._count_crash(error)
            waiting = (each for each in connection.pending.values() if each.sent and not each.done)
            is_told = any(not each.call.is_background for each in waiting)
            if era.has_session and not is_told and self._context.settings.restart:
                self.lost_state = copy(error).with_hint(
                    "Any state that it held is lost. The next call starts it again."
                )
        self.end_era(era)
        self._drop_connection()

    async def _shut_down(self) -> None:
        self.end_era(self.era)
        self._context.interrupt_handlers()
        await cancel_all([self._opening])
        if self._connection is not None:
            self._connection.end_calls()
        self._drop_connection()
        await self._context.finish_handlers(0.25)
        if self._closers:
            await asyncio.wait(self._closers)
        await uninterrupted(self._context.close_authorizers())
        await self._context.end_tasks()


async def _has_credentials_of(opener: Call, call: Call, context: ClientContext) -> bool:
    """Whether a refusal of the opener holds for the call too. If not, the call needs an opening of its own."""
    own, theirs, caller = call.identity, opener.identity, call.caller.parent or call.caller
    if own is None or theirs is None or own == theirs:
        return own == theirs
    if (caller.credentials, caller.variant) != (opener.caller.credentials, opener.caller.variant):
        return False
    if own.authorizer is theirs.authorizer:
        return own.is_own == theirs.is_own
    token = await context.credential(own, call)  # a function has an authorizer for each call
    with suppress(McpError):
        return token is not None and token == await context.credential(theirs, call)
    return False
