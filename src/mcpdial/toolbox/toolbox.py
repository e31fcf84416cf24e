"""`AsyncToolbox` and `Toolbox`: the tools of a hub or a client, in front of a model."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, Unpack

from .._runtime import EngineLoop
from .._wire import methods
from .._wire.codec import Json, decode, dump, plain
from ..client.async_client import AsyncClient, operation
from ..client.base import BaseClient
from ..client.blocking import Client, blocking
from ..client.options import CallOptions
from ..errors import ConfigError, McpError, printable
from ..hub.base import BaseHub
from ..hub.hub import AsyncHub, Hub
from ..hub.names import may_be_respelled, public_names
from ..hub.values import HubTool
from ..types import CallToolResult, Tool
from . import schemas
from .outcomes import CallOutcome, ModelCall, outcome_of
from .providers import PROVIDERS, ProviderName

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


class _Adapted(NamedTuple):
    """A schema in a provider's form, and the real names of the arguments that it had to respell."""

    schema: bytes
    real_names: dict[str, str]


class _BaseToolbox:
    """What both toolboxes share. It keeps only adapted schemas, so any number of users may share one."""

    def __init__(self, source: Any, provider: str, images: bool) -> None:
        if provider not in PROVIDERS:
            raise ConfigError(f"{provider!r} is not a provider. Use one of {', '.join(PROVIDERS)}.")
        if not isinstance(source, BaseHub | Client | AsyncClient):
            raise ConfigError(f"A toolbox takes a hub or a client, not a {type(source).__name__}.")
        self._source = source
        self._tools = HubTools(source) if isinstance(source, BaseHub) else ClientTools(source)
        self._name, self._provider = provider, PROVIDERS[provider]
        self._image_types = self._provider.image_types if images else ()
        self._adapted: dict[bytes, _Adapted] = {}
        """Those of the latest definitions, since an agent asks for them at every turn."""

    @property
    def _engine_loop(self) -> EngineLoop:
        return self._source._engine_loop

    def _adapt(self, text: bytes) -> _Adapted:
        if (known := self._adapted.get(text)) is not None:
            return known
        schema = schemas.adapt(decode(text), self._provider.keywords, patterns=self._provider.takes_patterns)
        real_names = self._respell_arguments(schema)
        return _Adapted(dump(schema), real_names)

    def _real_names(self, schema: Json) -> dict[str, str]:
        return self._adapt(dump(schema)).real_names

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

    async def _perform(self, call: ModelCall, options: CallOptions) -> CallOutcome:
        try:
            result = await self._tools.call(call.name, call.read_arguments(), self._real_names, options)
            return outcome_of(call, result, self._image_types)
        except McpError as error:
            return CallOutcome(call, [str(error)], is_error=True)


class AsyncToolbox(_BaseToolbox):
    """A hub's or a client's tools in one provider's form. With `images=False`, results hold only text."""

    def __init__(self, source: AsyncHub | AsyncClient, provider: ProviderName, *, images: bool = True) -> None:
        super().__init__(source, provider, images)

    @operation
    async def definitions(self) -> list[Any]:
        """The value of a request's `tools`, for the tools that are on offer now."""
        tools = {tool.name: tool for tool in await self._tools.list()}
        defined, used = [], dict[bytes, _Adapted]()
        for own, name in public_names("", tools).items():
            tool = tools.pop(own)  # freeing one as the next is made keeps the garbage collector from starting
            text = dump(tool.input_schema)
            used[text] = adapted = used.get(text) or self._adapt(text)
            description = tool.description or tool.title
            label = {"name": name, "description": description} if description else {"name": name}
            defined.append((label, tool.input_schema if adapted.schema == text else decode(adapted.schema)))
        self._adapted = used
        return self._provider.define(defined)

    @operation
    async def run(self, reply: Any, **options: Unpack[CallOptions]) -> list[Any]:
        """Run the tool calls in a model's reply side by side, and return the messages that answer them.

        The list is empty if the model called nothing. A call that fails is answered with an error for the model.
        """
        self._tools.check(options)
        outcomes = await self._engine_loop.gather([self._perform(call, options) for call in self._calls_in(reply)])
        return self._provider.answer(outcomes) if outcomes else []


class Toolbox(_BaseToolbox):
    """As `AsyncToolbox`, for a blocking hub or client."""

    def __init__(self, source: Hub | Client, provider: ProviderName, *, images: bool = True) -> None:
        if isinstance(source, AsyncHub | AsyncClient):
            raise ConfigError("A Toolbox blocks. For an async hub or client, use AsyncToolbox.")
        super().__init__(source, provider, images)

    definitions = blocking(AsyncToolbox.definitions)
    run = blocking(AsyncToolbox.run)
