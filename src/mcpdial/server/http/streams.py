"""The answer to one POST or GET: a JSON body, unless something has to be streamed."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct

from ..limits import Limits
from .asgi import Receive, Send, until_disconnect

_EVENT_STREAM = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
# Of the events that were written, in case they did not arrive. The last one is always kept.
MAX_REPLAYED = 256 << 10
RETRY_MILLISECONDS = 1000


class Stream(Struct, eq=False):
    """Holds the messages of a request until a connection takes them. With an `id`, another connection can resume it."""

    _limits: Limits
    _count: int = 0
    id: str | None = None
    response: bytes | None = None
    error_code: int | None = None
    is_finished: bool = False
    is_streamed: bool = False
    has_overflowed: bool = False
    wants_disconnect: bool = False
    on_finish: Callable[[], None] | None = None
    connections: int = 0
    _unsent: list[tuple[int, bytes]] = []
    _sent: list[tuple[int, bytes]] = []
    _unsent_size: int = 0
    _sent_size: int = 0
    _reader: object = None
    _waiter: asyncio.Future[bool] | None = None

    __repr__ = object.__repr__

    @property
    def is_written(self) -> bool:
        return self.is_finished and not self._unsent

    @property
    def size(self) -> int:
        return self._unsent_size + self._sent_size

    # As an output.

    def send(self, frame: bytes, *, is_optional: bool = False) -> None:
        if self.is_finished or (is_optional and self._unsent_size > self._limits.queued_output // 2):
            return
        if self._unsent_size > self._limits.queued_output:  # the reader learns of the gap by being cut off
            self.has_overflowed = True
            self._unsent, self._unsent_size = [], 0
            self.finish(None)
        else:
            self._append(frame)

    def finish(self, frame: bytes | None, error_code: int | None = None) -> None:
        if not self.is_finished:
            self.is_finished, self.error_code = True, error_code
            if self.is_streamed and frame is not None:
                self._append(frame)
            else:
                self.response = frame
            self._wake()
            if self.on_finish is not None:
                self.on_finish()

    def disconnect(self) -> None:
        self.wants_disconnect = self.is_streamed = True
        self._wake()

    def _append(self, frame: bytes) -> None:
        self._count += 1
        self._unsent.append((self._count, frame))
        self._unsent_size += len(frame)
        self.is_streamed = True
        self._wake()

    def _wake(self, *_: object) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(True)

    # For a connection.

    async def wait_for_news(self, seconds: float) -> bool:
        """False if there was none in that time."""
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[bool] = loop.create_future()
        self._waiter = waiter
        timer = loop.call_later(seconds, lambda: None if waiter.done() else waiter.set_result(False))
        try:
            return await waiter
        finally:
            timer.cancel()

    async def wait(self, hang_up: asyncio.Future[None]) -> bool:
        """Until there is news or the caller hangs up. False if it is time for a keep-alive instead."""
        hang_up.add_done_callback(self._wake)
        try:
            return await self.wait_for_news(self._limits.keep_alive)
        finally:
            hang_up.remove_done_callback(self._wake)

    def rewind(self, last_seen: int) -> bool:
        """Have all after that event written again. False if some of it is gone."""
        oldest = (self._sent or self._unsent or [(self._count + 1, b"")])[0][0]
        if self.has_overflowed or not oldest - 1 <= last_seen <= self._count:
            return False
        seen = last_seen - oldest + 1
        self._sent, again = self._sent[:seen], self._sent[seen:]
        self._unsent[:0], size = again, sum(len(frame) for _, frame in again)
        self._sent_size, self._unsent_size = self._sent_size - size, self._unsent_size + size
        return True

    async def write_to(self, send: Send, hang_up: asyncio.Task[None], *, primes: bool) -> None:
        """Until it is finished, the caller hangs up or is too slow, or another connection takes it over."""
        self._reader = reader = object()
        self.is_streamed = True
        self._wake()
        await send({"type": "http.response.start", "status": 200, "headers": list(_EVENT_STREAM)})
        # Some proxies hold the headers back until there is a body. Clients before 2025-11-25 choke on an empty event.
        position = self._unsent[0][0] - 1 if self._unsent else self._count
        chunk = (
            b"id: %b-%d\nretry: %d\ndata:\n\n" % (self.id.encode(), position, RETRY_MILLISECONDS)
            if primes and self.id
            else b":\n\n"
        )
        with suppress(TimeoutError, OSError):
            while self._reader is reader and not hang_up.done():
                is_last = self.is_finished or (self.wants_disconnect and primes and self.id is not None)
                self.wants_disconnect = False
                async with asyncio.timeout(self._limits.transfer_time):
                    await send({"type": "http.response.body", "body": chunk + self._take(), "more_body": not is_last})
                if is_last:
                    return
                has_news = self._unsent or self.is_finished or self.wants_disconnect or self._reader is not reader
                # No blank line: once it has seen an id, httpx-sse takes that for an event, with no JSON in it.
                chunk = b"" if has_news or await self.wait(hang_up) else b":\n"
            await send({"type": "http.response.body", "body": b""})

    async def pass_on(self, emit: Callable[[str], object]) -> None:
        """As `write_to`, for a connection that another replica has."""
        self._reader = reader = object()
        self._wake()
        never = asyncio.get_running_loop().create_future()
        while self._reader is reader:
            for _, frame in self._take_events():
                emit(frame.decode())
            if self.is_finished or self.wants_disconnect:
                self.wants_disconnect = False
                return
            await self.wait(never)

    def _take_events(self) -> list[tuple[int, bytes]]:
        events, self._unsent, self._unsent_size = self._unsent, [], 0
        if self.id is not None:
            self._sent += events
            self._sent_size += sum(len(frame) for _, frame in events)
            dropped = 0
            while self._sent_size > MAX_REPLAYED and dropped < len(self._sent) - 1:
                self._sent_size -= len(self._sent[dropped][1])
                dropped += 1
            del self._sent[:dropped]
        return events

    def _take(self) -> bytes:
        events = self._take_events()
        if self.id is None:
            return b"".join([b"event: message\ndata: %b\n\n" % frame for _, frame in events])
        name = self.id.encode()
        return b"".join(
            [b"id: %b-%d\nevent: message\ndata: %b\n\n" % (name, number, frame) for number, frame in events]
        )


def watch(receive: Receive) -> asyncio.Task[None]:
    """Ends when the caller hangs up."""
    return asyncio.Task(until_disconnect(receive))
