"""The options of a hub and of its servers, and what they come to for one server."""

import math
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from .._logs import logger
from ..client.base import own_caller
from ..client.call import Caller
from ..client.options import ClientOptions, ClientSettings, check_positive
from ..config.entries import ConfigEntry
from ..config.folders import absolute
from ..config.setup import ServerSetup, matches, take_patterns
from ..config.variables import InputHandler
from ..errors import ConfigError
from ..transports.auth import Auth
from ..transports.targets import AsgiApp, Http, Stdio, StrPath, Target, as_target
from .lists import Lists
from .names import SEPARATOR, prefix_of, public_names
from .search import Embed
from .store import ListStore, default_folder
from .values import ServerStatus

Resolvable: TypeAlias = Target | AsgiApp | str | ServerSetup | ConfigEntry
Server: TypeAlias = Resolvable | Mapping[str, Any]

_NOT_OF_CLIENTS = ("auth", "allow", "deny", "lazy", "stop_idle", "per_user")


class ServerOptions(ClientOptions, total=False):
    """One server's own options in a hub: those of a client, its credentials, its tools' patterns, and when it runs."""

    auth: Auth | None
    allow: Iterable[str] | None
    deny: Iterable[str]
    lazy: bool
    stop_idle: float | None
    per_user: bool


class HubOptions(ServerOptions, total=False):
    """The keyword arguments of a hub: its own, and defaults for its servers. See docs/hub/README.md."""

    patience: float
    per_server: Mapping[str, ServerOptions] | None
    on_input: InputHandler | None
    embed: Embed | None
    lists_folder: StrPath | None


def has_credentials(target: Http) -> bool:
    return target.auth is not None or "authorization" in map(str.lower, target.headers)


def with_auth(target: Target, auth: Auth | None) -> Target:
    if auth is None:
        return target
    if not isinstance(target, Http):
        raise ConfigError("auth applies only to a server at a URL. Give a process its credentials in env.")
    target = copy(target)
    target.auth = auth
    return target


class Rules:
    """All the patterns that apply to one server. A tool must pass each set."""

    def __init__(
        self, server: str, setups: list[ServerSetup], allow: tuple[str, ...] | None, deny: tuple[str, ...]
    ) -> None:
        self._server, self._prefix = server, prefix_of(server)
        self._setups = [setup for setup in setups if setup.allow is not None or setup.deny]
        self._allow, self._deny = allow, deny
        self._allow_own = tuple(each for each in allow or () if SEPARATOR not in each)
        self._allow_full = tuple(each for each in allow or () if SEPARATOR in each)
        self.has_any = bool(self._setups or deny) or allow is not None

    def allows(self, tool: str) -> bool:
        if self._setups and not all(setup.allows(tool) for setup in self._setups):
            return False
        if self._allow is None and not self._deny:
            return True
        full = self._server + SEPARATOR + tool, public_names(self._prefix, [tool])[tool]
        # A tool cannot pass for another server's by calling itself `other__tool`.
        is_allowed = self._allow is None or matches(self._allow_own, tool) or matches(self._allow_full, *full)
        return is_allowed and not matches(self._deny, tool, *full)


class UpstreamSettings(NamedTuple):
    """One server, with its variables filled in and its options applied."""

    name: str
    target: Target
    caller: Caller
    takes_shared_login: bool
    """False if it has credentials of its own."""
    allows: Callable[[str], bool]
    lists: Lists
    patience: float
    is_lazy: bool
    stop_idle: float
    store: ListStore | None
    has_rules: bool


class HubSettings:
    """A hub's options, checked. Those in `per_server` hold for whichever server has that name."""

    def __init__(self, options: HubOptions) -> None:
        self._defaults: dict[str, Any] = dict(options)
        self._allow, self._deny = take_patterns(self._defaults)
        self.patience: float = self._defaults.pop("patience", 10)
        self.on_input: InputHandler | None = self._defaults.pop("on_input", None)
        self.embed: Embed | None = self._defaults.pop("embed", None)
        self.auth: Auth | None = self._defaults.pop("auth", None)
        self._folder = (folder := self._defaults.pop("lists_folder", None)) and absolute(folder)
        per_server = self._defaults.pop("per_server", None) or {}
        check_positive("patience", self.patience)
        self.client = _client_settings(self._defaults)
        self.per_server: dict[str, dict[str, Any]] = {}
        self.per_server = {name: self.checked(name, own) for name, own in per_server.items()}

    def checked(self, name: str, own: ServerOptions) -> dict[str, Any]:
        """One server's options, with its patterns read once: they may come from an iterator."""
        patterns = dict(zip(("allow", "deny"), take_patterns(dict(own)), strict=True))
        if not isinstance(own.get("auth"), Auth | None):
            raise ConfigError(f"The auth of {name!r} must come from mcpdial.auth, as Bearer(token) does.")
        _client_settings(self._defaults | self.per_server.get(name, {}) | dict(own))
        return {key: patterns.get(key, value) for key, value in own.items()}

    def resolve(
        self, name: str, server: Resolvable, added: Mapping[str, Any], on_input: InputHandler | None
    ) -> UpstreamSettings | ServerStatus:
        """The server's settings, or why it is left out. `added` are the options that came with it."""
        try:
            setup = server.resolve(on_input) if isinstance(server, ConfigEntry) else server
            setup = setup if isinstance(setup, ServerSetup) else ServerSetup(setup)
            owns = [dict(self.per_server.get(name, {})), dict(added)]
            setups = [setup, *(ServerSetup(setup.target, {}, *take_patterns(each)) for each in owns)]
            options: dict[str, Any] = self._defaults | setup.options | owns[0] | owns[1]
            target = as_target(setup.target)
            takes_shared_login = isinstance(target, Http) and not ("auth" in options or has_credentials(target))
            target = with_auth(target, options.get("auth", self.auth if takes_shared_login else None))
            if isinstance(target, Stdio) and "per_user" in options:
                target = copy(target)
                target.per_user = options["per_user"]
            caller = own_caller(target, _client_settings(options))
        except ConfigError as error:
            if isinstance(server, ConfigEntry) and server.is_disabled:
                return ServerStatus("disabled", error.with_traceback(None))
            logger.warning("The hub leaves out %r: %s", name, error)
            return ServerStatus("misconfigured", error.with_traceback(None))
        rules = Rules(name, setups, self._allow, self._deny)
        allows = lru_cache(4096)(rules.allows)
        lists, is_lazy, store = Lists(name, allows), bool(options.get("lazy")), None
        # Nothing tells one Transport from another between runs, nor whose a function's token is before it is asked.
        varies = caller.auth is not None and caller.auth.varies_by_call
        if is_lazy and isinstance(target, Stdio | Http) and not (target.is_stand_in or varies):
            store = ListStore(self._folder or default_folder(), target, caller.settings, lists)
        stop_idle = options.get("stop_idle") or math.inf
        return UpstreamSettings(
            name,
            target,
            caller,
            takes_shared_login,
            allows,
            lists,
            self.patience,
            is_lazy,
            stop_idle,
            store,
            rules.has_any,
        )


def _client_settings(options: Mapping[str, Any]) -> ClientSettings:
    if options.get("stop_idle") is not None:
        check_positive("stop_idle", options["stop_idle"])
        if "lazy" not in options:
            raise ConfigError("stop_idle is for servers that start when they are called. Pass lazy=True with it.")
    return ClientSettings(**{key: value for key, value in options.items() if key not in _NOT_OF_CLIENTS})
