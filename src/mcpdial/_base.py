"""What `Client` and `AsyncClient` share: options, properties, and the engine behind them."""

import threading
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Unpack

from ._bridge import Home
from ._session.inputs import root_list
from ._session.options import CallOptions, ClientOptions, Settings
from ._session.session import Session
from ._session.subscriptions import Feed
from ._wire.codec import plain
from .errors import ConfigError, TransportError
from .transports.targets import Target, as_target, describe
from .types import DiscoverResult, Implementation, ServerCapabilities, SubscriptionFilter


class BaseClient:
    _home: Home
    _session: Session

    def __init__(self, target: Target | str, **options: Unpack[ClientOptions]) -> None:
        self.target = as_target(target)
        self._name = describe(self.target)[0]
        self._settings = settings = Settings(**options)
        if settings.roots is not None and not callable(settings.roots):
            settings.roots = root_list(settings.roots)
        self._connecting = threading.Lock()

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            # The engine exists from the first connect() on, so no operation has to check for it.
            if name in ("_home", "_session"):
                raise self._not_connected()
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._name}>"

    def _not_connected(self) -> TransportError:
        return TransportError(f"{self._name}: the client is not connected. Use `with`, or call connect().")

    def _engine(self, *, blocking: bool) -> tuple[Home, Session]:
        """The engine to connect with: a new one, unless one is open."""
        with self._connecting:
            if not self._is_open or self._session.scope.closing.is_set():
                home = Home(self._name, blocking=blocking)
                home.tenant = session = Session(self.target, self._settings, home)
                self._session, self._home = session, home
                self._farewell = weakref.finalize(self, home.call_soon, session.link.close_soon)
                self._farewell.atexit = False
            return self._home, self._session

    @property
    def _is_open(self) -> bool:
        return "_home" in vars(self) and not (self._home.is_retired or self._home.is_inherited)

    def _start_closing(self) -> bool:
        """Whether there is anything to wait for."""
        if "_home" not in vars(self):
            return False
        self._farewell()
        return self._home.is_reachable

    @property
    def _server(self) -> DiscoverResult:
        era = self._session.link.last_era
        if era is None:
            raise self._not_connected()
        return DiscoverResult.from_dict(plain(era.server))

    @property
    def protocol_version(self) -> str:
        """The version in use."""
        era = self._session.link.last_era
        if era is None:
            raise self._not_connected()
        return era.version

    @property
    def server_info(self) -> Implementation | None:
        """The server's own word for what it is, if it gave one."""
        return self._server.server_info

    @property
    def server_capabilities(self) -> ServerCapabilities:
        return self._server.capabilities

    @property
    def instructions(self) -> str | None:
        """The server's advice to a model on how to use it."""
        return self._server.instructions

    def _feed(
        self, tools: bool, prompts: bool, resource_list: bool, resources: Iterable[str], options: CallOptions
    ) -> Feed:
        uris = [resources] if isinstance(resources, str) else list(dict.fromkeys(map(str, resources)))
        if not (tools or prompts or resource_list or uris):
            raise ConfigError("listen() needs one of tools, prompts, resource_list or resources.")
        wanted = SubscriptionFilter(tools=tools, prompts=prompts, resource_list=resource_list, resources=uris)
        return Feed(self._session.subscriptions, wanted, self._session.scope.new_call(options))
