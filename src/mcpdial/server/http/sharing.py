"""Keeps a legacy session the same on all replicas, and takes its messages to the one that holds their call.

The store has a record only for a session whose client has set something. One that has ended is a field in its group's.
"""

import asyncio
from contextlib import suppress
from contextvars import Context
from dataclasses import replace
from typing import Any

from ..._wire import envelope, methods
from ..._wire.codec import Json
from ..engine import MISSED, ServerEngine
from ..errors import RpcError, UnavailableError
from ..peer import Delivery
from ..replicas.relay import Emit, GoneError, holder_of, is_replica
from ..request import NoOutput
from ..users import User
from .session_ids import place_of
from .sessions import HttpSession, Sessions
from .streams import Stream

# Of the id in a cancellation, which goes to every replica.
MAX_ID = 1024
_ELSEWHERE = "The process that asked this cannot be reached. Several processes need a store that they share."


class SharedSessions:
    """For an engine with a shared store."""

    def __init__(self, engine: ServerEngine, sessions: Sessions) -> None:
        self._engine, self._sessions, self._relay = engine, sessions, engine.relay
        self._reloading: asyncio.Task[None] | None = None
        self._relay.listeners["session"] = self._on_news
        self._relay.handlers["session.answer"] = self._on_answer
        self._relay.handlers["session.resume"] = self._on_resume
        self._relay.on_missed.append(self._on_missed)
        engine.on_closing.add(self._stop_reloading)

    # State.

    async def join(self, session: HttpSession) -> None:
        """While the store is down, a session is served as far as it is known."""
        with suppress(UnavailableError):
            while not session.is_current:
                changes, era = session.changes, session.peer.session
                record = await self._read(session.key)
                if changes != session.changes:  # the record may be older than that news
                    continue
                # The store may have lost a subscription, and one too many does less harm than one too few.
                lost = {name: value for name, value in era.state.items() if name not in record}
                self._apply(session, record)
                if lost and not record.get("has_ended"):
                    await self.save(session.key, lost)
                session.is_current = True

    async def _read(self, key: str) -> Json:
        group, place = place_of(key)
        if place in await self._relay.store.get(f"ended:{group}"):
            return {"has_ended": True}
        return await self._relay.store.get(f"session:{key}")

    async def save(self, key: str, change: Json, subscriber: User | None = None) -> None:
        await self._relay.store.put(f"session:{key}", change, self._engine.limits.session_time)
        # The replica with the GET stream knows only the token that opened it, which may be from before a step-up.
        scopes = {} if subscriber is None else {"scopes": sorted(subscriber.scopes)}
        await self._relay.tell("session", {"key": key, "change": change} | scopes)

    def _apply(self, session: HttpSession, change: Json) -> None:
        session.changes += 1
        if change.get("has_ended"):
            self._sessions.end(session)
        else:
            session.peer.session.update(change)

    async def end(self, key: str) -> None:
        store, (group, place) = self._relay.store, place_of(key)
        await store.put(f"ended:{group}", {place: 1}, self._engine.limits.session_time)
        await self._relay.tell("session", {"key": key, "change": {"has_ended": True}})
        with suppress(UnavailableError):  # a session with no state may have a record too, if it has unsubscribed
            await store.put(f"session:{key}", {}, 0)  # which expires it

    def _on_missed(self) -> None:
        for session in self._sessions:
            session.is_current = False
        self._stop_reloading()
        if not self._engine.is_closing:
            self._reloading = asyncio.Task(self._reload(), context=Context())

    async def _reload(self) -> None:
        """The others can wait for their next request."""
        for session in self._sessions:
            if session.is_busy or session.peer.session.state:
                before = session.peer.session.state
                await self.join(session)
                if session.listener is not None and session.peer.session.state != before:
                    session.listener(MISSED, {})

    def _stop_reloading(self) -> None:
        if self._reloading is not None:
            self._reloading.cancel()

    # Messages.

    def on_notifications(self, session: HttpSession) -> None:
        """Its GET stream is here now, so that another replica's must end."""
        self._relay.post("session", {"key": session.key, "has_stream": True})

    def _on_news(self, news: Json) -> None:
        if (session := self._sessions.known(news["key"])) is None:
            if "has_ended" in news.get("change", ()):  # for when the store is down, or has lost it
                self._sessions.note_ended(news["key"])
        elif "change" in news:
            if "scopes" in news and (era := session.peer.session).subscriber is not None:
                era.subscriber = replace(era.subscriber, scopes=news["scopes"])
            self._apply(session, news["change"])
        elif "cancel" in news:
            session.peer.cancel(news["cancel"])
        elif "has_stream" in news:
            self._sessions.close_notifications(session)

    async def _on_answer(self, params: Json, _: Emit) -> None:
        if (session := self._sessions.known(params["key"])) is not None:
            session.peer.take(params["message"], Delivery(NoOutput()))

    # The stream of a call that another replica runs.

    async def rewind(self, session: HttpSession, stream_id: str, last_seen: int) -> bool | None:
        """Whether it has more to come, or None if it cannot be resumed."""
        params = {"key": session.key, "stream": stream_id, "last_seen": last_seen}
        try:
            return await self._relay.ask(holder_of(stream_id), "session.resume", params)  # type: ignore[no-any-return]
        except GoneError:
            self._relay.check_not_recovering()
            return None

    async def follow(self, session: HttpSession, copy: Stream, last_seen: int) -> None:
        """Fill a stream with the events of the one that has its id. If that fails, the client tries again."""
        params = {"key": session.key, "stream": copy.id, "last_seen": last_seen, "follows": True}
        try:
            with suppress(GoneError, RpcError):
                holder = holder_of(copy.id or "")
                await self._relay.ask(holder, "session.resume", params, lambda frame: copy.send(frame.encode()))
        finally:
            copy.finish(None)

    async def _on_resume(self, params: Json, emit: Emit) -> bool | None:
        session = self._sessions.known(params["key"])
        if session is None or (stream := session.streams.get(params["stream"])) is None:
            return None
        # Also before following, since the old connection may have taken more events after the first question.
        if not stream.rewind(params["last_seen"]):
            return None
        if params.get("follows"):
            with self._sessions.connected(session, stream):
                await stream.pass_on(emit)
        return not stream.is_written


async def pass_on(engine: ServerEngine, session: HttpSession, value: Any) -> None:
    """The answers and cancellations in a body that are for no call here. A client is told if one is lost."""
    relay, is_shared = engine.relay, engine.settings.is_shared
    for message in value if type(value) is list else [value]:
        if envelope.fault(message) is not None:
            continue
        if is_shared and message.get("method") == methods.CANCELLED.name:
            request_id = envelope.params_of(message).get("requestId")
            is_id = type(request_id) in (int, float) or (type(request_id) is str and len(request_id) <= MAX_ID)
            if is_id and request_id not in session.peer.running:
                await relay.tell("session", {"key": session.key, "cancel": request_id})
        elif "method" not in message and is_replica(holder := holder_of(str(message["id"]))) and holder != relay.id:
            if not is_shared:
                raise UnavailableError(_ELSEWHERE)
            try:
                await relay.ask(holder, "session.answer", {"key": session.key, "message": message})
            except GoneError:
                raise UnavailableError("The replica that asked this cannot be reached.") from None
