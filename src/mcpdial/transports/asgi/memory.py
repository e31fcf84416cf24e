"""A connection in memory, between two asyncio protocols that may be on different loops."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any

# A writer is paused after this many bytes, until the other end has read them.
WINDOW = 256 << 10


class MemoryTransport(asyncio.Transport):
    """One end. Its state changes only on its own loop, and the other end posts to that."""

    other: "MemoryTransport"

    def __init__(self, loop: asyncio.AbstractEventLoop, extra: dict[str, Any]) -> None:
        super().__init__(extra)
        self._loop = loop
        self._context = Context()  # as over a socket, no context variable crosses
        self._protocol: Any = None
        self._inbox: deque[Callable[[], object]] = deque()
        self._written = 0
        self._is_reading, self._is_writing, self._is_closing = True, True, False

    def start(self, make_protocol: Callable[[], Any]) -> None:
        """On its own loop."""
        self._protocol = make_protocol()
        self._protocol.connection_made(self)

    def post(self, callback: Callable[..., object], *args: Any) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(callback, *args, context=self._context)

    def _arrive(self, step: Callable[[], object]) -> None:
        if not self._is_closing:
            self._inbox.append(step)
            self._read()

    def _read(self) -> None:
        while self._inbox and self._is_reading:
            self._inbox.popleft()()

    def _take(self, data: bytes) -> None:
        self._protocol.data_received(data)

    def _send(self, step: Callable[[], object]) -> None:
        self.other.post(self.other._arrive, step)

    def write(self, data: Any) -> None:
        if self._is_closing:
            return
        # In pieces, so that a reader can refuse a body before it has all of it.
        for start in range(0, len(data), WINDOW):
            self._send(partial(self.other._take, bytes(data[start : start + WINDOW])))
        self._written += len(data)
        if self._written > WINDOW and self._is_writing:
            self._is_writing = False
            self._protocol.pause_writing()
            self._send(partial(self.post, self._resume_writing))

    def writelines(self, list_of_data: Iterable[Any]) -> None:
        self.write(b"".join(list_of_data))

    def _resume_writing(self) -> None:
        if not self._is_closing:
            self._written, self._is_writing = 0, True
            self._protocol.resume_writing()

    def pause_reading(self) -> None:
        self._is_reading = False

    def resume_reading(self) -> None:
        if not self._is_reading:
            self._is_reading = True
            self.post(self._read)

    def is_closing(self) -> bool:
        return self._is_closing

    def close(self) -> None:
        """The other end still reads what was written."""
        if not self._is_closing:
            self._is_closing = True
            self._inbox.clear()
            self._send(self.other.close)
            if self._protocol is not None:
                self.post(self._protocol.connection_lost, None)

    abort = close
