"""Routes each HTTP request: to a peer of its own if it is stateless, and otherwise to its session's."""

import asyncio
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

from ..._wire import envelope, headers, methods, names, versions
from ..._wire.codec import Json, dump
from ..._wire.envelope import meta_of, params_of
from .. import request_log
from ..engine import MISSED, ServerEngine
from ..eras import seconds_left
from ..errors import BusyError, RpcError, ScopeError, ToolFailure, UnknownSessionError, report_crash
from ..peer import Delivery, ServerPeer, read, says_stateless
from ..replicas.relay import holder_of
from ..request import NoOutput, Request, caller_of, wrap
from ..users import User
from .asgi import RETRY_AFTER, Bodies, Headers, HttpError, Receive, Scope, Send, adding_headers, headers_of, respond
from .bearer import WELL_KNOWN, BearerAuth
from .exchange import HUNG_UP, Exchange, status_of
from .guard import Guard
from .sessions import NOTIFICATIONS, HttpSession, Sessions
from .sharing import SharedSessions
from .streams import Stream, watch

_SESSION, _VERSION = headers.SESSION.lower(), headers.VERSION.lower()
_UNCOUNTED = nullcontext()
_HEALTH = "/health"


class Endpoint:
    """The ASGI application of one engine."""

    def __init__(self, engine: ServerEngine) -> None:
        self._engine, settings = engine, engine.settings
        self._guard = Guard(settings)
        self._auth = None if settings.auth is None else BearerAuth(engine, settings.auth)
        self._sessions = Sessions(engine)
        self._shared = SharedSessions(engine, self._sessions) if settings.is_shared else None
        self._bodies = Bodies(engine.limits, engine.services.timeouts)
        self._streams: Counter[Hashable] = Counter()
        own = {"", "/mcp", unquote(urlsplit(settings.url or "").path).rstrip("/")}
        # What each path is for.
        self._paths = {each + suffix: suffix for each in own for suffix in (_HEALTH, WELL_KNOWN)}
        self._paths |= {WELL_KNOWN + each: WELL_KNOWN for each in own} | dict.fromkeys(own, "")
        self._has_stateless = any(map(versions.is_stateless, settings.versions))
        self._has_legacy = not all(map(versions.is_stateless, settings.versions))

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        given, path, address = headers_of(scope), scope["path"].rstrip("/"), _address_of(scope)
        exchange = Exchange(scope, receive, send, given, address, address)
        # Where it is mounted, the path still begins with that place.
        if (place := self._paths.get(path)) is None:
            place = self._paths.get(path.removeprefix(scope.get("root_path", "").rstrip("/")))
        try:
            if not self._engine.relay.has_started:  # the store may have the secret
                await self._engine.relay.start()
            if place == _HEALTH and scope["method"] in ("GET", "HEAD"):  # a probe knows the server by its address
                return await self._health(send)
            self._guard.check(scope, given)
            if "origin" in given and (granted := self._guard.cors_headers(scope["method"], given)):
                exchange.send = send = adding_headers(send, granted)
                if scope["method"] == "OPTIONS":
                    return await respond(send, 204)
            if place == WELL_KNOWN and self._auth is not None and scope["method"] in ("GET", "HEAD"):
                return await respond(send, 200, self._auth.metadata())
            if place != "":
                raise HttpError(404, "There is nothing here. The endpoint is at /mcp.")
            if self._auth is not None:
                exchange.user = await self._auth.user_of(scope, given, address)
                exchange.caller = caller_of(exchange.user, address)
            if scope["method"] == "POST":
                await self._post(exchange)
            elif scope["method"] not in ("GET", "DELETE") or not self._has_legacy or _SESSION not in given:
                raise HttpError(405, "Send requests with POST", headers=[(b"allow", b"POST")])
            else:
                await (self._get if scope["method"] == "GET" else self._delete)(exchange)
        except (HttpError, RpcError) as error:
            if isinstance(error, RpcError):  # of the store or the relay
                status, extra = status_of(error.code, error, is_legacy=True)
                error = HttpError(502 if status == 200 else status, error.message, error.code, headers=extra)
            request_log.log_refusal(error.code, exchange.user, address, error.status)
            await respond(send, error.status, error.body, error.headers)

    async def _health(self, send: Send) -> None:
        """Without its store a replica still serves, so a balancer must not take them all out."""
        engine = self._engine
        status = "stopping" if engine.is_closing else "ok" if engine.relay.store.is_up else "degraded"
        body = dump({"status": status, "store": "up" if engine.relay.store.is_up else "down"})
        await respond(send, 503 if engine.is_closing else 200, body, [(b"cache-control", b"no-store")])

    async def _session_of(self, exchange: Exchange) -> HttpSession:
        if (session_id := exchange.headers.get(_SESSION)) is None:
            raise HttpError(400, f"{headers.SESSION} is required. Send initialize first, to open a session.")
        session = self._sessions.get(session_id, exchange.user_id, exchange.caller)
        if self._shared is not None:
            await self._shared.join(session)
            if self._sessions.known(session.key) is not session:
                raise UnknownSessionError
        if (version := exchange.headers.get(_VERSION)) and version not in self._engine.settings.versions:
            raise HttpError(400, "Unsupported protocol version")
        return session

    async def _check_caller(self, exchange: Exchange, session: HttpSession) -> User | None:
        """Middleware sees only requests, so the rest of a session's traffic must pass it as a `ping`.

        It is not counted as a call: an answer or a cancellation has to get through to a server that is full or ending.
        """
        engine, era, ping = self._engine, session.peer.session, methods.PING.name
        if not engine.settings.middleware:
            return exchange.user
        client = era.client_of(ping, {})
        request = Request(0, ping, {}, {}, client, exchange.headers, exchange.address, NoOutput(), exchange.user)
        request.new_timeout, passed = engine.new_timeout, []

        async def answer(request: Request) -> Json:
            passed.append(result := await era.answer(request))
            return result

        try:
            await wrap(answer, engine.settings.middleware)(request)
        except UnknownSessionError:
            raise
        except (Exception, SystemExit) as error:
            is_meant = isinstance(error, RpcError | ToolFailure)
            told = error if is_meant else report_crash(error, ping, engine.settings.on_crash, exchange.headers)
            if isinstance(told, RpcError):
                raise HttpError(403, str(told.message), int(told.code)) from None
            raise HttpError(403, str(told), names.INTERNAL_ERROR) from None
        if not passed:
            raise HttpError(403, "The server's middleware did not let it through")
        if self._sessions.known(session.key) is not session:
            raise UnknownSessionError
        return request.user

    async def _post(self, exchange: Exchange) -> None:
        engine, given = self._engine, exchange.headers
        if (body := await self._bodies.read(exchange.receive, given, exchange.caller)) is None:
            return await respond(exchange.send, HUNG_UP)
        message, stream = read(engine, body), Stream(engine.limits)
        delivery = Delivery(stream, exchange.address, given, exchange.user)
        is_valid = envelope.fault(message) is None
        is_handshake = is_valid and message.get("method") == methods.INITIALIZE.name
        is_claimed = versions.is_stateless(given.get(_VERSION, "")) or says_stateless(message)
        is_request = is_valid and "id" in message and "method" in message
        if not self._has_legacy or (self._has_stateless and is_claimed) or not (is_valid or _SESSION in given):
            if is_request and (is_claimed or not is_handshake):
                _check_mirrors(message, given)
            is_listening = is_request and message["method"] == methods.LISTEN.name
            with self._counted_stream(exchange.caller, message["id"]) if is_listening else _UNCOUNTED:
                peer, delivery.claims_stateless = ServerPeer(engine), is_claimed
                peer.take(message, delivery)
                try:
                    return await self._answer(exchange, delivery, stream, None)
                finally:
                    peer.cancel_all()  # so a caller who hangs up cancels the call
        if is_handshake:
            self._sessions.add(session := HttpSession(engine, exchange.caller, exchange.user_id))
        else:
            session = await self._session_of(exchange)
        if not (is_request or is_handshake):
            await self._check_caller(exchange, session)
            if self._shared is not None:
                await self._shared.pass_on(session, message)
        stream.on_finish = partial(self._sessions.on_answered, session, stream)
        session.peer.take(message, delivery)
        try:
            await self._answer(exchange, delivery, stream, session)
        finally:
            if not session.id:  # the handshake was refused
                self._sessions.end(session)

    @contextmanager
    def _counted_stream(self, caller: Hashable, request_id: Any = None) -> Iterator[None]:
        try:
            self._engine.check_room_for_stream()
            if self._streams[caller] >= self._engine.limits.streams_per_caller:
                raise BusyError("Too many streams are open for this caller.")
        except BusyError as error:
            raise HttpError(429, error.message, error.code, request_id, RETRY_AFTER) from None
        self._streams[caller] += 1
        try:
            yield
        finally:
            self._streams[caller] -= 1
            if not self._streams[caller]:
                del self._streams[caller]

    async def _answer(
        self, exchange: Exchange, delivery: Delivery, stream: Stream, session: HttpSession | None
    ) -> None:
        send, request = exchange.send, None if delivery.is_batch else delivery.request
        if not stream.is_finished:
            await asyncio.sleep(0)  # many functions wait for nothing, and then nobody has to watch for a hang-up
        if not stream.is_finished or stream.is_streamed:
            hang_up = watch(exchange.receive)
            try:
                # A call that is quiet for long becomes a stream, since proxies cut a silent connection.
                while not (stream.is_streamed or stream.is_finished or await stream.wait(hang_up)):
                    stream.is_streamed |= not (stream.is_finished or self._awaits_headers(request))
                if stream.is_streamed:
                    return await self._write(stream, session, hang_up, send)
            finally:
                hang_up.cancel()
        if not stream.is_finished:
            return await respond(send, HUNG_UP)
        if stream.response is None and session and request:  # it was cancelled, and 202 is no answer to a request
            return await respond(send, 200, headers=[(b"content-type", b"text/event-stream")])
        if stream.response is None:
            return await respond(send, 202)
        status, extra = 200, list[Any]()
        if stream.error_code is not None:
            status, extra[:] = self._error_status(exchange, request, stream.error_code, is_legacy=session is not None)
        elif session and not session.id and (client := session.peer.session.client):
            extra.append((_SESSION.encode(), self._sessions.give_id(session, client).encode()))
        return await respond(send, status, stream.response, extra)

    def _awaits_headers(self, request: Request | None) -> bool:
        """A session's id, or a challenge, may still have to go into them."""
        if request is None or request.method == methods.INITIALIZE.name:
            return request is not None
        return self._auth is not None and request.scopes is None

    def _error_status(
        self, exchange: Exchange, request: Request | None, code: int, *, is_legacy: bool
    ) -> tuple[int, Headers]:
        error = request and request.error
        if request is not None and isinstance(error, ScopeError) and self._auth is not None:
            return 403, self._auth.scope_challenge(exchange.scope, request.user, error.scopes)
        return status_of(code, error or None, is_legacy=is_legacy)

    async def _write(
        self, stream: Stream, session: HttpSession | None, hang_up: asyncio.Task[None], send: Send
    ) -> None:
        with self._sessions.connected(session, stream) if session else nullcontext():
            await stream.write_to(send, hang_up, primes=_primes(session))

    async def _delete(self, exchange: Exchange) -> None:
        await self._check_caller(exchange, session := await self._session_of(exchange))
        if self._shared is not None:
            await self._shared.end(session)
        self._sessions.end(session)
        await respond(exchange.send, 204)

    async def _get(self, exchange: Exchange) -> None:
        user = await self._check_caller(exchange, session := await self._session_of(exchange))
        stream_id, _, number = exchange.headers.get("last-event-id", "")[:80].rpartition("-")
        stream = session.streams.get(stream_id)
        if stream is not None and not (number.isdecimal() and stream.rewind(int(number))):
            stream = None
        if stream is not None and stream.is_written:  # a client would resume an empty stream again and again
            return await respond(exchange.send, 204)
        is_for_changes = not (stream_id or number) or stream_id.endswith(NOTIFICATIONS)
        if stream is None and not is_for_changes:
            return await self._resume_elsewhere(exchange, session, stream_id, number)
        # The stream of a call is counted as that call, and can be resumed while the server is ending.
        with self._counted_stream(exchange.caller) if is_for_changes else _UNCOUNTED:
            hang_up, expiry = watch(exchange.receive), None
            if is_for_changes:
                session.peer.session.subscriber = user
                if self._shared is not None:
                    self._shared.on_notifications(session)
                if (seconds := seconds_left(user)) is not None:
                    expiry = self._engine.loop.call_later(seconds, hang_up.cancel)
            if stream is None:
                stream = self._sessions.open_notifications(session)
                if stream_id and session.listener is not None:  # what came after that event is not here
                    session.listener(MISSED, {})
            session.connections += 1
            self._engine.streams += is_for_changes
            try:
                await self._write(stream, session, hang_up, exchange.send)
            finally:
                hang_up.cancel()
                if expiry is not None:
                    expiry.cancel()
                session.connections -= 1
                self._engine.streams -= is_for_changes
                self._sessions.touch(session)

    async def _resume_elsewhere(self, exchange: Exchange, session: HttpSession, stream_id: str, number: str) -> None:
        shared, is_elsewhere = self._shared, number.isdecimal() and holder_of(stream_id) != self._engine.relay.id
        if not (shared and is_elsewhere) or (has_more := await shared.rewind(session, stream_id, int(number))) is None:
            raise HttpError(410, "That stream can no longer be resumed")
        if not has_more:
            return await respond(exchange.send, 204)
        copy = Stream(self._engine.limits, int(number))
        copy.id, copy.is_streamed = stream_id, True
        hang_up, following = watch(exchange.receive), asyncio.Task(shared.follow(session, copy))
        self._engine.on_closing.add(end := partial(copy.finish, None))
        try:
            await copy.write_to(exchange.send, hang_up, primes=_primes(session))
        finally:
            self._engine.on_closing.discard(end)
            hang_up.cancel()
            following.cancel()


def _primes(session: HttpSession | None) -> bool:
    client = session.peer.session.client if session else None
    return client is not None and client.version >= versions.NEWEST_LEGACY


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
