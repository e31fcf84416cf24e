"""One request, as middleware and a server's offerings see it."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol, TypeAlias

from msgspec import Struct

from .._wire import versions
from .._wire.codec import Json
from .errors import ToolFailure
from .timeouts import Timeout


class Output(Protocol):
    """Where the messages for one POST or one line go. Its methods are called on the loop, and never wait."""

    def send(self, frame: bytes, *, is_optional: bool = False) -> None:
        """A message that goes before the response. An optional one is dropped if the reader is far behind."""

    def finish(self, frame: bytes | None, error_code: int | None = None) -> None:
        """The response, or None if none is due."""

    def disconnect(self) -> None:
        """Close the connection, if the client can resume the stream on another."""


class Client(Struct, eq=False):
    """What a client has said of itself: in its handshake, or with each request."""

    version: str
    capabilities: Json
    info: Any = None
    log_level: str | None = None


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
    ask_client: Callable[[str, Json], Awaitable[Json]] | None = None
    """Sends a request to the client, in the era that has those."""
    user: str | None = None
    """Questions are tied to it, and one caller's threads and suspended calls are counted by it."""
    state: dict[str, Any] = {}
    is_over: bool = False
    """It has been answered or cancelled, so nothing more is sent for it."""
    task: asyncio.Task[None] | None = None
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
    def caller(self) -> Hashable:
        return self.address if self.user is None else ("user", self.user)


Handler: TypeAlias = Callable[[Request], Awaitable[Json]]
Middleware: TypeAlias = Callable[[Request, Handler], Awaitable[Json]]


def wrap(handler: Handler, middleware: Sequence[Middleware]) -> Handler:
    """The first in the list is the outermost."""
    return partial(_through_all, handler, middleware) if middleware else handler


async def _through_all(handler: Handler, middleware: Sequence[Middleware], request: Request) -> Json:
    assert request.new_timeout is not None
    limit = request.new_timeout()

    async def off_the_clock(request: Request) -> Json:
        """The handler has its own limits, and may be a subscription or wait for an answer."""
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
            return await chain(request)
    except TimeoutError:
        if limit.has_expired:
            raise ToolFailure("The server's middleware took too long, and was stopped.") from None
        raise


def _through(middleware: Middleware, handler: Handler, request: Request) -> Awaitable[Json]:
    return middleware(request, handler)
