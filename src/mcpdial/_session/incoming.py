"""What the server starts: notifications, and a legacy server's requests.

This runs in the reader, so it only sorts. Handlers run in a call's caller, or on the client's worker.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import Context
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

from .._wire import names
from .._wire.codec import Json, dump
from .._wire.envelope import error_response, meta_of, own_id, params_of
from .._wire.methods import CANCELLED, LISTEN, PING, PROGRESS
from ..errors import ProtocolError, ServerError, TransportError
from ..transports.channel import Exchange, Mishap, logger
from ..types import InputKind, InputParams, LogMessage, Notification, Progress
from ..types.inputs import INPUTS
from . import inputs
from .cache import covering
from .call import Call, Caller, UserKey
from .flight import Flight

if TYPE_CHECKING:
    from .connection import Connection
    from .eras import Era

server_logger = logging.getLogger("mcpdial.server")

# Requests from the server that wait for a handler, where each MiB counts as one more. The rest are refused.
MAX_OPEN_ASKS = 128
# A response repeats the id, and may have to wait for the server to take it.
MAX_ID_LENGTH = 1024
# For this long, what the server sends may still be for a call that was given up.
CANCELLED_CALL_ECHO = 5.0


class Incoming:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._scope = connection.scope
        self._open_asks = 0
        self._wanted: set[tuple[Era | None, Any]] = set()
        """Those that the server has not cancelled. Each session counts its ids afresh."""

    def receive(self, message: Json, size: int, origin: Exchange | None) -> None:
        method, params = message["method"], params_of(message)
        flight = origin if isinstance(origin, Flight) else None
        try:
            if "id" in message:
                self._on_request(message["id"], method, params, size, flight)
            elif method == PROGRESS.name:
                self._on_progress(params, size)
            elif method == "notifications/message":
                self._on_log(LogMessage.from_dict(params), size, flight)
            elif method == CANCELLED.name:
                self._on_cancelled(params.get("requestId"))
            else:
                self._on_other(method, params, size, flight)
        except (ValueError, TypeError):
            logger.debug("%s: skipping a malformed %s", self._scope.name, self._scope.secrets.quote(method, 80))

    def _on_progress(self, params: Json, size: int) -> None:
        token, pending = params.get("progressToken"), self._connection.pending
        key = own_id(token) or (token if isinstance(token, str) else None)
        flight = pending.get(key)  # type: ignore[arg-type]
        if flight is None or flight.call.progress_token != key:  # a later request of the same call
            same = [each for each in pending.values() if key is not None and each.call.progress_token in (key, token)]
            flight = same[0] if len({each.call.guest for each in same}) == 1 else None
        if flight is not None and not flight.done:
            flight.heard = monotonic()
            if flight.call.on_progress is not None:
                flight.add_note((flight.call.on_progress, (Progress.from_dict(params),)), size)

    def _on_log(self, message: LogMessage, size: int, origin: Flight | None) -> None:
        scope, era = self._scope, self._connection.era
        # A legacy server may log about one user's call after it has ended, in the middle of another's.
        flight = origin or (None if scope.has_guests and era and era.takes_requests else self._only_call())
        if handler := (flight.call.caller if flight else scope).settings.on_log:
            self._connection.note(flight, handler, message, size)
        elif server_logger.isEnabledFor(level := names.LOG_LEVELS.get(message.level, logging.INFO)):
            data = message.data if isinstance(message.data, str) else dump(message.data).decode()
            source = f"{message.logger}: " if message.logger else ""
            server_logger.log(level, "%s: %s", scope.name, scope.secrets.quote(source + data))

    def _on_cancelled(self, request_id: Any) -> None:
        self._wanted.discard((self._connection.era, request_id))
        flight = self._connection.pending.get(own_id(request_id) or 0)
        if flight is not None and flight.method is LISTEN:
            flight.fail(TransportError(f"{self._scope.name}: the server ended the subscription."), Mishap.BROKEN)

    def _on_other(self, method: str, params: Json, size: int, origin: Flight | None) -> None:
        connection = self._connection
        connection.owner.on_change(method, params)
        stream = origin or connection.pending.get(own_id(meta_of(params).get(names.SUBSCRIPTION_ID)) or 0)
        if stream is not None and stream.on_event is not None:
            stream.on_event(method, params)
        audience = [(stream.call.caller if stream else self._scope).settings]
        if method == names.RESOURCE_UPDATED and self._scope.has_guests and isinstance(uri := params.get("uri"), str):
            subscribed = connection.owner.subscribed
            audience += [each for held in covering(uri) for each in subscribed.get(held, {}).values()]
        for handler in {id(each.on_notification): each.on_notification for each in audience}.values():
            if handler is not None:
                connection.note(origin, handler, Notification(method, params), size)

    def _calls(self) -> list[Flight]:
        """The flights that a message on a shared stream might belong to."""
        return [each for each in self._connection.pending.values() if each.method.interactive and not each.done]

    def _only_call(self, params: Json | None = None) -> Flight | None:
        calls = self._calls()
        task = meta_of(params or {}).get(names.RELATED_TASK)
        if isinstance(task, dict):
            calls = [each for each in calls if params_of(each.message).get("taskId") == task.get("taskId")]
        elif self._connection.channel.has_request_streams:
            return None  # it would have come on the call's own stream
        elif monotonic() < self._connection.cancelled_at + CANCELLED_CALL_ECHO or len(self._callers()) > 1:
            return None
        return calls[0] if len(calls) == 1 else None

    def _callers(self) -> dict[UserKey | None, list[Caller]]:
        """By user, those whose calls the server may be working on. It need not heed a cancellation."""
        callers: dict[UserKey | None, list[Caller]] = {}
        for caller, guest, since in self._connection.abandoned.values():
            if monotonic() < since + self._scope.settings.max_time:
                callers.setdefault(guest, []).append(caller)
        for flight in self._calls():
            callers.setdefault(flight.call.guest, []).append(flight.call.caller)
        return callers

    def _addressee(self, kind: InputKind, params: Json, origin: Flight | None) -> Flight | Caller | None:
        """The call that a request is for, or at least whose handler it is for. None if that would be a guess."""
        own = self._scope.background_call().caller
        if kind == "roots" and self._scope.has_guests:
            return own  # the server keeps the answer, and uses it for everyone
        if flight := origin or self._only_call(params):
            return flight
        if self._scope.has_guests and names.RELATED_TASK in meta_of(params):
            return None
        users = list(self._callers().values())
        if len(users) > 1:
            return None
        return max(reversed(users[0]), key=lambda caller: kind in caller.offers) if users else own

    def _on_request(self, request_id: Any, method: str, params: Json, size: int, origin: Flight | None) -> None:
        connection, era = self._connection, self._connection.era
        if era is None or not era.takes_requests or len(str(request_id)) > MAX_ID_LENGTH:
            return
        if method == PING.name:
            connection.respond({"jsonrpc": "2.0", "id": request_id, "result": {}}, origin)
        elif method not in INPUTS:
            connection.respond(error_response(request_id, names.METHOD_NOT_FOUND, "Method not found"), origin)
        elif refusal := self._take_question(era, request_id, method, params, size, origin):
            connection.respond(error_response(request_id, *refusal), origin)

    def _take_question(
        self, era: Era, request_id: Any, method: str, params: Json, size: int, origin: Flight | None
    ) -> tuple[int, str] | None:
        """Queue a request for its handler, or give the code and text to refuse it with."""
        kind = INPUTS[method][0]
        addressee = self._addressee(kind, params, origin)
        if addressee is None:
            logger.warning(
                "%s: its request for %s was refused, since it could be for any of the users who share its process. "
                "Give each a process, with Stdio(..., per_user=True).",
                self._scope.name,
                kind,
            )
            return names.INTERNAL_ERROR, "The client cannot tell which of its users this request is for"
        flight, caller = (addressee, addressee.call.caller) if isinstance(addressee, Flight) else (None, addressee)
        if kind not in caller.offers:
            return names.METHOD_NOT_FOUND, "Method not found"
        if self._open_asks >= MAX_OPEN_ASKS:
            return names.INTERNAL_ERROR, "Too many requests at once"
        try:
            _, typed = inputs.read_request(self._scope, method, params, era.server.info, Call(caller))
        except ProtocolError as error:
            logger.warning("%s", error)
            return (
                names.INVALID_PARAMS,
                "The request is malformed, or needs a capability that the client did not declare",
            )
        self._queue(request_id, kind, typed, 1 + (size >> 20), flight, caller)
        return None

    def _queue(
        self, request_id: Any, kind: InputKind, params: InputParams, weight: int, flight: Flight | None, caller: Caller
    ) -> None:
        key = self._connection.era, request_id
        self._wanted.add(key)
        holds = ExitStack()
        holds.enter_context(self._counted(weight))
        for waiting in [flight] if flight else self._calls():
            holds.enter_context(waiting.held())
        ask = partial(self._answer, key, kind, params, holds, flight, caller)
        if flight is None or flight.done or flight.call.is_background:
            self._scope.spawn(ask(None), Context())
        else:
            flight.asks = [*(flight.asks or ()), ask]
            flight.wake()

    @contextmanager
    def _counted(self, weight: int) -> Iterator[None]:
        self._open_asks += weight
        yield
        self._open_asks -= weight

    def _is_wanted(self, key: tuple[Era | None, Any]) -> bool:
        """Nobody is asked for the sake of a dead server, and no later session gets the answer."""
        return key in self._wanted and key[0] is self._connection.era and self._connection.failure is None

    async def _answer(
        self,
        key: tuple[Era | None, Any],
        kind: InputKind,
        params: InputParams,
        holds: ExitStack,
        served: Flight | None,
        caller: Caller,
        call: Call | None,
    ) -> None:
        request_id = key[1]
        # A handler's own error text stays with the user: it may hold anything.
        response = error_response(request_id, names.INTERNAL_ERROR, f"The client could not provide {kind}")
        try:
            if self._is_wanted(key):
                result = await inputs.ask_handler(self._scope, kind, params, call or Call(caller))
                response = {"jsonrpc": "2.0", "id": request_id, "result": result}
        except Exception as error:
            if isinstance(error, ServerError) and error.code == names.USER_REJECTED:
                response = error_response(request_id, error.code, error.message)
            if call is not None:
                raise
            logger.error("%s: the handler for %s failed", self._scope.name, kind, exc_info=True)
        finally:
            holds.close()
            if self._is_wanted(key):
                self._connection.respond(response, served)
            self._wanted.discard(key)
