"""The two exceptions that a function raises on purpose. Any other is a crash, whose text no caller sees."""

import secrets
from collections.abc import Callable
from typing import Any, TypeAlias

from .._logs import logger
from .._wire import names
from ..errors import printable


class ToolFailure(Exception):
    """The tool could not do its job, and the model is to read why."""


class RpcError(Exception):
    """Answers the request with this JSON-RPC error."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(code, message, data)
        self.code, self.message, self.data = code, message, data

    def __str__(self) -> str:
        return f"{self.message} (error {self.code})"


OnCrash: TypeAlias = Callable[[BaseException], ToolFailure | RpcError | None]


def invalid_params(message: str, data: Any = None) -> RpcError:
    return RpcError(names.INVALID_PARAMS, message, data)


def method_not_found(method: str) -> RpcError:
    return RpcError(names.METHOD_NOT_FOUND, f"Method not found: {printable(method, 200)}")


def report_crash(error: BaseException, what: str, on_crash: OnCrash | None) -> ToolFailure | RpcError:
    """What the caller is told in place of an exception, which may hold anything."""
    try:
        if on_crash is not None and isinstance(told := on_crash(error), ToolFailure | RpcError):
            return told
    except Exception as second:
        error = second
    reference = secrets.token_hex(6)
    logger.error("%s failed (reference %s)", printable(what, 200), reference, exc_info=error)
    return ToolFailure(f"The server failed unexpectedly. Its log has more, under the reference {reference}.")
