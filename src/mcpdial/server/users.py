"""Whom a request is from, and who may use an item."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

from ..errors import ConfigError

_SCOPE = re.compile(r"[!#-\[\]-~]+")


@dataclass(frozen=True, init=False)
class User:
    """Sessions, questions and tasks belong to an `id`. A subscription ends at `expires_at`, a Unix time."""

    id: str
    scopes: frozenset[str]
    expires_at: float | None
    claims: Mapping[str, Any] = field(repr=False, hash=False)

    def __init__(
        self,
        id: str,
        scopes: str | Iterable[str] = (),
        *,
        expires_at: float | None = None,
        claims: Mapping[str, Any] | None = None,
    ) -> None:
        if not (isinstance(id, str) and id):
            raise ConfigError("A user's id must be text, and not empty.")
        if not (expires_at is None or (isinstance(expires_at, int | float) and expires_at >= 0)):
            raise ConfigError("expires_at must be a Unix time, as time.time() gives.")
        own = frozenset(_split(scopes))
        vars(self).update(id=id, scopes=own, expires_at=expires_at, claims=MappingProxyType(dict(claims or {})))


def checked_user(user: object, giver: str) -> User | None:
    if user is None or isinstance(user, User):
        return user
    raise TypeError(f"{giver} must give a User or None, not a {type(user).__name__}")


def _split(scopes: str | Iterable[str]) -> Iterable[str]:
    return scopes.split() if isinstance(scopes, str) else scopes


def checked_scopes(scopes: str | Iterable[str]) -> tuple[str, ...]:
    """Those that an author asks for. They go into a header."""
    for scope in (listed := tuple(_split(scopes))):
        if not (isinstance(scope, str) and _SCOPE.fullmatch(scope)):
            raise ConfigError(f"{scope!r} cannot be a scope: that is ASCII with no space, quote or backslash.")
    return listed


class Access(NamedTuple):
    """The options `scopes` and `visible` of one item."""

    scopes: tuple[str, ...] = ()
    visible: Callable[[User | None], object] | None = None

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> "Access":
        visible = options.pop("visible", None)
        if visible is not None and (not callable(visible) or inspect.iscoroutinefunction(visible)):
            raise ConfigError("visible must be a plain function, which takes the user or None.")
        return cls(checked_scopes(options.pop("scopes", None) or ()), visible)

    def shows(self, user: User | None) -> bool:
        if self.visible is None:
            return True
        if inspect.iscoroutine(answer := self.visible(user)):  # which would count as a yes
            answer.close()
            raise ConfigError("visible must give its answer at once, and not a coroutine.")
        return bool(answer)


def has_scopes(user: User | None, scopes: Iterable[str]) -> bool:
    return (user.scopes if user else frozenset()).issuperset(scopes)
