"""What a hub adds to a server's setup: its own options, credentials and patterns."""

from collections.abc import Iterable
from copy import copy

from ..client.options import ClientOptions
from ..config.setup import ServerSetup, matches
from ..errors import ConfigError
from ..transports.auth import Auth
from ..transports.targets import Http, Target
from .names import SEPARATOR, prefix_of, public_names


class ServerOptions(ClientOptions, total=False):
    """One server's own options in a hub: those of a client, its credentials, and patterns of its tools' names."""

    auth: Auth | None
    allow: Iterable[str] | None
    deny: Iterable[str]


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
        is_allowed = self._allow is None or matches(self._allow_own, tool) or matches(self._allow_full, *full)
        return is_allowed and not matches(self._deny, tool, *full)
