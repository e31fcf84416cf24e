"""Messages between replicas. Each engine is one, with an id and a channel of its own."""

import asyncio
import itertools
import math
import re
import secrets
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, TypeAlias

from ..._logs import logger
from ..._runtime.cancellation import cancel_all
from ..._wire import names
from ..._wire.codec import Json, decode, dump, encode
from ..errors import RpcError, ToolFailure, UnavailableError, report_crash
from ..limits import Limits
from ..signing import Signer
from .store import FORMAT, Store

Emit: TypeAlias = Callable[[Any], object]
EVERYONE = "all"
# In bytes: of what waits to go to everyone, of all that waits, and of the messages that are gathered into one command.
MAX_BROADCAST, MAX_QUEUED, MAX_BATCH = 4 << 20, 256 << 20, 64 << 10
SECRET_KEPT_FOR = 30 * 86400
_LOST = "The replica that had this call can no longer be reached. It may have done part of its work."
MISSED = dump(["missed", {}])
_LOST_END = {"error": [names.INTERNAL_ERROR, _LOST]}
is_replica = re.compile("[0-9a-f]{16}").fullmatch


class GoneError(Exception):
    """No replica has this id, so nothing was sent."""


@dataclass
class _Batch:
    """The messages for one channel that go in one command."""

    channel: str
    receivers: asyncio.Future[int | None]
    messages: list[bytes] = field(default_factory=list)
    size: int = 0


@dataclass
class _Asked:
    """An `ask` of this replica's."""

    outcome: asyncio.Future[Json]
    on_item: Emit | None
    heard_at: float = field(default_factory=monotonic)
    items: int = 0


@dataclass
class _Answering:
    """An `ask` of another replica's."""

    task: asyncio.Task[None]
    expiry: asyncio.TimerHandle
    """Cancels the task if the asker falls silent."""
    items: int = 0
    """Every reply says how many have been sent, so that the asker notices a lost one."""


class Relay:
    """A message arrives at most once, and in order. If one to everyone may have been lost, `on_missed` is told."""

    def __init__(self, store: Store, signer: Signer, limits: Limits) -> None:
        self.id = secrets.token_hex(8)
        self.store = store
        self.listeners: dict[str, Callable[[Json], object]] = {
            "ask": self._on_ask,
            "reply": self._on_reply,
            "missed": self._on_missed,
        }
        """By kind, each takes what another replica tells. It must not wait."""
        self.handlers: dict[str, Callable[[Json, Emit], Awaitable[Any]]] = {}
        """By kind, each answers what a replica asks, and may send items first."""
        self.on_missed: list[Callable[[], object]] = []
        self.has_started = False
        self._signer = signer
        self._seconds = min(limits.replica_time, 1e9)
        self._store_time = min(limits.store_time, 1e9)
        self._loop = asyncio.get_running_loop()
        self.ids = map(f"{self.id}-{{}}".format, itertools.count(1))
        """No other replica gives these, and `holder_of` reads them."""
        self._outbox: deque[_Batch] = deque()
        self._open_batches: dict[str, _Batch] = {}
        self._queued: Counter[bool] = Counter()
        """The bytes in the outbox, by whether they are for everyone."""
        self._asked: dict[str, _Asked] = {}
        self._answering: dict[str, _Answering] = {}
        self._starter: asyncio.Task[None] | None = None
        self._writer: asyncio.Task[None] | None = None
        self._has_dropped = False
        self._back_at = -math.inf

    async def start(self) -> None:
        """Returns after the first attempt to reach the store."""
        if not self.has_started:
            self._starter = self._starter or asyncio.Task(self.store.subscribe([EVERYONE, self.id], self))
            await asyncio.shield(self._starter)
            self.has_started = True

    @property
    def is_recovering(self) -> bool:
        """The store has just come back, so that the silence of another replica means nothing yet."""
        return monotonic() < self._back_at + self._seconds

    def check_not_recovering(self) -> None:
        """Before something that is missing is taken to be gone."""
        if self.is_recovering:
            raise UnavailableError("The server's store has just come back, and not all of the replicas have.")

    @property
    def running(self) -> list[Any]:
        """The tasks that work for other replicas."""
        return [each.task for each in self._answering.values()]

    # Sending.

    def post(self, kind: str, params: Json, to: str = EVERYONE) -> asyncio.Future[int | None]:
        """The future gives the number of receivers, or None if the store has failed."""
        message, is_broadcast = encode([kind, params]), to == EVERYONE
        if self._queued[is_broadcast] > (MAX_BROADCAST if is_broadcast else MAX_QUEUED):
            self._has_dropped |= is_broadcast
            (refused := self._loop.create_future()).set_result(None)
            return refused
        if (batch := self._open_batches.get(to)) is None or batch.size + len(message) > MAX_BATCH:
            self._outbox.append(batch := _Batch(to, self._loop.create_future()))
            self._open_batches[to] = batch
        batch.messages.append(message)
        batch.size += len(message)
        self._queued[is_broadcast] += len(message)
        if self._writer is None or self._writer.done():
            self._writer = asyncio.Task(self._write(), context=Context())
        return batch.receivers

    async def tell(self, kind: str, params: Json, to: str = EVERYONE) -> int:
        """As `post`, but it waits, and raises UnavailableError."""
        if (receivers := await asyncio.shield(self.post(kind, params, to))) is None:
            raise UnavailableError("The server's store is unavailable.")
        return receivers

    async def _write(self) -> None:
        await self.start()
        while self._outbox:
            batch, receivers = self._outbox.popleft(), None
            if self._open_batches.get(batch.channel) is batch:
                del self._open_batches[batch.channel]
            self._queued[is_broadcast := batch.channel == EVERYONE] -= batch.size
            if is_broadcast and self._has_dropped:
                batch.messages.append(MISSED)
                self._has_dropped = False
            try:
                receivers = await self.store.publish(batch.channel, frame_of(self.id, batch.messages))
            except UnavailableError:
                self._has_dropped |= is_broadcast
            finally:
                batch.receivers.set_result(receivers)

    async def ask(self, replica: str, kind: str, params: Json, on_item: Emit | None = None) -> Any:
        """Run a handler of that replica, and cancel it if this is cancelled. It raises what the handler does."""
        if replica == self.id:
            return await self.handlers[kind](params, on_item or id)
        if not is_replica(replica):  # a client may have made the id up
            raise GoneError
        exchange = self._asked[key := next(self.ids)] = _Asked(self._loop.create_future(), on_item)
        try:
            if not await self.tell("ask", {"key": key, "kind": kind, "params": params}, replica):
                raise GoneError
            while not (await asyncio.wait([exchange.outcome], timeout=min(self._seconds / 5, 1)))[0]:
                is_there = await asyncio.shield(self.post("ask", {"key": key}, replica))
                if not exchange.outcome.done() and (not is_there or monotonic() > exchange.heard_at + self._seconds):
                    raise RpcError(names.INTERNAL_ERROR, _LOST)
        finally:
            del self._asked[key]
            if not exchange.outcome.done() or exchange.outcome.result() is _LOST_END:
                self.post("ask", {"key": key, "cancel": True}, replica)
        reply = exchange.outcome.result()
        if "result" in reply:
            return reply["result"]
        if "unavailable" in reply:
            raise UnavailableError(reply["unavailable"])
        raise ToolFailure(reply["failure"]) if "failure" in reply else RpcError(*reply["error"])

    # Receiving.

    def on_message(self, frame: bytes) -> None:
        head, *messages = frame.split(b"\n")
        version, _, sender = head.partition(b" ")
        if version != b"%d" % FORMAT:
            return self._on_missed({})
        for message in messages if sender != self.id.encode() else ():
            try:  # each alone, since they are different users'
                kind, params = decode(message)
                if (listener := self.listeners.get(kind)) is not None:
                    listener(params)
            except Exception as error:
                logger.error("A message from the store could not be used: %s", type(error).__name__)
        return None

    def _on_ask(self, message: Json) -> None:
        key = message["key"]
        if "kind" in message:
            task = asyncio.Task(self._answer(key, message["kind"], message["params"]), context=Context())
            self._answering[key] = _Answering(task, self._loop.call_later(self._seconds, task.cancel))
            task.add_done_callback(lambda _: self._on_answered(key, task))
        elif (exchange := self._answering.get(key)) is None:
            if "cancel" not in message:  # the question, or the end of its answer, was lost
                self._reply(key, {"end": _LOST_END})
        elif "cancel" in message:
            exchange.task.cancel()
        else:
            exchange.expiry.cancel()
            exchange.expiry = self._loop.call_later(self._seconds, exchange.task.cancel)
            self._reply(key, {})

    async def _answer(self, key: str, kind: str, params: Json) -> None:
        def emit(item: Any) -> None:
            if (exchange := self._answering.get(key)) is not None:
                exchange.items += 1
                self._reply(key, {"item": item})

        try:
            self._reply(key, {"end": {"result": await self.handlers[kind](params, emit)}})
        except UnavailableError as error:
            self._reply(key, {"end": {"unavailable": error.message}})
        except Exception as error:
            told = error if isinstance(error, RpcError | ToolFailure) else report_crash(error, kind, None)
            if isinstance(told, RpcError):
                self._reply(key, {"end": {"error": [told.code, told.message, told.data]}})
            else:
                self._reply(key, {"end": {"failure": str(told)}})

    def _on_answered(self, key: str, task: asyncio.Task[None]) -> None:
        if task.cancelled() or task.exception() is not None:
            self._reply(key, {"end": _LOST_END})
        self._answering.pop(key).expiry.cancel()

    def _reply(self, key: str, reply: Json) -> None:
        items = self._answering[key].items if key in self._answering else 0
        self.post("reply", reply | {"key": key, "items": items}, holder_of(key))

    def _on_reply(self, message: Json) -> None:
        if (exchange := self._asked.get(message["key"])) is None or exchange.outcome.done():
            return
        exchange.heard_at = monotonic()
        exchange.items += "item" in message
        if exchange.items != message["items"]:
            exchange.outcome.set_result(_LOST_END)
        elif "end" in message:
            exchange.outcome.set_result(message["end"])
        elif "item" in message and exchange.on_item is not None:
            exchange.on_item(message["item"])

    def _on_missed(self, _: Json) -> None:
        for each in self.on_missed:
            each()

    # As the store's subscriber.

    def on_loss(self) -> None:
        for exchange in self._asked.values():
            if not exchange.outcome.done():
                exchange.outcome.set_result(_LOST_END)
        for task in self.running:
            task.cancel()

    async def on_connected(self, *, is_again: bool) -> None:
        if is_again:
            self._back_at = monotonic()
            self._on_missed({})
        await self.on_tick()

    async def on_tick(self) -> None:
        if self._has_dropped:
            self.post("nothing", {})
        if self._signer.is_random:
            with suppress(UnavailableError):  # each time, since the store may have lost it
                await self.store.add("secret", {"key": self._signer.key.hex()}, SECRET_KEPT_FOR)
            with suppress(UnavailableError):  # a full store can still be read
                if stored := (await self.store.get("secret")).get("key"):
                    self._signer.use(bytes.fromhex(stored))

    async def close(self) -> None:
        try:
            await cancel_all(self.running)
            if self._writer is not None:
                await asyncio.wait([self._writer], timeout=self._store_time)
        finally:
            await cancel_all([self._starter, self._writer])
            await self.store.close()


def frame_of(sender: str, messages: list[bytes]) -> bytes:
    """The format and the sender, and then a line of JSON for each message."""
    return b"\n".join([b"%d %b" % (FORMAT, sender.encode()), *messages])


def holder_of(name: str) -> str:
    """The replica that has made an id."""
    return name.partition("-")[0]
