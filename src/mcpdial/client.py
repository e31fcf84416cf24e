"""`AsyncClient`: the operations, each a thin step from the user's arguments to the engine."""

from asyncio import _get_running_loop
from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, Unpack, cast, overload

from ._base import BaseClient
from ._bridge import AsyncFront
from ._session import paging
from ._session.options import CallOptions, check_log_level
from ._session.tasks import id_of
from ._wire import methods
from ._wire.codec import Json, NotJsonError, decode, encode
from ._wire.methods import Method
from .errors import ConfigError
from .subscription import AsyncSubscription
from .types import (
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
    Value,
)

if TYPE_CHECKING:
    from .skills import Skill

T = TypeVar("T")
V = TypeVar("V", bound=Value)
F = TypeVar("F", bound=Callable[..., Coroutine[Any, Any, Any]])
# A mapping, or an object that stands for one: a dataclass, a Struct or a Pydantic model.
Arguments: TypeAlias = Mapping[str, Any] | Any


def operation(body: F) -> F:
    """Run a method on the engine's loop, wherever it is called from."""

    @wraps(body)
    async def method(self: BaseClient, /, *args: Any, **kwargs: Any) -> Any:
        home = self._home
        if _get_running_loop() is home.direct_loop:
            return await body(self, *args, **kwargs)
        return await home.visit(body(self, *args, **kwargs))

    return cast(F, method)


class AsyncClient(BaseClient, AsyncFront):
    """A client for one MCP server, under asyncio or trio. Any number of tasks may share it."""

    @operation
    async def discover(self, **options: Unpack[CallOptions]) -> DiscoverResult:
        """The server's versions, capabilities and identity. On a legacy server, what its handshake said."""
        return await self._session.discover(self._session.scope.new_call(options))

    @operation
    async def list_tools(self, **options: Unpack[CallOptions]) -> list[Tool]:
        """Every tool, from all pages."""
        return await self._session.catalog.list_tools(self._session.scope.new_call(options))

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
        session = self._session
        result = await session.tools.call(_named(name, arguments), session.scope.new_call(options))
        return result if into is None else session.tools.convert(name, result, into)

    @operation
    async def list_resources(self, **options: Unpack[CallOptions]) -> list[Resource]:
        """Every resource, from all pages."""
        return await self._session.pager.collect(paging.RESOURCES, self._session.scope.new_call(options))

    @operation
    async def list_resource_templates(self, **options: Unpack[CallOptions]) -> list[ResourceTemplate]:
        """Every resource template, from all pages."""
        return await self._session.pager.collect(paging.TEMPLATES, self._session.scope.new_call(options))

    @operation
    async def read_resource(self, uri: str, **options: Unpack[CallOptions]) -> ReadResourceResult:
        """The contents of a resource."""
        return await _ask(self, ReadResourceResult, methods.READ_RESOURCE, {"uri": str(uri)}, options)

    @operation
    async def list_prompts(self, **options: Unpack[CallOptions]) -> list[Prompt]:
        """Every prompt, from all pages."""
        return await self._session.pager.collect(paging.PROMPTS, self._session.scope.new_call(options))

    @operation
    async def get_prompt(
        self, name: str, arguments: Mapping[str, str] | None = None, **options: Unpack[CallOptions]
    ) -> GetPromptResult:
        """A prompt's messages, with the arguments filled in."""
        return await _ask(self, GetPromptResult, methods.GET_PROMPT, _prompt(name, arguments), options)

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
        params: Json = {"ref": _reference(ref), "argument": {"name": argument, "value": value}}
        if context:
            params["context"] = {"arguments": context}
        return await _ask(self, CompleteResult, methods.COMPLETE, params, options)

    def listen(
        self,
        *,
        tools: bool = False,
        prompts: bool = False,
        resource_list: bool = False,
        resources: Iterable[str] = (),
        **options: Unpack[CallOptions],
    ) -> AsyncSubscription:
        """Changes to the named lists and resources. Entering the block waits until the subscription is live."""
        return AsyncSubscription(self, self._feed(tools, prompts, resource_list, resources, options))

    @operation
    async def request(self, method: str, params: Arguments = None, **options: Unpack[CallOptions]) -> Json | None:
        """Send any request, with no capability check and no cache. None stands for an empty answer."""
        params = None if params is None else _object(params)
        return cast(Json | None, await self._session.request(method, params, self._session.scope.new_call(options)))

    @operation
    async def notify(self, method: str, params: Arguments = None, **options: Unpack[CallOptions]) -> None:
        """Send any notification."""
        await _tell(self, methods.notification(method), None if params is None else _object(params), options)

    # Input that the caller answers later. Stateless only.

    @operation
    async def try_call_tool(
        self, name: str, arguments: Arguments = None, *, defer: Iterable[InputKind], **options: Unpack[CallOptions]
    ) -> CallToolResult | PendingInput:
        """As `call_tool`, but input of the kinds in `defer` is handed back, to be answered with `resume()`."""
        return await _defer(self, methods.CALL_TOOL, _named(name, arguments), defer, options)  # type: ignore[no-any-return]

    @operation
    async def try_read_resource(
        self, uri: str, *, defer: Iterable[InputKind], **options: Unpack[CallOptions]
    ) -> ReadResourceResult | PendingInput:
        """As `read_resource`, but input of the kinds in `defer` is handed back."""
        return await _defer(self, methods.READ_RESOURCE, {"uri": str(uri)}, defer, options)  # type: ignore[no-any-return]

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
        return await _defer(self, methods.GET_PROMPT, _prompt(name, arguments), defer, options)  # type: ignore[no-any-return]

    @operation
    async def resume(
        self, pending: PendingInput, answers: Mapping[str, Any], **options: Unpack[CallOptions]
    ) -> CallToolResult | ReadResourceResult | GetPromptResult | PendingInput:
        """Carry on with an answer for each of `pending.requests`. Any client of the same server will do."""
        return await self._session.resume(pending, dict(answers), self._session.scope.new_call(options))  # type: ignore[no-any-return]

    # Tasks.

    @operation
    async def start_task(
        self, name: str, arguments: Arguments = None, **options: Unpack[CallOptions]
    ) -> Task | CallToolResult:
        """Call a tool without waiting for its task. If the server makes none, this is the result itself."""
        call = self._session.scope.new_call(options)
        return await self._session.tools.call(_named(name, arguments), call, waits=False)  # type: ignore[no-any-return]

    @operation
    async def get_task(self, task: Task | str, **options: Unpack[CallOptions]) -> Task:
        """The state of a task now."""
        return await self._session.tasks.get(task, self._session.scope.new_call(options))

    @operation
    async def task_result(self, task: Task | str, **options: Unpack[CallOptions]) -> CallToolResult:
        """Wait for a task, and answer its requests for input. Giving up the wait leaves the task running."""
        return await self._session.tools.result_of(task, self._session.scope.new_call(options))

    @operation
    async def cancel_task(self, task: Task | str, **options: Unpack[CallOptions]) -> None:
        """Ask the server to stop a task."""
        await _tell(self, methods.CANCEL_TASK, {"taskId": id_of(task)}, options)

    # The Skills extension.

    @operation
    async def list_skills(self, **options: Unpack[CallOptions]) -> "list[Skill]":
        """The entries of the skills that the server lists. No file is fetched."""
        from . import skills

        return await skills.list_skills(self._session, self._session.scope.new_call(options))

    @operation
    async def get_skill(self, uri: str, **options: Unpack[CallOptions]) -> "Skill":
        """The entry of a skill, listed or not, by the URI of its SKILL.md."""
        from . import skills

        return await skills.get_skill(self._session, uri, self._session.scope.new_call(options))

    @operation
    async def read_skill(
        self, skill: "Skill | str", path: str = "SKILL.md", **options: Unpack[CallOptions]
    ) -> ResourceContents:
        """One file of a skill, verified against the entry's size, digest and front matter."""
        from . import skills

        return await skills.read_skill(self._session, skill, path, self._session.scope.new_call(options))

    @operation
    async def read_directory(self, uri: str, **options: Unpack[CallOptions]) -> list[Resource]:
        """The direct children of a directory resource, such as a skill's folder."""
        from . import skills

        return await skills.read_directory(self._session, uri, self._session.scope.new_call(options))

    # Legacy only. On the stateless wire each raises ProtocolError, which says what to use instead.

    @operation
    async def ping(self, **options: Unpack[CallOptions]) -> None:
        """Check that a legacy server answers."""
        await _tell(self, methods.PING, None, options)

    @operation
    async def set_logging_level(self, level: LogLevel, **options: Unpack[CallOptions]) -> None:
        """Ask a legacy server for log messages from this level up."""
        check_log_level(level)
        await _tell(self, methods.SET_LEVEL, {"level": level}, options)
        self._session.link.log_level = level

    @operation
    async def subscribe_resource(self, uri: str, **options: Unpack[CallOptions]) -> None:
        """Ask a legacy server for a resource's updates, which go to `on_notification`."""
        await _tell(self, methods.SUBSCRIBE, {"uri": str(uri)}, options)
        self._session.link.subscribed.add(str(uri))

    @operation
    async def unsubscribe_resource(self, uri: str, **options: Unpack[CallOptions]) -> None:
        """Undo `subscribe_resource`. An open `listen()` keeps its own subscription."""
        self._session.link.subscribed.discard(str(uri))
        if str(uri) not in self._session.subscriptions.holders:
            await _tell(self, methods.UNSUBSCRIBE, {"uri": str(uri)}, options)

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


# Functions rather than methods, because `Client` borrows the operations and has no others.


async def _tell(client: BaseClient, method: Method, params: Json | None, options: CallOptions) -> Any:
    return await client._session.requests.result(method, params, client._session.scope.new_call(options))


async def _ask(client: BaseClient, kind: type[V], method: Method, params: Json, options: CallOptions) -> V:
    return client._session.requests.typed(kind, method, await _tell(client, method, params, options))


async def _defer(
    client: BaseClient, method: Method, params: Json, defer: Iterable[InputKind], options: CallOptions
) -> Any:
    kinds: list[Any] = [defer] if isinstance(defer, str) else list(defer)
    return await client._session.deferring(method.name, params, kinds, client._session.scope.new_call(options))


def _named(name: str, arguments: Arguments) -> Json:
    if not isinstance(name, str):
        raise ConfigError(f"The name must be text, not {type(name).__name__}.")
    return {"name": name, "arguments": arguments if type(arguments) is dict else _object(arguments)}


def _prompt(name: str, arguments: Mapping[str, str] | None) -> Json:
    params = _named(name, arguments)
    for key, value in params["arguments"].items():
        if not isinstance(value, str):
            raise ConfigError(f"A prompt's arguments are text, but {key!r} is a {type(value).__name__}.")
    return params


def _object(arguments: Arguments) -> Json:
    try:
        converted = {} if arguments is None else decode(encode(arguments))
    except NotJsonError as error:
        raise ConfigError(f"The arguments cannot be sent: {error}.") from None
    if not isinstance(converted, dict):
        raise ConfigError(f"The arguments must be a mapping of names to values, not {type(arguments).__name__}.")
    return converted


def _reference(ref: str | Prompt | ResourceTemplate | Json) -> Json:
    if isinstance(ref, Prompt):
        return {"type": "ref/prompt", "name": ref.name}
    if isinstance(ref, ResourceTemplate):
        return {"type": "ref/resource", "uri": ref.uri_template}
    if isinstance(ref, str):
        return (
            {"type": "ref/resource", "uri": ref} if "{" in ref or "://" in ref else {"type": "ref/prompt", "name": ref}
        )
    return ref
