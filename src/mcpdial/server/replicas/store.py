"""The store's interface, and the one in memory."""

import asyncio
import heapq
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import Context
from time import monotonic
from typing import Protocol

from ..._wire.codec import Json, decode, dump
from ..errors import UnavailableError

FORMAT = 1
Fields = dict[str, bytes | None]


class Subscriber(Protocol):
    """What a store tells, on the loop that subscribed."""

    def on_message(self, frame: bytes) -> None: ...

    def on_loss(self) -> None: ...

    async def on_connected(self, *, is_again: bool) -> None: ...

    async def on_tick(self) -> None:
        """Every few seconds while a shared store is up."""


class Store(ABC):
    """Records of JSON fields, each with a format and an expiry, and channels. One loop uses it.

    Every call has a deadline, and raises UnavailableError if it fails.
    """

    is_shared = False
    """Other processes see it."""
    is_up = True

    async def get(self, key: str) -> Json:
        """Empty if there is no such record."""
        record = {name: decode(value) for name, value in (await self._get(key)).items()}
        if record.pop("format", FORMAT) != FORMAT:
            raise UnavailableError("A newer release of the server has stored this, and this one cannot read it.")
        return record

    async def put(self, key: str, fields: Json, seconds: float) -> None:
        """Set these fields, or with None remove them. The record expires in `seconds`."""
        await self._put(key, _encoded(fields), seconds, replaces=True)

    async def add(self, key: str, fields: Json, seconds: float) -> None:
        """As `put`, but a field that has a value keeps it."""
        await self._put(key, _encoded(fields), seconds, replaces=False)

    @abstractmethod
    async def _get(self, key: str) -> dict[str, bytes]: ...

    @abstractmethod
    async def _put(self, key: str, fields: Fields, seconds: float, *, replaces: bool) -> None:
        """All or nothing."""

    @abstractmethod
    async def publish(self, channel: str, message: bytes) -> int:
        """Returns how many have subscribed to it."""

    @abstractmethod
    def publish_blocking(self, channel: str, message: bytes) -> int:
        """As `publish`, from any thread, and with no subscription."""

    @abstractmethod
    async def subscribe(self, channels: Sequence[str], subscriber: Subscriber) -> None:
        """Returns after the first attempt, and keeps trying if that has failed."""

    @abstractmethod
    async def close(self) -> None: ...


def _encoded(fields: Json) -> Fields:
    return {name: None if value is None else dump(value) for name, value in (fields | {"format": FORMAT}).items()}


class Memory:
    """What the engines of one server share. Tasks have their own limits, and little else is put here."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.records: dict[str, dict[str, bytes]] = {}
        self.expiries: dict[str, float] = {}
        self.by_expiry: list[tuple[float, str]] = []
        self.channels: dict[MemoryStore, tuple[Sequence[str], Callable[[bytes], None]]] = {}

    def drop_expired(self) -> None:
        while self.by_expiry and self.by_expiry[0][0] <= monotonic():
            expiry, key = heapq.heappop(self.by_expiry)
            if self.expiries.get(key) == expiry:
                del self.records[key], self.expiries[key]
        if len(self.by_expiry) > 2 * len(self.expiries) + 100:  # each write leaves an entry
            self.by_expiry = sorted((expiry, key) for key, expiry in self.expiries.items())


class MemoryStore(Store):
    """The default, for one process."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._loop = asyncio.get_running_loop()

    async def _get(self, key: str) -> dict[str, bytes]:
        with self._memory.lock:
            self._memory.drop_expired()
            return dict(self._memory.records.get(key, {}))

    async def _put(self, key: str, fields: Fields, seconds: float, *, replaces: bool) -> None:
        with (memory := self._memory).lock:
            memory.drop_expired()
            old = memory.records.get(key, {})
            merged = {**old, **fields} if replaces else {**fields, **old}
            memory.records[key] = {name: value for name, value in merged.items() if value is not None}
            memory.expiries[key] = expiry = monotonic() + seconds
            heapq.heappush(memory.by_expiry, (expiry, key))

    async def publish(self, channel: str, message: bytes) -> int:
        return self.publish_blocking(channel, message)

    def publish_blocking(self, channel: str, message: bytes) -> int:
        count = 0
        for store, (channels, on_message) in list(self._memory.channels.items()):
            with suppress(RuntimeError):  # the loop has closed
                if channel in channels:
                    store._loop.call_soon_threadsafe(on_message, message, context=Context())
                    count += 1
        return count

    async def subscribe(self, channels: Sequence[str], subscriber: Subscriber) -> None:
        for store in [each for each in list(self._memory.channels) if each._loop.is_closed()]:
            self._memory.channels.pop(store, None)
        self._memory.channels[self] = channels, subscriber.on_message

    async def close(self) -> None:
        self._memory.channels.pop(self, None)
