"""How a command fails: the exit status, and the message in words or as JSON."""

import errno
import shutil
import sys
from collections.abc import Iterable
from textwrap import TextWrapper
from typing import Any

import click

from .._wire import names
from ..errors import AuthError, ConfigError, Hint, McpError, Option, RequestTimeoutError, ServerError, TransportError
from ..types import OutputValidationError, ToolError
from .output import as_json, eprint, escape_controls, is_terminal, one_line

Failure = McpError | click.ClickException | OSError

# As a shell reports a death by SIGINT and by SIGPIPE.
INTERRUPTED, PIPE_CLOSED = 130, 141
# The first that fits counts.
_STATUSES = {ToolError: 1, ConfigError: 2, TransportError: 3, AuthError: 5, RequestTimeoutError: 6, McpError: 4}
_DETAILS = {
    "code": "code",
    "data": "data",
    "status": "httpStatus",
    "exit_code": "serverExitCode",
    "stderr": "serverStderr",
    "may_have_run": "mayHaveRun",
    "server_versions": "serverVersions",
}
ANSWER_ADVICE = "Off a terminal, answer a server's questions with --answer. `--answer decline` shows what it asks."
_ROOT = "Give the server a folder with --root."
_NO_MODEL = "mcpdial has no model to offer."
_OFFERS = {"elicitation": ANSWER_ADVICE, "roots": _ROOT, "sampling": _NO_MODEL}
# With these, a server says that the fault is in the request. With any other, its stderr may have the cause.
_CALLERS_FAULTS = (
    *(names.METHOD_NOT_FOUND, names.INVALID_PARAMS, names.LEGACY_RESOURCE_NOT_FOUND, names.URL_ELICITATION_REQUIRED),
    *names.STATELESS_ERRORS,
)
# The flags that are not spelled like the option.
_FLAGS = {
    "login_command": "`mcpdial login`",
    "login_timeout": "--timeout",
    "own_client": "--client-id and --redirect-uri",
    "params": "--param",
    "scopes": "--scope",
    "send_resource": "--no-resource",
    "stdio": "'stdio:COMMAND ARGUMENT...'",
    "trusted_hosts": "--trusted-host",
    "validate_output": "--no-validate",
    "verify": "--cacert FILE",
}
# What is said in place of a hint whose option has no flag.
_NO_FLAG = {
    "auth": "Check the credentials you gave.",
    "login": "To log in with a browser, leave them out and run `mcpdial login`.",
    "client_credentials": "It may serve only machines: give a token with --header.",
    "on_elicitation": ANSWER_ADVICE,
    "on_sampling": _NO_MODEL,
    "roots": _ROOT,
    **dict.fromkeys(["max_users", "path", "per_user", "redirect", "restart", "result", "retry"], ""),
    **dict.fromkeys(["check_capabilities", "sampling_tools", "url_elicitation"], ""),
}


def is_closed_pipe(error: Exception) -> bool:
    """Windows reports a write to one as an invalid argument."""
    is_invalid = isinstance(error, OSError) and error.errno == errno.EINVAL and error.filename is None
    return isinstance(error, BrokenPipeError) or (is_invalid and sys.platform == "win32")


def exit_status(error: Failure) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 2)


def message_of(error: Failure) -> str:
    if isinstance(error, click.ClickException):
        return error.format_message()
    if not isinstance(error, McpError):
        return f"{error.filename or 'Cannot write the output'}: {error.strerror or error}."
    return "\n".join([error.describe(write_hint), *(_advice(error) if isinstance(error, ServerError) else ())])


def _advice(error: ServerError) -> list[str]:
    if error.code == names.MISSING_CLIENT_CAPABILITY:
        said = error.message + as_json(error.data)
        hints = [hint for kind, hint in _OFFERS.items() if kind in said]
        return hints if hints or "extension" in said else [*_OFFERS.values()]
    if error.code in _CALLERS_FAULTS or error.details:
        return []
    advice = [] if error.data is None else [f"Its details: {one_line(as_json(error.data), 2000)}"]
    if error.code == names.INTERNAL_ERROR:
        where = "" if error.stderr else " Its own log may have the cause, or --log-level debug."
        advice.append(f"The fault is inside the server.{where}")
    return advice + ([f"Its last lines on stderr:\n{error.stderr}"] if error.stderr else [])


def write_hint(hint: Hint) -> str:
    """A hint in the words of the command line."""
    for part in hint:
        if isinstance(part, Option) and part.name in _NO_FLAG:
            return _NO_FLAG[part.name]
    return "".join(_flag(part) if isinstance(part, Option) else part for part in hint)


def _flag(option: Option) -> str:
    name, value = option.name, option.value
    flag = _FLAGS.get(name) or f"--{'no-' if value is False else ''}{name.replace('_', '-')}"
    if isinstance(value, dict):
        return " ".join(f"{flag} {key}={each}" for key, each in value.items())
    if isinstance(value, bool | None):
        return flag
    return " ".join(f"{flag} {each!r}" for each in (value if isinstance(value, list) else [value]))


def to_dict(error: Failure) -> dict[str, Any]:
    kind = "UsageError" if isinstance(error, click.ClickException) else type(error).__name__
    message = "\n".join([message_of(error), *getattr(error, "__notes__", ())])
    about = {"type": kind, "message": message, "exitStatus": exit_status(error)}
    if isinstance(error, McpError):
        about |= {key: value for name, key in _DETAILS.items() if (value := getattr(error, name, None)) is not None}
    if isinstance(error, OutputValidationError) and error.result is not None:
        about["result"] = error.result.to_dict()
    return about


def report(error: Failure, *, is_json: bool) -> None:
    if is_json:
        eprint(as_json({"error": to_dict(error)}))
        return
    text = f"mcpdial: {to_dict(error)['message']}"
    if is_terminal(sys.stderr) and not isinstance(error, ToolError):
        wrapper = TextWrapper(shutil.get_terminal_size().columns, break_long_words=False, break_on_hyphens=False)
        text = "\n".join(map(wrapper.fill, escape_controls(text).split("\n")))
    eprint([("mcpdial:", "red"), (text.removeprefix("mcpdial:"), "")])
    if isinstance(error, click.UsageError) and error.ctx is not None:
        eprint(f"Usage: {' '.join([error.ctx.command_path, *error.ctx.command.collect_usage_pieces(error.ctx)])}")
        eprint(f"Try '{error.ctx.command_path} --help' for more.")


def suggestion(name: str, known: Iterable[str], likeness: float = 0.6) -> str:
    """A sentence that offers the nearest name, with a space before it, or nothing."""
    from difflib import get_close_matches

    by_lower_case = {each.lower(): each for each in known}
    near = get_close_matches(name.lower(), by_lower_case, 1, likeness)
    return f" Did you mean {by_lower_case[near[0]]!r}?" if near else ""


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    listed = list(known)
    few = ", ".join(listed[:12]) + (f" and {len(listed) - 12:,} more" if len(listed) > 12 else "")
    hint = suggestion(name, listed) or (f" Choose from: {few}." if listed else " There are none.")
    return f"There is no {what} {name!r}.{hint}"
