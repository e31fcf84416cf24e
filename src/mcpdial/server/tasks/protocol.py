"""Tasks on the wire: the extension of the stateless protocol, and the form of 2025-11-25."""

import asyncio
import time
from datetime import UTC, datetime

from ..._runtime.cancellation import cancel_all
from ..._wire import methods, names, versions
from ..._wire.codec import Json
from ..._wire.envelope import meta_of
from ..errors import RpcError, ToolFailure, UnavailableError, invalid_params, method_not_found
from ..request import Request
from .jobs import Tasks

METHODS = {each.name for each in (methods.GET_TASK, methods.UPDATE_TASK, methods.CANCEL_TASK, methods.TASK_RESULT)}
LEGACY_CAPABILITY: Json = {"cancel": {}, "requests": {"tools": {"call": {}}}}
MIN_POLL_INTERVAL, MAX_POLL_INTERVAL = 0.05, 5
# For which a `tasks/result` that is waiting rides out an outage of the store.
PATIENCE = 30
_RUNNING = ("working", "input_required")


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


def _poll_interval(task: Json) -> float:
    """A tenth of its age, so that a short task is seen to end soon and a long one costs little."""
    return min(max((time.time() - float(task["created_at"])) / 10, MIN_POLL_INTERVAL), MAX_POLL_INTERVAL)


def _timestamp(when: float) -> str:
    return datetime.fromtimestamp(when, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _wire(request: Request, task: Json) -> Json:
    has_failed = not request.is_stateless and task.get("result", {}).get("isError")
    unit = "Ms" if request.is_stateless else ""
    return {
        "taskId": task["id"],
        "status": "failed" if has_failed else task["status"],
        "createdAt": _timestamp(task["created_at"]),
        "lastUpdatedAt": _timestamp(task["updated_at"]),
        f"ttl{unit}": int((task["expires_at"] - task["created_at"]) * 1000),
        f"pollInterval{unit}": int(_poll_interval(task) * 1000),
    } | ({"statusMessage": task["message"]} if task["message"] else {})


def created(request: Request, task: Json) -> Json:
    wire = _wire(request, task) | {"status": "working"}
    return wire | {"resultType": "task"} if request.is_stateless else {"task": wire}


async def answer_stateless(tasks: Tasks, request: Request) -> Json:
    if request.method == methods.TASK_RESULT.name:
        raise method_not_found(request.method)
    require_extension(request)
    task = await tasks.read(request)
    if request.method == methods.GET_TASK.name:
        result = task.get("result") and {"resultType": "complete"} | task["result"]
        details = {"inputRequests": task["asked"], "result": result, "error": task.get("error")}
        return _wire(request, task) | {name: value for name, value in details.items() if value}
    if request.method == methods.UPDATE_TASK.name:
        if not isinstance(answers := request.params.get("inputResponses"), dict):
            raise invalid_params("inputResponses must be an object")
        if answers := {key: answers[key] for key in task["asked"] if key in answers}:
            await tasks.answer(request, answers)
    elif task["status"] in _RUNNING:
        await tasks.cancel(request, task)
    return {}


async def answer_legacy(tasks: Tasks, request: Request) -> Json:
    if request.method == methods.UPDATE_TASK.name or not has_legacy_form(request.protocol_version):
        raise method_not_found(request.method)
    task = await tasks.read(request)
    if request.method == methods.GET_TASK.name:
        return _wire(request, task)
    if request.method == methods.CANCEL_TASK.name:
        if task["status"] not in _RUNNING or (task := await tasks.cancel(request, task))["status"] != "cancelled":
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
    """Meanwhile it puts the task's questions to the client."""
    asking: dict[str, asyncio.Task[tuple[Json, dict[str, str]]]] = {}
    read_at = time.monotonic()

    async def ask(key: str, question: Json) -> tuple[Json, dict[str, str]]:
        assert request.ask_client is not None
        try:
            return {key: await request.ask_client(question["method"], _related(question["params"], task))}, {}
        except ToolFailure as failure:
            return {}, {key: str(failure)}

    try:
        while task["status"] in _RUNNING:
            await cancel_all([asking.pop(key) for key in asking.keys() - task["asked"].keys()])
            asking |= {key: asyncio.Task(ask(key, each)) for key, each in task["asked"].items() if key not in asking}
            await asyncio.sleep(min(_poll_interval(task), 1))
            try:
                task, read_at = await tasks.read(request), time.monotonic()
                for key in [key for key in task["asked"] if key in asking and asking[key].done()]:
                    await tasks.answer(request, *asking[key].result())
            except UnavailableError:
                if time.monotonic() > read_at + PATIENCE:
                    raise
        return task
    finally:
        await cancel_all(asking.values())
