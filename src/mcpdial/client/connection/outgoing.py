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

from ..._logs import logger, wire_logger
from ..._runtime import closed_error
from ..._wire import versions
from ..._wire.codec import Json, NotJsonError, decode, dump, encode
from ..._wire.methods import CANCELLED, DISCOVER, INITIALIZE, Method
from ...errors import ConfigError, McpError, TransportError
from ...transports import new_channel
from ...transports.auth import Identity
from ...transports.channel import Exchange, FailureKind
from ...types import WireMessage
from ..call import Call, Caller, UserKey
from ..context import ClientContext
from ..options import ClientSettings
from .incoming import Incoming
from .request import ClientRequest

if TYPE_CHECKING:
    from .eras import Era


# Responses and notifications that the server has not taken yet.
MAX_UNDELIVERED = 1000
MAX_ABANDONED = 1000
_RESPONSE = Method("a response", needs_result=False, is_notification=True)


class Owner(Protocol):
    @property
    def subscribed(self) -> Mapping[str, Mapping[UserKey | None, ClientSettings]]: ...
    def on_change(self, method: str, params: Json) -> None: ...
    def on_gap(self) -> None: ...
    def on_stream_end(self) -> None: ...
    def on_expired(self, connection: Connection) -> None: ...
    def on_lost(self, connection: Connection, error: TransportError, failure_kind: FailureKind) -> None: ...


class Connection:
    """The peer of a channel."""

    def __init__(self, context: ClientContext, owner: Owner, identity: Identity, *, old_sse: bool = False) -> None:
        self.context = context
        self.owner = owner
        self.name, self.secrets = context.name, context.secrets
        self.max_message_size = context.settings.max_message_size
        self.spawn, self.shared_pool, self.identity = context.spawn, context.shared_pool, identity
        self.era: Era | None = None
        """The era in use, or the one being tried."""
        self.is_probing = False
        self.is_traced = False
        self.pending: dict[int, ClientRequest] = {}
        self.failure: tuple[TransportError, FailureKind | None] | None = None
        self.cancelled_at = -math.inf
        self.abandoned: dict[int, tuple[Caller, UserKey | None, float]] = {}
        """The calls that a legacy server may still be working on although they were given up, and when they were."""
        self._keys = context.request_ids
        self._undelivered: set[asyncio.Task[Any]] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self.receive = Incoming(self).receive
        self.channel = new_channel(context.target, self, old_sse=old_sse)

    @property
    def version(self) -> str:
        return self.era.version if self.era else versions.STATELESS

    def start(self, era: Era, method: Method, params: Json | None, call: Call) -> ClientRequest:
        key = next(self._keys)
        message: Json = {"jsonrpc": "2.0", "id": key, "method": method.name}
        if method.is_notification:
            del message["id"]
        elif method.interactive or call.on_progress:
            call.progress_token = call.progress_token or key
        if (params := era.stamp(method, params, call)) is not None:
            message["params"] = params
        return self._launch(key, method, message, era.version, call)

    def _launch(self, key: int, method: Method, message: Json, version: str, call: Call) -> ClientRequest:
        try:
            frame = encode(message)
        except NotJsonError as error:
            raise ConfigError(f"{self.name}: cannot send {method.name}: {error}.") from None
        headers = {**(call.caller.headers or {}), **call.mirrored} if call.mirrored else call.caller.headers
        now = monotonic()
        request = ClientRequest(
            key, method, message, frame, version, headers, call.identity, call=call, waiting_since=now
        )
        self.pending[key] = request
        if self.failure is not None:
            request.fail(copy(self.failure[0]), self.failure[1])
            return request
        due = min(now + call.timeout, call.started + call.max_time)
        if due <= now:
            request.fail(self.context.timed_out(call, method.name))
            return request
        if due < self._timer_at:
            self._set_timer(due)
        self.is_traced = self.context.settings.on_message is not None or wire_logger.isEnabledFor(logging.DEBUG)
        if self.is_traced:
            with suppress(NotJsonError):  # the user's arguments may be nested past what can be read back
                self.trace(decode(frame), len(frame), None if method.is_notification else request, "sent")
        self.channel.send(request)
        return request

    async def finish(self, request: ClientRequest) -> ClientRequest:
        """Wait for a flight to end, and meanwhile run its handlers. Only they make this raise."""
        try:
            while True:
                if request.handler_calls or (request.questions and request.error is None):
                    await self._run_handlers(request)
                elif request.done:
                    return request
                else:
                    request.waiter = waiter = self.context.loop.create_future()
                    await waiter
        finally:
            del self.pending[request.key]
            if not request.done:
                request.done = True
                self._cancel(request, "The caller stopped waiting")
            elif request.error is not None:
                self.channel.abandon(request)
            for ask in request.questions or ():
                self.spawn(ask(None), Context())

    async def _run_handlers(self, request: ClientRequest) -> None:
        try:
            if request.handler_calls:
                with request.held():
                    await self.context.run_handlers(self.context.take(request.handler_calls), request.call)
            elif request.questions:
                await request.questions.pop(0)(request.call)
        except McpError as error:
            if error is not request.error:  # which interrupts a handler, and is for the retries to judge
                raise

    def tell(self, era: Era, method: Method, params: Json, call: Call | None = None) -> asyncio.Task[None] | None:
        """Send something whose outcome nobody needs. The task ends when the server has dealt with it."""
        if self.failure is not None:
            return None
        return self._follow_up(self.start(era, method, params, call or self.context.background_call()))

    def respond(self, response: Json, served: ClientRequest | None = None) -> None:
        """`served` is the flight that cannot go on without it, if that is known."""
        if self.failure is None and len(self._undelivered) < MAX_UNDELIVERED:
            call = self._after(served.call) if served else self.context.background_call()
            self._follow_up(self._launch(next(self._keys), _RESPONSE, response, self.version, call), served)

    def _after(self, call: Call) -> Call:
        """For what must still be sent when a call has run out of time."""
        return call.background_copy(self.context.settings.timeout, math.inf)

    def _follow_up(self, request: ClientRequest, served: ClientRequest | None = None) -> asyncio.Task[None]:
        async def wait_or_cancel() -> None:
            with suppress(Exception):  # from on_message, which has no caller to raise in
                await self.finish(request)
            if request.error is not None:
                logger.debug("Could not deliver %s: %s", request.method.name, request.error)
                if served is not None:
                    error = TransportError(str(request.error), may_have_run=True)
                    self.give_up(served, error.with_hint("That was the client's answer to a request of the server's."))

        task = self.spawn(wait_or_cancel())
        self._undelivered.add(task)
        task.add_done_callback(self._undelivered.discard)
        return task

    def give_up(self, request: ClientRequest, error: McpError, reason: str = "The client gave up") -> None:
        if not request.done:
            request.fail(error)
            self._cancel(request, reason)

    def _cancel(self, request: ClientRequest, reason: str) -> None:
        self.channel.abandon(request)
        if request.method.interactive:
            self.cancelled_at = monotonic()
        era, method = self.era, request.method
        if era and era.takes_requests and method.interactive and request.sent and not self.channel.has_headers:
            self.abandoned[request.key] = request.call.caller, request.call.user_key, monotonic()
            if len(self.abandoned) > MAX_ABANDONED:
                del self.abandoned[next(iter(self.abandoned))]
        is_opening = method is INITIALIZE or (method is DISCOVER and request.call.is_background)
        if era and era.cancels_by_notification and request.sent and not (method.is_notification or is_opening):
            self.tell(era, CANCELLED, {"requestId": request.key, "reason": reason}, self._after(request.call))

    def _set_timer(self, due: float) -> None:
        """One timer serves all flights: a timer for each would cost a tenth of a call."""
        if self._timer is not None:
            self._timer.cancel()
        self._timer_at = due
        self._timer = self.context.loop.call_later(max(due - monotonic(), 0.005), self._expire)

    def _expire(self) -> None:
        self._timer, self._timer_at = None, math.inf
        now, earliest, said = monotonic(), math.inf, ""
        for request in [each for each in self.pending.values() if not each.done]:
            call = request.call
            due = min(
                now + 0.1 if request.holds else self.context.due(request.waiting_since, call.timeout), call.deadline
            )
            if due > now:
                earliest = min(earliest, due)
            else:
                said = "" if self.context.is_shared else said or self.channel.diagnostics()
                error = self.context.timed_out(call, request.method.name, said, may_have_run=request.sent)
                self.give_up(request, error, "The request timed out")
        if earliest < self._timer_at:
            self._set_timer(earliest)

    def trace(self, message: Any, size: int, origin: Exchange | None, direction: Any = "received") -> None:
        masked = self.secrets.mask_json(message)
        if wire_logger.isEnabledFor(logging.DEBUG):
            wire_logger.debug("%s: %s %s", self.name, direction, self.secrets.quote(dump(masked), 100_000))
        if hook := self.context.settings.on_message:
            self.queue_handler(origin, hook, WireMessage(direction, masked, monotonic()), size)

    def queue_handler(self, request: Exchange | None, handler: Callable[..., Any], value: Any, size: int) -> None:
        """Have a handler told of something, in the flight's caller if it has one."""
        if isinstance(request, ClientRequest) and not (request.done or request.call.is_background):
            request.queue_handler((handler, (value,)), size)
        else:
            self.context.queue_handler((handler, (value,)), size)

    def lost(self, error: TransportError, failure_kind: FailureKind) -> None:
        if self.context.is_shared and "\n" in str(error):  # its last output may be about any of its users
            logger.warning("%s", error)
            error.args, error.stderr = (str(error).partition("\n")[0],), ""
        self.failure = (error, failure_kind)
        error.may_have_run = False
        self.owner.on_lost(self, error, failure_kind)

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
        for request in [each for each in self.pending.values() if not (each.done or each.call.is_background)]:
            error = closed_error(self.name)
            error.may_have_run = request.sent
            self.give_up(request, error, "The client is closing")

    async def deliver(self) -> None:
        """Give cancellations and the like a moment to get out."""
        if self._undelivered and self.failure is None:
            await asyncio.wait(self._undelivered, timeout=0.5)

    async def close(self) -> None:
        try:
            await asyncio.sleep(0)  # primed
            await self.deliver()
        finally:
            if self.failure is None and self.context.closing.is_set():
                self.failure = closed_error(self.name), None
            elif self.failure is None:
                self.failure = (
                    TransportError(f"{self.name}: the session ended, and no new one opened."),
                    FailureKind.BROKEN,
                )
            self.channel.fail_all(*self.failure)
            if self._timer is not None:
                self._timer.cancel()
            await self.channel.close()
