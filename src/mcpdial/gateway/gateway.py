"""`Gateway`: its options, and who may call it."""

import inspect
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self
from urllib.parse import urlsplit

from .._version import __version__
from .._wire import headers
from ..config.entries import ConfigEntry
from ..config.files import read_config
from ..config.folders import absolute
from ..config.setup import ServerSetup, take_patterns
from ..config.variables import InputHandler
from ..errors import ConfigError
from ..hub import AsyncHub, HubOptions
from ..hub.options import Server as Upstream
from ..server import Limits, Server, Verifier
from ..server.auth.verifier import VerifyFunction
from ..server.http.asgi import HttpError, respond
from ..server.http.guard import is_loopback
from ..server.services import Offerings
from ..transports.targets import StrPath, as_target
from . import loops
from .files import FollowedFile, Sources
from .offerings import GatewayOfferings
from .token import OwnerToken
from .upstreams import EVERYTHING, Credentials, GatewaySettings

if TYPE_CHECKING:
    from .log import MessageLog

STOP_IDLE = 900
_OPEN_TO_ALL = "A gateway holds its owner's logins and processes, so without a token it serves only on loopback"


class Gateway(Server):
    """Serves one upstream as it is, or a dict of them under a hub's names. See docs/gateway.md.

    The other options are those of a `Server` and of a hub.
    """

    def __init__(
        self,
        upstreams: Upstream | Mapping[str, Upstream] | Sources,
        name: str | None = None,
        version: str = __version__,
        *,
        auth: Verifier | VerifyFunction | Literal[False] | None = None,
        token_file: StrPath | None = None,
        credentials: Credentials | None = None,
        shared: Iterable[str] = (),
        forward_headers: Iterable[str] = (),
        read_only: bool = False,
        search: bool = False,
        log: StrPath | None = None,
        **options: Any,
    ) -> None:
        given, files = upstreams if isinstance(upstreams, Sources) else (upstreams, [])
        given = given if isinstance(given, Mapping) else {"upstream": given}
        hub = {key: options.pop(key) for key in options.keys() & HubOptions.__annotations__.keys() - _OF_THE_SERVER}
        limits = options.get("limits") or Limits()
        defaults: dict[str, Any] = {
            "timeout": limits.call_time,
            "max_time": limits.task_time,
            "validate_output": False,  # the caller decides that, and would lose the result
            "per_user": True,
        }
        if auth not in (None, False):  # nobody uses the hub's own processes then
            defaults |= {"lazy": True, "stop_idle": STOP_IDLE}
        hub = defaults | hub | ({"auth": login} if (login := options.pop("login", None)) else {})
        hub["allow"], hub["deny"] = take_patterns(hub)
        in_files = {name: each for file in files for name, each in file.servers.items()}
        checked = AsyncHub({**given, **in_files}, **hub)
        hub["per_server"], on_input = checked._settings.per_server, hub.pop("on_input", None)
        servers = {name: each.server for name, each in checked._servers.items()}
        fixed = {name: _resolved(each, on_input) for name, each in servers.items() if name not in in_files}
        self._gateway = GatewaySettings(
            fixed={name: each for name, each in fixed.items() if not getattr(each, "is_disabled", False)},
            known=set(servers),
            files=files,
            hub=hub,
            shared=_checked_shared(shared, servers),
            credentials=credentials,
            forward_headers=_checked_headers(forward_headers),
            read_only=read_only,
            search=search,
            page_size=options.get("page_size", 1000),
            keeps_identity=name is None,
            url=options.get("url"),
            log=None if log is None else _open_log(log),
        )
        self._refuse_loop(loops.leading_back(self._gateway.servers, os.environ.get(loops.VARIABLE, "")))
        self._token = OwnerToken(absolute(token_file) if token_file else None) if auth is None else None
        self._is_open = auth is False
        auth = self._token or (None if auth is False else auth)  # the server refuses an empty one, such as ""
        if self._is_open and not is_loopback(urlsplit(options.get("url") or "//localhost").hostname or ""):
            raise ConfigError(f"{_OPEN_TO_ALL}, and takes no public url.")
        super().__init__(name or "mcpdial-gateway", version, auth=auth, **options)
        self._host._settings.tap = None if self._gateway.log is None else self._gateway.log.of_caller

    @classmethod
    def from_config(cls, path: StrPath, *, only: Iterable[str] | None = None, **options: Any) -> Self:
        """A gateway to the servers in a configuration file, or to `only` some of them, as that file changes."""
        read, on_input = partial(read_config, absolute(path), project=absolute(".")), options.pop("on_input", None)
        names = None if only is None else {name: name for name in _names(only)}
        file = FollowedFile(read(), read, names, on_input=on_input and cache(on_input))
        cls._refuse_loop(next((name for name in names or () if name not in file.servers), None))
        return cls(Sources({}, [file]), **options)

    def _offerings(self) -> Offerings:
        self._forwarder = GatewayOfferings(self._gateway, self._registry, self._on_start)
        return self._forwarder

    def _on_start(self) -> None:
        """On stdio the upstreams wait for the handshake, which says what they may ask of the client."""
        if not self._gateway.has_one_client:
            self._forwarder.running_with(self._host._hosted().engine.services).upstreams.open(EVERYTHING)

    @staticmethod
    def _refuse_loop(upstream: str | None) -> None:
        if upstream is not None:
            raise ConfigError(loops.LEADS_BACK.format(upstream))

    @property
    def token_file(self) -> Path | None:
        """Has the token that callers need over HTTP, unless `auth` was given. Asking makes the file."""
        return self._token.path if self._token is not None and self._token.value else None

    def run(self, *, port: int | None = None, host: str = "127.0.0.1") -> None:
        """As a server's. Over HTTP, it says where its token is."""
        if port is not None and self._is_open and not is_loopback(host):
            raise ConfigError(f"{_OPEN_TO_ALL}, not on {host}.")
        settings = self._gateway
        settings.has_one_client, settings.listening = port is None, None if port is None else (host, port)
        if not settings.servers:
            self._refuse_loop(next(iter(settings.given), None))
        if port is not None and self.token_file is not None:
            print(
                f"Callers need the header 'Authorization: Bearer TOKEN'. The token is in {self.token_file}",
                file=sys.stderr,
            )
        super().run(port=port, host=host)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "http":
            settings = self._gateway
            send = send if settings.log is None else settings.log.on_exchange(scope, send)
            if self._is_open and not all(map(is_loopback, _addresses(scope))):
                return await respond(send, 403, HttpError(403, _OPEN_TO_ALL).body)
            for name, value in scope["headers"]:
                if name == _VIA and loops.leading_back(settings.given, value.decode("latin-1")):
                    return await respond(send, 508, HttpError(508, "A gateway cannot be its own upstream").body)
        return await super().__call__(scope, receive, send)


_OF_THE_SERVER = set(inspect.signature(Server).parameters)
_VIA = loops.HEADER.lower().encode()


def _addresses(scope: Any) -> list[str]:
    """Of the connection's two ends. A Unix socket has none."""
    return [end[0] for end in (scope.get("server"), scope.get("client")) if end and end[1] is not None]


def _resolved(server: Any, on_input: InputHandler | None) -> Any:
    """One that cannot be used stays as it is, for the hub to say why."""
    with suppress(ConfigError):
        setup = server.resolve(on_input) if isinstance(server, ConfigEntry) else server
        setup = setup if isinstance(setup, ServerSetup) else ServerSetup(setup)
        return replace(setup, target=as_target(setup.target))
    return server


def _open_log(path: StrPath) -> "MessageLog":
    from .log import MessageLog

    return MessageLog(absolute(path))


def _names(given: Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _checked_shared(given: Iterable[str], servers: Mapping[str, Any]) -> list[str]:
    for name in set(shared := _names(given)) - servers.keys():
        raise ConfigError(f"shared names {name!r}, but the gateway has no such upstream. It has: {', '.join(servers)}.")
    return shared


def _checked_headers(given: Iterable[str]) -> list[str]:
    for name in (listed := [each.lower() for each in _names(given)]):
        if headers.purpose(name) == "credential":
            raise ConfigError(f"A caller's {name} header is never passed on. Give upstreams theirs with credentials=.")
        if name.startswith(("mcp-", "content-")) or name in ("host", "accept", "connection", "last-event-id"):
            raise ConfigError(f"The {name} header belongs to one connection, and cannot be passed on.")
    return listed
