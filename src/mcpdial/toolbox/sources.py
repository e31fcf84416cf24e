"""The tools of a hub and of a client, as a toolbox needs them: listed, and called by the names that a model has."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .._wire import methods
from .._wire.codec import Json
from ..client.base import BaseClient
from ..client.options import CallOptions
from ..errors import ConfigError, printable
from ..hub.base import BaseHub
from ..hub.names import may_be_respelled, public_names
from ..hub.values import HubTool
from ..types import CallToolResult, Tool

# From an input schema to the real name of each argument that the model knows by another.
RealNames: TypeAlias = Callable[[Json], dict[str, str]]


class HubTools:
    """Calls through the hub's table of names."""

    def __init__(self, hub: BaseHub[Any]) -> None:
        self._hub = hub

    def check(self, options: CallOptions) -> None:
        self._hub._engine.check_headers(options)

    async def list(self) -> Sequence[Tool]:
        return await self._hub._engine.collect(self._hub._user, methods.LIST_TOOLS, HubTool, False)

    async def call(self, name: str, arguments: Json, real_names: RealNames, options: CallOptions) -> CallToolResult:
        engine, user = self._hub._engine, self._hub._user
        if any(map(may_be_respelled, arguments)):
            arguments = _renamed(arguments, real_names(await engine.input_schema(user, name, options)))
        return await engine.call_tool(user, name, arguments, None, options)  # type: ignore[no-any-return]


class ClientTools:
    """Finds a tool in its user's catalog."""

    def __init__(self, client: BaseClient[Any]) -> None:
        self._client = client

    def check(self, options: CallOptions) -> None:
        pass  # there is one server, so the model cannot choose who gets a header

    async def list(self) -> Sequence[Tool]:
        with await self._client._engine.begin(self._client._caller, {}) as (session, call):
            return await session.list_tools(call)

    async def call(self, name: str, arguments: Json, real_names: RealNames, options: CallOptions) -> CallToolResult:
        with await self._client._engine.begin(self._client._caller, options) as (session, call):
            for fresh in (False, True):  # the tool may be new
                if tool := _find((await session.catalog.tools(call, fresh=fresh)).by_name, name):
                    if any(map(may_be_respelled, arguments)):
                        arguments = _renamed(arguments, real_names(tool["inputSchema"]))
                    return await session.call_tool({"name": tool["name"], "arguments": arguments}, call)  # type: ignore[no-any-return]
        raise ConfigError(f"There is no tool called {printable(str(name), 200)!r}.")


def _find(tools: dict[str, Json], name: str) -> Json | None:
    if not isinstance(name, str):
        return None
    if name in tools or not may_be_respelled(name):
        return tools.get(name)
    return next((tools[own] for own, public in public_names("", tools).items() if public == name), None)


def _renamed(arguments: Json, names: dict[str, str]) -> Json:
    return {names.get(name, name): value for name, value in arguments.items()}
