"""A legacy Streamable HTTP session: its id, its optional GET stream, and its end."""

import asyncio
import time
from contextlib import aclosing, suppress

from aiohttp import ClientResponse

from .._wire import headers
from .._wire.sse import EventParser, EventTooLargeError
from ..errors import AuthError, McpError
from .channel import Exchange, logger
from .http_channel import EVENT_STREAM, HttpChannel, media_type, says_session_expired
from .http_client import NETWORK_ERRORS, read_start

# Some servers hold back the stream's headers until its first event, so nothing waits long for them.
STREAM_WAIT_ON_CONNECT, STREAM_WAIT_ON_LISTEN = 0.25, 2.0
MAX_RECONNECT_DELAY = 10.0
DELETE_TIMEOUT = 2.0


def reconnect_delay(parser: EventParser, fruitless: int) -> float:
    """What the server asked for, but never a hot loop."""
    return max(parser.retry or 0, min(0.05 * 2.0 ** min(fruitless, 10), MAX_RECONNECT_DELAY))


class HttpSession:
    def __init__(self, channel: HttpChannel, handshake: ClientResponse) -> None:
        self._channel = channel
        self._peer = channel.peer
        self.id = handshake.headers.get(headers.SESSION)
        self._headers = {headers.SESSION: self.id} if self.id else {}
        # A load balancer's cookie keeps the session on the replica that has it.
        if cookies := "; ".join(f"{name}={each.coded_value}" for name, each in handshake.cookies.items()):
            self._headers["Cookie"] = "; ".join(filter(None, [channel.client.headers.get("Cookie"), cookies]))
        for value in self._headers.values():
            self._peer.secrets.add(value)
        self._listener: asyncio.Task[None] | None = None
        self._first_answer = asyncio.Event()
        self._has_gap = False
        self._denied: list[str | None] = []
        """The credential that the GET stream was denied to, if it was."""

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

    def note_accepted(self, credential: str | None) -> None:
        """A server may open a session for anyone, and its stream only after a login."""
        if self._denied and credential not in self._denied:
            self._denied, self._has_gap = [], True
            self._first_answer.clear()
            self._start_listening()

    def _start_listening(self) -> None:
        self._listener = self._peer.spawn(self._listen())
        self._listener.add_done_callback(lambda _: self._first_answer.set())

    async def has_stream(self) -> bool:
        await self._wait_for_stream(STREAM_WAIT_ON_LISTEN)
        return self._listener is not None and not self._listener.done()

    async def _wait_for_stream(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._first_answer.wait()

    async def _listen(self) -> None:
        """Hold the GET stream open for as long as the server offers one."""
        parser = EventParser(self._peer.max_message_size)
        fruitless, has_worked = 0, False
        while True:
            opened = time.monotonic()
            credential = None
            try:
                credential = await self._channel.credential()
                async with await self.open_stream(parser) as response:
                    status = response.status
                    if status == 200 and media_type(response) == EVENT_STREAM:
                        has_worked = True
                        await self._read(response, parser)
                    # Before the stream has worked, a 404 only says that the server has no route for GET.
                    # After it has, a 405 comes from a server that is now stateless.
                    elif has_worked and (status == 405 or await self._is_expired(response)):
                        self._peer.session_expired()
                        return
                    elif not has_worked and status not in (429, 502, 503, 504):
                        return
                    elif status < 429:
                        parser.last_id = ""  # it may be the resuming that is refused
            except EventTooLargeError:
                logger.warning("%s", self._channel.too_large())
                parser.last_id = ""
            except (McpError, *NETWORK_ERRORS) as error:
                logger.debug("%s: the GET stream failed: %s", self._peer.name, type(error).__name__)
                if isinstance(error, McpError) and not has_worked:
                    self._denied = [credential] if isinstance(error, AuthError) else []
                    return
            self._first_answer.set()
            self._has_gap = True
            fruitless = 0 if time.monotonic() - opened > 1 else fruitless + 1
            await asyncio.sleep(reconnect_delay(parser, fruitless + 1))

    async def _is_expired(self, response: ClientResponse) -> bool:
        return bool(self.id) and says_session_expired(response.status, await read_start(response))

    async def _read(self, response: ClientResponse, parser: EventParser) -> None:
        self._first_answer.set()
        if self._has_gap:
            self._peer.notifications_resumed()
        async with aclosing(self._channel.events(response, parser)) as events:
            async for kind, data in events:
                if kind == b"message":
                    self._channel.route_shared(data)

    def stop(self) -> None:
        if self._listener is not None:
            self._listener.cancel()

    async def end(self) -> None:
        self.stop()
        if self.id:
            with suppress(McpError, *NETWORK_ERRORS):
                async with asyncio.timeout(DELETE_TIMEOUT):
                    (await self._channel.client.request("DELETE", self.headers())).release()
