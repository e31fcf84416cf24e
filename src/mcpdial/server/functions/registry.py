"""Answers requests from a server's items: declares, lists and calls them."""

import itertools
from bisect import bisect_right
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ..._wire import methods, names
from ..._wire.codec import Json, encode, plain
from ..._wire.methods import Method
from ...errors import ConfigError, printable
from ..errors import RpcError, invalid_params, method_not_found
from ..request import Handler, Middleware, Request, wrap
from ..services import Lifespan, Offerings, Services
from ..tasks import protocol as tasks
from ..users import Access
from .entries import Entry, no_such_resource
from .items import LISTS, Item, ItemTable

_CAPABILITIES: Json = {
    "tools": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "prompts": {"listChanged": True},
    "completions": {},
    "logging": {},
}
_EXTENSIONS: Json = {"tasks": {names.TASKS_EXTENSION: {}}, "skills": {names.SKILLS_EXTENSION: {"directoryRead": True}}}
_SKILL_METHODS = (methods.LIST_SKILLS, methods.GET_SKILL, methods.READ_DIRECTORY)


class _EncodedList(NamedTuple):
    """A whole list, for all users."""

    items: list[Item]
    frames: list[bytes]
    is_personal: bool
    """Some of it is not for everyone."""


class Registry(ItemTable, Offerings):
    """What a server's own functions offer, as each user may see it."""

    def __init__(
        self,
        lifespan: Lifespan | None,
        middleware: Sequence[Middleware],
        declares: Iterable[str],
        page_size: int,
        announce: Callable[..., None],
    ) -> None:
        super().__init__(lifespan, middleware, declares, announce)
        self._page_size = page_size
        self._encoded: dict[tuple[str, bool], _EncodedList] = {}
        """By method and era, since the last change."""
        if unknown := self._declared - (known := _CAPABILITIES | _EXTENSIONS).keys():
            raise ConfigError(f"declares has {unknown.pop()!r}. Use any of {', '.join(known)}.")

    def _on_change(self, entry: Entry) -> None:
        self._encoded = {}
        super()._on_change(entry)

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
        elif method in LISTS:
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

    def listed(self, listing: Method, request: Request) -> list[Json]:
        items = self._items_of(listing).items()
        return [_wire(listing, key, item, request) for key, item in items if _is_shown(item, request)]

    async def around_tool(self, name: str, handler: Handler, request: Request, services: Services) -> Json:
        item = self._items[methods.LIST_TOOLS.name].get(name)
        for registry, _ in reversed(item.route if item else ()):
            await services.lifespans.value_of(registry._lifespan)
            handler = wrap(handler, registry._middleware)
        return await handler(request)

    def _named(self, listing: Method, name: Any, request: Request) -> Item:
        item = self._items[listing.name].get(name) if isinstance(name, str) else None
        if item is None or not _is_shown(item, request):
            raise invalid_params(f"Unknown {str(listing.capability).removesuffix('s')}: {printable(str(name), 200)}")
        return item

    def _resource(self, request: Request) -> Item:
        if not isinstance(uri := request.params.get("uri"), str):
            raise invalid_params("uri must be a string")
        if (item := next(self._resources_at(uri), None)) is None or not _is_shown(item, request):
            raise no_such_resource(request)
        return item

    def _completable(self, request: Request) -> Item:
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


def _wire(listing: Method, key: str, item: Item, request: Request) -> Json:
    skill = item.entry.skill if listing is methods.LIST_SKILLS else None
    return skill or item.entry.listed(request) | {listing.item_key: key}


def _is_shown(item: Item, request: Request) -> bool:
    if item.entry.access.visible is None:
        return True
    request.is_personal = True
    return item.entry.access.shows(request.user)


def _run(entry: Entry, services: Services, request: Request) -> Awaitable[Json]:
    request.authorize(entry.access.scopes)
    request.is_personal |= bool(entry.access.scopes)
    return (entry.complete if request.method == methods.COMPLETE.name else entry.answer)(request, services)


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
