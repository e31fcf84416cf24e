"""The engine of a connected hub: its lists, and the way from a name to one of its servers."""

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias, TypeVar

from .._logs import logger
from .._runtime import EngineLoop
from .._wire import methods
from .._wire.codec import Json, decode
from .._wire.methods import Method
from .._wire.templates import could_match
from ..client.call import Call, Caller
from ..client.options import CallOptions
from ..client.params import Arguments, named_params
from ..client.session import Session
from ..errors import ConfigError, McpError, RequestTimeoutError, TransportError, printable
from ..types import DiscoverResult, InputKind, PendingInput, Task, Value
from .lists import EMPTY, HubList
from .monitor import ServerMonitor
from .names import SEPARATOR, suggestion
from .options import HubSettings, UpstreamSettings
from .ranking import Accepts
from .search import ToolSearch
from .servers import ServerTable, copy_to_raise
from .upstream import Upstream
from .users import HubUser, caller_of, refuse_credentials
from .values import SERVER, HubTask, ServerStatus

V = TypeVar("V", bound=Value)
Work: TypeAlias = Callable[[Session, Call], Awaitable[Any]]

# Searches come in bursts, so for this long they take the list of a server that announces nothing as it was.
SEARCH_MAX_AGE = 10.0


class Offered(NamedTuple):
    """One server's list for one user."""

    items: HubList
    decoded: list[Json] | None = None

    @property
    def wires(self) -> list[Json]:
        """The caller's own copy."""
        return self.decoded or decode(self.items.frame)


class HubEngine(ServerTable):
    """Routes each operation to a server. `user` is whom it is for, and None stands for the hub itself."""

    def __init__(
        self, engine_loop: EngineLoop, servers: dict[str, UpstreamSettings | ServerStatus], settings: HubSettings
    ) -> None:
        super().__init__(engine_loop, servers, settings.patience)
        self._search = ToolSearch(settings.embed)

    def check_headers(self, options: CallOptions) -> None:
        """For a call whose server is not the program's choice."""
        if options.get("headers") and sum(each.engine.caller.is_http for each in self.upstreams) > 1:
            refuse_credentials(options.get("headers"))

    # Lists.

    async def lists(
        self,
        user: HubUser | None,
        listing: Method,
        options: CallOptions | None = None,
        *,
        fresh: bool = False,
        max_age: float = 0,
    ) -> dict[Upstream, Offered]:
        own: CallOptions = {"timeout": self.patience, "headers": (options or {}).get("headers")}

        async def ask(upstream: Upstream, caller: Caller, listing: Method) -> Offered:
            with await upstream.engine.begin(caller, own) as (session, call):
                monitor, call.is_background = upstream.monitor(session, call), True
                wires = await monitor.refresh(listing, call, fresh=fresh, max_age=max_age)
                return Offered(monitor.listed(listing), wires) if monitor.is_ready else Offered(EMPTY)

        async def list_of(upstream: Upstream) -> Offered:
            try:
                caller = caller_of(user, upstream)
                if upstream.store is not None and not (fresh or (own["headers"] and caller.is_http)):
                    # Resources are seldom stored, but connecting shows whether there can be any.
                    needed = methods.DISCOVER if listing is methods.LIST_RESOURCES else listing
                    if upstream.stored(caller, needed) is None and upstream.can_list_for(caller):
                        await ask(upstream, upstream.engine.caller, needed)
                    if (stored := upstream.stored(caller, listing)) is not None:
                        return Offered(stored)
                return await ask(upstream, caller, listing)
            except McpError as error:
                if not upstream.engine.closing.is_set():
                    logger.warning("The hub carries on without %s", error)
                return Offered(EMPTY)

        self.check_open()
        self.check_headers(own)
        upstreams = self.upstreams
        lists = await self.engine_loop.gather([list_of(each) for each in upstreams])
        self.check_open()
        return {each: offered for each, offered in zip(upstreams, lists, strict=True) if each.name in self._servers}

    async def collect(self, user: HubUser | None, listing: Method, kind: type[V], fresh: bool) -> list[V]:
        lists = await self.lists(user, listing, fresh=fresh)
        return kind._from_dicts([wire for offered in lists.values() for wire in offered.wires])

    async def descriptions(self, user: HubUser | None) -> dict[str, DiscoverResult]:
        lists = await self.lists(user, methods.DISCOVER, max_age=math.inf)
        return {wire.pop(SERVER): DiscoverResult.from_dict(wire) for each in lists.values() for wire in each.wires}

    async def instructions(self, user: HubUser | None) -> dict[str, str]:
        described = await self.descriptions(user)
        return {name: each.instructions for name, each in described.items() if each.instructions}

    async def search_tools(
        self, user: HubUser | None, query: str, limit: int, accepts: Accepts | None = None
    ) -> list[Json]:
        lists = await self.lists(user, methods.LIST_TOOLS, max_age=SEARCH_MAX_AGE)
        frames = tuple(each.items.frame for each in lists.values())
        return await self._search.search(self.engine_loop, frames, query, limit, accepts)

    # From a name to a server.

    def server_of(self, name: str) -> str | None:
        """The prefix only says whose table to look in."""
        return self._by_prefix.get(name.partition(SEPARATOR)[0] + SEPARATOR)

    def _upstream_of(
        self, user: HubUser | None, listing: Method, name: str, accepts: Accepts | None = None
    ) -> Upstream:
        if not isinstance(name, str):
            raise ConfigError(f"The name must be text, not {type(name).__name__}.")
        if (server := self.server_of(name)) is None:
            raise self.unknown(user, listing, name, accepts)
        return self.upstream(server)

    async def _own_name(
        self,
        user: HubUser | None,
        upstream: Upstream,
        monitor: ServerMonitor,
        listing: Method,
        name: str,
        call: Call,
        accepts: Accepts | None = None,
    ) -> str:
        if name not in monitor.listed(listing).routes:  # it may be new
            is_starting = monitor.is_starting and upstream.starts_on_call
            if is_starting:
                await monitor.settle(min(call.timeout, call.max_time))
            if not (is_starting and (listing is methods.LIST_TOOLS or not monitor.is_ready)):  # which has listed those
                await monitor.refresh(listing, call, fresh=True)
            self.check_open()
        if (own := monitor.listed(listing).routes.get(name)) is not None:
            return own
        if not monitor.is_ready:
            raise self._not_ready(upstream, monitor)
        await monitor.session.requests.check(listing, call)
        raise self.unknown(user, listing, name, accepts, monitor.listed(listing))

    def _not_ready(self, upstream: Upstream, monitor: ServerMonitor) -> McpError:
        state = "is still connecting" if self.has(upstream) else "has been removed or restarted"
        return copy_to_raise(monitor.error or TransportError(f"{monitor.session.context.name} {state}."))

    def unknown(
        self, user: HubUser | None, listing: Method, name: str, accepts: Accepts | None, own: HubList = EMPTY
    ) -> ConfigError:
        """It suggests only names that this user has been offered, and asks no server for them."""
        lists = [own]
        for upstream in self.upstreams:
            with suppress(ConfigError):
                lists.append(upstream.known(caller_of(user, upstream), listing))
        names = {key: None for each in lists for key, wire in each.by_name.items() if accepts is None or accepts(wire)}
        kind = listing.items.removesuffix("s")
        advice = suggestion(name, names) or f" Use a name from the list of {kind}s."
        return ConfigError(f"There is no {kind} called {printable(name, 200)!r}.{advice}")

    async def _holder_of(self, user: HubUser | None, uri: str, server: str | None, options: CallOptions) -> Upstream:
        """The server that is named, or the one that lists a resource, or else the one with a template that it fits."""
        if server is not None:
            return self.upstream(server)
        tests: list[tuple[Method, Callable[[Json], bool]]] = [
            (methods.LIST_TEMPLATES, lambda each: each["uriTemplate"] == uri)
            if "{" in uri
            else (methods.LIST_RESOURCES, lambda each: each["uri"] == uri),
            (methods.LIST_TEMPLATES, lambda each: could_match(each["uriTemplate"], uri)),
        ]
        for listing, fits in tests:
            lists = await self.lists(user, listing, options)
            if found := [upstream.name for upstream, offered in lists.items() if any(map(fits, offered.wires))]:
                break
        if len(found) != 1:
            who = " and ".join(map(repr, found))
            problem = f"is offered by {who}" if found else "is not listed by any server that is ready"
            raise ConfigError(f"The resource {printable(uri, 200)!r} {problem}. Say which to ask, with server=.")
        return self.upstream(found[0])

    async def tool(
        self,
        user: HubUser | None,
        name: str,
        options: CallOptions,
        accepts: Accepts | None,
        *,
        live: bool,
        max_age: float = math.inf,
    ) -> Json:
        """A definition, which must not be changed. Unless it is to be `live`, a lazy server's stored one will do.

        With a `max_age`, so will none from a server that is down or slow to list: it may have another by now.
        """
        listing, must_be_up = methods.LIST_TOOLS, max_age < math.inf
        upstream = self._upstream_of(user, listing, name, accepts)
        caller = caller_of(user, upstream)
        if live or (items := upstream.stored(caller, listing)) is None:
            with await upstream.engine.begin(caller, options) as (session, call):
                monitor, call.is_background = upstream.monitor(session, call), not live
                own = await self._own_name(user, upstream, monitor, listing, name, call, accepts)
                session.check_allowed(methods.CALL_TOOL.name, {"name": own})
                fresh = must_be_up and monitor.state == "failed"
                await monitor.refresh(listing, call, fresh=fresh, max_age=max_age, insists=must_be_up)
                if must_be_up and not monitor.is_ready:
                    raise self._not_ready(upstream, monitor)
                items = monitor.listed(listing)
            if not self.has(upstream):  # a call by this name would now go to another server
                return await self.tool(user, name, options, accepts, live=live, max_age=max_age)
        if (wire := items.by_name.get(name)) is None or not (accepts is None or accepts(wire)):
            raise self.unknown(user, listing, name, accepts, items)
        return wire

    async def definition(
        self, user: HubUser | None, upstream: Upstream, listing: Method, name: str, options: CallOptions
    ) -> Json | None:
        """A tool or a prompt as the running server lists it, which must not be changed. None if it is not on offer."""
        with await upstream.engine.begin(caller_of(user, upstream), options) as (session, call):
            monitor = upstream.monitor(session, call)
            try:
                await self._own_name(user, upstream, monitor, listing, name, call)
            except ConfigError:
                if not monitor.is_ready:
                    raise
                return None
            await monitor.refresh(listing, call, max_age=math.inf)
            return monitor.listed(listing).by_name.get(name)

    # Requests to one server.

    async def send(self, user: HubUser | None, upstream: Upstream, options: CallOptions, work: Work) -> Any:
        with await upstream.engine.begin(caller_of(user, upstream), options) as (session, call):
            return await self._monitored(upstream, upstream.monitor(session, call), work(session, call))

    async def _monitored(self, upstream: Upstream, monitor: ServerMonitor, work: Awaitable[Any]) -> Any:
        try:
            result = await work
        except (TransportError, RequestTimeoutError) as error:
            monitor.recheck()
            if not self.has(upstream):
                error.with_hint("The server has been removed from the hub, or restarted.")
            raise
        if not monitor.is_ready:
            monitor.recheck()
        return _labelled(result, upstream)

    async def _by_name(
        self,
        user: HubUser | None,
        listing: Method,
        name: str,
        options: CallOptions,
        work: Callable[[Session, Call, str], Awaitable[Any]],
    ) -> Any:
        """`work` gets the server's own name for a tool or a prompt."""
        upstream = self._upstream_of(user, listing, name)
        with await upstream.engine.begin(caller_of(user, upstream), options) as (session, call):
            monitor = upstream.monitor(session, call)
            own = await self._own_name(user, upstream, monitor, listing, name, call)
            return await self._monitored(upstream, monitor, work(session, call, own))

    async def _ask(self, user: HubUser | None, upstream: Upstream, options: CallOptions, work: Work) -> Any:
        with await upstream.engine.begin(caller_of(user, upstream), options) as (session, call):
            return _labelled(await work(session, call), upstream)

    def call_tool(
        self, user: HubUser | None, name: str, arguments: Arguments, into: Any, options: CallOptions
    ) -> Awaitable[Any]:
        def work(session: Session, call: Call, own: str) -> Awaitable[Any]:
            return session.call_tool(named_params(own, arguments), call, into)

        return self._by_name(user, methods.LIST_TOOLS, name, options, work)

    def start_task(self, user: HubUser | None, params: Json, options: CallOptions) -> Awaitable[Any]:
        def work(session: Session, call: Call, own: str) -> Awaitable[Any]:
            return session.start_task(params | {"name": own}, call)

        return self._by_name(user, methods.LIST_TOOLS, params["name"], options, work)

    def send_named(
        self,
        user: HubUser | None,
        method: Method,
        params: Json,
        options: CallOptions,
        defer: list[InputKind] | None = None,
    ) -> Awaitable[Any]:
        def work(session: Session, call: Call, own: str) -> Awaitable[Any]:
            return _request(method, params | {"name": own}, defer)(session, call)

        listing = methods.LIST_TOOLS if method is methods.CALL_TOOL else methods.LIST_PROMPTS
        return self._by_name(user, listing, params["name"], options, work)

    async def read_resource(
        self,
        user: HubUser | None,
        uri: str,
        server: str | None,
        options: CallOptions,
        defer: list[InputKind] | None = None,
    ) -> Any:
        upstream = await self._holder_of(user, uri, server, options)
        return await self._ask(user, upstream, options, _request(methods.READ_RESOURCE, {"uri": uri}, defer))

    async def complete(self, user: HubUser | None, params: Json, server: str | None, options: CallOptions) -> Any:
        def work(session: Session, call: Call, own: str) -> Awaitable[Any]:
            return session.requests.value(methods.COMPLETE, params | {"ref": ref | {"name": own}}, call)

        ref = params["ref"]
        if not isinstance(ref, dict) or not isinstance(ref.get("name", ref.get("uri")), str):
            raise ConfigError("complete() needs a prompt or a resource template, or its name or URI template.")
        if "uri" not in ref:
            return await self._by_name(user, methods.LIST_PROMPTS, ref["name"], options, work)
        upstream = await self._holder_of(user, str(ref["uri"]), server, options)
        return await self._ask(user, upstream, options, _request(methods.COMPLETE, params))

    async def follow_up(
        self, user: HubUser | None, earlier: object, server: str | None, options: CallOptions, work: Work
    ) -> Any:
        """For a task or pending input, which has the name of its server unless it is a bare id."""
        if server is None and isinstance(earlier, Task | PendingInput):
            server = earlier._wire.get(SERVER)
        if not isinstance(server, str):
            raise ConfigError(
                f"This {type(earlier).__name__} does not say which server it belongs to. Pass the value that the hub "
                "gave, or use hub[server]. A task's id takes server=."
            )
        return await self._ask(user, self.upstream(server), options, work)


def _request(method: Method, params: Json, defer: list[InputKind] | None = None) -> Work:
    if defer is None:
        return lambda session, call: session.requests.value(method, params, call)
    return lambda session, call: session.call_deferring(method.name, params, defer, call)


def _labelled(result: Any, upstream: Upstream) -> Any:
    """What is followed up later carries its server's name, whatever the server itself put there."""
    if type(result) is Task:
        return HubTask.from_dict(result._wire | {SERVER: upstream.name})
    if type(result) is PendingInput:
        result._wire[SERVER] = upstream.name
    return result
