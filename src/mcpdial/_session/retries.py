"""Decides whether a failed request is sent again. A tool never runs twice unasked."""

from collections import Counter
from time import monotonic

from .._wire import versions
from ..errors import RequestTimeoutError, TransportError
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
        if mishap is Mishap.EXPIRED:
            self._link.end_era(era)
        if not isinstance(error, TransportError | RequestTimeoutError):
            raise error
        self._failures[mishap] += 1
        self._may_have_run = error.may_have_run = error.may_have_run or self._may_have_run
        # A read is not repeated after an exit: it may be what killed the process, whose end the caller must hear of.
        is_safe = call.retry or not error.may_have_run or (flight.method.repeatable and mishap is not Mishap.EXITED)
        if is_safe and mishap in (Mishap.EXPIRED, Mishap.BROKEN, Mishap.EXITED) and self._failures[mishap] == 1:
            return
        if is_safe and mishap is Mishap.BUSY and self._failures[mishap] <= MAX_BUSY_RETRIES:
            wait = getattr(error, "retry_after", 0)
            if monotonic() + wait < min(call.started + call.timeout, call.ceiling):
                await self._scope.sleep(wait)
                return
        if error.may_have_run and not (flight.method.repeatable or flight.method.is_notification):
            first, newline, rest = str(error).partition("\n")
            hint = " If running it twice is harmless, pass retry=True." if mishap and not call.retry else ""
            error.args = (f"{first.rstrip('.')}. The call may have run.{hint}{newline}{rest}",)
        raise error

    def change_version(self, era: Era, offered: list[str]) -> None:
        version = choose_version(self._scope.name, offered)
        self._failures["version"] += 1
        if self._failures["version"] > 1:
            refuse_versions(self._scope.name, offered)
        if version != era.version or not versions.is_stateless(version):
            self._link.end_era(era, version)
