"""The little of HTTP that the endpoint needs, in ASGI's terms."""

from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from ..._wire import names
from ..._wire.codec import dump
from ..._wire.envelope import error_response
from ..limits import Limits
from ..timeouts import Timeout, Timeouts

Scope: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send: TypeAlias = Callable[[MutableMapping[str, Any]], Awaitable[None]]
Headers: TypeAlias = Sequence[tuple[bytes, bytes]]

RETRY_AFTER = [(b"retry-after", b"1")]


class HttpError(Exception):
    """Refuses a request before any of it has run. Its body is a JSON-RPC error."""

    def __init__(
        self,
        status: int,
        message: str,
        code: int = names.INVALID_REQUEST,
        request_id: Any = None,
        headers: Headers = (),
    ) -> None:
        self.status, self.headers = status, headers
        self.body = dump(error_response(request_id, code, message))


def headers_of(scope: Scope) -> dict[str, str]:
    headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
    if len(headers) < len(scope["headers"]):  # or a proxy could route by one of two values, and the server by the other
        values: dict[str, list[str]] = {name: [] for name in headers}
        for name, value in scope["headers"]:
            values[name.decode("latin-1")].append(value.decode("latin-1"))
        return {name: ("; " if name == "cookie" else ", ").join(each) for name, each in values.items()}
    return headers


async def read_body(receive: Receive, headers: dict[str, str], limits: Limits, timeouts: Timeouts) -> bytes | None:
    """None if the caller has hung up."""
    declared, pieces, size = headers.get("content-length", ""), [], 0
    is_too_large = declared.isdecimal() and (len(declared) > 18 or int(declared) > limits.message_size)
    try:
        with Timeout(timeouts, limits.transfer_time):
            while not is_too_large:
                if (message := await receive())["type"] == "http.disconnect":
                    return None
                pieces.append(piece := message.get("body", b""))
                is_too_large = (size := size + len(piece)) > limits.message_size
                if not (is_too_large or message.get("more_body")):
                    return b"".join(pieces)
    except TimeoutError:
        text = f"The body did not arrive within {limits.transfer_time:g} s"
        raise HttpError(408, text, headers=[(b"connection", b"close")]) from None
    # The connection stays open, or a client that is still writing would see a reset instead.
    raise HttpError(413, f"The body is over {limits.message_size:,} bytes")


async def respond(send: Send, status: int, body: bytes = b"", headers: Headers = ()) -> None:
    own = [(b"content-type", b"application/json")] if body else []
    own += [(b"content-length", b"%d" % len(body))] if status != 204 else []
    with suppress(OSError):  # how some servers say that the caller has gone
        await send({"type": "http.response.start", "status": status, "headers": [*own, *headers]})
        await send({"type": "http.response.body", "body": body})


def adding_headers(send: Send, headers: Headers) -> Send:
    def send_with_them(message: MutableMapping[str, Any]) -> Awaitable[None]:
        return send({**message, "headers": [*message["headers"], *headers]} if "headers" in message else message)

    return send_with_them


async def until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
