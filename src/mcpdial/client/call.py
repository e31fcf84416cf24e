"""One operation, and whom it is made for."""

import math
from collections.abc import Awaitable, Callable, Hashable, Mapping
from time import monotonic
from typing import Any, NamedTuple, TypeAlias, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from .._runtime import HandlerJob
from .._wire.codec import Json, NotJsonError, encode
from .._wire.headers import purpose
from ..errors import ConfigError
from ..transports.auth import Auth, Identity
from ..transports.targets import checked_headers
from ..types import InputKind
from .options import CallOptions, ClientSettings, check_positive

Headers: TypeAlias = tuple[tuple[str, str], ...]
T = TypeVar("T")

MAX_VARIANTS = 1000


def remember(by_variant: dict[Headers, T], variant: Headers, value: T) -> T:
    """Keep something for calls with certain headers. Past the limit the oldest goes, and will be asked for again."""
    by_variant[variant] = value
    if len(by_variant) > MAX_VARIANTS:
        del by_variant[next(iter(by_variant))]
    return value


class UserKey(NamedTuple):
    """What tells one user from another."""

    name: str | None = None
    headers: Headers = ()
    """The credentials among a call's own headers."""
    token: Hashable = None
    """What `auth` says, if it varies by call."""


class Caller(Struct, eq=False):
    """The credentials, headers and handlers that calls are made with: a client's own, or a view's."""

    settings: ClientSettings
    offers: frozenset[str]
    """What its handlers can answer, as dotted paths into the client's capabilities."""
    auth: Auth | None = None
    is_http: bool = False
    has_own_auth: bool = False
    """A view has given `auth`, so that its name says whose the tokens are."""
    user: UserKey = UserKey()
    handlers: Mapping[str, Any] | None = None
    """Those that a view has given."""
    headers: dict[str, str] | None = None
    credentials: Headers = ()
    variant: Headers = ()
    """The headers that may shape an answer, although they do not say who the user is."""
    parent: "Caller | None" = None
    """The caller without this call's headers, if those have no bearing on a session."""
    last_token: Hashable = None
    """What `auth` last said of the user, if it varies by call."""

    def __repr__(self) -> str:
        return f"<Caller {self.user.name!r}>"

    def with_headers(self, added: Mapping[str, str], *, are_per_call: bool) -> "Caller":
        if not isinstance(added, Mapping):
            raise ConfigError(f"headers must be a mapping, not {type(added).__name__}.")
        added = checked_headers(added)
        by_name = {pair[0].lower(): pair for pair in [*(self.headers or {}).items(), *added.items()]}
        sorted_pairs = [(name, by_name[name][1]) for name in sorted(by_name)]
        caller = replace(self, headers=dict(by_name.values()), auth=None if "authorization" in by_name else self.auth)
        caller.credentials = tuple(pair for pair in sorted_pairs if purpose(pair[0]) == "credential")
        if self.is_http:
            caller.variant = tuple(pair for pair in sorted_pairs if purpose(pair[0]) == "other")
        if are_per_call and caller.credentials == self.credentials:
            caller.parent = self
        elif are_per_call:
            caller.user = UserKey(self.user.name, caller.credentials)
        return caller


class Call(Struct, eq=False):
    """One operation, over all the requests that it takes."""

    caller: Caller
    timeout: float = math.inf
    max_time: float = math.inf
    started: float = 0
    identity: Identity | None = None
    user_key: UserKey | None = None
    """Who makes it, if the connection is not that user's own but the client's."""
    on_progress: Callable[..., Any] | None = None
    meta: Mapping[str, Any] | None = None
    fresh: bool = False
    retry: bool = False
    is_background: bool = False
    """The client makes it for its own needs, and no user sees its errors."""
    defer: tuple[InputKind, ...] = ()
    mirrored: Mapping[str, str] | None = None
    trace_context: Json | None = None
    progress_token: Any = None
    round: Json | None = None
    """The parameters of the latest round of input, once there has been one."""
    job: HandlerJob | None = None
    """The handler that is running for it."""
    takes_task: bool = True
    """If not, a stateless server may make none, and a legacy one is asked for one only if the tool requires it."""
    answer_inputs: Callable[[Json], Awaitable[Json]] | None = None
    """Takes the place of the handlers for a round's or a task's requests, all at once and as they are on the wire.

    With it, a legacy server's requests do not wait for one another either.
    """

    @property
    def deadline(self) -> float:
        return self.started + self.max_time

    def background_copy(self, timeout: float | None = None, max_time: float | None = None) -> "Call":
        """A new call on this one's behalf, with its credentials and headers."""
        timeout, max_time = timeout or self.timeout, max_time or self.max_time
        return Call(self.caller, timeout, max_time, monotonic(), self.identity, self.user_key, is_background=True)

    def for_session(self, timeout: float) -> "Call":
        """As `background_copy`, for what serves all of the user's calls, and so lacks this one's own headers."""
        call = self.background_copy(timeout, math.inf)
        call.caller = self.caller.parent or self.caller
        return call


def new_call(caller: Caller, options: CallOptions) -> Call:
    call = Call(caller, caller.settings.timeout, caller.settings.max_time, monotonic())
    value: Any
    for name, value in options.items():
        if name not in CallOptions.__annotations__:
            raise TypeError(f"unexpected keyword argument {name!r}")
        if value is None:
            continue
        if name == "headers":
            call.caller = caller.with_headers(value, are_per_call=True)
            continue
        if name in ("timeout", "max_time"):
            check_positive(name, value)
        elif name == "meta":
            _check_meta(value)
        setattr(call, name, value)
    return call


def _check_meta(meta: Any) -> None:
    if not isinstance(meta, Mapping):
        raise ConfigError(f"meta must be a mapping, not {type(meta).__name__}.")
    try:
        encode(meta)
    except NotJsonError as error:
        raise ConfigError(f"meta cannot be sent: {error}.") from None
