"""One user of a hub, and which of that user's credentials go to which server."""

from collections.abc import Collection, Container, Mapping
from typing import Any
from weakref import WeakKeyDictionary

from .._wire.headers import purpose
from ..client.base import user_caller
from ..client.call import Caller
from ..client.options import ClientSettings, UserOptions
from ..errors import ConfigError
from ..transports.auth import Auth
from .upstream import Upstream


class HubUserOptions(UserOptions, total=False):
    """The keyword arguments of a hub's `for_user`: defaults for all servers, and each one's own."""

    per_server: Mapping[str, UserOptions]


# Options are checked by making a caller from one of these, since the hub may have yet to connect.
_AT_URL, _PROCESS = (Caller(ClientSettings(), frozenset(), is_http=each) for each in (True, False))


class HubUser:
    """A user's options, and a caller for each server.

    `urls` are those of the `servers` that are at a URL. `removed` are the names that the hub once had.
    """

    def __init__(
        self,
        name: str,
        options: Mapping[str, Any],
        servers: Container[str],
        urls: Collection[str],
        removed: Container[str],
    ) -> None:
        self._name, self._defaults = name, dict(options)
        self._per_server: dict[str, dict[str, Any]] = {}
        self._callers: WeakKeyDictionary[Upstream, Caller] = WeakKeyDictionary()
        self._only_url = next(iter(urls)) if len(urls) == 1 else None
        """The server that the default credentials are meant for. One that is added later is not."""
        self.only_servers: Container[str] | None = None
        """If set, a server that is added later is not reached, since that would be with the hub's own credentials."""
        per_server = self._defaults.pop("per_server", None) or {}
        user_caller(_AT_URL, name, self._defaults)
        for server, own in per_server.items():
            if server not in servers and server not in removed:
                raise ConfigError(f"per_server names {server!r}, but the hub has no such server.")
            user_caller(_PROCESS if server in servers and server not in urls else _AT_URL, name, own)
            self._per_server[server] = dict(own)
        if len(urls) > 1:
            refuse_credentials(self._defaults.get("headers"))
            check_login_for_all(self._defaults.get("auth"))

    def caller(self, upstream: Upstream) -> Caller:
        if (caller := self._callers.get(upstream)) is None:
            if self.only_servers is not None and upstream.name not in self.only_servers:
                raise ConfigError(f"{upstream.engine.name}: it was added after this request began.")
            options = self._options_for(upstream)
            caller = self._callers[upstream] = user_caller(upstream.engine.caller, self._name, options)
        return caller

    def _options_for(self, upstream: Upstream) -> dict[str, Any]:
        defaults, own = dict(self._defaults), self._per_server.get(upstream.name, {})
        is_http = upstream.engine.caller.is_http
        if not (is_http and upstream.name == self._only_url):
            if not (upstream.takes_shared_login and _is_login_for_all(defaults.get("auth"))):
                defaults.pop("auth", None)
            if is_http and (headers := defaults.get("headers")):
                defaults["headers"] = {key: each for key, each in headers.items() if purpose(key) != "credential"}
        options = defaults | own
        if own.get("headers") and defaults.get("headers"):
            options["headers"] = {**defaults["headers"], **own["headers"]}
        return options


def caller_of(user: HubUser | None, upstream: Upstream) -> Caller:
    """None stands for the hub itself."""
    return upstream.engine.caller if user is None else user.caller(upstream)


def refuse_credentials(headers: Mapping[str, str] | None) -> None:
    """For headers that any of several servers could get."""
    for name in headers if isinstance(headers, Mapping) else ():
        if isinstance(name, str) and purpose(name) == "credential":
            raise ConfigError(
                f"The header {name[:80]!r} is a credential, and more than one of the hub's servers could get it. Give "
                "it to one server: hub.for_user(name, per_server={server: {'headers': ...}})."
            )


def check_login_for_all(auth: Auth | None) -> None:
    if not _is_login_for_all(auth):
        raise ConfigError("A hub's auth must be OAuth(). Give other credentials to one server, in per_server.")


def _is_login_for_all(auth: Auth | None) -> bool:
    """OAuth gets a token for each server. A fixed one would go to servers that it is not meant for."""
    if auth is None:
        return True
    from ..auth import OAuth

    return isinstance(auth, OAuth)
