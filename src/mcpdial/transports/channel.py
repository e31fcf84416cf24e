"""The contract between the session and a transport, and the rules for which frame answers which request.

Everything here runs on the engine's loop. A channel never runs user code and never waits for a consumer:
it settles exchanges, and hands what the server starts to its peer.
"""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Coroutine, Iterable, Iterator, Mapping
from copy import copy
from enum import Enum, auto
from typing import Any, Protocol, TypeVar

from msgspec import Struct

from .._logs import logger
from .._runtime.cancellation import cancel_all
from .._secrets import Secrets
from .._wire import envelope, versions
from .._wire.codec import Frame, Json, NotJsonError, decode
from .._wire.methods import DISCOVER, Method
from ..errors import InvalidMessageError, McpError, ServerError, TransportError
from .auth import Identity

T = TypeVar("T")


class FailureKind(Enum):
    """The kinds of failure that the session can do something about."""

    BROKEN = auto()  # the stream was cut
    EXITED = auto()  # the process is gone
    EXPIRED = auto()  # the server has forgotten the session
    BUSY = auto()  # the server said when to come back
    NOT_STREAMABLE = auto()  # the URL may be one for the old HTTP+SSE


class Exchange(Struct, eq=False):
    """One message on its way to the server, and what became of it."""

    key: int
    """The id of a request. Other messages have one too, which is not sent."""
    method: Method
    message: Json
    frame: bytes
    version: str
    headers: Mapping[str, str] | None
    identity: Identity | None = None
    """None if it belongs to no call. It then goes with the identity that the server last accepted."""
    sent: bool = False
    """False as long as the server is known not to have it."""
    done: bool = False
    result: Any = None
    error_data: Any = None
    """The `data` of a JSON-RPC error as it came. In `error` its secrets are masked."""
    size: int = 0
    """Of the answer, in bytes."""
    error: McpError | None = None
    failure_kind: FailureKind | None = None
    credential: str | None = None
    waiter: asyncio.Future[None] | None = None

    def succeed(self, result: Any = None) -> None:
        if not self.done:
            self.done, self.result = True, result
            self.wake()

    def fail(self, error: McpError, failure_kind: FailureKind | None = None) -> None:
        if not self.done:
            self.done, self.error, self.failure_kind = True, error, failure_kind
            self.wake()

    def wake(self) -> None:
        if self.waiter is not None and not self.waiter.done():
            self.waiter.set_result(None)


class SharedPool:
    """Holds the HTTP connections that all of a client's channels share, for as long as one of them is open."""

    pool: Any = None


class Peer(Protocol):
    """The session's side of a channel."""

    name: str
    secrets: Secrets
    max_message_size: int
    is_traced: bool
    is_probing: bool
    identity: Identity
    shared_pool: SharedPool

    @property
    def pending(self) -> Mapping[int, Exchange]: ...

    @property
    def version(self) -> str: ...

    def receive(self, message: Json, size: int, origin: Exchange | None) -> None:
        """Take a valid request or notification, which came on the stream of `origin` or on a shared one."""

    def trace(self, message: Any, size: int, origin: Exchange | None) -> None:
        """See a received message, valid or not. Called only if `is_traced`."""

    def lost(self, error: TransportError, failure_kind: FailureKind) -> None:
        """The channel is of no more use. Called before the pending exchanges fail."""

    def notifications_resumed(self) -> None:
        """The stream of notifications is back after a gap."""

    def notifications_ended(self) -> None:
        """The stream of notifications has been refused."""

    def answered_late(self, key: int | None) -> None:
        """A response has come for a request that nobody waits for."""

    def session_expired(self) -> None: ...

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start a task that the client owns, and cancels when it closes."""


class Channel(ABC):
    is_process = False
    has_headers = False
    has_request_streams = False
    """Each request has a stream of its own, which `abandon` closes."""

    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self.pending = peer.pending
        self.is_lost = False
        self._has_logged_noise = False

    @abstractmethod
    async def open(self) -> None: ...

    @abstractmethod
    def send(self, exchange: Exchange) -> None:
        """Start an exchange, without waiting. A notification or a response succeeds once it is delivered."""

    @abstractmethod
    def abandon(self, exchange: Exchange) -> None:
        """Stop all work on an exchange that nobody waits for any more."""

    @abstractmethod
    async def close(self) -> None:
        """Release everything, within a few seconds."""

    async def start_session(self) -> None:  # noqa: B027
        """A legacy handshake has finished."""

    async def stream_refusal(self) -> McpError | None:
        """Why notifications that belong to no request cannot arrive, if they cannot. Waits briefly to find out."""
        return None

    def diagnostics(self) -> str:
        """What the server said outside the protocol, to end an error's text with."""
        return ""

    def route_shared(self, frame: Frame) -> None:
        """Deal with one frame of a stream that all requests share."""
        if b"{" not in frame:  # many times cheaper than finding out why it is not JSON
            self.note_noise(frame)
            return
        try:
            value = decode(frame)
        except NotJsonError as error:
            if exchange := self.awaiting(envelope.salvage_id(frame)):
                self._refuse(exchange, str(error), frame)
            else:
                self.note_noise(frame)
            return
        for message in self._responses(value, frame, None):
            if not ("jsonrpc" in message or "result" in message or "error" in message):
                self.note_noise(frame)  # a line of a structured log, which happens to have an id
            elif exchange := self.awaiting(message.get("id")) or self._refused_probe(message):
                self._settle(exchange, message, value, frame)
            else:
                self.peer.answered_late(envelope.own_id(message.get("id")))
                if self.peer.is_traced:
                    self.peer.trace(message, len(frame), None)

    def route_own(self, exchange: Exchange, frame: Frame, *, is_whole_body: bool = False) -> None:
        """Deal with the body, or one event, of the stream that belongs to a request."""
        try:
            value = decode(frame)
        except NotJsonError as error:
            if is_whole_body or envelope.salvage_id(frame) is not None:
                self._refuse(exchange, str(error), frame)
            return
        for message in self._responses(value, frame, exchange):
            if message is value or envelope.own_id(message.get("id")) == exchange.key:
                self._settle(exchange, message, value, frame)
        if is_whole_body and not exchange.done:
            if value is None:
                exchange.succeed()
            else:
                self._refuse(exchange, envelope.fault(value) or "it is not a response", frame)

    def _responses(self, value: Any, frame: Frame, origin: Exchange | None) -> Iterable[Json]:
        """The responses in a frame, in order with its other messages, which go to the peer."""
        return (value,) if envelope.is_response(value) else self._sift(value, frame, origin)

    def _sift(self, value: Any, frame: Frame, origin: Exchange | None) -> Iterator[Json]:
        messages, is_noise = value if type(value) is list else [value], False
        for message in messages:
            if envelope.is_response(message):
                yield message
                continue
            size = len(frame) // len(messages)
            if self.peer.is_traced and type(message) is dict:
                self.peer.trace(message, size, origin)
            if self._fault(message, value):
                is_noise = True
            else:
                self.peer.receive(message, size, origin)
        if is_noise:
            self.note_noise(frame)

    def awaiting(self, echoed_id: Any) -> Exchange | None:
        exchange = self.pending.get(envelope.own_id(echoed_id) or 0)
        return exchange if exchange and exchange.sent and not exchange.method.is_notification else None

    def _refused_probe(self, message: Json) -> Exchange | None:
        """Some servers refuse a method that they don't know without reading its id."""
        if self.peer.is_probing and message.get("id") is None and not envelope.fault(message):
            return next((each for each in self.pending.values() if each.method is DISCOVER), None)
        return None

    def _fault(self, message: Any, whole: Any) -> str | None:
        is_batch = type(whole) is list and self.peer.version == versions.WITH_BATCHES
        return envelope.fault(message if is_batch else whole)

    def _settle(self, exchange: Exchange, message: Json, whole: Any, frame: Frame) -> None:
        if self.peer.is_traced:
            self.peer.trace(message, len(frame), exchange)
        if reason := self._fault(message, whole):
            self._refuse(exchange, reason, frame)
        else:
            self.answer(exchange, message, len(frame))

    def answer(self, exchange: Exchange, response: Json, size: int) -> None:
        """Settle an exchange with a response whose envelope needs no more checking."""
        exchange.size = size
        if (error := response.get("error")) is not None:
            exchange.fail(self.server_error(exchange, error))
        elif envelope.own_id(echoed := response.get("id", exchange.key)) != exchange.key:
            self._refuse(exchange, f"its id is {echoed!r:.40}, and the request's was {exchange.key}")
        else:
            exchange.succeed(response.get("result"))

    def server_error(self, exchange: Exchange, error: Any, status: int | None = None) -> ServerError:
        exchange.error_data = error.get("data") if isinstance(error, dict) else None
        return server_error(self.peer, exchange.method.name, error, status)

    def _refuse(self, exchange: Exchange, reason: str, frame: Frame = b"") -> None:
        secrets = self.peer.secrets
        text = f"{self.peer.name}: the answer to {exchange.method.name} is not JSON-RPC 2.0: "
        text += f"{secrets.quote(reason)}. This is the server's fault."
        if frame:
            text += f" It sent: {secrets.quote(frame, 200)}"
        exchange.fail(InvalidMessageError(text))

    def note_noise(self, frame: Frame) -> None:
        if not self._has_logged_noise and frame.strip():
            self._has_logged_noise = True
            quoted = self.peer.secrets.quote(frame, 200)
            logger.warning("%s: skipping output that is not JSON-RPC 2.0, such as: %s", self.peer.name, quoted)

    def too_large(self) -> TransportError:
        return TransportError(
            f"{self.peer.name}: the server sent a message of more than {self.peer.max_message_size:,} bytes. "
            "If that is expected, raise max_message_size.",
            may_have_run=True,
        )

    def lose(self, error: TransportError, failure_kind: FailureKind) -> None:
        """Give the channel up, and fail everything that waits on it."""
        if not self.is_lost:
            self.is_lost = True
            self.peer.lost(error, failure_kind)
            self.fail_all(error, failure_kind)

    def fail_all(self, error: TransportError, failure_kind: FailureKind | None = None) -> None:
        for exchange in [each for each in self.pending.values() if not each.done]:
            self.abandon(exchange)  # now, or one that is said to be unsent could still go out
            own = copy(error)
            own.may_have_run = exchange.sent
            exchange.fail(own, failure_kind)


def server_error(peer: Peer, method: str, error: Any, status: int | None = None) -> ServerError:
    """Tolerant of the error's shape, since a user's transport or a task may have built it."""
    error = peer.secrets.mask_json(error if isinstance(error, dict) else {"message": error})
    code, message = error.get("code", 0), str(error.get("message", ""))
    context = f"{peer.name}: {method} failed: "
    return ServerError(code, message, error.get("data"), context=context, status=status)


class TaskChannel(Channel):
    """A channel that carries each exchange in a task of its own."""

    def __init__(self, peer: Peer) -> None:
        super().__init__(peer)
        self._carriers: dict[int, asyncio.Task[None]] = {}

    @abstractmethod
    async def carry(self, exchange: Exchange) -> None: ...

    def send(self, exchange: Exchange) -> None:
        self._carriers[exchange.key] = asyncio.Task(self._carry(exchange))

    async def _carry(self, exchange: Exchange) -> None:
        try:
            await self.carry(exchange)
        except McpError as error:
            exchange.fail(error)
        except (Exception, asyncio.CancelledError) as error:  # a user's transport may await what others cancel
            cause = self.peer.secrets.quote(f"{type(error).__name__}: {error}")
            text = f"{self.peer.name}: sending {exchange.method.name} failed: {cause}"
            failure = TransportError(text, may_have_run=exchange.sent)
            failure.__cause__ = error
            exchange.fail(failure)
        finally:
            self._carriers.pop(exchange.key, None)

    def abandon(self, exchange: Exchange) -> None:
        if carrier := self._carriers.get(exchange.key):
            carrier.cancel()
            # A task that is cancelled before its first step never reaches its `finally`.
            carrier.add_done_callback(lambda _: self._carriers.pop(exchange.key, None))

    async def close(self) -> None:
        await cancel_all(self._carriers.values())


def shrink_reads(transport: Any) -> None:
    """asyncio allocates 256 KiB for every read, which is past the size at which malloc turns to a slow mmap."""
    if hasattr(transport, "max_size"):
        transport.max_size = 120 << 10
