"""Counts each caller's requests: in a shared store, or in this process while there is none."""

import hashlib
import time
from contextlib import suppress
from typing import Any

from limits import RateLimitItem, parse_many
from limits.aio import storage as async_storage
from limits.aio import strategies as async_strategies
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter

from ..errors import ConfigError
from .errors import BusyError, UnavailableError
from .request import Handler, Request


def parse_rates(text: Any) -> list[RateLimitItem]:
    with suppress(ValueError, TypeError):
        rates = parse_many(text)
        if all(each.amount > 0 and each.get_expiry() > 0 for each in rates):
            return rates
    raise ConfigError(f"rate_limit must be such as '100/minute' or '10/second; 5000/day', not {text!r}.")


class RateLimiter:
    """A window starts with a caller's first request."""

    def __init__(self, text: str, store: Any) -> None:
        self._rates, self._store = parse_rates(text), store
        self._local = FixedWindowRateLimiter(MemoryStorage())
        self._shared = None
        if store.is_shared:
            counters = async_storage.RedisStorage(
                "async+redis://", implementation="redispy", key_prefix=f"{store.prefix}rate", connection_pool=store.pool
            )
            self._shared = async_strategies.FixedWindowRateLimiter(counters)

    async def serve(self, handler: Handler, request: Request) -> Any:
        caller = hashlib.sha256(repr(request.caller).encode()).hexdigest()[:32]
        for rate in self._rates:
            if (reset_time := await self._hit(rate, caller)) is not None:
                raise BusyError(f"The limit is {rate}. Nothing was run.", reset_time - time.time())
        return await handler(request)

    async def _hit(self, rate: RateLimitItem, caller: str) -> float | None:
        """When the window ends, if it is full."""
        if (shared := self._shared) is not None:
            with suppress(UnavailableError):
                async with self._store.commands():
                    if await shared.hit(rate, caller):
                        return None
                    return (await shared.get_window_stats(rate, caller)).reset_time + 0.5  # Redis rounds it
        return None if self._local.hit(rate, caller) else self._local.get_window_stats(rate, caller).reset_time
