"""The test server in the client's own process, and over stdio."""

import asyncio
import threading
from contextlib import suppress
from typing import IO, Any

from .._wire.codec import Json, dump
from ..transports.custom import Receive, Transport
from .conversation import Conversation, read
from .offerings import Offerings

# Requests that came just before the end of the input get this long to be answered.
LAST_ANSWERS_WAIT = 0.5


class InProcess(Transport):
    """Hands a client's messages straight to a conversation."""

    def __init__(self, server: Offerings) -> None:
        self._server = server

    async def open(self, receive: Receive) -> None:
        self._receive = receive
        self._conversation = Conversation(self._server, self._emit)

    def _emit(self, message: Json) -> None:
        self._receive(message)

    async def send(self, message: Json) -> Any:
        return await self._conversation.handle(read(self._server, dump(message)), self._emit)

    async def aclose(self) -> None:
        self._conversation.close()


async def serve_lines(server: Offerings, source: IO[bytes], sink: IO[bytes]) -> None:
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    running: set[asyncio.Task[None]] = set()

    def emit(message: Any) -> None:
        with suppress(OSError):  # the client has gone, so the input is about to end
            sink.write(dump(message) + b"\n")
            sink.flush()

    conversation = Conversation(server, emit)

    async def serve(line: bytes) -> None:
        if (response := await conversation.handle(read(server, line), emit)) is not None:
            emit(response)

    def start(line: bytes) -> None:
        running.add(task := asyncio.Task(serve(line)))
        task.add_done_callback(running.discard)

    def read_lines() -> None:
        with suppress(RuntimeError):  # the loop has closed
            with suppress(OSError):
                for line in source:
                    if line.strip():
                        loop.call_soon_threadsafe(start, line)
            loop.call_soon_threadsafe(ended.set)

    threading.Thread(target=read_lines, daemon=True).start()
    try:
        await ended.wait()
        if running:
            await asyncio.wait(running, timeout=LAST_ANSWERS_WAIT)
    finally:
        conversation.close()
