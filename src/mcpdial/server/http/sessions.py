"""Legacy sessions, and their streams that can be resumed."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import NamedTuple

from ..._wire import names
from ..._wire.codec import Json
from ..engine import ServerEngine
from ..peer import ServerPeer
from ..request import Client
from .asgi import RETRY_AFTER, HttpError
from .session_ids import Handshake, key_of, new_keys, read_id, write_id
from .state_sizes import StateSizes
from .streams import Stream

# After its connection has gone, and its request has been answered.
RESUMABLE_FOR = 30.0
# For each session, of those that were written to their end, and so have most likely arrived.
MAX_KEPT_STREAMS = 16
# In units of `queued_output`, for the kept streams of all sessions.
MAX_KEPT_OUTPUT = 16
MAX_ENDED = 10_000
# Ends the id of a GET's stream, which any replica can take up.
NOTIFICATIONS = "n"


class HttpSession:
    """One that is idle is only its peer: the client's handshake, and what it has subscribed to."""

    __slots__ = (
        "caller",
        "changes",
        "connections",
        "id",
        "is_current",
        "is_restored",
        "key",
        "listener",
        "notifications",
        "peer",
        "streams",
        "used_at",
        "user_id",
    )

    def __init__(
        self, engine: ServerEngine, caller: Hashable, user_id: str | None, key: str, session_id: str = ""
    ) -> None:
        self.caller = caller
        self.user_id = user_id
        """As `auth` has it. Middleware's user is known only later, so the peer checks that."""
        self.id, self.key = session_id, key
        self.is_restored = bool(session_id)
        self.is_current = not session_id
        """Its state has all that the store has."""
        self.changes = 0
        # A question's id says which replica waits for the answer, and no other replica or restart gives it again.
        self.peer = ServerPeer(engine, engine.relay.ids)
        self.used_at = monotonic()
        self.connections = 0
        self.streams: dict[str, Stream] = {}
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
        self.keys = new_keys()
        self.state_sizes = StateSizes(engine.limits)
        self._by_key: OrderedDict[str, HttpSession] = OrderedDict()
        self._by_caller: dict[Hashable, OrderedDict[str, HttpSession]] = {}
        self._ended: OrderedDict[str, None] = OrderedDict()
        """The keys of the latest to end, of those whose ids would bring them back."""
        self._written: OrderedDict[Stream, _Kept] = OrderedDict()
        self._unwritten: OrderedDict[Stream, _Kept] = OrderedDict()
        self._kept_size = 0
        engine.on_closing.add(self._end_notifications)

    def __iter__(self) -> Iterator[HttpSession]:
        return iter(list(self._by_key.values()))

    def add(self, session: HttpSession) -> None:
        limits = self._engine.limits
        if own := self._by_caller.get(session.caller):  # first, so that a flood does not end the sessions of others
            self._make_room(own, limits.sessions_per_caller)
        self._make_room(self._by_key, limits.sessions)
        self._by_key[session.key] = self._by_caller.setdefault(session.caller, OrderedDict())[session.key] = session

    def give_id(self, session: HttpSession, client: Client) -> str:
        """Once its handshake has been accepted."""
        engine, expires_at = self._engine, int(time.time() + min(self._engine.limits.session_time, 1e9)) + 1
        handshake = Handshake(client, session.peer.session.owner, engine.relay.id, expires_at)
        session.id = write_id(engine.settings.signer, session.key, session.user_id, handshake)
        return session.id

    def _make_room(self, sessions: OrderedDict[str, HttpSession], limit: int) -> None:
        for _ in range(min(len(sessions), 100)):  # a few at a time keep up with the additions
            oldest = next(iter(sessions.values()))
            if oldest.is_busy:
                self.touch(oldest)
            elif len(sessions) >= limit or self._has_expired(oldest):
                self._drop(oldest)
            else:
                break
        if len(sessions) >= limit:
            raise HttpError(429, "There are too many sessions", names.SERVER_BUSY, headers=RETRY_AFTER)

    def _has_expired(self, session: HttpSession) -> bool:
        return not session.is_busy and monotonic() > session.used_at + self._engine.limits.session_idle_time

    def known(self, key: str) -> HttpSession | None:
        return self._by_key.get(key)

    def get(self, session_id: str, user_id: str | None, caller: Hashable) -> HttpSession:
        if (session := self._by_key.get(key := key_of(session_id))) is not None and self._has_expired(session):
            self._drop(session)
        if (session := self._by_key.get(key)) is None:
            session = self._restored(session_id, user_id, caller)
        if session is None or session.id != session_id or session.user_id != user_id:
            raise HttpError(404, "Unknown session")
        self.touch(session)
        return session

    def _restored(self, session_id: str, user_id: str | None, caller: Hashable) -> HttpSession | None:
        engine = self._engine
        handshake = None if key_of(session_id) in self._ended else read_id(engine.settings.signer, session_id, user_id)
        # With no shared store, one that began here and is gone has ended.
        if handshake is None or (handshake.replica == engine.relay.id and not engine.settings.is_shared):
            return None
        if handshake.client.version not in engine.settings.versions:
            return None
        session = HttpSession(engine, caller, user_id, key_of(session_id), session_id)
        session.peer.session.client, session.peer.session.owner = handshake.client, handshake.owner
        self.add(session)
        return session

    def touch(self, session: HttpSession) -> None:
        session.used_at = monotonic()
        if self._by_key.get(session.key) is session:
            self._by_key.move_to_end(session.key)
            self._by_caller[session.caller].move_to_end(session.key)

    def _drop(self, session: HttpSession) -> None:
        """Its id brings it back, unless that would lose what its client has set."""
        if session.peer.session.state and not self._engine.settings.is_shared:
            self.end(session)
        else:
            self._remove(session)

    def end(self, session: HttpSession) -> None:
        if session.id and (session.is_restored or self._engine.settings.is_shared):
            self.note_ended(session.key)
        self.state_sizes.forget(session.key)
        self._remove(session)

    def note_ended(self, key: str) -> None:
        self.state_sizes.forget(key)
        self._ended[key] = None
        if len(self._ended) > MAX_ENDED:
            self._ended.popitem(last=False)

    def _remove(self, session: HttpSession) -> None:
        if self._by_key.get(session.key) is session:
            del self._by_key[session.key], self._by_caller[session.caller][session.key]
            if not self._by_caller[session.caller]:
                del self._by_caller[session.caller]
        session.peer.cancel_all()
        for stream in list(session.streams.values()):
            self._forget(session, stream)

    def close_notifications(self, session: HttpSession) -> None:
        if session.notifications is not None:
            self._forget(session, session.notifications)

    def open_notifications(self, session: HttpSession) -> Stream:
        """It takes the place of an earlier one, whose connection may be dead without anyone knowing."""
        self.close_notifications(session)
        session.notifications = stream = Stream(self._engine.limits)
        stream.id = next(self._engine.relay.ids) + NOTIFICATIONS
        session.listener = session.peer.session.listen(stream.send)
        return stream

    @contextmanager
    def connected(self, session: HttpSession, stream: Stream) -> Iterator[None]:
        """While a connection writes the stream. Afterwards it is kept, for the client to resume it."""
        if stream.id is None:
            stream.id = next(self._engine.relay.ids)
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
        session.streams.pop(stream.id or "", None)
        if stream is session.notifications and session.listener is not None:
            session.peer.session.stop_listening(session.listener)
            session.notifications = session.listener = None
        stream.on_finish = None
        stream.finish(None)

    def _end_notifications(self) -> None:
        for session in self._by_key.values():
            self.close_notifications(session)
