"""What `Hub` and `AsyncHub` share: the servers as they were given, and the making of the engine."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache
from typing import Any, Self, TypeAlias, Unpack

from .._bridge import Front, Home
from .._session.options import ClientOptions, Settings, check_positive
from ..errors import ConfigError, printable
from ..transports.auth import Auth
from ..transports.channel import logger
from ..transports.targets import StrPath, Target
from ..types import SubscriptionFilter
from .config.entries import ConfigEntry
from .config.files import read_config
from .config.variables import InputHandler
from .events import HubFeed
from .group import Group
from .lent import AsyncHubClient, lend
from .member import Member
from .names import prefix_of
from .setup import Rules, ServerOptions, ServerSetup, take_patterns, with_auth
from .values import ServerStatus

Server: TypeAlias = Target | str | ServerSetup | ConfigEntry


class HubOptions(ClientOptions, total=False):
    """The keyword arguments of a hub: its own, and defaults for its clients. See docs/hub.md."""

    auth: Auth | None
    allow: Iterable[str] | None
    deny: Iterable[str]
    patience: float
    per_server: Mapping[str, ServerOptions]
    on_input: InputHandler | None


class BaseHub(Front):
    _group: Group

    def __init__(self, servers: Mapping[str, Server], **options: Unpack[HubOptions]) -> None:
        if not isinstance(servers, Mapping) or not all(isinstance(name, str) for name in servers):
            hint = " To read a file, use from_config(path)." if isinstance(servers, str | os.PathLike) else ""
            raise ConfigError(f"A hub takes a dict of names and targets.{hint}")
        if len(set(map(prefix_of, servers))) < len(servers):
            raise ConfigError("Two servers' names give the same prefix to their tools. Rename one.")
        super().__init__("The hub")
        self._servers = dict(servers)
        self._defaults: dict[str, Any] = dict(options)
        self._allow, self._deny = take_patterns(self._defaults)
        self._patience = self._defaults.pop("patience", 10)
        self._on_input = self._defaults.pop("on_input", None)
        self._auth = _login_for_all(self._defaults.pop("auth", None))
        per_server = self._defaults.pop("per_server", {})
        check_positive("patience", self._patience)
        Settings(**self._defaults)
        self._per_server = {name: self._checked(name, own) for name, own in per_server.items()}

    def _checked(self, name: str, own: ServerOptions) -> dict[str, Any]:
        """One server's options, with its patterns read once: they may come from an iterator."""
        if name not in self._servers:
            raise ConfigError(f"per_server names {name!r}, but the hub has no such server.")
        rest: dict[str, Any] = dict(own)
        patterns = dict(zip(("allow", "deny"), take_patterns(rest), strict=True))
        if not isinstance(rest.pop("auth", None), Auth | None):
            raise ConfigError(f"The auth of {name!r} must come from mcpdial.auth, as Bearer(token) does.")
        Settings(**self._defaults | rest)
        return {key: patterns.get(key, value) for key, value in own.items()}

    @classmethod
    def from_config(cls, path: StrPath, *, only: Iterable[str] | None = None, **options: Unpack[HubOptions]) -> Self:
        """A hub of the servers in a configuration file, or of `only` some of them. Nothing starts yet."""
        config = read_config(path)
        if not config.entries:
            logger.warning("%s has no servers.", config.path)
        names = config.entries if only is None else [only] if isinstance(only, str) else only
        return cls({name: config.entry(name) for name in names}, **options)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {printable(', '.join(self._servers), 200)}>"

    def __iter__(self) -> Iterator[str]:
        return iter(self._servers)

    def status(self) -> dict[str, ServerStatus]:
        """How each server is, and why, as last seen. It sends nothing."""
        return self._group.status()

    def _client(self, name: str, *, is_blocking: bool) -> Any:
        return lend(self._group.member(name).client, self, is_blocking=is_blocking)

    def _feed(
        self, tools: bool, prompts: bool, resource_list: bool, resources: Mapping[str, Iterable[str]] | None
    ) -> tuple[Any, Any]:
        """What a subscription is made of."""
        lists = SubscriptionFilter(tools=tools, prompts=prompts, resource_list=resource_list)
        return self, HubFeed(self._group, lists, resources or {}, self._patience)

    def _new_engine(self, *, blocking: bool) -> Group:
        # Before there is a loop to stop, since the user's on_input may raise.
        on_input = self._on_input and cache(self._on_input)
        prepared = {name: self._prepare(name, on_input) for name in self._servers}
        home = Home("hub", blocking=blocking)
        servers: dict[str, Member | ServerStatus] = {}
        for name, each in prepared.items():
            if isinstance(each, AsyncHubClient):
                each._move_in(name, home)
            servers[name] = each if isinstance(each, ServerStatus) else Member(name, each, self._patience)
        self._group = Group(home, servers)
        return self._group

    def _prepare(self, name: str, on_input: InputHandler | None) -> AsyncHubClient | ServerStatus:
        """A server's client, or why it gets none."""
        server = self._servers[name]
        try:
            setup = server.resolve(on_input) if isinstance(server, ConfigEntry) else server
            setup = setup if isinstance(setup, ServerSetup) else ServerSetup(setup)
            options: dict[str, Any] = self._defaults | setup.options | self._per_server.get(name, {})
            own = ServerSetup(setup.target, {}, *take_patterns(options))
            is_shared = "auth" not in options
            target = with_auth(setup.target, options.pop("auth", self._auth), is_shared=is_shared)
            client = AsyncHubClient(target, **options)
            client._allows = lru_cache(4096)(Rules(name, [setup, own], self._allow, self._deny).allows)
        except ConfigError as error:
            if isinstance(server, ConfigEntry) and server.is_disabled:
                return ServerStatus("disabled", error.with_traceback(None))
            logger.warning("The hub leaves out %r: %s", name, error)
            return ServerStatus("misconfigured", error.with_traceback(None))
        return client


def _login_for_all(auth: Auth | None) -> Auth | None:
    """OAuth gets a token for each server. A fixed one would go to servers that it is not meant for."""
    if auth is not None:
        from ..auth import OAuth

        if not isinstance(auth, OAuth):
            raise ConfigError("A hub's auth must be OAuth(). Give other credentials to one server, in per_server.")
    return auth
