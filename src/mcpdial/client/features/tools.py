"""Calls a tool: with the headers that it wants, as a task if it must be one, and with its result checked."""

import math
import re
from time import monotonic
from typing import Any, TypeVar

from ..._wire import methods, names
from ..._wire.codec import Json
from ..._wire.headers import mirrored_headers
from ...errors import Option, ServerError
from ...types import CallToolResult, OutputValidationError, Task
from ..call import Call
from . import output
from .catalog import ToolCatalog
from .definitions import Definition
from .requests import Feature, Requests
from .tasks import Tasks, created_task

T = TypeVar("T")
_UNKNOWN_TOOL = re.compile(r"(unknown|no such) tool|\btool( \S*[^:\s])? not found", re.IGNORECASE)


class Tools(Feature):
    """Calls a session's tools."""

    def __init__(self, requests: Requests, catalog: ToolCatalog, tasks: Tasks) -> None:
        super().__init__(requests)
        self._catalog = catalog
        self._tasks = tasks
        self.answered_at = -math.inf

    async def call(self, params: Json, call: Call, *, waits: bool = True, may_relist: bool = True) -> Any:
        """A CallToolResult, or a Task if the server made one and the caller does not wait."""
        name = params["name"]
        definition = self._catalog.known(name, call) or await self._catalog.before_call(name, call)
        sent = self._prepare(params, definition, call, waits)
        try:
            result = (await self._requests.send(methods.CALL_TOOL, sent, call)).result
        except ServerError as error:
            era = self._connector.last_era
            is_mismatch = era is not None and era.is_header_mismatch(error)
            if is_mismatch or error.code == names.METHOD_NOT_FOUND or _is_unknown_tool(error.message):
                self._catalog.forget()
            if not (is_mismatch and may_relist):
                raise
            return await self.call(call.round or params, call, waits=waits, may_relist=False)
        if (created := created_task(sent, result)) is not None:
            task = self._requests.typed(methods.CALL_TOOL, created, Task)
            if not waits:
                task.tool = name
                return task
            result = await self._tasks.wait_or_cancel(task, call)
        self.answered_at = monotonic()
        typed = self._requests.typed(methods.CALL_TOOL, result)
        if result.get("isError"):
            self._on_failure(typed)
        elif not definition.is_certain:
            await self._check(name, typed, call)
        elif _fault(definition, result):
            await self._check_anew(name, typed, call, definition)
        return typed

    def _prepare(self, params: Json, definition: Definition, call: Call, waits: bool) -> Json:
        if definition.unusable is not None:
            raise OutputValidationError(
                f"{self._context.name}: {params['name']!r} was not called, because its outputSchema cannot be used: "
                f"{self._context.secrets.quote(definition.unusable, 300)}."
            ).with_hint("To call it unchecked, pass ", Option("validate_output", False), ".")
        try:
            call.mirrored = mirrored_headers(definition.mirrors, params["arguments"]) if definition.mirrors else None
        except (TypeError, ValueError, RecursionError):  # sending will name the argument's fault
            call.mirrored = None
        if definition.task_support is not None and (era := self._connector.last_era):
            return params | era.task_parameters(definition.task_support, is_wanted=call.takes_task and not waits)
        return params

    async def result_of(self, task: Task | str, call: Call) -> CallToolResult:
        result: CallToolResult = self._requests.typed(methods.CALL_TOOL, await self._tasks.result(task, call))
        self.answered_at = monotonic()
        if result.is_error:
            self._on_failure(result)
        elif isinstance(task, Task) and task.tool is not None:
            await self._check(task.tool, result, call)
        return result

    def _on_failure(self, result: CallToolResult) -> None:
        result._quote = self._context.secrets.quote  # type: ignore[attr-defined]
        if _is_unknown_tool(result.text):
            self._catalog.forget()

    async def _check(self, name: str, result: CallToolResult, call: Call) -> None:
        if not self._context.settings.validate_output:
            return
        definition = await self._catalog.for_result(name, call)
        if definition is None:
            error = self._refusal(
                name, "could not be checked, because the server is too slow to list its tools", result
            )
            limit = "max_time" if monotonic() >= call.deadline else "timeout"
            error.with_hint("If the server needs longer, raise ", Option(limit), ".")
            raise error.with_hint("To go without the check, pass ", Option("validate_output", False), ".")
        if _fault(definition, result._wire):
            await self._check_anew(name, result, call, definition)

    async def _check_anew(self, name: str, result: CallToolResult, call: Call, failed: Definition) -> None:
        """The tool may have changed, or be another for this call's headers or meta. It is never called again."""
        if fault := _fault(await self._catalog.fetch(name, call) or failed, result._wire):
            raise self._refusal(
                name, f"does not fit its outputSchema: {self._context.secrets.quote(fault, 300)}", result
            )

    def _refusal(self, name: str, problem: str, result: CallToolResult) -> OutputValidationError:
        error = OutputValidationError(
            f"{self._context.name}: the result of {name!r} {problem}. The tool has run.", result
        )
        return error.with_hint("What it sent is in ", Option("result", in_python=".result"), ".")

    async def convert(self, name: str, result: CallToolResult, into: type[T], call: Call) -> T:
        structured, definition = result.raise_for_error().structured_content, None
        if type(structured) is dict and len(structured) == 1 and "result" in structured:
            definition = self._catalog.known(name, call) or await self._catalog.for_result(name, call)
        try:
            return (output.convert_wrapped if definition and definition.is_wrapped else output.convert)(
                structured, into
            )
        except Exception as error:  # whatever the type raises, the tool has run and its result must not be lost
            cause = "there is no structuredContent" if structured is None else self._context.secrets.quote(str(error))
            kind = getattr(into, "__name__", into)
            raise OutputValidationError(
                f"{self._context.name}: the result of {name!r} is not a {kind}: {cause}", result
            ) from None


def _fault(definition: Definition, result: Json) -> str | None:
    if definition.schema is None:
        return None
    if "structuredContent" not in result:
        return "there is no structuredContent"
    return next(map(str, definition.schema.faults(result["structuredContent"])), None)


def _is_unknown_tool(text: str) -> bool:
    """No error code says so, and the official SDKs report it as a failed tool."""
    return _UNKNOWN_TOOL.search(text[:300]) is not None
