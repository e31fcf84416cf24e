"""Finds the era and the version. This is the only place that decides them."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, NoReturn

from ..._runtime.cancellation import cancel_all
from ..._wire import methods, names, versions
from ..._wire.codec import dump
from ..._wire.methods import Method
from ...errors import (
    AuthError,
    McpError,
    Option,
    ProtocolError,
    ServerError,
    TransportError,
    UnsupportedVersionError,
    printable,
)
from ...transports.channel import FailureKind
from ..call import Call
from ..context import ClientContext
from .description import Description
from .eras import Era, Legacy, Stateless
from .incoming import Connection
from .request import ClientRequest, result_type

# How long a silent probe has before the handshake is tried beside it.
PROBE_WAIT = 3.0


def offered_versions(error: BaseException | None) -> list[str] | None:
    """The versions that an error names, if it is a well-formed -32022."""
    if isinstance(error, ServerError) and error.code == names.UNSUPPORTED_VERSION and isinstance(error.data, dict):
        offered = error.data.get("supported")
        if isinstance(offered, list):
            return [str(version) for version in offered]
    return None


def choose_version(name: str, offered: list[str]) -> str:
    return versions.newest_common(offered) or refuse_versions(name, offered, "have no version in common")


def refuse_versions(name: str, offered: list[str], problem: str = "could not agree on a version") -> NoReturn:
    text = (
        f"{name}: the client and the server {problem}. mcpdial supports {', '.join(versions.SUPPORTED)}; "
        f"the server supports {printable(', '.join(offered), 300) or 'none'}. Upgrade one of them."
    )
    raise UnsupportedVersionError(text, versions.SUPPORTED, offered) from None


class Opening(NamedTuple):
    """How a stateless server answered a probe."""

    version: str
    server: Description


class _OtherVersionError(Exception):
    """The server named the versions that it takes."""

    def __init__(self, offered: list[str]) -> None:
        self.offered = offered


def _check_version_refusal(error: ServerError, refused: str) -> None:
    """A legacy server may refuse a version with -32602, and name its own under any key of `data`."""
    if error.code == names.INVALID_PARAMS:
        named = [each.decode() for each in re.findall(rb'"(\d{4}-\d\d-\d\d)"', dump(error.data))]
        if offered := [each for each in dict.fromkeys(named) if each != refused]:
            raise _OtherVersionError(offered)
        error.with_hint(f"If it refuses version {refused}, choose an older one with ", Option("protocol_version"), ".")


class Route:
    """What earlier connections have shown about how to open the next one."""

    def __init__(self, wanted_version: str) -> None:
        self._pinned = self.version = None if wanted_version == "auto" else wanted_version
        self.is_old_sse = False

    def learn(self, era: Era) -> None:
        channel = era.connection.channel
        self.version = era.version if self._pinned or era.is_remembered else None
        self.is_old_sse = channel.has_headers and not channel.has_request_streams

    def forget_version(self) -> None:
        self.version = self._pinned

    def on_failure(self, error: McpError) -> None:
        if isinstance(error, ServerError) or getattr(error, "status", None) in (400, 404, 405):
            self.version, self.is_old_sse = self._pinned, False  # it may have been replaced by another kind


class Negotiation:
    """One attempt to open a connection. `reconnect` replaces it with a new one, of the old SSE kind if told."""

    def __init__(
        self,
        context: ClientContext,
        connection: Connection,
        reconnect: Callable[[bool], Awaitable[Connection]],
        call: Call,
        offers: frozenset[str],
    ) -> None:
        self._context, self._connection, self._reconnect = context, connection, reconnect
        self._call, self._offers = call, offers
        self._last_failure_kind: FailureKind | None = None
        self._chosen: Era | None = None

    async def run(self, version: str | None, known: Opening | None = None, *, may_retry: bool = True) -> Era:
        """Open with the given version, or find the era if there is none. `known` is a public answer to another user."""
        if known is not None:
            era = Stateless(self._connection, known.version, self._call.caller.variant)
            era.server = known.server
            return era
        try:
            if version is None:
                return await self._find_era()
            return await (self._discover if versions.is_stateless(version) else self._handshake)(version)
        except _OtherVersionError as refusal:
            self._chosen = None
            offered = refusal.offered
        chosen = choose_version(self._context.name, offered)
        if not may_retry:
            refuse_versions(self._context.name, offered)
        return await self.run(chosen, may_retry=False)

    async def _ask(self, era: Era, method: Method, params: Any = None) -> ClientRequest:
        connection = era.connection
        connection.use_era(era)
        request = await connection.finish(connection.start(era, method, params, self._call.background_copy()))
        self._last_failure_kind = request.failure_kind
        if (offered := offered_versions(request.error)) is not None:
            raise _OtherVersionError(offered)
        if method is methods.INITIALIZE and isinstance(error := request.error, ServerError):
            _check_version_refusal(error, era.version)
        if request.error is not None:
            raise request.error
        result_type(request, self._context)
        return request

    def _choose(self, era: Era) -> None:
        """A slow server may accept both the probe and the handshake. The first answer stands."""
        if self._chosen is not None and self._chosen.connection is era.connection:
            raise ProtocolError(f"{self._context.name}: it has answered in version {self._chosen.version} already.")
        self._chosen = era
        era.connection.use_era(era)

    async def _discover(self, version: str) -> Era:
        era = Stateless(self._connection, version, self._call.caller.variant)
        era.opening = request = await self._ask(era, methods.DISCOVER)
        era.server = Description.read(self._context.name, version, request.result)
        offered = era.server.wire["supportedVersions"]
        if version not in offered:
            raise _OtherVersionError(offered)
        self._choose(era)
        return era

    async def _handshake(self, version: str) -> Era:
        era = Legacy(self._connection, version, self._offers)
        try:
            request = await self._ask(era, methods.INITIALIZE, era.handshake())
        except McpError as refusal:
            if (
                self._last_failure_kind is not FailureKind.NOT_STREAMABLE
                or not era.connection.channel.has_request_streams
                or era.connection.has_stateless_calls  # which the switch would cut off
            ):
                raise
            era = Legacy(await self._switch_to_old_sse(refusal), version, self._offers)
            request = await self._ask(era, methods.INITIALIZE, era.handshake())
        agreed = request.result.get("protocolVersion")
        if not isinstance(agreed, str):
            raise ProtocolError(f"{self._context.name}: the answer to initialize names no protocolVersion.")
        if agreed != version and agreed not in versions.SUPPORTED:
            refuse_versions(self._context.name, [agreed], "have no version in common")
        if versions.is_stateless(agreed):
            raise _OtherVersionError([agreed])
        era.version = agreed
        era.server = Description.read(self._context.name, agreed, request.result | {"supportedVersions": [agreed]})
        self._choose(era)
        era.connection.is_probing = False
        await self._ask(era, methods.INITIALIZED)
        await era.connection.channel.start_session()
        return era

    async def _switch_to_old_sse(self, refusal: McpError) -> Connection:
        try:
            self._connection = await self._reconnect(True)
        except TransportError as error:
            if error.status is None:
                refusal.with_details(f"As an old HTTP+SSE server it failed too: {self._without_name(error)}")
            raise refusal from None
        return self._connection

    async def _find_era(self) -> Era:
        first = self._connection
        first.is_probing = True
        probe = self._context.spawn(self._discover(versions.STATELESS))
        attempts = [probe]
        try:
            if await self._context.wait(attempts, PROBE_WAIT) and _reveals_era(probe):
                return probe.result()
            if first.failure is None:
                attempts.append(self._context.spawn(self._handshake(versions.NEWEST_LEGACY)))
                await self._race(*attempts)
                if probe.done() and _reveals_era(probe):
                    return probe.result()
                if first.failure is None or not first.channel.is_process:
                    era = attempts[1].result()
                    era.is_remembered = not (probe.done() and _may_be_passing(probe.exception()))
                    return era
            # Some servers die of a method that they don't know.
            self._connection = await self._reconnect(False)
            return await self._handshake(versions.NEWEST_LEGACY)
        except McpError as error:
            cause = probe.exception() if probe.done() and not probe.cancelled() else None
            if cause is not None and _may_be_passing(cause) and _says_only_wrong_era(error):
                raise cause from None
            if isinstance(cause, McpError) and str(cause) != str(error):
                error.with_details(f"Before that, the server/discover probe failed: {self._without_name(cause)}")
            raise
        finally:
            first.is_probing = False
            await cancel_all([attempt for attempt in attempts if not attempt.done()])
            for attempt in attempts:
                if attempt.done() and not attempt.cancelled():
                    attempt.exception()  # seen, so that asyncio does not log it

    async def _race(self, probe: asyncio.Task[Era], handshake: asyncio.Task[Era]) -> None:
        """Wait until the handshake, or a late answer to the probe, settles the matter."""
        await asyncio.wait([probe, handshake], return_when=asyncio.FIRST_COMPLETED)
        if probe.done() and _reveals_era(probe):
            return
        await asyncio.wait([handshake])
        if handshake.exception() is not None:
            await self._context.wait([probe], PROBE_WAIT)

    def _without_name(self, error: McpError) -> str:
        return str(error).removeprefix(f"{self._context.name}: ").partition("\n")[0]


def _reveals_era(probe: asyncio.Task[Era]) -> bool:
    """Whether the probe's outcome stands. Any other is a refusal, which is how legacy servers answer."""
    error = probe.exception()
    if _may_be_passing(error):
        return False
    if not isinstance(error, McpError) or isinstance(error, AuthError):
        return True
    status = getattr(error, "status", None)
    if status is not None and (status in (407, 408, 429) or status >= 500 or 300 <= status < 400):
        return True
    if isinstance(error, ServerError):
        return error.code in (names.HEADER_MISMATCH, names.MISSING_CLIENT_CAPABILITY)
    # A server that was never reached has refused nothing. A process that has died may have died of the probe.
    return isinstance(error, TransportError) and status is None and not error.may_have_run and error.stderr is None


def _may_be_passing(error: BaseException | None) -> bool:
    """Java servers answer an unknown method with 500, and some gateways with 401 or 403. So may any server, today."""
    status = getattr(error, "status", None) or 0
    if isinstance(error, AuthError):
        return status in (401, 403)
    return status >= 500 and not (isinstance(error, TransportError) and not error.may_have_run)  # as a proxy's is


def _says_only_wrong_era(error: McpError) -> bool:
    """Whether the handshake failed as it would on a stateless server, so that the probe's failure tells more."""
    is_unknown = getattr(error, "code", None) in (names.METHOD_NOT_FOUND, *names.STATELESS_ERRORS)
    return is_unknown or getattr(error, "status", None) in (400, 404, 405)
