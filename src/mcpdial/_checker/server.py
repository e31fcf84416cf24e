"""A server in one version, as the rules see it."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from time import monotonic
from typing import Any, NamedTuple

from .._wire import methods, versions
from .._wire.codec import Json, dump
from .._wire.methods import Method
from ..client.connection.negotiation import PROBE_WAIT
from ..client.features.paging import MAX_LIST_MESSAGES
from ..errors import AuthError, RequestTimeoutError
from ..transports.channel import FailureKind, HttpHead
from .connection import GRACE, RawConnection
from .opening import Opener, agreed_version, introduction
from .transcript import Probe, Transcript

MAX_PAGES = 200
# After this many requests have timed out, nothing more is sent: each would cost as long, and say no more.
MAX_TIMEOUTS = 3


class SkipError(Exception):
    """The rule cannot be judged on this server. The text says why."""


class Pages(NamedTuple):
    """A list as the checker fetched it."""

    probes: list[Probe]
    items: list[Any]
    is_cut_short: bool
    """The server had more, and the checker stopped asking."""


class ServerUnderTest:
    """Sends a rule's requests, on a new connection if the last one was lost."""

    def __init__(self, opener: Opener, stack: AsyncExitStack, connection: RawConnection, opening: Probe) -> None:
        """`stack` holds the connection open."""
        self._opener, self._stack, self.connection, self.opening = opener, stack, connection, opening
        self.context, self.version, self.transcript = connection.context, connection.version, connection.transcript
        self.is_stateless = versions.is_stateless(self.version)
        self.introduction = introduction(opening) or {}
        self.handshakes: dict[str, Probe] = {}
        """The answer to `initialize` in each version that was tried."""
        self._pages: dict[str, Pages] = {}
        self._timeouts = 0

    @property
    def harmless(self) -> Method:
        """A request that every server of this era has to answer."""
        return methods.DISCOVER if self.is_stateless else methods.PING

    def declares(self, path: str) -> bool:
        value: Any = self.introduction.get("capabilities")
        for name in path.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        return value is not None and value is not False

    def need(self, capability: str) -> None:
        if not self.declares(capability):
            raise SkipError(f"the server does not declare {capability}")

    async def draft(self, method: Method, params: Json | None = None, *, version: str | None = None) -> Probe:
        """A correct request, on a new connection if an earlier probe has cost the last one."""
        if self._timeouts >= MAX_TIMEOUTS:
            raise SkipError(f"the server has left {MAX_TIMEOUTS} requests unanswered")
        if self.connection.failure is not None:
            await self._stack.aclose()
            self._timeouts += MAX_TIMEOUTS  # unless it comes back
            reopening = self._opener.open(self.version, self.transcript)
            self.connection, opening = await self._stack.enter_async_context(reopening)
            if agreed_version(opening) != self.version:
                raise SkipError(f"the connection was lost, and a new one got {opening.outcome()}")
            self._timeouts -= MAX_TIMEOUTS
        return self.connection.draft(method, params, version=version)

    async def ask(
        self,
        method: Method,
        params: Json | None = None,
        *,
        headers: Mapping[str, str | None] | None = None,
        is_wrong: bool = False,
    ) -> Probe:
        probe = await self.draft(method, params)
        probe.header_overrides, probe.is_wrong = headers or {}, is_wrong
        if (await self.connection.ask(probe)).failure_kind is FailureKind.EXPIRED and not headers:
            self.connection.give_up()
            raise SkipError("the server ended the session")
        return self._judgeable(probe)

    async def provoke(self, probe: Probe, *, is_owed_time: bool = True, is_wrong: bool = False) -> Probe:
        """Send what servers are known to ignore or die of. A harmless request after it shows which."""
        connection, timeout = self.connection, self.context.settings.timeout
        probe.may_lose_id, probe.is_wrong = True, is_wrong
        await connection.wait(GRACE / 4, connection.send(probe))
        follower = await connection.finish(connection.send(connection.draft(self.harmless)), min(timeout, PROBE_WAIT))
        self.transcript.probes.remove(follower)
        if not follower.is_answered or follower.failure_kind is FailureKind.EXPIRED:
            connection.give_up()
        is_shared = not connection.channel.has_request_streams
        await connection.finish(probe, timeout if is_owed_time or not is_shared else min(timeout, GRACE))
        return self._judgeable(probe, counts=is_owed_time)

    def _judgeable(self, probe: Probe, *, counts: bool = True) -> Probe:
        self._timeouts += counts and isinstance(probe.error, RequestTimeoutError)
        if isinstance(probe.error, AuthError) and "Origin" not in (probe.header_overrides or ()):
            raise SkipError(f"the credentials do not allow {probe.method.name}")
        if probe.status in (429, 502, 503, 504):
            raise SkipError(f"the server is busy or down (HTTP {probe.status})")
        if probe.error is not None and str(probe.error) == str(self.connection.channel.too_large()):
            raise SkipError(f"the answer to {probe.method.name} is too large to read")
        return probe

    async def accepts_handshake_before(self, version: str) -> bool:
        async with self._opener.open(versions.WITH_BATCHES, Transcript()) as (_, handshake):
            return (agreed_version(handshake) or version) < version

    async def head_of(self, method: str, headers: Mapping[str, str]) -> HttpHead:
        """An HTTP request with no body."""
        request = self.connection.head_of(method, headers)
        return await self.connection.within(self.context.settings.timeout, method, request)

    async def pages(self, listing: Method) -> Pages:
        """A whole list, fetched once for all the rules."""
        if listing.items not in self._pages:
            self._pages[listing.items] = await self._fetch(listing)
        return self._pages[listing.items]

    async def items(self, listing: Method) -> list[Json]:
        """The objects in a declared list."""
        if not self.declares(str(listing.capability)):
            return []
        return [item for item in (await self.pages(listing)).items if isinstance(item, dict)]

    async def _fetch(self, listing: Method) -> Pages:
        settings = self.context.settings
        probes: list[Probe] = []
        items: list[Any] = []
        earlier: set[bytes] = set()
        cursors: list[str] = []
        deadline, room = monotonic() + settings.timeout, MAX_LIST_MESSAGES * settings.max_message_size
        while True:
            probe = await self.ask(listing, {"cursor": cursors[-1]} if cursors else None)
            probes.append(probe)
            page = probe.value or {}
            found = page[listing.items] if isinstance(page.get(listing.items), list) else []
            items += [item for item in found if dump(item) not in earlier]
            earlier.update(map(dump, found))
            cursor, room = page.get("nextCursor"), room - probe.size
            if not isinstance(cursor, str) or cursor in cursors:
                return Pages(probes, items, is_cut_short=False)
            if len(probes) == MAX_PAGES or room < 0 or monotonic() > deadline:
                return Pages(probes, items, is_cut_short=True)
            cursors.append(cursor)
