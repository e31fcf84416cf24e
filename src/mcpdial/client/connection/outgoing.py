"""The client's messages on one channel: sending, waiting, timing out and cancelling."""

import asyncio
import logging
import math
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from copy import copy
from functools import partial
from time import monotonic
from typing import Any, Protocol

from ..._logs import logger, wire_logger
from ..._rpc import Received
from ..._runtime import closed_error
from ..._wire import envelope, versions
from ..._wire.codec import Frame, Json, NotJsonError, decode, encode
from ..._wire.methods import CANCELLED, DISCOVER, INITIALIZE, RESPONSE, UNSUBSCRIBE, Method
from ...errors import ConfigError, InvalidMessageError, McpError, ServerError, TransportError
from ...transports import new_channel
from ...transports.auth import Identity
from ...transports.channel import ChannelPeer, FailureKind
from ...types import WireMessage
from ..call import Call, Caller, UserKey
from ..context import ClientContext
from .description import Description
from .request import MAX_BUSY_RETRIES, ClientRequest

# Responses and notifications that the server has not taken yet.
MAX_UNDELIVERED = 1000
MAX_ABANDONED = 1000


class EraRules(Protocol):
    """What a connection asks of its era."""

    version: str
    server: Description
    has_session: bool
    cancels_by_notification: bool

    def stamp(self, method: Method, params: Json | None, call: Call) -> Json | None: ...


class Sender(ChannelPeer[ClientRequest]):
    """The half of a `Connection` that sends requests and takes their responses."""

    def __init__(self, context: ClientContext, identity: Identity, *, old_sse: bool) -> None:
        super().__init__(context.request_ids)
        self.context = context
        self.name, self.secrets = context.name, context.secrets
        self.max_message_size = context.settings.max_message_size
        self.spawn, self.shared_pool, self.identity = context.spawn, context.shared_pool, identity
        self.era: EraRules | None = None
        """The era in use, or the one being tried."""
        self.version = versions.STATELESS
        self.failure: tuple[TransportError, FailureKind | None] | None = None
        self._cancelled_at = -math.inf
        self._abandoned: dict[int, tuple[Caller, UserKey | None, float]] = {}
        """The calls that a legacy server may still be working on although they were given up, and when they were."""
        self._undelivered: set[asyncio.Task[Any]] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self.channel = new_channel(context.target, self, old_sse=old_sse)

    def use_era(self, era: EraRules) -> None:
        self.era, self.version, self.accepts_batches = era, era.version, era.version == versions.WITH_BATCHES

    def start(self, era: EraRules, method: Method, params: Json | None, call: Call) -> ClientRequest:
        """Send a request or a notification. `finish` must follow."""
        key = next(self.ids)
        if not method.is_notification and (method.interactive or call.on_progress):
            call.progress_token = call.progress_token or key
        message = envelope.request(
            None if method.is_notification else key, method.name, era.stamp(method, params, call)
        )
        return self._send(key, method, message, era.version, call)

    def _send(self, key: int, method: Method, message: Json, version: str, call: Call) -> ClientRequest:
        try:
            frame = encode(message)
        except NotJsonError as error:
            raise ConfigError(f"{self.name}: cannot send {method.name}: {error}.") from None
        headers = {**(call.caller.headers or {}), **call.mirrored} if call.mirrored else call.caller.headers
        now = monotonic()
        request = ClientRequest(
            key,
            method,
            message,
            frame=frame,
            version=version,
            headers=headers,
            identity=call.identity,
            call=call,
            waiting_since=now,
        )
        request.may_lose_id = self.is_probing and method is DISCOVER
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
        self.is_traced |= bool(self.context.taps)
        if self.is_traced:
            with suppress(NotJsonError):  # the user's arguments may be nested past what can be read back
                self.trace(
                    Received(decode(frame), frame, len(frame), None),
                    None if method.is_notification else request,
                    "sent",
                )
        self.channel.send(request)
        return request

    async def finish(self, request: ClientRequest) -> ClientRequest:
        """Wait for a request to end, and meanwhile run its handlers. Only they make this raise."""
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
                # Not as the answer is read: what was written before it, on the other pipe, may be read just after.
                if isinstance(request.error, ServerError) and not self.context.is_shared:
                    request.error.stderr = self.channel.last_stderr()
            else:
                self.channel.on_answered(request)
            for ask in request.questions or ():
                self.context.spawn(ask(None), Context())

    async def _run_handlers(self, request: ClientRequest) -> None:
        try:
            if request.handler_calls:
                with request.held():
                    await self.context.run_handlers(
                        self.context.take_handler_calls(request.handler_calls), request.call
                    )
            elif request.questions:
                await request.questions.pop(0)(request.call)
        except McpError as error:
            if error is not request.error:  # which interrupts a handler, and is for the retries to judge
                raise

    def send_unawaited(
        self, era: EraRules, method: Method, params: Json, call: Call | None = None
    ) -> asyncio.Task[None] | None:
        """Send something whose outcome nobody needs. The task ends when the server has dealt with it."""
        if self.failure is not None:
            return None
        return self._follow_up(partial(self.start, era, method, params, call or self.context.background_call()))

    def respond(self, response: Json, served: ClientRequest | None = None) -> None:
        """`served` is the request that cannot go on without it, if that is known."""
        if self.failure is None and len(self._undelivered) < MAX_UNDELIVERED:
            call = self._cleanup_call(served.call) if served else self.context.background_call()
            self._follow_up(lambda: self._send(next(self.ids), RESPONSE, response, self.version, call), served)

    def _cleanup_call(self, call: Call) -> Call:
        """For what must still be sent when a call has run out of time."""
        return call.background_copy(self.context.settings.timeout, math.inf)

    def _follow_up(self, send: Callable[[], ClientRequest], served: ClientRequest | None = None) -> asyncio.Task[None]:
        """Sends at once, and again while the server is busy, unless its era has ended."""

        async def follow_up(request: ClientRequest, era: EraRules | None) -> None:
            give_up_at = monotonic() + request.call.timeout
            with suppress(Exception):  # from on_message, which has no caller to raise in
                await self.finish(request)
                # A late unsubscription could undo a newer subscription.
                for _ in range(0 if request.method is UNSUBSCRIBE else MAX_BUSY_RETRIES):
                    wait = getattr(request.error, "retry_after", 0)
                    if request.failure_kind is not FailureKind.BUSY or monotonic() + wait >= give_up_at:
                        break
                    await asyncio.sleep(wait)
                    if self.era is not era:
                        break
                    await self.finish(request := send())
            if request.error is not None:
                logger.debug("Could not deliver %s: %s", request.method.name, request.error)
                if served is not None:
                    error = TransportError(str(request.error), may_have_run=True)
                    self.give_up(served, error.with_hint("That was the client's answer to a request of the server's."))

        task = self.spawn(follow_up(send(), self.era))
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
            self._cancelled_at = monotonic()
        era, method = self.era, request.method
        if era and era.has_session and request.sent and not request.call.is_background:
            self._abandoned[request.key] = request.call.caller, request.call.user_key, monotonic()
            if len(self._abandoned) > MAX_ABANDONED:
                del self._abandoned[next(iter(self._abandoned))]
        is_opening = method is INITIALIZE or (method is DISCOVER and request.call.is_background)
        if era and era.cancels_by_notification and request.sent and not (method.is_notification or is_opening):
            self.send_unawaited(
                era, CANCELLED, {"requestId": request.key, "reason": reason}, self._cleanup_call(request.call)
            )

    def _set_timer(self, due: float) -> None:
        """One timer serves all requests: a timer for each would cost a tenth of a call."""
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
                error = self.context.timed_out(call, request.method.name, may_have_run=request.sent)
                self.give_up(request, error.with_details(said), "The request timed out")
        if earliest < self._timer_at:
            self._set_timer(earliest)

    def on_response(self, received: Received, request: ClientRequest) -> None:
        message, request.size = received.message, received.size
        if received.fault:
            self._refuse(request, received.fault, received.frame)
        elif (error := message.get("error")) is not None:
            request.response = message
            request.fail(self.server_error(request.method.name, error))
        elif envelope.own_id(echoed := message.get("id", request.key)) != request.key:
            self._refuse(request, f"its id is {echoed!r:.40}, and the request's was {request.key}")
        else:
            request.succeed(message.get("result"))

    def on_stray(self, received: Received) -> None:
        self._abandoned.pop(envelope.own_id(received.message.get("id")) or 0, None)

    def on_body_end(self, exchange: ClientRequest, value: Any, frame: Frame) -> None:
        if value is None:
            exchange.succeed()
        else:
            fault = str(value) if isinstance(value, NotJsonError) else envelope.fault(value)
            self._refuse(exchange, fault or "it is not a response", frame)

    def _refuse(self, request: ClientRequest, reason: str, frame: Frame = b"") -> None:
        text = f"{self.name}: the answer to {request.method.name} is not JSON-RPC 2.0: "
        text += f"{self.secrets.quote(reason)}. This is the server's fault."
        request.fail(InvalidMessageError(f"{text} It sent: {self.secrets.quote(frame, 200)}" if frame else text))

    def trace(self, received: Received, request: ClientRequest | None, direction: Any = "received") -> None:
        if type(received.message) is not dict:
            return
        for tap in self.context.taps:
            tap(direction, received.message, request.call.caller.user.name if request else None)
        self.log_message(direction, received.message)
        if hook := self.context.settings.on_message:
            masked = self.secrets.mask_json(received.message)
            self.queue_handler(request, hook, WireMessage(direction, masked, monotonic()), received.size)

    def queue_handler(self, request: ClientRequest | None, handler: Callable[..., Any], value: Any, size: int) -> None:
        """Have a handler told of something, in the request's caller if it has one."""
        if request is not None and not (request.done or request.call.is_background):
            request.queue_handler((handler, (value,)), size)
        else:
            self.context.queue_handler((handler, (value,)), size)

    @property
    def has_stateless_calls(self) -> bool:
        """Whether users wait for HTTP requests that need no session, and so may yet be answered."""
        waiting = (each for each in self.pending.values() if not (each.done or each.call.is_background))
        return self.channel.has_request_streams and any(versions.is_stateless(each.version) for each in waiting)

    def end_calls(self) -> None:
        """Fail what the users wait for, and tell the server."""
        for request in [each for each in self.pending.values() if not (each.done or each.call.is_background)]:
            error = closed_error(self.name)
            error.may_have_run = request.sent
            self.give_up(request, error, "The client is closing")

    async def flush(self) -> None:
        """Give cancellations and the like a moment to get out."""
        if self._undelivered and self.failure is None:
            await asyncio.wait(self._undelivered, timeout=0.5)

    async def close(self) -> None:
        try:
            await asyncio.sleep(0)  # `primed` runs it this far, so that the `finally` is always reached
            await self.flush()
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
