"""One user of a hub, and which of that user's credentials go to which server."""

from collections.abc import Container, Mapping
from typing import Any
from weakref import WeakKeyDictionary

from .._wire.headers import purpose
from ..client.base import check_user_name, user_caller
from ..client.call import Caller
from ..client.options import ClientSettings, UserOptions
from ..errors import ConfigError
from ..transports.auth import Auth
from .upstream import Upstream


class HubUserOptions(UserOptions, total=False):
    """The keyword arguments of a hub's `for_user`: defaults for all servers, and each one's own."""

    per_server: Mapping[str, UserOptions]


class HubUser:
    """A user's options, and a caller for each server.

    `is_http` says of each server whether it is at a URL. `removed` are the names that the hub once had.
    """

    def __init__(
        self,
        name: str,
        options: Mapping[str, Any],
        is_http: Mapping[str, bool],
        removed: Container[str],
        settings: ClientSettings,
    ) -> None:
        check_user_name(name)
        self._name = name
        self._defaults = dict(options)
        self._per_server = {server: dict(own) for server, own in (self._defaults.pop("per_server", None) or {}).items()}
        self._callers: WeakKeyDictionary[Upstream, Caller] = WeakKeyDictionary()
        urls = [server for server in is_http if is_http[server]]
        self._only_url = urls[0] if len(urls) == 1 else None
        """The server that the default credentials are meant for. One that is added later is not."""
        # Made only to be checked, so that a mistake is raised here and not by some later call.
        user_caller(Caller(settings, frozenset(), is_http=True), name, self._defaults)
        for server, own in self._per_server.items():
            if server not in is_http and server not in removed:
                raise ConfigError(f"per_server names {server!r}, but the hub has no such server.")
            user_caller(Caller(settings, frozenset(), is_http=is_http.get(server, True)), name, own)
        if len(urls) > 1:
            refuse_credentials(self._defaults.get("headers"))
            check_login_for_all(self._defaults.get("auth"))

    def caller(self, upstream: Upstream) -> Caller:
        if (caller := self._callers.get(upstream)) is None:
            base, own = upstream.engine.caller, self._per_server.get(upstream.name, {})
            defaults = dict(self._defaults)
            if not (base.is_http and upstream.name == self._only_url):
                if not (upstream.takes_shared_login and _is_login_for_all(defaults.get("auth"))):
                    defaults.pop("auth", None)
                if base.is_http and (headers := defaults.get("headers")):
                    defaults["headers"] = {key: each for key, each in headers.items() if purpose(key) != "credential"}
            options = defaults | own
            if own.get("headers") and defaults.get("headers"):
                options["headers"] = {**defaults["headers"], **own["headers"]}
            caller = self._callers[upstream] = user_caller(base, self._name, options)
        return caller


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
