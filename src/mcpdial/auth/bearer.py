"""A token that the user already has."""

import asyncio
from collections.abc import Hashable, Mapping
from contextvars import Context, copy_context
from dataclasses import dataclass, field

from aiohttp import ClientResponse
from yarl import URL

from ..errors import ConfigError
from ..transports.auth import Auth, AuthContext, Authorizer
from ..transports.targets import Http
from .context import TokenSource, accept_token, check_source, query_source

_WHAT = "the bearer token"


@dataclass(frozen=True)
class Bearer(Auth):
    """A bearer token: text, the `Path` of a file, or a function.

    Each token that a function gives is a user of its own, unless `user` names the one whom they all belong to.
    """

    token: TokenSource = field(repr=False)
    user: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        check_source(self.token, "The bearer token")
        if not isinstance(self.user, str | None):
            raise ConfigError(f"A bearer token's user must be text, not {type(self.user).__name__}.")

    @property
    def varies_by_call(self) -> bool:
        return callable(self.token)

    async def for_call(self, context: AuthContext, *, is_named: bool) -> tuple[Hashable, Auth]:
        if is_named or self.user is not None:
            return None if is_named else ("user", self.user), _CallerBearer(self.token, copy_context(), None)
        token = accept_token(context, await query_source(context, self.token, _WHAT), _WHAT)
        return token, _CallerBearer(self.token, copy_context(), token)

    def bind(self, target: Http, context: AuthContext) -> Authorizer:
        return _BearerAuthorizer(self.token, context)


@dataclass(eq=False, repr=False)
class _CallerBearer(Auth):
    """A function, with the context variables of the call that it speaks for."""

    function: TokenSource
    variables: Context
    token: str | None
    """Set if the token is all that tells who the user is."""

    def bind(self, target: Http, context: AuthContext) -> Authorizer:
        if self.token is None:
            return _BearerAuthorizer(self.function, context, self.variables)
        return _PinnedAuthorizer(self.function, context, self.variables, self.token)


class _BearerAuthorizer(Authorizer):
    """Presents whatever token the source has now."""

    def __init__(self, source: TokenSource, context: AuthContext, variables: Context | None = None) -> None:
        self._source = source
        self._context = context
        self._variables = variables
        self._given: object = object()
        self._token = ""

    async def _current_token(self) -> str:
        if self._source is not self._given:
            work = query_source(self._context, self._source, _WHAT)
            given = await (work if self._variables is None else asyncio.Task(work, context=self._variables.copy()))
            if given != self._given:
                self._token = accept_token(self._context, given, _WHAT)
            self._given = given
        return self._token

    async def credential(self) -> str:
        return f"Bearer {await self._current_token()}"

    async def headers(self, method: str, url: URL) -> Mapping[str, str]:
        return {"Authorization": await self.credential()}

    async def recover(self, response: ClientResponse, tried: list[str], *, may_prompt: bool) -> bool:
        """The token may have been replaced while the request was under way."""
        if tried or response.status != 401:
            return False
        tried.append("again")
        return f"Bearer {await self._current_token()}" != response.request_info.headers["Authorization"]


class _PinnedAuthorizer(_BearerAuthorizer):
    """Keeps to a call's token until the server refuses it, since another token would be another user."""

    def __init__(self, source: TokenSource, context: AuthContext, variables: Context, token: str) -> None:
        super().__init__(source, context, variables)
        self._token = token
        self._has_call = True
        context.secrets.add(token)

    def on_call_end(self) -> None:
        self._has_call = False

    async def credential(self) -> str:
        return f"Bearer {self._token}"

    async def recover(self, response: ClientResponse, tried: list[str], *, may_prompt: bool) -> bool:
        if not self._has_call:
            return False  # the function may be on another user by now
        refused = self._token
        is_new = await super().recover(response, tried, may_prompt=may_prompt)
        if self._token != refused:
            self._context.token_replaced(refused, self._token)
        return is_new
