"""Makes a client's own caller, and from that one for each of its users."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from ..errors import ConfigError
from ..transports.auth import Auth
from ..transports.targets import Http, Target
from .call import Caller, UserKey
from .inputs import root_list
from .options import ClientSettings


def own_caller(target: Target, settings: ClientSettings) -> Caller:
    _fix_roots(settings)
    is_http = isinstance(target, Http)
    return Caller(settings, settings.offers, target.auth if isinstance(target, Http) else None, is_http)


def user_caller(base: Caller, name: str, options: Mapping[str, Any]) -> Caller:
    """`options` are those of `for_user`, and go on top of `base`."""
    check_user_name(name)
    handlers = dict(options)
    auth, headers = handlers.pop("auth", base.auth), handlers.pop("headers", None)
    if auth is not None and not isinstance(auth, Auth):
        raise ConfigError(f"auth must come from mcpdial.auth; a {type(auth).__name__} will not do.")
    if auth is not None and not base.is_http:
        raise ConfigError("auth applies only to a server at a URL. Give a process its credentials in env.")
    caller = replace(base, auth=auth, has_own_auth="auth" in options, user=UserKey(name), last_token=None)
    if handlers:
        caller.settings = settings = base.settings.with_handlers(handlers)
        caller.offers = settings.offers
        if "roots" in handlers:
            _fix_roots(settings)
    return caller if headers is None else caller.with_headers(headers, are_per_call=False)


def check_user_name(name: str) -> None:
    if not isinstance(name, str) or not name:  # an empty one would make all who lack a name the same user
        raise ConfigError(f"A user's name must be text that is not empty, not {name!r:.40}.")


def _fix_roots(settings: ClientSettings) -> None:
    if settings.roots is not None and not callable(settings.roots):
        settings.roots = root_list(settings.roots)
