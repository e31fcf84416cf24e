"""The user's own transport."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

Receive: TypeAlias = Callable[[dict[str, Any] | Exception], Awaitable[None]]


class Transport(ABC):
    """Carries messages to a server by means of the user's choosing.

    Its methods run on the client's asyncio loop, whichever runtime the client is used from, and `send` is
    called concurrently. What it hands over is not checked for JSON-RPC 2.0.
    """

    is_duplex = False
    """If true, responses come through `receive`, as on a WebSocket, and `send` returns None."""

    @abstractmethod
    async def send(self, message: dict[str, Any]) -> dict[str, Any] | None:
        """Deliver one message. For a request return the response, or None if the answer was empty."""

    async def open(self, receive: Receive) -> None:  # noqa: B027
        """Connect. Call `receive`, from any thread, with each message that the server starts.

        Give it an exception to say that the connection is lost. The next call then closes it and opens it again.
        Awaiting what it returns is optional, and lets the client catch up.
        """

    async def aclose(self) -> None:  # noqa: B027
        """Disconnect."""


class TransportFactory(ABC):
    """A target that makes a new transport for each client, as `mcpdial.testing.Server` does."""

    @abstractmethod
    def transport(self) -> Transport: ...
