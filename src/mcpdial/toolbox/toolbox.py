"""`AsyncToolbox` and `Toolbox`: the tools of a hub or a client, in one provider's form."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Unpack

from .._runtime import EngineLoop
from .._wire.codec import Json, decode, dump, plain
from ..client.async_client import AsyncClient, operation
from ..client.blocking import Client, blocking
from ..client.options import CallOptions, check_positive
from ..errors import ConfigError
from ..hub.hub import AsyncHub, Hub
from ..hub.names import public_names
from . import schemas
from .calls import ModelCall
from .providers import PROVIDERS, ProviderName, holds_calls
from .tools import ModelTools, ToolOptions


class _Adapted(NamedTuple):
    """A schema in a provider's form, and the real names of the arguments that it had to respell."""

    schema: bytes
    real_names: dict[str, str]


class _BaseToolbox:
    """What both toolboxes share. It keeps only adapted schemas, so any number of users may share one."""

    def __init__(self, source: Any, provider: str, max_tools: float | None, options: ToolOptions) -> None:
        if provider not in PROVIDERS:
            raise ConfigError(f"{provider!r} is not a provider. Use one of {', '.join(PROVIDERS)}.")
        self._name, self._provider = provider, PROVIDERS[provider]
        self._max_tools = self._provider.max_tools if max_tools is None else max_tools
        check_positive("max_tools", self._max_tools)
        options.setdefault("max_image_side", self._provider.max_image_side)
        self._tools = ModelTools(source, media_types=self._provider.image_types, **options)
        self._adapted: dict[bytes, _Adapted] = {}
        """Those of the latest definitions, since an agent asks for them at every turn."""

    @property
    def _engine_loop(self) -> EngineLoop:
        return self._tools._engine_loop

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
            calls = [call for call in map(self._provider.call_in, items) if call is not None]
            if calls or not holds_calls(data):
                return calls
            problem = "holds tool calls in another form"
        except (LookupError, TypeError, AttributeError):
            problem = "is none of those"
        wanted = f"a response of {self._name}, its message, or a list of its tool calls"
        raise ConfigError(f"run() takes {wanted}. This {type(reply).__name__} {problem}.")


class AsyncToolbox(_BaseToolbox):
    """A hub's or a client's tools in one provider's form. See docs/hub/models.md."""

    def __init__(
        self,
        source: AsyncHub | AsyncClient,
        provider: ProviderName,
        *,
        max_tools: float | None = None,
        **options: Unpack[ToolOptions],
    ) -> None:
        super().__init__(source, provider, max_tools, options)

    @operation
    async def definitions(self) -> list[Any]:
        """The value of a request's `tools`, for the tools that are on offer now."""
        tools = (await self._tools.list_tools())[::-1]
        if len(tools) > self._max_tools:
            raise ConfigError(
                f"There are {len(tools)} tools, and a request of {self._name} takes {self._max_tools}. Pass "
                "search=True to let the model search them, or allow= to offer fewer. If yours takes more, pass "
                "max_tools."
            )
        defined, used = [], dict[bytes, _Adapted]()
        while tools:
            tool = tools.pop()  # freeing one as the next is made keeps the garbage collector from starting
            text = dump(tool.input_schema)
            used[text] = adapted = used.get(text) or self._adapt(text)
            description = tool.description or tool.title
            label = {"name": tool.name, "description": description} if description else {"name": tool.name}
            defined.append((label, tool.input_schema if adapted.schema == text else decode(adapted.schema)))
        self._adapted = used
        return self._provider.define(defined)

    @operation
    async def instructions(self) -> str:
        """What the servers whose tools are on offer want a model to know, for the system prompt."""
        return await self._tools.instructions()

    @operation
    async def run(self, reply: Any, **options: Unpack[CallOptions]) -> list[Any]:
        """Run the tool calls in a model's reply side by side, and return the messages that answer them.

        The list is empty if the model called nothing. A call that fails is answered with an error for the model.
        """
        outcomes = await self._tools.run(self._calls_in(reply), options, self._real_names)
        return self._provider.answer(outcomes) if outcomes else []


class Toolbox(_BaseToolbox):
    """As `AsyncToolbox`, for a blocking hub or client."""

    def __init__(
        self,
        source: Hub | Client,
        provider: ProviderName,
        *,
        max_tools: float | None = None,
        **options: Unpack[ToolOptions],
    ) -> None:
        if isinstance(source, AsyncHub | AsyncClient):
            raise ConfigError("A Toolbox blocks. For an async hub or client, use AsyncToolbox.")
        super().__init__(source, provider, max_tools, options)

    definitions = blocking(AsyncToolbox.definitions)
    instructions = blocking(AsyncToolbox.instructions)
    run = blocking(AsyncToolbox.run)
