"""The functions of one server, and of the servers that it includes."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from typing import Any, NamedTuple

from ..._wire import methods
from ..._wire.codec import Json
from ..._wire.methods import Method
from ...errors import ConfigError, printable
from ..errors import invalid_params, method_not_found
from ..request import Middleware, Request, wrap
from ..services import Lifespan, Offerings, Services
from .entries import Entry, ResourceEntry, no_such_resource

MAX_URI = 8192
_LISTS = (methods.LIST_TOOLS, methods.LIST_PROMPTS, methods.LIST_RESOURCES, methods.LIST_TEMPLATES)
_CHANGES = {each.name: change for change in methods.LIST_CHANGES.values() for each in change.outdates}
_CAPABILITIES: Json = {
    "tools": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "prompts": {"listChanged": True},
    "completions": {},
    "logging": {},
}


class _Item(NamedTuple):
    """An entry under the name that it has in this server."""

    number: int
    """Gives the lists their order, which no removal changes."""
    entry: Entry
    middleware: tuple[Sequence[Middleware], ...] = ()
    """Of the included servers that it comes through, the outermost first."""


class Registry(Offerings):
    """Any thread may add and remove. `announce` is told of each change, with a notification's method and parameters."""

    def __init__(
        self,
        lifespan: Lifespan | None,
        middleware: Sequence[Middleware],
        declares: Iterable[str],
        page_size: int,
        announce: Callable[[str, Json], None],
    ) -> None:
        self._items: dict[str, dict[str, _Item]] = {each.name: {} for each in _LISTS}
        self._numbers = itertools.count(1)
        self._lifespan, self._middleware, self._page_size, self._announce = lifespan, middleware, page_size, announce
        self._declared = set(declares)
        self._children: list[Registry] = []
        self._parents: list[tuple[Registry, str]] = []
        if unknown := self._declared - _CAPABILITIES.keys():
            raise ConfigError(f"declares has {unknown.pop()!r}. Use any of {', '.join(_CAPABILITIES)}.")

    # Changes.

    def add(self, entry: Entry, key: str | None = None, middleware: tuple[Sequence[Middleware], ...] = ()) -> None:
        key = key or entry.definition[entry.listing.item_key]
        self._check_free(entry, key)
        self._items[entry.listing.name][key] = _Item(next(self._numbers), entry, middleware)
        uses = {"completions": entry.completers, "logging": entry.signature.context_names}
        self._declared |= {str(entry.listing.capability), *(name for name, used in uses.items() if used)}
        self._announce(_CHANGES[entry.listing.name].name, {})
        for parent, prefix in self._parents:
            parent.add(entry, _prefixed(prefix, entry, key), (self._middleware, *middleware))

    def _check_free(self, entry: Entry, key: str) -> None:
        if key in self._items[entry.listing.name]:
            raise ConfigError(
                f"There is a {entry.kind} {key!r} already. Give it another name, or remove() that one first."
            )
        for parent, prefix in self._parents:
            parent._check_free(entry, _prefixed(prefix, entry, key))

    def _all(self) -> Iterator[tuple[str, _Item]]:
        return (pair for items in self._items.values() for pair in list(items.items()))

    def remove(self, what: str | Callable[..., Any]) -> None:
        found = [(key, item.entry) for key, item in self._all() if what in (key, item.entry.function.function)]
        if not found:
            raise ConfigError(f"The server has no tool, prompt or resource {what!r}.")
        if isinstance(what, str) and len(found) > 1:
            raise ConfigError(f"More than one thing is called {what!r}. Give the function instead.")
        for key, entry in found:
            self._remove(entry, key)

    def _remove(self, entry: Entry, key: str) -> None:
        if self._items[entry.listing.name].pop(key, None):
            self._announce(_CHANGES[entry.listing.name].name, {})
        for parent, prefix in self._parents:
            parent._remove(entry, _prefixed(prefix, entry, key))

    def include(self, child: "Registry", prefix: str) -> None:
        if self in child._family():
            raise ConfigError("A server cannot include itself.")
        for key, item in child._all():
            self._check_free(item.entry, _prefixed(prefix, item.entry, key))
        self._children.append(child)
        child._parents.append((self, prefix))
        for key, item in child._all():
            self.add(item.entry, _prefixed(prefix, item.entry, key), (child._middleware, *item.middleware))

    def _family(self) -> list["Registry"]:
        return [self, *(each for child in self._children for each in child._family())]

    def announce(self, method: str, params: Json) -> None:
        """To the callers of the servers that include this one too."""
        self._announce(method, params)
        for parent, _ in self._parents:
            parent.announce(method, params)

    # Requests.

    def capabilities(self) -> Json:
        declared = {name for each in self._family() for name in list(each._declared)}
        return {name: dict(parts) for name, parts in _CAPABILITIES.items() if name in declared}

    def lifespans(self) -> list[Lifespan]:
        return [each._lifespan for each in self._family() if each._lifespan is not None]

    async def answer(self, request: Request, services: Services) -> Json:
        method, params = methods.named(request.method), request.params
        if method.capability not in self._declared and method.capability not in self.capabilities():
            raise method_not_found(request.method)
        if method is methods.CALL_TOOL or method is methods.GET_PROMPT:
            listing = methods.LIST_TOOLS if method is methods.CALL_TOOL else methods.LIST_PROMPTS
            item = self._named(listing, params.get("name"))
        elif method is methods.READ_RESOURCE:
            item = self._resource(request)
        elif method is methods.COMPLETE:
            item = self._completable(params)
        elif method in _LISTS:
            return self._page(method, request, services)
        else:
            raise method_not_found(request.method)
        answer = item.entry.complete if method is methods.COMPLETE else item.entry.answer
        if not item.middleware:
            return await answer(request, services)
        own = copy(request)  # an included server's middleware knows things by that server's names
        own.params = _with_name(params, item.entry.definition["name"])
        return await wrap(
            partial(_as_request, request, answer, services), [each for group in item.middleware for each in group]
        )(own)

    def _named(self, listing: Method, name: Any) -> _Item:
        if (item := self._items[listing.name].get(name) if isinstance(name, str) else None) is None:
            raise invalid_params(f"Unknown {str(listing.capability).removesuffix('s')}: {printable(str(name), 200)}")
        return item

    def _resource(self, request: Request) -> _Item:
        if not isinstance(uri := request.params.get("uri"), str):
            raise invalid_params("uri must be a string")
        if item := self._items[methods.LIST_RESOURCES.name].get(uri):
            return item
        for item in list(self._items[methods.LIST_TEMPLATES.name].values()) if len(uri) <= MAX_URI else ():
            if isinstance(item.entry, ResourceEntry) and item.entry.template.match(uri) is not None:
                return item
        raise no_such_resource(request)

    def _completable(self, params: Json) -> _Item:
        match params:
            case {"ref": {"type": "ref/prompt", "name": name}, "argument": {"name": str(), "value": str()}}:
                return self._named(methods.LIST_PROMPTS, name)
            case {"ref": {"type": "ref/resource", "uri": str(uri)}, "argument": {"name": str(), "value": str()}}:
                return self._items[methods.LIST_RESOURCES.name].get(uri) or self._named(methods.LIST_TEMPLATES, uri)
        raise invalid_params("ref and argument are required")

    def _page(self, listing: Method, request: Request, services: Services) -> Json:
        cursor, purpose = request.params.get("cursor"), listing.name.encode()
        if (after := 0 if cursor is None else services.signer.verify(purpose, cursor)) is None:
            raise invalid_params("Invalid cursor")
        rest = [(key, item) for key, item in list(self._items[listing.name].items()) if item.number > after]
        page = rest[: self._page_size]
        result: Json = {listing.items: [item.entry.listed(request) | {listing.item_key: key} for key, item in page]}
        if len(rest) > len(page):
            result["nextCursor"] = services.signer.sign(purpose, page[-1][1].number)
        return result


def _prefixed(prefix: str, entry: Entry, key: str) -> str:
    """A URI stays as it is, since results and other resources refer to it."""
    return f"{prefix}_{key}" if prefix and not isinstance(entry, ResourceEntry) else key


def _with_name(params: Json, name: str) -> Json:
    if isinstance(ref := params.get("ref"), dict) and "name" in ref:
        return params | {"ref": ref | {"name": name}}
    return params | {"name": name} if "name" in params else params


async def _as_request(request: Request, answer: Any, services: Services, own: Request) -> Json:
    """Carry on with the request that the engine knows, as the middleware has changed its copy."""
    outer_name = {"name": request.params["name"]} if "name" in request.params else {}
    request.params, request.user, request.state = own.params | outer_name, own.user, own.state
    return await answer(request, services)  # type: ignore[no-any-return]
