"""What `Hub` and `AsyncHub` share: the servers as they were given, and the making of the engine."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from functools import cache, lru_cache
from typing import Any, Generic, Self, TypeAlias, TypeVar, Unpack

from .._logs import logger
from .._runtime import EngineLoop, Facade
from .._wire import methods
from ..client.base import ViewParts, own_caller
from ..client.engine import ClientEngine
from ..client.options import ClientOptions, ClientSettings, check_positive
from ..config.entries import ConfigEntry
from ..config.files import read_config
from ..config.setup import ServerSetup, matches, take_patterns
from ..config.variables import InputHandler
from ..errors import ConfigError, printable
from ..transports.auth import Auth
from ..transports.targets import AsgiApp, Http, StrPath, Target, as_target, describe
from ..types import SubscriptionFilter
from .engine import HubEngine
from .events import HubListener
from .monitor import Lists
from .names import SEPARATOR, prefix_of, public_names
from .upstream import Upstream
from .users import HubUser, HubUserOptions, caller_of, check_login_for_all
from .values import HubTool, ServerStatus

Server: TypeAlias = Target | AsgiApp | str | ServerSetup | ConfigEntry
S = TypeVar("S")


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


class HubOptions(ServerOptions, total=False):
    """The keyword arguments of a hub: its own, and defaults for its clients. See docs/hub/README.md."""

    patience: float
    per_server: Mapping[str, ServerOptions]
    on_input: InputHandler | None


class BaseHub(Facade, Generic[S]):
    """Holds the servers and their options, and makes an engine on connecting."""

    _engine: HubEngine
    _subscription_type: Callable[..., S]
    _user: HubUser | None = None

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
        self._auth = self._defaults.pop("auth", None)
        check_login_for_all(self._auth)
        per_server = self._defaults.pop("per_server", {})
        check_positive("patience", self._patience)
        self._settings = ClientSettings(**self._defaults)
        self._is_http = {name: _is_http(server) for name, server in servers.items()}
        self._per_server = {name: self._checked(name, own) for name, own in per_server.items()}

    def _checked(self, name: str, own: ServerOptions) -> dict[str, Any]:
        """One server's options, with its patterns read once: they may come from an iterator."""
        if name not in self._servers:
            raise ConfigError(f"per_server names {name!r}, but the hub has no such server.")
        rest: dict[str, Any] = dict(own)
        patterns = dict(zip(("allow", "deny"), take_patterns(rest), strict=True))
        if not isinstance(rest.pop("auth", None), Auth | None):
            raise ConfigError(f"The auth of {name!r} must come from mcpdial.auth, as Bearer(token) does.")
        ClientSettings(**self._defaults | rest)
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
        return self._engine.status(self._user)

    def _client_parts(self, name: str) -> ViewParts:
        upstream = self._engine.upstream(name)
        engine = upstream.engine
        return self, lambda: engine, engine.target, engine.name, engine.caller, caller_of(self._user, upstream)

    def listen(
        self,
        *,
        tools: bool = False,
        prompts: bool = False,
        resource_list: bool = False,
        resources: Mapping[str, Iterable[str]] | None = None,
    ) -> S:
        """Changes to the named lists, a server's coming or going included, and to resources, given by server."""
        lists = SubscriptionFilter(tools=tools, prompts=prompts, resource_list=resource_list)
        return self._subscription_type(self, HubListener(self._engine, self._user, lists, resources or {}))

    def _new_engine(self, *, blocking: bool) -> HubEngine:
        # Before there is a loop to stop, since the user's on_input may raise.
        on_input = self._on_input and cache(self._on_input)
        prepared = {name: self._prepare(name, on_input) for name in self._servers}
        engine_loop = EngineLoop("hub", blocking=blocking)
        servers = {
            name: each if isinstance(each, ServerStatus) else each(engine_loop) for name, each in prepared.items()
        }
        self._engine = HubEngine(engine_loop, servers, self._patience)
        return self._engine

    def _prepare(self, name: str, on_input: InputHandler | None) -> Callable[[EngineLoop], Upstream] | ServerStatus:
        """A function that makes the server's upstream once there is a loop, or why the server is left out."""
        server = self._servers[name]
        try:
            setup = server.resolve(on_input) if isinstance(server, ConfigEntry) else server
            setup = setup if isinstance(setup, ServerSetup) else ServerSetup(setup)
            options: dict[str, Any] = self._defaults | setup.options | self._per_server.get(name, {})
            own = ServerSetup(setup.target, {}, *take_patterns(options))
            target = as_target(setup.target)
            takes_shared_login = isinstance(target, Http) and not ("auth" in options or has_credentials(target))
            target = with_auth(target, options.pop("auth", self._auth if takes_shared_login else None))
            allows = lru_cache(4096)(Rules(name, [setup, own], self._allow, self._deny).allows)
            caller = own_caller(target, ClientSettings(**options))
        except ConfigError as error:
            if isinstance(server, ConfigEntry) and server.is_disabled:
                return ServerStatus("disabled", error.with_traceback(None))
            logger.warning("The hub leaves out %r: %s", name, error)
            return ServerStatus("misconfigured", error.with_traceback(None))

        def upstream(engine_loop: EngineLoop) -> Upstream:
            label = f"{printable(name, 80)} ({describe(target)[0]})"
            engine = ClientEngine(target, caller, engine_loop, name=label, allows=allows)
            return Upstream(name, engine, Lists(name, allows), self._patience, takes_shared_login=takes_shared_login)

        return upstream


class BaseHubView(BaseHub[Any]):
    """A hub for one user, on the engine of the hub that it came from."""

    def __init__(self, hub: BaseHub[Any], name: str, options: HubUserOptions) -> None:
        self._hub: BaseHub[Any] = hub._hub if isinstance(hub, BaseHubView) else hub
        self._name, self._servers = hub._name, hub._servers
        self._user = HubUser(name, options, self._hub._is_http, self._hub._settings)

    @property
    def _engine(self) -> HubEngine:  # type: ignore[override]
        return self._hub._engine

    @property
    def _engine_loop(self) -> EngineLoop:  # type: ignore[override]
        return self._hub._engine_loop

    async def _reach(self) -> object:
        return await self._engine.collect(self._user, methods.LIST_TOOLS, HubTool, False)


def _is_http(server: Server) -> bool:
    if isinstance(server, ConfigEntry):
        return server.transport != "stdio"
    target = server.target if isinstance(server, ServerSetup) else server
    return isinstance(target, str | Http) or (callable(target) and not isinstance(target, Target))
