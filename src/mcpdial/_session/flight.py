"""An exchange as the session sees it: whose it is, when it is due, and what waits to run in its caller."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from .._bridge import UserCall
from .._wire.codec import Json
from .._wire.methods import CALL_TOOL
from ..errors import McpError, ProtocolError
from ..transports.channel import Exchange, Mishap
from .backlog import Backlog
from .call import Call
from .scope import Scope


class Flight(Exchange, eq=False, kw_only=True):
    call: Call
    heard: float
    """When `timeout` last started to run."""
    holds: int = 0
    notes: Backlog[UserCall] | None = None
    asks: list[Callable[[Call | None], Coroutine[Any, Any, None]]] | None = None
    """Requests from a legacy server, to be answered in this flight's caller."""
    on_event: Callable[[str, Json], None] | None = None

    def fail(self, error: McpError, mishap: Mishap | None = None) -> None:
        if self.holds and self.call.errand is not None and not self.done:
            self.call.errand.interrupt(error)
        Exchange.fail(self, error, mishap)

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


def result_type(flight: Flight, scope: Scope) -> str:
    """Raises ProtocolError unless the answer is one that its method may have."""
    method, result = flight.method, flight.result
    if type(result) is dict:
        kind = result.get("resultType")
        if kind is None:
            return "complete"
        if kind in ("complete", "input_required") or (kind == "task" and method.name == CALL_TOOL.name):
            return kind  # type: ignore[no-any-return]
        problem = f"has the unknown resultType {scope.secrets.quote(repr(kind), 60)}"
    elif result is None and not method.needs_result:
        return "complete"
    else:
        problem = "was empty" if result is None else "has a result that is not an object"
    raise ProtocolError(f"{scope.name}: the answer to {method.name} {problem}.")
