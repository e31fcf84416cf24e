"""The library's channels, tapped: a client skips or refuses what is wrong, and the checker has to see it."""

from __future__ import annotations

import math
from time import monotonic
from typing import TYPE_CHECKING

from .._wire.codec import Frame
from ..transports.channel import Channel, Exchange
from ..transports.stdio.channel import StdioChannel
from ..transports.stdio.reaper import EXIT_GRACE
from ..transports.targets import Http, Stdio

if TYPE_CHECKING:
    from .connection import RawConnection


class Tap(Channel):
    """Hands every frame to the dialog as it came."""

    peer: RawConnection

    def route_shared(self, frame: Frame) -> None:
        self.peer.hear(frame, None)

    def route_own(self, exchange: Exchange, frame: Frame, *, is_whole_body: bool = False) -> None:
        self.peer.hear(frame, self.peer.pending.get(exchange.key))
        if is_whole_body:
            exchange.succeed()


class StdioTap(Tap, StdioChannel):
    def __init__(self, target: Stdio, peer: RawConnection) -> None:
        super().__init__(target, peer)
        self._has_logged_noise = True  # it is a finding, and needs no warning besides
        self._exited_at = math.inf

    def _on_exit(self, code: int) -> None:
        self._exited_at = monotonic()
        super()._on_exit(code)

    async def close(self) -> None:
        started = monotonic()
        was_sound = not self.is_lost and self.peer.failure is None and self._exited_at == math.inf
        await super().close()
        if was_sound:  # no signal is sent during the grace, so an exit within it was the server's own
            self.peer.transcript.exits_when_stdin_closes = min(self._exited_at, monotonic()) - started < EXIT_GRACE


def new_tap(target: object, dialog: RawConnection, *, old_sse: bool) -> Channel:
    if isinstance(target, Stdio):
        return StdioTap(target, dialog)
    from .http_taps import OldSseTap, StreamableTap  # aiohttp is slow to import

    assert isinstance(target, Http)
    return (OldSseTap if old_sse else StreamableTap)(target, dialog)
