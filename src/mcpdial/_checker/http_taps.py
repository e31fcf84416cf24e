"""The tapped HTTP channels, which also let a probe change its headers and see the status."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from aiohttp import ClientResponse
from yarl import URL

from .._wire.headers import SESSION
from ..transports.channel import Exchange
from ..transports.http.channel import EVENT_STREAM, HttpChannel, media_type
from ..transports.http.client import NETWORK_ERRORS
from ..transports.http.old_sse import OldSseChannel
from ..transports.http.streamable import StreamableChannel
from ..transports.targets import Http
from .taps import Tap
from .transcript import MAX_KEPT, Head, Probe

if TYPE_CHECKING:
    from .connection import RawConnection


def _head(response: ClientResponse) -> Head:
    return Head(response.status, media_type(response), response.headers.get(SESSION))


class HttpTap(Tap, HttpChannel):
    def __init__(self, target: Http, peer: RawConnection) -> None:
        super().__init__(target, peer)
        self._request = self.client.request
        self.client.request = self._tapped  # type: ignore[method-assign]

    async def _tapped(
        self, method: str, headers: Mapping[str, str], exchange: Exchange | None = None, url: URL | None = None
    ) -> ClientResponse:
        probe = exchange if method == "POST" and isinstance(exchange, Probe) else None
        changed = {**headers, **(probe.header_changes if probe else {})}
        kept = {name: value for name, value in changed.items() if value is not None}
        response = await self._request(method, kept, exchange, url)
        if probe is not None:
            probe.head = _head(response)
        elif method == "GET" and exchange is None and len(streams := self.peer.transcript.streams) < MAX_KEPT:
            streams.append(_head(response))
        return response

    async def bare(self, method: str, headers: Mapping[str, str]) -> Head:
        """A request with no body, whose answer is not read."""
        try:
            async with await self._request(method, {"Accept": EVENT_STREAM, **headers}) as response:
                return _head(response)
        except NETWORK_ERRORS as error:
            raise self.client.network_error(error) from None


class StreamableTap(HttpTap, StreamableChannel):
    pass


class OldSseTap(HttpTap, OldSseChannel):
    pass
