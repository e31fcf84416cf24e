"""The life of an engine, a client's or a hub's, on its loop."""

import asyncio
from abc import ABC, abstractmethod

from .._cancelling import primed
from .home import Home


class Tenant(ABC):
    """Closing is a task of its own, so that neither a cancelled caller nor the end of `asyncio.run` skips it."""

    def __init__(self, home: Home, closing: asyncio.Event) -> None:
        self.home = home
        self.closing = closing
        self._keeper: asyncio.Task[None] | None = None

    async def _connect(self) -> None:  # noqa: B027
        """What `open` waits for. A link has none: it connects when a call needs it."""

    @abstractmethod
    async def _wind_up(self) -> None:
        """Release everything, within a few seconds. It starts over if the end of the loop cancels it."""

    async def open(self) -> None:
        self._keep()
        try:
            await self._connect()
        except Exception:  # after a cancellation, the front closes it
            await self.close()
            raise

    def close_soon(self) -> asyncio.Task[None]:
        """The task ends when it has closed."""
        self.closing.set()
        return self._keep()

    async def close(self) -> None:
        if not (closer := self.close_soon()).done():
            await asyncio.wait([closer])

    def _keep(self) -> asyncio.Task[None]:
        if self._keeper is None:
            self._keeper = asyncio.Task(primed(self._close_when_told()))
        return self._keeper

    async def _close_when_told(self) -> None:
        try:
            await asyncio.sleep(0)  # primed
            await self.closing.wait()
            await self._wind_up()
        except asyncio.CancelledError:
            self.closing.set()
            await self._wind_up()
            raise
        finally:
            if self.home.tenant is self:  # a hub's clients share its home
                self.home.retire()
