"""Routes each HTTP request: to a peer of its own if it is stateless, and otherwise to its session's."""

import asyncio
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from ..._wire import envelope, headers, methods, names, versions
from ..._wire.codec import Json
from ..._wire.envelope import meta_of, params_of
from ..engine import BusyError, ServerEngine
from ..errors import RpcError, ToolFailure, report_crash
from ..peer import Delivery, ServerPeer, read, says_stateless
from ..request import Request, wrap
from .asgi import RETRY_AFTER, Bodies, Headers, HttpError, Receive, Scope, Send, adding_headers, headers_of, respond
from .guard import Guard
from .sessions import HttpSession, Sessions
from .streams import Stream, watch

_SESSION, _VERSION = headers.SESSION.lower(), headers.VERSION.lower()
# As nginx logs it. Nobody reads it, but a framework's middleware fails if it gets no response.
_HUNG_UP = 499
_UNCOUNTED = nullcontext()
_LEGACY_STATUSES = {names.PARSE_ERROR: 400, names.INVALID_REQUEST: 400, names.SERVER_BUSY: 429}
_STATELESS_STATUSES = {
    **_LEGACY_STATUSES,
    **dict.fromkeys([names.INVALID_PARAMS, *names.STATELESS_ERRORS], 400),
    names.METHOD_NOT_FOUND: 404,
}


class Endpoint:
    """The ASGI application of one engine."""

    def __init__(self, engine: ServerEngine) -> None:
        self._engine = engine
        self._guard = Guard(engine.settings)
        self._sessions = Sessions(engine)
        self._bodies = Bodies(engine.limits, engine.services.timeouts)
        self._streams: Counter[Hashable] = Counter()
        self._paths = {"", "/mcp", urlsplit(engine.settings.url or "").path.rstrip("/")}
        self._has_stateless = any(map(versions.is_stateless, engine.settings.versions))
        self._has_legacy = not all(map(versions.is_stateless, engine.settings.versions))

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        given, path = headers_of(scope), scope["path"].rstrip("/")
        try:
            self._guard.check(scope, given)
            if "origin" in given and (granted := self._guard.cors_headers(scope["method"], given)):
                send = adding_headers(send, granted)
                if scope["method"] == "OPTIONS":
                    return await respond(send, 204)
            # Where it is mounted, the path still begins with that place.
            if path not in self._paths and path.removeprefix(scope.get("root_path", "").rstrip("/")) not in self._paths:
                raise HttpError(404, "There is nothing here. The endpoint is at /mcp.")
            if scope["method"] == "POST":
                await self._post(scope, given, receive, send)
            elif scope["method"] not in ("GET", "DELETE") or not self._has_legacy or _SESSION not in given:
                raise HttpError(405, "Send requests with POST", headers=[(b"allow", b"POST")])
            else:
                if self._engine.settings.middleware:
                    await self._check_caller(given, _address_of(scope))
                if scope["method"] == "GET":
                    return await self._get(self._session_of(given), _address_of(scope), given, receive, send)
                self._sessions.end(self._session_of(given))
                await respond(send, 204)
        except HttpError as error:
            await respond(send, error.status, error.body, error.headers)

    def _session_of(self, given: dict[str, str]) -> HttpSession:
        if _SESSION not in given:
            raise HttpError(400, f"{headers.SESSION} is required. Send initialize first, to open a session.")
        session = self._sessions.get(given[_SESSION])
        if (version := given.get(_VERSION)) and version not in self._engine.settings.versions:
            raise HttpError(400, "Unsupported protocol version")
        return session

    async def _check_caller(self, given: dict[str, str], address: Hashable) -> None:
        """Middleware sees only requests, so the rest of a session's traffic must pass it as a `ping`.

        It is not counted as a call: an answer or a cancellation has to get through to a server that is full or ending.
        """
        engine, era, ping = self._engine, self._session_of(given).peer.session, methods.PING.name
        request = Request(0, ping, {}, {}, era.client_of(ping, {}), given, address, Stream(engine.limits))
        request.new_timeout, passed = engine.new_timeout, []

        async def answer(request: Request) -> Json:
            passed.append(result := await era.answer(request))
            return result

        try:
            await wrap(answer, engine.settings.middleware)(request)
        except (Exception, SystemExit) as error:
            is_meant = isinstance(error, RpcError | ToolFailure)
            told = error if is_meant else report_crash(error, ping, engine.settings.on_crash)
            if isinstance(told, RpcError):
                raise HttpError(403, str(told.message), int(told.code)) from None
            raise HttpError(403, str(told), names.INTERNAL_ERROR) from None
        if not passed:
            raise HttpError(403, "The server's middleware did not let it through")

    async def _post(self, scope: Scope, given: dict[str, str], receive: Receive, send: Send) -> None:
        engine, address = self._engine, _address_of(scope)
        if (body := await self._bodies.read(receive, given, address)) is None:
            return await respond(send, _HUNG_UP)
        message, stream = read(engine, body), Stream(engine.limits)
        is_valid = envelope.fault(message) is None
        is_handshake = is_valid and message.get("method") == methods.INITIALIZE.name
        is_claimed = versions.is_stateless(given.get(_VERSION, "")) or says_stateless(message)
        is_request = is_valid and "id" in message and "method" in message
        if not self._has_legacy or (self._has_stateless and is_claimed) or not (is_valid or _SESSION in given):
            if is_request and (is_claimed or not is_handshake):
                _check_mirrors(message, given)
            is_listening = is_request and message["method"] == methods.LISTEN.name
            with self._counted_stream(address, message["id"]) if is_listening else _UNCOUNTED:
                peer = ServerPeer(engine)
                peer.take(message, Delivery(stream, address, given, is_claimed))
                try:
                    return await self._answer(stream, None, receive, send)
                finally:
                    peer.cancel_all()  # so a caller who hangs up cancels the call
        if engine.settings.middleware and not (is_request or is_handshake):
            await self._check_caller(given, address)
        session, extra = HttpSession(engine, address) if is_handshake else self._session_of(given), list[Any]()
        if is_handshake:
            self._sessions.add(session)
            extra.append((_SESSION.encode(), session.id.encode()))
        stream.on_finish = partial(self._sessions.on_answered, session, stream)
        session.peer.take(message, Delivery(stream, address, given))
        try:
            await self._answer(stream, session, receive, send, extra, is_request=is_request)
        finally:
            if session.peer.session.client is None:  # the handshake was refused
                self._sessions.end(session)

    @contextmanager
    def _counted_stream(self, address: Hashable, request_id: Any = None) -> Iterator[None]:
        try:
            self._engine.check_room_for_stream()
            if self._streams[address] >= self._engine.limits.streams_per_caller:
                raise BusyError("Too many streams are open from this address.")
        except BusyError as error:
            raise HttpError(429, error.message, error.code, request_id, RETRY_AFTER) from None
        self._streams[address] += 1
        try:
            yield
        finally:
            self._streams[address] -= 1
            if not self._streams[address]:
                del self._streams[address]

    async def _answer(
        self,
        stream: Stream,
        session: HttpSession | None,
        receive: Receive,
        send: Send,
        extra: Headers = (),
        *,
        is_request: bool = False,
    ) -> None:
        if not stream.is_finished:
            await asyncio.sleep(0)  # many functions wait for nothing, and then nobody has to watch for a hang-up
        if not stream.is_finished or stream.is_streamed:
            hang_up = watch(receive)
            try:
                # A call that is quiet for long becomes a stream, since proxies cut a silent connection.
                is_quiet = not (stream.is_streamed or stream.is_finished or await stream.wait(hang_up))
                if is_quiet or stream.is_streamed:
                    return await self._write(stream, session, hang_up, send, extra)
            finally:
                hang_up.cancel()
        if not stream.is_finished:
            return await respond(send, _HUNG_UP)
        if stream.response is None and session and is_request:  # it was cancelled, and 202 is no answer to a request
            return await respond(send, 200, headers=[(b"content-type", b"text/event-stream")])
        if stream.response is None:
            return await respond(send, 202)
        status = (_LEGACY_STATUSES if session else _STATELESS_STATUSES).get(stream.error_code or 0, 200)
        own = RETRY_AFTER if status == 429 else extra if stream.error_code is None else ()
        return await respond(send, status, stream.response, own)

    async def _write(
        self, stream: Stream, session: HttpSession | None, hang_up: asyncio.Task[None], send: Send, extra: Headers = ()
    ) -> None:
        client = session.peer.session.client if session else None
        with self._sessions.connected(session, stream) if session else nullcontext():
            await stream.write_to(
                send, hang_up, extra, primes=client is not None and client.version >= versions.NEWEST_LEGACY
            )

    async def _get(
        self, session: HttpSession, address: Hashable, given: dict[str, str], receive: Receive, send: Send
    ) -> None:
        stream, (stream_id, _, number) = None, given.get("last-event-id", "")[:40].partition("-")
        if stream_id or number:
            stream = session.streams.get(int(stream_id)) if stream_id.isdecimal() and number.isdecimal() else None
            if stream is None or not stream.rewind(int(number)):
                raise HttpError(410, "That stream can no longer be resumed")
            if stream.is_written:  # a client would resume an empty stream again and again
                return await respond(send, 204)
        # The stream of a call is counted as that call, and can be resumed while the server is ending.
        is_counted = stream is None or stream is session.notifications
        with self._counted_stream(address) if is_counted else _UNCOUNTED:
            hang_up = watch(receive)
            session.connections += 1
            self._engine.streams += is_counted
            try:
                await self._write(stream or self._sessions.open_notifications(session), session, hang_up, send)
            finally:
                hang_up.cancel()
                session.connections -= 1
                self._engine.streams -= is_counted
                self._sessions.touch(session)


def _address_of(scope: Scope) -> Hashable:
    return str(client[0]) if (client := scope.get("client")) else None


def _check_mirrors(request: Any, given: dict[str, str]) -> None:
    params = params_of(request)
    expected = headers.routing_headers(methods.named(request["method"]), params)
    if isinstance(version := meta_of(params).get(names.PROTOCOL_VERSION), str):
        expected[headers.VERSION] = version
    for name, value in expected.items():
        if (said := given.get(name.lower())) != value and not headers.agrees(said, value):
            text = f"The {name} header is missing, or does not match the body"
            raise HttpError(400, text, names.HEADER_MISMATCH, request["id"])
