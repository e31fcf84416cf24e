"""A call can become a task in a round that another replica has relayed.

That replica has the request, whose headers must not go through the store. So the result goes back to its middleware,
and what comes of that is stored by the replica that runs the task.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from typing import Any, NamedTuple

from msgspec.structs import replace

from ..._wire import names
from ..._wire.codec import Json
from ..errors import RpcError, UnavailableError
from ..limits import Limits
from ..replicas.relay import Emit, GoneError, Relay, holder_of
from ..request import Request
from .jobs import RETRY_PAUSE, STOPPED, Tasks, outcome_of
from .protocol import RUNNING


class _Expected(NamedTuple):
    """The function's outcome, and the request that takes it through the middleware."""

    outcome: asyncio.Future[Json]
    running: asyncio.Task[Any]


class RelayedTasks:
    """Has both sides: the replica with the request, and the one with the function."""

    def __init__(self, relay: Relay, tasks: Tasks, limits: Limits) -> None:
        self._relay, self._tasks, self._interval = relay, tasks, min(limits.replica_time, 1e9) / 5
        self._expected: dict[str, _Expected] = {}
        relay.handlers["task.result"] = self._on_result

    # Where the request is.

    @property
    def running(self) -> list[asyncio.Task[Any]]:
        return [each.running for each in self._expected.values()]

    @contextmanager
    def expecting(self, request: Request) -> Iterator[str | None]:
        """Gives the key to send a result back under. With no middleware the task does not need this replica."""
        if not (request.has_middleware and request.may_be_task) or request.task is None:
            yield None
            return
        key = next(self._relay.ids)
        self._expected[key] = _Expected(asyncio.get_running_loop().create_future(), request.task)
        try:
            yield key
        finally:
            del self._expected[key]

    async def result(self, key: str, request: Request, task: Json) -> Json:
        """The request is cancelled if the task ends with none."""
        outcome, running = self._expected[key]
        reading = replace(request, params={"taskId": task["id"]})
        while not (await asyncio.wait([outcome], timeout=self._interval))[0]:
            with suppress(UnavailableError):
                if (await self._tasks.read(reading))["status"] not in RUNNING:
                    running.cancel()
        if "error" in (ended := outcome.result()):
            raise RpcError(**ended["error"])
        return ended["result"]  # type: ignore[no-any-return]

    async def _on_result(self, message: Json, _: Emit) -> Any:
        if (expected := self._expected.get(message["key"])) is None or expected.outcome.done():
            raise RpcError(names.INTERNAL_ERROR, STOPPED)
        expected.outcome.set_result(message["outcome"])
        return await expected.running

    # Where the function runs.

    def send_back(self, key: str, request: Request, function: asyncio.Task[Json]) -> asyncio.Task[Json]:
        running = asyncio.Task(self._send_back(key, request, function), context=Context())
        running.add_done_callback(lambda _: function.cancel())  # if it was cancelled before its first step
        return running

    async def _send_back(self, key: str, request: Request, function: asyncio.Task[Json]) -> Any:
        with suppress(Exception):
            await function
        message = {"key": key, "outcome": outcome_of(function, request)}
        while True:
            with suppress(UnavailableError):
                try:
                    return await self._relay.ask(holder_of(key), "task.result", message)
                except GoneError:
                    self._relay.check_not_recovering()
                    raise RpcError(names.INTERNAL_ERROR, STOPPED) from None
            await asyncio.sleep(RETRY_PAUSE)
