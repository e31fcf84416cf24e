"""The servers of a connected hub, on one loop: connecting, coming and going, and closing."""

import asyncio
from collections.abc import Callable, Iterable
from copy import copy

from .._logs import logger
from .._runtime import Engine, EngineLoop
from ..client.features.subscriptions import Feed
from ..errors import ConfigError, McpError, TransportError, printable
from .names import prefix_of
from .options import UpstreamSettings
from .upstream import Upstream
from .users import HubUser, caller_of
from .values import ServerStatus


class ServerTable(Engine):
    """Each name has an upstream, or the reason why it has none."""

    def __init__(
        self, engine_loop: EngineLoop, servers: dict[str, UpstreamSettings | ServerStatus], patience: float
    ) -> None:
        super().__init__(engine_loop, asyncio.Event())
        self.patience = patience
        self.watchers: set[Callable[[str, Upstream | None], None]] = set()
        """Told when a name has got another upstream, or none."""
        self._user_streams: set[Feed] = set()
        self._leaving: dict[asyncio.Task[None], Upstream] = {}
        self._set({name: self._make(each) for name, each in servers.items()})

    def _make(self, server: UpstreamSettings | ServerStatus) -> Upstream | ServerStatus:
        if isinstance(server, ServerStatus):
            return server
        return Upstream(server, self.engine_loop, self._user_streams, self._closers_of(server.name))

    def _closers_of(self, name: str) -> list[asyncio.Task[None]]:
        return [closer for closer, upstream in self._leaving.items() if upstream.name == name]

    def _set(self, servers: dict[str, Upstream | ServerStatus]) -> None:
        """The tables are replaced and never changed, since any thread may read them."""
        self._servers = servers
        self.upstreams = [each for each in servers.values() if isinstance(each, Upstream)]
        self._by_prefix = {prefix_of(name): name for name in servers}

    def set_patience(self, patience: float) -> None:
        self.patience = patience
        for each in self.upstreams:
            each.set_patience(patience)

    def status(self, user: HubUser | None) -> dict[str, ServerStatus]:
        return {name: _status(each, user) for name, each in self._servers.items()}

    def upstream(self, name: str) -> Upstream:
        server = self._servers.get(name)
        if server is None:
            raise no_such_server(name, self._servers)
        if not isinstance(server, Upstream):
            raise copy_to_raise(server.error)
        return server

    def has(self, upstream: Upstream) -> bool:
        return self._servers.get(upstream.name) is upstream

    def check_open(self) -> None:
        if self.closing.is_set():
            raise TransportError("The hub is closed.")

    async def _connect(self) -> None:
        eager = [each for each in self.upstreams if not each.is_lazy]
        for each in eager:
            each.start()
        await self._wait_for(eager)

    async def _wait_for(self, upstreams: list[Upstream]) -> None:
        await self.engine_loop.gather([each.wait_for_start() for each in upstreams])
        self.check_open()
        for each in upstreams:
            if _status(each, None).state == "connecting":
                logger.warning("%s is still connecting, and will join the hub when it is ready.", each.engine.name)

    async def put(self, name: str, settings: UpstreamSettings | ServerStatus, grace: float | None) -> ServerStatus:
        """Add a server, or replace one. Whatever becomes of the caller, the change is carried through."""
        is_restart = name in self._servers
        self._close_later(name, grace)
        server, closers = self._make(settings), self._closers_of(name)
        self._set(self._servers | {name: server})
        upstream = server if isinstance(server, Upstream) else None
        if upstream is not None and (is_restart or not upstream.is_lazy):
            upstream.start()
        for watcher in self.watchers:
            watcher(name, upstream)
        if closers:
            await asyncio.wait(closers)
        await self._wait_for([upstream] if upstream else [])
        return _status(server, None)

    async def remove(self, name: str, grace: float | None) -> None:
        self._close_later(name, grace)
        self._set({other: each for other, each in self._servers.items() if other != name})
        for watcher in self.watchers:
            watcher(name, None)
        if closers := self._closers_of(name):
            await asyncio.wait(closers)

    def _close_later(self, name: str, grace: float | None) -> None:
        if isinstance(upstream := self._servers.get(name), Upstream):
            closer = asyncio.Task(upstream.close(self.patience if grace is None else grace))
            self._leaving[closer] = upstream
            # One that the end of the loop has cancelled is left for `_shut_down`.
            closer.add_done_callback(lambda _: closer.cancelled() or self._leaving.pop(closer))

    async def _shut_down(self) -> None:
        upstreams = [*self._leaving.values(), *self.upstreams]
        for each in upstreams:  # before any wait, which the end of the loop could cut short
            each.close_soon()
        for each in upstreams:
            await each.close()
        if self._leaving:
            await asyncio.wait(self._leaving)


def _status(server: Upstream | ServerStatus, user: HubUser | None) -> ServerStatus:
    try:
        return server.status(caller_of(user, server)) if isinstance(server, Upstream) else server
    except ConfigError as error:  # a view's options were for the server that had this name before
        return ServerStatus("misconfigured", error.with_traceback(None))


def no_such_server(name: str, names: Iterable[str]) -> ConfigError:
    return ConfigError(f"The hub has no server called {name!r}. It has: {printable(', '.join(names)) or 'none'}.")


def copy_to_raise(error: McpError | None) -> McpError:
    """A stored error is raised as a copy, or its traceback would grow each time."""
    assert error is not None
    return copy(error)
