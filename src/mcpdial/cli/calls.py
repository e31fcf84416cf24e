"""Prints how a tool call ended, whether it was waited for or collected as a task."""

from collections.abc import Callable

from .. import CallToolResult, OutputValidationError, Task, ToolError
from .output import show_either, show_json, status
from .results import emit_result, masked, parts_of


def finish_call(
    name: str, call: Callable[[], CallToolResult | Task], output: str | None, *, is_json: bool, validate: bool = True
) -> CallToolResult | Task:
    """Raises ToolError if the tool has failed."""
    try:
        result = call()
    except OutputValidationError as error:
        if error.result is None:
            raise
        if validate:
            emit_result(error.result, output, is_json=is_json)  # the tool has run, so what it said must not be lost
            raise
        result = error.result  # the shell's client checks every result
    status()
    if isinstance(result, Task):
        show_either(result.to_dict(), result.task_id, is_json=is_json)
    elif result.is_error:
        result = masked(result)
        if is_json:
            show_json(result.to_dict())
        reason = result.text or "\n".join(part.body for part in parts_of(result) if isinstance(part.body, str))
        raise ToolError(f"{name} failed: {reason or 'it gave no reason.'}", result)
    else:
        emit_result(result, output, is_json=is_json)
    return result
