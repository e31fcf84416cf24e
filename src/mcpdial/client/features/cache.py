"""Results that the server said may be used again. They are kept as bytes, so each caller gets its own copy."""

from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any, NamedTuple

from msgspec import Struct

from ..._wire import methods
from ..._wire.codec import Json, decode, dump
from ..._wire.methods import Method
from ..._wire.uris import covering
from ...types import SubscriptionFilter
from ..call import Call
from ..connection.request import ClientRequest
from ..context import ClientContext

_ENTRY_OVERHEAD = 800


class Partition:
    """The entries of one user, or the public ones."""

    def __init__(self) -> None:
        self.keys: dict[str, dict[str, set[Key]]] = {}
        """By method and URI."""
        self.generation = 0
        """Counts invalidations. A result that was under way during one may already be out of date."""
        self.remembered: dict[str, Any] = {}
        """By method, what has been made of its result, whatever `ttlMs` says."""


class Key(NamedTuple):
    """Equal for requests that have the same answer."""

    partition: Partition
    method: str
    uri: str
    rest: bytes


class _Entry(NamedTuple):
    """A result, and the token that it was fetched with."""

    frame: bytes
    expires: float
    size: int
    credential: str | None


class Read(Struct, eq=False):
    """A request for a cacheable result, and the two keys that the result may go under."""

    private: Key
    public: Key
    generation: int
    is_overtaken: bool = False


class CacheStore:
    """The entries of all of a client's users, within one limit."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.entries: OrderedDict[Key, _Entry] = OrderedDict()
        self.under_way: dict[Hashable, list[Read]] = {}
        self._size = 0

    def add(self, key: Key, entry: _Entry) -> None:
        self.entries[key] = entry
        key.partition.keys.setdefault(key.method, {}).setdefault(key.uri, set()).add(key)
        self._size += entry.size
        while self._size > self.limit:
            self.remove(next(iter(self.entries)))

    def remove(self, key: Key) -> None:
        if entry := self.entries.pop(key, None):
            self._size -= entry.size
            by_uri = key.partition.keys[key.method]
            by_uri[key.uri].remove(key)
            if not by_uri[key.uri]:
                del by_uri[key.uri]

    def drop(self, partition: Partition, method_names: tuple[str, ...] = ()) -> None:
        """Forget the results of these methods, or of all."""
        partition.generation += 1
        for name in method_names or [*partition.keys, *partition.remembered]:
            partition.remembered.pop(name, None)
            for key in [key for keys in partition.keys.get(name, {}).values() for key in keys]:
                self.remove(key)


class Cache:
    """What one user may see of the store."""

    def __init__(self, store: CacheStore, public: Partition) -> None:
        self._store = store
        self._private = Partition()
        self.public = public
        self._changes: Counter[str | None] = Counter()

    def read_of(self, method: Method, params: Json | None, call: Call) -> Read:
        params, caller = params or {}, call.caller
        uri, rest = params.get("uri", ""), dump([params.get("cursor"), call.meta, caller.variant])
        own = rest + dump([caller.credentials, call.user_key]) if caller.credentials or call.user_key else rest
        return Read(
            Key(self._private, method.name, uri, own), Key(self.public, method.name, uri, rest), self.generation
        )

    @property
    def generation(self) -> int:
        return self._private.generation + self.public.generation

    async def get(self, read: Read, call: Call, context: ClientContext) -> tuple[Json, int] | None:
        """A result and its size."""
        entries = self._store.entries
        # The specification keeps private results apart by token, even for one user.
        credential = await context.credential(call.identity, call) if read.private in entries else None
        for key in (read.private, read.public):
            entry = entries.get(key)
            if entry and monotonic() < entry.expires and (key is read.public or entry.credential == credential):
                entries.move_to_end(key)
                return decode(entry.frame), len(entry.frame)
        return None

    @contextmanager
    def under_way(self, read: Read) -> Iterator[None]:
        reads = self._store.under_way.setdefault(read.public, [])
        reads.append(read)
        try:
            yield
        finally:
            reads.remove(read)
            if not reads:
                del self._store.under_way[read.public]

    def put(self, read: Read, request: ClientRequest) -> None:
        store, is_public = self._store, request.result.get("cacheScope") == "public"
        for older in store.under_way.get(read.public, ()):
            if older is read:
                break
            older.is_overtaken |= is_public or older.private == read.private
        if read.is_overtaken or read.generation != self.generation:
            return
        store.remove(read.private)
        store.remove(read.public)
        ttl, key = request.result.get("ttlMs"), read.public if is_public else read.private
        if type(ttl) in (int, float) and ttl > 0 and request.size <= store.limit:
            frame = dump(request.result)
            size = len(frame) + len(key.uri) + len(key.rest) + _ENTRY_OVERHEAD
            store.add(key, _Entry(frame, monotonic() + min(ttl, 2**53) / 1000, size, request.credential))

    def has(self, method: Method) -> bool:
        return any(each.keys.get(method.name) for each in (self._private, self.public))

    def changes_of(self, method: Method) -> int:
        """Grows whenever the server says that this list has changed, or may have been unable to say so."""
        return self._changes[method.name] + self._changes[None]

    def on_change(self, notification: str, params: Json) -> None:
        if change := methods.LIST_CHANGES.get(notification):
            self._changes.update(each.name for each in change.outdates)
            self.drop(*change.outdates)
        elif notification == methods.RESOURCE_UPDATED.name and isinstance(uri := params.get("uri"), str):
            for partition in (self._private, self.public):
                partition.generation += 1
                by_uri = partition.keys.get(methods.READ_RESOURCE.name, {})
                for key in [key for each in covering(uri) for key in by_uri.get(each, ())]:
                    self._store.remove(key)

    def on_missed(self) -> None:
        self._changes[None] += 1
        self.drop()

    def on_subscribed(self, agreed: SubscriptionFilter) -> None:
        """No event will tell of a change from before the subscription."""
        for change in methods.LIST_CHANGES.values():
            if agreed._wire.get(change.filter_key):
                self.drop(*change.outdates)
        if agreed.resources:
            self.drop(methods.READ_RESOURCE)

    def drop(self, *outdated: Method) -> None:
        """Forget the results of these methods, or of all."""
        for partition in (self._private, self.public):
            self._store.drop(partition, tuple(each.name for each in outdated))

    def close(self) -> None:
        """The user has gone, which changes nothing for the others."""
        self._store.drop(self._private)
