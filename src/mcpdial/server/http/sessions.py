"""Legacy sessions, and their streams that can be resumed."""

import asyncio
import itertools
import secrets
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import NamedTuple

from ..._wire import names
from ..._wire.codec import Json
from ..engine import ServerEngine
from ..peer import ServerPeer
from .asgi import RETRY_AFTER, HttpError
from .streams import Stream

# After its connection has gone, and its request has been answered.
RESUMABLE_FOR = 30.0
# For each session, of those that were written to their end, and so have most likely arrived.
MAX_KEPT_STREAMS = 16
# In units of `queued_output`, for the kept streams of all sessions.
MAX_KEPT_OUTPUT = 16


class HttpSession:
    """One that is idle is only its peer: the client's handshake, and what it has subscribed to."""

    __slots__ = ("address", "connections", "id", "listener", "notifications", "peer", "streams", "used_at")

    def __init__(self, engine: ServerEngine, address: Hashable) -> None:
        self.address = address
        self.id = secrets.token_hex(16)
        self.peer = ServerPeer(engine)
        self.used_at = monotonic()
        self.connections = 0
        self.streams: dict[int, Stream] = {}
        self.notifications: Stream | None = None
        """The stream of the latest GET."""
        self.listener: Callable[[str, Json], None] | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self.connections or self.peer.running)


class _Kept(NamedTuple):
    """A stream that has no connection."""

    session: HttpSession
    size: int
    expiry: asyncio.TimerHandle


class Sessions:
    """The least recently used come first."""

    def __init__(self, engine: ServerEngine) -> None:
        self._engine = engine
        self._by_id: OrderedDict[str, HttpSession] = OrderedDict()
        self._by_address: dict[Hashable, OrderedDict[str, HttpSession]] = {}
        self._stream_ids = itertools.count(1)
        self._written: OrderedDict[Stream, _Kept] = OrderedDict()
        self._unwritten: OrderedDict[Stream, _Kept] = OrderedDict()
        self._kept_size = 0
        engine.on_closing.add(self._end_notifications)

    def add(self, session: HttpSession) -> None:
        limits = self._engine.limits
        if own := self._by_address.get(session.address):  # first, so that a flood does not end the sessions of others
            self._make_room(own, limits.sessions_per_caller)
        self._make_room(self._by_id, limits.sessions)
        self._by_id[session.id] = self._by_address.setdefault(session.address, OrderedDict())[session.id] = session

    def _make_room(self, sessions: OrderedDict[str, HttpSession], limit: int) -> None:
        for _ in range(min(len(sessions), 100)):  # a few at a time keep up with the additions
            oldest = next(iter(sessions.values()))
            if oldest.is_busy:
                self.touch(oldest)
            elif len(sessions) >= limit or self._has_expired(oldest):
                self.end(oldest)
            else:
                break
        if len(sessions) >= limit:
            raise HttpError(429, "There are too many sessions", names.SERVER_BUSY, headers=RETRY_AFTER)

    def _has_expired(self, session: HttpSession) -> bool:
        return not session.is_busy and monotonic() > session.used_at + self._engine.limits.session_idle_time

    def get(self, session_id: str) -> HttpSession:
        session = self._by_id.get(session_id)
        if session is not None and self._has_expired(session):
            self.end(session)
        if session is None or session_id not in self._by_id:
            raise HttpError(404, "Unknown session")
        self.touch(session)
        return session

    def touch(self, session: HttpSession) -> None:
        session.used_at = monotonic()
        if session.id in self._by_id:
            self._by_id.move_to_end(session.id)
            self._by_address[session.address].move_to_end(session.id)

    def end(self, session: HttpSession) -> None:
        if self._by_id.pop(session.id, None):
            del self._by_address[session.address][session.id]
            if not self._by_address[session.address]:
                del self._by_address[session.address]
        session.peer.cancel_all()
        for stream in list(session.streams.values()):
            self._forget(session, stream)

    def open_notifications(self, session: HttpSession) -> Stream:
        """It takes the place of an earlier one, whose connection may be dead without anyone knowing."""
        if session.notifications is not None:
            self._forget(session, session.notifications)
        session.notifications = stream = Stream(self._engine.limits)
        session.listener = session.peer.session.listener(stream.send)
        self._engine.listeners.add(session.listener)
        return stream

    @contextmanager
    def connected(self, session: HttpSession, stream: Stream) -> Iterator[None]:
        """While a connection writes the stream. Afterwards it is kept, for the client to resume it."""
        if stream.id is None:
            stream.id = next(self._stream_ids)
            session.streams[stream.id] = stream
        self._stop_keeping(stream)
        stream.connections += 1
        try:
            yield
        finally:
            stream.connections -= 1
            if stream.is_finished or stream is session.notifications:
                self._forget_later(session, stream)

    def on_answered(self, session: HttpSession, stream: Stream) -> None:
        self.touch(session)
        self._forget_later(session, stream)

    def _forget_later(self, session: HttpSession, stream: Stream) -> None:
        if stream.id not in session.streams or stream.connections:
            return
        self._stop_keeping(stream)
        expiry, limits = self._engine.loop.call_later(RESUMABLE_FOR, self._forget, session, stream), self._engine.limits
        (self._written if stream.is_written else self._unwritten)[stream] = _Kept(session, stream.size, expiry)
        self._kept_size += stream.size
        for each in [each for each in session.streams.values() if each in self._written][:-MAX_KEPT_STREAMS]:
            self._forget(session, each)
        while (count := len(self._written) + len(self._unwritten)) > 1 and (
            count > limits.streams or self._kept_size > MAX_KEPT_OUTPUT * limits.queued_output
        ):
            oldest, kept = next(iter((self._written or self._unwritten).items()))
            self._forget(kept.session, oldest)

    def _stop_keeping(self, stream: Stream) -> None:
        if kept := self._written.pop(stream, None) or self._unwritten.pop(stream, None):
            kept.expiry.cancel()
            self._kept_size -= kept.size

    def _forget(self, session: HttpSession, stream: Stream) -> None:
        self._stop_keeping(stream)
        session.streams.pop(stream.id or 0, None)
        if stream is session.notifications and session.listener is not None:
            self._engine.listeners.discard(session.listener)
            session.notifications = session.listener = None
        stream.on_finish = None
        stream.finish(None)

    def _end_notifications(self) -> None:
        for session in self._by_id.values():
            if session.notifications is not None:
                self._forget(session, session.notifications)
