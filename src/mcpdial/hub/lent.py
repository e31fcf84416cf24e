"""The clients that `hub[name]` gives. They live on the hub's loop, obey its patterns, and close with it."""

from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from functools import wraps
from typing import Any, Self, Unpack

from .._base import BaseClient
from .._bridge import Home
from .._session.options import CallOptions
from .._session.session import Session
from .._wire.codec import Json, plain
from .._wire.methods import CALL_TOOL
from ..blocking import Client, blocking
from ..client import Arguments, AsyncClient, operation
from ..errors import ConfigError, printable
from ..types import PendingInput, Tool


class _Lent(BaseClient):
    _allows: Callable[[str], bool]
    _lender: object
    """The hub, which would close if it were collected."""

    def _move_in(self, name: str, home: Home) -> None:
        self._name = f"{printable(name, 80)} ({self._name})"
        self._home, self._session = home, Session(self.target, self._settings, home)
        self._session.scope.name = self._name

    def _check(self, tool: str) -> None:
        if isinstance(tool, str) and not self._allows(tool):
            raise ConfigError(f"{self._name}: the tool {printable(tool, 200)!r} is not allowed, so it was not called.")

    def _check_request(self, method: str, params: Any) -> None:
        if method == CALL_TOOL.name:
            with suppress(TypeError, KeyError):  # it names no tool, or cannot be sent
                self._check(plain(params)["name"])

    async def _reach(self) -> None:
        await self._session.link.ready(self._session.scope.background_call(self._settings.connect_timeout))


def _guarded(method: Any) -> Callable[..., Coroutine[Any, Any, Any]]:
    body = method.__wrapped__

    @wraps(body)
    async def guarded(self: _Lent, name: str, *args: Any, **options: Any) -> Any:
        self._check(name)
        return await body(self, name, *args, **options)

    return operation(guarded)


class AsyncHubClient(_Lent, AsyncClient):
    async def connect(self) -> Self:
        """Wait until the server is connected."""
        await self._home.visit(self._reach())
        return self

    async def aclose(self) -> None:
        """Does nothing: the hub closes its servers."""

    @operation
    async def list_tools(self, **options: Unpack[CallOptions]) -> list[Tool]:
        """Every tool that is allowed, under its own name."""
        tools = await self._session.catalog.list_tools(self._session.scope.new_call(options))
        return [tool for tool in tools if self._allows(tool.name)]

    @operation
    async def request(self, method: str, params: Arguments = None, **options: Unpack[CallOptions]) -> Json | None:
        """Send any request but a call to a tool that is not allowed."""
        self._check_request(method, params)
        return await AsyncClient.request(self, method, params, **options)

    @operation
    async def resume(self, pending: PendingInput, answers: Mapping[str, Any], **options: Unpack[CallOptions]) -> Any:
        """Carry on with any call but one to a tool that is not allowed."""
        self._check_request(pending.method, pending.params)
        return await AsyncClient.resume(self, pending, answers, **options)

    call_tool = _guarded(AsyncClient.call_tool)
    try_call_tool = _guarded(AsyncClient.try_call_tool)
    start_task = _guarded(AsyncClient.start_task)


class HubClient(_Lent, Client):
    def connect(self) -> Self:
        """Wait until the server is connected."""
        self._home.run(self._reach())
        return self

    def close(self) -> None:
        """Does nothing: the hub closes its servers."""

    list_tools = blocking(AsyncHubClient.list_tools)
    request = blocking(AsyncHubClient.request)
    resume = blocking(AsyncHubClient.resume)
    call_tool = blocking(AsyncHubClient.call_tool)
    try_call_tool = blocking(AsyncHubClient.try_call_tool)
    start_task = blocking(AsyncHubClient.start_task)


def lend(client: AsyncHubClient, lender: object, *, is_blocking: bool) -> Any:
    """Another face on the same session."""
    twin = object.__new__(HubClient if is_blocking else AsyncHubClient)
    vars(twin).update(vars(client), _lender=lender)
    return twin
