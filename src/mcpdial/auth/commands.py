"""Logging in and out on demand. A server is its URL, or an `Http` whose `auth` is an `OAuth` or nothing."""

from copy import copy
from dataclasses import replace
from typing import Unpack

from .._bridge import Home
from .._session.options import ClientOptions, Settings
from .._session.scope import Scope
from ..blocking import Client
from ..client import AsyncClient
from ..errors import ConfigError
from ..transports.auth import Auth, Authorizer
from ..transports.channel import Peer
from ..transports.targets import Http, as_target
from .keeper import Keeper
from .oauth import OAuth


def login(server: str | Http, **options: Unpack[ClientOptions]) -> None:
    """Log in now, and check that the server takes the token. A stored login stays until the new one replaces it."""
    with Client(_afresh(server), **options):
        pass


async def alogin(server: str | Http, **options: Unpack[ClientOptions]) -> None:
    """As `login`, under asyncio or trio."""
    async with AsyncClient(_afresh(server), **options):
        pass


def logout(server: str | Http) -> bool:
    """Forget the stored login, and say whether there was one. Needs no network."""
    target, auth = _resolve(server)
    home = Home(str(target), blocking=True)
    try:
        return home.run(_forget(target, auth, home))
    finally:
        home.join()


async def alogout(server: str | Http) -> bool:
    """As `logout`, under asyncio or trio."""
    target, auth = _resolve(server)
    home = Home(str(target), blocking=False)
    return await home.visit(_forget(target, auth, home))


async def _forget(target: Http, auth: OAuth, home: Home) -> bool:
    try:
        return await auth.vault(Scope(target, Settings(), home), target.url).forget()
    finally:
        home.retire()


def _resolve(server: str | Http) -> tuple[Http, OAuth]:
    target = as_target(server)
    if isinstance(target, Http) and isinstance(auth := target.auth or OAuth(), OAuth):
        return target, auth
    raise ConfigError(f"{target}: only an HTTP server with auth=OAuth(), or with no auth, has a login.")


def _afresh(server: str | Http) -> Http:
    target, auth = _resolve(server)
    target = copy(target)
    target.auth = _Afresh(replace(auth, interactive=True))
    return target


class _Afresh(Auth):
    def __init__(self, auth: OAuth) -> None:
        self._auth = auth
        self._is_first = True

    def bind(self, target: Http, peer: Peer) -> Authorizer:
        # Falling back to the old SSE transport makes a second connection, which has the new login to use.
        afresh, self._is_first = self._is_first, False
        return Keeper(self._auth, target, peer, afresh=afresh)
