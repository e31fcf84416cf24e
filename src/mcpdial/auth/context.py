"""Errors that name the server, and safe ways to run the user's functions and read their tokens."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeAlias

from ..errors import AuthError, ConfigError, McpError, Option
from ..transports.auth import AuthContext

TokenSource: TypeAlias = str | os.PathLike[str] | Callable[[], str | Awaitable[str]]

FUNCTION_TIMEOUT = 60.0
HEADER_SAFE = re.compile(r"[!-~]+")


def auth_error(context: AuthContext, text: str, *hint: str | Option, status: int | None = None) -> AuthError:
    """The text is masked here. Whatever a hint takes from a server has to be quoted by the caller."""
    error = AuthError(f"{context.name}: {context.secrets.quote(text)}", status=status)
    return error.with_hint(*hint) if hint else error


def with_cause(context: AuthContext, error: AuthError, cause: McpError) -> AuthError:
    """Retell one error at the end of another, hints included."""
    text = cause.describe(lambda hint: "").removeprefix(f"{context.name}: ")
    error.hints += (("Cause: ", text), *cause.hints)
    return error


async def call_user(
    context: AuthContext, what: str, function: Callable[..., Any], *args: Any, seconds: float | None = None
) -> Any:
    """Run a function of the user's. Its failure must not be taken for one of the network's."""
    seconds = seconds or FUNCTION_TIMEOUT
    try:
        async with asyncio.timeout(seconds) as limit:
            return await context.call_user(function, *args)
    except Exception as error:
        if limit.expired():
            raise auth_error(context, f"{what} did not return within {seconds:g} s.") from None
        said = f"{type(error).__name__}: {error}"
        # A database's error may quote what it was given, and a traceback would show that unmasked.
        raise auth_error(context, f"{what} failed: {said}") from (error if context.secrets.mask(said) == said else None)


def check_source(source: object, what: str) -> None:
    if not (callable(source) or isinstance(source, os.PathLike)):
        clean_token(source, what)


def clean_token(token: object, what: str) -> str:
    """A token as people paste it, without the scheme and the line end."""
    if not isinstance(token, str):
        raise ConfigError(f"{what} must be text, not {type(token).__name__}.")
    token = re.sub(r"(?i)^bearer\s+", "", token.strip())
    if not HEADER_SAFE.fullmatch(token):
        raise ConfigError(f"{what} is empty, or holds a space or a character that no token has.")
    return token


async def query_source(context: AuthContext, source: TokenSource, what: str) -> object:
    """A file is read, and a function called, each time: they are how tokens get replaced."""
    if isinstance(source, os.PathLike):
        return read_file(source, what)
    return await call_user(context, f"the function for {what}", source) if callable(source) else source


def accept_token(context: AuthContext, given: object, what: str) -> str:
    token = clean_token(given, f"{context.name}: {what}")
    context.secrets.add(token)
    return token


async def read_token(context: AuthContext, source: TokenSource, what: str) -> str:
    return accept_token(context, await query_source(context, source, what), what)


def read_file(path: os.PathLike[str], what: str) -> str:
    try:
        return Path(path).expanduser().read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise ConfigError(f"Cannot read {what} from {os.fspath(path)}: {cause}.") from None
