"""What `Client` and `AsyncClient` share: options, properties, callers, and the engine behind them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeVar, Unpack

from msgspec.structs import replace

from .._runtime import Engine, EngineLoop, Facade
from ..errors import ConfigError, TransportError
from ..transports.auth import Auth
from ..transports.targets import AsgiApp, Http, Target, as_target, describe
from ..types import DiscoverResult, Implementation, ServerCapabilities, SubscriptionFilter
from .call import Caller, UserKey
from .connection.eras import Era
from .engine import ClientEngine
from .inputs import root_list
from .options import CallOptions, ClientOptions, ClientSettings, UserOptions, check_handlers
from .subscription import AsyncSubscription, Listener, Subscription

S = TypeVar("S", AsyncSubscription, Subscription)


class BaseClient(Facade, Generic[S]):
    """Holds the target and the caller, and makes an engine on connecting."""

    _engine: ClientEngine
    _subscription_type: type[S]

    def __init__(self, target: Target | AsgiApp | str, **options: Unpack[ClientOptions]) -> None:
        self.target = as_target(target)
        super().__init__(describe(self.target)[0])
        self._caller = self._own_caller = own_caller(self.target, ClientSettings(**options))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._name}>"

    def _new_engine(self, *, blocking: bool) -> Engine:
        self._engine = ClientEngine(self.target, self._caller, EngineLoop(self._name, blocking=blocking))
        return self._engine

    def _view_parts(self, name: str, options: UserOptions) -> "ViewParts":
        caller = user_caller(self._own_caller, name, options)
        return self, lambda: self._engine, self.target, self._name, self._own_caller, caller

    def _era_of(self, caller: Caller) -> Era | None:
        session = self._engine.session_of(caller)
        return session.connector.last_era if session else None

    def _unknown(self) -> TransportError:
        if self._caller is self._own_caller:
            return self._not_connected()
        return TransportError(f"{self._name} has yet to describe itself to this user. Call discover() first.")

    @property
    def _server(self) -> DiscoverResult:
        if (era := self._era_of(self._caller)) and (server := era.description(self._caller)):
            return server.as_result()
        if (era := self._era_of(self._own_caller)) and era.server.is_public:
            return era.server.as_result()
        raise self._unknown()

    @property
    def protocol_version(self) -> str:
        """The version in use."""
        if era := self._era_of(self._caller) or self._era_of(self._own_caller):
            return era.version
        raise self._unknown()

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

    def listen(
        self,
        *,
        tools: bool = False,
        prompts: bool = False,
        resource_list: bool = False,
        resources: Iterable[str] = (),
        **options: Unpack[CallOptions],
    ) -> S:
        """Changes to the named lists and resources. Entering the block waits until the subscription is live."""
        uris = [resources] if isinstance(resources, str) else list(dict.fromkeys(map(str, resources)))
        if not (tools or prompts or resource_list or uris):
            raise ConfigError("listen() needs one of tools, prompts, resource_list or resources.")
        wanted = SubscriptionFilter(tools=tools, prompts=prompts, resource_list=resource_list, resources=uris)
        return self._subscription_type(self, Listener(self._engine, self._caller, wanted, options))


ViewParts = tuple[Facade, Callable[[], ClientEngine], Target, str, Caller, Caller]


class BaseView(BaseClient[Any]):
    """A client on the engine of another, or of a hub. It keeps that `owner` alive, and closes with it."""

    def __init__(
        self, owner: Facade, engine: Callable[[], ClientEngine], target: Target, name: str, own: Caller, caller: Caller
    ) -> None:
        self._owner, self._find_engine = owner, engine
        self.target, self._name, self._own_caller, self._caller = target, name, own, caller

    @property
    def _engine(self) -> ClientEngine:  # type: ignore[override]
        return self._find_engine()  # which is a new one after the owner has connected again

    @property
    def _engine_loop(self) -> EngineLoop:  # type: ignore[override]
        return self._find_engine().engine_loop

    async def _reach(self) -> None:
        timeout = self._caller.settings.connect_timeout
        with await self._engine.begin(self._caller, {"timeout": timeout}) as (session, call):
            await session.requests.description(call)


def own_caller(target: Target, settings: ClientSettings) -> Caller:
    _fix_roots(settings)
    is_http = isinstance(target, Http)
    return Caller(settings, settings.offers, target.auth if isinstance(target, Http) else None, is_http)


def user_caller(base: Caller, name: str, options: Mapping[str, Any]) -> Caller:
    """`options` are those of `for_user`, and go on top of `base`."""
    check_user_name(name)
    handlers = dict(options)
    auth, headers = handlers.pop("auth", base.auth), handlers.pop("headers", None)
    if auth is not None and not isinstance(auth, Auth):
        raise ConfigError(f"auth must come from mcpdial.auth; a {type(auth).__name__} will not do.")
    if auth is not None and not base.is_http:
        raise ConfigError("auth applies only to a server at a URL. Give a process its credentials in env.")
    caller = replace(base, auth=auth, has_own_auth="auth" in options, user=UserKey(name), last_token=None)
    if handlers:
        check_handlers(handlers)
        caller.settings = settings = base.settings.with_handlers(handlers)
        caller.offers, caller.handlers = settings.offers, handlers
        if "on_elicitation" in handlers:  # what else a handler can answer goes with it
            handlers["url_elicitation"] = settings.url_elicitation
        if "on_sampling" in handlers:
            handlers["sampling_tools"] = settings.sampling_tools
        if "roots" in handlers:
            _fix_roots(settings)
            handlers["roots"] = settings.roots
    return caller if headers is None else caller.with_headers(headers, are_per_call=False)


def check_user_name(name: str) -> None:
    if not isinstance(name, str) or not name:  # an empty one would make all who lack a name the same user
        raise ConfigError(f"A user's name must be text that is not empty, not {name!r:.40}.")


def _fix_roots(settings: ClientSettings) -> None:
    if settings.roots is not None and not callable(settings.roots):
        settings.roots = root_list(settings.roots)
