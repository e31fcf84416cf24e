"""`Gateway`: its options, and who may call it."""

import inspect
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from .._version import __version__
from .._wire import headers
from ..config.folders import absolute
from ..errors import ConfigError
from ..hub import AsyncHub, HubOptions
from ..hub.options import Server as Upstream
from ..server import Limits, Server, Verifier
from ..server.auth.verifier import VerifyFunction
from ..server.http.asgi import HttpError, respond
from ..server.http.guard import is_loopback
from ..server.services import Offerings
from ..transports.targets import StrPath
from .offerings import GatewayOfferings
from .token import OwnerToken
from .upstreams import Credentials, GatewaySettings

# For upstreams to be ready, before the gateway answers without them. Hosts give up on a handshake after 10 s or more.
PATIENCE = 8
STOP_IDLE = 900
_OPEN_TO_ALL = "A gateway holds its owner's logins and processes, so without a token it serves only on loopback"


class Gateway(Server):
    """Serves one upstream as it is, or a dict of them under a hub's names. See docs/gateway.md.

    The other options are those of a `Server` and of a hub.
    """

    def __init__(
        self,
        upstreams: Upstream | Mapping[str, Upstream],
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
        **options: Any,
    ) -> None:
        servers = dict(upstreams) if isinstance(upstreams, Mapping) else {"upstream": upstreams}
        hub = {key: options.pop(key) for key in options.keys() & HubOptions.__annotations__.keys() - _OF_THE_SERVER}
        limits = options.get("limits") or Limits()
        defaults: dict[str, Any] = {
            "patience": PATIENCE,
            "timeout": limits.call_time,
            "max_time": limits.task_time,
            "validate_output": False,  # the caller decides that, and would lose the result
            "per_user": True,
        }
        if auth:  # nobody uses the hub's own processes then
            defaults |= {"lazy": True, "stop_idle": STOP_IDLE}
        hub = defaults | hub | ({"auth": login} if (login := options.pop("login", None)) else {})
        servers = {name: given.server for name, given in AsyncHub(servers, **hub)._servers.items()}
        self._gateway = GatewaySettings(
            servers=servers,
            hub=hub,
            shared=_checked_shared(shared, servers),
            credentials=credentials,
            forward_headers=_checked_headers(forward_headers),
            read_only=read_only,
            search=search,
            page_size=options.get("page_size", 1000),
            keeps_identity=name is None,
        )
        self._token = OwnerToken(absolute(token_file) if token_file else None) if auth is None else None
        self._is_open = auth is False
        if self._is_open and not is_loopback(urlsplit(options.get("url") or "//localhost").hostname or ""):
            raise ConfigError(f"{_OPEN_TO_ALL}, and takes no public url.")
        super().__init__(name or "mcpdial-gateway", version, auth=auth or self._token, **options)

    def _offerings(self) -> Offerings:
        self._forwarder = GatewayOfferings(self._gateway, self._registry)
        return self._forwarder

    @property
    def token_file(self) -> Path | None:
        """Has the token that callers need over HTTP, unless `auth` was given. Asking makes the file."""
        return self._token.path if self._token is not None and self._token.value else None

    def run(self, *, port: int | None = None, host: str = "127.0.0.1") -> None:
        """As a server's. Over HTTP, it says where its token is."""
        if port is not None and self._is_open and not is_loopback(host):
            raise ConfigError(f"{_OPEN_TO_ALL}, not on {host}.")
        if port is not None and self.token_file is not None:
            print(
                f"Callers need the header 'Authorization: Bearer TOKEN'. The token is in {self.token_file}",
                file=sys.stderr,
            )
        self._gateway.has_one_client = port is None
        super().run(port=port, host=host)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        ends = [end[0] for end in (scope.get("server"), scope.get("client")) if end and end[1] is not None]
        if self._is_open and scope["type"] == "http" and not all(map(is_loopback, ends)):
            return await respond(send, 403, HttpError(403, _OPEN_TO_ALL).body)
        return await super().__call__(scope, receive, send)


_OF_THE_SERVER = set(inspect.signature(Server).parameters)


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
