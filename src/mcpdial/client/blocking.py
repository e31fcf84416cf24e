"""`Client`: the operations of `AsyncClient`, run on a private loop while the caller blocks."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar, Unpack, overload

from .._runtime import BlockingFacade, BlockingView
from ..types import CallToolResult
from .async_client import AsyncClient
from .base import BaseClient, BaseView
from .options import CallOptions, UserOptions
from .params import Arguments
from .subscription import Subscription

P = ParamSpec("P")
T = TypeVar("T")


def blocking(operation: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]:
    """The blocking twin of an operation, with the same signature and documentation."""

    @wraps(operation)
    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._engine_loop.run(operation(self, *args, **kwargs))  # type: ignore[no-any-return]

    method.__qualname__ = method.__qualname__.removeprefix("Async")
    return method


class Client(BaseClient[Subscription], BlockingFacade):
    """A blocking client for one MCP server. Any number of threads may share it."""

    _subscription_type = Subscription

    def for_user(self, name: str, **options: Unpack[UserOptions]) -> "Client":
        """This client for one user, with their credentials, headers and handlers. It needs no closing."""
        return ClientView(*self._view_parts(name, options))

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
        call_tool = blocking(AsyncClient.call_tool)

    discover = blocking(AsyncClient.discover)
    list_tools = blocking(AsyncClient.list_tools)
    list_resources = blocking(AsyncClient.list_resources)
    list_resource_templates = blocking(AsyncClient.list_resource_templates)
    read_resource = blocking(AsyncClient.read_resource)
    list_prompts = blocking(AsyncClient.list_prompts)
    get_prompt = blocking(AsyncClient.get_prompt)
    complete = blocking(AsyncClient.complete)
    request = blocking(AsyncClient.request)
    notify = blocking(AsyncClient.notify)
    try_call_tool = blocking(AsyncClient.try_call_tool)
    try_read_resource = blocking(AsyncClient.try_read_resource)
    try_get_prompt = blocking(AsyncClient.try_get_prompt)
    resume = blocking(AsyncClient.resume)
    start_task = blocking(AsyncClient.start_task)
    get_task = blocking(AsyncClient.get_task)
    task_result = blocking(AsyncClient.task_result)
    cancel_task = blocking(AsyncClient.cancel_task)
    list_skills = blocking(AsyncClient.list_skills)
    get_skill = blocking(AsyncClient.get_skill)
    read_skill = blocking(AsyncClient.read_skill)
    read_directory = blocking(AsyncClient.read_directory)
    ping = blocking(AsyncClient.ping)
    set_logging_level = blocking(AsyncClient.set_logging_level)
    subscribe_resource = blocking(AsyncClient.subscribe_resource)
    unsubscribe_resource = blocking(AsyncClient.unsubscribe_resource)
    send_progress = blocking(AsyncClient.send_progress)
    send_roots_list_changed = blocking(AsyncClient.send_roots_list_changed)


class ClientView(BaseView, BlockingView, Client):
    """What `for_user` gives."""
