"""What the upstreams offer one user, under the names that callers know."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any

from .._wire import methods, names
from .._wire.codec import Json, plain
from .._wire.methods import Method
from ..client.call import Caller
from ..client.options import CallOptions
from ..errors import CapabilityError, ConfigError, McpError, printable
from ..hub import AsyncHub
from ..hub.engine import SEARCH_MAX_AGE
from ..hub.lists import HubList
from ..hub.names import prefix_of, public_names
from ..hub.servers import copy_to_raise
from ..hub.upstream import Upstream
from ..hub.users import caller_of
from ..hub.values import OWN_NAME, SERVER
from ..server.errors import RpcError, invalid_params
from ..toolbox.sources import HubTools
from .translation import objects_in, without_own
from .upstreams import Upstreams
from .uris import LISTINGS, Place, Uris, app_of, prefixed

MAX_URI_TABLES = 64
# What a gateway may come to offer, since upstreams come and go.
ANY: Json = {
    "tools": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "prompts": {"listChanged": True},
    "completions": {},
    "logging": {},
}


class UpstreamError(Exception):
    """A server could not say what it offers, so nothing was sent to it."""

    def __init__(self, server: str, error: McpError) -> None:
        self.server, self.error = server, error


@contextmanager
def _failures_of(server: str) -> Iterator[None]:
    try:
        yield
    except McpError as error:
        raise UpstreamError(server, error) from None


def is_read_only(tool: Json) -> bool:
    return isinstance(hints := tool.get("annotations"), dict) and hints.get("readOnlyHint") is True


class _Searchable(HubTools):
    """A hub's own errors name a server by its command line."""

    def __init__(self, hub: AsyncHub, allows: Callable[[Json], bool]) -> None:
        super().__init__(hub, None, ())
        self._allows = allows

    def offers(self, tool: Json) -> bool:
        return super().offers(tool) and self._allows(tool)

    async def find(self, name: str, *arguments: Any, **options: Any) -> Json:
        engine = self._hub._engine
        if (server := engine.server_of(name)) is not None:
            with _failures_of(server):
                engine.upstream(server)
                with suppress(ConfigError, CapabilityError):
                    return await super().find(name, *arguments, **options)
        raise engine.unknown(self._hub._user, methods.LIST_TOOLS, name, self.offers)


class Catalog:
    """For one request. `tables` are shared by the users who have the same lists."""

    def __init__(
        self, upstreams: Upstreams, hub: AsyncHub, options: CallOptions, tables: OrderedDict[Any, Uris]
    ) -> None:
        self.hub, self.options, self.only = hub, options, upstreams.only
        self._former = upstreams.former
        self._engine, self._user, self._settings, self._tables = hub._engine, hub._user, upstreams.settings, tables

    def searchable(self, is_replaced: Callable[[str], bool]) -> HubTools:
        """Without the tools whose names the gateway's own functions have."""
        key = "name" if self.only is None else OWN_NAME
        return _Searchable(self.hub, lambda tool: self._allows(tool) and not is_replaced(tool[key]))

    # What it says of itself.

    async def introduction(self) -> Json:
        described = {name: each._wire for name, each in (await self._engine.descriptions(self._user)).items()}
        extensions = {name: each for wire in described.values() for name, each in _extensions(wire).items()}
        if self.only in described:
            wire = described[self.only]
            declared = {name: each for name, each in wire.get("capabilities", {}).items() if name != "tasks"}
            if self._settings.files:  # which may come to name other servers
                declared |= {name: declared.get(name, {}) | each for name, each in ANY.items()}
            info = wire.get("serverInfo") or wire.get("_meta", {}).get(names.SERVER_INFO)
            said = {"instructions": wire.get("instructions"), "serverInfo": info}
        else:
            sections = [(name, each.get("instructions", "").strip()) for name, each in described.items()]
            declared, said = (
                ANY,
                {"instructions": "\n\n".join(f"## {name}\n\n{text}" for name, text in sections if text)},
            )
        said["capabilities"] = declared | ({"extensions": extensions} if extensions else {})
        return {name: value for name, value in said.items() if value or name == "capabilities"}

    # Lists.

    async def items(self, listing: Method, max_age: float) -> list[Json]:
        """As the hub has them. They are shared, and must not be changed."""
        lists = await self._engine.lists(self._user, listing, self.options, max_age=max_age)
        wires = list(chain.from_iterable(each.items.shared for each in lists.values()))
        # An empty list would hide that it has failed. A file may have removed it meanwhile.
        if self.only is not None and not wires and self.only in self.hub:
            self._check_listed(self.only, listing)
        is_filtered = listing is methods.LIST_TOOLS and self._settings.read_only
        return list(filter(is_read_only, wires)) if is_filtered else wires

    async def as_public(self, listing: Method, wires: list[Json]) -> list[Json]:
        """Some `items`, whose members may still be shared."""
        if self.only is not None:
            return [without_own(each | {"name": each[OWN_NAME]} if OWN_NAME in each else each) for each in wires]
        wires = [plain(each) if _uris_in(listing, each) else each for each in wires]
        if places := [(wire[SERVER], holder, key) for wire in wires for holder, key in _uris_in(listing, wire)]:
            uris = await self.uris()
            for server, holder, key in places:
                holder[key] = uris.public(server, holder[key])
        return list(map(without_own, wires))

    def _check_listed(self, server: str, listing: Method) -> None:
        status = self._engine.status(self._user)[server]
        if status.error is not None and status.state != "ready":
            raise UpstreamError(server, status.error)
        upstream = self._engine.upstream(server)
        if (monitor := upstream.monitor_of(self._caller(upstream))) and listing.name in monitor.list_errors:
            raise copy_to_raise(monitor.list_errors[listing.name])

    def _caller(self, upstream: Upstream) -> Caller:
        return caller_of(self._user, upstream).with_headers(self.options.get("headers") or {}, are_per_call=True)

    # From a name to a server.

    def _server_of(self, name: str) -> str | None:
        return self.only or self._engine.server_of(name)

    async def named(self, listing: Method, name: Any) -> tuple[str, str, Json | None]:
        """The server of a tool or a prompt, its own name there, and its definition if it is listed."""
        asked = name
        if isinstance(name, str) and self._former is not None and self._server_of(name) is None:
            name = public_names(prefix_of(self._former), [name])[name]
        if not isinstance(name, str) or (server := self._server_of(name)) is None:
            raise _unknown(listing, asked)
        public = name if self.only is None else public_names(prefix_of(server), [name])[name]
        wire, is_tool = None, listing is methods.LIST_TOOLS
        with _failures_of(server), suppress(CapabilityError):
            upstream = self._engine.upstream(server)
            wire = await self._engine.definition(self._user, upstream, listing, public, self.options)
            if wire is not None and is_tool and self._settings.read_only:  # an old annotation will not do
                wire = await self._engine.tool(
                    self._user, public, self.options, None, live=True, max_age=SEARCH_MAX_AGE
                )
        if wire is not None and (self.only is None or wire[OWN_NAME] == name):
            if not is_tool or self._allows(wire):
                return server, wire[OWN_NAME], wire
        elif self.is_unrestricted or (self.only is not None and not is_tool):  # it may take more than it lists
            return server, name, None
        raise _unknown(listing, asked)

    def _allows(self, tool: Json) -> bool:
        return is_read_only(tool) or not self._settings.read_only

    @property
    def is_unrestricted(self) -> bool:
        """One server is passed through, and there is no policy that an unlisted tool or method could get around."""
        has_rules = self._settings.read_only or any(each.has_rules for each in self._engine.upstreams)
        return self.only is not None and not has_rules

    async def app_tool(self, name: Any) -> str | None:
        """An MCP App knows its server's tools only by their own names. This is the public name for one of those."""
        if not isinstance(name, str) or self._server_of(name) is not None:
            return None
        await self._engine.lists(self._user, methods.LIST_TOOLS, self.options, max_age=SEARCH_MAX_AGE)
        lists = [each.by_name.values() for (each,) in self._last_listed([methods.LIST_TOOLS]).values()]
        of_apps = (tool for tools in lists if any(map(app_of, tools)) for tool in tools)
        found = [
            each["name"] for each in of_apps if each[OWN_NAME] == name and _is_for_app(each) and self._allows(each)
        ]
        if len(found) > 1:
            raise invalid_params(f"More than one server has this tool. Use {' or '.join(found)}", {"tools": found})
        return found[0] if found else None

    async def place(self, uri: Any) -> Place | None:
        if not isinstance(uri, str):
            raise invalid_params("uri must be a string")
        if self.only is not None:
            return Place(self.only, uri)
        places = (await self.uris()).places(uri) or (await self.uris(0)).places(uri)
        if len(places) > 1:
            choices = [prefixed(*each) for each in places]
            text = f"More than one server has this URI. Use {printable(' or '.join(choices), 600)}"
            raise invalid_params(text, {"uris": choices})
        return places[0] if places else None

    async def uris(self, max_age: float = SEARCH_MAX_AGE) -> Uris:
        works = [self._engine.lists(self._user, each, self.options, max_age=max_age) for each in LISTINGS]
        await self._engine.engine_loop.gather(works)
        frames = {name: tuple(each.frame for each in lists) for name, lists in self._last_listed(LISTINGS).items()}
        key = tuple(frames.items()), tuple(self.hub)
        self._tables[key] = table = self._tables.pop(key, None) or Uris(frames, self.hub)
        if len(self._tables) > MAX_URI_TABLES:
            self._tables.popitem(last=False)
        return table

    def _last_listed(self, listings: Sequence[Method]) -> dict[str, list[HubList]]:
        """A server that is down still holds what it last listed, or that would pass to another."""
        found = {}
        for upstream in self._engine.upstreams:
            with suppress(ConfigError):
                caller = self._caller(upstream)
                found[upstream.name] = [upstream.last_listed(caller, each) for each in listings]
        return found

    async def respell(self, server: str, method: Method, result: Json) -> None:
        """The URIs in a result that a caller may go on to read."""
        if self.only is None and (places := _uris_in(method, result)):
            uris = await self.uris()
            for holder, key in places:
                holder[key] = uris.public(server, holder[key], has_contents="text" in holder or "blob" in holder)


def _is_for_app(tool: Json) -> bool:
    match tool:
        case {"_meta": {"ui": {"visibility": list(visibility)}}}:
            return "app" in visibility
    return True


def _unknown(listing: Method, name: Any) -> RpcError:
    return invalid_params(f"Unknown {listing.items.removesuffix('s')}: {printable(str(name), 200)}")


def _extensions(described: Json) -> Json:
    declared = described.get("capabilities", {})
    return plain(declared.get("extensions", {})) | ({names.TASKS_EXTENSION: {}} if "tasks" in declared else {})  # type: ignore[no-any-return]


def _uris_in(method: Method, wire: Json) -> list[tuple[Json, str]]:
    """Each object and member that has one, in an item of a list or in a result."""
    holders = [wire] if method in (methods.LIST_RESOURCES, methods.LIST_TEMPLATES) else []
    if method is methods.LIST_TOOLS:
        return app_of(wire)
    if method is methods.LIST_SKILLS or method is methods.GET_SKILL:
        skills = objects_in([wire if method is methods.LIST_SKILLS else wire.get("skill")])
        holders = [each for skill in skills for each in [skill, *objects_in(skill.get("resources"))]]
    elif method is methods.READ_DIRECTORY:
        holders = objects_in(wire.get("resources"))
    elif method is methods.READ_RESOURCE:
        holders = objects_in(wire.get("contents"))
    elif method is methods.CALL_TOOL or method is methods.GET_PROMPT:
        blocks = objects_in(wire.get("content") or [each.get("content") for each in objects_in(wire.get("messages"))])
        holders = [each for each in blocks if each.get("type") == "resource_link"]
        holders += objects_in([each.get("resource") for each in blocks if each.get("type") == "resource"])
    key = "uriTemplate" if method is methods.LIST_TEMPLATES else "uri"
    return [(each, key) for each in holders if isinstance(each.get(key), str)]
