"""Work that the engine hands to the user's runtime."""

import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from .._logs import logger
from ..errors import ConfigError

HandlerCall: TypeAlias = tuple[Callable[..., Any], tuple[Any, ...]]


class HandlerJob:
    """Calls of the user's functions, to be made in order. The outcome is the last one's."""

    def __init__(self, calls: Sequence[HandlerCall], deadline: float = math.inf, *, logs_errors: bool = False):
        self._calls = calls
        self._deadline = deadline
        self._logs_errors = logs_errors
        self.result: Any = None
        self.error: Exception | None = None
        self.is_overdue = False
        self.interruption: Exception | None = None
        self.stop_waiting: Callable[[], object] | None = None
        """Set by the runtime while it awaits a function. Any thread may call it."""

    def interrupt(self, reason: Exception) -> None:
        """Bring the deadline forward to now."""
        self.interruption, self._deadline = reason, 0
        if stop_waiting := self.stop_waiting:
            with suppress(RuntimeError):  # the caller's loop has ended
                stop_waiting()

    @property
    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def _in_time(self) -> Iterator[HandlerCall]:
        """A plain function cannot be interrupted, but the next one need not start."""
        for call in self._calls:
            if time.monotonic() > self._deadline:
                self.is_overdue = True
                return
            yield call

    def run(self) -> None:
        for function, args in self._in_time():
            try:
                self.result = function(*args)
                if isinstance(self.result, Coroutine):
                    self.result.close()
                    raise ConfigError("Client cannot run an async handler. Use a plain one, or AsyncClient.")
            except Exception as error:
                if self._gives_up_on(error):
                    return

    async def run_async(self, in_time: Callable[["HandlerJob", Awaitable[None]], Awaitable[None]]) -> None:
        for function, args in self._in_time():
            try:
                self.result = function(*args)
                if self.result is not None and isinstance(self.result, Awaitable):
                    self.is_overdue = True
                    await in_time(self, self._finish(self.result))
            except Exception as error:
                if self._gives_up_on(error):
                    return

    async def _finish(self, result: Awaitable[Any]) -> None:
        self.result = await result
        self.is_overdue = False

    def _gives_up_on(self, error: Exception) -> bool:
        self.is_overdue = False
        if self._logs_errors:
            logger.error("A handler failed", exc_info=error)
        else:
            self.error = error
        return not self._logs_errors
