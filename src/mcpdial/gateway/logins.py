"""A login that outlasts the request that needed it, since a person may take longer than a host will wait."""

import asyncio
from dataclasses import fields
from typing import Any

from aiohttp import ClientResponse

from .._runtime.cancellation import cancel_all
from ..auth import OAuth
from ..auth.context import auth_error
from ..auth.manager import TokenManager
from ..transports.auth import Auth, AuthContext, Authorizer
from ..transports.targets import Http

# Hosts give up on a call after a minute.
LOGIN_WAIT = 40


class _BackgroundManager(TokenManager):
    def __init__(self, grant: OAuth, target: Http, context: AuthContext) -> None:
        super().__init__(grant, target, context)
        self._recoveries: set[asyncio.Task[bool]] = set()

    async def recover(self, response: ClientResponse, tried: list[str], *, may_prompt: bool) -> bool:
        self._recoveries.add(task := self._context.spawn(super().recover(response, tried, may_prompt=may_prompt)))
        task.add_done_callback(self._on_recovery_end)
        await asyncio.wait([task], timeout=LOGIN_WAIT)
        if not task.done():
            error: Any = auth_error(
                self._context, "the login is not finished. Finish it in the browser, and try again."
            )
            error.may_have_run = response.method != "POST"
            raise error
        return task.result()

    def _on_recovery_end(self, task: asyncio.Task[bool]) -> None:
        self._recoveries.discard(task)
        if not task.cancelled():
            task.exception()  # or asyncio would log it, where the request has given up

    async def aclose(self) -> None:
        await cancel_all(self._recoveries)
        await super().aclose()


class _BackgroundOAuth(OAuth):
    def bind(self, target: Http, context: AuthContext) -> Authorizer:
        return _BackgroundManager(self, target, context)


def in_background(auth: Auth) -> Auth:
    """Any other credentials stay as they are. A `redirect` function belongs to its caller's context."""
    if type(auth) is not OAuth or auth.redirect is not None:
        return auth
    return _BackgroundOAuth(**{each.name: getattr(auth, each.name) for each in fields(auth)})
