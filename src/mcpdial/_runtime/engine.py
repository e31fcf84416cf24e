"""The life of an engine, a client's or a hub's, on its loop."""

import asyncio
from abc import ABC, abstractmethod

from .cancellation import primed
from .loop import EngineLoop


class Engine(ABC):
    """Closing is a task of its own, so that neither a cancelled caller nor the end of `asyncio.run` skips it."""

    def __init__(self, engine_loop: EngineLoop, closing: asyncio.Event) -> None:
        self.engine_loop = engine_loop
        self.closing = closing
        self._closer: asyncio.Task[None] | None = None

    async def _connect(self) -> None:  # noqa: B027
        """What `open` waits for. A connector has none: it connects when a call needs it."""

    @abstractmethod
    async def _shut_down(self) -> None:
        """Release everything, within a few seconds. It starts over if the end of the loop cancels it."""

    async def open(self) -> None:
        self._start_closer()
        try:
            await self._connect()
        except Exception:  # after a cancellation, the facade closes it
            await self.close()
            raise

    def close_soon(self) -> asyncio.Task[None]:
        """The task ends when it has closed."""
        self.closing.set()
        return self._start_closer()

    async def close(self) -> None:
        if not (closer := self.close_soon()).done():
            await asyncio.wait([closer])

    def _start_closer(self) -> asyncio.Task[None]:
        if self._closer is None:
            self._closer = asyncio.Task(primed(self._close_when_told()))
        return self._closer

    async def _close_when_told(self) -> None:
        try:
            await asyncio.sleep(0)  # `primed` runs it this far, so that the clauses below are always reached
            await self.closing.wait()
            await self._shut_down()
        except asyncio.CancelledError:
            self.closing.set()
            await self._shut_down()
            raise
        finally:
            if self.engine_loop.engine is self:  # a hub's clients share its loop
                self.engine_loop.stop()
