"""What the HTTP transport asks of `Http(auth=...)`. The implementations are in `mcpdial.auth`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aiohttp import ClientResponse

    from .channel import Peer
    from .targets import Http


class Auth(ABC):
    """A description of credentials. Like a target, it is picklable and may serve many clients."""

    @abstractmethod
    def bind(self, target: Http, peer: Peer) -> Authorizer:
        """Called on the engine's loop, once for each connection."""


class Authorizer(ABC):
    @abstractmethod
    async def headers(self, method: str, url: str) -> Mapping[str, str]:
        """The headers for one request. Called concurrently, and for every request."""

    async def recover(self, response: ClientResponse, attempt: int) -> bool:
        """Act on a 401 or 403, and say whether to send the request again. `attempt` counts from 0."""
        return False

    async def aclose(self) -> None:  # noqa: B027
        pass
