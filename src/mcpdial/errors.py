"""The exceptions that mcpdial raises. Each says what happened, with which server, and what to try.

The two that carry a tool's result are beside it, in `types.results`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

__all__ = [
    "AuthError",
    "CapabilityError",
    "ConfigError",
    "InvalidMessageError",
    "McpError",
    "ProtocolError",
    "RequestTimeoutError",
    "ServerError",
    "TransportError",
    "UnsupportedVersionError",
]


class Option(NamedTuple):
    """A setting that a hint names, so that the command line can name its own flag for it."""

    name: str
    value: object = None
    in_python: str | None = None
    """How a program gives it, if not as `name=value`."""

    def __str__(self) -> str:
        return self.in_python or (self.name if self.value is None else f"{self.name}={self.value!r}")


Hint: TypeAlias = tuple[str | Option, ...]


def in_python(hint: Hint) -> str:
    return "".join(map(str, hint))


class McpError(Exception):
    """The base of all mcpdial errors."""

    hints: tuple[Hint, ...] = ()
    """Sentences that follow the first line, most of them on what to try."""
    details: tuple[str, ...] = ()
    """Paragraphs that end the text, such as what the server wrote."""

    def with_hint(self, *parts: str | Option) -> Self:
        self.hints += () if parts in self.hints else (parts,)
        return self

    def with_details(self, text: str) -> Self:
        self.details += (text,) if text else ()
        return self

    def describe(self, write_hint: Callable[[Hint], str] = in_python) -> str:
        """The whole text. A hint that is written as nothing is left out."""
        first, newline, rest = super().__str__().partition("\n")
        if hints := " ".join(filter(None, map(write_hint, self.hints))):
            first = f"{first.rstrip('.')}. {hints}"
        return "\n".join([first + newline + rest, *self.details])

    def __str__(self) -> str:
        return self.describe()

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


class ServerError(McpError):
    """The server answered with a JSON-RPC error. `status` is set when that came with an HTTP error."""

    stderr: str | None = None
    """The last lines of a process that is the caller's alone. They are no part of the text."""

    def __init__(
        self, code: int, message: str, data: Any = None, *, context: str = "", status: int | None = None
    ) -> None:
        super().__init__(f"{context}{printable(message)} (error {code})")
        self.code = code
        self.message = message
        self.data = data
        self.status = status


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


_UNPRINTABLE = [*range(0x09), *range(0x0B, 0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F)]
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in _UNPRINTABLE}


def printable(text: str, limit: int = 2000) -> str:
    """A server's text, cut short and with control characters spelled out, for an error or a log."""
    return text[:limit].translate(_ESCAPES) + ("..." if len(text) > limit else "")
