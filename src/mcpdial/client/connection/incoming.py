"""What the server starts: notifications, and a legacy server's requests.

This runs in the reader, so it only sorts. Handlers run in a call's caller, or on the client's worker.
"""

import asyncio
import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import Context
from itertools import islice
from time import monotonic
from typing import Any, Protocol, cast

from ..._logs import logger, server_logger
from ..._rpc import Received
from ..._wire import methods, names
from ..._wire.codec import Json, dump
from ..._wire.envelope import error_response, meta_of, own_id, params_of, response
from ..._wire.uris import covering
from ...errors import ProtocolError, ServerError, TransportError
from ...transports.auth import Identity
from ...transports.channel import FailureKind
from ...types import InputKind, LogMessage, Notification, Progress
from .. import inputs
from ..call import Call, Caller, UserKey
from ..context import ClientContext, HandlerError
from ..options import ClientSettings
from .outgoing import EraRules, Sender
from .request import ClientRequest

# Requests from the server that wait for a handler, where each MiB counts as one more. The rest are refused.
MAX_OPEN_QUESTIONS = 128
# A response repeats the id, and may have to wait for the server to take it.
MAX_ID_LENGTH = 1024
# For this long, what the server sends may still be for a call that was given up.
CANCELLED_CALL_ECHO = 5.0
_NOT_FOUND = names.METHOD_NOT_FOUND, "Method not found"


class ConnectionOwner(Protocol):
    """What a connection reports to."""

    @property
    def subscribed(self) -> Mapping[str, Mapping[UserKey | None, ClientSettings]]: ...
    def on_change(self, method: str, params: Json) -> None: ...
    def on_gap(self) -> None: ...
    def on_stream_refused(self) -> None: ...
    def end_era(self, era: EraRules | None) -> None: ...
    def on_lost(self, connection: "Connection", error: TransportError, failure_kind: FailureKind) -> None: ...


class Connection(Sender):
    """The client's end of one channel. To the `Sender` it adds what the server starts."""

    def __init__(self, context: ClientContext, owner: ConnectionOwner, identity: Identity, *, old_sse: bool) -> None:
        super().__init__(context, identity, old_sse=old_sse)
        self._owner = owner
        self._has_logged_noise = False
        self._open_questions = 0
        self.roots_given = 0
        """How often a legacy server has been answered with roots, which it may keep."""
        self._wanted: dict[tuple[EraRules | None, Any], asyncio.Task[None] | None] = {}
        """The questions that the server has not cancelled, with any task of theirs. Each session counts ids afresh."""
        self._asked: dict[object, tuple[Caller, float]] = {}
        """Who has each open question, and since when."""

    def on_lost(self, error: TransportError, failure_kind: FailureKind) -> None:
        if self.context.is_shared and error.details:  # its last output may be about any of its users
            logger.warning("%s", error)
            error.details, error.stderr = (), ""
        self.failure, error.may_have_run = (error, failure_kind), False
        self._owner.on_lost(self, error, failure_kind)

    def on_stream_resumed(self) -> None:
        self._owner.on_gap()

    def on_stream_refused(self) -> None:
        self._owner.on_stream_refused()

    def on_session_expired(self) -> None:
        self._owner.end_era(self.era)

    def on_unreadable(self, received: Received, request: ClientRequest | None) -> None:
        if request is not None:
            self._refuse(request, str(received.fault), received.frame)
        elif received.origin is None:  # a request's own stream may be primed with an event that is no message
            self.on_invalid(received)

    def on_invalid(self, received: Received) -> None:
        if (noise := self.channel.keep_noise(received.frame)).strip() and not self._has_logged_noise:
            self._has_logged_noise = True
            quoted = self.secrets.quote(noise, 200)
            logger.warning("%s: skipping output that is not JSON-RPC 2.0, such as: %s", self.name, quoted)

    # Notifications.

    def on_notification(self, received: Received) -> None:
        method, params, size = received.message["method"], params_of(received.message), received.size
        try:
            if method == methods.PROGRESS.name:
                self._on_progress(params, size)
            elif method == methods.LOG.name:
                self._on_log(LogMessage.from_dict(params), size, received.origin)
            elif method == methods.CANCELLED.name:
                self._on_cancelled(params.get("requestId"))
            else:
                self._on_other(method, params, size, received.origin)
        except (ValueError, TypeError):
            logger.debug("%s: skipping a malformed %s", self.name, self.secrets.quote(method, 80))

    def _on_progress(self, params: Json, size: int) -> None:
        token, pending = params.get("progressToken"), self.pending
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
        context = self.context
        # A server may log about one user's call after it has ended, in the middle of another's.
        request = origin or (None if context.is_shared else self._only_call())
        if handler := (request.call.caller if request else context).settings.on_log:
            self.queue_handler(request, handler, message, size)
        elif server_logger.isEnabledFor(level := names.LOG_LEVELS.get(message.level, logging.INFO)):
            data = message.data if isinstance(message.data, str) else dump(message.data).decode()
            source = f"{message.logger}: " if message.logger else ""
            server_logger.log(level, "%s: %s", context.name, context.secrets.quote(source + data))

    def _on_cancelled(self, request_id: Any) -> None:
        if task := self._wanted.pop((self.era, request_id), None):
            self.context.loop.call_soon(task.cancel)  # by when it has begun, and so cleans up
        request = self.pending.get(own_id(request_id) or 0)
        if request is not None and request.method is methods.LISTEN:
            request.fail(TransportError(f"{self.context.name}: the server ended the subscription."), FailureKind.BROKEN)

    def _on_other(self, method: str, params: Json, size: int, origin: ClientRequest | None) -> None:
        self._owner.on_change(method, params)
        stream = origin or self.pending.get(own_id(meta_of(params).get(names.SUBSCRIPTION_ID)) or 0)
        if stream is not None and stream.on_event is not None:
            stream.on_event(method, params)
        audience = [(stream.call.caller if stream else self.context).settings]
        if (
            method == methods.RESOURCE_UPDATED.name
            and self.context.is_shared
            and isinstance(uri := params.get("uri"), str)
        ):
            subscribed = self._owner.subscribed
            audience += [each for held in covering(uri) for each in subscribed.get(held, {}).values()]
        for handler in {id(each.on_notification): each.on_notification for each in audience}.values():
            if handler is not None:
                self.queue_handler(origin, handler, Notification(method, params), size)

    # Whose a message on a shared stream is.

    def _calls(self) -> Iterator[ClientRequest]:
        """The requests that a message on a shared stream might belong to."""
        return (each for each in self.pending.values() if each.method.interactive and not each.done)

    def _only_call(self, params: Json | None = None) -> ClientRequest | None:
        task = meta_of(params or {}).get(names.RELATED_TASK)
        if isinstance(task, dict):
            calls = [each for each in self._calls() if params_of(each.message).get("taskId") == task.get("taskId")]
            return calls[0] if len(calls) == 1 else None
        if self.channel.has_request_streams:
            return None  # it would have come on the call's own stream
        calls = list(islice(self._calls(), 2))  # there may be thousands, each with log messages
        if len(calls) != 1 or monotonic() < self._cancelled_at + CANCELLED_CALL_ECHO or len(self._callers()) > 1:
            return None
        return calls[0]

    def _callers(self) -> dict[UserKey | None, list[Caller]]:
        """By user, those whose calls the server may be working on. It need not heed a cancellation."""
        callers: dict[UserKey | None, list[Caller]] = {}
        for caller, user_key, since in self._abandoned.values():
            if monotonic() < since + self.context.settings.max_time:
                callers.setdefault(user_key, []).append(caller)
        for request in self.pending.values():
            if not (request.done or request.call.is_background):
                callers.setdefault(request.call.user_key, []).append(request.call.caller)
        return callers

    def _addressee(
        self, kind: InputKind, params: Json, origin: ClientRequest | None
    ) -> tuple[ClientRequest | None, Caller | None]:
        """The call that a question is for, and whose handler. Each is None where it would be a guess."""
        own, is_shared = self.context.background_call().caller, self.context.is_shared
        if kind == "roots" and is_shared:
            return None, own  # the server keeps the answer, and uses it for everyone
        if request := origin or self._only_call(params):
            return request, request.call.caller
        users = list(self._callers().values())
        if len(users) > 1 or (is_shared and names.RELATED_TASK in meta_of(params)):
            return None, None
        if not users:
            return None, own
        # One who has owed an answer since before the latest call began is not who the server is working for.
        latest = max((each.call.started for each in self._calls()), default=0)
        stalled = {caller for caller, since in self._asked.values() if since < latest}
        likely = [each for each in users[0] if each not in stalled] or users[0]
        return None, max(reversed(likely), key=lambda caller: kind in caller.offers)

    # A legacy server's requests.

    def on_request(self, received: Received) -> None:
        request_id, method, era = received.message["id"], received.message["method"], self.era
        if era is None or not era.has_session or len(str(request_id)) > MAX_ID_LENGTH:
            return
        if method == methods.PING.name:
            self.respond(response(request_id, {}), received.origin)
        elif refusal := self._take_question(era, received) if method in methods.INPUTS else _NOT_FOUND:
            self.respond(error_response(request_id, *refusal), received.origin)

    def _take_question(self, era: EraRules, received: Received) -> tuple[int, str] | None:
        """Queue a request for its handler, or give the code and text to refuse it with."""
        request_id, method, params = received.message["id"], received.message["method"], params_of(received.message)
        kind = cast(InputKind, methods.INPUTS[method].capability)
        served, caller = self._addressee(kind, params, received.origin)
        if caller is None:
            text = (
                "%s: its request for %s was refused, since it could be for any of the users who share its process. %s"
            )
            logger.warning(text, self.name, kind, "Give each a process, with Stdio(..., per_user=True).")
            return names.INTERNAL_ERROR, "The client cannot tell which of its users this request is for"
        if kind not in caller.offers:
            return _NOT_FOUND
        if self._open_questions >= MAX_OPEN_QUESTIONS:
            return names.INTERNAL_ERROR, "Too many requests at once"
        try:
            _, typed = inputs.read_request(self.context, method, params, era.server.info, Call(caller))
        except ProtocolError as error:
            logger.warning("%s", error)
            return names.INVALID_PARAMS, "The request is malformed, or needs a capability that was not declared"
        self._wanted[key := (era, request_id)] = None
        holds = ExitStack()
        self._asked[holds] = caller, monotonic()
        holds.callback(self._asked.pop, holds)
        holds.enter_context(self._counted(1 + (received.size >> 20)))
        for waiting in [served] if served else self._calls():
            holds.enter_context(waiting.held())

        async def answer(call: Call | None) -> None:
            # A handler's own error text stays with the user: it may hold anything.
            reply: Json | None = error_response(
                request_id, names.INTERNAL_ERROR, f"The client could not provide {kind}"
            )
            if call and served and served.method is methods.TASK_RESULT:
                reply = None  # an error would fail the task, which must outlast a wait that is given up
            try:
                if self._is_wanted(key):
                    reply = response(
                        request_id, await inputs.ask_handler(self.context, kind, typed, call or Call(caller))
                    )
            except Exception as raised:
                error = raised.error if isinstance(raised, HandlerError) else raised
                if isinstance(error, ServerError) and error.code == names.USER_REJECTED:
                    reply = error_response(request_id, error.code, error.message)
                if isinstance(error, inputs.Refusal):
                    return
                if call is not None:
                    raise
                logger.error("%s: the handler for %s failed", self.name, kind, exc_info=error)
            finally:
                holds.close()
                if reply and self._is_wanted(key):
                    self.respond(reply, served)
                    self.roots_given += kind == "roots"
                self._wanted.pop(key, None)

        if served is None or served.done or served.call.is_background or served.call.answer_inputs:
            self._wanted[key] = self.context.spawn(answer(None), Context())
        else:
            served.questions = [*(served.questions or ()), answer]
            served.wake()
        return None

    @contextmanager
    def _counted(self, weight: int) -> Iterator[None]:
        self._open_questions += weight
        yield
        self._open_questions -= weight

    def _is_wanted(self, key: tuple[EraRules | None, Any]) -> bool:
        """Nobody is asked for the sake of a dead server, and no later session gets the answer."""
        return key in self._wanted and key[0] is self.era and self.failure is None
