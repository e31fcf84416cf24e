"""Logging in and out on demand. A server is its URL, or an `Http` whose `auth` is an `OAuth` or nothing."""

from copy import copy
from dataclasses import replace
from typing import Unpack

from .._logs import logger
from .._runtime import EngineLoop
from ..client.async_client import AsyncClient
from ..client.blocking import Client
from ..client.context import ClientContext
from ..client.options import ClientOptions, ClientSettings
from ..errors import AuthError, ConfigError
from ..transports.auth import Auth, AuthContext, Authorizer
from ..transports.targets import Http, as_target
from .manager import TokenManager
from .network import Network
from .oauth import OAuth
from .revocation import revoke_all
from .tokens import TokenEndpoint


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
    return _report(*await engine_loop.run_async(_log_out(target, auth, engine_loop, revoke)))


def _report(had_login: bool, problems: list[AuthError]) -> bool:
    for problem in problems:
        logger.warning("%s", problem)
    return had_login


def end_login(server: str | Http, *, revoke: bool) -> tuple[bool, list[AuthError]]:
    """As `logout`, but also returns what was not revoked and why, in place of logging it."""
    target, auth = _resolve(server)
    engine_loop = EngineLoop(str(target), blocking=True)
    try:
        return engine_loop.run(_log_out(target, auth, engine_loop, revoke))
    finally:
        engine_loop.join()


async def _log_out(target: Http, auth: OAuth, engine_loop: EngineLoop, revoke: bool) -> tuple[bool, list[AuthError]]:
    try:
        context = ClientContext(target, ClientSettings(), engine_loop)
        # Forgetting comes first, so that neither an outage nor an interruption leaves the login in the store.
        logins = await auth.repository(context, target.url).forget()
        endpoint = TokenEndpoint(Network(target, context, auth.own_hosts), auth)
        return bool(logins), await revoke_all(endpoint, logins) if revoke else []
    finally:
        engine_loop.stop()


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
