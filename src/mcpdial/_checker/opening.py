"""Opens a connection in one version. Unlike a client it never falls back, since each version is a question."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from time import monotonic

from .._wire import methods, versions
from .._wire.codec import Json
from ..client.connection.negotiation import PROBE_WAIT
from ..client.context import ClientContext
from ..errors import AuthError, TransportError
from ..transports.channel import FailureKind
from .connection import GRACE, RawConnection
from .transcript import Probe, Transcript


def introduction(opening: Probe) -> Json | None:
    """The server's account of itself, if the opening request worked."""
    if opening.value is None:
        return None
    if opening.method is methods.DISCOVER:
        # Some legacy servers answer any method that they don't know with an empty result.
        return opening.value if {"supportedVersions", "capabilities"} & opening.value.keys() else None
    return opening.value


def agreed_version(opening: Probe) -> str | None:
    """The version that a connection goes on in, if it is one that there are rules for."""
    if (server := introduction(opening)) is None:
        return None
    if opening.method is methods.DISCOVER:
        return opening.version
    agreed = server.get("protocolVersion")
    return agreed if agreed in versions.SUPPORTED and not versions.is_stateless(agreed) else None


class Opener:
    """Makes the connections of one check, and remembers how long the server takes to start."""

    def __init__(self, context: ClientContext) -> None:
        self.context = context
        self.is_old_sse = False
        self.is_mute = False
        """The server has let both eras' opening requests time out."""
        self._start_up: float | None = None
        """How long the first answer took."""

    @asynccontextmanager
    async def open(self, version: str, transcript: Transcript) -> AsyncIterator[tuple[RawConnection, Probe]]:
        """A new connection, and the `server/discover` or `initialize` that opened it or failed to."""
        started = monotonic()
        connection = RawConnection(
            self.context, version, transcript, old_sse=self.is_old_sse and not versions.is_stateless(version)
        )
        try:
            await connection.within(self._patience, "connecting", connection.channel.open())
            if versions.is_stateless(version):
                opening, is_spoiled = await self._discover(connection)
                if is_spoiled:
                    await connection.close()
                    transcript.started.clear()
                    connection = RawConnection(self.context, version, transcript)
                    await connection.channel.open()
                    opening = await self._first(connection, connection.draft(methods.DISCOVER))
            else:
                opening = await self._first(connection, connection.handshake(version))
                may_be_old = opening.failure_kind is FailureKind.NOT_STREAMABLE and not self.is_old_sse
                if may_be_old and (old := await self._as_old_sse(version, transcript)):
                    await connection.close()
                    transcript.probes.remove(opening)
                    connection = old
                    opening = await self._first(connection, connection.handshake(version))
                await self._start_session(connection, opening)
            if isinstance(opening.error, AuthError):
                raise opening.error
            if self._start_up is None and opening.is_answered:
                self._start_up = monotonic() - started
            yield connection, opening
        finally:
            await connection.close()

    @property
    def _patience(self) -> float:
        settings = self.context.settings
        return settings.connect_timeout if self._start_up is None else settings.timeout + 2 * self._start_up + GRACE

    async def _first(self, connection: RawConnection, probe: Probe) -> Probe:
        await connection.wait_to_open(self._patience, connection.send(probe))
        return await connection.finish(probe, 0)

    async def _discover(self, connection: RawConnection) -> tuple[Probe, bool]:
        """The probe, and whether it worked on a process that has been sent a handshake meanwhile."""
        probe = connection.draft(methods.DISCOVER)
        probe.may_lose_id = True
        await connection.wait_to_open(min(PROBE_WAIT, self._patience), connection.send(probe))
        handshake = None
        if not probe.done:  # only an answer to something else tells a silent legacy server from a slow one
            handshake = connection.send(connection.handshake(versions.NEWEST_LEGACY))
            await connection.wait_to_open(self._patience, probe, handshake)
            is_slow = not connection.channel.is_process and handshake.done
            await connection.wait(self.context.settings.timeout if is_slow else GRACE, probe)
            connection.transcript.probes.remove(await connection.finish(handshake, 0))
            self.is_mute = not probe.done and isinstance(handshake.error, TimeoutError)
        await connection.finish(probe, 0)
        probe.may_lose_id = False
        return probe, handshake is not None and connection.channel.is_process and introduction(probe) is not None

    async def _as_old_sse(self, version: str, transcript: Transcript) -> RawConnection | None:
        connection = RawConnection(self.context, version, transcript, old_sse=True)
        try:
            await connection.within(
                self.context.settings.timeout, "opening the event stream", connection.channel.open()
            )
        except BaseException as error:
            await connection.close()
            if isinstance(error, TransportError | TimeoutError):
                return None
            raise
        self.is_old_sse = True
        return connection

    @staticmethod
    async def _start_session(connection: RawConnection, handshake: Probe) -> None:
        if agreed := agreed_version(handshake):
            connection.version = agreed
            await connection.ask(connection.draft(methods.INITIALIZED))
            await connection.channel.start_session()
