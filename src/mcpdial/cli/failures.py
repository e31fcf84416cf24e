"""How a command fails: the exit status, and the message in words or as JSON."""

import shutil
import sys
from collections.abc import Iterable
from textwrap import TextWrapper
from typing import Any

import click

from .. import (
    AuthError,
    ConfigError,
    McpError,
    OutputValidationError,
    RequestTimeoutError,
    ServerError,
    ToolError,
    TransportError,
)
from .output import as_json, eprint, escape_controls, is_terminal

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
_MISSING_CAPABILITY = -32021
_NEEDS_TERMINAL = "mcpdial answers a server's questions only on a terminal, and has no model or roots to offer."
# The library's advice names Python arguments. A key is long enough not to turn up in a server's own text.
_ADVICE = {
    "No stored login will do, and none may be started here. ": "Give a token with --header, or ",
    "Log in with mcpdial.auth.login()": "log in with `mcpdial login`",
    ", and OAuth(scopes=": " (with --scope ",
    "Give credentials with Http(url, auth=...) or headers={'Authorization': ...}.": "Check the credentials you gave.",
    "use auth=mcpdial.auth.OAuth()": "leave them out and run `mcpdial login`",
    "To start a server, use Stdio(command, *args).": "",
    "give each argument separately: Stdio(command, *args)": "do not quote the command and its arguments as one word",
    "Http(url, verify=path)": "--cacert FILE",
    "expected, raise max_message_size": "expected, raise --max-message-size",
    ", raise connect_timeout.": ", raise --connect-timeout.",
    "needs longer, raise timeout": "needs longer, raise --timeout",
    "needs longer, raise max_time": "needs longer, raise --max-time",
    "protocol_version is": "--protocol-version is",
    "make the client with validate_output=False": "pass --no-validate",
    ", and .result has what it sent": "",
    " If running it twice is harmless, pass retry=True.": "",
    **dict.fromkeys(["Pass on_elicitation=...", "Pass on_sampling=...", "Pass roots=..."], _NEEDS_TERMINAL),
    "OAuth(client_id=..., redirect_uri=...)": "--client-id and --redirect-uri",
    "pass client_metadata_url": "pass --client-metadata-url",
    "ignore_issuer_slash=True": "--ignore-issuer-slash",
    "assume_pkce=True": "--assume-pkce",
    "send_resource=False": "--no-resource",
    "see send_resource and params": "see --no-resource and --param",
    "params={'audience': ...}": "--param audience=...",
    "as resource=": "as --resource",
    "not from issuer=": "not from --issuer ",
    "pass issuer=": "pass --issuer ",
    "pass scopes=": "pass --scope",
    "pass trusted_hosts=": "pass --trusted-host with ",
    "If OAuth() must not add offline_access, pass offline_access=False": (
        "To leave out offline_access, pass --no-offline-access"
    ),
    "Check client_id, and its": "Check --client-id, and its",
    "need auth_method= or key_audience=": "need --auth-method or --key-audience",
    "pass key_certificate=": "pass --key-certificate",
    "despite dpop=True": "despite --dpop",
    "or change redirect_uri": "or change --redirect-uri",
    "It may want ClientCredentials.": "It may serve only machines: give a token with --header.",
    "login_timeout sets": "--timeout sets",
}


def exit_status(error: Failure) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 2)


def message_of(error: Failure) -> str:
    if isinstance(error, click.ClickException):
        return error.format_message()
    if not isinstance(error, McpError):
        return f"{error.filename or 'Cannot write the output'}: {error.strerror or error}."
    text = str(error)
    if isinstance(error, ServerError):
        return f"{text}\n{_NEEDS_TERMINAL}" if error.code == _MISSING_CAPABILITY else text
    for in_python, here in {} if isinstance(error, ToolError) else _ADVICE.items():
        text = text.replace(in_python, here)
    return text.rstrip()


def to_dict(error: Failure) -> dict[str, Any]:
    kind = "UsageError" if isinstance(error, click.ClickException) else type(error).__name__
    details = {key: value for name, key in _DETAILS.items() if (value := getattr(error, name, None)) is not None}
    if isinstance(error, OutputValidationError) and error.result is not None:
        details["result"] = error.result.to_dict()
    message = "\n".join([message_of(error), *getattr(error, "__notes__", ())])
    return {"type": kind, "message": message, "exitStatus": exit_status(error)} | (
        details if isinstance(error, McpError) else {}
    )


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
    names = list(known)
    few = ", ".join(names[:12]) + (f" and {len(names) - 12:,} more" if len(names) > 12 else "")
    hint = suggestion(name, names) or (f" Choose from: {few}." if names else " There are none.")
    return f"There is no {what} {name!r}.{hint}"
