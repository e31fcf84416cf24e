"""The entries of one server and of those that it includes, by name and by URI."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import unquote

from ..._wire import methods
from ..._wire.codec import Json
from ..._wire.methods import Method
from ..._wire.templates import as_sent
from ...errors import ConfigError
from ..request import Middleware
from ..services import Lifespan
from .entries import Entry, ResourceEntry

MAX_URI = 8192
LISTS = (methods.LIST_TOOLS, methods.LIST_PROMPTS, methods.LIST_RESOURCES, methods.LIST_TEMPLATES)
_CHANGES = {each.name: change for change in methods.LIST_CHANGES.values() for each in change.outdates}
MAX_SKILL_DEPTH = 32
# One for all servers, since a change goes on to those that include the changed one.
_CHANGING = threading.RLock()

# The included servers that an entry comes through, the outermost first, each with its own name for the entry.
Route: TypeAlias = tuple[tuple["ItemTable", str], ...]


class Item(NamedTuple):
    """An entry under the name that it has in this server."""

    number: int
    """Gives the lists their order, which no removal changes."""
    entry: Entry
    route: Route


class ItemTable:
    """Any thread may add and remove. `announce` is told of each change, with a notification's method and parameters."""

    def __init__(
        self,
        lifespan: Lifespan | None,
        middleware: Sequence[Middleware],
        declares: Iterable[str],
        announce: Callable[..., None],
    ) -> None:
        self._items: dict[str, dict[str, Item]] = {each.name: {} for each in LISTS}
        self._uris: dict[str, set[str]] = {}
        """Of fixed resources, by their `_unescaped` form."""
        self._numbers = itertools.count(1)
        self._lifespan, self._middleware, self._announce = lifespan, middleware, announce
        self._declared = set(declares)
        self._scopes: set[str] = set()
        self._children: list[ItemTable] = []
        self._parents: list[tuple[ItemTable, str]] = []

    # Changes.

    def add(self, entry: Entry) -> None:
        with _CHANGING:
            self._check_free(entry, key := entry.definition[entry.listing.item_key])
            self._add(entry, key, ())

    def _add(self, entry: Entry, key: str, route: Route, old: Entry | None = None) -> None:
        items = self._items[entry.listing.name]
        if key in items and items[key].entry is old:  # in one step, so that no request finds it missing
            items[key] = items[key]._replace(entry=entry)
        # It is there already if it is a resource of a server that is included twice.
        items.setdefault(key, Item(next(self._numbers), entry, route))
        if entry.listing is methods.LIST_RESOURCES:
            self._uris.setdefault(_unescaped(key), set()).add(key)
        uses: Json = {"completions": entry.completers, "logging": entry.signature.context_names}
        uses |= {"tasks": entry.function.task, "skills": entry.skill}
        self._scopes |= set(entry.access.scopes)
        self._declared |= {str(entry.listing.capability), *(name for name, used in uses.items() if used)}
        self._on_change(entry)
        for parent, prefix in self._parents:
            parent._add(entry, _prefixed(prefix, entry, key), ((self, key), *route), old)

    def _on_change(self, entry: Entry) -> None:
        self._announce(_CHANGES[entry.listing.name].name, {}, is_explicit=False)

    def _check_free(self, entry: Entry, key: str, old: Entry | None = None) -> None:
        if (item := self._items[entry.listing.name].get(key)) is not None and item.entry not in (entry, old):
            raise ConfigError(
                f"There is a {entry.kind} {key!r} already. Give it another name, or remove() that one first."
            )
        for parent, prefix in self._parents:
            parent._check_free(entry, _prefixed(prefix, entry, key), old)

    def _all(self) -> Iterator[tuple[str, Item]]:
        return (pair for items in self._items.values() for pair in list(items.items()))

    def remove(self, what: str | Callable[..., Any]) -> None:
        with _CHANGING:
            if isinstance(what, str):
                found = [(what, items[what].entry) for items in self._items.values() if what in items]
            else:
                found = [(key, item.entry) for key, item in self._all() if item.entry.function.function == what]
            if not found:
                raise ConfigError(f"The server has no tool, prompt or resource {what!r}.")
            if isinstance(what, str) and len(found) > 1:
                raise ConfigError(f"More than one thing is called {what!r}. Give the function instead.")
            for key, entry in found:
                self._remove(entry, key)

    def replace(self, old: Mapping[str, Entry], new: Mapping[str, Entry]) -> None:
        """Entries by their keys: all of them, or none if a key is taken."""
        with _CHANGING:
            for key, entry in new.items():
                self._check_free(entry, key, old.get(key))
            for key, entry in new.items():
                self._add(entry, key, (), old.get(key))
            for key in old.keys() - new.keys():
                self._remove(old[key], key)

    def _remove(self, entry: Entry, key: str) -> None:
        items = self._items[entry.listing.name]
        if key not in items or items[key].entry is not entry:  # this server has removed or replaced an included one
            return
        del items[key]
        if entry.listing is methods.LIST_RESOURCES:
            self._uris[_unescaped(key)].discard(key)
            if not self._uris[_unescaped(key)]:
                del self._uris[_unescaped(key)]
        self._on_change(entry)
        for parent, prefix in self._parents:
            parent._remove(entry, _prefixed(prefix, entry, key))

    def include(self, child: "ItemTable", prefix: str) -> None:
        with _CHANGING:
            if self in child._family():
                raise ConfigError("A server cannot include itself.")
            for key, item in child._all():
                self._check_free(item.entry, _prefixed(prefix, item.entry, key))
            self._children.append(child)
            child._parents.append((self, prefix))
            for key, item in child._all():
                self._add(item.entry, _prefixed(prefix, item.entry, key), ((child, key), *item.route))

    def _family(self) -> list["ItemTable"]:
        return [self, *(each for child in self._children for each in child._family())]

    def announce(self, method: str, params: Json) -> None:
        """To the callers of the servers that include this one too."""
        self._announce(method, params, is_explicit=True)
        for parent, _ in self._parents:
            parent.announce(method, params)

    # Lookups.

    def has_name(self, listing: Method, name: str) -> bool:
        return name in self._items[listing.name]

    def has_uri(self, uri: str) -> bool:
        is_template = uri in self._items[methods.LIST_TEMPLATES.name]
        return is_template or any(self._resources_at(uri)) or any(self._skills_around(uri))

    def _items_of(self, listing: Method) -> dict[str, Item]:
        if listing is methods.LIST_SKILLS:
            return {key: item for key, item in self._items_of(methods.LIST_RESOURCES).items() if item.entry.skill}
        return self._items[listing.name].copy()

    def _resources_at(self, uri: str) -> Iterator[Item]:
        if item := self._fixed(uri):
            yield item
        yield from (item for item in self._skills_around(uri) if item.entry.has_file(uri))
        # A template would open a hidden resource to whoever spells its URI another way.
        if len(uri) > MAX_URI or _unescaped(uri) in self._uris:
            return
        for item in list(self._items[methods.LIST_TEMPLATES.name].values()):
            if isinstance(item.entry, ResourceEntry) and item.entry.template.match(uri) is not None:
                yield item

    def _fixed(self, uri: str) -> Item | None:
        items = self._items[methods.LIST_RESOURCES.name]
        if uri not in items and len(uri) <= MAX_URI:
            # A client's URL parser respells a URI that is not a proper one.
            alike = list(self._uris.get(_unescaped(uri), ()))
            uri = next((key for key in alike if key != as_sent(key) == as_sent(uri)), uri)
        return items.get(uri)

    def _skills_around(self, uri: str) -> Iterator[Item]:
        parts = uri.split("/", MAX_SKILL_DEPTH) if "skills" in self._declared and len(uri) <= MAX_URI else []
        for count in range(3, len(parts) + 1):
            if (item := self._fixed("/".join([*parts[:count], "SKILL.md"]))) and item.entry.skill:
                yield item


def _unescaped(uri: str) -> str:
    """The same for every spelling of a URI."""
    return unquote(as_sent(uri), errors="surrogateescape")


def _prefixed(prefix: str, entry: Entry, key: str) -> str:
    """A URI stays as it is, since results and other resources refer to it."""
    return f"{prefix}_{key}" if prefix and not isinstance(entry, ResourceEntry) else key
