"""A legacy upstream keeps one list of roots, but each of a user's hosts has its own, and may change it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from time import monotonic

from .._wire import methods
from .._wire.codec import Json
from ..client.call import Call
from ..client.connection.eras import Era
from ..errors import ServerError

# For this long a call makes those with other roots wait. A longer one sees its roots change, as the protocol allows.
MAX_TURN = 10.0
# For the upstream to ask for new roots, and then to take them up, of which it says nothing.
MAX_WAIT_FOR_QUESTION, TIME_TO_APPLY = 1.0, 0.05


class KeptRoots:
    """One session's. Calls with the same roots run together, and those with others take turns."""

    def __init__(self, *, is_kept: bool) -> None:
        self.roots: list[Json] = []
        self.is_kept = is_kept
        """The upstream has asked outside a call. One that asks in each call needs nothing more."""
        self.is_changing = False
        self._is_told = True
        self._lock = asyncio.Lock()
        self._calls: set[asyncio.Future[None]] = set()
        self._last_start = 0.0

    async def get(self) -> list[Json]:
        self.is_kept = True
        return self.roots

    @asynccontextmanager
    async def holding(self, roots: list[Json], era: Era, call: Call) -> AsyncIterator[None]:
        async with self._lock:
            if roots != self.roots or not self._is_told:
                if self._calls:
                    await asyncio.wait(self._calls, timeout=self._last_start + MAX_TURN - monotonic())
                self._calls.clear()
                await self._change(roots, era, call.background_copy())
            self._calls.add(ended := asyncio.get_running_loop().create_future())
            self._last_start = monotonic()
        try:
            yield
        finally:
            self._calls.discard(ended)
            ended.set_result(None)

    async def _change(self, roots: list[Json], era: Era, call: Call) -> None:
        self.roots, self.is_changing, self._is_told = roots, True, False
        try:
            given = era.connection.roots_given
            await era.request(methods.ROOTS_CHANGED, None, call)
            deadline = monotonic() + MAX_WAIT_FOR_QUESTION
            while era.connection.roots_given == given and monotonic() < deadline:
                await asyncio.sleep(0.005)
            with suppress(ServerError):
                await era.request(methods.PING, None, call)  # it has read the answer by then
            await asyncio.sleep(TIME_TO_APPLY)
            self._is_told = True
        finally:
            self.is_changing = False
