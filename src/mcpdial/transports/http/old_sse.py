"""The HTTP+SSE transport of 2024-11-05: one GET stream carries every answer, and names the URL to POST to."""

import asyncio
from contextlib import aclosing
from typing import Any

from aiohttp import ClientResponse
from yarl import URL

from ..._runtime.cancellation import cancel_all
from ..._wire import headers
from ..._wire.methods import INITIALIZE
from ..._wire.sse import EventParser, EventTooLargeError
from ...errors import TransportError
from ..channel import ChannelPeer, Exchange, FailureKind
from ..targets import Http
from .channel import EVENT_STREAM, LINGER, POST_HEADERS, HttpChannel
from .client import NETWORK_ERRORS, media_type, read_start, within_origin

ENDPOINT_WAIT = 5


class OldSseChannel(HttpChannel):
    """Reads one stream, and POSTs to the endpoint that it names."""

    def __init__(self, target: Http, peer: ChannelPeer[Any]) -> None:
        super().__init__(target, peer)
        self._endpoint: URL | None = None
        self._headers = POST_HEADERS
        self._reader: asyncio.Task[None] | None = None
        self._failure = TransportError(f"{peer.name}: the event stream named no endpoint to POST to.")

    async def open(self) -> None:
        try:
            response = await self.client.request("GET", {"Accept": EVENT_STREAM})
        except NETWORK_ERRORS as error:
            raise self.client.network_error(error) from None
        if response.status != 200 or media_type(response) != EVENT_STREAM:
            async with response:
                raise self.client.status_error(response, await read_start(response))
        self._headers = POST_HEADERS | self.client.cookies_of(response)
        named = asyncio.get_running_loop().create_future()
        self._reader = self.peer.spawn(self._read(response, named))
        self._reader.add_done_callback(lambda _: response.close())  # it may be cancelled before its first step
        await asyncio.wait([named, self._reader], timeout=ENDPOINT_WAIT, return_when=asyncio.FIRST_COMPLETED)
        if self._endpoint is None:
            raise self._failure

    async def _read(self, response: ClientResponse, named: asyncio.Future[None]) -> None:
        parser = EventParser(self.peer.max_message_size)
        error = TransportError(f"{self.peer.name}: the server closed the event stream.")
        try:
            async with aclosing(self.events(response, parser)) as events:
                async for kind, data in events:
                    if kind == b"message":
                        self.peer.receive(data)
                    elif kind == b"endpoint" and not named.done():
                        self._take_endpoint(data.decode(errors="replace").strip())
                        named.set_result(None)
        except EventTooLargeError:
            error = self.too_large()
        except NETWORK_ERRORS as cause:
            error = self.client.network_error(cause)
        self.lose(error, FailureKind.BROKEN)

    def _take_endpoint(self, reference: str) -> None:
        if endpoint := within_origin(self.client.url, reference):
            self._endpoint = endpoint
            self.peer.secrets.add(endpoint.raw_query_string, "session")
        else:
            self._failure = TransportError(f"{self.peer.name}: its endpoint is on another origin, or is no URL.")

    async def post(self, exchange: Exchange) -> None:
        is_handshake = exchange.method is INITIALIZE
        own = self._headers if is_handshake else self._headers | {headers.VERSION: exchange.version}
        async with await self.client.request("POST", own, exchange, self._endpoint) as response:
            if not 200 <= response.status < 300:
                await self.fail_with_status(exchange, response, in_session=not is_handshake)
            elif exchange.method.is_notification:
                exchange.succeed()
            else:
                await read_start(response)  # so that the connection can be used again
        if exchange.failure_kind is FailureKind.EXPIRED:
            self.lose(TransportError(f"{self.peer.name}: the server has ended the session."), FailureKind.BROKEN)

    def on_answered(self, exchange: Exchange) -> None:
        if exchange.key in self._tasks:  # some servers never finish the POST
            asyncio.get_running_loop().call_later(LINGER, self.abandon, exchange)

    async def close(self) -> None:
        self.is_lost = True
        try:
            await cancel_all([self._reader])
        finally:
            await super().close()
