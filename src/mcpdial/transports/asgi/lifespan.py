"""The lifespan protocol. uvicorn's own only logs why a start has failed, and waits for ever."""

import asyncio
from collections.abc import Mapping
from typing import Any

from ..._logs import logger
from ..._runtime.cancellation import cancel_all
from . import AsgiApp

SHUTDOWN_TIMEOUT = 5


class StartupError(Exception):
    """The text is the application's own, which is often a traceback."""


class Lifespan:
    """Starts and ends one application."""

    def __init__(self, app: AsgiApp) -> None:
        self.state: dict[str, Any] = {}
        self._events: asyncio.Queue[Mapping[str, Any]] = asyncio.Queue()
        self._replies: asyncio.Queue[Mapping[str, Any]] = asyncio.Queue()
        self._has_started = False
        self._task = asyncio.Task(self._run(app))

    async def _run(self, app: AsgiApp) -> None:
        scope = {"type": "lifespan", "asgi": {"version": "3.0", "spec_version": "2.0"}, "state": self.state}
        try:
            await app(scope, self._events.get, self._replies.put)
        except (Exception, SystemExit):
            if self._has_started and self._replies.empty():
                logger.exception("The lifespan of an ASGI application has crashed")
            else:  # it has said why, or this is how it says that it has no lifespan
                logger.debug("An ASGI application has left its lifespan", exc_info=True)
        finally:
            self._replies.put_nowait({"type": "ended"})

    async def _enter(self, phase: str) -> str | None:
        """What the application says, if the phase fails."""
        self._events.put_nowait({"type": f"lifespan.{phase}"})
        reply = await self._replies.get()
        self._has_started = reply["type"] == "lifespan.startup.complete"
        return str(reply.get("message") or "it gave no reason") if reply["type"].endswith(".failed") else None

    async def start(self) -> None:
        if reason := await self._enter("startup"):
            raise StartupError(reason)

    async def end(self) -> None:
        try:
            async with asyncio.timeout(SHUTDOWN_TIMEOUT):
                if self._has_started and (reason := await self._enter("shutdown")):
                    logger.error("An ASGI application failed to shut down: %s", reason)
        except TimeoutError:
            logger.error("An ASGI application did not shut down within %g s.", SHUTDOWN_TIMEOUT)
        finally:
            await cancel_all([self._task])
