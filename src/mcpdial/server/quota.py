"""Counts what callers hold, against a limit for all of them and one for each."""

from collections.abc import Hashable

from .limits import Limits

# Smaller requests are limited only by their number, and so get through when large ones have used up their room.
LARGE_REQUEST = 16 << 10


class Quota:
    """Of a number of things, or of their bytes."""

    def __init__(self, limit: float, limit_per_caller: float) -> None:
        self._limit, self._limit_per_caller = limit, limit_per_caller
        self._total = 0
        self._by_caller: dict[Hashable, int] = {}

    def has_room(self, caller: Hashable, amount: int = 1) -> bool:
        return self._total + amount <= self._limit and self._by_caller.get(caller, 0) + amount <= self._limit_per_caller

    def add(self, caller: Hashable, amount: int) -> None:
        """A negative amount is given back."""
        self._total += amount
        if held := self._by_caller.pop(caller, 0) + amount:
            self._by_caller[caller] = held


def quota_of_large_requests(limits: Limits) -> Quota:
    sizes = limits.large_requests, limits.large_requests_per_caller
    return Quota(*(max(each, limits.message_size) for each in sizes))
