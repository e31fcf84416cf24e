"""Tells the replicas of changes from a process that is not serving, such as a script or a queue's worker."""

import asyncio
import os
import threading
from collections.abc import Callable

from ..._wire.codec import Json, dump
from ..errors import UnavailableError
from .relay import EVERYONE, MISSED, frame_of
from .store import Store

MAX_WAITING = 10_000


class Publisher:
    """A caller waits until its change is sent, since it may exit next.

    It leaves that to a thread if it is an event loop, or if the store has failed and may hang again.
    """

    def __init__(self, open_store: Callable[[], Store]) -> None:
        self._open_store = open_store
        self._store: Store | None = None
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._lock, self._sending = threading.Lock(), threading.Lock()
        self._waiting: list[bytes] = []
        self._has_thread = self._has_dropped = False
        self._is_failing = False

    def publish(self, change: Json) -> None:
        if self._pid != os.getpid():  # a thread of the parent may have held a lock
            self._reset()
        waits = asyncio._get_running_loop() is None and not self._is_failing
        with self._lock:
            if len(self._waiting) < MAX_WAITING:
                self._waiting.append(dump(["change", change]))
            else:
                self._has_dropped = True
            if not (waits or self._has_thread):  # no daemon, so that the exit waits for it
                threading.Thread(target=self._send, name="mcpdial", daemon=False).start()
                self._has_thread = True
        if waits:
            self._send()

    def _send(self) -> None:
        with self._sending:
            with self._lock:
                messages = [*self._waiting, *[MISSED] * self._has_dropped]
                self._waiting, self._has_thread, self._has_dropped = [], False, False
            self._store = self._store or self._open_store()
            try:
                if messages:
                    self._store.publish_blocking(EVERYONE, frame_of("", messages))
                    self._is_failing = False
            except UnavailableError:
                self._is_failing = self._has_dropped = True
