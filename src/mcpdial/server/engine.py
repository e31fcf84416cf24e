"""One server at work on one event loop: its requests in flight, its listeners, and its end."""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial

from .._runtime import telemetry
from .._runtime.cancellation import cancel_all
from .._wire import methods, versions
from .._wire.codec import Frame, Json
from .auth.verifier import Verifier
from .errors import BusyError, OnCrash, RpcError, ToolFailure
from .limits import Limits
from .quota import LARGE_REQUEST, Quota, quota_of_large_requests
from .replicas.relay import Relay
from .replicas.store import Store
from .request import Handler, Middleware, Request, wrap
from .rounds import Rounds
from .services import Lifespans, Offerings, Services
from .signing import Signer
from .tasks.jobs import Tasks
from .threads import ThreadPool
from .timeouts import Timeout

# In place of a notification's method, it tells a listener that any change may have happened.
MISSED = ""
# For plain functions that have been cancelled. It is short, since one that never returns holds up the exit so long.
CLEAN_UP_TIME = 1.0


@dataclass(kw_only=True, repr=False)
class ServerSettings:
    """What the engine and the transports need of a server's options."""

    info: Json
    instructions: str | None
    versions: list[str]
    url: str | None
    origins: Sequence[str]
    middleware: Sequence[Middleware]
    cache_hints: Json
    limits: Limits
    signer: Signer
    auth: Verifier | None
    rate_limit: str | None
    open_store: Callable[[], Store]
    is_shared: bool
    """The store reaches other processes."""
    log_arguments: bool
    on_crash: OnCrash | None
    on_message: Callable[[object], object] | None
    tap: Callable[[str | None], Callable[[str, Frame], None]] | None = None
    """For a user's id, gives the function that sees each frame as it is "received" or "sent"."""


class ServerEngine:
    """Every transport hands its requests to `serve`."""

    def __init__(self, settings: ServerSettings, offerings: Offerings) -> None:
        self.settings = settings
        self.limits = limits = settings.limits
        self.offerings = offerings
        self.has_stateless = any(map(versions.is_stateless, settings.versions))
        self.has_legacy = not all(map(versions.is_stateless, settings.versions))
        self.loop = asyncio.get_running_loop()
        self.relay = relay = Relay(settings.open_store(), settings.signer, limits)
        relay.listeners["change"] = self._on_change
        relay.on_missed.append(partial(self.announce, MISSED, {}))
        self.tasks = Tasks(relay, limits)
        self._rate_limiter = None
        if settings.rate_limit is not None:
            from .rates import RateLimiter

            self._rate_limiter = RateLimiter(settings.rate_limit, relay.store, limits.store_time)
        rounds = Rounds(settings.signer, limits, relay, self.tasks)
        self._lifespans = lifespans = Lifespans()
        self.services = Services(limits, settings.signer, settings.on_crash, rounds, ThreadPool(limits), lifespans)
        self.new_timeout = partial(Timeout, self.services.timeouts, limits.call_time)
        self.listeners: set[Callable[[str, Json], None]] = set()
        """Each is told of every change, and picks its own."""
        self.on_closing: set[Callable[[], None]] = set()
        """Each ends a stream."""
        self.streams = 0
        self.is_closing = False
        self._calls = Quota(limits.calls, limits.calls_per_caller)
        self._large = quota_of_large_requests(limits)
        self._running: dict[Request, tuple[Hashable, bool]] = {}
        """Each with its caller, and whether it counts as a call."""

    async def start(self) -> None:
        await self.relay.start()
        await self._lifespans.start(self.offerings.lifespans())

    async def _start_in_time(self) -> None:
        try:
            with (limit := self.new_timeout()):
                await self.start()
        except TimeoutError:
            if limit.has_expired:
                raise ToolFailure("The server is still starting. Nothing was run.") from None
            raise

    def announce(self, method: str, params: Json) -> None:
        for listener in list(self.listeners):
            listener(method, params)

    def _on_change(self, message: Json) -> None:
        if self.relay.id not in message["told"]:
            self.announce(message["method"], message["params"])

    def check_room_for_stream(self) -> None:
        if self.is_closing or self.streams >= self.limits.streams:
            raise BusyError("The server cannot take another stream now.")

    async def serve(self, request: Request, handler: Handler) -> Json:
        """Admit a request, and take it through the middleware to the handler."""
        caller, is_call = request.caller, request.method != methods.LISTEN.name
        if self.is_closing:
            raise BusyError("The server is shutting down. Nothing was run.")
        if is_call and not self._calls.has_room(caller):
            raise BusyError("Too many requests are under way. Nothing was run.")
        if (size := request.size) > LARGE_REQUEST:
            if not self._large.has_room(caller, size):
                raise BusyError("Too many large requests are under way. Nothing was run.")
            self._large.add(caller, size)
        self._running[request] = caller, is_call
        self._calls.add(caller, is_call)
        try:
            if not self._lifespans.are_running:
                await self._start_in_time()
            if self._rate_limiter is not None:  # inside the middleware, which may say who the user is
                handler = partial(self._rate_limiter.serve, handler)
            if self.settings.middleware:
                handler = wrap(handler, self.settings.middleware)
            return await (_in_span(handler, request) if telemetry.is_set_up() else handler(request))
        finally:
            self.release(request)
            if size > LARGE_REQUEST:  # only now, since a task keeps its arguments
                self._large.add(caller, -size)

    def release(self, request: Request) -> None:
        """It has ended, or goes on as a task, which has limits of its own."""
        if (counted := self._running.pop(request, None)) is not None:
            self._calls.add(counted[0], -counted[1])

    async def finish_calls(self, *, waits_for_tasks: bool = True) -> None:
        """Refuse new requests, end the streams, and give the calls and tasks under way `shutdown_time`."""
        self.is_closing = True
        for end_stream in list(self.on_closing):
            end_stream()
        calls = [request.task for request in self._running if request.task is not None] + self.relay.running
        rounds = self.services.rounds
        try:
            if running := calls + (self.tasks.running + rounds.relayed.running if waits_for_tasks else []):
                await asyncio.wait(running, timeout=min(self.limits.shutdown_time, 1e9))
        finally:
            await cancel_all([*calls, *rounds.give_up_all(), *rounds.relayed.running])
            await self.tasks.close()

    async def close(self, *, waits_for_tasks: bool = True) -> None:
        try:
            await self.finish_calls(waits_for_tasks=waits_for_tasks)
            # A cancelled plain function may still need its lifespan, and the exit would skip its `finally`.
            deadline = self.loop.time() + min(self.limits.shutdown_time, CLEAN_UP_TIME)
            while (self.services.threads.is_busy or self.tasks.threads.is_busy) and self.loop.time() < deadline:
                await asyncio.sleep(0.01)
        finally:
            self.services.threads.close()
            try:
                await self.services.lifespans.close(min(self.limits.shutdown_time, 1e9))
            finally:
                await self.relay.close()


async def _in_span(handler: Handler, request: Request) -> Json:
    method, version = methods.named(request.method), request.client.version
    with telemetry.span(method, request.params, version, parent=request.meta) as span:
        try:
            result = await handler(request)
        except Exception as error:
            span.fail(str(error.code) if isinstance(error, RpcError) else type(error).__name__)
            raise
        if result.get("isError"):
            span.fail("tool_error")
        return result
