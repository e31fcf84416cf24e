"""`AsyncClient`: the operations, each a thin step from the user's arguments to the engine."""

# mypy: warn-return-any=False

from asyncio import _get_running_loop
from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import wraps
from typing import Any, TypeVar, Unpack, cast, overload

from .._runtime import AsyncFacade, AsyncView
from .._wire import methods
from .._wire.codec import Json
from .._wire.methods import Method
from ..types import (
    CallToolResult,
    CompleteResult,
    DiscoverResult,
    GetPromptResult,
    InputKind,
    LogLevel,
    PendingInput,
    Prompt,
    ReadResourceResult,
    Resource,
    ResourceContents,
    ResourceTemplate,
    Task,
    Tool,
)
from ..types.skills import Skill
from .base import BaseClient, BaseView
from .options import CallOptions, UserOptions, check_log_level
from .params import Arguments, as_object, completion_params, input_kinds, named_params, prompt_params, reference
from .subscription import AsyncSubscription

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Coroutine[Any, Any, Any]])


def operation(body: F) -> F:
    """Run a method on the engine's loop, wherever it is called from."""

    @wraps(body)
    async def method(self: BaseClient[Any], /, *args: Any, **kwargs: Any) -> Any:
        engine_loop = self._engine_loop
        if _get_running_loop() is engine_loop.direct_loop:
            return await body(self, *args, **kwargs)
        return await engine_loop.run_async(body(self, *args, **kwargs))

    return cast(F, method)


class AsyncClient(BaseClient[AsyncSubscription], AsyncFacade):
    """A client for one MCP server, under asyncio or trio. Any number of tasks may share it."""

    _subscription_type = AsyncSubscription

    def for_user(self, name: str, **options: Unpack[UserOptions]) -> "AsyncClient":
        """This client for one user, with their credentials, headers and handlers. It needs no closing."""
        return AsyncClientView(*self._view_parts(name, options))

    @operation
    async def discover(self, **options: Unpack[CallOptions]) -> DiscoverResult:
        """The server's versions, capabilities and identity. On a legacy server, what its handshake said."""
        with await self._engine.begin(self._caller, options) as (session, call):
            return (await session.requests.discover(call)).as_result()

    @operation
    async def list_tools(self, **options: Unpack[CallOptions]) -> list[Tool]:
        """Every tool, from all pages."""
        with await self._engine.begin(self._caller, options) as (session, call):
            return await session.list_tools(call)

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
        """Call a tool and wait for its result. A tool that fails gives a result with `is_error` set.

        With `into`, return the structured result as that type, and raise ToolError if the tool fails.
        """
        with await self._engine.begin(self._caller, options) as (session, call):
            return await session.call_tool(named_params(name, arguments), call, into)

    @operation
    async def list_resources(self, **options: Unpack[CallOptions]) -> list[Resource]:
        """Every resource, from all pages."""
        return await _list(self, methods.LIST_RESOURCES, options)

    @operation
    async def list_resource_templates(self, **options: Unpack[CallOptions]) -> list[ResourceTemplate]:
        """Every resource template, from all pages."""
        return await _list(self, methods.LIST_TEMPLATES, options)

    @operation
    async def read_resource(self, uri: str, **options: Unpack[CallOptions]) -> ReadResourceResult:
        """The contents of a resource."""
        return await _ask(self, methods.READ_RESOURCE, {"uri": str(uri)}, options)

    @operation
    async def list_prompts(self, **options: Unpack[CallOptions]) -> list[Prompt]:
        """Every prompt, from all pages."""
        return await _list(self, methods.LIST_PROMPTS, options)

    @operation
    async def get_prompt(
        self, name: str, arguments: Mapping[str, str] | None = None, **options: Unpack[CallOptions]
    ) -> GetPromptResult:
        """A prompt's messages, with the arguments filled in."""
        return await _ask(self, methods.GET_PROMPT, prompt_params(name, arguments), options)

    @operation
    async def complete(
        self,
        ref: str | Prompt | ResourceTemplate | Json,
        argument: str,
        value: str = "",
        *,
        context: Mapping[str, str] | None = None,
        **options: Unpack[CallOptions],
    ) -> CompleteResult:
        """Suggestions for an argument of a prompt or a URI template, given the start of its value.

        `context` holds the arguments that are already chosen.
        """
        return await _ask(self, methods.COMPLETE, completion_params(reference(ref), argument, value, context), options)

    @operation
    async def request(self, method: str, params: Arguments = None, **options: Unpack[CallOptions]) -> Json | None:
        """Send any request, with no capability check and no cache. None stands for an empty answer."""
        params = None if params is None else as_object(params)
        with await self._engine.begin(self._caller, options) as (session, call):
            return cast(Json | None, await session.request(method, params, call))

    @operation
    async def notify(self, method: str, params: Arguments = None, **options: Unpack[CallOptions]) -> None:
        """Send any notification."""
        await _tell(self, methods.notification(method), None if params is None else as_object(params), options)

    # Input that the caller answers later. Stateless only.

    @operation
    async def try_call_tool(
        self, name: str, arguments: Arguments = None, *, defer: Iterable[InputKind], **options: Unpack[CallOptions]
    ) -> CallToolResult | PendingInput:
        """As `call_tool`, but input of the kinds in `defer` is handed back, to be answered with `resume()`."""
        return await _defer(self, methods.CALL_TOOL, named_params(name, arguments), defer, options)

    @operation
    async def try_read_resource(
        self, uri: str, *, defer: Iterable[InputKind], **options: Unpack[CallOptions]
    ) -> ReadResourceResult | PendingInput:
        """As `read_resource`, but input of the kinds in `defer` is handed back."""
        return await _defer(self, methods.READ_RESOURCE, {"uri": str(uri)}, defer, options)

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
        return await _defer(self, methods.GET_PROMPT, prompt_params(name, arguments), defer, options)

    @operation
    async def resume(
        self, pending: PendingInput, answers: Mapping[str, Any], **options: Unpack[CallOptions]
    ) -> CallToolResult | ReadResourceResult | GetPromptResult | PendingInput:
        """Carry on with an answer for each of `pending.requests`. Any client of the same server will do."""
        with await self._engine.begin(self._caller, options) as (session, call):
            return await session.resume(pending, dict(answers), call)

    # Tasks.

    @operation
    async def start_task(
        self, name: str, arguments: Arguments = None, **options: Unpack[CallOptions]
    ) -> Task | CallToolResult:
        """Call a tool without waiting for its task. If the server makes none, this is the result itself."""
        with await self._engine.begin(self._caller, options) as (session, call):
            return await session.start_task(named_params(name, arguments), call)

    @operation
    async def get_task(self, task: Task | str, **options: Unpack[CallOptions]) -> Task:
        """The state of a task now."""
        with await self._engine.begin(self._caller, options) as (session, call):
            return await session.tasks.get(task, call)

    @operation
    async def task_result(self, task: Task | str, **options: Unpack[CallOptions]) -> CallToolResult:
        """Wait for a task, and answer its requests for input. Giving up the wait leaves the task running."""
        with await self._engine.begin(self._caller, options) as (session, call):
            return await session.task_result(task, call)

    @operation
    async def cancel_task(self, task: Task | str, **options: Unpack[CallOptions]) -> None:
        """Ask the server to stop a task."""
        with await self._engine.begin(self._caller, options) as (session, call):
            await session.cancel_task(task, call)

    # The Skills extension.

    @operation
    async def list_skills(self, **options: Unpack[CallOptions]) -> list[Skill]:
        """The entries of the skills that the server lists. No file is fetched."""
        return await _list(self, methods.LIST_SKILLS, options)

    @operation
    async def get_skill(self, uri: str, **options: Unpack[CallOptions]) -> Skill:
        """The entry of a skill, listed or not, by the URI of its SKILL.md."""
        from .features import skills  # which loads YAML

        with await self._engine.begin(self._caller, options) as (session, call):
            return await skills.get_skill(session.requests, uri, call)

    @operation
    async def read_skill(
        self, skill: Skill | str, path: str = "SKILL.md", **options: Unpack[CallOptions]
    ) -> ResourceContents:
        """One file of a skill, verified against the entry's size, digest and front matter."""
        from .features import skills  # which loads YAML

        with await self._engine.begin(self._caller, options) as (session, call):
            return await skills.read_skill(session.requests, session.cache, skill, path, call)

    @operation
    async def read_directory(self, uri: str, **options: Unpack[CallOptions]) -> list[Resource]:
        """The direct children of a directory resource, such as a skill's folder."""
        return await _list(self, methods.READ_DIRECTORY, options, {"uri": uri})

    # Legacy only. On the stateless wire each raises ProtocolError, which says what to use instead.

    @operation
    async def ping(self, **options: Unpack[CallOptions]) -> None:
        """Check that a legacy server answers."""
        await _tell(self, methods.PING, None, options)

    @operation
    async def set_logging_level(self, level: LogLevel, **options: Unpack[CallOptions]) -> None:
        """Ask a legacy server for log messages from this level up."""
        check_log_level(level)
        with await self._engine.begin(self._caller, options) as (session, call):
            await session.requests.result(methods.SET_LEVEL, {"level": level}, call)
            session.connector.log_level = level

    @operation
    async def subscribe_resource(self, uri: str, **options: Unpack[CallOptions]) -> None:
        """Ask a legacy server for a resource's updates, which go to `on_notification`."""
        with await self._engine.begin(self._caller, options) as (session, call):
            await session.subscribe(str(uri), call)

    @operation
    async def unsubscribe_resource(self, uri: str, **options: Unpack[CallOptions]) -> None:
        """Undo `subscribe_resource`. An open `listen()` keeps its own subscription."""
        with await self._engine.begin(self._caller, options) as (session, call):
            await session.unsubscribe(str(uri), call)

    @operation
    async def send_progress(
        self, token: str | int, progress: float, total: float | None = None, message: str | None = None
    ) -> None:
        """Report progress on a legacy server's request."""
        params = {"progressToken": token, "progress": progress, "total": total, "message": message}
        await _tell(self, methods.PROGRESS, {key: item for key, item in params.items() if item is not None}, {})

    @operation
    async def send_roots_list_changed(self) -> None:
        """Tell a legacy server to ask for the roots again."""
        await _tell(self, methods.ROOTS_CHANGED, None, {})


class AsyncClientView(BaseView, AsyncView, AsyncClient):
    """What `for_user` gives."""


# Functions rather than methods, because `Client` borrows the operations and has no others.


async def _tell(client: BaseClient[Any], method: Method, params: Json | None, options: CallOptions) -> None:
    with await client._engine.begin(client._caller, options) as (session, call):
        await session.requests.result(method, params, call)


async def _ask(client: BaseClient[Any], method: Method, params: Json, options: CallOptions) -> Any:
    with await client._engine.begin(client._caller, options) as (session, call):
        return await session.requests.value(method, params, call)


async def _list(client: BaseClient[Any], method: Method, options: CallOptions, params: Json | None = None) -> list[Any]:
    with await client._engine.begin(client._caller, options) as (session, call):
        return await session.paginator.collect(method, call, params)


async def _defer(
    client: BaseClient[Any], method: Method, params: Json, defer: Iterable[InputKind], options: CallOptions
) -> Any:
    with await client._engine.begin(client._caller, options) as (session, call):
        return await session.call_deferring(method.name, params, input_kinds(defer), call)
