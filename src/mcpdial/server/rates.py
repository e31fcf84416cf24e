"""Counts each caller's requests: in a shared store, or in this process while there is none."""

import asyncio
import hashlib
import time
from collections import OrderedDict
from collections.abc import Hashable
from contextlib import suppress
from time import monotonic
from typing import Any

from limits import RateLimitItem, parse_many
from limits.aio.storage import RedisStorage
from limits.aio.strategies import FixedWindowRateLimiter

from .._logs import logger
from ..errors import ConfigError
from .errors import BusyError, UnavailableError
from .request import Handler, Request

FORMAT = 1
MAX_CALLERS = 200_000


def parse_rates(text: Any) -> list[RateLimitItem]:
    """The shortest window first, so that what it refuses does not use up a longer one."""
    with suppress(ValueError, TypeError):
        rates = sorted(set(parse_many(text)), key=lambda each: (each.get_expiry(), each.amount))
        if all(each.amount > 0 and each.get_expiry() > 0 for each in rates):
            return rates
    raise ConfigError(f"rate_limit must be such as '100/minute' or '10/second; 5000/day', not {text!r}.")


class _Windows:
    """Of one rate. The library's storage in memory reads all of its keys a hundred times a second, in new threads."""

    def __init__(self, rate: RateLimitItem) -> None:
        self._amount, self._seconds = rate.amount, rate.get_expiry()
        self._open: OrderedDict[Hashable, tuple[float, int]] = OrderedDict()
        """Each caller's end and count. The first to end comes first."""

    def hit(self, caller: Hashable) -> float | None:
        now, windows = monotonic(), self._open
        while windows and (len(windows) > MAX_CALLERS or next(iter(windows.values()))[0] <= now):
            windows.popitem(last=False)
        end, count = windows.get(caller, (now + self._seconds, 0))
        windows[caller] = end, count + 1
        return end - now if count >= self._amount else None


class RateLimiter:
    """A window starts with a caller's first request."""

    def __init__(self, text: str, store: Any, store_time: float) -> None:
        self._local, self._store = [(rate, _Windows(rate)) for rate in parse_rates(text)], store
        self._shared = None
        self._store_time, self._silent_until = min(store_time, 1e9), 0.0
        if store.is_shared:
            prefix = f"{store.prefix}rate:{FORMAT}"
            self._shared = FixedWindowRateLimiter(
                RedisStorage("async+redis://", implementation="redispy", key_prefix=prefix, connection_pool=store.pool)
            )

    async def serve(self, handler: Handler, request: Request) -> Any:
        for rate, windows in self._local:
            if (seconds := await self._hit(rate, windows, request)) is not None:
                raise BusyError(f"The limit is {rate}. Nothing was run.", seconds)
        return await handler(request)

    async def _hit(self, rate: RateLimitItem, windows: _Windows, request: Request) -> float | None:
        """The seconds until the window ends, if it is full."""
        here = windows.hit(request.caller)  # always, so that an outage gives nobody a fresh allowance
        # A connection with no user or address is one process's alone.
        is_common = request.user or isinstance(request.address, str)
        if (shared := self._shared) is not None and is_common and monotonic() > self._silent_until:
            caller = hashlib.sha256(ascii(request.caller).encode()).hexdigest()[:32]
            try:
                async with asyncio.timeout(self._store_time / 6), self._store.commands():
                    if await shared.hit(rate, caller):
                        return None
                    reset_time = (await shared.get_window_stats(rate, caller)).reset_time
                    return reset_time - time.time() + 0.5  # Redis rounds it
            except TimeoutError:  # by then the store has answered a ping, or is known to be down
                if monotonic() > self._silent_until:
                    logger.warning("The store is slow, so this replica counts requests by itself for a while")
                self._silent_until = monotonic() + 2 * self._store_time
            except UnavailableError:
                pass
        return here
