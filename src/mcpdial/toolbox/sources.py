"""The tools that a model may use, of a hub or of a single client, behind one interface."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from .._wire import methods
from .._wire.codec import Json, dump
from ..client.base import BaseClient
from ..client.call import Call
from ..client.features.definitions import ToolSet
from ..client.options import CallOptions
from ..client.session import Session
from ..config.setup import matches
from ..errors import ConfigError, printable
from ..hub.base import BaseHub
from ..hub.engine import SEARCH_MAX_AGE
from ..hub.names import SEPARATOR, may_be_respelled, public_names, suggestion
from ..hub.options import Rules
from ..hub.search import ToolSearch
from ..hub.values import OWN_NAME, SERVER, HubTool
from ..types import CallToolResult, Tool


def is_for_model(tool: Json) -> bool:
    """MCP Apps can reserve a tool for the person who uses the app."""
    ui = (tool.get("_meta") or {}).get("ui")
    visibility = ui.get("visibility") if isinstance(ui, dict) else None
    return visibility is None or "model" in (visibility if isinstance(visibility, list) else [visibility])


class ToolSource(ABC):
    """Tools have names that providers accept, and their servers' names. Any that is not offered is unknown.

    `max_age` is how old a live definition may be, if its server would not have announced a change.
    """

    def __init__(self, allow: tuple[str, ...] | None, deny: tuple[str, ...], max_age: float) -> None:
        self._allow, self._deny, self._max_age = allow, deny, max_age
        self._is_subset = allow is not None or bool(deny)

    def offers(self, tool: Json) -> bool:
        return is_for_model(tool) and (not self._is_subset or self._matches(tool))

    @abstractmethod
    def _matches(self, tool: Json) -> bool: ...

    @abstractmethod
    def check(self, options: CallOptions) -> None:
        """Raises for options that must not go to a server of the model's choice."""

    @abstractmethod
    async def list(self) -> Sequence[HubTool]: ...

    @abstractmethod
    async def search(self, query: str, limit: int) -> Sequence[Json]: ...

    @abstractmethod
    async def find(self, name: str, options: CallOptions, *, live: bool) -> Json:
        """A definition that must not be changed. One that is `live` is from the server, even if it has to start."""

    @abstractmethod
    async def call(self, tool: HubTool, arguments: Json, options: CallOptions) -> CallToolResult: ...

    @abstractmethod
    async def instructions(self) -> dict[str, str]:
        """By server."""


class HubTools(ToolSource):
    """Goes through the hub's table of names."""

    def __init__(
        self, hub: BaseHub[Any], allow: tuple[str, ...] | None, deny: tuple[str, ...], max_age: float = SEARCH_MAX_AGE
    ) -> None:
        super().__init__(allow, deny, max_age)
        self._hub = hub
        self._rules: dict[str, Rules] = {}

    def _matches(self, tool: Json) -> bool:
        if (server := tool[SERVER]) not in self._rules:
            self._rules[server] = Rules(server, [], self._allow, self._deny)
        return self._rules[server].allows(tool[OWN_NAME])

    def check(self, options: CallOptions) -> None:
        self._hub._engine.check_headers(options)

    async def list(self) -> Sequence[HubTool]:
        tools = await self._hub._engine.collect(self._hub._user, methods.LIST_TOOLS, HubTool, False)
        return [tool for tool in tools if self.offers(tool._wire)]

    async def search(self, query: str, limit: int) -> Sequence[Json]:
        return await self._hub._engine.search_tools(self._hub._user, query, limit, self.offers)

    async def find(self, name: str, options: CallOptions, *, live: bool) -> Json:
        engine, user = self._hub._engine, self._hub._user
        # Where the name alone shows that it is outside the subset, its server is not started, nor its failure told.
        server = engine.server_of(name) if self._is_subset and not may_be_respelled(name) else None
        if server is not None and not self._matches({SERVER: server, OWN_NAME: name.partition(SEPARATOR)[2]}):
            raise engine.unknown(user, methods.LIST_TOOLS, name, self.offers)
        return await engine.tool(
            user, name, options, self.offers, live=live, max_age=self._max_age if live else math.inf
        )

    async def call(self, tool: HubTool, arguments: Json, options: CallOptions) -> CallToolResult:
        return await self._hub._engine.call_tool(self._hub._user, tool.name, arguments, None, options)  # type: ignore[no-any-return]

    async def instructions(self) -> dict[str, str]:
        offering = {tool.server for tool in await self.list()}
        said = await self._hub._engine.instructions(self._hub._user)
        return {server: text for server, text in said.items() if server in offering}


class _Named:
    """One list of a client, as a hub would have it."""

    def __init__(self, tools: ToolSet, session: Session, server: str) -> None:
        self.by_name: dict[str, Json] = {}
        self.search = ToolSearch()
        for own, name in public_names("", tools.by_name).items():
            tool = tools.by_name[own]
            is_valid = not tools.mirrors_headers or session.catalog._has_valid_mirrors(Tool.from_dict(tool))
            if is_valid and (session._allows is None or session._allows(own)):
                self.by_name[name] = tool | {"name": name, OWN_NAME: own, SERVER: server}

    @cached_property
    def frames(self) -> tuple[bytes]:
        return (dump(list(self.by_name.values())),)


# Each lasts as long as some user's catalog has that list, so a toolbox is cheap to make for each request.
_named: WeakKeyDictionary[ToolSet, _Named] = WeakKeyDictionary()


class ClientTools(ToolSource):
    """Finds a tool in its user's catalog."""

    def __init__(
        self, client: BaseClient[Any], allow: tuple[str, ...] | None, deny: tuple[str, ...], max_age: float
    ) -> None:
        super().__init__(allow, deny, max_age)
        self._client = client

    def _matches(self, tool: Json) -> bool:
        names = tool["name"], tool[OWN_NAME]
        return (self._allow is None or matches(self._allow, *names)) and not matches(self._deny, *names)

    def check(self, options: CallOptions) -> None:
        pass  # there is one server, so the model cannot choose who gets a header

    async def _catalog(self, session: Session, call: Call, *, fresh: bool = False) -> _Named:
        tools = await session.catalog.tools(call, fresh=fresh, max_age=self._max_age)
        return _named.get(tools) or _named.setdefault(tools, _Named(tools, session, self._client._name))

    async def list(self) -> Sequence[HubTool]:
        with await self._client._engine.begin(self._client._caller, {}) as (session, call):
            wires = {tool.name: tool._wire for tool in await session.list_tools(call)}
        for own, name in public_names("", wires).items():
            wires[own] |= {"name": name, OWN_NAME: own, SERVER: self._client._name}
        return HubTool._from_dicts([wire for wire in wires.values() if self.offers(wire)])

    async def search(self, query: str, limit: int) -> Sequence[Json]:
        with await self._client._engine.begin(self._client._caller, {}) as (session, call):
            await session.list_tools(call)  # which brings the catalog up to date
            named = await self._catalog(session, call)
        return await named.search.search(self._client._engine_loop, named.frames, query, limit, self.offers)

    async def find(self, name: str, options: CallOptions, *, live: bool) -> Json:
        with await self._client._engine.begin(self._client._caller, options) as (session, call):
            for fresh in (False, True):  # the tool may be new
                tools = (await self._catalog(session, call, fresh=fresh)).by_name
                if name in tools and self.offers(tools[name]):
                    return tools[name]
        advice = suggestion(name, [each for each, tool in tools.items() if self.offers(tool)])
        raise ConfigError(f"There is no tool called {printable(name, 200)!r}.{advice}")

    async def call(self, tool: HubTool, arguments: Json, options: CallOptions) -> CallToolResult:
        with await self._client._engine.begin(self._client._caller, options) as (session, call):
            return await session.call_tool({"name": tool.own_name, "arguments": arguments}, call)  # type: ignore[no-any-return]

    async def instructions(self) -> dict[str, str]:
        with await self._client._engine.begin(self._client._caller, {}) as (session, call):
            return {"": (await session.requests.description(call)).as_result().instructions or ""}
