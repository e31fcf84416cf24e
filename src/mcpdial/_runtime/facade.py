"""Connecting and closing, as the user of a client or a hub sees them."""

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Self

from ..errors import TransportError
from .engine import Engine
from .loop import EngineLoop


class Facade(ABC):
    """Each connect after a close makes a new engine. A facade that is collected closes its engine."""

    _engine_loop: EngineLoop
    _finalizer: "weakref.finalize[[Callable[[], object]], Facade]"

    def __init__(self, name: str) -> None:
        self._name = name
        self._current_engine: Engine | None = None
        self._connecting = threading.Lock()

    @abstractmethod
    def _new_engine(self, *, blocking: bool) -> Engine: ...

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            # These exist from the first connect() on, so no operation has to check for them.
            if name in ("_engine_loop", "_engine", "_group"):
                raise self._not_connected()
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _not_connected(self) -> TransportError:
        return TransportError(f"{self._name} is not connected. Use `with`, or call connect().")

    def _ensure_engine(self, *, blocking: bool) -> Engine:
        with self._connecting:
            engine = self._current_engine
            if (
                engine is None
                or not self._finalizer.alive
                or engine.closing.is_set()
                or engine.engine_loop.is_inherited
            ):
                engine = self._new_engine(blocking=blocking)
                engine.engine_loop.engine = engine
                self._finalizer = weakref.finalize(self, engine.engine_loop.call_soon, engine.close_soon)
                self._finalizer.atexit = False
                self._engine_loop, self._current_engine = engine.engine_loop, engine
            return engine

    @contextmanager
    def _opening(self, *, blocking: bool) -> Iterator[Engine]:
        engine = self._ensure_engine(blocking=blocking)
        try:
            yield engine
        except BaseException:  # the engine may hear of a cancellation late, or after it has connected
            if engine is self._current_engine:
                self._finalizer()
            raise
        finally:
            engine.engine_loop.join()

    def _start_closing(self) -> Engine | None:
        if self._current_engine is not None:
            self._finalizer()
        return self._current_engine


class AsyncFacade(Facade):
    """Connects and closes under asyncio or trio."""

    async def connect(self) -> Self:
        """Start or reach the server, or all of a hub's side by side. A hub's failures show in `status()`."""
        with self._opening(blocking=False) as engine:
            await engine.engine_loop.run_async(engine.open())
        return self

    async def aclose(self) -> None:
        """Fail the calls in flight, and return once every server process is gone."""
        if engine := self._start_closing():
            with suppress(TransportError):  # it has closed already, or belongs to the parent process
                await engine.engine_loop.run_shielded(engine.close())
            engine.engine_loop.join()

    async def __aenter__(self) -> Self:
        return await self.connect()

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class BlockingFacade(Facade):
    """Connects and closes while the caller blocks."""

    def connect(self) -> Self:
        """Start or reach the server, or all of a hub's side by side. A hub's failures show in `status()`."""
        with self._opening(blocking=True) as engine:
            engine.engine_loop.run(engine.open())
        return self

    def close(self) -> None:
        """Fail the calls in flight, and return once every server process is gone."""
        if engine := self._start_closing():
            with suppress(TransportError):  # it has closed already, or belongs to the parent process
                engine.engine_loop.run(engine.close())
            engine.engine_loop.join()

    def __enter__(self) -> Self:
        return self.connect()

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncView(AsyncFacade):
    """A facade on another's engine, which it neither starts nor closes."""

    _reach: Callable[[], Coroutine[Any, Any, object]]

    async def connect(self) -> Self:
        """Wait until this user is connected."""
        await self._engine_loop.run_async(self._reach())
        return self

    async def aclose(self) -> None:
        """Does nothing."""


class BlockingView(BlockingFacade):
    """As `AsyncView`."""

    _reach: Callable[[], Coroutine[Any, Any, object]]

    def connect(self) -> Self:
        """Wait until this user is connected."""
        self._engine_loop.run(self._reach())
        return self

    def close(self) -> None:
        """Does nothing."""
