"""The POST, GET and DELETE of legacy sessions."""

import asyncio
from contextlib import nullcontext
from functools import partial
from typing import Any

from ..._wire import headers, methods, names, versions
from ..._wire.codec import Json
from ..engine import MISSED, ServerEngine
from ..eras import seconds_left
from ..errors import BusyError, RpcError, ToolFailure, UnknownSessionError, report_crash
from ..peer import Delivery
from ..replicas.relay import holder_of
from ..request import NoOutput, Request, wrap
from ..users import User
from .answers import Answers
from .asgi import Headers, HttpError, Send, respond
from .exchange import Exchange
from .sessions import NOTIFICATIONS, HttpSession, Sessions
from .sharing import SharedSessions, pass_on
from .state_sizes import size_of
from .streams import Stream, watch

SESSION, VERSION = headers.SESSION.lower(), headers.VERSION.lower()


class LegacyEndpoint:
    """Its requests have passed the guard and `auth`."""

    def __init__(self, engine: ServerEngine, answers: Answers) -> None:
        self._engine, self._answers = engine, answers
        self._sessions = Sessions(engine)
        self._shared = SharedSessions(engine, self._sessions) if engine.settings.is_shared else None

    async def _session_of(self, exchange: Exchange) -> HttpSession:
        if (session_id := exchange.headers.get(SESSION)) is None:
            raise HttpError(400, f"{headers.SESSION} is required. Send initialize first, to open a session.")
        session = self._sessions.get(session_id, exchange.user_id, exchange.caller)
        session.peer.session.save = session.peer.session.save or partial(self._save, session.key)
        if self._shared is not None:
            await self._shared.join(session)
            if self._sessions.known(session.key) is not session:
                raise UnknownSessionError
        if (version := exchange.headers.get(VERSION)) and version not in self._engine.settings.versions:
            raise HttpError(400, "Unsupported protocol version")
        return session

    async def _save(self, key: str, change: Json, subscriber: User | None) -> None:
        """Make room for a change of a session's state, and give it to the other replicas."""
        if (session := self._sessions.known(key)) is None:
            raise UnknownSessionError
        sizes, era = self._sessions.state_sizes, session.peer.session
        size = size_of(era.state | change)
        while (keys := sizes.over_limit(key, session.caller, size)) is not None:
            idle = (each for each in keys if (other := self._sessions.known(each)) is None or not other.is_busy)
            if (oldest := next(idle, None)) is None:
                raise BusyError("The server cannot keep more subscriptions now.")
            await self._end(oldest)
        sizes.put(key, session.caller, size)  # first, since a write that fails may have been made
        if self._shared is not None:
            await self._shared.save(key, change, subscriber)
            sizes.put(key, session.caller, size_of(era.state | change))  # with the changes that came meanwhile

    async def _end(self, key: str) -> None:
        if self._shared is not None:
            await self._shared.end(key)
        if (session := self._sessions.known(key)) is not None:
            self._sessions.end(session)
        else:
            self._sessions.note_ended(key)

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

    async def post(
        self, exchange: Exchange, message: Any, delivery: Delivery, stream: Stream, *, is_request: bool, opens: bool
    ) -> None:
        if opens:
            session = HttpSession(self._engine, exchange.caller, exchange.user_id, next(self._sessions.keys))
            self._sessions.add(session)
        else:
            session = await self._session_of(exchange)
        if not (is_request or opens):
            await self._check_caller(exchange, session)
            await pass_on(self._engine, session, message)
        stream.on_finish = partial(self._sessions.on_answered, session, stream)
        session.peer.take(message, delivery)
        try:
            write = partial(self._write, stream, session, exchange.send)
            if not await self._answers.has_streamed(exchange, delivery, stream, write):
                extra = self._id_header(session, stream) if opens else ()
                await self._answers.respond(exchange, delivery, stream, extra, is_legacy=True)
        finally:
            if not session.id:  # the handshake was refused
                self._sessions.end(session)

    def _id_header(self, session: HttpSession, stream: Stream) -> Headers:
        if stream.response is None or stream.error_code is not None or (client := session.peer.session.client) is None:
            return ()
        return [(SESSION.encode(), self._sessions.give_id(session, client).encode())]

    async def _write(self, stream: Stream, session: HttpSession, send: Send, hang_up: asyncio.Task[None]) -> None:
        with self._sessions.connected(session, stream):
            await stream.write_to(send, hang_up, primes=_primes(session))

    async def delete(self, exchange: Exchange) -> None:
        await self._check_caller(exchange, session := await self._session_of(exchange))
        await self._end(session.key)
        await respond(exchange.send, 204)

    async def get(self, exchange: Exchange) -> None:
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
        with self._answers.counted_stream(exchange.caller) if is_for_changes else nullcontext():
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
                await self._write(stream, session, exchange.send, hang_up)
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
        hang_up, following = watch(exchange.receive), asyncio.Task(shared.follow(session, copy, int(number)))
        self._engine.on_closing.add(end := partial(copy.finish, None))
        try:
            await copy.write_to(exchange.send, hang_up, primes=_primes(session))
        finally:
            self._engine.on_closing.discard(end)
            hang_up.cancel()
            following.cancel()


def _primes(session: HttpSession) -> bool:
    client = session.peer.session.client
    return client is not None and client.version >= versions.NEWEST_LEGACY
