"""One channel and the requests in flight on it: sending, waiting, timing out and cancelling."""

from __future__ import annotations

import asyncio
import logging
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import Context
from copy import copy
from time import monotonic
from typing import TYPE_CHECKING, Any, Protocol

from .._bridge import closed_error
from .._wire import versions
from .._wire.codec import Json, NotJsonError, decode, dump, encode
from .._wire.methods import CANCELLED, DISCOVER, INITIALIZE, Method
from ..errors import ConfigError, McpError, TransportError, with_news
from ..transports import new_channel
from ..transports.auth import Identity
from ..transports.channel import Exchange, Mishap, logger
from ..types import WireMessage
from .call import Call, Caller, UserKey
from .flight import Flight
from .incoming import Incoming
from .options import Settings
from .scope import Scope

if TYPE_CHECKING:
    from .eras import Era

wire_logger = logging.getLogger("mcpdial.wire")

# Responses and notifications that the server has not taken yet.
MAX_UNDELIVERED = 1000
MAX_ABANDONED = 1000
_RESPONSE = Method("a response", needs_result=False, is_notification=True)


class Owner(Protocol):
    @property
    def subscribed(self) -> Mapping[str, Mapping[UserKey | None, Settings]]: ...
    def on_change(self, method: str, params: Json) -> None: ...
    def on_gap(self) -> None: ...
    def on_stream_end(self) -> None: ...
    def on_expired(self, connection: Connection) -> None: ...
    def on_lost(self, connection: Connection, error: TransportError, mishap: Mishap) -> None: ...


class Connection:
    """The peer of a channel."""

    def __init__(self, scope: Scope, owner: Owner, identity: Identity, *, old_sse: bool = False) -> None:
        self.scope = scope
        self.owner = owner
        self.name, self.secrets = scope.name, scope.secrets
        self.max_message_size = scope.settings.max_message_size
        self.spawn, self.shared_pool, self.identity = scope.spawn, scope.shared_pool, identity
        self.era: Era | None = None
        """The era in use, or the one being tried."""
        self.is_probing = False
        self.is_traced = False
        self.pending: dict[int, Flight] = {}
        self.failure: tuple[TransportError, Mishap | None] | None = None
        self.cancelled_at = -math.inf
        self.abandoned: dict[int, tuple[Caller, UserKey | None, float]] = {}
        """The calls that a legacy server may still be working on although they were given up, and when they were."""
        self._keys = scope.request_ids
        self._undelivered: set[asyncio.Task[Any]] = set()
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = math.inf
        self.receive = Incoming(self).receive
        self.channel = new_channel(scope.target, self, old_sse=old_sse)

    @property
    def version(self) -> str:
        return self.era.version if self.era else versions.STATELESS

    def start(self, era: Era, method: Method, params: Json | None, call: Call) -> Flight:
        key = next(self._keys)
        message: Json = {"jsonrpc": "2.0", "id": key, "method": method.name}
        if method.is_notification:
            del message["id"]
        elif method.interactive or call.on_progress:
            call.progress_token = call.progress_token or key
        if (params := era.stamp(method, params, call)) is not None:
            message["params"] = params
        return self._launch(key, method, message, era.version, call)

    def _launch(self, key: int, method: Method, message: Json, version: str, call: Call) -> Flight:
        try:
            frame = encode(message)
        except NotJsonError as error:
            raise ConfigError(f"{self.name}: cannot send {method.name}: {error}.") from None
        headers = {**(call.caller.headers or {}), **call.mirrored} if call.mirrored else call.caller.headers
        now = monotonic()
        flight = Flight(key, method, message, frame, version, headers, call.identity, call=call, heard=now)
        self.pending[key] = flight
        if self.failure is not None:
            flight.fail(copy(self.failure[0]), self.failure[1])
            return flight
        due = min(now + call.timeout, call.started + call.max_time)
        if due <= now:
            flight.fail(self.scope.timed_out(call, method.name))
            return flight
        if due < self._alarm_at:
            self._set_alarm(due)
        self.is_traced = self.scope.settings.on_message is not None or wire_logger.isEnabledFor(logging.DEBUG)
        if self.is_traced:
            with suppress(NotJsonError):  # the user's arguments may be nested past what can be read back
                self.trace(decode(frame), len(frame), None if method.is_notification else flight, "sent")
        self.channel.send(flight)
        return flight

    async def finish(self, flight: Flight) -> Flight:
        """Wait for a flight to end, and meanwhile run its handlers. Only they make this raise."""
        try:
            while True:
                if flight.notes or (flight.asks and flight.error is None):
                    await self._run_handlers(flight)
                elif flight.done:
                    return flight
                else:
                    flight.waiter = waiter = self.scope.loop.create_future()
                    await waiter
        finally:
            del self.pending[flight.key]
            if not flight.done:
                flight.done = True
                self._cancel(flight, "The caller stopped waiting")
            elif flight.error is not None:
                self.channel.abandon(flight)
            for ask in flight.asks or ():
                self.spawn(ask(None), Context())

    async def _run_handlers(self, flight: Flight) -> None:
        try:
            if flight.notes:
                with flight.held():
                    await self.scope.run_handlers(self.scope.take(flight.notes), flight.call)
            elif flight.asks:
                await flight.asks.pop(0)(flight.call)
        except McpError as error:
            if error is not flight.error:  # which interrupts a handler, and is for the retries to judge
                raise

    def tell(self, era: Era, method: Method, params: Json, call: Call | None = None) -> asyncio.Task[None] | None:
        """Send something whose outcome nobody needs. The task ends when the server has dealt with it."""
        if self.failure is not None:
            return None
        return self._follow_up(self.start(era, method, params, call or self.scope.background_call()))

    def respond(self, response: Json, served: Flight | None = None) -> None:
        """`served` is the flight that cannot go on without it, if that is known."""
        if self.failure is None and len(self._undelivered) < MAX_UNDELIVERED:
            call = self._after(served.call) if served else self.scope.background_call()
            self._follow_up(self._launch(next(self._keys), _RESPONSE, response, self.version, call), served)

    def _after(self, call: Call) -> Call:
        """For what must still be sent when a call has run out of time."""
        return call.background_copy(self.scope.settings.timeout, math.inf)

    def _follow_up(self, flight: Flight, served: Flight | None = None) -> asyncio.Task[None]:
        async def see_through() -> None:
            with suppress(Exception):  # from on_message, which has no caller to raise in
                await self.finish(flight)
            if flight.error is not None:
                logger.debug("Could not deliver %s: %s", flight.method.name, flight.error)
                if served is not None:
                    text = with_news(flight.error, "That was the client's answer to a request of the server's.")
                    self.give_up(served, TransportError(text, may_have_run=True))

        task = self.spawn(see_through())
        self._undelivered.add(task)
        task.add_done_callback(self._undelivered.discard)
        return task

    def give_up(self, flight: Flight, error: McpError, reason: str = "The client gave up") -> None:
        if not flight.done:
            flight.fail(error)
            self._cancel(flight, reason)

    def _cancel(self, flight: Flight, reason: str) -> None:
        self.channel.abandon(flight)
        if flight.method.interactive:
            self.cancelled_at = monotonic()
        era, method = self.era, flight.method
        if era and era.takes_requests and method.interactive and flight.sent and not self.channel.has_headers:
            self.abandoned[flight.key] = flight.call.caller, flight.call.guest, monotonic()
            if len(self.abandoned) > MAX_ABANDONED:
                del self.abandoned[next(iter(self.abandoned))]
        is_opening = method is INITIALIZE or (method is DISCOVER and flight.call.is_background)
        if era and era.cancels_by_notification and flight.sent and not (method.is_notification or is_opening):
            self.tell(era, CANCELLED, {"requestId": flight.key, "reason": reason}, self._after(flight.call))

    def _set_alarm(self, due: float) -> None:
        """One timer serves all flights: a timer for each would cost a tenth of a call."""
        if self._alarm is not None:
            self._alarm.cancel()
        self._alarm_at = due
        self._alarm = self.scope.loop.call_later(max(due - monotonic(), 0.005), self._expire)

    def _expire(self) -> None:
        self._alarm, self._alarm_at = None, math.inf
        now, earliest, said = monotonic(), math.inf, ""
        for flight in [each for each in self.pending.values() if not each.done]:
            call = flight.call
            due = min(now + 0.1 if flight.holds else self.scope.due(flight.heard, call.timeout), call.ceiling)
            if due > now:
                earliest = min(earliest, due)
            else:
                said = "" if self.scope.has_guests else said or self.channel.diagnostics()
                error = self.scope.timed_out(call, flight.method.name, said, may_have_run=flight.sent)
                self.give_up(flight, error, "The request timed out")
        if earliest < self._alarm_at:
            self._set_alarm(earliest)

    def trace(self, message: Any, size: int, origin: Exchange | None, direction: Any = "received") -> None:
        masked = self.secrets.mask_json(message)
        if wire_logger.isEnabledFor(logging.DEBUG):
            wire_logger.debug("%s: %s %s", self.name, direction, self.secrets.quote(dump(masked), 100_000))
        if hook := self.scope.settings.on_message:
            self.note(origin, hook, WireMessage(direction, masked, monotonic()), size)

    def note(self, flight: Exchange | None, handler: Callable[..., Any], value: Any, size: int) -> None:
        """Have a handler told of something, in the flight's caller if it has one."""
        if isinstance(flight, Flight) and not (flight.done or flight.call.is_background):
            flight.add_note((handler, (value,)), size)
        else:
            self.scope.note((handler, (value,)), size)

    def lost(self, error: TransportError, mishap: Mishap) -> None:
        if self.scope.has_guests and "\n" in str(error):  # its last output may be about any of its users
            logger.warning("%s", error)
            error.args, error.stderr = (str(error).partition("\n")[0],), ""
        self.failure = (error, mishap)
        error.may_have_run = False
        self.owner.on_lost(self, error, mishap)

    def notifications_resumed(self) -> None:
        self.owner.on_gap()

    def notifications_ended(self) -> None:
        self.owner.on_stream_end()

    def answered_late(self, key: int | None) -> None:
        self.abandoned.pop(key or 0, None)

    def session_expired(self) -> None:
        self.owner.on_expired(self)

    def end_calls(self) -> None:
        """Fail what the users wait for, and tell the server."""
        for flight in [each for each in self.pending.values() if not (each.done or each.call.is_background)]:
            error = closed_error(self.name)
            error.may_have_run = flight.sent
            self.give_up(flight, error, "The client is closing")

    async def deliver(self) -> None:
        """Give cancellations and the like a moment to get out."""
        if self._undelivered and self.failure is None:
            await asyncio.wait(self._undelivered, timeout=0.5)

    async def close(self) -> None:
        try:
            await asyncio.sleep(0)  # primed
            await self.deliver()
        finally:
            if self.failure is None and self.scope.closing.is_set():
                self.failure = closed_error(self.name), None
            elif self.failure is None:
                self.failure = TransportError(f"{self.name}: the session ended, and no new one opened."), Mishap.BROKEN
            self.channel.fail_all(*self.failure)
            if self._alarm is not None:
                self._alarm.cancel()
            await self.channel.close()
