"""One user of a hub, and which of that user's credentials go to which server."""

from collections.abc import Mapping
from typing import Any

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
    """A user's options, and a caller for each server. `is_http` says of each server whether it is at a URL."""

    def __init__(
        self, name: str, options: Mapping[str, Any], is_http: Mapping[str, bool], settings: ClientSettings
    ) -> None:
        check_user_name(name)
        self._name = name
        self._defaults = dict(options)
        self._per_server = {server: dict(own) for server, own in (self._defaults.pop("per_server", None) or {}).items()}
        self._callers: dict[Upstream, Caller] = {}
        self._has_one_url = sum(is_http.values()) <= 1
        # Made only to be checked, so that a mistake is raised here and not by some later call.
        user_caller(Caller(settings, frozenset(), is_http=True), name, self._defaults)
        for server, own in self._per_server.items():
            if server not in is_http:
                raise ConfigError(f"per_server names {server!r}, but the hub has no such server.")
            user_caller(Caller(settings, frozenset(), is_http=is_http[server]), name, own)
        if not self._has_one_url:
            refuse_credentials(self._defaults.get("headers"))
            check_login_for_all(self._defaults.get("auth"))

    def caller(self, upstream: Upstream) -> Caller:
        if (caller := self._callers.get(upstream)) is None:
            base, own = upstream.engine.caller, self._per_server.get(upstream.name, {})
            options = self._defaults | own
            if "auth" not in own and not (base.is_http and (self._has_one_url or upstream.takes_shared_login)):
                options.pop("auth", None)
            if own.get("headers") and self._defaults.get("headers"):
                options["headers"] = {**self._defaults["headers"], **own["headers"]}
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
    """OAuth gets a token for each server. A fixed one would go to servers that it is not meant for."""
    if auth is not None:
        from ..auth import OAuth

        if not isinstance(auth, OAuth):
            raise ConfigError("A hub's auth must be OAuth(). Give other credentials to one server, in per_server.")
