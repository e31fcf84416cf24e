"""The engine of a connected hub: its servers, on one loop, and the way from a name to one of them."""

import asyncio
from copy import copy
from typing import Any, TypeVar

from .._logs import logger
from .._runtime import Engine, EngineLoop
from .._runtime.cancellation import cancel_all
from .._wire import methods
from .._wire.codec import Json
from .._wire.methods import Method
from .._wire.templates import could_match
from ..client.call import Call
from ..client.options import CallOptions
from ..client.params import Arguments, named_params, prompt_params
from ..errors import ConfigError, McpError, RequestTimeoutError, TransportError, printable
from ..types import Value
from .monitor import ServerMonitor
from .names import SEPARATOR, prefix_of
from .upstream import Upstream
from .users import HubUser, caller_of, refuse_credentials
from .values import ServerStatus

V = TypeVar("V", bound=Value)


class HubEngine(Engine):
    """Routes each operation to a server. `user` is whom it is for, and None stands for the hub itself."""

    def __init__(self, engine_loop: EngineLoop, servers: dict[str, Upstream | ServerStatus], patience: float) -> None:
        super().__init__(engine_loop, asyncio.Event())
        self._servers = servers
        self.patience = patience
        self.upstreams = [each for each in servers.values() if isinstance(each, Upstream)]
        self._has_one_url = sum(each.engine.caller.is_http for each in self.upstreams) <= 1
        self._by_prefix = {prefix_of(name): name for name in servers}

    def status(self, user: HubUser | None) -> dict[str, ServerStatus]:
        return {
            name: each.status(caller_of(user, each)) if isinstance(each, Upstream) else each
            for name, each in self._servers.items()
        }

    def upstream(self, name: str) -> Upstream:
        server = self._servers.get(name)
        if server is None:
            known = printable(", ".join(self._servers)) or "none"
            raise ConfigError(f"The hub has no server called {name!r}. It has: {known}.")
        if not isinstance(server, Upstream):
            raise _again(server.error)
        return server

    async def _connect(self) -> None:
        await self.engine_loop.gather([each.connect() for each in self.upstreams])
        self._check_open()
        for each in self.upstreams:
            if each.status(each.engine.caller).state == "connecting":
                logger.warning("%s is still connecting, and will join the hub when it is ready.", each.engine.name)

    def _check_open(self) -> None:
        if self.closing.is_set():
            raise TransportError("The hub is closed.")

    async def _shut_down(self) -> None:
        for each in self.upstreams:  # before any wait, which the end of the loop could cut short
            each.engine.close_soon()
        await cancel_all(each.start for each in self.upstreams)
        for each in self.upstreams:
            await each.engine.close()

    def check_headers(self, options: CallOptions) -> None:
        """For a call whose server is not the program's choice."""
        if not self._has_one_url:
            refuse_credentials(options.get("headers"))

    async def _lists(
        self, user: HubUser | None, listing: Method, options: CallOptions, fresh: bool = False
    ) -> dict[Upstream, list[Json]]:
        async def list_of(upstream: Upstream) -> list[Json]:
            try:
                operation = await upstream.engine.begin(caller_of(user, upstream), options)
            except McpError as error:
                if not self.closing.is_set():
                    logger.warning("The hub carries on without %s", error)
                return []
            with operation as (session, call):
                monitor = upstream.monitor(session, call)
                wires = await monitor.refresh(listing, call, fresh=fresh)
                return (wires or monitor.listed(listing)) if monitor.is_ready else []

        self._check_open()
        options = {"timeout": self.patience, "headers": options.get("headers")}
        lists = await self.engine_loop.gather([list_of(each) for each in self.upstreams])
        self._check_open()
        return dict(zip(self.upstreams, lists, strict=True))

    async def collect(self, user: HubUser | None, listing: Method, kind: type[V], fresh: bool) -> list[V]:
        lists = await self._lists(user, listing, {}, fresh)
        return [value for wires in lists.values() for value in map(kind.from_dict, wires)]

    def _upstream_of(self, listing: Method, name: str) -> Upstream:
        """The prefix only says whose table to look in."""
        if not isinstance(name, str):
            raise ConfigError(f"The name must be text, not {type(name).__name__}.")
        if (server := self._by_prefix.get(name.partition(SEPARATOR)[0] + SEPARATOR)) is None:
            raise _unknown(listing, name)
        return self.upstream(server)

    async def _own_name(self, monitor: ServerMonitor, listing: Method, name: str, call: Call) -> str:
        if name not in monitor.routes.get(listing.items, ()):  # it may be new
            await monitor.refresh(listing, call, fresh=True)
            self._check_open()
        if (own := monitor.routes.get(listing.items, {}).get(name)) is not None:
            return own
        if not monitor.is_ready:
            raise _again(monitor.error or TransportError(f"{monitor.session.context.name} is still connecting."))
        await monitor.session.requests.check(listing, call)
        raise _unknown(listing, name)

    async def call_tool(
        self, user: HubUser | None, name: str, arguments: Arguments, into: Any, options: CallOptions
    ) -> Any:
        upstream = self._upstream_of(methods.LIST_TOOLS, name)
        with await upstream.engine.begin(caller_of(user, upstream), options) as (session, call):
            monitor = upstream.monitor(session, call)
            params = named_params(await self._own_name(monitor, methods.LIST_TOOLS, name, call), arguments)
            try:
                result = await session.call_tool(params, call, into)
            except (TransportError, RequestTimeoutError):
                monitor.recheck()
                raise
            if not monitor.is_ready:
                monitor.recheck()
            return result

    async def input_schema(self, user: HubUser | None, name: str, options: CallOptions) -> Json:
        """Of a tool, as it was last listed. It waits for no other server."""
        upstream = self._upstream_of(methods.LIST_TOOLS, name)
        with await upstream.engine.begin(caller_of(user, upstream), options) as (session, call):
            monitor = upstream.monitor(session, call)
            await self._own_name(monitor, methods.LIST_TOOLS, name, call)
            return next(
                (each["inputSchema"] for each in monitor.listed(methods.LIST_TOOLS) if each["name"] == name), {}
            )

    async def get_prompt(self, user: HubUser | None, name: str, arguments: Any, options: CallOptions) -> Any:
        upstream = self._upstream_of(methods.LIST_PROMPTS, name)
        with await upstream.engine.begin(caller_of(user, upstream), options) as (session, call):
            own = await self._own_name(upstream.monitor(session, call), methods.LIST_PROMPTS, name, call)
            return await session.requests.value(methods.GET_PROMPT, prompt_params(own, arguments), call)

    async def read_resource(self, user: HubUser | None, uri: str, server: str | None, options: CallOptions) -> Any:
        upstream = await self._holder_of(user, uri, options) if server is None else self.upstream(server)
        with await upstream.engine.begin(caller_of(user, upstream), options) as (session, call):
            return await session.requests.value(methods.READ_RESOURCE, {"uri": uri}, call)

    async def _holder_of(self, user: HubUser | None, uri: str, options: CallOptions) -> Upstream:
        """The one server that lists a resource, or else the one with a template that it fits."""
        self.check_headers(options)
        lists = await self._lists(user, methods.LIST_RESOURCES, options)
        found = [upstream for upstream, wires in lists.items() if any(each["uri"] == uri for each in wires)]
        if not found:
            lists = await self._lists(user, methods.LIST_TEMPLATES, options)
            found = [
                upstream
                for upstream, wires in lists.items()
                if any(could_match(each["uriTemplate"], uri) for each in wires)
            ]
        if len(found) != 1:
            who = " and ".join(repr(each.name) for each in found)
            problem = f"is offered by {who}" if found else "is not listed by any server that is ready"
            raise ConfigError(f"The resource {printable(uri, 200)!r} {problem}. Say which to ask, with server=.")
        return found[0]


def _unknown(listing: Method, name: str) -> ConfigError:
    kind = listing.items.removesuffix("s")
    return ConfigError(f"There is no {kind} called {printable(name, 200)!r}. Use a name from the list of {kind}s.")


def _again(error: McpError | None) -> McpError:
    """A stored error is raised as a copy, or its traceback would grow each time."""
    assert error is not None
    return copy(error)
