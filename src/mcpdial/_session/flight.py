"""An exchange as the session sees it: whose it is, when it is due, and what waits to run in its caller."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from .._bridge import UserCall
from .._wire.codec import Json
from ..transports.channel import Exchange
from .backlog import Backlog
from .options import Call


class Flight(Exchange, eq=False, kw_only=True):
    call: Call
    heard: float
    """When `timeout` last started to run."""
    holds: int = 0
    notes: Backlog[UserCall] | None = None
    asks: list[Callable[[Call | None], Coroutine[Any, Any, None]]] | None = None
    """Requests from a legacy server, to be answered in this flight's caller."""
    on_event: Callable[[str, Json], None] | None = None

    def add_note(self, user_call: UserCall, size: int) -> None:
        if self.notes is None:
            self.notes = Backlog()
        self.notes.add(user_call, size)
        self.wake()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Pause this flight's timeout."""
        since = monotonic()
        self.holds += 1
        try:
            yield
        finally:
            self.holds -= 1
            now = monotonic()
            self.heard = min(now, self.heard + now - since)
