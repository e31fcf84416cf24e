"""Starts a server's process: which program, in what environment."""

import os
import sys

from ...errors import TransportError
from ..targets import AS_WORDS, Stdio

if sys.platform == "win32":
    from .windows import WindowsTree as ProcessTree
    from .windows import which
else:
    from shutil import which

    from .posix import PosixTree as ProcessTree

__all__ = ["ProcessTree", "launch"]

# What programs need in order to run at all. Any other variable may be a secret.
_BASE_VARIABLES = frozenset(
    """
    PATH HOME USER LOGNAME SHELL TERM TMPDIR TZ LANG LANGUAGE
    XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_RUNTIME_DIR XDG_STATE_HOME
    HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy all_proxy no_proxy
    SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS
    APPDATA COMSPEC HOMEDRIVE HOMEPATH LOCALAPPDATA PATHEXT PROCESSOR_ARCHITECTURE PROGRAMDATA PROGRAMFILES
    PROGRAMFILES(X86) SYSTEMDRIVE SYSTEMROOT TEMP TMP USERNAME USERPROFILE WINDIR
    """.split()  # noqa: SIM905
)


def environment(target: Stdio) -> dict[str, str]:
    base = {
        name: value
        for name, value in os.environ.items()
        if target.inherit_env or name in _BASE_VARIABLES or name.startswith("LC_")
    }
    # Names have no case on Windows, where os.environ holds them in capitals.
    merged = base | {name.upper() if os.name == "nt" else name: value for name, value in target.env.items()}
    return {name: value for name, value in merged.items() if value is not None}


def launch(target: Stdio, name: str) -> ProcessTree:
    env = environment(target)
    cwd = target.cwd and os.path.expanduser(target.cwd)
    if cwd is not None and not os.path.isdir(cwd):
        raise TransportError(f"{name}: cannot start the server: cwd {cwd!r} is not a folder.")
    command = os.path.expanduser(target.command)
    if os.path.dirname(command):
        command = os.path.join(cwd or "", command)
    found = which(command, path=env.get("PATH"))
    if found is None and not (os.path.dirname(command) and os.path.exists(command)):
        first, space, _ = target.command.partition(" ")
        error = TransportError(f"{name}: cannot start the server: the command {first!r} was not found.")
        if space:
            raise error.with_hint("There is no shell, so give each argument separately: ", AS_WORDS, ".")
        raise error.with_hint("Install it, or give its full path.")
    executable = os.path.abspath(found or command)
    try:
        return ProcessTree(executable, [executable, *target.args], env, cwd)
    except (OSError, UnicodeError) as error:
        raise TransportError(f"{name}: cannot start the server: {error}") from None
