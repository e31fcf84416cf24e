"""One connection to the server under check. It sends what it is told to, and records whatever comes back.

Where a client would refuse an answer, this notes the fault and takes the answer, so that one mistake does not hide
the rest.
"""

import math
import re
from collections.abc import Coroutine, Mapping
from copy import copy
from time import monotonic
from typing import Any, Literal, TypeVar

from .._rpc import Received
from .._runtime.cancellation import cancel_all
from .._wire import envelope, methods, names, versions
from .._wire.codec import Frame, Json, dump
from .._wire.methods import Method
from ..client.context import ClientContext
from ..errors import Option, RequestTimeoutError, TransportError
from ..transports import new_channel
from ..transports.auth import Identity
from ..transports.channel import ChannelPeer, FailureKind, HttpHead
from ..transports.stdio.reaper import EXIT_GRACE
from ..types import WireMessage
from .transcript import MAX_KEPT, Probe, Transcript

T = TypeVar("T")

# An answer may come this long after the answer to a later request. Past that, it is taken never to come.
GRACE = 1.0
_MEANT_AS_MESSAGE = re.compile(rb"""\W*(jsonrpc|id|result|error|method)["']\s*:""")


class RawConnection(ChannelPeer[Probe]):
    """A peer that writes a transcript."""

    is_traced = accepts_batches = True

    def __init__(self, context: ClientContext, version: str, transcript: Transcript, *, old_sse: bool = False) -> None:
        super().__init__()
        self.context, self.version, self.transcript = context, version, transcript
        self.name, self.secrets = context.name, context.secrets
        self.max_message_size = context.settings.max_message_size
        self.spawn, self.shared_pool = context.spawn, context.shared_pool
        auth = getattr(context.target, "auth", None)
        self.identity = Identity(None, auth and context.authorizer(auth))
        self.failure: TransportError | None = None
        self._given_up: set[int | None] = set()
        self._responses_left = MAX_KEPT
        self.channel = new_channel(context.target, self, old_sse=old_sse)

    def draft(self, method: Method, params: Json | None = None, *, version: str | None = None) -> Probe:
        """A correct message, which a rule may spoil before it is sent."""
        key, version = next(self.ids), version or self.version
        if versions.is_stateless(version):
            meta = {
                names.PROTOCOL_VERSION: version,
                names.CLIENT_CAPABILITIES: {},
                names.CLIENT_INFO: self.context.settings.client_info,
            }
            params = (params or {}) | {"_meta": meta}
        message = envelope.request(None if method.is_notification else key, method.name, params)
        return Probe(key, method, message, frame=b"", version=version)

    def handshake(self, version: str) -> Probe:
        params = {"protocolVersion": version, "capabilities": {}, "clientInfo": self.context.settings.client_info}
        return self.draft(methods.INITIALIZE, params, version=versions.NEWEST_LEGACY)

    def send(self, probe: Probe) -> Probe:
        probe.frame, probe.waiter = dump(probe.message), self.context.loop.create_future()
        self.pending[probe.key] = probe
        if probe.method is not methods.RESPONSE:
            self.transcript.probes.append(probe)
        if self.failure is not None:
            probe.fail(copy(self.failure))
        elif not self.channel.is_lost:
            self._tell("sent", probe.message, len(probe.frame))
            self.channel.send(probe)
        return probe

    async def wait(self, seconds: float, *probes: Probe) -> bool:
        """Whether one of the probes ended in time."""
        waiters: list[Any] = [probe.waiter for probe in probes]
        return await self.context.wait(waiters, seconds)

    async def finish(self, probe: Probe, seconds: float) -> Probe:
        """Wait for a probe to end, and give up on it if it does not."""
        if not await self.wait(seconds, probe):
            error = RequestTimeoutError(f"{self.name}: {probe.method.name} timed out.")
            error.with_hint("If the server is slow to start, raise ", Option("connect_timeout"), ".")
            probe.fail(error.with_details(self.channel.diagnostics()))
        if probe.response is None:
            self._given_up.add(probe.key)
            self.channel.abandon(probe)
        del self.pending[probe.key]
        return probe

    async def ask(self, probe: Probe) -> Probe:
        return await self.finish(self.send(probe), self.context.settings.timeout)

    async def wait_to_open(self, seconds: float, *probes: Probe) -> None:
        """Wait for a server that may be slow to start. One that has answered unreadably has started."""
        since = monotonic()
        while (left := self.context.due(since, seconds) - monotonic()) > 0:
            if self.transcript.is_garbled:
                await self.wait(min(left, self.context.settings.timeout), *probes)
                return
            if await self.wait(min(left, 0.1), *probes):
                return

    async def within(self, seconds: float, what: str, work: Coroutine[Any, Any, T]) -> T:
        task = self.context.spawn(work)
        try:
            if await self.context.wait([task], seconds):
                return task.result()
            raise RequestTimeoutError(f"{self.name}: {what} timed out after {seconds:g} s.")
        finally:
            await cancel_all([task])

    async def head_of(self, verb: str, headers: Mapping[str, str]) -> HttpHead:
        """Make an HTTP request with no body, and leave its answer unread."""
        from ..transports.http.client import NETWORK_ERRORS, head_of  # here, since it loads aiohttp

        client = getattr(self.channel, "client")  # noqa: B009
        try:
            async with await client.request(verb, {"Accept": "text/event-stream", **headers}) as response:
                return head_of(response)
        except NETWORK_ERRORS as error:
            raise client.network_error(error) from None

    async def close(self) -> None:
        started, channel = monotonic(), self.channel
        is_running = not channel.is_lost and self.failure is None and getattr(channel, "exited_at", 0) == math.inf
        await channel.close()
        if is_running:  # no signal is sent during the grace, so an exit within it was the server's own
            ended = min(getattr(channel, "exited_at", 0), monotonic())
            self.transcript.exits_when_stdin_closes = ended - started < EXIT_GRACE

    def give_up(self) -> None:
        self.failure = self.failure or TransportError(f"{self.name}: the connection is of no more use.")

    on_session_expired = give_up

    def on_lost(self, error: TransportError, failure_kind: FailureKind) -> None:
        self.failure = error

    def on_http_head(self, head: HttpHead, verb: str, exchange: Probe | None) -> None:
        if verb == "POST" and exchange is not None:
            exchange.head = head
        elif verb == "GET" and exchange is None and len(self.transcript.streams) < MAX_KEPT:
            self.transcript.streams.append(head)

    def on_body_end(self, exchange: Probe, value: Any, frame: Frame) -> None:
        exchange.succeed()

    def trace(self, received: Received, request: Probe | None) -> None:
        if not _is_message(received.message):
            self._on_garbage(received)
            return
        self._tell("received", received.message, received.size)
        if received.is_batched and self.version != versions.WITH_BATCHES:
            self.transcript.add_invalid(f"it is an array, and only {versions.WITH_BATCHES} has batches", received.frame)
        if received.fault:
            self.transcript.add_invalid(received.fault, received.frame)

    def _tell(self, direction: Literal["sent", "received"], message: Json, size: int) -> None:
        self.log_message(direction, message)
        if hook := self.context.settings.on_message:
            seen = WireMessage(direction, self.secrets.mask_json(message), monotonic())
            self.context.queue_handler((hook, (seen,)), size)

    def on_invalid(self, received: Received) -> None:
        pass  # `trace` has noted it

    def on_unreadable(self, received: Received, request: Probe | None) -> None:
        self._on_garbage(received)
        if request is not None:
            request.succeed()

    def _on_garbage(self, received: Received) -> None:
        frame = received.frame
        if self.channel.is_process and not _MEANT_AS_MESSAGE.match(frame[: envelope.EDGE]):
            self.transcript.keep(self.transcript.noise, frame)
            self.channel.keep_noise(frame)
        elif frame.strip():  # an empty event primes a stream
            self.transcript.add_invalid(str(received.fault), frame)

    def on_response(self, received: Received, request: Probe) -> None:
        if not request.done and _is_message(received.message):
            request.response, request.size = received.message, len(received.frame)
            request.succeed()
        elif request.response is not None:
            self.on_stray(received)

    def on_stray(self, received: Received) -> None:
        if _is_message(received.message) and envelope.own_id(received.message.get("id")) not in self._given_up:
            self.transcript.keep(self.transcript.strays, received.frame)

    def on_notification(self, received: Received) -> None:
        self.transcript.add_started(received.message, len(received.frame), self.pending.values())
        if received.message["method"] == methods.ACKNOWLEDGED.name:
            for probe in self.pending.values():
                if probe.method is methods.LISTEN:
                    probe.succeed(received.message)

    def on_request(self, received: Received) -> None:
        self.transcript.add_started(message := received.message, len(received.frame))
        if not versions.is_stateless(self.version) and self._responses_left:
            self._responses_left -= 1
            response = envelope.error_response(message["id"], names.METHOD_NOT_FOUND, "Method not found")
            if message["method"] == methods.PING.name:
                response = envelope.response(message["id"], {})
            self.send(Probe(next(self.ids), methods.RESPONSE, response, frame=b"", version=self.version))


def _is_message(value: Any) -> bool:
    """Whether a JSON value is meant as a message, unlike a line of a JSON log."""
    return type(value) is dict and (
        "jsonrpc" in value or ("id" in value and any(name in value for name in ("result", "error", "method")))
    )
