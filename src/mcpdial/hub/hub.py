"""`AsyncHub`, and `Hub`, which has the same operations and blocks."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

from .._bridge import AsyncFront, BlockingFront
from .._session import paging
from .._session.options import CallOptions
from ..blocking import Client, blocking
from ..client import Arguments, AsyncClient, operation
from ..errors import RequestTimeoutError, TransportError
from ..types import CallToolResult, GetPromptResult, ReadResourceResult
from .base import BaseHub
from .events import AsyncHubSubscription, HubSubscription
from .values import HubPrompt, HubResource, HubResourceTemplate, HubTool

T = TypeVar("T")

_call_tool = AsyncClient.call_tool.__wrapped__  # type: ignore[attr-defined]


class AsyncHub(BaseHub, AsyncFront):
    """Several servers as one, under asyncio or trio. One that fails costs only what it offers itself."""

    def __getitem__(self, name: str) -> AsyncClient:
        """One server's client. It uses the server's own names, obeys the hub's patterns, and closes with the hub."""
        return self._client(name, is_blocking=False)  # type: ignore[no-any-return]

    @operation
    async def list_tools(self, *, fresh: bool = False) -> list[HubTool]:
        """The allowed tools of every server that is ready, each named `server__tool`."""
        return await self._group.collect(paging.TOOLS, HubTool, fresh)

    @overload
    async def call_tool(
        self, name: str, arguments: Arguments = None, *, into: None = None, **options: Unpack[CallOptions]
    ) -> CallToolResult: ...

    @overload
    async def call_tool(
        self, name: str, arguments: Arguments = None, *, into: type[T], **options: Unpack[CallOptions]
    ) -> T: ...

    @operation
    async def call_tool(self, name: str, arguments: Arguments = None, **options: Any) -> Any:
        """As a client's `call_tool`, with a name from `list_tools()`."""
        member, own_name = await self._group.find(paging.TOOLS, name)
        member.client._check(own_name)
        try:
            result = await _call_tool(member.client, own_name, arguments, **options)
        except (TransportError, RequestTimeoutError):
            member.doubt()
            raise
        if member.state != "ready":
            member.doubt()
        return result

    @operation
    async def list_resources(self, *, fresh: bool = False) -> list[HubResource]:
        """The resources of every server that is ready."""
        return await self._group.collect(paging.RESOURCES, HubResource, fresh)

    @operation
    async def list_resource_templates(self, *, fresh: bool = False) -> list[HubResourceTemplate]:
        """The resource templates of every server that is ready."""
        return await self._group.collect(paging.TEMPLATES, HubResourceTemplate, fresh)

    @operation
    async def read_resource(
        self, uri: str, *, server: str | None = None, **options: Unpack[CallOptions]
    ) -> ReadResourceResult:
        """The contents of a resource: from `server`, or else from the one server that offers it."""
        member = await self._group.holder_of(str(uri)) if server is None else self._group.member(server)
        return await member.client.read_resource(uri, **options)

    @operation
    async def list_prompts(self, *, fresh: bool = False) -> list[HubPrompt]:
        """The prompts of every server that is ready, each named `server__prompt`."""
        return await self._group.collect(paging.PROMPTS, HubPrompt, fresh)

    @operation
    async def get_prompt(
        self, name: str, arguments: Mapping[str, str] | None = None, **options: Unpack[CallOptions]
    ) -> GetPromptResult:
        """As a client's `get_prompt`, with a name from `list_prompts()`."""
        member, own_name = await self._group.find(paging.PROMPTS, name)
        return await member.client.get_prompt(own_name, arguments, **options)

    def listen(
        self,
        *,
        tools: bool = False,
        prompts: bool = False,
        resource_list: bool = False,
        resources: Mapping[str, Iterable[str]] | None = None,
    ) -> AsyncHubSubscription:
        """Changes to the named lists, a server's coming or going included, and to resources, given by server."""
        return AsyncHubSubscription(*self._feed(tools, prompts, resource_list, resources))


class Hub(BaseHub, BlockingFront):
    """Several servers as one, blocking. Any number of threads may share it."""

    def __getitem__(self, name: str) -> Client:
        """One server's client. It uses the server's own names, obeys the hub's patterns, and closes with the hub."""
        return self._client(name, is_blocking=True)  # type: ignore[no-any-return]

    def listen(
        self,
        *,
        tools: bool = False,
        prompts: bool = False,
        resource_list: bool = False,
        resources: Mapping[str, Iterable[str]] | None = None,
    ) -> HubSubscription:
        """Changes to the named lists, a server's coming or going included, and to resources, given by server."""
        return HubSubscription(*self._feed(tools, prompts, resource_list, resources))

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
