"""A function raises ToolFailure or RpcError on purpose. Any other exception is a crash, whose text no caller sees."""

import secrets
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from .._logs import logger
from .._wire import names
from .._wire.codec import Json
from ..errors import printable

# The second is how `--workers 2` with no `store` shows itself.
OTHER_PROCESS = "the server has restarted, or its processes share no store"


class ToolFailure(Exception):
    """The tool could not do its job, and the model is to read why."""


class RpcError(Exception):
    """Answers the request with this JSON-RPC error."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(code, message, data)
        self.code, self.message, self.data = code, message, data

    def __str__(self) -> str:
        return f"{self.message} (error {self.code})"


class BusyError(RpcError):
    """Nothing was run, so over HTTP the caller is told when to come back."""

    def __init__(self, message: str, retry_after: float = 1) -> None:
        super().__init__(names.SERVER_BUSY, message)
        self.retry_after = retry_after


class UnavailableError(RpcError):
    """The request needs a store or a replica that cannot be reached now. It is safe to send again."""

    def __init__(self, message: str) -> None:
        super().__init__(names.UNAVAILABLE, message)


class ScopeError(RpcError):
    """Over HTTP it becomes the challenge that makes a client ask for more scopes."""

    def __init__(self, scopes: Sequence[str]) -> None:
        super().__init__(names.FORBIDDEN, f"This needs the scope {' and '.join(scopes)}.", {"scopes": list(scopes)})
        self.scopes = scopes


class UnknownSessionError(RpcError):
    """Also for another user's."""

    def __init__(self) -> None:
        super().__init__(names.INVALID_REQUEST, "Unknown session")


class ProviderError(Exception):
    """An identity provider cannot say whether a token is good."""


OnCrash: TypeAlias = Callable[[BaseException], ToolFailure | RpcError | None]


def invalid_params(message: str, data: Any = None) -> RpcError:
    return RpcError(names.INVALID_PARAMS, message, data)


def method_not_found(method: str) -> RpcError:
    return RpcError(names.METHOD_NOT_FOUND, f"Method not found: {printable(method, 200)}")


def failed_result(failure: Exception) -> Json:
    return {"content": [{"type": "text", "text": str(failure) or "The tool failed."}], "isError": True}


def report_crash(
    error: BaseException, what: str, on_crash: OnCrash | None, headers: Mapping[str, str] | None = None
) -> ToolFailure | RpcError:
    """What the caller is told in place of an exception, which may hold anything."""
    try:
        if on_crash is not None and isinstance(told := on_crash(error), ToolFailure | RpcError):
            return told
    except Exception as second:
        error = second
    reference = secrets.token_hex(6)
    log_crash(f"{printable(what, 200)} failed (reference {reference})", error, headers or {})
    return ToolFailure(f"The server failed unexpectedly. Its log has more, under the reference {reference}.")


def log_crash(text: str, error: BaseException, headers: Mapping[str, str]) -> None:
    """An exception that quotes the request's token is logged as text, without it."""
    token = headers.get("authorization", "").rpartition(" ")[2]
    if token and token in (trace := "".join(traceback.format_exception(error))):
        logger.error("%s\n%s", text, trace.replace(token, "***").rstrip())
    else:
        logger.error("%s", text, exc_info=error)
