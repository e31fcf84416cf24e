"""Timeouts that share one timer. With asyncio's own, the endpoint spends a quarter more on a small call."""

import asyncio
import math
from contextvars import Context
from typing import Any

# Bounds how often they are all looked through.
PRECISION = 0.01


class Timeouts:
    """Those of one loop."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.deadlines: dict[Timeout, float] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._next_check = math.inf

    def set(self, timeout: "Timeout", deadline: float) -> None:
        self.deadlines[timeout] = deadline
        if deadline < self._next_check:
            self._check_at(deadline)

    def _check_at(self, when: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._next_check = when
        self._timer = self.loop.call_at(when + PRECISION, self._check, context=Context()) if when < math.inf else None

    def _check(self) -> None:
        now = self.loop.time()
        for timeout in [each for each, deadline in self.deadlines.items() if deadline <= now]:
            timeout.expire()
        self._check_at(min(self.deadlines.values(), default=math.inf))


class Timeout:
    """A `with` block that is cancelled when its time is up, and then raises TimeoutError."""

    __slots__ = ("_left", "_pauses", "_timeouts", "has_expired", "task")

    def __init__(self, timeouts: Timeouts, seconds: float) -> None:
        self._timeouts, self._left, self._pauses, self.has_expired = timeouts, seconds, 0, False
        self.task: Any = asyncio.current_task(timeouts.loop)

    def __enter__(self) -> None:
        self._timeouts.set(self, self._timeouts.loop.time() + self._left)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._timeouts.deadlines.pop(self, None)
        if self.has_expired and not self.task.uncancel() and kind is asyncio.CancelledError:
            raise TimeoutError

    def expire(self) -> None:
        del self._timeouts.deadlines[self]
        self.has_expired = True
        self.task.cancel()

    def pause(self, change: int) -> None:
        """+1 stops its clock, and -1 undoes one such stop."""
        if (deadline := self._timeouts.deadlines.get(self)) is not None:
            now = self._timeouts.loop.time()
            self._left = self._left if self._pauses else deadline - now
            self._pauses += change
            self._timeouts.set(self, math.inf if self._pauses else now + self._left)
