"""The functions of one server, and of the servers that it includes."""

import itertools
import threading
from bisect import bisect_right
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import unquote

from ..._wire import methods, names
from ..._wire.codec import Json, encode, plain
from ..._wire.methods import Method
from ..._wire.templates import as_sent
from ...errors import ConfigError, printable
from ..errors import RpcError, invalid_params, method_not_found
from ..request import Handler, Middleware, Request, wrap
from ..services import Lifespan, Offerings, Services
from ..tasks import protocol as tasks
from ..users import Access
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
_EXTENSIONS: Json = {"tasks": {names.TASKS_EXTENSION: {}}, "skills": {names.SKILLS_EXTENSION: {"directoryRead": True}}}
_SKILL_METHODS = (methods.LIST_SKILLS, methods.GET_SKILL, methods.READ_DIRECTORY)
MAX_SKILL_DEPTH = 32
# One for all servers, since a change goes on to those that include the changed one.
_CHANGING = threading.RLock()

# The included servers that an entry comes through, the outermost first, each with its own name for the entry.
Route: TypeAlias = tuple[tuple["Registry", str], ...]


class _Item(NamedTuple):
    """An entry under the name that it has in this server."""

    number: int
    """Gives the lists their order, which no removal changes."""
    entry: Entry
    route: Route


class _EncodedList(NamedTuple):
    """A whole list, for all users."""

    items: list[_Item]
    frames: list[bytes]
    is_personal: bool
    """Some of it is not for everyone."""


class Registry(Offerings):
    """Any thread may add and remove. `announce` is told of each change, with a notification's method and parameters."""

    def __init__(
        self,
        lifespan: Lifespan | None,
        middleware: Sequence[Middleware],
        declares: Iterable[str],
        page_size: int,
        announce: Callable[..., None],
    ) -> None:
        self._items: dict[str, dict[str, _Item]] = {each.name: {} for each in _LISTS}
        self._uris: dict[str, set[str]] = {}
        """Of fixed resources, by their `_unescaped` form."""
        self._encoded: dict[tuple[str, bool], _EncodedList] = {}
        """By method and era, since the last change."""
        self._numbers = itertools.count(1)
        self._lifespan, self._middleware, self._page_size, self._announce = lifespan, middleware, page_size, announce
        self._declared = set(declares)
        self._scopes: set[str] = set()
        self._children: list[Registry] = []
        self._parents: list[tuple[Registry, str]] = []
        if unknown := self._declared - (known := _CAPABILITIES | _EXTENSIONS).keys():
            raise ConfigError(f"declares has {unknown.pop()!r}. Use any of {', '.join(known)}.")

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
        items.setdefault(key, _Item(next(self._numbers), entry, route))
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
        self._encoded = {}
        self._announce(_CHANGES[entry.listing.name].name, {}, is_explicit=False)

    def _check_free(self, entry: Entry, key: str, old: Entry | None = None) -> None:
        if (item := self._items[entry.listing.name].get(key)) is not None and item.entry not in (entry, old):
            raise ConfigError(
                f"There is a {entry.kind} {key!r} already. Give it another name, or remove() that one first."
            )
        for parent, prefix in self._parents:
            parent._check_free(entry, _prefixed(prefix, entry, key), old)

    def _all(self) -> Iterator[tuple[str, _Item]]:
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

    def include(self, child: "Registry", prefix: str) -> None:
        with _CHANGING:
            if self in child._family():
                raise ConfigError("A server cannot include itself.")
            for key, item in child._all():
                self._check_free(item.entry, _prefixed(prefix, item.entry, key))
            self._children.append(child)
            child._parents.append((self, prefix))
            for key, item in child._all():
                self._add(item.entry, _prefixed(prefix, item.entry, key), ((child, key), *item.route))

    def _family(self) -> list["Registry"]:
        return [self, *(each for child in self._children for each in child._family())]

    def announce(self, method: str, params: Json) -> None:
        """To the callers of the servers that include this one too."""
        self._announce(method, params, is_explicit=True)
        for parent, _ in self._parents:
            parent.announce(method, params)

    # Requests.

    def capabilities(self) -> Json:
        declared = {name for each in self._family() for name in list(each._declared)}
        own = {name: dict(parts) for name, parts in _CAPABILITIES.items() if name in declared}
        extensions = {key: dict(each[key]) for name, each in _EXTENSIONS.items() if name in declared for key in each}
        return own | ({"extensions": extensions} if extensions else {})

    def scopes(self) -> set[str]:
        return self._scopes

    def access_to(self, uri: str) -> Access:
        """That of the first that has it, so that a template does not open what a fixed resource closes."""
        return item.entry.access if (item := next(self._resources_at(uri), None)) else Access()

    def lifespans(self) -> list[Lifespan]:
        return [each._lifespan for each in self._family() if each._lifespan is not None]

    async def answer(self, request: Request, services: Services) -> Json:
        method, params = methods.named(request.method), request.params
        if method.capability not in self._declared and method.capability not in self.capabilities():
            if method in _SKILL_METHODS and "skills" in self._declared:
                return self._answer_for_skills(method, request, services)
            raise method_not_found(request.method)
        if method is methods.CALL_TOOL or method is methods.GET_PROMPT:
            listing = methods.LIST_TOOLS if method is methods.CALL_TOOL else methods.LIST_PROMPTS
            item = self._named(listing, params.get("name"), request)
        elif method is methods.READ_RESOURCE:
            item = self._resource(request)
        elif method is methods.COMPLETE:
            item = self._completable(request)
        elif method in _LISTS:
            return self._page(method, request, services)
        else:
            raise method_not_found(request.method)
        entry = item.entry
        if params.get("requestState") is not None and not entry.signature.context_names:
            raise invalid_params("The function that asked has been replaced. Nothing was run again.")
        is_unfit = "task" in params and method is methods.CALL_TOOL and not entry.function.task
        if is_unfit and "tasks" in self._declared and tasks.asks_for_task(request):
            raise RpcError(names.METHOD_NOT_FOUND, "This does not run as a task")
        if not item.route:
            return await _run(entry, services, request)
        # A question's state is tied to the name that the caller used, which no other server's tool has.
        handler: Handler = partial(_renamed, _name_in(request), partial(_run, entry, services))
        for registry, name in reversed(item.route):
            handler = partial(_renamed, name, wrap(handler, registry._middleware))
        for registry, _ in item.route:  # it may have been included after the start
            await services.lifespans.value_of(registry._lifespan)
        return await handler(request)

    def has(self, request: Request) -> bool:
        """Whether a request is for one of its items, and not for a list."""
        method, params = methods.named(request.method), request.params
        if method is methods.COMPLETE and isinstance(params.get("ref"), dict):
            params = params["ref"]
        if method is not methods.CALL_TOOL and not is_for_prompt(request):
            return isinstance(uri := params.get("uri"), str) and self.has_uri(uri)
        listing = methods.LIST_TOOLS if method is methods.CALL_TOOL else methods.LIST_PROMPTS
        return isinstance(name := params.get("name"), str) and self.has_name(listing, name)

    def has_name(self, listing: Method, name: str) -> bool:
        return name in self._items[listing.name]

    def has_uri(self, uri: str) -> bool:
        is_template = uri in self._items[methods.LIST_TEMPLATES.name]
        return is_template or any(self._resources_at(uri)) or any(self._skills_around(uri))

    def listed(self, listing: Method, request: Request) -> list[Json]:
        items = self._items_of(listing).items()
        return [_wire(listing, key, item, request) for key, item in items if _is_shown(item, request)]

    def _items_of(self, listing: Method) -> dict[str, _Item]:
        if listing is methods.LIST_SKILLS:
            return {key: item for key, item in self._items_of(methods.LIST_RESOURCES).items() if item.entry.skill}
        return self._items[listing.name].copy()

    async def around_tool(self, name: str, handler: Handler, request: Request, services: Services) -> Json:
        item = self._items[methods.LIST_TOOLS.name].get(name)
        for registry, _ in reversed(item.route if item else ()):
            await services.lifespans.value_of(registry._lifespan)
            handler = wrap(handler, registry._middleware)
        return await handler(request)

    def _named(self, listing: Method, name: Any, request: Request) -> _Item:
        item = self._items[listing.name].get(name) if isinstance(name, str) else None
        if item is None or not _is_shown(item, request):
            raise invalid_params(f"Unknown {str(listing.capability).removesuffix('s')}: {printable(str(name), 200)}")
        return item

    def _resource(self, request: Request) -> _Item:
        if not isinstance(uri := request.params.get("uri"), str):
            raise invalid_params("uri must be a string")
        if (item := next(self._resources_at(uri), None)) is None or not _is_shown(item, request):
            raise no_such_resource(request)
        return item

    def _resources_at(self, uri: str) -> Iterator[_Item]:
        if item := self._fixed(uri):
            yield item
        yield from (item for item in self._skills_around(uri) if item.entry.has_file(uri))
        # A template would open a hidden resource to whoever spells its URI another way.
        if len(uri) > MAX_URI or _unescaped(uri) in self._uris:
            return
        for item in list(self._items[methods.LIST_TEMPLATES.name].values()):
            if isinstance(item.entry, ResourceEntry) and item.entry.template.match(uri) is not None:
                yield item

    def _fixed(self, uri: str) -> _Item | None:
        items = self._items[methods.LIST_RESOURCES.name]
        if uri not in items and len(uri) <= MAX_URI:
            # A client's URL parser respells a URI that is not a proper one.
            alike = list(self._uris.get(_unescaped(uri), ()))
            uri = next((key for key in alike if key != as_sent(key) == as_sent(uri)), uri)
        return items.get(uri)

    def _completable(self, request: Request) -> _Item:
        match request.params:
            case {"ref": {"type": "ref/prompt", "name": name}, "argument": {"name": str(), "value": str()}}:
                return self._named(methods.LIST_PROMPTS, name, request)
            case {"ref": {"type": "ref/resource", "uri": str(uri)}, "argument": {"name": str(), "value": str()}}:
                item = self._fixed(uri)
                return item if item and _is_shown(item, request) else self._named(methods.LIST_TEMPLATES, uri, request)
        raise invalid_params("ref and argument are required")

    def _page(self, listing: Method, request: Request, services: Services) -> Json:
        cursor, purpose = request.params.get("cursor"), listing.name.encode()
        if (after := 0 if cursor is None else services.signer.verify(purpose, cursor)) is None:
            raise invalid_params("Invalid cursor")
        whole = self._encoded_list(listing, request)
        rest: Sequence[int] = range(bisect_right(whole.items, after, key=lambda item: item.number), len(whole.items))
        if whole.is_personal:
            shown = (n for n in rest if _is_shown(whole.items[n], request))
            request.is_personal, rest = True, list(itertools.islice(shown, self._page_size + 1))
        page = rest[: self._page_size]
        result: Json = {listing.items: request.member_of(b"[%b]" % b",".join([whole.frames[n] for n in page]))}
        if len(rest) > len(page):
            result["nextCursor"] = services.signer.sign(purpose, whole.items[page[-1]].number)
        return result

    def _encoded_list(self, listing: Method, request: Request) -> _EncodedList:
        lists = self._encoded  # first, so that a list which a thread changes meanwhile is not kept
        if (form := (listing.name, request.is_stateless)) not in lists:
            items = self._items_of(listing)
            frames = [encode(_wire(listing, key, item, request), mends=True) for key, item in items.items()]
            is_personal = any(item.entry.access.visible is not None for item in items.values())
            lists[form] = _EncodedList(list(items.values()), frames, is_personal)
        return lists[form]

    # Skills.

    def _skills_around(self, uri: str) -> Iterator[_Item]:
        parts = uri.split("/", MAX_SKILL_DEPTH) if "skills" in self._declared and len(uri) <= MAX_URI else []
        for count in range(3, len(parts) + 1):
            if (item := self._fixed("/".join([*parts[:count], "SKILL.md"]))) and item.entry.skill:
                yield item

    def _answer_for_skills(self, method: Method, request: Request, services: Services) -> Json:
        if method is methods.LIST_SKILLS:
            return self._page(method, request, services)
        uri = str(request.params.get("uri"))
        for item in self._skills_around(uri):
            if method is methods.GET_SKILL:
                result = {"skill": plain(item.entry.skill)} if item is self._fixed(uri) else None
            else:  # a skill has too few files to need pages
                result = None if (children := item.entry.children_of(uri)) is None else {"resources": children}
            if result is not None and _is_shown(item, request):
                return result
        raise invalid_params(
            f"Unknown {'skill' if method is methods.GET_SKILL else 'directory'}: {printable(uri, 200)}"
        )


def _unescaped(uri: str) -> str:
    """The same for every spelling of a URI."""
    return unquote(as_sent(uri), errors="surrogateescape")


def _wire(listing: Method, key: str, item: _Item, request: Request) -> Json:
    skill = item.entry.skill if listing is methods.LIST_SKILLS else None
    return skill or item.entry.listed(request) | {listing.item_key: key}


def _is_shown(item: _Item, request: Request) -> bool:
    if item.entry.access.visible is None:
        return True
    request.is_personal = True
    return item.entry.access.shows(request.user)


def _run(entry: Entry, services: Services, request: Request) -> Awaitable[Json]:
    request.authorize(entry.access.scopes)
    request.is_personal |= bool(entry.access.scopes)
    return (entry.complete if request.method == methods.COMPLETE.name else entry.answer)(request, services)


def _prefixed(prefix: str, entry: Entry, key: str) -> str:
    """A URI stays as it is, since results and other resources refer to it."""
    return f"{prefix}_{key}" if prefix and not isinstance(entry, ResourceEntry) else key


def is_for_prompt(request: Request) -> bool:
    ref = request.params.get("ref") if request.method == methods.COMPLETE.name else None
    return ref.get("type") == "ref/prompt" if isinstance(ref, dict) else request.method == methods.GET_PROMPT.name


def _name_in(request: Request) -> Any:
    """Of the tool or the prompt that a request is for. None if it is for a resource."""
    if request.method == methods.COMPLETE.name:
        return request.params["ref"]["name"] if is_for_prompt(request) else None
    return None if request.method == methods.READ_RESOURCE.name else request.params["name"]


async def _renamed(name: str, handler: Handler, request: Request) -> Json:
    """So that each server's middleware knows things by that server's names."""
    params = request.params
    if _name_in(request) is not None:
        is_completion = request.method == methods.COMPLETE.name
        request.params = params | ({"ref": params["ref"] | {"name": name}} if is_completion else {"name": name})
    try:
        return await handler(request)
    finally:
        request.params = params
