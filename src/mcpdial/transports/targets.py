"""Picklable descriptions of where a server is. None of them holds a protocol version."""

from __future__ import annotations

import inspect
import os
import re
import shlex
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeAlias
from urllib.parse import urljoin, urlsplit

from .._secrets import MASK, SECRET_NAME, Secrets, public_url, url_secrets
from .._wire.headers import TOKEN
from ..errors import ConfigError, Option, printable
from .asgi import AsgiApp as AsgiApp
from .auth import Auth
from .custom import Transport, TransportFactory

if TYPE_CHECKING:
    from ssl import SSLContext

    from .asgi.application import Hold
    from .channel import Channel, ChannelPeer

StrPath: TypeAlias = str | os.PathLike[str]
# With a port, since the official SDK's guard accepts `localhost:*` and not `localhost`.
ASGI_ORIGIN = "http://localhost:8000"
AS_WORDS = Option("stdio", in_python="Stdio(command, *args)")


class _Described:
    """Compared by its settings, and shown without its secrets."""

    hidden: list[str]
    """Secrets that the target could not tell by itself, such as one in the path of its URL."""
    channel_factory: Callable[[ChannelPeer[Any], bool], Channel] | None = None
    """Makes its channels, of the old SSE kind if told, in place of `new_channel`."""

    @property
    def is_stand_in(self) -> bool:
        """Its URL or command does not say which server answers, so nothing may be stored under that."""
        return self.channel_factory is not None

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
        named = [found for each in (_NAMED_SECRET, _SECRET_MEMBER, _SECRET_SETTING) for found in each.findall(words)]
        return Secrets([*filter(None, self.env.values()), *in_urls, *named, *self.hidden])

    def __str__(self) -> str:
        secrets = self.secrets()
        words = [os.path.basename(self.command), *(public_url(a) if "://" in a else a for a in self.args)]
        line = shlex.join(secrets.mask(word) for word in words).replace(f"'{MASK}'", MASK)
        return printable(Secrets(self.hidden).mask(" ".join(line.split())), 120)


# The value in `--api-key VALUE`, `TOKEN=VALUE` or `Authorization: VALUE`.
_NAMED_SECRET = re.compile(rf"(?:^|\0)(?:-[-\w]*{SECRET_NAME}\0(?!--)|[-\w]*{SECRET_NAME}[=:])([^\0]+)")
_SECRET_MEMBER = re.compile(rf'{SECRET_NAME}\\?"\s*:\s*\\?"([^"\\]+)')
_SECRET_SETTING = re.compile(rf"[; ]\w*{SECRET_NAME}=([^;\s\0]+)")  # in a connection string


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


class Asgi(Http):
    """An ASGI application, spoken to over HTTP but with no socket. `url` is its endpoint's path, or a whole URL.

    Its lifespan lasts as long as any client of it, or as a `with` or `async with` block of this.
    """

    def __init__(
        self, app: AsgiApp, url: str = "/mcp", headers: Mapping[str, str] | None = None, auth: Auth | None = None
    ) -> None:
        if not _is_asgi(app):
            raise ConfigError(f"A {type(app).__name__} is not an ASGI application.").with_hint(_TO_GET_AN_APP)
        super().__init__(urljoin(ASGI_ORIGIN, url), headers, auth)
        self.app = app
        self._holds: list[Any] = []

    @property
    def is_stand_in(self) -> bool:
        return True

    def __str__(self) -> str:
        name = getattr(self.app, "__name__", type(self.app).__name__)
        return f"{name} at {super().__str__().removeprefix(ASGI_ORIGIN)}"

    def new_hold(self) -> Hold:
        from .asgi.application import Hold

        return Hold(self.app, str(self), self.secrets())

    def __enter__(self) -> Self:
        from .asgi.application import BlockingHold

        self._holds.append(BlockingHold(self.new_hold()).connect())
        return self

    def __exit__(self, *_: object) -> None:
        self._holds.pop().close()

    async def __aenter__(self) -> Self:
        from .asgi.application import AsyncHold

        self._holds.append(await AsyncHold(self.new_hold()).connect())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._holds.pop().aclose()


_TO_GET_AN_APP = "Of a server on the official SDK give streamable_http_app(), and of one on fastmcp http_app()."


def _is_asgi(app: Any) -> bool:
    try:
        inspect.signature(app).bind("scope", "receive", "send")
    except (TypeError, ValueError):
        return False
    return not inspect.isclass(app) or hasattr(app, "__await__")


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
"""Where a server is. A `Server` is one too, and a URL or an ASGI application may stand for one."""


def as_target(target: Target | AsgiApp | str) -> Target:
    if isinstance(target, str):
        return Http(target)
    if isinstance(target, Target):
        return target
    if _is_asgi(target):
        return Asgi(target)
    kinds = "a URL, Stdio, Http, a Transport, a Server or an ASGI application"
    error = ConfigError(f"The target must be {kinds}, not {type(target).__name__}.")
    raise error.with_hint(_TO_GET_AN_APP) if hasattr(target, "tool") else error


def describe(target: Target) -> tuple[str, Secrets]:
    """What to call the server in errors and logs, and what to keep out of them."""
    if isinstance(target, Stdio | Http):
        return str(target), Secrets(target.secrets())
    return type(target).__name__, Secrets()
