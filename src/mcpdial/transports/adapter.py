"""The channel around a user's own `Transport`."""

import asyncio
from collections.abc import Awaitable, Generator
from functools import partial
from typing import Any

from .._logs import logger
from .._rpc import Received
from .._wire import envelope
from .._wire.codec import Json, decode, dump
from ..errors import McpError, ProtocolError, TransportError
from .channel import ChannelPeer, Exchange, FailureKind, TaskChannel
from .custom import Transport

CLOSE_TIMEOUT = 3


class _Turn:
    """Gives the loop one turn if awaited, and does not complain if it is not."""

    def __await__(self) -> Generator[Any, None, None]:
        return asyncio.sleep(0).__await__()


class AdapterChannel(TaskChannel):
    """Runs each `send` in a task, and takes what it gets unchecked."""

    def __init__(self, transport: Transport, peer: ChannelPeer[Any]) -> None:
        super().__init__(peer)
        self._transport = transport
        self._loop = asyncio.get_running_loop()

    async def open(self) -> None:
        try:
            await self._transport.open(self._receive)
        except McpError:
            raise
        except Exception as error:
            raise TransportError(f"{self.peer.name}: opening failed: {error!r}") from error

    async def transmit(self, exchange: Exchange) -> None:
        exchange.sent = True
        response = await self._transport.send(decode(exchange.frame))
        if exchange.method.is_notification or (response is None and not self._transport.is_duplex):
            exchange.succeed()
        elif isinstance(response, dict):
            self._take(dump(response if envelope.is_response(response) else {"result": None}), exchange)
        elif response is not None:
            kind = type(response).__name__
            raise ProtocolError(f"{self.peer.name}: send() must return a dict or None, not {kind}.")

    def _receive(self, message: Json | Exception) -> Awaitable[None]:
        # As bytes, so that the transport and the caller never share an object.
        work = (
            partial(self._on_disconnect, message)
            if isinstance(message, Exception)
            else partial(self._take, dump(message))
        )
        if asyncio._get_running_loop() is self._loop:
            work()
        elif not self._loop.is_closed():
            self._loop.call_soon_threadsafe(work)
        return _Turn()

    def _take(self, frame: bytes, origin: Exchange | None = None) -> None:
        message = decode(frame)
        if (is_response := envelope.is_response(message)) and message.get("id") is None:
            message.pop("id", None)
        if is_response and "error" not in message:  # or the peer would take a bare id for a request
            message.setdefault("result", None)
        if is_response and len(frame) > self.peer.max_message_size:
            if exchange := origin or self.peer.awaiting(message.get("id")):
                exchange.fail(self.too_large())
        elif is_response or isinstance(message.get("method"), str):
            self.peer.deliver(Received(message, b"", len(frame), None, origin))

    def _on_disconnect(self, cause: Exception) -> None:
        said = self.peer.secrets.quote(f"{type(cause).__name__}: {cause}")
        self.lose(TransportError(f"{self.peer.name}: the connection broke: {said}"), FailureKind.BROKEN)

    async def close(self) -> None:
        self.is_lost = True
        await super().close()
        try:
            async with asyncio.timeout(CLOSE_TIMEOUT):
                await self._transport.aclose()
        except Exception:
            logger.warning("%s: closing failed", self.peer.name, exc_info=True)
