"""aiohttp's pool of connections, with an application at their other end."""

import asyncio
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler

from .application import Hold
from .memory import MemoryTransport

CLIENT_ADDRESS = "127.0.0.1", 50000


class AsgiConnector(aiohttp.BaseConnector):
    """Connects to the application that `hold` keeps running."""

    def __init__(self, hold: Hold, *, owns_hold: bool) -> None:
        super().__init__(limit=0)
        self._hold, self._owns_hold = hold, owns_hold

    async def _create_connection(self, req: aiohttp.ClientRequest, *_: Any, **__: Any) -> ResponseHandler:
        application, url = await self._hold.application(), req.url
        seen = {"peername": CLIENT_ADDRESS, "sockname": (url.host, url.port), "sslcontext": url.scheme == "https"}
        ours, theirs = MemoryTransport(asyncio.get_running_loop(), {}), MemoryTransport(application.loop, seen)
        ours.other, theirs.other = theirs, ours
        theirs.post(theirs.start, application.new_protocol)
        protocol = self._factory()
        ours.start(lambda: protocol)
        return protocol

    async def close(self, *, abort_ssl: bool = False) -> None:
        try:
            await super().close(abort_ssl=abort_ssl)
        finally:
            if self._owns_hold:
                await self._hold.aclose()
