"""Tasks on the wire: the extension of the stateless protocol, and the form of 2025-11-25."""

import asyncio
import time
from collections.abc import Awaitable
from contextlib import suppress
from datetime import UTC, datetime

from ..._runtime.cancellation import cancel_all
from ..._wire import methods, names, versions
from ..._wire.codec import Json, dump
from ..._wire.envelope import meta_of, notification
from ..context import MAX_STATUS
from ..errors import RpcError, ToolFailure, UnavailableError, invalid_params, method_not_found
from ..questions import check_capability
from ..request import Request
from .jobs import RETRY_PAUSE, Tasks

METHODS = {each.name for each in (methods.GET_TASK, methods.UPDATE_TASK, methods.CANCEL_TASK, methods.TASK_RESULT)}
LEGACY_CAPABILITY: Json = {"cancel": {}, "requests": {"tools": {"call": {}}}}
MIN_POLL_INTERVAL, MAX_POLL_INTERVAL = 0.1, 5
# How long the store may be down before a `tasks/result` that is waiting fails.
MAX_OUTAGE = 30
RUNNING = ("working", "input_required")


def _is_declared(request: Request) -> bool:
    extensions = request.client.capabilities.get("extensions")
    return isinstance(extensions, dict) and isinstance(extensions.get(names.TASKS_EXTENSION), dict)


def require_extension(request: Request) -> None:
    if not _is_declared(request):
        needed: Json = {"requiredCapabilities": {"extensions": {names.TASKS_EXTENSION: {}}}}
        raise RpcError(names.MISSING_CLIENT_CAPABILITY, "This needs the client's tasks extension", needed)


def has_legacy_form(version: str) -> bool:
    return version == versions.NEWEST_LEGACY


def asks_for_task(request: Request) -> bool:
    return isinstance(request.params.get("task"), dict) and has_legacy_form(request.protocol_version)


def takes_task(request: Request, *, is_required: bool) -> bool:
    """Whether a call of a tool that can run as a task may be answered with one."""
    if request.is_stateless:
        if is_required:
            require_extension(request)
        return _is_declared(request)
    if is_required and not asks_for_task(request):
        raise RpcError(names.METHOD_NOT_FOUND, "This tool runs only as a task")
    return asks_for_task(request)


def _age(task: Json) -> float:
    return max(time.time() - float(task["created_at"]), 0)  # another replica's clock may be ahead


def _poll_interval(task: Json) -> float:
    """A fifth of its age, so that a short task is seen to end soon and a long one costs little."""
    return min(max(_age(task) / 5, MIN_POLL_INTERVAL), MAX_POLL_INTERVAL)


def _timestamp(when: float) -> str:
    return datetime.fromtimestamp(when, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _wire(request: Request, task: Json) -> Json:
    has_failed = not request.is_stateless and task.get("result", {}).get("isError")
    # The TypeScript SDK does not fetch a failed task's result, so this is all that its user learns.
    message = _text_of(task["result"]) if has_failed else task["message"]
    unit = "Ms" if request.is_stateless else ""
    return {
        "taskId": task["id"],
        "status": "failed" if has_failed else task["status"],
        "createdAt": _timestamp(task["created_at"]),
        "lastUpdatedAt": _timestamp(task["updated_at"]),
        f"ttl{unit}": int((task["expires_at"] - task["created_at"]) * 1000),
        f"pollInterval{unit}": int(_poll_interval(task) * 1000),
    } | ({"statusMessage": message} if message else {})


def _text_of(result: Json) -> str:
    """Of its first block. A gateway's upstream may have sent anything."""
    match result.get("content"):
        case [{"text": str(text)}, *_]:
            return text[:MAX_STATUS]
    return ""


def created(request: Request, task: Json) -> Json:
    wire = _wire(request, task) | {"status": "working"}
    return wire | {"resultType": "task"} if request.is_stateless else {"task": wire}


def answer(tasks: Tasks, request: Request) -> Awaitable[Json]:
    return (_answer_stateless if request.is_stateless else _answer_legacy)(tasks, request)


async def _read(tasks: Tasks, request: Request) -> Json:
    """The poll of a new task waits a moment for news, so that a quick tool is not a poll interval late."""
    task = await tasks.read(request)
    if request.method == methods.GET_TASK.name and task["status"] == "working" and _age(task) < MIN_POLL_INTERVAL:
        await tasks.wait(request, task, MIN_POLL_INTERVAL - _age(task))
        return await tasks.read(request)
    return task


async def _answer_stateless(tasks: Tasks, request: Request) -> Json:
    if request.method == methods.TASK_RESULT.name:
        raise method_not_found(request.method)
    require_extension(request)
    task = await _read(tasks, request)
    if request.method == methods.GET_TASK.name:
        result = "result" in task and {"resultType": "complete"} | task["result"]
        details = {"inputRequests": task["asked"], "result": result, "error": task.get("error")}
        return _wire(request, task) | {name: value for name, value in details.items() if value}
    if request.method == methods.UPDATE_TASK.name:
        if not isinstance(answers := request.params.get("inputResponses"), dict):
            raise invalid_params("inputResponses must be an object")
        if answers := {key: answers[key] for key in task["asked"] if key in answers}:
            await tasks.answer(request, answers)
    elif task["status"] in RUNNING:
        await tasks.cancel(request, task)
    return {}


async def _answer_legacy(tasks: Tasks, request: Request) -> Json:
    if request.method == methods.UPDATE_TASK.name or not has_legacy_form(request.protocol_version):
        raise method_not_found(request.method)
    task = await _read(tasks, request)
    if request.method == methods.GET_TASK.name:
        return _wire(request, task)
    if request.method == methods.CANCEL_TASK.name:
        if task["status"] not in RUNNING or (task := await tasks.cancel(request, task))["status"] != "cancelled":
            raise invalid_params("The task has ended already")
        return _wire(request, task)
    task = await _until_ended(tasks, request, task)
    if "result" in task:
        return _related(task["result"], task)
    error = task.get("error") or {"code": names.INTERNAL_ERROR, "message": "The task was cancelled"}
    raise RpcError(error["code"], error["message"], error.get("data"))


def _related(members: Json, task: Json) -> Json:
    return members | {"_meta": meta_of(members) | {names.RELATED_TASK: {"taskId": task["id"]}}}


async def _until_ended(tasks: Tasks, request: Request, task: Json) -> Json:
    """Meanwhile it gives the client the task's progress and its questions."""
    asking: dict[str, asyncio.Task[None]] = {}
    read_at, reported = time.monotonic(), None
    try:
        while task["status"] in RUNNING:
            if task["progress"] != reported:
                _report(request, task, reported := task["progress"])
            for question in task["asked"].values():  # another session may have started it, and may still answer
                check_capability(request, question["method"], question["params"])
            for key in asking.keys() - task["asked"].keys():
                asking[key].cancel()
            asking = {key: each for key, each in asking.items() if key in task["asked"] or not each.done()}
            asking |= {key: asyncio.Task(_ask(tasks, request, task, key)) for key in task["asked"] if key not in asking}
            await tasks.wait(request, task, min(_poll_interval(task), 1))
            try:
                task, read_at = await tasks.read(request), time.monotonic()
            except UnavailableError:
                if time.monotonic() > read_at + MAX_OUTAGE:
                    raise
        return task
    finally:
        await cancel_all(asking.values())


def _report(request: Request, task: Json, progress: Json) -> None:
    """Under the call's token, unless this request has its own: it may be from another session."""
    if type(token := request.meta.get("progressToken")) in (str, int):
        progress = progress | {"progressToken": token}
    request.output.send(dump(notification(methods.PROGRESS.name, _related(progress, task))), is_optional=True)


async def _ask(tasks: Tasks, request: Request, task: Json, key: str) -> None:
    assert request.ask_client is not None
    question, answers, failures = task["asked"][key], {}, {}
    try:
        answers[key] = await request.ask_client(question["method"], _related(question["params"], task))
    except ToolFailure as failure:
        failures[key] = str(failure)
    while True:
        with suppress(UnavailableError):
            return await tasks.answer(request, answers, failures)
        await asyncio.sleep(RETRY_PAUSE)
