"""One request, as middleware and a server's offerings see it."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from functools import partial
from time import monotonic
from typing import Any, Protocol, TypeAlias

from msgspec import Raw, Struct, field

from .._wire import names, versions
from .._wire.codec import Json, decode
from .errors import ScopeError, ToolFailure
from .timeouts import Timeout
from .users import User, has_scopes

_LEVELS = list(names.LOG_LEVELS)


class Output(Protocol):
    """Where the messages for one POST or one line go. Its methods are called on the loop, and never wait."""

    def send(self, frame: bytes, *, is_optional: bool = False) -> None:
        """A message that goes before the response. An optional one is dropped if the reader is far behind."""

    def finish(self, frame: bytes | None, error_code: int | None = None) -> None:
        """The response, or None if none is due."""

    def disconnect(self) -> None:
        """Close the connection, if the client can resume the stream on another."""


class NoOutput:
    """For what has no connection."""

    def send(self, frame: bytes, *, is_optional: bool = False) -> None:
        pass

    def finish(self, frame: bytes | None, error_code: int | None = None) -> None:
        pass

    def disconnect(self) -> None:
        pass


class Client(Struct, eq=False):
    """What a client has said of itself: in its handshake, or with each request."""

    version: str
    capabilities: Json
    info: Any = None
    log_level: str | None = None

    def takes_log(self, level: str) -> bool:
        """A legacy client that has set no level leaves the choice to the server."""
        if self.log_level is None:
            return not versions.is_stateless(self.version)
        return level not in _LEVELS or _LEVELS.index(level) >= _LEVELS.index(self.log_level)


class Request(Struct, eq=False):
    """Middleware may change `params`, set `user`, and leave things for the function in `state`."""

    id: Any
    method: str
    params: Json
    meta: Json
    client: Client
    headers: Mapping[str, str]
    """With names in lower case. Empty unless it came over HTTP."""
    address: Hashable
    """Where it came from."""
    output: Output
    user: User | None = None
    """From `auth`, or from middleware. What the request starts belongs to that user."""
    size: int = 0
    """Of its line or body."""
    ask_client: Callable[[str, Json], Awaitable[Json]] | None = None
    """Sends a request to the client, in the era that has those."""
    state: dict[str, Any] = {}
    scopes: Sequence[str] | None = None
    """Those that it needs, once it is known to have them."""
    is_personal: bool = False
    """Its result may depend on the user, so that no cache may share it."""
    has_middleware: bool = False
    may_be_task: bool = False
    announce: Callable[[Json], asyncio.Task[Any]] | None = None
    """Answers it with a task. It then goes on in the asyncio task that this gives, whose result is the task's."""
    is_announced: bool = False
    job: Any = None
    """Its task, if that runs here."""
    started_at: float = field(default_factory=monotonic)
    error: Exception | None = None
    """What it was answered with, for a transport that has its own way to say that."""
    is_over: bool = False
    """It has been answered or cancelled, so nothing more is sent for it."""
    task: asyncio.Task[Any] | None = None
    on_end: Any = None
    """Answers it if its task ends without doing so."""
    new_timeout: Callable[[], Timeout] | None = None
    """Of `call_time`, for middleware."""

    def __repr__(self) -> str:
        return f"<Request {self.method!r:.80}>"

    @property
    def protocol_version(self) -> str:
        return self.client.version

    @property
    def is_stateless(self) -> bool:
        return versions.is_stateless(self.client.version)

    @property
    def user_id(self) -> str | None:
        return None if self.user is None else self.user.id

    @property
    def caller(self) -> Hashable:
        return caller_of(self.user, self.address)

    def member_of(self, frame: bytes) -> Any:
        """Valid JSON on one line, as a member of its result. It stays encoded, unless something may look into it."""
        return decode(frame) if self.has_middleware or self.may_be_task else Raw(frame)

    def authorize(self, scopes: Sequence[str]) -> None:
        """Raises unless its user has them all. Until this is called, no HTTP response to a call is begun."""
        if scopes and not has_scopes(self.user, scopes):
            raise ScopeError(scopes)
        self.scopes = scopes


def caller_of(user: User | None, address: Hashable) -> Hashable:
    """What the limits for one caller count by."""
    return address if user is None else ("user", user.id)


Handler: TypeAlias = Callable[[Request], Awaitable[Json]]
"""The `call_next` of middleware: it answers a request with a result in its wire form."""
Middleware: TypeAlias = Callable[[Request, Handler], Awaitable[Json]]
"""`async def function(request, call_next)`, which runs around each request."""


def wrap(handler: Handler, middleware: Sequence[Middleware]) -> Handler:
    """The first in the list is the outermost."""
    return partial(_through_all, handler, middleware) if middleware else handler


async def _through_all(handler: Handler, middleware: Sequence[Middleware], request: Request) -> Json:
    assert request.new_timeout is not None
    limit, request.has_middleware = request.new_timeout(), True

    async def off_the_clock(request: Request) -> Json:
        """The handler has its own limits, and may be a subscription or wait for an answer."""
        if not isinstance(request.user, User | None):
            raise TypeError("Middleware must set request.user to a User, or to None")
        limit.pause(+1)
        try:
            return await handler(request)
        finally:
            limit.pause(-1)

    chain: Handler = off_the_clock
    for each in reversed(middleware):
        chain = partial(_through, each, chain)
    try:
        with limit:
            result = await chain(request)
        request.is_personal |= request.user is not None
        return result
    except TimeoutError:
        if limit.has_expired:
            raise ToolFailure("The server's middleware took too long, and was stopped.") from None
        raise


def _through(middleware: Middleware, handler: Handler, request: Request) -> Awaitable[Json]:
    return middleware(request, handler)
