"""The little of HTTP that the endpoint needs, in ASGI's terms."""

from collections.abc import Awaitable, Callable, Hashable, MutableMapping, Sequence
from typing import Any, TypeAlias

from ..._wire import names
from ..._wire.codec import dump
from ..._wire.envelope import error_response
from ..limits import Limits
from ..quota import Quota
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
        self.status, self.message, self.code, self.headers = status, message, code, headers
        self.body = dump(error_response(request_id, code, message))


def headers_of(scope: Scope) -> dict[str, str]:
    headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
    if len(headers) < len(scope["headers"]):  # or a proxy could route by one of two values, and the server by the other
        values: dict[str, list[str]] = {name: [] for name in headers}
        for name, value in scope["headers"]:
            values[name.decode("latin-1")].append(value.decode("latin-1"))
        return {name: ("; " if name == "cookie" else ", ").join(each) for name, each in values.items()}
    return headers


class Bodies:
    """Reads the bodies of requests, and counts the bytes of those that are still arriving."""

    def __init__(self, limits: Limits, timeouts: Timeouts) -> None:
        self._limits, self._timeouts = limits, timeouts
        sizes = limits.uploads, limits.uploads_per_caller
        self._arriving = Quota(*(max(each, limits.message_size) for each in sizes))

    async def read(self, receive: Receive, headers: dict[str, str], address: Hashable) -> bytes | None:
        """None if the caller has hung up."""
        limits, declared = self._limits, headers.get("content-length", "")
        is_too_large = declared.isdecimal() and (len(declared) > 18 or int(declared) > limits.message_size)
        held: bytearray | None = None
        try:
            with Timeout(self._timeouts, limits.transfer_time):
                while not is_too_large:
                    if (message := await receive())["type"] == "http.disconnect":
                        return None
                    piece: bytes = message.get("body", b"")
                    if len(piece) + (len(held) if held else 0) > limits.message_size:
                        break
                    if not message.get("more_body"):
                        return b"".join([held, piece]) if held else piece
                    if piece:
                        if not self._arriving.has_room(address, len(piece)):
                            raise HttpError(429, "Too much is being sent at once", names.SERVER_BUSY, None, RETRY_AFTER)
                        self._arriving.add(address, len(piece))
                        held = held or bytearray()
                        held += piece
        except TimeoutError:
            text = f"The body did not arrive within {limits.transfer_time:g} s"
            raise HttpError(408, text, headers=[(b"connection", b"close")]) from None
        finally:
            if held:
                self._arriving.add(address, -len(held))
                held.clear()  # now, since an error's traceback keeps it
        # The connection stays open, or a client that is still writing would see a reset instead.
        raise HttpError(413, f"The body is over {limits.message_size:,} bytes")


async def respond(send: Send, status: int, body: bytes = b"", headers: Headers = ()) -> None:
    own = [(b"content-type", b"application/json")] if body else []
    own += [(b"content-length", b"%d" % len(body))] if status != 204 else []
    try:
        await send({"type": "http.response.start", "status": status, "headers": [*own, *headers]})
        await send({"type": "http.response.body", "body": body})
    except OSError:  # how some servers say that the caller has gone
        pass


def adding_headers(send: Send, headers: Headers) -> Send:
    def send_with_them(message: MutableMapping[str, Any]) -> Awaitable[None]:
        return send({**message, "headers": [*message["headers"], *headers]} if "headers" in message else message)

    return send_with_them


async def until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
