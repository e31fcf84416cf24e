"""The two eras. Negotiation picks one, and the rest of the engine asks it whatever differs between them."""

import asyncio
import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import Any, Protocol

from ..._logs import logger
from ..._wire import methods, names
from ..._wire.codec import Json
from ..._wire.envelope import meta_of
from ..._wire.methods import Method
from ...errors import AuthError, CapabilityError, ConfigError, McpError, Option, ProtocolError, ServerError
from ...types import SubscriptionFilter
from .. import inputs
from ..call import Call, Caller, Headers, remember
from .description import Description
from .incoming import Connection
from .request import ClientRequest


class Subscriber(Protocol):
    """What an era needs of a feed in order to keep it live."""

    wanted: SubscriptionFilter
    agreed: SubscriptionFilter | None
    hears_all_changes: bool
    is_passive: bool
    interrupted: asyncio.Event

    def call(self) -> Call: ...
    def go_live(self, agreed: SubscriptionFilter) -> None: ...
    def offer(self, method: str, params: Json) -> None: ...
    async def subscribe(self, uri: str) -> None: ...


class Era(ABC):
    """A protocol version in use on one connection, and what the server declared there."""

    has_session: bool
    """The server keeps state for the client, and may send it requests."""
    cancels_by_notification: bool
    polls_tasks: bool
    is_remembered: bool
    """The next connection opens with this version, and needs no probe."""
    mirrors_headers = False

    def __init__(self, connection: Connection, version: str) -> None:
        self.connection = connection
        self.version = version
        self.opening: ClientRequest | None = None
        """The request that brought `server`, if it may be asked again."""
        self.server = Description()
        self.ended = asyncio.Event()

    def description(self, caller: Caller) -> Description | None:
        """What the server says of itself to this caller. None if it has yet to be asked."""
        return self.server

    def allows(self, method: Method, caller: Caller) -> bool:
        declared = (self.description(caller) or self.server).declared
        return method.capability is None or method.capability in declared or not caller.settings.check_capabilities

    def check(self, method: Method, call: Call) -> None:
        """Raises unless the method may be sent."""
        if not self.allows(method, call.caller):
            raise CapabilityError(
                f"{self.connection.name}: the server did not declare the {method.capability} capability, so "
                f"{method.name} was not sent."
            ).with_hint("To send it all the same, pass ", Option("check_capabilities", False), ".")

    def stamp(self, method: Method, params: Json | None, call: Call) -> Json | None:
        """The parameters with their `_meta`. The protocol's own keys win over the user's."""
        meta = {} if params is None or "_meta" not in params else dict(meta_of(params))
        if call.meta:
            meta.update(call.meta)
        if call.trace_context:
            meta = call.trace_context | meta
        if call.progress_token is not None and (method.interactive or call.on_progress):
            call.progress_token = meta.setdefault("progressToken", call.progress_token)
        meta.update(self._own_meta(call))
        return {**(params or {}), "_meta": meta} if meta else params

    @property
    def holds_tasks(self) -> bool:
        """Whether a task would end with this connection."""
        return self.has_session or self.connection.channel.is_process

    def check_deferring(self) -> None:
        if self.has_session:
            raise ProtocolError(
                f"{self.connection.name}: input cannot be deferred in protocol version {self.version}, where the "
                "server waits for it. Use a handler such as on_elicitation instead."
            )

    def is_header_mismatch(self, error: ServerError) -> bool:
        """To a legacy server the code is one of its own, and says nothing about whether the tool ran."""
        return not self.has_session and error.code == names.HEADER_MISMATCH

    def is_refused_as_other_era(self, error: McpError) -> bool:
        """A server that has been upgraded or rolled back refuses every request of the old era with a 400."""
        if getattr(error, "status", None) != 400:
            return False
        code = getattr(error, "code", None)
        return (
            code == names.HEADER_MISMATCH
            if self.has_session
            else code not in (names.INVALID_PARAMS, *names.STATELESS_ERRORS)
        )

    def unsubscribe(self, uri: str, call: Call) -> asyncio.Task[None] | None:
        """A stateless subscription ends with its own request, and needs none."""
        return (
            self.connection.send_unawaited(self, methods.UNSUBSCRIBE, {"uri": uri}, call) if self.has_session else None
        )

    def _own_meta(self, call: Call) -> Json:
        return {}

    def declares(self, offers: frozenset[str]) -> bool:
        """Whether the server will know of these handlers. It will if each request declares them."""
        return True

    async def discover(self, call: Call, ask: Callable[[], Awaitable[Json]]) -> Description:
        """What the server says of itself now. `ask` sends the request for that."""
        return self.server  # a legacy one says so once, in the handshake

    async def request(self, method: Method, params: Json | None, call: Call) -> Any:
        """One request on this very connection, with no retry."""
        request = await self.connection.finish(self.connection.start(self, method, params, call))
        if request.error is not None:
            raise request.error
        return request.result

    async def restore(self, log_level: str | None, subscribed: Collection[str]) -> None:  # noqa: B027
        """Tell a new session what the user asked of earlier ones. Stateless requests and feeds do so themselves."""

    @abstractmethod
    async def follow(self, feed: Subscriber) -> ClientRequest | None:
        """Keep a subscription live until it is dropped. Returns its request, if it took one."""

    def task_parameters(self, support: str | None, *, is_wanted: bool) -> Json:
        """What a call adds to its parameters to be run as a task."""
        return {}  # a stateless server decides by itself


class Stateless(Era):
    """2026-07-28 and later: each request says who the client is."""

    has_session = is_remembered = False
    polls_tasks = True

    def __init__(self, connection: Connection, version: str, variant: Headers) -> None:
        super().__init__(connection, version)
        self.cancels_by_notification = not connection.channel.has_request_streams
        self.mirrors_headers = connection.channel.has_headers
        self._variant = variant
        self._others: dict[Headers, Description] = {}
        """For calls with other headers than the opening had."""
        self._metas: dict[tuple[frozenset[str], tuple[str, ...], bool], Json] = {}

    def description(self, caller: Caller) -> Description | None:
        if caller.variant == self._variant:
            return self.server
        return self._others.get(caller.variant) or (self.server if self.server.is_public else None)

    async def discover(self, call: Call, ask: Callable[[], Awaitable[Json]]) -> Description:
        server = Description.read(self.connection.name, self.version, await ask())
        if call.caller.variant == self._variant:
            self.server = server
        else:
            remember(self._others, call.caller.variant, server)
        return server

    def check(self, method: Method, call: Call) -> None:
        if method.instead is not None:
            raise ProtocolError(
                f"{self.connection.name}: {method.name} does not exist in protocol version {self.version}. "
                f"Use {method.instead} instead."
            )
        Era.check(self, method, call)

    def _own_meta(self, call: Call) -> Json:
        caller = call.caller
        key = caller.offers, call.defer, (self.description(caller) or self.server).has_tasks and call.takes_task
        if (meta := self._metas.get(key)) is None:
            declared = inputs.capabilities(caller.settings, {*caller.offers, *call.defer})
            if key[2] and not call.defer:  # a task's requests for input could not be handed back
                declared.setdefault("extensions", {})[names.TASKS_EXTENSION] = {}
            meta = self._metas[key] = {
                names.PROTOCOL_VERSION: self.version,
                names.CLIENT_INFO: caller.settings.client_info,
                names.CLIENT_CAPABILITIES: declared,
            }
            if caller.settings.log_level is not None:
                meta[names.LOG_LEVEL] = caller.settings.log_level
        return meta

    async def follow(self, feed: Subscriber) -> ClientRequest:
        call, feed.hears_all_changes = feed.call(), False

        def on_event(method: str, params: Json) -> None:
            if method != methods.ACKNOWLEDGED.name:
                feed.offer(method, params)
                return
            try:
                feed.go_live(SubscriptionFilter.from_dict(params.get("notifications") or {}))
                call.timeout = math.inf
            except ValueError as error:
                text = f"{self.connection.name}: its acknowledgement of a subscription is malformed: {error}"
                self.connection.give_up(request, ProtocolError(text))

        wanted = {key: value for key, value in feed.wanted.to_dict().items() if value}
        request = self.connection.start(self, methods.LISTEN, {"notifications": wanted}, call)
        request.on_event, request.may_prompt = on_event, not feed.is_passive
        return await self.connection.finish(request)


class Legacy(Era):
    """A session that a handshake opens."""

    has_session = cancels_by_notification = is_remembered = True
    polls_tasks = False

    def __init__(self, connection: Connection, version: str, offers: frozenset[str]) -> None:
        super().__init__(connection, version)
        self._offers = offers

    def handshake(self) -> Json:
        settings = self.connection.context.settings
        declared = inputs.capabilities(settings, self._offers)
        if "roots" in declared:
            declared["roots"] = {"listChanged": True}
        return {"protocolVersion": self.version, "capabilities": declared, "clientInfo": settings.client_info}

    def check(self, method: Method, call: Call) -> None:
        if (
            call.user_key
            and method.interactive
            and call.caller.settings.roots != self.connection.context.settings.roots
        ):
            raise ConfigError(
                f"{self.connection.name}: it keeps one list of roots for all who share its process, so this user's "
                "would not hold."
            ).with_hint("Give each user a process, with ", Option("per_user", True), ".")
        Era.check(self, method, call)

    def declares(self, offers: frozenset[str]) -> bool:
        return offers <= self._offers

    async def restore(self, log_level: str | None, subscribed: Collection[str]) -> None:
        wishes = [(methods.SET_LEVEL, {"level": log_level})] if log_level else []
        for method, params in [*wishes, *((methods.SUBSCRIBE, {"uri": uri}) for uri in sorted(subscribed))]:
            if method.capability in self.server.declared:
                try:
                    await self.request(method, params, self.connection.context.background_call())
                except ServerError as error:
                    logger.warning("%s", error)

    async def follow(self, feed: Subscriber) -> None:
        wanted, agreed, declared = feed.wanted, SubscriptionFilter(), self.server.declared
        feed.hears_all_changes = True
        has_stream = await self._has_stream(feed)
        feed.interrupted.clear()
        if has_stream:
            agreed.tools = wanted.tools and "tools.listChanged" in declared
            agreed.prompts = wanted.prompts and "prompts.listChanged" in declared
            agreed.resource_list = wanted.resource_list and "resources.listChanged" in declared
            if methods.SUBSCRIBE.capability in declared:
                agreed.resources = [uri for uri in wanted.resources if await self._subscribe(feed, uri)]
        feed.go_live(agreed)
        if not self.ended.is_set():
            await feed.interrupted.wait()

    async def _has_stream(self, feed: Subscriber) -> bool:
        """Raises if it has none, and the consumer has been promised events."""
        channel = self.connection.channel
        refusal = await channel.stream_refusal()
        if isinstance(refusal, AuthError):
            with suppress(ServerError):  # a request can renew the credential, which the stream itself may not
                await self.request(methods.PING, None, feed.call())
            refusal = await channel.stream_refusal()
        if refusal is not None and feed.agreed is not None and any(feed.agreed.to_dict().values()):
            error = refusal if isinstance(refusal, AuthError) else ProtocolError(str(refusal))
            raise error.with_hint("So the subscription has ended.")
        return refusal is None

    async def _subscribe(self, feed: Subscriber, uri: str) -> bool:
        try:
            await feed.subscribe(uri)
        except ServerError:
            if feed.agreed is not None and uri in feed.agreed.resources:  # the consumer counts on it
                raise
            return False
        return True

    def task_parameters(self, support: str | None, *, is_wanted: bool) -> Json:
        is_possible = "tasks.requests.tools.call" in self.server.declared and support in ("required", "optional")
        return {"task": {}} if is_possible and (is_wanted or support == "required") else {}
