"""A legacy Streamable HTTP session: its id, its optional GET stream, and its end."""

import asyncio
import time
from contextlib import aclosing, suppress
from copy import copy

from aiohttp import ClientResponse

from ..._logs import logger
from ..._runtime.backoff import Backoff
from ..._wire import headers
from ..._wire.sse import EventParser, EventTooLargeError
from ...errors import AuthError, McpError, TransportError
from ..channel import Exchange
from .channel import EVENT_STREAM, HttpChannel, says_session_expired
from .client import NETWORK_ERRORS, media_type, read_start

# Some servers hold back the stream's headers until its first event, so nothing waits long for them.
STREAM_WAIT_ON_CONNECT, STREAM_WAIT_ON_LISTEN = 0.25, 2.0
BACKOFF = Backoff(0.05, 10)
WARN_AFTER_FAILURES = 6
DELETE_TIMEOUT = 2.0


def reconnect_delay(parser: EventParser, fruitless: int) -> float:
    """What the server asked for, but never a hot loop."""
    return max(parser.retry or 0, BACKOFF.delay(fruitless))


def _is_passing(refusal: McpError, *, is_expected: bool) -> bool:
    """Some servers answer 500 for want of a stream. 409 says that a server has yet to miss the last one."""
    status = getattr(refusal, "status", None) or 0
    if not is_expected:
        return status in (429, 502, 503, 504)
    return status in (408, 409, 429) or status >= 500


class HttpSession:
    """What one handshake has opened."""

    def __init__(self, channel: HttpChannel, handshake: ClientResponse, previous: "HttpSession | None") -> None:
        self._channel = channel
        self._peer = channel.peer
        self.id = handshake.headers.get(headers.SESSION)
        self._headers = channel.client.cookies_of(handshake)
        if self.id:
            self._headers[headers.SESSION] = self.id
            self._peer.secrets.add(self.id, "session")
        self._listener: asyncio.Task[None] | None = None
        self._first_answer = asyncio.Event()
        self.is_listening = self._has_gap = self._has_worked = False
        self._refusal: McpError | None = None
        self._denied_to: object = None
        """The credentials that the GET stream was denied to, if it was."""
        self._expects_stream: bool = previous is not None and previous._expects_stream
        if previous is not None:
            previous.stop()

    def headers(self) -> dict[str, str]:
        return {headers.VERSION: self._peer.version, **self._headers}

    async def open_stream(self, parser: EventParser, exchange: Exchange | None = None) -> ClientResponse:
        parser.restart()
        own = self.headers() | {"Accept": EVENT_STREAM}
        if parser.last_id and parser.last_id.isprintable():
            own["Last-Event-ID"] = parser.last_id
        return await self._channel.client.request("GET", own, exchange)

    async def start(self) -> None:
        self._start_listening()
        await self._wait_for_stream(STREAM_WAIT_ON_CONNECT)

    def note_accepted(self, exchange: Exchange) -> None:
        """A server may open a session for anyone, and its stream only after a login."""
        if self._denied_to not in (None, (exchange.credential, self._channel.client.identity.headers)):
            self._start_listening()

    def _start_listening(self) -> None:
        self._has_gap = self._listener is not None
        self._refusal = self._denied_to = None
        self._first_answer.clear()
        self._listener = self._peer.spawn(self._listen())

    async def stream_refusal(self) -> McpError | None:
        if self._refusal is not None and (self._expects_stream or _is_passing(self._refusal, is_expected=True)):
            self._start_listening()
        await self._wait_for_stream(STREAM_WAIT_ON_LISTEN)
        return copy(self._refusal)

    async def _wait_for_stream(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._first_answer.wait()

    async def _listen(self) -> None:
        """Hold the GET stream open for as long as the server offers one."""
        parser = EventParser(self._peer.max_message_size)
        fruitless, client = 0, self._channel.client
        while True:
            opened, identity, credential = time.monotonic(), client.identity, None
            try:
                credential = await identity.credential()
                await self._hold_stream(parser)
            except EventTooLargeError:
                logger.warning("%s", self._channel.too_large())
                parser.last_id = ""
            except NETWORK_ERRORS as error:
                logger.debug("%s: the GET stream failed: %s", self._peer.name, type(error).__name__)
            except McpError as error:
                if not _is_passing(error, is_expected=self._expects_stream):
                    if not (parser.last_id and isinstance(error, TransportError)):
                        self._denied_to = (credential, identity.headers) if isinstance(error, AuthError) else None
                        self._refusal = copy(error)
                        self._first_answer.set()
                        self._peer.on_stream_refused()
                        return
                    parser.last_id = ""  # it may be the resuming that is refused
            self._first_answer.set()
            self._has_gap = True
            fruitless = 0 if time.monotonic() - opened > 1 else fruitless + 1
            if fruitless == WARN_AFTER_FAILURES:
                logger.warning("%s: its stream of notifications keeps failing. Still trying.", self._peer.name)
            await asyncio.sleep(reconnect_delay(parser, fruitless + 1))

    async def _hold_stream(self, parser: EventParser) -> None:
        async with await self.open_stream(parser) as response:
            status = response.status
            if status == 200 and media_type(response) == EVENT_STREAM:
                self._has_worked = self._expects_stream = True
                self.is_listening = True
                try:
                    await self._read(response, parser)
                finally:
                    self.is_listening = False
                return
            body = await read_start(response) if self._has_worked else b""
            # Before the stream has worked, a 404 only says that the server has no route for GET.
            # After it has, a 405 comes from a server that is now stateless.
            if self._has_worked and (status == 405 or (self.id and says_session_expired(status, body))):
                parser.last_id = ""
                self._peer.on_session_expired()
            raise self._channel.client.status_error(response, body, " to the request for its notifications")

    async def _read(self, response: ClientResponse, parser: EventParser) -> None:
        self._first_answer.set()
        if self._has_gap:
            self._peer.on_stream_resumed()
        async with aclosing(self._channel.events(response, parser)) as events:
            async for kind, data in events:
                if kind == b"message":
                    self._peer.receive(data)

    def stop(self) -> None:
        if self._listener is not None:
            self._listener.cancel()
        self._first_answer.set()

    async def end(self) -> None:
        self.stop()
        if self.id:
            with suppress(McpError, *NETWORK_ERRORS):
                async with asyncio.timeout(DELETE_TIMEOUT):
                    (await self._channel.client.request("DELETE", self.headers())).release()
