"""A queue for a consumer that may be slower than the server."""

from collections import deque
from typing import Generic, TypeVar

T = TypeVar("T")

MAX_QUEUED_BYTES = 32 << 20
# About what a decoded message takes in memory beyond its size on the wire.
_OVERHEAD = 400


class BoundedQueue(Generic[T]):
    """Past its limit it drops the oldest items, so that the producer never waits."""

    def __init__(self, limit: int = MAX_QUEUED_BYTES) -> None:
        self._limit = limit
        self._items: deque[tuple[T, int]] = deque()
        self._bytes = 0
        self._dropped = 0

    def __bool__(self) -> bool:
        return bool(self._items)

    def add(self, item: T, size: int) -> None:
        self._items.append((item, size + _OVERHEAD))
        self._bytes += size + _OVERHEAD
        while self._bytes > self._limit and len(self._items) > 1:
            self._bytes -= self._items.popleft()[1]
            self._dropped += 1

    def take(self) -> tuple[list[T], int]:
        """Everything that waits, and how many items before it were dropped."""
        taken = [item for item, _ in self._items], self._dropped
        self._items.clear()
        self._bytes = self._dropped = 0
        return taken
