"""What the HTTP transport asks of `Http(auth=...)`. The implementations are in `mcpdial.auth`."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Hashable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from msgspec import Struct

from .._secrets import Secrets

if TYPE_CHECKING:
    from aiohttp import ClientResponse
    from yarl import URL


T = TypeVar("T")
REFUSALS = (401, 403)


class AuthContext(Protocol):
    """What an authorizer may use of the session that it serves."""

    name: str
    secrets: Secrets

    def paused(self) -> AbstractContextManager[None]:
        """Stop the user's timeouts while a person is being asked."""

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start a task that is cancelled when the session ends."""

    async def call_user(self, function: Callable[..., Any], *args: Any) -> Any:
        """Run a function of the program's, plain or async, in the program's runtime."""

    def token_replaced(self, old: Hashable, new: Hashable) -> None:
        """The user whom `Auth.for_call` gave as `old` will be given as `new` from now on."""


class Auth(ABC):
    """A description of credentials. Like a target, it is picklable and may serve many clients."""

    @property
    def varies_by_call(self) -> bool:
        return False

    async def for_call(self, context: AuthContext, *, is_named: bool) -> tuple[Hashable, Auth]:
        """Which user the caller is, unless a name says so, and credentials that stay that caller's anywhere."""
        return None, self

    @abstractmethod
    def bind(self, target: Any, context: AuthContext, /) -> Authorizer:
        """Called on the engine's loop, for one user. `target` is the `Http` that this is the `auth` of."""


class Authorizer(ABC):
    """Supplies one user's credentials, and answers the server's challenges."""

    @abstractmethod
    async def headers(self, method: str, url: URL) -> Mapping[str, str]:
        """The headers for one request. Called concurrently, and for every request."""

    @abstractmethod
    async def credential(self) -> str | None:
        """The Authorization header that the next request would have."""

    def is_challenge(self, response: ClientResponse) -> bool:
        """Whether an answer is one to recover from. Sees every answer but a redirect."""
        return response.status in REFUSALS

    @abstractmethod
    async def recover(self, response: ClientResponse, tried: list[str], *, may_prompt: bool) -> bool:
        """Act on a challenge, and say whether to send the request again.

        `tried` is for the authorizer's own notes on this request. `may_prompt` is false if nobody waits for it.
        """

    def on_call_end(self) -> None:  # noqa: B027
        """The call that `Auth.for_call` made it for has ended, although a session or a subscription may go on."""

    async def aclose(self) -> None:  # noqa: B027
        pass


class Identity(Struct, frozen=True):
    """What shows a server whose a request is. It goes on all that is sent for the user, a handshake or DELETE too."""

    headers: Mapping[str, str] | None = None
    authorizer: Authorizer | None = None
    is_own: bool = False
    """The user's credentials are in place of the target's."""

    def __repr__(self) -> str:
        return "<Identity>"

    async def credential(self) -> str | None:
        return await self.authorizer.credential() if self.authorizer else None
