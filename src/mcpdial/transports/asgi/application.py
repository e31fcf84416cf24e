"""Runs an application once, for as long as anything holds it."""

import asyncio
import os
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from ..._logs import logger
from ..._runtime import Engine, EngineLoop
from ..._runtime.cancellation import cancel_all
from ..._runtime.facade import AsyncFacade, BlockingFacade, Facade
from ..._runtime.loop import is_private_thread
from ..._runtime.runtimes import new_loop
from ..._secrets import Secrets
from ..._wire.names import IN_PROCESS
from ...errors import TransportError
from . import AsgiApp
from .lifespan import SHUTDOWN_TIMEOUT, Lifespan, StartupError

STARTUP_TIMEOUT = 120
# For requests to notice that their callers have gone, before they are cancelled.
REQUEST_GRACE = 1
STOP_TIMEOUT = REQUEST_GRACE + SHUTDOWN_TIMEOUT + 3
NEVER = 1e9


class Application:
    """On the program's loop if its first client is. A private loop may end too soon, so then it has its own."""

    def __init__(self, app: AsgiApp, previous: "Application | None") -> None:
        self.holders = 0
        self.failure: str | None = "it was stopped"
        """Why it has not started, once `started` is done."""
        self.started, self.stopped = _new_signal(), _new_signal()
        self.is_stopping = False
        self._app = app
        self._server_state = ServerState()
        self._thread: threading.Thread | None = None
        self.loop = new_loop() if (is_private := is_private_thread()) else asyncio.get_running_loop()
        self._task = asyncio.Task(self._serve(previous), loop=self.loop, context=Context())
        if is_private:
            self._thread = threading.Thread(target=self._run_loop, name="mcpdial-asgi", daemon=True)
            self._thread.start()
        else:
            self._task.add_done_callback(self._on_stopped)

    def _run_loop(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self.loop) as runner:  # which ends the tasks that are left
                while not self._task.done():
                    with suppress(SystemExit, asyncio.CancelledError):  # the first, in any task, stops the loop
                        runner.get_loop().run_until_complete(self._task)
        finally:
            self._on_stopped()

    def _on_stopped(self, _: object = None) -> None:
        self.is_stopping = True
        with _lock:
            if _applications.get(id(self._app)) is self:
                del _applications[id(self._app)]
        if not self.started.done():
            self.started.set_result(None)
        self.stopped.set_result(None)

    async def _serve(self, previous: "Application | None") -> None:
        if previous is not None:  # two lifespans of one application must not overlap
            await _wait(previous.stopped, STOP_TIMEOUT)
        self._config = uvicorn.Config(
            self._handle,
            interface="asgi3",
            http=HttpToolsProtocol,
            ws="none",
            lifespan="off",
            log_config=None,
            timeout_keep_alive=int(NEVER),  # so that the client is the one to close a connection
        )
        self._lifespan = Lifespan(self._app)
        try:
            await self._lifespan.start()
            self.failure = None
            self.started.set_result(None)
            await asyncio.Event().wait()
        except StartupError as error:
            self.failure = str(error)
        finally:
            self.is_stopping = True
            await self._end_requests()
            await self._lifespan.end()

    async def _handle(self, scope: Any, receive: Any, send: Any) -> None:
        scope.setdefault("extensions", {})[IN_PROCESS] = {}
        await self._app(scope, receive, send)

    async def _end_requests(self) -> None:
        for connection in list(self._server_state.connections):
            connection.transport.close()
        if tasks := self._server_state.tasks:
            await asyncio.wait(tasks, timeout=REQUEST_GRACE)
            await cancel_all(tasks)

    def new_protocol(self) -> asyncio.Protocol:
        protocol = HttpToolsProtocol(self._config, self._server_state, self._lifespan.state, self.loop)
        protocol.access_log = False  # the setting for this would change a logger of the whole program
        return protocol

    async def stop(self) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self.loop.call_soon_threadsafe(self._task.cancel)
        if not await _wait(self.stopped, STOP_TIMEOUT):
            logger.error("An ASGI application is blocking its loop, and was left running.")
        elif self._thread is not None:
            self._thread.join(1)


def _new_signal() -> Future[None]:
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()  # so that one who stops waiting cannot cancel it for the rest
    return future


async def _wait(future: Future[None], seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await asyncio.wrap_future(future)
    return future.done()


class Hold:
    """Keeps an application running, from its first use until `aclose`."""

    def __init__(self, app: AsgiApp, name: str, secrets: Secrets) -> None:
        self._app, self.name, self._secrets = app, name, secrets
        self._application: Application | None = None

    async def application(self) -> Application:
        if (application := self._application) is None:
            with _lock:
                application = _applications.get(key := id(self._app))
                if application is None or application.is_stopping:
                    application = _applications[key] = Application(self._app, application)
                application.holders += 1
            self._application = application
        if not application.started.done():
            await _wait(application.started, NEVER)  # the caller has the deadline
        if application.failure is not None:
            if self._application is application:
                await self.aclose()  # the next attempt starts it again
            raise self._startup_error(application.failure)
        if application.is_stopping:
            raise TransportError(f"{self.name}: the application has ended with the event loop that it ran on.")
        return application

    def _startup_error(self, reason: str) -> TransportError:
        said = self._secrets.quote(reason, 20_000)
        last = said.rpartition("\n")[2]
        error = TransportError(f"{self.name}: the application did not start: {last}")
        if "once" in last:  # as the official SDK's says
            error.with_hint("To use it with one client after another, keep it running: `with Asgi(app) as target:`.")
        return error.with_details(said if said != last else "")

    async def aclose(self) -> None:
        application, self._application = self._application, None
        if application is not None:
            with _lock:
                application.holders -= 1
                is_last = not application.holders
                application.is_stopping |= is_last
            if is_last:
                await application.stop()


class _HoldEngine(Engine):
    """A hold that is the program's own, and no client's."""

    def __init__(self, hold: Hold, engine_loop: EngineLoop) -> None:
        super().__init__(engine_loop, asyncio.Event())
        self._hold = hold

    async def _connect(self) -> None:
        try:
            async with asyncio.timeout(STARTUP_TIMEOUT):
                await self._hold.application()
        except TimeoutError:
            raise TransportError(f"{self._hold.name}: it did not start within {STARTUP_TIMEOUT} s.") from None

    async def _shut_down(self) -> None:
        await self._hold.aclose()


class _HoldFacade(Facade):
    def __init__(self, hold: Hold) -> None:
        super().__init__(hold.name)
        self._hold = hold

    def _new_engine(self, *, blocking: bool) -> Engine:
        return _HoldEngine(self._hold, EngineLoop(self._name, blocking=blocking))


class BlockingHold(_HoldFacade, BlockingFacade):
    """For `with Asgi(app)`."""


class AsyncHold(_HoldFacade, AsyncFacade):
    """For `async with Asgi(app)`."""


_applications: dict[int, Application] = {}
_lock = threading.Lock()
_inherited: list[Any] = []


def _in_child() -> None:
    """Their threads are gone. They are kept, since finalizing a loop would unregister the parent's descriptors."""
    global _lock
    _lock = threading.Lock()
    _inherited.extend(_applications.values())
    _applications.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_in_child)
