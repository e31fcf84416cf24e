"""Counts the state of the legacy sessions that have changed it here. In a shared store, that outlasts the sessions."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable
from time import monotonic

from ..._wire.codec import Json, dump
from ..limits import Limits

# What a session's record counts for, beyond its fields.
RECORD_SIZE = 1024


def size_of(state: Json) -> int:
    return RECORD_SIZE + len(dump({name: value for name, value in state.items() if value is not None}))


class _Sizes:
    """By session key. The one that was changed longest ago comes first."""

    __slots__ = ("by_key", "total")

    def __init__(self) -> None:
        self.by_key: OrderedDict[str, int] = OrderedDict()
        self.total = 0

    def put(self, key: str, size: int) -> None:
        self.total += size - self.by_key.pop(key, 0)
        self.by_key[key] = size

    def remove(self, key: str) -> None:
        self.total -= self.by_key.pop(key)


class StateSizes:
    """A session counts until it ends, or for `session_time` after its last change, as its record does."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._all = _Sizes()
        self._by_caller: dict[Hashable, _Sizes] = {}
        self._owners: dict[str, tuple[Hashable, float]] = {}
        """Each session's caller and expiry."""

    def over_limit(self, key: str, caller: Hashable, size: int) -> Iterable[str] | None:
        """The sessions of which one must end for this one to have that size, oldest first. None if there is room."""
        while (oldest := next(iter(self._all.by_key), None)) and self._owners[oldest][1] < monotonic():
            self.forget(oldest)
        if (added := size - self._all.by_key.get(key, 0)) <= 0:
            return None
        caller = self._owners[key][0] if key in self._owners else caller
        # The caller's own first, so that a flood does not end the sessions of others.
        own, limits = self._by_caller.get(caller) or _Sizes(), self._limits
        for sizes, limit in ((own, limits.session_state_per_caller), (self._all, limits.session_state)):
            if sizes.total + added > limit:
                return sizes.by_key
        return None

    def put(self, key: str, caller: Hashable, size: int) -> None:
        """The whole size and not a difference, which would drift: changes fail, and other replicas make some."""
        caller = self._owners[key][0] if key in self._owners else caller
        self._owners[key] = caller, monotonic() + self._limits.session_time
        self._all.put(key, size)
        self._by_caller.setdefault(caller, _Sizes()).put(key, size)

    def forget(self, key: str) -> None:
        if key in self._owners:
            caller, _ = self._owners.pop(key)
            self._all.remove(key)
            self._by_caller[caller].remove(key)
            if not self._by_caller[caller].total:
                del self._by_caller[caller]
