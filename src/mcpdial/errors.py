"""Every exception that mcpdial raises. Each says what happened, with which server, and what to try."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .types import CallToolResult


class McpError(Exception):
    """The base of all mcpdial errors."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Errors cross process pools, and the default pickling would call __init__ with the text alone.
        return _rebuild, (type(self), self.args), self.__dict__


def _rebuild(cls: type[McpError], args: tuple[Any, ...]) -> McpError:
    error = cls.__new__(cls)
    error.args = args
    return error


class ProtocolError(McpError):
    """A rule of the protocol was broken, or the operation does not exist in this version."""


class InvalidMessageError(ProtocolError):
    """The server's answer is not JSON-RPC 2.0."""


class UnsupportedVersionError(ProtocolError):
    """The client and the server could not agree on a protocol version."""

    def __init__(self, text: str, client_versions: Sequence[str], server_versions: Sequence[str]) -> None:
        super().__init__(text)
        self.client_versions = list(client_versions)
        self.server_versions = list(server_versions)


class CapabilityError(ProtocolError):
    """The server did not declare what the operation needs, so nothing was sent."""


class OutputValidationError(ProtocolError):
    """A tool's structured result is not what was promised. `result` is None if the call was never sent."""

    def __init__(self, text: str, result: CallToolResult | None = None) -> None:
        super().__init__(text)
        self.result = result


class ServerError(McpError):
    """The server answered with a JSON-RPC error. `status` is set when that came with an HTTP error."""

    def __init__(
        self, code: int, message: str, data: Any = None, *, context: str = "", status: int | None = None
    ) -> None:
        super().__init__(f"{context}{printable(message)} (error {code})")
        self.code = code
        self.message = message
        self.data = data
        self.status = status


class ToolError(McpError):
    """A tool reported failure, and the caller asked for that to be raised."""

    def __init__(self, text: str, result: CallToolResult) -> None:
        super().__init__(text)
        self.result = result


class TransportError(McpError):
    """The server could not be reached, died, or answered outside the protocol.

    A process sets `exit_code` and `stderr`; HTTP sets `status` and `body`. `may_have_run` is false only
    when the server is known to have refused the request or never to have got it.
    """

    def __init__(
        self,
        text: str,
        *,
        may_have_run: bool = False,
        exit_code: int | None = None,
        stderr: str | None = None,
        status: int | None = None,
        body: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(text)
        self.may_have_run = may_have_run
        self.exit_code = exit_code
        self.stderr = stderr
        self.status = status
        self.body = body
        self.retry_after = retry_after


class RequestTimeoutError(McpError, TimeoutError):
    """No answer came in time."""

    def __init__(self, text: str, *, may_have_run: bool = False) -> None:
        super().__init__(text)
        self.may_have_run = may_have_run


class AuthError(McpError):
    """The server wants credentials that the client does not have, or a login failed."""

    def __init__(self, text: str, *, status: int | None = None) -> None:
        super().__init__(text)
        self.status = status


class ConfigError(McpError, ValueError):
    """A target, an option, an argument or a configuration file is wrong. Nothing was sent."""


def with_news(error: McpError, news: str) -> str:
    """An error's text with a sentence after its first line, since quoted output may follow that."""
    first, newline, rest = str(error).partition("\n")
    return f"{first.rstrip('.')}. {news}{newline}{rest}"


_UNPRINTABLE = [*range(0x09), *range(0x0B, 0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F)]
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in _UNPRINTABLE}


def printable(text: str, limit: int = 2000) -> str:
    """A server's text, cut short and with control characters spelled out, for an error or a log."""
    return text[:limit].translate(_ESCAPES) + ("..." if len(text) > limit else "")
