"""What the verifiers of an issuer's tokens share: its metadata, the checks of claims, and a cache of users."""

import asyncio
import copy
import inspect
import ssl
import threading
import time
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Coroutine, Hashable, Iterable
from contextvars import Context
from functools import partial
from os import PathLike
from typing import Any, Self, TypeAlias, TypeVar

from ..._wire.codec import Json
from ...errors import ConfigError
from ..users import User, checked_user
from .verifier import InvalidTokenError, Verifier, token_digest

T = TypeVar("T")
ToUser: TypeAlias = Callable[[Json], User | None]
MAX_CACHED = 10_000
# By which the issuer's clock may be ahead. An expired token gets no such allowance.
CLOCK_SKEW = 60
# What issuers call a token that is for another use. An ID token or a refresh token may have the right audience.
_KIND_CLAIMS = ("typ", "token_use", "token_type")
_OTHER_KINDS = ("id", "id_token", "refresh", "refresh_token", "offline", "logout")


class IssuerVerifier(Verifier, ABC):
    """Each server has its own copy, which any of its loops may use."""

    def __init__(
        self,
        issuer: str,
        *,
        audience: str | Iterable[str] | None,
        scopes: str | Iterable[str],
        to_user: ToUser | None,
        cache_time: float,
        verify: bool | str | PathLike[str] | ssl.SSLContext,
    ) -> None:
        from .provider import Provider

        super().__init__(self._user_of, issuer=issuer, scopes=scopes)
        if not (isinstance(cache_time, int | float) and cache_time >= 0):
            raise ConfigError(f"cache_time must be a number of seconds, not {cache_time!r}.")
        if to_user is not None and (not callable(to_user) or inspect.iscoroutinefunction(to_user)):
            raise ConfigError("to_user must be a plain function, from a token's claims to a User or None.")
        self._provider, self._to_user = Provider(self.issuer, verify), to_user or _standard_user
        self._audiences = [audience] if isinstance(audience, str) else list(audience or ())
        self._cache_time = cache_time
        self._users: OrderedDict[bytes, tuple[User, float]] = OrderedDict()
        self._lock = threading.Lock()
        self._under_way: dict[Hashable, asyncio.Task[Any]] = {}

    def for_server(self, url: str | None) -> Self:
        super().for_server(url)
        own, bare = copy.copy(self), str(url).rstrip("/")
        own._audiences = self._audiences or [bare, bare + "/"]
        own._function, own._users, own._under_way = own._user_of, OrderedDict(), {}
        return own

    @abstractmethod
    async def _claims_of(self, token: str) -> Json:
        """What the issuer says of it."""

    async def _user_of(self, token: str) -> User:
        digest = token_digest(token)
        if (cached := self._users.get(digest)) is not None and time.time() < cached[1]:
            return cached[0]
        return await asyncio.shield(self._once(digest, partial(self._check, token, digest)))

    def _once(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> asyncio.Task[T]:
        """The requests that need the same work share one run of it."""
        key = (asyncio.get_running_loop(), key)

        def on_end(task: asyncio.Task[T]) -> None:
            del self._under_way[key]
            if not task.cancelled():
                task.exception()  # seen, so that asyncio does not log it if all have stopped waiting

        if key not in self._under_way:
            self._under_way[key] = asyncio.Task(work(), context=Context())
            self._under_way[key].add_done_callback(on_end)
        return self._under_way[key]

    async def _check(self, token: str, digest: bytes) -> User:
        user = self._user_in(await self._claims_of(token))
        with self._lock:
            self._users.pop(digest, None)
            self._users[digest] = user, time.time() + self._cache_time
            while self._users and (len(self._users) > MAX_CACHED or next(iter(self._users.values()))[1] < time.time()):
                self._users.popitem(last=False)
        return user

    def _check_issuer(self, claims: Json) -> None:
        if claims.get("iss") != self.issuer:
            raise InvalidTokenError("The token is from another issuer")

    def _user_in(self, claims: Json) -> User:
        now, audience = time.time(), claims.get("aud")
        expiry: Any = claims.get("exp")
        start: Any = claims.get("nbf", claims.get("iat", 0))
        self._check_issuer(claims)
        if not any(each in self._audiences for each in (audience if isinstance(audience, list) else [audience])):
            raise InvalidTokenError("The token is for another audience")
        if not (_is_time(expiry) and _is_time(start)):
            raise InvalidTokenError("The token does not say when it is valid")
        if expiry <= now:
            raise InvalidTokenError("The token has expired")
        if start > now + CLOCK_SKEW:
            raise InvalidTokenError("The token is not valid yet")
        if claims.get("cnf"):  # taking it without the proof would undo that protection
            raise InvalidTokenError("The token is bound to a key, and this server takes only bearer tokens")
        if "at_hash" in claims or any(str(claims.get(each)).lower() in _OTHER_KINDS for each in _KIND_CLAIMS):
            raise InvalidTokenError("The token is not an access token")
        if (user := checked_user(self._to_user(claims), "to_user")) is None:
            raise InvalidTokenError("The token's user may not use this server")
        return User(
            user.id, user.scopes, expires_at=min(expiry, user.expires_at or expiry), claims=claims | {**user.claims}
        )


def _standard_user(claims: Json) -> User:
    """`client_id` does not stand in for `sub`, or all of that client's users could become one."""
    name, scopes = claims.get("sub"), claims.get("scope") or claims.get("scp") or ""
    if not (name and isinstance(name, str)):
        raise InvalidTokenError("The token names no subject")
    if not (isinstance(scopes, str | list) and all(isinstance(each, str) for each in scopes)):
        raise InvalidTokenError("The token's scope is malformed")
    return User(name, scopes)


def _is_time(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e12
