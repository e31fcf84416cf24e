"""Writes the answer to a POST, as JSON or as a stream, and counts the streams that stay open."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from ..._wire import methods
from ..engine import ServerEngine
from ..errors import BusyError, ScopeError
from ..peer import Delivery
from ..quota import Quota
from ..request import Request
from .asgi import RETRY_AFTER, Headers, HttpError, respond
from .bearer import BearerAuth
from .exchange import HUNG_UP, Exchange, status_of
from .streams import Stream, watch

# Writes a stream until the task ends, which it does when the caller hangs up.
Write: TypeAlias = Callable[[asyncio.Task[None]], Awaitable[None]]
# Watching for a hang-up takes a task, which a call that ends this soon does without.
UNWATCHED_TIME = 0.02


class Answers:
    """For both eras."""

    def __init__(self, engine: ServerEngine, auth: BearerAuth | None) -> None:
        self._engine, self._auth = engine, auth
        self._streams = Quota(math.inf, engine.limits.streams_per_caller)

    @contextmanager
    def counted_stream(self, caller: Hashable, request_id: Any = None) -> Iterator[None]:
        try:
            self._engine.check_room_for_stream()
            if not self._streams.has_room(caller):
                raise BusyError("Too many streams are open for this caller.")
        except BusyError as error:
            raise HttpError(429, error.message, error.code, request_id, RETRY_AFTER) from None
        self._streams.add(caller, 1)
        try:
            yield
        finally:
            self._streams.add(caller, -1)

    async def has_streamed(self, exchange: Exchange, delivery: Delivery, stream: Stream, write: Write | None) -> bool:
        """Waits for the answer. Unless that has to be streamed, it is left for `respond`."""
        if not stream.is_finished:
            await asyncio.sleep(0)  # many functions wait for nothing, and then need no timer
        if not (stream.is_finished or stream.is_streamed):
            await stream.wait_for_news(UNWATCHED_TIME)
        if stream.is_finished and not stream.is_streamed:
            return False
        hang_up, request = watch(exchange.receive), None if delivery.is_batch else delivery.request
        try:
            # A call that is quiet for long becomes a stream, since proxies cut a silent connection.
            while not (stream.is_streamed or stream.is_finished or await stream.wait(hang_up)):
                stream.is_streamed |= not (stream.is_finished or self._awaits_headers(request))
            if not stream.is_streamed:
                return False
            await (write(hang_up) if write else stream.write_to(exchange.send, hang_up, primes=False))
            return True
        finally:
            hang_up.cancel()

    def respond(
        self, exchange: Exchange, delivery: Delivery, stream: Stream, extra: Headers = (), *, is_legacy: bool
    ) -> Awaitable[None]:
        send, request, status = exchange.send, None if delivery.is_batch else delivery.request, 200
        if not stream.is_finished:
            return respond(send, HUNG_UP)
        if stream.response is None and is_legacy and request:  # it was cancelled, and 202 is no answer to a request
            return respond(send, 200, headers=[(b"content-type", b"text/event-stream")])
        if stream.response is None:
            return respond(send, 202)
        if stream.error_code is not None:
            status, extra = self._error_status(exchange, request, stream.error_code, is_legacy=is_legacy)
        return respond(send, status, stream.response, extra)

    def _awaits_headers(self, request: Request | None) -> bool:
        """A session's id, or a challenge, may still have to go into them."""
        if request is None or request.method == methods.INITIALIZE.name:
            return request is not None
        return self._auth is not None and request.scopes is None

    def _error_status(
        self, exchange: Exchange, request: Request | None, code: int, *, is_legacy: bool
    ) -> tuple[int, Headers]:
        error = request and request.error
        if request is not None and isinstance(error, ScopeError) and self._auth is not None:
            return 403, self._auth.scope_challenge(request.user, error.scopes)
        return status_of(code, error or None, is_legacy=is_legacy)
