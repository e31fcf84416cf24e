"""A server in its client's own process."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any

from .._wire.codec import Json, decode, dump
from ..transports.custom import Receive, Transport
from .engine import ServerEngine
from .peer import Delivery, ServerPeer, read


class _Reply:
    """The output for one message."""

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self.response: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

    def send(self, frame: bytes, *, is_optional: bool = False) -> None:
        self._receive(decode(frame))

    def finish(self, frame: bytes | None, error_code: int | None = None) -> None:
        if not self.response.done():
            self.response.set_result(frame)

    def disconnect(self) -> None:
        pass


class InProcess(Transport):
    """Runs the server on the client's loop. `running` is its host's method of that name."""

    def __init__(self, running: Callable[..., AbstractAsyncContextManager[ServerEngine]]) -> None:
        self._running = running
        self._stack = AsyncExitStack()

    async def open(self, receive: Receive) -> None:
        self._receive = receive
        self._engine = engine = await self._stack.enter_async_context(self._running(is_client=True))
        self._peer = ServerPeer(engine)
        self._stack.callback(self._peer.session.stop_listening, self._peer.session.listen(_Reply(receive).send))
        self._stack.callback(self._peer.cancel_all)

    async def send(self, message: Json) -> Any:
        reply, sent = _Reply(self._receive), dump(message)
        self._peer.take(read(self._engine, sent), Delivery(reply, len(sent), self))
        return (frame := await reply.response) and decode(frame)

    async def aclose(self) -> None:
        await self._stack.aclose()
