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

from ..._logs import logger, server_logger
from ..._wire import names
from ..._wire.codec import Json, dump
from ..._wire.envelope import error_response, meta_of, own_id, params_of
from ..._wire.methods import CANCELLED, LISTEN, PING, PROGRESS
from ...errors import ProtocolError, ServerError, TransportError
from ...transports.channel import Exchange, FailureKind
from ...types import InputKind, InputParams, LogMessage, Notification, Progress
from ...types.inputs import INPUTS
from .. import inputs
from ..call import Call, Caller, UserKey
from ..features.cache import covering
from .request import ClientRequest

if TYPE_CHECKING:
    from .eras import Era
    from .outgoing import Connection


# Requests from the server that wait for a handler, where each MiB counts as one more. The rest are refused.
MAX_OPEN_QUESTIONS = 128
# A response repeats the id, and may have to wait for the server to take it.
MAX_ID_LENGTH = 1024
# For this long, what the server sends may still be for a call that was given up.
CANCELLED_CALL_ECHO = 5.0


class Incoming:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._context = connection.context
        self._open_questions = 0
        self._wanted: set[tuple[Era | None, Any]] = set()
        """Those that the server has not cancelled. Each session counts its ids afresh."""

    def receive(self, message: Json, size: int, origin: Exchange | None) -> None:
        method, params = message["method"], params_of(message)
        request = origin if isinstance(origin, ClientRequest) else None
        try:
            if "id" in message:
                self._on_request(message["id"], method, params, size, request)
            elif method == PROGRESS.name:
                self._on_progress(params, size)
            elif method == "notifications/message":
                self._on_log(LogMessage.from_dict(params), size, request)
            elif method == CANCELLED.name:
                self._on_cancelled(params.get("requestId"))
            else:
                self._on_other(method, params, size, request)
        except (ValueError, TypeError):
            logger.debug("%s: skipping a malformed %s", self._context.name, self._context.secrets.quote(method, 80))

    def _on_progress(self, params: Json, size: int) -> None:
        token, pending = params.get("progressToken"), self._connection.pending
        key = own_id(token) or (token if isinstance(token, str) else None)
        request = pending.get(key)  # type: ignore[arg-type]
        if request is None or request.call.progress_token != key:  # a later request of the same call
            same = [each for each in pending.values() if key is not None and each.call.progress_token in (key, token)]
            request = same[0] if len({each.call.user_key for each in same}) == 1 else None
        if request is not None and not request.done:
            request.waiting_since = monotonic()
            if request.call.on_progress is not None:
                request.queue_handler((request.call.on_progress, (Progress.from_dict(params),)), size)

    def _on_log(self, message: LogMessage, size: int, origin: ClientRequest | None) -> None:
        context, era = self._context, self._connection.era
        # A legacy server may log about one user's call after it has ended, in the middle of another's.
        request = origin or (None if context.is_shared and era and era.takes_requests else self._only_call())
        if handler := (request.call.caller if request else context).settings.on_log:
            self._connection.queue_handler(request, handler, message, size)
        elif server_logger.isEnabledFor(level := names.LOG_LEVELS.get(message.level, logging.INFO)):
            data = message.data if isinstance(message.data, str) else dump(message.data).decode()
            source = f"{message.logger}: " if message.logger else ""
            server_logger.log(level, "%s: %s", context.name, context.secrets.quote(source + data))

    def _on_cancelled(self, request_id: Any) -> None:
        self._wanted.discard((self._connection.era, request_id))
        request = self._connection.pending.get(own_id(request_id) or 0)
        if request is not None and request.method is LISTEN:
            request.fail(
                TransportError(f"{self._context.name}: the server ended the subscription."), FailureKind.BROKEN
            )

    def _on_other(self, method: str, params: Json, size: int, origin: ClientRequest | None) -> None:
        connection = self._connection
        connection.owner.on_change(method, params)
        stream = origin or connection.pending.get(own_id(meta_of(params).get(names.SUBSCRIPTION_ID)) or 0)
        if stream is not None and stream.on_event is not None:
            stream.on_event(method, params)
        audience = [(stream.call.caller if stream else self._context).settings]
        if method == names.RESOURCE_UPDATED and self._context.is_shared and isinstance(uri := params.get("uri"), str):
            subscribed = connection.owner.subscribed
            audience += [each for held in covering(uri) for each in subscribed.get(held, {}).values()]
        for handler in {id(each.on_notification): each.on_notification for each in audience}.values():
            if handler is not None:
                connection.queue_handler(origin, handler, Notification(method, params), size)

    def _calls(self) -> list[ClientRequest]:
        """The flights that a message on a shared stream might belong to."""
        return [each for each in self._connection.pending.values() if each.method.interactive and not each.done]

    def _only_call(self, params: Json | None = None) -> ClientRequest | None:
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
        for caller, user_key, since in self._connection.abandoned.values():
            if monotonic() < since + self._context.settings.max_time:
                callers.setdefault(user_key, []).append(caller)
        for request in self._calls():
            callers.setdefault(request.call.user_key, []).append(request.call.caller)
        return callers

    def _addressee(self, kind: InputKind, params: Json, origin: ClientRequest | None) -> ClientRequest | Caller | None:
        """The call that a request is for, or at least whose handler it is for. None if that would be a guess."""
        own = self._context.background_call().caller
        if kind == "roots" and self._context.is_shared:
            return own  # the server keeps the answer, and uses it for everyone
        if request := origin or self._only_call(params):
            return request
        if self._context.is_shared and names.RELATED_TASK in meta_of(params):
            return None
        users = list(self._callers().values())
        if len(users) > 1:
            return None
        return max(reversed(users[0]), key=lambda caller: kind in caller.offers) if users else own

    def _on_request(self, request_id: Any, method: str, params: Json, size: int, origin: ClientRequest | None) -> None:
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
        self, era: Era, request_id: Any, method: str, params: Json, size: int, origin: ClientRequest | None
    ) -> tuple[int, str] | None:
        """Queue a request for its handler, or give the code and text to refuse it with."""
        kind = INPUTS[method][0]
        addressee = self._addressee(kind, params, origin)
        if addressee is None:
            logger.warning(
                "%s: its request for %s was refused, since it could be for any of the users who share its process. "
                "Give each a process, with Stdio(..., per_user=True).",
                self._context.name,
                kind,
            )
            return names.INTERNAL_ERROR, "The client cannot tell which of its users this request is for"
        request, caller = (
            (addressee, addressee.call.caller) if isinstance(addressee, ClientRequest) else (None, addressee)
        )
        if kind not in caller.offers:
            return names.METHOD_NOT_FOUND, "Method not found"
        if self._open_questions >= MAX_OPEN_QUESTIONS:
            return names.INTERNAL_ERROR, "Too many requests at once"
        try:
            _, typed = inputs.read_request(self._context, method, params, era.server.info, Call(caller))
        except ProtocolError as error:
            logger.warning("%s", error)
            return (
                names.INVALID_PARAMS,
                "The request is malformed, or needs a capability that the client did not declare",
            )
        self._queue(request_id, kind, typed, 1 + (size >> 20), request, caller)
        return None

    def _queue(
        self,
        request_id: Any,
        kind: InputKind,
        params: InputParams,
        weight: int,
        request: ClientRequest | None,
        caller: Caller,
    ) -> None:
        key = self._connection.era, request_id
        self._wanted.add(key)
        holds = ExitStack()
        holds.enter_context(self._counted(weight))
        for waiting in [request] if request else self._calls():
            holds.enter_context(waiting.held())
        ask = partial(self._answer, key, kind, params, holds, request, caller)
        if request is None or request.done or request.call.is_background:
            self._context.spawn(ask(None), Context())
        else:
            request.questions = [*(request.questions or ()), ask]
            request.wake()

    @contextmanager
    def _counted(self, weight: int) -> Iterator[None]:
        self._open_questions += weight
        yield
        self._open_questions -= weight

    def _is_wanted(self, key: tuple[Era | None, Any]) -> bool:
        """Nobody is asked for the sake of a dead server, and no later session gets the answer."""
        return key in self._wanted and key[0] is self._connection.era and self._connection.failure is None

    async def _answer(
        self,
        key: tuple[Era | None, Any],
        kind: InputKind,
        params: InputParams,
        holds: ExitStack,
        served: ClientRequest | None,
        caller: Caller,
        call: Call | None,
    ) -> None:
        request_id = key[1]
        # A handler's own error text stays with the user: it may hold anything.
        response = error_response(request_id, names.INTERNAL_ERROR, f"The client could not provide {kind}")
        try:
            if self._is_wanted(key):
                result = await inputs.ask_handler(self._context, kind, params, call or Call(caller))
                response = {"jsonrpc": "2.0", "id": request_id, "result": result}
        except Exception as error:
            if isinstance(error, ServerError) and error.code == names.USER_REJECTED:
                response = error_response(request_id, error.code, error.message)
            if call is not None:
                raise
            logger.error("%s: the handler for %s failed", self._context.name, kind, exc_info=True)
        finally:
            holds.close()
            if self._is_wanted(key):
                self._connection.respond(response, served)
            self._wanted.discard(key)
