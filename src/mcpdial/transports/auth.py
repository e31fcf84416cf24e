"""What the HTTP transport asks of `Http(auth=...)`. The implementations are in `mcpdial.auth`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aiohttp import ClientResponse
    from yarl import URL

    from .channel import Peer
    from .targets import Http

REFUSALS = (401, 403)


class Auth(ABC):
    """A description of credentials. Like a target, it is picklable and may serve many clients."""

    @abstractmethod
    def bind(self, target: Http, peer: Peer) -> Authorizer:
        """Called on the engine's loop, once for each connection."""


class Authorizer(ABC):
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

    async def aclose(self) -> None:  # noqa: B027
        pass
