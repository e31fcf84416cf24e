"""Picklable descriptions of where a server is. None of them holds a protocol version."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import urlsplit

from .._secrets import MASK, Secrets, public_url, url_secrets
from .._wire.headers import TOKEN
from ..errors import ConfigError, Option, printable
from .auth import Auth
from .custom import Transport, TransportFactory

if TYPE_CHECKING:
    from ssl import SSLContext

StrPath: TypeAlias = str | os.PathLike[str]
AS_WORDS = Option("stdio", in_python="Stdio(command, *args)")


class _Described:
    """Compared by its settings, and shown without its secrets."""

    hidden: list[str]
    """Secrets that the target could not tell by itself, such as one in the path of its URL."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(str(self))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}>"


class Stdio(_Described):
    """A server run as a child process, with no shell.

    It gets a small base set of environment variables with `env` on top, or with `inherit_env` all of them.
    A value of None in `env` leaves that variable out. With `per_user`, each user of a client has a process.
    """

    def __init__(
        self,
        command: StrPath,
        *args: StrPath,
        env: Mapping[str, str | None] | None = None,
        cwd: StrPath | None = None,
        inherit_env: bool = False,
        per_user: bool = False,
    ) -> None:
        self.command = _process_text(command, "The command")
        self.args = tuple(_process_text(arg, f"Argument {n}") for n, arg in enumerate(args, 1))
        self.env = {
            name: None if value is None else _process_text(value, f"env[{name!r}]")
            for name, value in (env or {}).items()
        }
        self.cwd = None if cwd is None else _process_text(cwd, "cwd")
        self.inherit_env = inherit_env
        self.per_user = per_user
        self.hidden = []
        if not self.command:
            raise ConfigError("The command is empty.")
        for name in self.env:
            if not isinstance(name, str) or not re.fullmatch(r"[^=\0]+", name):
                raise ConfigError("A name in env is empty, is not text, or holds '='.")

    def secrets(self) -> Secrets:
        words = "\0".join(self.args)
        in_urls = (secret for arg in self.args if "://" in arg for secret in url_secrets(arg))
        named = [*_NAMED_SECRET.findall(words), *_SECRET_MEMBER.findall(words)]
        return Secrets([*filter(None, self.env.values()), *in_urls, *named, *self.hidden])

    def __str__(self) -> str:
        secrets = self.secrets()
        words = [os.path.basename(self.command), *(public_url(a) if "://" in a else a for a in self.args)]
        line = shlex.join(secrets.mask(word) for word in words).replace(f"'{MASK}'", MASK)
        return printable(Secrets(self.hidden).mask(" ".join(line.split())), 120)


# The value in `--api-key VALUE`, `TOKEN=VALUE` or `Authorization: VALUE`.
_NAMED_SECRET = re.compile(
    r"(?:^|\0)(?:-[-\w]*(?:key|token|secret|password)\0|[-\w]*(?:key|token|secret|password|authorization)[=:])"
    r"([^\0]+)",
    re.IGNORECASE,
)
_SECRET_MEMBER = re.compile(r'(?:key|token|secret|password|authorization)\\?"\s*:\s*\\?"([^"\\]+)', re.IGNORECASE)


def _process_text(value: Any, what: str) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str):
        error = ConfigError(f"{what} must be text or a path, not {type(value).__name__}.")
        raise error.with_hint("Give each word separately: ", AS_WORDS, ".") if isinstance(text, list | tuple) else error
    if "\0" in text:
        raise ConfigError(f"{what} holds a NUL character.")
    return text


class Http(_Described):
    """A server at a URL: Streamable HTTP, or the old HTTP+SSE where that is all the server has.

    `verify` is a CA file or folder, or an SSL context. `cert` is a client certificate: one file, or a pair
    of certificate and key. `proxy` is a URL to use in place of the proxy variables.
    """

    def __init__(
        self,
        url: str,
        headers: Mapping[str, str] | None = None,
        auth: Auth | None = None,
        *,
        verify: bool | StrPath | SSLContext = True,
        cert: StrPath | tuple[StrPath, StrPath] | None = None,
        proxy: str | None = None,
    ) -> None:
        self.url = _checked_url(url, "To start a server, use ", AS_WORDS, ".")
        self.headers = checked_headers(headers or {})
        self.auth = auth
        self.verify = verify
        self.cert = cert
        self.hidden = []
        self.proxy = proxy and _checked_url(proxy, "The proxy must be one.")
        if auth is not None and not isinstance(auth, Auth):
            raise ConfigError(f"auth must come from mcpdial.auth; a {type(auth).__name__} will not do.")

    def secrets(self) -> Secrets:
        return Secrets([*self.headers.values(), *url_secrets(self.url), *url_secrets(self.proxy or ""), *self.hidden])

    def __str__(self) -> str:
        url = public_url(self.url.replace(" ", "%20"))
        return printable(self.secrets().mask(url) if self.hidden else url, 200)


def _checked_url(url: str, *hint: str | Option) -> str:
    url = str(url).strip()
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
            return url
    except ValueError:
        pass
    # Only the first word is shown: the rest of a command line may hold a secret.
    shown = printable(public_url(url.partition(" ")[0]), 200)
    raise ConfigError(f"'{shown}' is not an http:// or https:// URL.").with_hint(*hint)


# The protocol decides these, so a user's value for one is dropped.
_OWN_HEADERS = {
    "accept",
    "content-length",
    "content-type",
    "last-event-id",
    "mcp-method",
    "mcp-name",
    "mcp-protocol-version",
    "mcp-session-id",
    "transfer-encoding",
}


def checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    checked = {}
    for name, value in headers.items():
        if not isinstance(name, str) or not TOKEN.fullmatch(name):
            shown = re.split(r"[:=\s]", str(name).strip())[0]
            raise ConfigError(f"The header name that starts with {shown!r} is not a valid one.")
        if not isinstance(value, str) or not value.strip().replace("\t", " ").isprintable():
            raise ConfigError(f"The value of the header {name} must be text with no control characters.")
        if name.lower() not in _OWN_HEADERS:
            checked[name] = value.strip()
    return checked


Target: TypeAlias = Stdio | Http | Transport | TransportFactory


def as_target(target: Target | str) -> Target:
    if isinstance(target, str):
        return Http(target)
    if not isinstance(target, Target):
        kinds = "a URL, Stdio, Http, a Transport or a mcpdial.testing.Server"
        raise ConfigError(f"The target must be {kinds}, not {type(target).__name__}.")
    return target


def describe(target: Target) -> tuple[str, Secrets]:
    """What to call the server in errors and logs, and what to keep out of them."""
    if isinstance(target, Stdio | Http):
        return str(target), Secrets(target.secrets())
    return type(target).__name__, Secrets()
