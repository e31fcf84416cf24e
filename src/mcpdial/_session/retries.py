"""Decides whether a failed request is sent again. A tool never runs twice unasked."""

from collections import Counter
from time import monotonic

from .._wire import names, versions
from ..errors import McpError, RequestTimeoutError, TransportError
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

    async def prepare(self, era: Era, flight: Flight) -> None:
        """Return once the request may be sent again, or raise its error."""
        error, mishap, call = flight.error, flight.mishap, flight.call
        assert error is not None
        if (offered := offered_versions(error)) is not None:
            self.change_version(era, offered)
            return
        if mishap is Mishap.EXPIRED or (mishap is Mishap.NOT_STREAMABLE and _is_from_other_era(era, error)):
            self._link.end_era(era)
        if not isinstance(error, TransportError | RequestTimeoutError):
            raise error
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
            last.may_have_run = self._may_have_run
            if last.may_have_run and not (flight.method.repeatable or flight.method.is_notification):
                first, newline, rest = str(last).partition("\n")
                hint = " If running it twice is harmless, pass retry=True." if mishap and not call.retry else ""
                last.args = (f"{first.rstrip('.')}. The call may have run.{hint}{newline}{rest}",)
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
            return wait if monotonic() + wait < min(call.started + call.timeout, call.ceiling) else None
        return None

    def change_version(self, era: Era, offered: list[str]) -> None:
        version = choose_version(self._scope.name, offered)
        self._failures["version"] += 1
        if self._failures["version"] > 1:
            refuse_versions(self._scope.name, offered)
        if version != era.version or not versions.is_stateless(version):
            self._link.end_era(era, version)


def _is_from_other_era(era: Era, error: McpError) -> bool:
    """A stateless server that has been rolled back to a legacy one refuses everything so, until asked anew."""
    is_about_params = getattr(error, "code", None) == names.INVALID_PARAMS
    return versions.is_stateless(era.version) and getattr(error, "status", None) == 400 and not is_about_params
