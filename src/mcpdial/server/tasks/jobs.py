"""Runs tasks, and keeps their records.

A record has a `state`, which only the replica that runs the task writes, and then an `outcome`, which any replica may
write. The first outcome stands, so a task that has been seen to end stays ended.
"""

import asyncio
import hashlib
import secrets
import time
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from contextvars import Context
from typing import Any, TypeAlias
from urllib.parse import quote, unquote

from ..._logs import logger
from ..._runtime.cancellation import cancel_all
from ..._wire import names
from ..._wire.codec import Json, dump, encode, plain
from ..._wire.envelope import error_response
from ..errors import (
    OTHER_PROCESS,
    BusyError,
    RpcError,
    ToolFailure,
    UnavailableError,
    failed_result,
    invalid_params,
    report_crash,
)
from ..limits import Limits
from ..questions import Call
from ..quota import Quota
from ..replicas.relay import Emit, GoneError, Relay, holder_of, is_replica
from ..request import Request
from ..threads import ThreadPool

RETRY_PAUSE = 0.5
# What a record counts for, beyond its result.
RECORD_SIZE = 1024
STOPPED = "The server stopped before the task had finished. It may have done part of its work, and is not run again."
_LOST = "The task has ended, but the server's store has lost its result. It is not run again."
_TOO_LARGE = "The task's result or question is too large for the server's store. It may have done all of its work."

# Takes a new task as `read` gives it, and returns the asyncio task whose result is to be that task's.
Announce: TypeAlias = Callable[[Json], asyncio.Task[Json]]


class _Job:
    """A task that runs here."""

    def __init__(self, key: str, call: Call, running: asyncio.Task[Json]) -> None:
        self.key, self.call = key, call
        self.running = running
        """Gives the task's result: the function's, once middleware has had it."""
        self.caller = call.request.caller
        self.created_at = time.time()
        self.saved: Json | None = None
        """What the store is known to have."""
        self.saving = asyncio.Lock()
        self.refusals = 0
        """How often in a row the store has failed its news, and yet taken a small write."""
        self.changed = asyncio.Event()
        """Wakes those who wait for a new record. It is never left set."""
        self.is_ended_elsewhere = self.is_stopped = False
        self.supervisor: asyncio.Task[None] | None = None

    def stop(self) -> None:
        """Only once, since a second cancellation would break into the function's clean-up."""
        if not self.is_stopped:
            self.is_stopped = self.call.is_cancelled = True
            self.running.cancel()
        self.call.has_news.set()

    def wake_readers(self) -> None:
        self.changed.set()
        self.changed.clear()


class Tasks:
    """Those of one replica, and its way to those of the others."""

    def __init__(self, relay: Relay, limits: Limits) -> None:
        self._relay, self._store, self._limits = relay, relay.store, limits
        self._task_time, self._keep_time = min(limits.task_time, 1e9), min(limits.task_keep_time, 1e9)
        self.threads = ThreadPool(limits)
        """Their own, so that long tasks do not hold up the calls of plain functions."""
        self._jobs: dict[str, _Job] = {}
        self._quota = Quota(limits.tasks, limits.tasks_per_caller)
        self._kept: deque[tuple[float, Hashable, int]] = deque()
        self._kept_sizes = Quota(limits.task_results, limits.task_results_per_caller)
        self._heartbeat: asyncio.Task[None] | None = None
        self._is_closing = False
        self._saved_since = 0.0
        """Every task that runs here is stored anew after this time."""
        relay.handlers["task.is_running"] = self._is_running
        relay.handlers["task.answer"] = self._on_answers
        relay.listeners["task.ended"] = self._on_ended
        relay.on_missed.append(self._save_all_again)

    # Running.

    async def adopt(self, call: Call, function: asyncio.Task[Json], announce: Announce) -> None:
        """Make a task of a call, which waits until that is stored."""
        task_id = f"{self._relay.id}-{secrets.token_urlsafe(24)}.{quote(call.request.params['name'], safe='')}"
        job = _Job(_key_of(call.request, task_id), call, function)
        self._check_room(job.caller)
        self._jobs[job.key] = job
        self._quota.add(job.caller, 1)
        try:
            if self._heartbeat is None or self._heartbeat.done():
                await self._beat()
                if self._heartbeat is None or self._heartbeat.done():
                    self._heartbeat = asyncio.Task(self._keep_beating(), context=Context())
            job.running = announce(await self._save(job) | {"id": task_id})
        except BaseException:
            self._forget(job)
            raise
        call.request.job = job
        call.go_on_as_task()
        job.running.add_done_callback(lambda _: call.has_news.set())
        job.supervisor = asyncio.Task(self._supervise(job), context=Context())
        job.supervisor.add_done_callback(lambda _: self._forget(job))

    def _check_room(self, caller: Hashable) -> None:
        while self._kept and self._kept[0][0] < time.time():
            _, owner, size = self._kept.popleft()
            self._kept_sizes.add(owner, -size)
        if self._is_closing or not self._quota.has_room(caller):
            raise BusyError("The server cannot take another task now.")
        if not self._kept_sizes.has_room(caller):
            raise BusyError("The server keeps too many results of tasks to take another now.", 60)

    def _forget(self, job: _Job) -> None:
        del self._jobs[job.key]
        self._quota.add(job.caller, -1)
        if not self._jobs and self._heartbeat is not None:
            self._heartbeat.cancel()
            self._heartbeat = None

    async def _beat(self) -> None:
        beat = {"is_alive": True, "saved_since": self._saved_since}
        await self._store.put(f"replica:{self._relay.id}", beat, self._limits.replica_time)

    async def _keep_beating(self) -> None:
        while True:
            await asyncio.sleep(min(self._limits.replica_time, 1e9) / 5)
            with suppress(UnavailableError):
                await self._beat()

    async def _save(self, job: _Job) -> Json:
        async with job.saving:
            asked = {key: each.wire for key, each in job.call.open.items()}
            news = {"status": "input_required" if asked else "working", "message": job.call.status, "asked": asked}
            news["progress"] = None if job.call.request.is_stateless else job.call.progress
            if job.saved is None or any(job.saved[name] != value for name, value in news.items()):
                expires_at = job.created_at + self._task_time + self._keep_time
                times = {"created_at": job.created_at, "updated_at": time.time(), "expires_at": expires_at}
                state, job.saved = news | times | {"scopes": job.call.request.scopes}, None
                await self._store.put(job.key, {"state": state}, expires_at - time.time())
                job.saved, job.refusals = state, 0
                job.wake_readers()
            return job.saved

    def _save_all_again(self) -> None:
        """The store may have lost them, or the news that one has been ended."""
        self._saved_since = time.time()
        for job in self._jobs.values():
            job.saved = None
            job.call.has_news.set()

    async def _supervise(self, job: _Job) -> None:
        try:
            async with asyncio.timeout(self._task_time):
                outcome = await self._follow(job) or outcome_of(job.running, job.call.request)
        except TimeoutError:
            text = f"The task took more than {self._task_time:g} s and was given up. It may have done part of its work."
            outcome = _failure(names.INTERNAL_ERROR, text)
        finally:
            job.stop()
        size = RECORD_SIZE + len(dump(outcome))
        self._kept.append((time.time() + self._keep_time, job.caller, size))
        self._kept_sizes.add(job.caller, size)
        while not job.is_ended_elsewhere and time.time() < job.created_at + self._task_time + self._keep_time:
            with suppress(UnavailableError):
                await self._put_outcome(job.key, job.saved or await self._save(job), outcome)
                break
            outcome = await self._on_refusal(job) or outcome
            await asyncio.sleep(RETRY_PAUSE)
        job.wake_readers()
        await asyncio.wait([job.running], timeout=min(self._limits.shutdown_time, 1e9))  # its clean-up

    async def _follow(self, job: _Job) -> Json | None:
        """Stores the news of a task until it ends, or gives the failure that ends it."""
        call, running = job.call, job.running
        while True:
            await call.has_news.wait()
            call.has_news.clear()
            if running.done() or job.is_stopped:
                return None
            try:
                if job.saved is None and "outcome" in await self._store.get(job.key):
                    self._on_ended({"key": job.key})
                    return None
                await self._save(job)
            except UnavailableError:
                if failure := await self._on_refusal(job):
                    return failure
                call.has_news.set()
                await asyncio.wait([running], timeout=RETRY_PAUSE)

    async def _on_refusal(self, job: _Job) -> Json | None:
        """An outage is waited out. What a working store keeps refusing would leave its caller waiting for nothing."""
        with suppress(UnavailableError):
            await self._beat()
            job.refusals += 1
            if job.refusals * RETRY_PAUSE > self._limits.replica_time:
                name = job.call.request.params["name"]
                logger.error("A task of %s has failed: its result or question is too large for the store", name)
                return _failure(names.INTERNAL_ERROR, _TOO_LARGE)
        return None

    async def _put_outcome(self, key: str, state: Json, outcome: Json) -> None:
        """With the state, in case the store has lost that."""
        times = {"updated_at": time.time(), "expires_at": time.time() + self._keep_time}
        await self._store.add(key, {"state": state, "outcome": outcome | times | {"asked": {}}}, self._keep_time)

    def _on_ended(self, message: Json) -> None:
        if (job := self._jobs.get(message["key"])) is not None:
            job.is_ended_elsewhere = True
            job.stop()

    async def _is_running(self, message: Json, _: Emit) -> bool:
        return message["key"] in self._jobs

    async def _on_answers(self, message: Json, _: Emit) -> None:
        if (job := self._jobs.get(message["key"])) is not None and not job.is_stopped:
            job.call.give_answers(message["answers"], message["failures"])
            with suppress(UnavailableError):  # so that the next read shows it
                await self._save(job)

    @property
    def running(self) -> list[asyncio.Task[Json]]:
        """Those worth waiting for at the end, when an answer can come only through another replica."""
        return [job.running for job in self._jobs.values() if self._store.is_shared or not job.call.open]

    async def close(self) -> None:
        """Those that still run fail."""
        self._is_closing = True
        for job in self._jobs.values():
            job.stop()
        supervisors = [job.supervisor for job in self._jobs.values() if job.supervisor is not None]
        try:
            if supervisors:
                await asyncio.wait(supervisors, timeout=min(self._limits.store_time, 1e9))
        finally:
            self.threads.close()
            await cancel_all([*supervisors, self._heartbeat])

    # For requests, on any replica.

    async def read(self, request: Request) -> Json:
        """The request's task, if it is its user's."""
        if not isinstance(task_id := request.params.get("taskId"), str):
            raise invalid_params("taskId must be a string")
        record = await self._store.get(key := _key_of(request, task_id))
        if "state" not in record or (task := _task_in(record, task_id))["expires_at"] < time.time():
            self._relay.check_not_recovering()
            if not self._store.is_shared and is_replica(holder := holder_of(task_id)) and holder != self._relay.id:
                raise invalid_params(f"Unknown task: {OTHER_PROCESS}.")
            raise invalid_params("Unknown task. It may have expired.")
        request.authorize(task["scopes"] or ())
        if "outcome" not in record and (reason := await self._why_gone(key, task)):
            return await self._end(key, task, _failure(names.INTERNAL_ERROR, reason))
        return task

    async def _why_gone(self, key: str, task: Json) -> str | None:
        """In doubt its replica is asked, since a full store drops a beat, and a stale one brings back an old state."""
        if (holder := holder_of(task["id"])) != self._relay.id:
            if self._relay.is_recovering:
                return None
            beat = await self._store.get(f"replica:{holder}")
            if beat and beat.get("saved_since", 0) <= task["updated_at"]:
                return None
        try:
            async with asyncio.timeout(min(self._limits.store_time, 1e9)):
                return None if await self._relay.ask(holder, "task.is_running", {"key": key}) else _LOST
        except UnavailableError:
            raise
        except (GoneError, RpcError, TimeoutError):
            return STOPPED

    async def wait(self, request: Request, task: Json, seconds: float) -> None:
        """For that long, or until there is news of a task that runs here."""
        job = self._jobs.get(_key_of(request, task["id"]))
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await (job.changed if job else asyncio.Event()).wait()

    async def cancel(self, request: Request, task: Json) -> Json:
        return await self._end(_key_of(request, task["id"]), task, {"status": "cancelled", "message": None})

    async def _end(self, key: str, task: Json, outcome: Json) -> Json:
        await self._put_outcome(key, {name: value for name, value in task.items() if name != "id"}, outcome)
        self._on_ended({"key": key})
        self._relay.post("task.ended", {"key": key}, holder_of(task["id"]))
        return _task_in(await self._store.get(key) or {"state": task, "outcome": outcome}, task["id"])

    async def answer(self, request: Request, answers: Json, failures: dict[str, str] | None = None) -> None:
        """Give a task that has been read the answers to its questions, or the reasons why there are none."""
        task_id = request.params["taskId"]
        message = {"key": _key_of(request, task_id), "answers": answers, "failures": failures or {}}
        try:
            await self._relay.ask(holder_of(task_id), "task.answer", message)
        except (GoneError, RpcError):  # an answer that comes twice is ignored
            raise UnavailableError("The replica that runs the task cannot be reached.") from None


def tool_of(request: Request) -> str:
    """The name of the tool in a request's task id. With another name, the id is that of no task."""
    return unquote(str(request.params.get("taskId")).partition(".")[2])


def _key_of(request: Request, task_id: str) -> str:
    """For another user, the same id names no record."""
    return f"task:{hashlib.sha256(dump([request.user_id, task_id])).hexdigest()}"


def _task_in(record: Json, task_id: str) -> Json:
    return {**record["state"], **record.get("outcome", {}), "id": task_id}


def _failure(code: int, message: str, data: Any = None) -> Json:
    return {"status": "failed", "message": message, "error": error_response(None, code, message, data)["error"]}


def outcome_of(running: asyncio.Task[Json], request: Request) -> Json:
    if not running.done() or running.cancelled():
        return _failure(names.INTERNAL_ERROR, STOPPED)
    try:
        try:
            return {"status": "completed", "message": None, "result": plain(running.result())}
        except RpcError as error:
            encode(error.data)
            return _failure(int(error.code), str(error.message), plain(error.data))
    except Exception as error:
        told = error if isinstance(error, ToolFailure) else report_crash(error, "A task", None, request.headers)
        return {"status": "completed", "message": None, "result": failed_result(told)}
