"""A running gateway's hub, and each user's view of it."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, TypeAlias

from .._runtime.cancellation import cancel_all
from .._wire import names
from .._wire.codec import Json
from ..client.options import UserOptions
from ..errors import ConfigError, ServerError
from ..hub import AsyncHub
from ..hub.engine import HubEngine
from ..hub.upstream import Upstream
from ..server import User
from ..server.services import Services
from .token import OWNER

PerServer: TypeAlias = Mapping[str, UserOptions] | None
Credentials: TypeAlias = Callable[[User], PerServer | Awaitable[PerServer]]
EVERYTHING: Json = {"elicitation": {"form": {}, "url": {}}, "sampling": {"tools": {}}, "roots": {}}


@dataclass(kw_only=True, repr=False)
class GatewaySettings:
    """A gateway's own options, and those of its hub."""

    servers: Mapping[str, Any]
    hub: dict[str, Any]
    shared: Collection[str]
    credentials: Credentials | None
    forward_headers: Collection[str]
    read_only: bool
    search: bool
    page_size: int
    keeps_identity: bool
    """The author has given it no name of its own."""
    has_one_client: bool = False


def handlers_for(capabilities: Json, **handlers: Callable[..., Any]) -> dict[str, Any]:
    """The options that make a client declare to an upstream what a caller has declared to the gateway."""
    elicitation, sampling, roots = (
        each if isinstance(each := capabilities.get(kind), dict) else None for kind in EVERYTHING
    )
    return {
        "on_elicitation": None if elicitation is None else handlers["elicitation"],
        "url_elicitation": "url" in (elicitation or ()),
        "on_sampling": None if sampling is None else handlers["sampling"],
        "sampling_tools": "tools" in (sampling or ()),
        "roots": None if roots is None else handlers["roots"],
    }


def _refuse(_: object) -> NoReturn:
    raise ServerError(names.USER_REJECTED, "The gateway has no call under way whose caller it could ask")


class Upstreams:
    """One loop's. A legacy upstream hears only once what may be asked, so with many clients it is told everything."""

    def __init__(self, settings: GatewaySettings) -> None:
        self.settings = settings
        self._hub: AsyncHub | None = None
        self._opening: asyncio.Task[None] | None = None
        self._is_closed = False

    def open(self, capabilities: Json) -> AsyncHub:
        """The upstreams connect in the background."""
        if self._is_closed:
            raise ConfigError("The gateway has stopped.")
        if self._hub is None:
            handlers = handlers_for(capabilities, elicitation=_refuse, sampling=_refuse, roots=list)
            hub = AsyncHub(self.settings.servers, **handlers | self.settings.hub)
            hub._ensure_engine(blocking=False)
            if hub._engine_loop.loop is not asyncio.get_running_loop():
                hub._start_closing()
                raise ConfigError("This event loop cannot start processes. Serve the gateway with its run().")
            hub._engine.watchers.add(self._mark_shared)
            for each in hub._engine.upstreams:
                self._mark_shared(each.name, each)
            self._hub, self._opening = hub, asyncio.Task(hub._engine.open())
        return self._hub

    def _mark_shared(self, name: str, upstream: Upstream | None) -> None:
        if upstream is not None and name in self.settings.shared:
            upstream.engine.is_shared = True

    @property
    def engine(self) -> HubEngine:
        return self.open(EVERYTHING)._engine

    @property
    def only(self) -> str | None:
        """The server that is passed through, if there is just one."""
        servers = self.engine._servers
        if len(servers) > 1:
            servers = {name: each for name, each in servers.items() if getattr(each, "state", None) != "disabled"}
        return next(iter(servers)) if len(servers) == 1 else None

    async def view(self, user: User | None, services: Services) -> AsyncHub:
        """The owner, and a caller whom nothing has named, use the hub itself."""
        hub, function = self.open(EVERYTHING), self.settings.credentials
        if user is None or user is OWNER:
            return hub
        own: Any = None
        if function is not None:
            async with asyncio.timeout(min(services.limits.auth_time, 1e9)):
                is_async = inspect.iscoroutinefunction(function)
                own = function(user) if is_async else await services.threads.run(partial(function, user), user.id)
                own = await own if inspect.isawaitable(own) else own
        for name in [name for name in own or () if name in self.settings.shared]:
            raise ValueError(f"credentials has some for {name!r}, which is shared by all users")
        return hub.for_user(
            user.id, per_server={name: each for name, each in (own or {}).items() if name in hub._servers}
        )

    async def close(self) -> None:
        self._is_closed = True
        if self._hub is not None:
            await cancel_all([self._opening])
            await self._hub.aclose()


def name_of(hub: AsyncHub) -> str | None:
    """Of a view's user."""
    return None if hub._user is None else hub._user._name
