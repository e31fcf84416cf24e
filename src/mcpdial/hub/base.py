"""What `Hub` and `AsyncHub` share: the servers as they were given, and the making of the engine."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import Any, Generic, NamedTuple, Self, TypeVar, Unpack

from .._logs import logger
from .._runtime import EngineLoop, Facade, HandlerJob
from .._wire import methods
from ..client.base import BaseView
from ..client.call import Caller
from ..client.engine import ClientEngine
from ..client.options import UserOptions, check_positive
from ..config.entries import ConfigEntry, entry_of
from ..config.files import read_config
from ..config.setup import ServerSetup
from ..errors import ConfigError, printable
from ..transports.targets import Http, StrPath, Target
from ..types import SubscriptionFilter
from .engine import HubEngine
from .events import HubListener
from .names import prefix_of
from .options import HubOptions, HubSettings, Resolvable, Server, ServerOptions
from .search import ToolSearch
from .servers import no_such_server
from .users import HubUser, HubUserOptions, caller_of, check_login_for_all
from .values import ServerStatus

S = TypeVar("S")

MAX_REMOVED_NAMES = 10_000


class _Given(NamedTuple):
    """A server, and the options that `add` gave it."""

    server: Resolvable
    options: Mapping[str, Any] = {}

    @property
    def is_http(self) -> bool:
        if isinstance(self.server, ConfigEntry):
            return self.server.transport != "stdio"
        target = self.server.target if isinstance(self.server, ServerSetup) else self.server
        return isinstance(target, str | Http) or (callable(target) and not isinstance(target, Target))


def _given(name: str, server: Server, options: Mapping[str, Any]) -> _Given:
    return _Given(entry_of(name, server) if isinstance(server, Mapping) else server, options)


def _check_names(names: list[str]) -> None:
    if not all(isinstance(name, str) for name in names):
        raise ConfigError("A hub takes a dict of names and targets, and a server's name must be text.")
    if len(set(map(prefix_of, names))) < len(names):
        raise ConfigError("Two servers' names give the same prefix to their tools. Rename one.")


class BaseHub(Facade, Generic[S]):
    """Holds the servers and their options, and makes an engine on connecting."""

    _engine: HubEngine
    _subscription_type: Callable[..., S]
    _user: HubUser | None = None

    def __init__(self, servers: Mapping[str, Server], **options: Unpack[HubOptions]) -> None:
        if not isinstance(servers, Mapping):
            hint = " To read a file, use from_config(path)." if isinstance(servers, str | os.PathLike) else ""
            raise ConfigError(f"A hub takes a dict of names and targets.{hint}")
        if list(servers) == ["mcpServers"] and isinstance(inner := servers["mcpServers"], Mapping):
            servers = inner  # a whole file, as people paste it
        _check_names(list(servers))
        super().__init__("The hub")
        self._set_servers({name: _given(name, server, {}) for name, server in servers.items()})
        self._removed: dict[str, None] = {}
        self._settings = HubSettings(options)
        check_login_for_all(self._settings.auth)
        ToolSearch(self._settings.embed)  # to refuse a bad one now
        for name in self._settings.per_server.keys() - self._servers.keys():
            raise ConfigError(f"per_server names {name!r}, but the hub has no such server.")

    def _set_servers(self, servers: dict[str, _Given]) -> None:
        """They are replaced together and never changed, since any thread may read them."""
        self._table = servers, frozenset(name for name, given in servers.items() if given.is_http)

    @property
    def _servers(self) -> dict[str, _Given]:
        return self._table[0]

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
        settings = self._settings
        self._on_input = settings.on_input and cache(settings.on_input)
        # Before there is a loop to stop, since the user's on_input may raise.
        servers = {name: settings.resolve(name, *given, self._on_input) for name, given in self._servers.items()}
        self._engine = HubEngine(EngineLoop("hub", blocking=blocking), servers, settings)
        return self._engine

    # Changes to the servers. They run on the engine's loop.

    def _check_owner(self) -> None:
        if self._user is not None:
            raise ConfigError("A hub's servers are those of all its users. Change them on the hub, not on a view.")

    def _existing(self, name: str, grace: float | None) -> _Given:
        self._check_owner()
        if grace:
            check_positive("grace", grace)
        if name not in self._servers:
            raise no_such_server(name, self._servers)
        return self._servers[name]

    async def _add(self, name: str, server: Server, options: ServerOptions) -> ServerStatus:
        def check() -> None:
            self._check_owner()
            if isinstance(name, str) and name in self._servers:
                raise ConfigError(f"The hub already has a server called {name!r}. To replace it, use restart().")
            _check_names([*self._servers, name])

        check()
        return await self._put(name, _given(name, server, self._settings.checked(name, options)), check, None)

    async def _restart(self, name: str, server: Server | None, grace: float | None) -> ServerStatus:
        given = self._existing(name, grace)
        given = given if server is None else _given(name, server, given.options)
        return await self._put(name, given, lambda: self._existing(name, grace), grace)

    async def _put(self, name: str, given: _Given, check: Callable[[], object], grace: float | None) -> ServerStatus:
        engine = self._engine
        # In the caller's thread or task, since on_input may wait for a person.
        job = HandlerJob([(self._settings.resolve, (name, *given, self._on_input))])
        resolved = await engine.engine_loop.run_handlers(job)
        engine.check_open()
        check()  # another caller may have been quicker
        self._set_servers(self._servers | {name: given})
        return await engine.put(name, resolved, grace)

    async def _remove(self, name: str, grace: float | None) -> None:
        self._existing(name, grace)
        self._engine.check_open()
        self._removed[name] = None
        if len(self._removed) > MAX_REMOVED_NAMES:
            del self._removed[next(iter(self._removed))]
        self._set_servers({other: given for other, given in self._servers.items() if other != name})
        await self._engine.remove(name, grace)


class BaseHubView(BaseHub[Any]):
    """A hub for one user, on the engine of the hub that it came from."""

    def __init__(self, hub: BaseHub[Any], name: str, options: HubUserOptions) -> None:
        self._hub: BaseHub[Any] = hub._hub if isinstance(hub, BaseHubView) else hub
        self._name, (servers, urls) = hub._name, self._hub._table
        self._user = HubUser(name, options, servers, urls, self._hub._removed)

    @property
    def _servers(self) -> dict[str, _Given]:
        return self._hub._servers

    @property
    def _engine(self) -> HubEngine:  # type: ignore[override]
        return self._hub._engine

    @property
    def _engine_loop(self) -> EngineLoop:  # type: ignore[override]
        return self._hub._engine_loop

    async def _reach(self) -> object:
        return await self._engine.lists(self._user, methods.LIST_TOOLS)


class BaseServerView(BaseView):
    """A client of whichever server has a name in a hub, so that it outlasts a restart."""

    def __init__(self, hub: BaseHub[Any], server: str) -> None:
        self._hub, self._server_name = hub, server
        self._name = self._engine.name

    def for_user(self, name: str, **options: Unpack[UserOptions]) -> Self:
        """This client for one user, with their credentials, headers and handlers. It needs no closing."""
        user = self._hub.for_user(name, per_server={self._server_name: options})  # type: ignore[attr-defined]
        return type(self)(user, self._server_name)

    @property
    def _engine(self) -> ClientEngine:  # type: ignore[override]
        return self._hub._engine.upstream(self._server_name).engine

    @property
    def _engine_loop(self) -> EngineLoop:  # type: ignore[override]
        return self._hub._engine_loop

    @property
    def target(self) -> Target:  # type: ignore[override]
        return self._engine.target

    @property
    def _own_caller(self) -> Caller:  # type: ignore[override]
        return self._engine.caller

    @property
    def _caller(self) -> Caller:  # type: ignore[override]
        return caller_of(self._hub._user, self._hub._engine.upstream(self._server_name))
