"""Logging in and out on demand. A server is its URL, or an `Http` whose `auth` is an `OAuth` or nothing."""

import asyncio
from collections.abc import Awaitable, Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import TypeVar, Unpack

from .._logs import logger
from .._runtime import EngineLoop
from ..client.async_client import AsyncClient
from ..client.blocking import Client
from ..client.context import ClientContext
from ..client.options import ClientOptions, ClientSettings
from ..errors import AuthError, ConfigError, McpError
from ..transports.auth import Auth, AuthContext, Authorizer
from ..transports.targets import Http, as_target
from .context import auth_error, with_cause
from .discovery import find_provider
from .manager import TokenManager
from .network import Network
from .oauth import OAuth
from .records import Login, ProviderMetadata
from .tokens import TokenEndpoint

T = TypeVar("T")

# For all of a logout's requests together.
REVOKE_TIMEOUT = 5.0


def login(server: str | Http, **options: Unpack[ClientOptions]) -> None:
    """Log in now, and check that the server takes the token. A stored login stays until the new one replaces it."""
    with Client(_forcing_login(server), **options):
        pass


async def alogin(server: str | Http, **options: Unpack[ClientOptions]) -> None:
    """As `login`, under asyncio or trio."""
    async with AsyncClient(_forcing_login(server), **options):
        pass


def logout(server: str | Http, *, revoke: bool = True) -> bool:
    """Forget the stored login, ask its provider to revoke the tokens, and say whether there was a login.

    If the provider does not revoke them within 5 s, a warning is logged. Without `revoke`, nothing is sent.
    """
    return _report(*end_login(server, revoke=revoke))


async def alogout(server: str | Http, *, revoke: bool = True) -> bool:
    """As `logout`, under asyncio or trio."""
    target, auth = _resolve(server)
    engine_loop = EngineLoop(str(target), blocking=False)
    work = _with_context(target, engine_loop, partial(_log_out, target, auth, revoke))
    return _report(*await engine_loop.run_async(work))


def _report(had_login: bool, problems: list[AuthError]) -> bool:
    for problem in problems:
        logger.warning("%s", problem)
    return had_login


def has_login(server: str | Http) -> bool:
    """Whether one is stored. Nothing is sent."""
    target, auth = _resolve(server)
    return bool(_run(target, lambda context: auth.repository(context, target.url).load()))


def end_login(server: str | Http, *, revoke: bool) -> tuple[bool, list[AuthError]]:
    """As `logout`, but also returns what was not revoked and why, in place of logging it."""
    target, auth = _resolve(server)
    return _run(target, partial(_log_out, target, auth, revoke))


def _run(target: Http, work: Callable[[ClientContext], Awaitable[T]]) -> T:
    engine_loop = EngineLoop(str(target), blocking=True)
    try:
        return engine_loop.run(_with_context(target, engine_loop, work))
    finally:
        engine_loop.join()


async def _with_context(target: Http, engine_loop: EngineLoop, work: Callable[[ClientContext], Awaitable[T]]) -> T:
    try:
        return await work(ClientContext(target, ClientSettings(), engine_loop))
    finally:
        engine_loop.stop()


async def _log_out(target: Http, auth: OAuth, revoke: bool, context: ClientContext) -> tuple[bool, list[AuthError]]:
    # Forgetting comes first, so that neither an outage nor an interruption leaves the login in the store.
    logins = await auth.repository(context, target.url).forget()
    endpoint = TokenEndpoint(Network(target, context, auth.own_hosts), auth)
    problems = await asyncio.gather(*(_revoke(endpoint, each) for each in logins if revoke))
    return bool(logins), [problem for problem in problems if problem]


async def _revoke(endpoint: TokenEndpoint, login: Login) -> AuthError | None:
    """Gives an error if one of its tokens may still work. See RFC 7009."""
    context, issuer = endpoint.context, login.provider.issuer
    for secret in login.secrets:
        context.secrets.add(secret)
    # The refresh token goes first: it lives longest, and many providers end the access token with it.
    left = {"refresh_token": login.refresh_token} if login.refresh_token else {}
    if not login.is_expired:
        left["access_token"] = login.access_token
    if not left:
        return None
    cause = McpError("it lists no revocation endpoint.")
    try:
        async with asyncio.timeout(REVOKE_TIMEOUT):
            provider: ProviderMetadata | None = login.provider
            # An older login lacks the address, so the issuer is asked. The server has no say in where tokens go.
            if not login.provider.revocation_endpoint:
                provider = await find_provider(endpoint.network, issuer)
            if provider and provider.revocation_endpoint:
                for kind, token in list(left.items()):
                    await endpoint.revoke(login, provider.revocation_endpoint, token, kind)
                    del left[kind]
                return None
    except TimeoutError:
        cause = McpError(f"it gave no answer in {REVOKE_TIMEOUT:g} s.")
    except McpError as error:
        cause = error
    what = " and ".join(f"the {kind.replace('_', ' ')}" for kind in left)
    text = f"the login is forgotten, but {issuer} has not revoked {what}, which may still work."
    return with_cause(context, auth_error(context, text), cause)


def _resolve(server: str | Http) -> tuple[Http, OAuth]:
    target = as_target(server)
    if isinstance(target, Http) and isinstance(auth := target.auth or OAuth(), OAuth):
        return target, auth
    raise ConfigError(f"{target}: only an HTTP server with auth=OAuth(), or with no auth, has a login.")


def _forcing_login(server: str | Http) -> Http:
    target, auth = _resolve(server)
    target = copy(target)
    target.auth = _ForcedLogin(replace(auth, interactive=True))
    return target


class _ForcedLogin(Auth):
    """An `OAuth` whose first connection logs in, even if there is a stored login."""

    def __init__(self, auth: OAuth) -> None:
        self._auth = auth
        self._is_first = True

    def bind(self, target: Http, context: AuthContext) -> Authorizer:
        # Falling back to the old SSE transport makes a second connection, which has the new login to use.
        force_login, self._is_first = self._is_first, False
        return TokenManager(self._auth, target, context, force_login=force_login)
