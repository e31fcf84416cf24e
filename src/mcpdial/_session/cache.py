"""Results that the server said may be used again. They are kept as bytes, so each caller gets its own copy."""

from collections import OrderedDict
from time import monotonic
from typing import NamedTuple, TypeAlias

from .._wire import methods, names
from .._wire.codec import Json, decode, dump
from .._wire.methods import Method
from ..transports.channel import Channel
from ..types import SubscriptionFilter
from .flight import Flight
from .options import Call

# The method, its URI, and the rest: the cursor, and the per-call `_meta` and headers, which may shape a result too.
Key: TypeAlias = tuple[str, str, bytes]

_OUTDATED_BY = {
    names.TOOLS_CHANGED: (methods.LIST_TOOLS.name,),
    names.PROMPTS_CHANGED: (methods.LIST_PROMPTS.name,),
    names.RESOURCES_CHANGED: (methods.LIST_RESOURCES.name, methods.LIST_TEMPLATES.name),
}
_ENTRY_OVERHEAD = 400


class _Entry(NamedTuple):
    frame: bytes
    expires: float
    size: int
    is_private: bool
    credential: str | None


def key_of(method: Method, params: Json | None, call: Call) -> Key:
    params = params or {}
    return method.name, params.get("uri", ""), dump([params.get("cursor"), call.meta, call.headers])


def covers(subscribed: str, uri: str) -> bool:
    """An update may name a part of the resource that was subscribed to."""
    return uri == subscribed or uri.startswith(subscribed.rstrip("/") + "/")


class Cache:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._entries: OrderedDict[Key, _Entry] = OrderedDict()
        self._size = 0
        self.generation = 0
        """Counts invalidations. A result that was under way during one may already be out of date."""

    async def get(self, key: Key, channel: Channel) -> tuple[Json, int] | None:
        """A result and its size."""
        entry = self._entries.get(key)
        if entry is None or monotonic() >= entry.expires:
            return None
        if entry.is_private and (entry.credential != await channel.credential() or key not in self._entries):
            return None
        self._entries.move_to_end(key)
        return decode(entry.frame), len(entry.frame)

    def put(self, key: Key, flight: Flight) -> None:
        self._remove(key)
        ttl = flight.result.get("ttlMs")
        if type(ttl) not in (int, float) or ttl <= 0 or flight.size > self._limit:
            return
        frame = dump(flight.result)
        size = len(frame) + len(key[1]) + len(key[2]) + _ENTRY_OVERHEAD
        is_private = flight.result.get("cacheScope") != "public"
        self._entries[key] = _Entry(frame, monotonic() + min(ttl, 2**53) / 1000, size, is_private, flight.credential)
        self._size += size
        while self._size > self._limit and self._entries:
            self._remove(next(iter(self._entries)))

    def has(self, method_name: str) -> bool:
        return any(key[0] == method_name for key in self._entries)

    def on_change(self, notification: str, params: Json) -> None:
        if notification in _OUTDATED_BY:
            self.drop(*_OUTDATED_BY[notification])
        elif notification == names.RESOURCE_UPDATED and isinstance(uri := params.get("uri"), str):
            self.generation += 1
            for key in [key for key in self._entries if key[0] == methods.READ_RESOURCE.name]:
                if covers(key[1], uri):
                    self._remove(key)

    def on_subscribed(self, agreed: SubscriptionFilter) -> None:
        """No event will tell of a change from before the subscription."""
        for notification, member in names.LIST_CHANGES.items():
            if agreed._wire.get(member):
                self.drop(*_OUTDATED_BY[notification])
        if agreed.resources:
            self.drop(methods.READ_RESOURCE.name)

    def drop(self, *method_names: str) -> None:
        """Forget the results of these methods, or of all."""
        self.generation += 1
        for key in [key for key in self._entries if not method_names or key[0] in method_names]:
            self._remove(key)

    def _remove(self, key: Key) -> None:
        if entry := self._entries.pop(key, None):
            self._size -= entry.size
