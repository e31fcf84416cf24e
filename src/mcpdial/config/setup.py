"""What it takes to use one server: its target, its options, and which of its tools are allowed."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from ..client.options import ClientOptions
from ..errors import ConfigError
from ..transports.targets import AsgiApp, Target


@dataclass
class ServerSetup:
    """`Client(setup.target, **setup.options)` reaches the server. `allow` and `deny` are patterns of tool names."""

    target: Target | AsgiApp | str = field(repr=False)
    options: ClientOptions = field(default_factory=lambda: ClientOptions())
    allow: Sequence[str] | None = None
    deny: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.allow, self.deny = take_patterns({"allow": self.allow, "deny": self.deny})

    def allows(self, tool: str) -> bool:
        """Whether the file's lists let a tool through."""
        is_allowed = self.allow is None or matches(_patterns("allow", self.allow), tool)
        respelled = re.sub(r"[^A-Za-z0-9_-]", "_", tool)  # as Claude Code's rules name it
        return is_allowed and not (self.deny and matches(_patterns("deny", self.deny), tool, respelled))


def take_patterns(options: dict[str, Any]) -> tuple[tuple[str, ...] | None, tuple[str, ...]]:
    allow, deny = options.pop("allow", None), options.pop("deny", None)
    return None if allow is None else _patterns("allow", allow), _patterns("deny", deny or ())


def _patterns(option: str, given: Iterable[str]) -> tuple[str, ...]:
    listed = (given,) if isinstance(given, str) or not isinstance(given, Iterable) else tuple(given)
    if not all(isinstance(each, str) for each in listed):
        raise ConfigError(f"{option} must be a list of patterns, such as ['read_*'].")
    return listed


def matches(listed: tuple[str, ...], *names: str) -> bool:
    return bool(listed) and any(map(_compiled(listed).fullmatch, names))


@lru_cache(maxsize=256)
def _compiled(listed: tuple[str, ...]) -> re.Pattern[str]:
    """Only `*` and `?` are special, so that a name copied from a server's list matches itself."""
    return re.compile("|".join(re.escape(each).replace(r"\*", ".*").replace(r"\?", ".") for each in listed), re.DOTALL)
