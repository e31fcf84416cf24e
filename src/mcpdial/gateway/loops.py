"""Keeps a gateway from being its own upstream, as it would be in a host's file that lists it among the servers.

Most such entries can be told by their words. For the rest, a gateway marks each process and request that it makes, and
refuses what comes back to it with such a mark.
"""

import os
import re
import shlex
import socket
from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ..config.setup import ServerSetup
from ..server.http.guard import is_loopback
from ..transports.targets import Http, Stdio

VARIABLE, HEADER = "MCPDIAL_VIA", "Mcpdial-Via"
LEADS_BACK = "The upstream {!r} leads back to this gateway, which cannot be its own upstream."
_SHELLS = re.compile(r"(ba|da|z|fi)?sh|cmd|pwsh|powershell", re.IGNORECASE)


def _target_of(server: Any) -> Stdio | Http | None:
    target = server.target if isinstance(server, ServerSetup) else None
    return target if isinstance(target, Stdio | Http) and not target.is_stand_in else None


def _words(target: Stdio) -> list[str]:
    """With those of a line that it gives to a shell, and with `--option=value` as two."""
    words = [target.command, *target.args]
    if _SHELLS.fullmatch(Path(target.command).stem):
        with suppress(ValueError):
            words = [part for word in words for part in shlex.split(word.replace("\\", "\\\\"))]
    return [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]


def serves_file(server: ServerSetup, file: Path, name: str | None) -> bool:
    """Whether it runs a gateway for this file, or for the server that has this `name` in it."""
    if not isinstance(target := _target_of(server), Stdio) or "gateway" not in (words := _words(target)):
        return False
    before, after = words[: words.index("gateway")], words[words.index("gateway") + 1 :]
    if name is not None and name not in after:
        return False
    if "--config" not in after[:-1]:
        return name is not None and any("mcpdial" in word for word in before)
    path = os.path.expanduser(os.path.expandvars(after[after.index("--config") + 1]))
    return os.path.realpath(Path(target.cwd or ".", path)) == os.path.realpath(file)


def is_at(server: Any, listening: tuple[str, int] | None, public_url: str | None) -> bool:
    """Whether it is at one of the gateway's addresses, or is a bridge to one, as mcp-remote is."""
    target = _target_of(server)
    for word in [target.url] if isinstance(target, Http) else _words(target) if target else []:
        with suppress(ValueError):
            if (url := urlsplit(word)).scheme not in ("http", "https") or not url.hostname:
                continue
            if public_url and word.partition("?")[0].rstrip("/") == public_url.rstrip("/"):
                return True
            if listening and (url.port or 80) == listening[1] and _reaches(url.hostname, listening[0]):
                return True
    return False


def _reaches(host: str, bound: str) -> bool:
    is_any = bound in ("0.0.0.0", "::") or "localhost" in (host, bound)
    return host == bound or (is_any and is_loopback(host) and (is_loopback(bound) or bound in ("0.0.0.0", "::")))


def _mark_of(target: Stdio | Http) -> str:
    """The same in each run, since a lazy server's lists are stored under its variables and headers."""
    if isinstance(target, Http):
        what: Any = target.url, socket.gethostname()
    else:  # a wrapper may add to PATH each time round
        env = sorted((name, value or "") for name, value in target.env.items() if not name.endswith("PATH"))
        what = target.command, target.args, env, os.path.realpath(target.cwd or ".")
    return sha256(ascii(what).encode()).hexdigest()[:16]


def marked(server: Any, *, serves_http: bool) -> Any:
    """A request can come back only to a gateway on HTTP, so the others tell a remote server nothing."""
    target, earlier = copy(_target_of(server)), os.environ.get(VARIABLE, "").split()
    if isinstance(target, Stdio):
        target.env = target.env | {VARIABLE: " ".join([*earlier, _mark_of(target)])}
    elif isinstance(target, Http) and (marks := [*earlier, _mark_of(target)] if serves_http else earlier):
        target.headers = target.headers | {HEADER: " ".join(marks)}
    return server if target is None else replace(server, target=target)


def leading_back(servers: Mapping[str, Any], marks: str) -> str | None:
    """The upstream that has led to a process or a request with these marks."""
    found = (name for name, each in servers.items() if (target := _target_of(each)) and _mark_of(target) in marks)
    return next(found, None) if marks else None
