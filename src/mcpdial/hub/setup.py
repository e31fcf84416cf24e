"""What it takes to use one server: its target, its options, and which of its tools are allowed."""

import re
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from .._session.options import ClientOptions
from ..errors import ConfigError
from ..transports.auth import Auth
from ..transports.targets import Http, Target
from .names import SEPARATOR, prefix_of, public_names


class ServerOptions(ClientOptions, total=False):
    """One server's own options in a hub: those of a client, its credentials, and patterns of its tools' names."""

    auth: Auth | None
    allow: Iterable[str] | None
    deny: Iterable[str]


@dataclass
class ServerSetup:
    """`Client(setup.target, **setup.options)` reaches the server. `allow` and `deny` are patterns of tool names."""

    target: Target | str = field(repr=False)
    options: ClientOptions = field(default_factory=lambda: ClientOptions())
    allow: Sequence[str] | None = None
    deny: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.allow, self.deny = take_patterns({"allow": self.allow, "deny": self.deny})

    def allows(self, tool: str) -> bool:
        is_allowed = self.allow is None or _matches(_patterns("allow", self.allow), tool)
        return is_allowed and not (self.deny and _matches(_patterns("deny", self.deny), tool))


def take_patterns(options: dict[str, Any]) -> tuple[tuple[str, ...] | None, tuple[str, ...]]:
    allow, deny = options.pop("allow", None), options.pop("deny", None)
    return None if allow is None else _patterns("allow", allow), _patterns("deny", deny or ())


def has_credentials(target: Http) -> bool:
    return target.auth is not None or "authorization" in map(str.lower, target.headers)


def with_auth(target: Target, auth: Auth | None) -> Target:
    if auth is None:
        return target
    if not isinstance(target, Http):
        raise ConfigError("auth applies only to a server at a URL. Give a process its credentials in env.")
    target = copy(target)
    target.auth = auth
    return target


class Rules:
    """All the patterns that apply to one server. A tool must pass each set."""

    def __init__(
        self, server: str, setups: list[ServerSetup], allow: tuple[str, ...] | None, deny: tuple[str, ...]
    ) -> None:
        self._server, self._prefix = server, prefix_of(server)
        self._setups = [setup for setup in setups if setup.allow is not None or setup.deny]
        self._allow, self._deny = allow, deny
        self._allow_own = tuple(each for each in allow or () if SEPARATOR not in each)
        self._allow_full = tuple(each for each in allow or () if SEPARATOR in each)

    def allows(self, tool: str) -> bool:
        if self._setups and not all(setup.allows(tool) for setup in self._setups):
            return False
        if self._allow is None and not self._deny:
            return True
        full = self._server + SEPARATOR + tool, public_names(self._prefix, [tool])[tool]
        # A tool cannot pass for another server's by calling itself `other__tool`.
        is_allowed = self._allow is None or _matches(self._allow_own, tool) or _matches(self._allow_full, *full)
        return is_allowed and not _matches(self._deny, tool, *full)


def _patterns(option: str, given: Iterable[str]) -> tuple[str, ...]:
    listed = (given,) if isinstance(given, str) or not isinstance(given, Iterable) else tuple(given)
    if not all(isinstance(each, str) for each in listed):
        raise ConfigError(f"{option} must be a list of patterns, such as ['read_*'].")
    return listed


def _matches(listed: tuple[str, ...], *names: str) -> bool:
    return bool(listed) and any(map(_compiled(listed).fullmatch, names))


@lru_cache(maxsize=256)
def _compiled(listed: tuple[str, ...]) -> re.Pattern[str]:
    """Only `*` and `?` are special, so that a name copied from a server's list matches itself."""
    return re.compile("|".join(re.escape(each).replace(r"\*", ".*").replace(r"\?", ".") for each in listed), re.DOTALL)
