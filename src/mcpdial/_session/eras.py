"""The two eras. Negotiation picks one, and the rest of the engine asks it whatever differs between them."""

from __future__ import annotations

import asyncio
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .._wire import methods, names, versions
from .._wire.codec import Json
from .._wire.envelope import meta_of
from .._wire.methods import Method
from ..errors import CapabilityError, ProtocolError, ServerError
from ..transports.channel import logger
from ..types import DiscoverResult, Implementation, SubscriptionFilter
from . import inputs
from .connection import Connection
from .flight import Flight
from .options import Call

if TYPE_CHECKING:
    from .subscriptions import Feed


class Era(ABC):
    """A protocol version in use on one connection, and what the server declared there."""

    takes_requests: bool
    cancels_by_notification: bool
    polls_tasks: bool
    mirrors_headers = False

    def __init__(self, connection: Connection, version: str) -> None:
        self.connection = connection
        self.version = version
        self.opening: Flight | None = None
        self.server: Json = {}
        """In the shape of a discover result."""
        self.server_info: Implementation | None = None
        self.declared: set[str] = set()
        """Capabilities, as dotted paths."""
        self.ended = asyncio.Event()
        self._meta: Json = {}

    def learn(self, server: Json) -> DiscoverResult:
        """Take the server's account of itself."""
        declared = server.get("capabilities")
        declared = declared if isinstance(declared, dict) else {}
        # PHP writes an empty object as [], and some servers write true.
        declared = {
            name: value if isinstance(value, dict) else {}
            for name, value in declared.items()
            if value is not None and value is not False
        }
        try:
            result = DiscoverResult.from_dict(server | {"capabilities": declared})
        except ValueError as error:
            raise ProtocolError(f"{self.connection.name}: its account of itself is malformed: {error}") from None
        self.server, self.server_info = result.to_dict(), result.server_info
        self.declared = set(_paths(declared))
        if self.version < versions.WITH_BATCHES:
            self.declared.add("completions")  # that capability came later than the method
        return result

    def check(self, method: Method) -> None:
        if method.capability is not None and method.capability not in self.declared:
            raise CapabilityError(
                f"{self.connection.name}: the server did not declare the {method.capability} capability, so "
                f"{method.name} was not sent. See server_capabilities; request() sends without this check."
            )

    def stamp(self, method: Method, params: Json | None, call: Call) -> Json | None:
        """The parameters with their `_meta`. The protocol's own keys win over the user's."""
        meta = {} if params is None or "_meta" not in params else dict(meta_of(params))
        if call.meta:
            meta.update(call.meta)
        if call.trace_context:
            meta = call.trace_context | meta
        if call.progress_token is not None and (method.interactive or call.on_progress):
            call.progress_token = meta.setdefault("progressToken", call.progress_token)
        meta.update(self.deferring_meta(call) if call.defer else self._meta)
        return {**(params or {}), "_meta": meta} if meta else params

    def deferring_meta(self, call: Call) -> Json:
        return self._meta

    async def request(self, method: Method, params: Json | None, call: Call) -> Any:
        """One request on this very connection, with no retry."""
        flight = await self.connection.finish(self.connection.start(self, method, params, call))
        if flight.error is not None:
            raise flight.error
        return flight.result

    @abstractmethod
    async def restore(self, log_level: str | None, subscribed: set[str]) -> None:
        """Tell a new connection what the user asked of the earlier ones."""

    @abstractmethod
    async def follow(self, feed: Feed) -> Flight | None:
        """Keep a subscription live until it is dropped. Returns its request, if it took one."""

    @abstractmethod
    def task_parameters(self, support: str | None, *, is_wanted: bool) -> Json:
        """What a call adds to its parameters to be run as a task."""


def _paths(declared: Json, prefix: str = "", depth: int = 4) -> Iterator[str]:
    for name, value in declared.items():
        if value is not None and value is not False:
            yield prefix + name
            if isinstance(value, dict) and depth > 1:
                yield from _paths(value, f"{prefix}{name}.", depth - 1)


class Stateless(Era):
    takes_requests = False
    polls_tasks = True

    def __init__(self, connection: Connection, version: str) -> None:
        super().__init__(connection, version)
        settings = connection.scope.settings
        self.cancels_by_notification = not connection.channel.has_request_streams
        self.mirrors_headers = connection.channel.has_headers
        self._meta = {
            names.PROTOCOL_VERSION: version,
            names.CLIENT_INFO: settings.client_info,
            names.CLIENT_CAPABILITIES: inputs.capabilities(settings),
        }
        if settings.log_level is not None:
            self._meta[names.LOG_LEVEL] = settings.log_level

    def learn(self, server: Json) -> DiscoverResult:
        result = super().learn(server)
        if f"extensions.{names.TASKS_EXTENSION}" in self.declared:
            self._meta[names.CLIENT_CAPABILITIES].setdefault("extensions", {})[names.TASKS_EXTENSION] = {}
        return result

    def check(self, method: Method) -> None:
        if method.instead is not None:
            raise ProtocolError(
                f"{self.connection.name}: {method.name} does not exist in protocol version {self.version}. "
                f"Use {method.instead} instead."
            )
        Era.check(self, method)

    def deferring_meta(self, call: Call) -> Json:
        # Without the tasks extension: a task's requests for input could not be handed back.
        declared = inputs.capabilities(self.connection.scope.settings, call.defer)
        return self._meta | {names.CLIENT_CAPABILITIES: declared}

    async def restore(self, log_level: str | None, subscribed: set[str]) -> None:
        pass  # the level goes with every request, and subscriptions restore themselves

    async def follow(self, feed: Feed) -> Flight:
        call = feed.call()

        def on_event(method: str, params: Json) -> None:
            if method != names.ACKNOWLEDGED:
                feed.offer(method, params)
                return
            try:
                feed.go_live(SubscriptionFilter.from_dict(params.get("notifications") or {}))
                call.timeout = math.inf
            except ValueError as error:
                text = f"{self.connection.name}: its acknowledgement of a subscription is malformed: {error}"
                self.connection.give_up(flight, ProtocolError(text))

        wanted = {key: value for key, value in feed.wanted.to_dict().items() if value}
        flight = self.connection.start(self, methods.LISTEN, {"notifications": wanted}, call)
        flight.on_event = on_event
        return await self.connection.finish(flight)

    def task_parameters(self, support: str | None, *, is_wanted: bool) -> Json:
        return {}  # the server decides


class Legacy(Era):
    takes_requests = True
    polls_tasks = False
    cancels_by_notification = True

    def handshake(self) -> Json:
        settings = self.connection.scope.settings
        declared = inputs.capabilities(settings)
        if "roots" in declared:
            declared["roots"] = {"listChanged": True}
        return {"protocolVersion": self.version, "capabilities": declared, "clientInfo": settings.client_info}

    async def restore(self, log_level: str | None, subscribed: set[str]) -> None:
        wishes = [(methods.SET_LEVEL, {"level": log_level})] if log_level else []
        for method, params in [*wishes, *((methods.SUBSCRIBE, {"uri": uri}) for uri in sorted(subscribed))]:
            if method.capability in self.declared:
                try:
                    await self.request(method, params, self.connection.scope.background_call())
                except ServerError as error:
                    logger.warning("%s", error)

    async def follow(self, feed: Feed) -> None:
        wanted, agreed = feed.wanted, SubscriptionFilter()
        feed.hears_all_changes = True
        try:
            if await self.connection.channel.carries_notifications():
                agreed.tools = wanted.tools and "tools.listChanged" in self.declared
                agreed.prompts = wanted.prompts and "prompts.listChanged" in self.declared
                agreed.resource_list = wanted.resource_list and "resources.listChanged" in self.declared
                if methods.SUBSCRIBE.capability in self.declared:
                    agreed.resources = [uri for uri in wanted.resources if await self._subscribe(feed, uri)]
            feed.go_live(agreed)
            await self.ended.wait()
        finally:
            feed.hears_all_changes = False

    async def _subscribe(self, feed: Feed, uri: str) -> bool:
        try:
            await feed.subscribe(uri)
        except ServerError:
            if feed.agreed is not None and uri in feed.agreed.resources:  # the consumer counts on it
                raise
            return False
        return True

    def task_parameters(self, support: str | None, *, is_wanted: bool) -> Json:
        is_possible = "tasks.requests.tools.call" in self.declared and support in ("required", "optional")
        return {"task": {}} if is_possible and (is_wanted or support == "required") else {}
