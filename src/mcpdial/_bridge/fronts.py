"""Connecting and closing, as the user of a client or a hub sees them."""

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Self

from ..errors import TransportError
from .home import Home
from .tenant import Tenant


class Front(ABC):
    """Each connect after a close makes a new engine. A front that is collected closes its engine."""

    _home: Home
    _farewell: "weakref.finalize[[Callable[[], object]], Front]"

    def __init__(self, name: str) -> None:
        self._name = name
        self._tenant: Tenant | None = None
        self._connecting = threading.Lock()

    @abstractmethod
    def _new_engine(self, *, blocking: bool) -> Tenant: ...

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            # These exist from the first connect() on, so no operation has to check for them.
            if name in ("_home", "_engine", "_group"):
                raise self._not_connected()
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _not_connected(self) -> TransportError:
        return TransportError(f"{self._name} is not connected. Use `with`, or call connect().")

    def _ensure_engine(self, *, blocking: bool) -> Tenant:
        with self._connecting:
            tenant = self._tenant
            if tenant is None or not self._farewell.alive or tenant.closing.is_set() or tenant.home.is_inherited:
                tenant = self._new_engine(blocking=blocking)
                tenant.home.tenant = tenant
                self._farewell = weakref.finalize(self, tenant.home.call_soon, tenant.close_soon)
                self._farewell.atexit = False
                self._home, self._tenant = tenant.home, tenant
            return tenant

    @contextmanager
    def _opening(self, *, blocking: bool) -> Iterator[Tenant]:
        tenant = self._ensure_engine(blocking=blocking)
        try:
            yield tenant
        except BaseException:  # the engine may hear of a cancellation late, or after it has connected
            if tenant is self._tenant:
                self._farewell()
            raise
        finally:
            tenant.home.join()

    def _start_closing(self) -> Tenant | None:
        if self._tenant is not None:
            self._farewell()
        return self._tenant


class AsyncFront(Front):
    async def connect(self) -> Self:
        """Start or reach the server, or all of a hub's side by side. A hub's failures show in `status()`."""
        with self._opening(blocking=False) as tenant:
            await tenant.home.visit(tenant.open())
        return self

    async def aclose(self) -> None:
        """Fail the calls in flight, and return once every server process is gone."""
        if tenant := self._start_closing():
            with suppress(TransportError):  # it has closed already, or belongs to the parent process
                await tenant.home.visit_to_clean_up(tenant.close())
            tenant.home.join()

    async def __aenter__(self) -> Self:
        return await self.connect()

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class BlockingFront(Front):
    def connect(self) -> Self:
        """Start or reach the server, or all of a hub's side by side. A hub's failures show in `status()`."""
        with self._opening(blocking=True) as tenant:
            tenant.home.run(tenant.open())
        return self

    def close(self) -> None:
        """Fail the calls in flight, and return once every server process is gone."""
        if tenant := self._start_closing():
            with suppress(TransportError):  # it has closed already, or belongs to the parent process
                tenant.home.run(tenant.close())
            tenant.home.join()

    def __enter__(self) -> Self:
        return self.connect()

    def __exit__(self, *_: object) -> None:
        self.close()
