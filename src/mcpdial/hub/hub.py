"""`AsyncHub`, and `Hub`, which has the same operations and blocks."""

# mypy: warn-return-any=False

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

from .._runtime import AsyncFacade, AsyncView, BlockingFacade, BlockingView
from .._wire import methods
from .._wire.codec import Json
from ..client.async_client import AsyncClient, operation
from ..client.blocking import Client, blocking
from ..client.options import CallOptions
from ..client.params import Arguments, completion_params, input_kinds, named_params, prompt_params, reference
from ..types import (
    CallToolResult,
    CompleteResult,
    DiscoverResult,
    GetPromptResult,
    InputKind,
    PendingInput,
    Prompt,
    ReadResourceResult,
    ResourceTemplate,
    Task,
)
from .base import BaseHub, BaseHubView, BaseServerView
from .events import AsyncHubSubscription, HubSubscription
from .options import Server, ServerOptions
from .users import HubUserOptions
from .values import HubPrompt, HubResource, HubResourceTemplate, HubSkill, HubTask, HubTool, ServerStatus

T = TypeVar("T")


class AsyncHub(BaseHub[AsyncHubSubscription], AsyncFacade):
    """Several servers as one, under asyncio or trio. One that fails costs only what it offers itself."""

    _subscription_type = AsyncHubSubscription

    def __getitem__(self, name: str) -> AsyncClient:
        """One server's client. It uses the server's own names, obeys the hub's patterns, and closes with the hub."""
        return AsyncServerView(self, name)

    def for_user(self, name: str, **options: Unpack[HubUserOptions]) -> "AsyncHub":
        """This hub for one user, with their credentials, headers and handlers. It needs no closing."""
        return AsyncHubView(self, name, options)

    @operation
    async def add(self, name: str, server: Server, **options: Unpack[ServerOptions]) -> ServerStatus:
        """Add a server while the others run, and wait for it as `connect()` does. A failure shows in its status."""
        return await self._add(name, server, options)

    @operation
    async def remove(self, name: str, *, grace: float | None = None) -> None:
        """Take a server out, and return once its processes are gone. Its calls have `grace` seconds to finish."""
        await self._remove(name, grace)

    @operation
    async def restart(self, name: str, server: Server | None = None, *, grace: float | None = None) -> ServerStatus:
        """End a server as `remove` does, and start it again, or `server` in its place. New calls wait for that."""
        return await self._restart(name, server, grace)

    @operation
    async def discover(self) -> dict[str, DiscoverResult]:
        """By name, the capabilities, identity and instructions of every server that is ready."""
        return await self._engine.descriptions(self._user)

    @operation
    async def search_tools(self, query: str, limit: int = 5) -> list[HubTool]:
        """The tools that fit a query best, by their names, descriptions and parameters."""
        return list(map(HubTool.from_dict, await self._engine.search_tools(self._user, query, limit)))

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
        return await self._engine.send_named(self._user, methods.GET_PROMPT, prompt_params(name, arguments), options)

    @operation
    async def complete(
        self,
        ref: str | Prompt | ResourceTemplate | Json,
        argument: str,
        value: str = "",
        *,
        context: Mapping[str, str] | None = None,
        server: str | None = None,
        **options: Unpack[CallOptions],
    ) -> CompleteResult:
        """As a client's `complete`, for a prompt by the hub's name, or for a template as `read_resource` finds it."""
        server = ref.server if server is None and isinstance(ref, HubResourceTemplate) else server
        params = completion_params(reference(ref), argument, value, context)
        return await self._engine.complete(self._user, params, server, options)

    @operation
    async def list_skills(self, *, fresh: bool = False) -> list[HubSkill]:
        """The skills of every server that is ready. `hub[skill.server].read_skill(skill)` reads one."""
        return await self._engine.collect(self._user, methods.LIST_SKILLS, HubSkill, fresh)

    # Input that the caller answers later, as for a client. A `PendingInput` from a hub knows its server.

    @operation
    async def try_call_tool(
        self, name: str, arguments: Arguments = None, *, defer: Iterable[InputKind], **options: Unpack[CallOptions]
    ) -> CallToolResult | PendingInput:
        """As `call_tool`, but input of the kinds in `defer` is handed back, to be answered with `resume()`."""
        params = named_params(name, arguments)
        return await self._engine.send_named(self._user, methods.CALL_TOOL, params, options, input_kinds(defer))

    @operation
    async def try_read_resource(
        self, uri: str, *, defer: Iterable[InputKind], server: str | None = None, **options: Unpack[CallOptions]
    ) -> ReadResourceResult | PendingInput:
        """As `read_resource`, but input of the kinds in `defer` is handed back."""
        return await self._engine.read_resource(self._user, str(uri), server, options, input_kinds(defer))

    @operation
    async def try_get_prompt(
        self,
        name: str,
        arguments: Mapping[str, str] | None = None,
        *,
        defer: Iterable[InputKind],
        **options: Unpack[CallOptions],
    ) -> GetPromptResult | PendingInput:
        """As `get_prompt`, but input of the kinds in `defer` is handed back."""
        params = prompt_params(name, arguments)
        return await self._engine.send_named(self._user, methods.GET_PROMPT, params, options, input_kinds(defer))

    @operation
    async def resume(
        self, pending: PendingInput, answers: Mapping[str, Any], **options: Unpack[CallOptions]
    ) -> CallToolResult | ReadResourceResult | GetPromptResult | PendingInput:
        """Carry on with an answer for each of `pending.requests`. Any hub with the same server will do."""
        return await self._engine.follow_up(
            self._user, pending, None, options, lambda session, call: session.resume(pending, dict(answers), call)
        )

    # Tasks, as for a client. A task from a hub knows its server, and a bare id needs `server`.

    @operation
    async def start_task(
        self, name: str, arguments: Arguments = None, **options: Unpack[CallOptions]
    ) -> HubTask | CallToolResult:
        """Call a tool without waiting for its task. If the server makes none, this is the result itself."""
        return await self._engine.start_task(self._user, named_params(name, arguments), options)

    @operation
    async def get_task(self, task: Task | str, *, server: str | None = None, **options: Unpack[CallOptions]) -> HubTask:
        """The state of a task now."""
        return await self._engine.follow_up(
            self._user, task, server, options, lambda session, call: session.tasks.get(task, call)
        )

    @operation
    async def task_result(
        self, task: Task | str, *, server: str | None = None, **options: Unpack[CallOptions]
    ) -> CallToolResult:
        """Wait for a task, and answer its requests for input. Giving up the wait leaves the task running."""
        return await self._engine.follow_up(
            self._user, task, server, options, lambda session, call: session.task_result(task, call)
        )

    @operation
    async def cancel_task(self, task: Task | str, *, server: str | None = None, **options: Unpack[CallOptions]) -> None:
        """Ask the server to stop a task."""
        await self._engine.follow_up(
            self._user, task, server, options, lambda session, call: session.cancel_task(task, call)
        )


class Hub(BaseHub[HubSubscription], BlockingFacade):
    """Several servers as one, blocking. Any number of threads may share it."""

    _subscription_type = HubSubscription

    def __getitem__(self, name: str) -> Client:
        """One server's client. It uses the server's own names, obeys the hub's patterns, and closes with the hub."""
        return ServerView(self, name)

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

    add = blocking(AsyncHub.add)
    remove = blocking(AsyncHub.remove)
    restart = blocking(AsyncHub.restart)
    discover = blocking(AsyncHub.discover)
    search_tools = blocking(AsyncHub.search_tools)
    list_tools = blocking(AsyncHub.list_tools)
    list_resources = blocking(AsyncHub.list_resources)
    list_resource_templates = blocking(AsyncHub.list_resource_templates)
    read_resource = blocking(AsyncHub.read_resource)
    list_prompts = blocking(AsyncHub.list_prompts)
    get_prompt = blocking(AsyncHub.get_prompt)
    complete = blocking(AsyncHub.complete)
    list_skills = blocking(AsyncHub.list_skills)
    try_call_tool = blocking(AsyncHub.try_call_tool)
    try_read_resource = blocking(AsyncHub.try_read_resource)
    try_get_prompt = blocking(AsyncHub.try_get_prompt)
    resume = blocking(AsyncHub.resume)
    start_task = blocking(AsyncHub.start_task)
    get_task = blocking(AsyncHub.get_task)
    task_result = blocking(AsyncHub.task_result)
    cancel_task = blocking(AsyncHub.cancel_task)


class AsyncServerView(BaseServerView, AsyncView, AsyncClient):
    """What `hub[name]` gives."""


class ServerView(BaseServerView, BlockingView, Client):
    """What `hub[name]` gives."""


class AsyncHubView(BaseHubView, AsyncView, AsyncHub):
    """What `for_user` gives."""


class HubView(BaseHubView, BlockingView, Hub):
    """What `for_user` gives."""
