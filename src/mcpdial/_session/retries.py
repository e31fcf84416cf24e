"""Decides whether a failed request is sent again. A tool never runs twice unasked."""

import math
from collections import Counter
from time import monotonic

from .._wire import names, versions
from ..errors import McpError, RequestTimeoutError, TransportError, with_news
from ..transports.channel import Mishap
from .eras import Era
from .flight import Flight
from .link import Link
from .negotiation import choose_version, offered_versions, refuse_versions
from .scope import Scope

MAX_BUSY_RETRIES = 5


class Retries:
    """The second chances of one request. Each kind of failure gets one, except that a busy server gets more."""

    def __init__(self, scope: Scope, link: Link) -> None:
        self._scope = scope
        self._link = link
        self._failures: Counter[Mishap | str | None] = Counter()
        self._may_have_run = False
        self._since = math.inf

    async def prepare(self, era: Era, flight: Flight) -> None:
        """Return once the request may be sent again, or raise its error."""
        error, mishap, call = flight.error, flight.mishap, flight.call
        assert error is not None
        if (offered := offered_versions(error)) is not None:
            self._change_version(era, offered)
            return
        if mishap is Mishap.EXPIRED:
            self._link.end_era(era)
        elif _is_from_other_era(era, error):
            self._link.forget_era(era)
        if not isinstance(error, TransportError | RequestTimeoutError):
            raise error
        self._since = min(self._since, flight.heard)
        self._failures[mishap] += 1
        self._may_have_run |= error.may_have_run
        try:
            wait = self._wait_before_retry(flight)
            if wait is None:
                raise error
            if wait:
                await self._scope.sleep(wait)
            await self._link.ready(call)
        except (TransportError, RequestTimeoutError) as last:
            # Whichever error ends the call, it speaks for every attempt.
            last.may_have_run = self._may_have_run or call.round is not None
            if last.may_have_run and not (flight.method.repeatable or flight.method.is_notification):
                hint = " If running it twice is harmless, pass retry=True." if mishap and not call.retry else ""
                last.args = (with_news(last, f"The call may have run.{hint}"),)
            raise

    def _wait_before_retry(self, flight: Flight) -> float | None:
        """None if there is to be no retry."""
        mishap, call = flight.mishap, flight.call
        # A read is not repeated after an exit: it may be what killed the process, whose end the caller must hear of.
        if self._may_have_run and not (call.retry or (flight.method.repeatable and mishap is not Mishap.EXITED)):
            return None
        if mishap in (Mishap.EXPIRED, Mishap.BROKEN, Mishap.EXITED) and self._failures[mishap] == 1:
            return 0
        if mishap is Mishap.BUSY and self._failures[mishap] <= MAX_BUSY_RETRIES:
            wait: float = getattr(flight.error, "retry_after", 0)
            return wait if monotonic() + wait < min(self._since + call.timeout, call.ceiling) else None
        return None

    def _change_version(self, era: Era, offered: list[str]) -> None:
        version = choose_version(self._scope.name, offered)
        self._failures["version"] += 1
        if self._failures["version"] > 1:
            refuse_versions(self._scope.name, offered)
        if version != era.version or not versions.is_stateless(version):
            self._link.end_era(era, version)


def _is_from_other_era(era: Era, error: McpError) -> bool:
    """A server that has been upgraded or rolled back refuses every request of the old era with a 400."""
    if getattr(error, "status", None) != 400:
        return False
    code = getattr(error, "code", None)
    if versions.is_stateless(era.version):
        return code not in (names.INVALID_PARAMS, *names.STATELESS_ERRORS)
    return code == names.HEADER_MISMATCH
