"""What the two HTTP transports share: one POST for each message, and what a refused one means."""

import asyncio
import re
from abc import abstractmethod
from collections.abc import AsyncGenerator
from contextlib import nullcontext
from typing import Any

from aiohttp import ClientResponse

from ..._rpc import Received
from ..._wire import envelope, names
from ..._wire.codec import NotJsonError, decode
from ..._wire.methods import LISTEN
from ..._wire.sse import EventParser, EventTooLargeError, SseEvent
from ..channel import ChannelPeer, Exchange, FailureKind, TaskChannel
from ..targets import Http
from .client import NETWORK_ERRORS, NEVER_CONNECTED, HttpClient, read_start

EVENT_STREAM = "text/event-stream"
POST_HEADERS = {"Content-Type": "application/json", "Accept": f"application/json, {EVENT_STREAM}"}
# After its answer, a POST gets this long to end, so that its connection can be used again.
LINGER = 0.1
# For each user. Further calls wait their turn.
MAX_OPEN_REQUESTS, MAX_OPEN_NOTIFICATIONS = 512, 32

_NAMES_THE_SESSION = re.compile(rb"session|not initialized", re.IGNORECASE)
_DISOWNS_THE_SESSION = re.compile(
    r"(unknown|invalid|expired|missing|no valid|no such|no) (mcp[- ])?session|not initialized"
    r"|^(bad request: |not found: )?(the )?(mcp[- ])?session\b"
    r".*(found|exist|expired|unknown|valid|terminated|required)",
    re.IGNORECASE,
)


def says_session_expired(status: int, body: bytes) -> bool:
    return status == 404 or (status == 400 and _NAMES_THE_SESSION.search(body) is not None)


class HttpChannel(TaskChannel):
    """Sends each exchange as a POST."""

    has_headers = True

    def __init__(self, target: Http, peer: ChannelPeer[Any]) -> None:
        super().__init__(peer)
        self.client = HttpClient(target, peer)
        self._request_turns = asyncio.Semaphore(MAX_OPEN_REQUESTS)
        # Apart, because the open requests may all be waiting for a response of the client's.
        self._notification_turns = asyncio.Semaphore(MAX_OPEN_NOTIFICATIONS)

    @abstractmethod
    async def post(self, exchange: Exchange) -> None: ...

    async def transmit(self, exchange: Exchange) -> None:
        method = exchange.method
        turns = self._notification_turns if method.is_notification else self._request_turns
        try:
            async with nullcontext() if method is LISTEN else turns:  # which would never give its turn back
                await self.post(exchange)
        except EventTooLargeError:
            exchange.fail(self.too_large())
        except NETWORK_ERRORS as error:
            if isinstance(error, NEVER_CONNECTED):
                exchange.sent = False
            exchange.fail(self.client.network_error(error), FailureKind.BROKEN if exchange.sent else None)

    async def events(self, response: ClientResponse, parser: EventParser) -> AsyncGenerator[SseEvent]:
        while chunk := await response.content.readany():
            for event in parser.feed(chunk):
                yield event
            if not response.content.at_eof():
                await asyncio.sleep(0)  # buffered data comes without a wait, and a flood must not starve timers

    async def fail_with_status(self, exchange: Exchange, response: ClientResponse, *, in_session: bool) -> None:
        """An HTTP error belongs to its POST, whatever id its body has."""
        status, body = response.status, await read_start(response)
        try:
            message = decode(body)
        except NotJsonError:
            message = None
        error = None if envelope.fault(message) else message.get("error")
        code = error and error["code"]
        # A server that echoes the id has read the request, and may have run it, unless it says otherwise.
        is_about_request = (
            error
            and envelope.own_id(message.get("id")) == exchange.key
            and (code == names.INVALID_PARAMS or not _DISOWNS_THE_SESSION.search(error["message"][:200]))
        )
        if error:
            exchange.response = message
            if self.peer.is_traced:
                self.peer.trace(Received(message, body, len(body), None), exchange)
        failure = self.client.status_error(response, body)
        if in_session and not is_about_request and says_session_expired(status, body):
            exchange.fail(failure, FailureKind.EXPIRED)
        elif status in (429, 502, 503, 504):
            failure.may_have_run &= (status, code) != (503, names.UNAVAILABLE)  # the server's own word, not a proxy's
            exchange.fail(failure, None if failure.retry_after is None else FailureKind.BUSY)
        else:
            may_be_old = status in (400, 404, 405) and code not in names.STATELESS_ERRORS
            failure_kind = FailureKind.NOT_STREAMABLE if may_be_old else None
            exchange.fail(
                self.peer.server_error(exchange.method.name, error, status) if error else failure, failure_kind
            )

    async def close(self) -> None:
        try:
            await super().close()
        finally:
            await self.client.close()
