"""The channel around a user's own `Transport`."""

import asyncio
from collections.abc import Awaitable, Generator
from typing import Any

from .._logs import logger
from .._wire import envelope
from .._wire.codec import Json, decode, dump
from ..errors import McpError, ProtocolError, TransportError
from .channel import Exchange, Peer, TaskChannel
from .custom import Transport

CLOSE_TIMEOUT = 3


class _Turn:
    """Gives the loop one turn if awaited, and does not complain if it is not."""

    def __await__(self) -> Generator[Any, None, None]:
        return asyncio.sleep(0).__await__()


class AdapterChannel(TaskChannel):
    def __init__(self, transport: Transport, peer: Peer) -> None:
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

    async def carry(self, exchange: Exchange) -> None:
        exchange.sent = True
        response = await self._transport.send(decode(exchange.frame))
        if exchange.method.is_notification or response is None:
            exchange.succeed()
        elif isinstance(response, dict):
            response, size = _detach(response)
            if self.peer.is_traced:
                self.peer.trace(response, size, exchange)
            self.answer(exchange, {key: value for key, value in response.items() if value is not None}, size)
        else:
            kind = type(response).__name__
            raise ProtocolError(f"{self.peer.name}: send() must return a dict or None, not {kind}.")

    def answer(self, exchange: Exchange, response: Json, size: int) -> None:
        if size > self.peer.max_message_size:
            exchange.fail(self.too_large())
        else:
            super().answer(exchange, response, size)

    def _receive(self, message: Json) -> Awaitable[None]:
        if asyncio._get_running_loop() is self._loop:
            self._take(*_detach(message))
        elif not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._take, *_detach(message))
        return _Turn()

    def _take(self, message: Json, size: int) -> None:
        if self.peer.is_traced:
            self.peer.trace(message, size, None)
        if not envelope.is_response(message):
            if isinstance(message.get("method"), str):
                self.peer.receive(message, size, None)
        elif exchange := self.awaiting(message.get("id")):
            self.answer(exchange, message, size)
        else:
            self.peer.answered_late(envelope.own_id(message.get("id")))

    async def close(self) -> None:
        await super().close()
        try:
            async with asyncio.timeout(CLOSE_TIMEOUT):
                await self._transport.aclose()
        except Exception:
            logger.warning("%s: closing failed", self.peer.name, exc_info=True)


def _detach(message: Json) -> tuple[Json, int]:
    """A copy and its size, so that the transport and the caller never share an object."""
    frame = dump(message)
    return decode(frame), len(frame)
