"""One connection to the server under check. It sends what it is told to, and records whatever comes back.

Where a client would refuse an answer, a dialog notes the fault and takes the answer, so that one mistake
does not hide the rest.
"""

import itertools
import re
from collections.abc import Coroutine
from copy import copy
from time import monotonic
from typing import Any, Literal, TypeVar

from .._runtime.cancellation import cancel_all
from .._wire import envelope, methods, names, versions
from .._wire.codec import Frame, Json, NotJsonError, decode, dump
from .._wire.methods import Method
from ..client.context import ClientContext
from ..errors import RequestTimeoutError, TransportError
from ..transports.auth import Identity
from ..transports.channel import Exchange, FailureKind
from ..types import WireMessage
from .taps import new_tap
from .transcript import MAX_KEPT, Probe, Transcript

T = TypeVar("T")

# An answer may come this long after the answer to a later request. Past that, it is taken never to come.
GRACE = 1.0
_RESPONSE = methods.notification("a response")
_MEANT_AS_MESSAGE = re.compile(rb"""\W*(jsonrpc|id|result|error|method)["']\s*:""")


class RawConnection:
    """The peer of a tapped channel."""

    is_traced = True  # which is how the JSON-RPC error in an HTTP error gets here
    is_probing = False

    def __init__(self, context: ClientContext, version: str, transcript: Transcript, *, old_sse: bool = False) -> None:
        self.context, self.version, self.transcript = context, version, transcript
        self.name, self.secrets = context.name, context.secrets
        self.max_message_size = context.settings.max_message_size
        self.spawn, self.shared_pool = context.spawn, context.shared_pool
        auth = getattr(context.target, "auth", None)
        self.identity = Identity(None, auth and context.authorizer(auth))
        self.pending: dict[int, Probe] = {}
        self.failure: TransportError | None = None
        self._keys = itertools.count(1)
        self._given_up: set[int | None] = set()
        self._responses_left = MAX_KEPT
        self.channel = new_tap(context.target, self, old_sse=old_sse)

    def draft(self, method: Method, params: Json | None = None, *, version: str | None = None) -> Probe:
        """A correct message, which a rule may spoil before it is sent."""
        key, version = next(self._keys), version or self.version
        message: Json = {"jsonrpc": "2.0", "id": key, "method": method.name}
        if method.is_notification:
            del message["id"]
        if versions.is_stateless(version):
            meta = {
                names.PROTOCOL_VERSION: version,
                names.CLIENT_CAPABILITIES: {},
                names.CLIENT_INFO: self.context.settings.client_info,
            }
            params = (params or {}) | {"_meta": meta}
        if params is not None:
            message["params"] = params
        return Probe(key, method, message, b"", version, None)

    def handshake(self, version: str) -> Probe:
        params = {"protocolVersion": version, "capabilities": {}, "clientInfo": self.context.settings.client_info}
        return self.draft(methods.INITIALIZE, params, version=versions.NEWEST_LEGACY)

    def send(self, probe: Probe) -> Probe:
        probe.frame, probe.waiter = dump(probe.message), self.context.loop.create_future()
        self.pending[probe.key] = probe
        if probe.method is not _RESPONSE:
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
            text = f"{self.name}: {probe.method.name} timed out. If the server is slow to start, raise connect_timeout."
            probe.fail(RequestTimeoutError(text + self.channel.diagnostics()))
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
        task = self.spawn(work)
        try:
            if await self.context.wait([task], seconds):
                return task.result()
            raise RequestTimeoutError(f"{self.name}: {what} timed out after {seconds:g} s.")
        finally:
            await cancel_all([task])

    async def close(self) -> None:
        await self.channel.close()

    def give_up(self) -> None:
        self.failure = self.failure or TransportError(f"{self.name}: the connection is of no more use.")

    def hear(self, frame: Frame, origin: Probe | None) -> None:
        """Take a frame from the stream that belongs to `origin`, or from a shared one."""
        transcript = self.transcript
        try:
            value = decode(frame)
        except NotJsonError as error:
            self._hear_garbage(str(error), frame)
            if probe := self.pending.get(envelope.salvage_id(frame) or 0):
                probe.succeed()
            return
        is_array = type(value) is list and bool(value)
        if is_array and self.version != versions.WITH_BATCHES and any(map(_is_message, value)):
            transcript.add_invalid(f"it is an array, and only {versions.WITH_BATCHES} has batches", frame)
        for message in value[:MAX_KEPT] if is_array else (value,):
            reason = envelope.fault(message)
            if not _is_message(message):
                self._hear_garbage(str(reason), frame)
                continue
            self._tell("received", message, len(frame) // (len(value) if is_array else 1))
            if reason:
                transcript.add_invalid(reason, frame)
            if envelope.is_response(message):
                self._hear_response(message, frame, origin)
            elif not reason:
                self.receive(message, len(frame), origin)

    def _tell(self, direction: Literal["sent", "received"], message: Json, size: int) -> None:
        if hook := self.context.settings.on_message:
            self.context.queue_handler(
                (hook, (WireMessage(direction, self.secrets.mask_json(message), monotonic()),)), size
            )

    def _hear_garbage(self, reason: str, frame: Frame) -> None:
        if self.channel.is_process and not _MEANT_AS_MESSAGE.match(frame[: envelope.EDGE]):
            self.transcript.keep(self.transcript.noise, frame)
            self.channel.note_noise(frame)
        elif frame.strip():  # an empty event primes a stream
            self.transcript.add_invalid(reason, frame)

    def _hear_response(self, message: Json, frame: Frame, origin: Probe | None) -> None:
        key = envelope.own_id(message.get("id"))
        probe = origin or self.channel.awaiting(key)
        if probe is None and key is None and "error" in message:
            probe = next((each for each in self.pending.values() if each.is_provocation and not each.done), None)
        if isinstance(probe, Probe) and not probe.done:
            probe.response, probe.size = message, len(frame)
            probe.succeed()
        elif key not in self._given_up and not (isinstance(probe, Probe) and probe.response is None):
            self.transcript.keep(self.transcript.strays, frame)

    def receive(self, message: Json, size: int, origin: Exchange | None) -> None:
        self.transcript.add_started(message, size)
        if message["method"] == names.ACKNOWLEDGED:
            for probe in self.pending.values():
                if probe.method is methods.LISTEN:
                    probe.succeed(message)
        elif "id" in message and not versions.is_stateless(self.version) and self._responses_left:
            self._responses_left -= 1
            response = envelope.error_response(message["id"], names.METHOD_NOT_FOUND, "Method not found")
            if message["method"] == methods.PING.name:
                response = {"jsonrpc": "2.0", "id": message["id"], "result": {}}
            self.send(Probe(next(self._keys), _RESPONSE, response, b"", self.version, None))

    def trace(self, message: Any, size: int, origin: Exchange | None) -> None:
        self._tell("received", message, size)
        if isinstance(origin, Probe):
            origin.response = message

    def lost(self, error: TransportError, failure_kind: FailureKind) -> None:
        self.failure = error

    def session_expired(self) -> None:
        self.give_up()

    def notifications_resumed(self) -> None:
        pass

    def notifications_ended(self) -> None:
        pass

    def answered_late(self, key: int | None) -> None:
        pass


def _is_message(value: Any) -> bool:
    """Whether a JSON value is meant as a message, unlike a line of a JSON log."""
    return type(value) is dict and (
        "jsonrpc" in value or ("id" in value and any(name in value for name in ("result", "error", "method")))
    )
