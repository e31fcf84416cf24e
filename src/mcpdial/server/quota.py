"""Counts what callers hold, against a limit for all of them and one for each."""

from collections.abc import Hashable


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
