"""The verifiers that ask no provider: a function, and fixed keys."""

import hashlib
import hmac
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

from ...errors import ConfigError
from ..users import User, checked_scopes, checked_user

VerifyFunction: TypeAlias = Callable[[str], User | Awaitable[User | None] | None]
InThread: TypeAlias = Callable[[Callable[[], Any]], Awaitable[Any]]
MIN_KEY, MAX_TOKEN = 16, 32768


class InvalidTokenError(Exception):
    """Its text goes to the caller, so it has nothing of the token."""


class Verifier:
    """A function from a token to its user or None, with what a client needs to know to get a token.

    `issuer` is where clients log in. Every request needs all of `scopes`.
    """

    def __init__(
        self, function: VerifyFunction, *, issuer: str | None = None, scopes: str | Iterable[str] = ()
    ) -> None:
        if not callable(function):
            raise ConfigError("auth must be a function from a token to a User, or a verifier such as KeyVerifier.")
        self._function, self._is_async = function, inspect.iscoroutinefunction(function)
        if not (issuer is None or (isinstance(issuer, str) and issuer.strip().startswith(("https://", "http://")))):
            raise ConfigError("issuer must be the identity provider's URL, such as 'https://login.example.com'.")
        self.issuer = issuer and issuer.strip()
        self.scopes = checked_scopes(scopes)

    def for_server(self, url: str | None) -> "Verifier":
        """The verifier of the server at this address."""
        if self.issuer is not None and url is None:
            raise ConfigError("A server that takes an issuer's tokens needs url=, its public address.")
        return self

    async def verify(self, token: str, in_thread: InThread) -> User | None:
        """Raises InvalidTokenError if it knows what is wrong. Any other exception means that it cannot tell."""
        function = self._function
        user = function(token) if self._is_async else await in_thread(partial(function, token))
        return checked_user(await user if inspect.isawaitable(user) else user, "auth")


class KeyVerifier(Verifier):
    """Fixed keys, each with its user or that user's id."""

    def __init__(self, keys: Mapping[str, User | str]) -> None:
        super().__init__(self._user_of)
        if not (isinstance(keys, Mapping) and keys):
            raise ConfigError("KeyVerifier takes a dict of {key: user}, with at least one key.")
        self._users: list[tuple[bytes, User]] = []
        for number, (given, user) in enumerate(keys.items(), 1):
            key = given.strip() if isinstance(given, str) else ""  # one from a file ends in a line break
            if not is_key(key):
                text = f"at least {MIN_KEY} ASCII characters with no space, as secrets.token_urlsafe() gives"
                raise ConfigError(f"KeyVerifier takes {{key: user}}, and key number {number} is not {text}.")
            self._users.append((token_digest(key), user if isinstance(user, User) else User(user)))

    async def _user_of(self, token: str) -> User | None:
        """Compares digests, and all of them, so that its time tells nothing of any key."""
        digest = token_digest(token)
        found = [user for each, user in self._users if hmac.compare_digest(each, digest)]
        return found[0] if found else None


def is_key(text: str) -> bool:
    return len(text) >= MIN_KEY and text.isascii() and text.isprintable() and " " not in text


def token_digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
