"""Streamable HTTP: each request is a POST, answered with one JSON body or a stream of events."""

import asyncio
from contextlib import aclosing, suppress
from typing import Any

from aiohttp import ClientResponse

from ..._wire import headers, versions
from ..._wire.envelope import params_of
from ..._wire.methods import INITIALIZE
from ..._wire.sse import EventParser
from ...errors import McpError, TransportError
from ..channel import ChannelPeer, Exchange, FailureKind
from ..targets import Http
from .channel import EVENT_STREAM, LINGER, POST_HEADERS, HttpChannel
from .client import NETWORK_ERRORS, media_type, read_all, read_start
from .session import HttpSession, reconnect_delay

MAX_LINGERING = 64


class StreamableChannel(HttpChannel):
    """Reads each answer from its own POST."""

    has_request_streams = True

    def __init__(self, target: Http, peer: ChannelPeer[Any]) -> None:
        super().__init__(target, peer)
        self._session: HttpSession | None = None
        self._lingering = 0

    async def open(self) -> None:
        if hold := self.peer.shared_pool.hold:  # now, or a slow start would be taken for a silent probe
            await hold.application()

    async def post(self, exchange: Exchange) -> None:
        session, method = None, exchange.method
        if versions.is_stateless(exchange.version):
            own = headers.routing_headers(method, params_of(exchange.message))
            own[headers.VERSION] = exchange.version
        elif method is INITIALIZE or self._session is None:
            own = {}
        else:
            session = self._session
            own = session.headers()
        async with await self.client.request("POST", POST_HEADERS | own, exchange) as response:
            if not 200 <= response.status < 300:
                await self.fail_with_status(exchange, response, in_session=bool(session and session.id))
                return
            if session is not None:
                session.note_accepted(exchange)
            if method is INITIALIZE:
                session = self._session = HttpSession(self, response, self._session)
            if method.is_notification:
                exchange.succeed()
            elif media_type(response) != EVENT_STREAM or response.status in (202, 204):
                await self._read_body(exchange, response)
            else:
                await self._read_stream(exchange, response, session)

    async def _read_body(self, exchange: Exchange, response: ClientResponse) -> None:
        kind = media_type(response)
        if response.status in (202, 204):
            note = f" to the request {exchange.method.name}, which needs an answer"
            raise self.client.status_error(response, await read_start(response), note)
        if kind == "application/json" or kind.endswith("+json"):
            body = await read_all(response, self.peer.max_message_size)
            if body is None:
                raise self.too_large()
            if not body or body.isspace():
                exchange.succeed()
            else:
                value = self.peer.receive(body, exchange)
                if not exchange.done:
                    self.peer.on_body_end(exchange, value, body)
        elif start := await read_start(response):
            shown = self.peer.secrets.quote(kind, 60) or "no content type"
            note = f" with {shown}, not JSON or an event stream. Check that the URL is an MCP endpoint"
            raise self.client.status_error(response, start, note)
        else:
            exchange.succeed()

    async def _read_stream(self, exchange: Exchange, response: ClientResponse, session: HttpSession | None) -> None:
        parser = EventParser(self.peer.max_message_size)
        cause = await self._read_events(exchange, response, parser)
        fruitless = 0
        while session is not None and parser.last_id and not exchange.done:
            position = parser.last_id
            await asyncio.sleep(reconnect_delay(parser, fruitless))
            try:
                resumed = await session.open_stream(parser, exchange)
            except (TransportError, *NETWORK_ERRORS) as error:
                cause = f"resuming failed: {self.peer.secrets.quote(str(error), 200)}"
                break
            async with resumed:
                if resumed.status != 200 or media_type(resumed) != EVENT_STREAM:
                    cause = f"resuming was refused with HTTP {resumed.status}"
                    break
                cause = await self._read_events(exchange, resumed, parser)
            fruitless = fruitless + 1 if parser.last_id == position else 0
        if not exchange.done:
            text = f"{self.peer.name}: the stream ended before the answer to {exchange.method.name} ({cause})."
            exchange.fail(TransportError(text, may_have_run=True), FailureKind.BROKEN)

    async def _read_events(self, exchange: Exchange, response: ClientResponse, parser: EventParser) -> str:
        """Read up to the answer. If the stream ends first, say how."""
        try:
            async with aclosing(self.events(response, parser)) as events:
                async for kind, data in events:
                    if kind == b"message":
                        self.peer.receive(data, exchange)
                    elif kind == b"endpoint":
                        text = f"{self.peer.name}: the server speaks the old HTTP+SSE transport."
                        failure = TransportError(text, may_have_run=True, status=response.status)
                        exchange.fail(failure, FailureKind.NOT_STREAMABLE)
                    if exchange.done:
                        break
                else:
                    return "the server closed it"
        except NETWORK_ERRORS as error:
            return self.peer.secrets.quote(str(error), 200)
        if not response.content.is_eof() and self._lingering < MAX_LINGERING:
            await self._linger(response)
        return "answered"

    async def _linger(self, response: ClientResponse) -> None:
        self._lingering += 1
        try:
            with suppress(*NETWORK_ERRORS):
                async with asyncio.timeout(LINGER):
                    await response.content.wait_eof()
        finally:
            self._lingering -= 1

    async def start_session(self) -> None:
        if self._session is not None:
            await self._session.start()

    async def stream_refusal(self) -> McpError | None:
        return await self._session.stream_refusal() if self._session else None

    @property
    def is_listening(self) -> bool:
        return self._session is not None and self._session.is_listening

    async def close(self) -> None:
        try:
            if self._session is not None:
                await self._session.end()
        finally:
            await super().close()
