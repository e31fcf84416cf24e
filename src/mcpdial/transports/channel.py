"""The contract between a JSON-RPC peer and the transport that carries its messages.

Everything here runs on the engine's loop. A channel never runs user code and never waits for a consumer: it hands
frames to its peer, and fails the exchanges that it cannot carry.
"""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Mapping
from copy import copy
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

from .._logs import wire_logger
from .._rpc import Peer, PendingRequest, Received
from .._runtime.cancellation import cancel_all
from .._secrets import Secrets
from .._wire.codec import Frame, Json, dump
from ..errors import McpError, Option, ServerError, TransportError
from .auth import Identity


class FailureKind(Enum):
    """The kinds of failure that a client can do something about."""

    BROKEN = auto()  # the stream was cut
    EXITED = auto()  # the process is gone
    EXPIRED = auto()  # the server has forgotten the session
    BUSY = auto()  # the server said when to come back
    NOT_STREAMABLE = auto()  # the URL may be one for the old HTTP+SSE


class Exchange(PendingRequest, eq=False, kw_only=True):
    """A pending request, with what a transport needs to send it."""

    frame: bytes
    version: str
    headers: Mapping[str, str] | None = None
    identity: Identity | None = None
    """None if it belongs to no call. It then goes with the identity that the server last accepted."""
    header_overrides: Mapping[str, str | None] | None = None
    """Applied last, even to the protocol's own headers. None removes one."""
    may_prompt: bool = True
    """False if nobody waits for it, so that its refusal must not open a browser."""
    credential: str | None = None
    failure_kind: FailureKind | None = None

    def fail(self, error: McpError, failure_kind: FailureKind | None = None) -> None:
        if not self.done:
            self.done, self.error, self.failure_kind = True, error, failure_kind
            self.wake()


class HttpHead(NamedTuple):
    """The start of an HTTP answer."""

    status: int
    media_type: str
    session: str | None


class SharedPool:
    """Holds the HTTP connections that all of a client's channels share, for as long as one of them is open."""

    pool: Any = None
    hold: Any = None
    """Keeps an ASGI application running, also between one connection and the next."""

    async def aclose(self) -> None:
        """The client is closing, and its channels have."""
        if self.hold is not None:
            await self.hold.aclose()


E = TypeVar("E", bound=Exchange)


class ChannelPeer(Peer[E]):
    """A peer at the client's end of a channel: what the channel may ask of it, and what it reports."""

    name: str
    version: str
    secrets: Secrets
    max_message_size: int
    identity: Identity
    shared_pool: SharedPool
    spawn: Callable[[Coroutine[Any, Any, Any]], asyncio.Task[Any]]
    """Starts a task that is cancelled when the peer's owner closes."""
    is_probing = False
    observers: tuple[Callable[[Received], None], ...] = ()
    """They see each message first, as it came."""

    def deliver(self, received: Received) -> None:
        for observer in self.observers:
            observer(received)
        Peer.deliver(self, received)

    @abstractmethod
    def on_body_end(self, exchange: E, value: Any, frame: Frame) -> None:
        """A whole body has left its exchange unanswered. `value` is what `receive` made of it."""

    @abstractmethod
    def on_lost(self, error: TransportError, failure_kind: FailureKind) -> None:
        """The channel is of no more use. Called before the pending exchanges fail."""

    @abstractmethod
    def on_session_expired(self) -> None: ...

    def on_http_head(self, head: HttpHead, verb: str, exchange: E | None) -> None:
        """Called only if `is_traced`."""

    def on_stream_resumed(self) -> None:
        """The stream of notifications is back after a gap."""

    def on_stream_refused(self) -> None:
        """The server will not open that stream."""

    def log_message(self, direction: str, message: Json) -> None:
        """The record also has the whole message, for a handler that shows it in its own way."""
        if wire_logger.isEnabledFor(logging.DEBUG):
            masked = self.secrets.mask_json(message)
            text = self.secrets.quote(dump(masked), 100_000)
            wire_logger.debug("%s: %s %s", self.name, direction, text, extra={"direction": direction, "wire": masked})

    def server_error(self, method: str, error: Any, status: int | None = None) -> ServerError:
        """Tolerant of the error's shape, since a user's transport or a task may have built it."""
        error = self.secrets.mask_json(error if isinstance(error, dict) else {"message": error})
        code, message = error.get("code", 0), str(error.get("message", ""))
        return ServerError(code, message, error.get("data"), context=f"{self.name}: {method} failed: ", status=status)


class Channel(ABC):
    """One connection to a server."""

    is_process = False
    has_headers = False
    has_request_streams = False
    """Each request has a stream of its own, which `abandon` closes."""

    def __init__(self, peer: ChannelPeer[Any]) -> None:
        self.peer = peer
        self.is_lost = False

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

    @property
    def is_listening(self) -> bool:
        """Whether a notification that belongs to no request would arrive now."""
        return not self.has_request_streams

    def diagnostics(self) -> str:
        """What the server said outside the protocol, as details for an error."""
        return ""

    def last_stderr(self) -> str | None:
        """None unless the server is a process."""
        return None

    def as_crash(self, error: McpError) -> TransportError | None:
        """What a failure to open amounts to if the server is a process, which then has to be started again."""
        if not self.is_process:
            return None
        if not isinstance(error, TransportError):
            error.with_details(self.diagnostics())
        return error if isinstance(error, TransportError) else TransportError(str(error))

    def on_answered(self, exchange: Exchange) -> None:  # noqa: B027
        """Its caller has the answer."""

    def keep_noise(self, frame: Frame) -> Frame:
        """Keep output that is no message, for the diagnostics. Returns the part of it that is noise."""
        return frame

    def too_large(self) -> TransportError:
        return TransportError(
            f"{self.peer.name}: the server sent a message of more than {self.peer.max_message_size:,} bytes.",
            may_have_run=True,
        ).with_hint("If that is expected, raise ", Option("max_message_size"), ".")

    def lose(self, error: TransportError, failure_kind: FailureKind) -> None:
        """Give the channel up, and fail everything that waits on it."""
        if not self.is_lost:
            self.is_lost = True
            self.peer.on_lost(error, failure_kind)
            self.fail_all(error, failure_kind)

    def fail_all(self, error: TransportError, failure_kind: FailureKind | None = None) -> None:
        for exchange in [each for each in self.peer.pending.values() if not each.done]:
            self.abandon(exchange)  # now, or one that is said to be unsent could still go out
            own = copy(error)
            own.may_have_run = exchange.sent
            exchange.fail(own, failure_kind)


class TaskChannel(Channel):
    """A channel that carries each exchange in a task of its own."""

    def __init__(self, peer: ChannelPeer[Any]) -> None:
        super().__init__(peer)
        self._tasks: dict[int, asyncio.Task[None]] = {}

    @abstractmethod
    async def transmit(self, exchange: Exchange) -> None: ...

    def send(self, exchange: Exchange) -> None:
        self._tasks[exchange.key] = asyncio.Task(self._transmit(exchange))

    async def _transmit(self, exchange: Exchange) -> None:
        try:
            await self.transmit(exchange)
        except McpError as error:
            exchange.fail(error)
        except (Exception, asyncio.CancelledError) as error:  # a user's transport may await what others cancel
            cause = self.peer.secrets.quote(f"{type(error).__name__}: {error}")
            text = f"{self.peer.name}: sending {exchange.method.name} failed: {cause}"
            failure = TransportError(text, may_have_run=exchange.sent)
            failure.__cause__ = error
            exchange.fail(failure)
        finally:
            self._tasks.pop(exchange.key, None)

    def abandon(self, exchange: Exchange) -> None:
        if task := self._tasks.get(exchange.key):
            task.cancel()
            # A task that is cancelled before its first step never reaches its `finally`.
            task.add_done_callback(lambda _: self._tasks.pop(exchange.key, None))

    async def close(self) -> None:
        await cancel_all(self._tasks.values())


def shrink_reads(transport: Any) -> None:
    """asyncio allocates 256 KiB for every read. Where malloc uses mmap for that, a small call takes 1.2x as long."""
    if hasattr(transport, "max_size"):
        transport.max_size = 120 << 10
