"""What `Client` and `AsyncClient` share: options, properties, and the engine behind them."""

from collections.abc import Iterable
from typing import Unpack

from ._bridge import Front, Home, Tenant
from ._session.eras import Era
from ._session.inputs import root_list
from ._session.options import CallOptions, ClientOptions, Settings
from ._session.session import Session
from ._session.subscriptions import Feed
from ._wire.codec import plain
from .errors import ConfigError
from .transports.targets import Target, as_target, describe
from .types import DiscoverResult, Implementation, ServerCapabilities, SubscriptionFilter


class BaseClient(Front):
    _session: Session

    def __init__(self, target: Target | str, **options: Unpack[ClientOptions]) -> None:
        self.target = as_target(target)
        super().__init__(describe(self.target)[0])
        self._settings = settings = Settings(**options)
        if settings.roots is not None and not callable(settings.roots):
            settings.roots = root_list(settings.roots)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._name}>"

    def _new_engine(self, *, blocking: bool) -> Tenant:
        self._session = Session(self.target, self._settings, Home(self._name, blocking=blocking))
        return self._session.link

    @property
    def _era(self) -> Era:
        if (era := self._session.link.last_era) is None:
            raise self._not_connected()
        return era

    @property
    def _server(self) -> DiscoverResult:
        return DiscoverResult.from_dict(plain(self._era.server))

    @property
    def protocol_version(self) -> str:
        """The version in use."""
        return self._era.version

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
