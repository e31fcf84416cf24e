"""Decides whether a failed request is sent again. A tool never runs twice unasked."""

import math
from collections import Counter
from time import monotonic

from ...errors import Option, RequestTimeoutError, TransportError
from ...transports.channel import FailureKind
from ..connection.connector import Connector
from ..connection.eras import Era
from ..connection.negotiation import choose_version, offered_versions, refuse_versions
from ..connection.request import MAX_BUSY_RETRIES, ClientRequest
from ..context import ClientContext


class Retries:
    """The second chances of one request. Each kind of failure gets one, except that a busy server gets more."""

    def __init__(self, context: ClientContext, connector: Connector) -> None:
        self._context = context
        self._connector = connector
        self._failures: Counter[FailureKind | str | None] = Counter()
        self._may_have_run = False
        self._since = math.inf

    async def prepare(self, era: Era, request: ClientRequest) -> None:
        """Return once the request may be sent again, or raise its error."""
        error, failure_kind, call = request.error, request.failure_kind, request.call
        assert error is not None
        if (offered := offered_versions(error)) is not None:
            self._change_version(era, offered)
            return
        if failure_kind is FailureKind.EXPIRED:
            self._connector.end_era(era)
        elif era.is_refused_as_other_era(error):
            self._connector.forget_era(era)
        if not isinstance(error, TransportError | RequestTimeoutError):
            raise error
        self._since = min(self._since, request.waiting_since)
        self._failures[failure_kind] += 1
        self._may_have_run |= error.may_have_run
        try:
            wait = self._wait_before_retry(request)
            if wait is None:
                raise error
            if wait:
                await self._context.sleep(wait)
            await self._connector.ready(call)
        except (TransportError, RequestTimeoutError) as last:
            # Whichever error ends the call, it speaks for every attempt.
            last.may_have_run = self._may_have_run or call.round is not None
            if last.may_have_run and not (request.method.repeatable or request.method.is_notification):
                last.with_hint("The call may have run.")
                if failure_kind and not call.retry:
                    last.with_hint("If running it twice is harmless, pass ", Option("retry", True), ".")
            raise

    def _wait_before_retry(self, request: ClientRequest) -> float | None:
        """None if there is to be no retry."""
        failure_kind, call = request.failure_kind, request.call
        # A read is not repeated after an exit: it may be what killed the process, whose end the caller must hear of.
        if self._may_have_run and not (
            call.retry or (request.method.repeatable and failure_kind is not FailureKind.EXITED)
        ):
            return None
        if (
            failure_kind in (FailureKind.EXPIRED, FailureKind.BROKEN, FailureKind.EXITED)
            and self._failures[failure_kind] == 1
        ):
            return 0
        if failure_kind is FailureKind.BUSY and self._failures[failure_kind] <= MAX_BUSY_RETRIES:
            wait: float = getattr(request.error, "retry_after", 0)
            return wait if monotonic() + wait < min(self._since + call.timeout, call.deadline) else None
        return None

    def _change_version(self, era: Era, offered: list[str]) -> None:
        version = choose_version(self._context.name, offered)
        self._failures["version"] += 1
        if self._failures["version"] > 1:
            refuse_versions(self._context.name, offered)
        if version != era.version or era.has_session:
            self._connector.end_era(era, version)
