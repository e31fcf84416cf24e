"""An exchange as the client sees it: whose it is, when it is due, and what waits to run in its caller."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from ..._runtime import HandlerCall
from ..._runtime.queues import BoundedQueue
from ..._wire.codec import Json
from ..._wire.methods import CALL_TOOL
from ...errors import McpError, ProtocolError
from ...transports.channel import Exchange, FailureKind
from ..call import Call
from ..context import ClientContext

MAX_BUSY_RETRIES = 5


class ClientRequest(Exchange, eq=False, kw_only=True):
    """One request of a call, which may take several: retries, pages and rounds of input."""

    call: Call
    waiting_since: float
    """When `timeout` last started to run."""
    holds: int = 0
    handler_calls: BoundedQueue[HandlerCall] | None = None
    questions: list[Callable[[Call | None], Coroutine[Any, Any, None]]] | None = None
    """Requests from a legacy server, to be answered in this request's caller."""
    on_event: Callable[[str, Json], None] | None = None

    def fail(self, error: McpError, failure_kind: FailureKind | None = None) -> None:
        if self.holds and self.call.job is not None and not self.done:
            self.call.job.interrupt(error)
        Exchange.fail(self, error, failure_kind)

    def queue_handler(self, handler_call: HandlerCall, size: int) -> None:
        if self.handler_calls is None:
            self.handler_calls = BoundedQueue()
        self.handler_calls.add(handler_call, size)
        self.wake()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Pause this request's timeout."""
        since = monotonic()
        self.holds += 1
        try:
            yield
        finally:
            self.holds -= 1
            now = monotonic()
            self.waiting_since = min(now, self.waiting_since + now - since)


def result_type(request: ClientRequest, context: ClientContext) -> str:
    """Raises ProtocolError unless the answer is one that its method may have."""
    method, result = request.method, request.result
    if type(result) is dict:
        kind = result.get("resultType")
        if kind is None:
            return "complete"
        if kind in ("complete", "input_required") or (kind == "task" and method.name == CALL_TOOL.name):
            return kind  # type: ignore[no-any-return]
        problem = f"has the unknown resultType {context.secrets.quote(repr(kind), 60)}"
    elif result is None and not method.needs_result:
        return "complete"
    else:
        problem = "was empty" if result is None else "has a result that is not an object"
    raise ProtocolError(f"{context.name}: the answer to {method.name} {problem}.")
