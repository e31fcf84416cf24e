"""`AsyncHub`, and `Hub`, which has the same operations and blocks."""

# mypy: warn-return-any=False

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

from .._runtime import AsyncFacade, AsyncView, BlockingFacade, BlockingView
from .._wire import methods
from ..client.async_client import AsyncClient, AsyncClientView, operation
from ..client.blocking import Client, ClientView, blocking
from ..client.options import CallOptions
from ..client.params import Arguments
from ..types import CallToolResult, GetPromptResult, ReadResourceResult
from .base import BaseHub, BaseHubView
from .events import AsyncHubSubscription, HubSubscription
from .users import HubUserOptions
from .values import HubPrompt, HubResource, HubResourceTemplate, HubTool

T = TypeVar("T")


class AsyncHub(BaseHub[AsyncHubSubscription], AsyncFacade):
    """Several servers as one, under asyncio or trio. One that fails costs only what it offers itself."""

    _subscription_type = AsyncHubSubscription

    def __getitem__(self, name: str) -> AsyncClient:
        """One server's client. It uses the server's own names, obeys the hub's patterns, and closes with the hub."""
        return AsyncClientView(*self._client_parts(name))

    def for_user(self, name: str, **options: Unpack[HubUserOptions]) -> "AsyncHub":
        """This hub for one user, with their credentials, headers and handlers. It needs no closing."""
        return AsyncHubView(self, name, options)

    @operation
    async def list_tools(self, *, fresh: bool = False) -> list[HubTool]:
        """The allowed tools of every server that is ready, each named `server__tool`."""
        return await self._engine.collect(self._user, methods.LIST_TOOLS, HubTool, fresh)

    @overload
    async def call_tool(
        self, name: str, arguments: Arguments = None, *, into: None = None, **options: Unpack[CallOptions]
    ) -> CallToolResult: ...

    @overload
    async def call_tool(
        self, name: str, arguments: Arguments = None, *, into: type[T], **options: Unpack[CallOptions]
    ) -> T: ...

    @operation
    async def call_tool(
        self, name: str, arguments: Arguments = None, *, into: Any = None, **options: Unpack[CallOptions]
    ) -> Any:
        """As a client's `call_tool`, with a name from `list_tools()`."""
        return await self._engine.call_tool(self._user, name, arguments, into, options)

    @operation
    async def list_resources(self, *, fresh: bool = False) -> list[HubResource]:
        """The resources of every server that is ready."""
        return await self._engine.collect(self._user, methods.LIST_RESOURCES, HubResource, fresh)

    @operation
    async def list_resource_templates(self, *, fresh: bool = False) -> list[HubResourceTemplate]:
        """The resource templates of every server that is ready."""
        return await self._engine.collect(self._user, methods.LIST_TEMPLATES, HubResourceTemplate, fresh)

    @operation
    async def read_resource(
        self, uri: str, *, server: str | None = None, **options: Unpack[CallOptions]
    ) -> ReadResourceResult:
        """The contents of a resource: from `server`, or else from the one server that offers it."""
        return await self._engine.read_resource(self._user, str(uri), server, options)

    @operation
    async def list_prompts(self, *, fresh: bool = False) -> list[HubPrompt]:
        """The prompts of every server that is ready, each named `server__prompt`."""
        return await self._engine.collect(self._user, methods.LIST_PROMPTS, HubPrompt, fresh)

    @operation
    async def get_prompt(
        self, name: str, arguments: Mapping[str, str] | None = None, **options: Unpack[CallOptions]
    ) -> GetPromptResult:
        """As a client's `get_prompt`, with a name from `list_prompts()`."""
        return await self._engine.get_prompt(self._user, name, arguments, options)


class Hub(BaseHub[HubSubscription], BlockingFacade):
    """Several servers as one, blocking. Any number of threads may share it."""

    _subscription_type = HubSubscription

    def __getitem__(self, name: str) -> Client:
        """One server's client. It uses the server's own names, obeys the hub's patterns, and closes with the hub."""
        return ClientView(*self._client_parts(name))

    def for_user(self, name: str, **options: Unpack[HubUserOptions]) -> "Hub":
        """This hub for one user, with their credentials, headers and handlers. It needs no closing."""
        return HubView(self, name, options)

    if TYPE_CHECKING:  # a ParamSpec cannot carry overloads

        @overload
        def call_tool(
            self, name: str, arguments: Arguments = None, *, into: None = None, **options: Unpack[CallOptions]
        ) -> CallToolResult: ...

        @overload
        def call_tool(
            self, name: str, arguments: Arguments = None, *, into: type[T], **options: Unpack[CallOptions]
        ) -> T: ...

        def call_tool(self, *args: Any, **options: Any) -> Any: ...
    else:
        call_tool = blocking(AsyncHub.call_tool)

    list_tools = blocking(AsyncHub.list_tools)
    list_resources = blocking(AsyncHub.list_resources)
    list_resource_templates = blocking(AsyncHub.list_resource_templates)
    read_resource = blocking(AsyncHub.read_resource)
    list_prompts = blocking(AsyncHub.list_prompts)
    get_prompt = blocking(AsyncHub.get_prompt)


class AsyncHubView(BaseHubView, AsyncView, AsyncHub):
    """What `for_user` gives."""


class HubView(BaseHubView, BlockingView, Hub):
    """What `for_user` gives."""
