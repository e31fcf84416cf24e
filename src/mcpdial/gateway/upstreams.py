"""A running gateway's hub, and each user's view of it."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping
from contextvars import Context
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from .._logs import logger
from .._runtime.cancellation import cancel_all
from .._wire import names
from .._wire.codec import Json
from ..client.inputs import Refusal
from ..client.options import ClientSettings, UserOptions
from ..errors import ConfigError, McpError
from ..hub import AsyncHub
from ..hub.engine import HubEngine
from ..hub.options import with_auth
from ..hub.upstream import Upstream
from ..server import User
from ..server.services import Services
from ..transports.auth import Auth
from ..transports.custom import TransportFactory
from ..transports.targets import Http, Stdio
from . import loops
from .files import FollowedFile
from .patterns import warn_of_unmatched
from .token import OWNER

if TYPE_CHECKING:
    from .log import MessageLog

PerServer: TypeAlias = Mapping[str, UserOptions] | None
Credentials: TypeAlias = Callable[[User], PerServer | Awaitable[PerServer]]
EVERYTHING: Json = {"elicitation": {"form": {}, "url": {}}, "sampling": {"tools": {}}, "roots": {}}
# For upstreams to be ready, before the gateway answers without them. Hosts give up on a handshake after 10 s or more.
PATIENCE = 8
POLL_INTERVAL = 0.5
# For the calls under way, when a file has changed or removed their upstream.
GRACE = 10


@dataclass(kw_only=True, repr=False)
class GatewaySettings:
    """A gateway's own options, and those of its hub."""

    fixed: Mapping[str, Any]
    known: Collection[str]
    """The names that it was given, also of disabled servers."""
    files: list[FollowedFile]
    hub: dict[str, Any]
    shared: Collection[str]
    credentials: Credentials | None
    forward_headers: Collection[str]
    read_only: bool
    search: bool
    page_size: int
    keeps_identity: bool
    """The author has given it no name of its own."""
    url: str | None
    log: "MessageLog | None"
    has_one_client: bool = False
    listening: tuple[str, int] | None = None

    @property
    def given(self) -> dict[str, Any]:
        return {**self.fixed, **{name: each for file in self.files for name, each in file.servers.items()}}

    @property
    def servers(self) -> dict[str, Any]:
        """As the files were last read, and without the gateway itself."""
        return {name: each for name, each in self.given.items() if not loops.is_at(each, self.listening, self.url)}

    def patience(self, servers: Mapping[str, Any]) -> float:
        """A lone process has as long as a direct connection gives it: nothing else could be served meanwhile."""
        if "patience" in self.hub:
            return float(self.hub["patience"])
        if len(servers) == 1 and isinstance(getattr(lone := next(iter(servers.values())), "target", None), Stdio):
            own = self.hub["per_server"].get(next(iter(servers)), {})
            return float((self.hub | lone.options | own).get("connect_timeout", ClientSettings().connect_timeout))
        return PATIENCE


def handlers_for(capabilities: Json, **handlers: Callable[..., Any]) -> dict[str, Any]:
    """The options that make a client declare to an upstream what a caller has declared to the gateway."""
    elicitation, sampling = capabilities.get("elicitation"), capabilities.get("sampling")
    return {
        "on_elicitation": handlers["elicitation"] if isinstance(elicitation, dict) else None,
        "url_elicitation": isinstance(elicitation, dict) and "url" in elicitation,
        "on_sampling": handlers["sampling"] if isinstance(sampling, dict) else None,
        "sampling_tools": isinstance(sampling, dict) and "tools" in sampling,
        "roots": handlers["roots"] if isinstance(capabilities.get("roots"), dict) else None,
    }


def refuse(_: object) -> NoReturn:
    raise Refusal("The gateway has no call under way whose caller it could ask")


def _extensions(capabilities: Json) -> Json:
    """Such as MCP Apps. Tasks are declared with each call."""
    declared = capabilities.get("extensions")
    return (
        {name: declared[name] for name in declared if name != names.TASKS_EXTENSION} if type(declared) is dict else {}
    )


def _in_background(auth: Auth) -> Auth:
    from .logins import in_background

    return in_background(auth)


class Upstreams:
    """One loop's. A legacy upstream hears only once what may be asked, so with many clients it is told everything."""

    def __init__(self, settings: GatewaySettings) -> None:
        self.settings = settings
        self._hub: AsyncHub | None = None
        self._servers: dict[str, Any] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._is_closed = False
        self._has_grown = False
        self.former: str | None = None
        """The server that was passed through until a file added another. Callers may still use its own names."""

    def open(self, capabilities: Json) -> AsyncHub:
        """The upstreams connect in the background."""
        if self._is_closed:
            raise ConfigError("The gateway has stopped.")
        if self._hub is None:
            settings = self.settings
            for file in settings.files:  # the gateway may have been made long ago
                file.poll(waits=False)
            handlers = handlers_for(capabilities, elicitation=refuse, sampling=refuse, roots=list)
            handlers["extensions"] = _extensions(capabilities)
            self._servers = servers = settings.servers
            options: Any = handlers | settings.hub | {"patience": settings.patience(servers), "per_server": {}}
            options["auth"] = options.get("auth") and _in_background(options["auth"])
            hub = AsyncHub({name: self._prepared(each) for name, each in servers.items()}, **options)
            hub._settings.per_server = settings.hub["per_server"]  # also of those that a file lacks for now
            hub._ensure_engine(blocking=False)
            if hub._engine_loop.loop is not asyncio.get_running_loop():
                hub._start_closing()
                raise ConfigError("This event loop cannot start processes. Serve the gateway with its run().")
            hub._engine.watchers.add(self._on_upstream)
            for each in hub._engine.upstreams:
                self._on_upstream(each.name, each)
            self._hub, self._has_grown = hub, len(servers) > 1
            self._spawn(hub._engine.open())
            self._spawn(self._follow_logins(hub))
            if (allow := settings.hub["allow"] or ()) or settings.hub["deny"]:
                self._spawn(warn_of_unmatched(hub._engine, allow, settings.hub["deny"]))
            if settings.files:
                self._spawn(self._follow_files(hub))
        return self._hub

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> None:
        self._tasks.add(task := asyncio.Task(work, context=Context()))
        task.add_done_callback(self._on_done)

    def _on_done(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not (task.cancelled() or self._is_closed) and (error := task.exception()):
            logger.warning("%s", error, exc_info=None if isinstance(error, McpError) else error)

    def _prepared(self, server: Any) -> Any:
        server = loops.marked(server, serves_http=not self.settings.has_one_client)
        if isinstance(target := getattr(server, "target", None), Http) and target.auth is not None:
            server = replace(server, target=with_auth(target, _in_background(target.auth)))
        return server

    def _on_upstream(self, name: str, upstream: Upstream | None) -> None:
        if upstream is not None and name in self.settings.shared:
            upstream.engine.is_shared = True
        elif upstream is not None and isinstance(upstream.engine.target, TransportFactory):
            upstream.engine.is_shared = False  # it can give each user a session
        if upstream is not None and self.settings.log is not None:
            self.settings.log.follow(upstream)

    async def _follow_logins(self, hub: AsyncHub) -> None:
        """A host that has been offered no tools will not ask again until it is told of some."""
        while True:
            await asyncio.sleep(2 * POLL_INTERVAL)
            for upstream in hub._engine.upstreams:
                if (monitor := upstream.monitor_of(upstream.engine.caller)) is not None:
                    await monitor.retry_if_renewed()

    async def _follow_files(self, hub: AsyncHub) -> None:
        while True:
            await asyncio.sleep(POLL_INTERVAL)
            for file in self.settings.files:
                await asyncio.to_thread(file.poll)
            if (servers := self.settings.servers) != self._servers:
                self._change(hub, servers)

    def _change(self, hub: AsyncHub, servers: dict[str, Any]) -> None:
        earlier, self._servers = self._servers, servers
        if len(servers) > 1 and not self._has_grown:
            self.former, self._has_grown = self.only, True
        hub._settings.patience = self.settings.patience(servers)
        hub._engine.set_patience(hub._settings.patience)
        for name in hub._servers.keys() - servers.keys():
            self._spawn(hub.remove(name, grace=GRACE))
        for name, server in servers.items():
            if name not in hub._servers:
                self._spawn(hub.add(name, self._prepared(server)))
            elif server is not earlier.get(name):
                self._spawn(hub.restart(name, self._prepared(server), grace=GRACE))

    @property
    def engine(self) -> HubEngine:
        return self.open(EVERYTHING)._engine

    @property
    def only(self) -> str | None:
        """The server that is passed through. Once there have been several, the last keeps the names that it had."""
        servers = self.engine._servers
        return next(iter(servers)) if len(servers) == 1 and not self._has_grown else None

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
        for name in own or ():
            if name in self.settings.shared:
                raise ValueError(f"credentials has some for {name!r}, which is shared by all users")
            # After a misspelt name the user would act with the upstream's own credentials.
            if name not in self.settings.known and not any(name in file.known for file in self.settings.files):
                raise ValueError(f"credentials has some for {name!r}, but the upstreams are: {', '.join(hub._servers)}")
        servers = hub._servers
        view = hub.for_user(user.id, per_server={name: each for name, each in (own or {}).items() if name in servers})
        if function is not None and view._user is not None:
            view._user.only_servers = servers
        return view

    async def close(self) -> None:
        self._is_closed = True
        if self._hub is not None:
            await cancel_all(self._tasks)
            await self._hub.aclose()
