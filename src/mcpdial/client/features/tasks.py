"""Waits for a tool call that the server runs as a task: the tasks extension, and the 2025-11-25 form."""

import math
from time import monotonic
from typing import Any

from ..._wire import methods, names
from ..._wire.codec import Json
from ..._wire.methods import Method
from ...errors import ConfigError, McpError, ProtocolError, RequestTimeoutError, ServerError, TransportError, printable
from ...types import Progress, Task
from ..call import Call
from .requests import Feature

DEFAULT_POLL_INTERVAL, MIN_POLL_INTERVAL = 0.5, 0.01


def id_of(task: Task | str) -> str:
    if not isinstance(task, Task | str):
        raise ConfigError(f"A task is a Task or its id, not {type(task).__name__}.")
    return task if isinstance(task, str) else task.task_id


def created_task(params: Json, result: Json | None) -> Any:
    """The task that a call's result stands for, if it stands for one."""
    if result is None:
        return None
    return result if result.get("resultType") == "task" else result.get("task") if "task" in params else None


class Tasks(Feature):
    """Polls for, or waits on, a session's tasks."""

    async def get(self, task: Task | str, call: Call) -> Task:
        return await self._requests.value(methods.GET_TASK, {"taskId": id_of(task)}, call)  # type: ignore[no-any-return]

    async def result(self, task: Task | str, call: Call) -> Any:
        era = await self._connector.ready(call)
        return await (self._poll if era.polls_tasks else self._wait)(id_of(task), call)

    async def wait_or_cancel(self, task: Task, call: Call) -> Any:
        """The result of a task that a call has just made, which is cancelled if the wait is given up."""
        try:
            return await self.result(task, call)
        except BaseException as error:
            if isinstance(error, TransportError | RequestTimeoutError):
                error.may_have_run = True
            if isinstance(error, TransportError):  # nobody gave it up, so it may yet be collected
                error.with_hint(f"The task's id is {printable(task.task_id, 200)!r}.")
            elif not isinstance(error, ServerError) and (era := self._connector.era):
                cancelling = call.background_copy(self._context.settings.timeout, math.inf)
                era.connection.send_unawaited(era, methods.CANCEL_TASK, {"taskId": task.task_id}, cancelling)
            raise

    def _is_outage(self, error: McpError) -> bool:
        if isinstance(error, TransportError):
            is_gone = error.stderr is not None or self._connector.is_given_up
            return not is_gone and (error.status or 500) in (429, 500, 502, 503, 504)
        return isinstance(error, ServerError) and error.code == names.UNAVAILABLE

    async def _patiently(self, method: Method, params: Json, call: Call, *, outlasts_outage: bool = True) -> Any:
        """A long task must not be lost to a moment's outage, or to a rate limit."""
        give_up_at = min(monotonic() + call.timeout, call.deadline) if outlasts_outage else 0
        while True:
            try:
                return await self._requests.result(method, params, call)
            except TransportError as error:
                wait = max(error.retry_after or 0, DEFAULT_POLL_INTERVAL)
                is_limited = error.status == 429  # so the server is there, and the task goes on
                if not self._is_outage(error) or monotonic() + wait > (call.deadline if is_limited else give_up_at):
                    raise
            await self._context.sleep(wait)

    async def _get_patiently(self, task_id: str, call: Call) -> Task:
        wire = await self._patiently(methods.GET_TASK, {"taskId": task_id}, call)
        return self._requests.typed(methods.GET_TASK, wire)  # type: ignore[no-any-return]

    async def _poll(self, task_id: str, call: Call) -> Any:
        answered: set[str] = set()
        reports, reported = 0, None
        while True:
            task = await self._get_patiently(task_id, call)
            wire = task._wire
            if task.status == "completed":
                return wire.get("result")
            if task.status in ("failed", "cancelled"):
                raise self._failure(task)
            if call.on_progress is not None and task.status_message and task.status_message != reported:
                reports, reported = reports + 1, task.status_message  # the extension has no other form of progress
                progress = Progress.from_dict({"progress": reports, "message": reported})
                await self._context.run_handlers([(call.on_progress, (progress,))], call)
            asked = wire.get("inputRequests") or {}
            if isinstance(asked, dict):
                asked = {key: request for key, request in asked.items() if key not in answered}
            if asked:
                answers, _ = await self._requests.answer(asked, call)
                await self._patiently(methods.UPDATE_TASK, {"taskId": task_id, "inputResponses": answers}, call)
                answered.update(answers)
            await self._pause(task, call)

    async def _pause(self, task: Task, call: Call) -> None:
        asked = task._wire.get("pollIntervalMs")
        interval = max(asked / 1000, MIN_POLL_INTERVAL) if isinstance(asked, int | float) else DEFAULT_POLL_INTERVAL
        await self._context.sleep(min(interval, max(call.deadline - monotonic(), 0)))

    def _failure(self, task: Task) -> Exception:
        era, reason = self._connector.last_era, task.status_message or "no reason given"
        if task.status == "failed" and era is not None:
            error = task._wire.get("error") or {"code": names.INTERNAL_ERROR, "message": reason}
            return era.connection.server_error("the task", error)
        return ProtocolError(f"{self._context.name}: the task was cancelled: {self._context.secrets.quote(reason)}")

    async def _wait(self, task_id: str, call: Call) -> Any:
        """`tasks/result` answers when the task ends, and brings its requests for input meanwhile."""
        has_ended = False
        while True:
            try:
                return await self._patiently(methods.TASK_RESULT, {"taskId": task_id}, call, outlasts_outage=False)
            except RequestTimeoutError:
                pass  # silence is fine as long as the server still knows the task
            except McpError as error:
                if has_ended or not self._is_outage(error):  # then it is the task's own error, or its result's
                    raise
                await self._context.sleep(min(DEFAULT_POLL_INTERVAL, max(call.deadline - monotonic(), 0)))
            has_ended = (await self._get_patiently(task_id, call)).status not in ("working", "input_required")
