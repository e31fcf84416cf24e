"""One end of a JSON-RPC 2.0 connection: ids, pending requests and dispatch. It knows no era and no role."""

import asyncio
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from msgspec import Struct

from .._wire import envelope
from .._wire.codec import Frame, Json, NotJsonError, decode
from .._wire.methods import Method
from ..errors import McpError


class PendingRequest(Struct, eq=False):
    """One message on its way to the other end, and what became of it."""

    key: int
    """The id of a request. Other messages have one too, which is not sent."""
    method: Method
    message: Json
    sent: bool = False
    """False as long as the other end is known not to have it."""
    done: bool = False
    may_lose_id: bool = False
    """The other end may refuse it unread, so that an error with a null id is its answer."""
    response: Json | None = None
    """As it came, if it was kept."""
    size: int = 0
    """Of the answer, in bytes."""
    result: Any = None
    error: McpError | None = None
    waiter: asyncio.Future[None] | None = None

    def succeed(self, result: Any = None) -> None:
        if not self.done:
            self.done, self.result = True, result
            self.wake()

    def wake(self) -> None:
        if self.waiter is not None and not self.waiter.done():
            self.waiter.set_result(None)


class Received(Struct):
    """One message, valid or not."""

    message: Any
    frame: Frame
    size: int
    fault: str | None
    """Why it is not JSON-RPC 2.0."""
    origin: Any = None
    """What its stream belongs to, unless that is a shared one. A response on a request's own stream answers that."""
    is_batched: bool = False


R = TypeVar("R", bound=PendingRequest)


class Peer(ABC, Generic[R]):
    """Sorts what arrives. A subclass says what becomes of each kind, in methods that must not wait."""

    accepts_batches = False
    is_traced = False

    def __init__(self, ids: Iterator[int] | None = None) -> None:
        self.ids = ids or itertools.count(1)
        self.pending: dict[int, R] = {}

    def awaiting(self, echoed_id: Any) -> R | None:
        request = self.pending.get(envelope.own_id(echoed_id) or 0)
        return request if request and request.sent and not request.method.is_notification else None

    def receive(self, frame: Frame, origin: Any = None) -> Any:
        """Take a line, an event or a body. Returns its value, or the error that says why it has none."""
        try:
            value = decode(frame)
        except NotJsonError as error:
            answered = envelope.salvage_id(frame)
            request = origin if origin and answered is not None else self.awaiting(answered)
            self.on_unreadable(Received(None, frame, len(frame), str(error), origin), request)
            return error
        self.dispatch(value, frame, origin)
        return value

    def dispatch(self, value: Any, frame: Frame, origin: Any = None) -> None:
        if type(value) is not list or not value:
            self.deliver(Received(value, frame, len(frame), envelope.fault(value), origin))
            return
        for message in value:
            fault = envelope.fault(message if self.accepts_batches else value)
            self.deliver(Received(message, frame, len(frame) // len(value), fault, origin, True))

    def deliver(self, received: Received) -> None:
        message = received.message
        is_response = envelope.is_response(message)
        # Unlike a line of a structured log, which may happen to have an id.
        is_meant = is_response and ("result" in message or "error" in message or "jsonrpc" in message)
        if isinstance(origin := received.origin, PendingRequest):
            is_own = is_response and (not received.is_batched or envelope.own_id(message.get("id")) == origin.key)
            request: Any = origin if is_own else None
        elif is_meant and (echoed := message.get("id")) is not None:
            request = self.awaiting(echoed)
        else:
            request = self._refused_unread() if is_meant and "error" in message else None
        if self.is_traced:
            self.trace(received, request or received.origin)
        if request is not None:
            self.on_response(received, request)
        elif is_meant:
            self.on_stray(received)
        elif received.fault:
            self.on_invalid(received)
        elif "id" in message:
            self.on_request(received)
        else:
            self.on_notification(received)

    def _refused_unread(self) -> R | None:
        return next((each for each in self.pending.values() if each.may_lose_id and not each.done), None)

    @abstractmethod
    def on_request(self, received: Received) -> None: ...

    @abstractmethod
    def on_notification(self, received: Received) -> None: ...

    @abstractmethod
    def on_response(self, received: Received, request: R) -> None:
        """It may have a fault."""

    @abstractmethod
    def on_stray(self, received: Received) -> None:
        """A response that no request waits for. It may have a fault."""

    @abstractmethod
    def on_invalid(self, received: Received) -> None: ...

    def on_unreadable(self, received: Received, request: R | None) -> None:
        """A frame that is not JSON, and the request that it seems to answer."""
        self.on_invalid(received)

    def trace(self, received: Received, request: R | None) -> None:
        """Sees each message first, if `is_traced`."""
