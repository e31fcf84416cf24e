"""`AsyncToolbox` and `Toolbox`: the tools of a hub or a client, in front of a model."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Unpack

from ..._bridge import Home
from ..._session import paging
from ..._session.options import CallOptions
from ..._wire.codec import Json, decode, dump, plain
from ...blocking import Client, blocking
from ...client import AsyncClient, operation
from ...errors import ConfigError, McpError, printable
from ...types import Tool
from ..base import BaseHub
from ..hub import AsyncHub, Hub
from ..names import public_names
from . import schemas
from .outcomes import ModelCall, Outcome, outcome_of
from .providers import PROVIDERS, ProviderName


class _Route(NamedTuple):
    tool: str
    arguments: dict[str, str]
    """The real name of each argument that the model knows by another."""
    schema: bytes
    adapted: bytes
    """Kept while the schema stays the same, since an agent asks for the definitions at every turn."""


class _BaseToolbox:
    def __init__(self, source: Any, provider: str, images: bool) -> None:
        if provider not in PROVIDERS:
            raise ConfigError(f"{provider!r} is not a provider. Use one of {', '.join(PROVIDERS)}.")
        if not isinstance(source, BaseHub | Client | AsyncClient):
            raise ConfigError(f"A toolbox takes a hub or a client, not a {type(source).__name__}.")
        self._source: Any = source
        self._name, self._provider = provider, PROVIDERS[provider]
        self._image_types = self._provider.image_types if images else ()
        self._routes: dict[str, _Route] = {}

    @property
    def _home(self) -> Home:
        return self._source._home  # type: ignore[no-any-return]

    async def _ask(self, name: str, *args: Any, **options: Any) -> Any:
        """One of the source's operations. A blocking one wraps the same coroutine function as its async twin."""
        return await getattr(type(self._source), name).__wrapped__(self._source, *args, **options)

    async def _define(self) -> list[Json]:
        tools: dict[str, Tool] = {tool.name: tool for tool in await self._ask("list_tools")}
        defined, routes = [], {}
        for own, name in public_names("", tools).items():
            tool = tools.pop(own)  # freeing one as the next is made keeps the garbage collector from starting
            routes[name] = route = self._route(name, own, tool.input_schema)
            description = tool.description or tool.title
            label = {"name": name, "description": description} if description else {"name": name}
            defined.append((label, tool.input_schema if route.adapted == route.schema else decode(route.adapted)))
        # A model may still call a tool whose server was away just now, with the argument names that it was given.
        self._routes = {name: route for name, route in self._routes.items() if route.arguments} | routes
        return self._provider.define(defined)

    def _route(self, name: str, tool: str, schema: Json) -> _Route:
        route, text = self._routes.get(name), dump(schema)
        if route is None or route.schema != text or route.tool != tool:
            adapted = schemas.adapt(schema, self._provider.keywords, patterns=self._provider.takes_patterns)
            route = _Route(tool, self._respell_arguments(adapted), text, dump(adapted))
        return route

    async def _look_up(self, name: str) -> _Route:
        """The definitions may have come from another toolbox, or be old."""
        if not isinstance(self._source, BaseHub):
            await self._define()
            if name not in self._routes:
                raise ConfigError(f"There is no tool called {printable(str(name), 200)!r}.")
            return self._routes[name]
        member, _ = await self._source._group.find(paging.TOOLS, name)  # which waits for no other server
        for wire in member.listed(paging.TOOLS):
            if wire["name"] == name:
                self._routes[name] = self._route(name, name, wire["inputSchema"])
        return self._routes.get(name) or self._route(name, name, {})  # the hub knows best why it does not list it

    def _respell_arguments(self, schema: Json) -> dict[str, str]:
        is_valid, properties = self._provider.argument_names.fullmatch, schema["properties"]
        if all(map(is_valid, properties)):
            return {}
        names = {own: name for own, name in public_names("", properties).items() if not is_valid(own)}
        schema["properties"] = {names.get(own, own): each for own, each in properties.items()}
        if "required" in schema:
            schema["required"] = [names.get(own, own) for own in schema["required"]]
        return {name: own for own, name in names.items()}

    def _calls_in(self, reply: Any) -> list[ModelCall]:
        try:
            data = plain(reply)
            items: Iterable[Json] = (self._provider.items(data) if isinstance(data, dict) else data) or ()
            return [call for call in map(self._provider.call_in, items) if call is not None]
        except (LookupError, TypeError, AttributeError):
            wanted = f"a response of {self._name}, its message, or a list of its tool calls"
            raise ConfigError(f"run() takes {wanted}. This {type(reply).__name__} is none of those.") from None

    async def _perform(self, call: ModelCall, options: CallOptions) -> Outcome:
        try:
            given = call.read_arguments()
            route = self._routes.get(call.name) or await self._look_up(call.name)
            arguments = {route.arguments.get(name, name): value for name, value in given.items()}
            return outcome_of(call, await self._ask("call_tool", route.tool, arguments, **options), self._image_types)
        except McpError as error:
            return Outcome(call, [str(error)], is_error=True)


class AsyncToolbox(_BaseToolbox):
    """A hub's or a client's tools in one provider's form. With `images=False`, results hold only text."""

    def __init__(self, source: AsyncHub | AsyncClient, provider: ProviderName, *, images: bool = True) -> None:
        super().__init__(source, provider, images)

    @operation
    async def definitions(self) -> list[Any]:
        """The value of a request's `tools`, for the tools that are on offer now."""
        return await self._define()

    @operation
    async def run(self, reply: Any, **options: Unpack[CallOptions]) -> list[Any]:
        """Run the tool calls in a model's reply side by side, and return the messages that answer them.

        The list is empty if the model called nothing. A call that fails is answered with an error for the model.
        """
        outcomes = await self._home.side_by_side([self._perform(call, options) for call in self._calls_in(reply)])
        return self._provider.answer(outcomes) if outcomes else []


class Toolbox(_BaseToolbox):
    """As `AsyncToolbox`, for a blocking hub or client."""

    def __init__(self, source: Hub | Client, provider: ProviderName, *, images: bool = True) -> None:
        if isinstance(source, AsyncHub | AsyncClient):
            raise ConfigError("A Toolbox blocks. For an async hub or client, use AsyncToolbox.")
        super().__init__(source, provider, images)

    definitions = blocking(AsyncToolbox.definitions)
    run = blocking(AsyncToolbox.run)
