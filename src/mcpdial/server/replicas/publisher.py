"""Tells the replicas of changes from a process that is not serving, such as a script or a queue's worker."""

import asyncio
import threading
from collections.abc import Callable

from ..._logs import logger
from ..._wire.codec import Json
from ..limits import Limits
from .relay import MAX_QUEUED, Relay
from .store import Store


class Publisher:
    """Its thread runs while there is something to send. It is no daemon, so that a script's exit waits for that."""

    def __init__(self, open_store: Callable[[], Store], limits: Limits) -> None:
        self._open_store, self._limits = open_store, limits
        self._lock = threading.Lock()
        self._changes: list[Json] = []
        self._thread: threading.Thread | None = None

    def publish(self, change: Json) -> None:
        with self._lock:
            if len(self._changes) <= MAX_QUEUED:  # one more than the relay takes, which then says that some are missing
                self._changes.append(change)
            if self._thread is None or not self._thread.is_alive():  # after a fork, it is not
                self._thread = threading.Thread(target=lambda: asyncio.run(self._run()), name="mcpdial", daemon=False)
                self._thread.start()

    async def _run(self) -> None:
        relay = Relay(self._open_store(), None, self._limits)
        try:
            while changes := self._take():
                if await [relay.post("change", each) for each in changes][-1] is None:
                    logger.warning("The store is unavailable, so the replicas were not told of a change")
        finally:
            await relay.close()

    def _take(self) -> list[Json]:
        with self._lock:
            changes, self._changes = self._changes, []
            if not changes:
                self._thread = None
            return changes
