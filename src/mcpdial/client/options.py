"""The options of a client, of one of its users and of a call."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from copy import copy
from typing import Any, TypeAlias, TypedDict, TypeVar

from msgspec import Struct

from .. import types
from .._version import __version__
from .._wire.codec import Json
from .._wire.names import LOG_LEVELS
from .._wire.versions import SUPPORTED
from ..errors import ConfigError, Option
from ..transports.auth import Auth
from ..transports.targets import StrPath

A = TypeVar("A")
R = TypeVar("R")
Handler: TypeAlias = Callable[[A], R | Awaitable[R]]
Roots: TypeAlias = Iterable[StrPath | types.Root | Json]


class HandlerOptions(TypedDict, total=False):
    """What a server may ask of or tell to a client, and so also one of its users."""

    on_elicitation: Handler[types.ElicitParams, types.ElicitResult | Json] | None
    url_elicitation: bool
    on_sampling: Handler[types.CreateMessageParams, types.CreateMessageResult | Json] | None
    sampling_tools: bool
    roots: Roots | Callable[[], Roots | Awaitable[Roots]] | None
    on_log: Callable[[types.LogMessage], object] | None
    on_notification: Callable[[types.Notification], object] | None


class UserOptions(HandlerOptions, total=False):
    """The keyword arguments of `for_user`. See docs/services.md."""

    auth: Auth | None
    headers: Mapping[str, str] | None


class ClientOptions(HandlerOptions, total=False):
    """The keyword arguments of `Client` and `AsyncClient`. See docs/client/options.md."""

    protocol_version: str
    client_info: types.Implementation | Json | None
    log_level: types.LogLevel | None
    timeout: float
    max_time: float
    connect_timeout: float
    max_message_size: int
    cache_size: int
    validate_output: bool
    check_capabilities: bool
    restart: bool
    renew_session: bool
    max_users: int | None
    max_idle: float
    on_message: Callable[[types.WireMessage], object] | None
    extensions: Mapping[str, Json] | None


class ClientSettings(Struct, kw_only=True):
    """A client's options, checked and with their defaults."""

    protocol_version: str = "auto"
    client_info: Any = None
    log_level: str | None = None
    timeout: float = 60
    max_time: float = 3600
    connect_timeout: float = 120
    max_message_size: int = 64 << 20
    cache_size: int = 32 << 20
    validate_output: bool = True
    check_capabilities: bool = True
    restart: bool = True
    renew_session: bool = True
    max_users: int | None = None
    max_idle: float = 900
    on_elicitation: Callable[..., Any] | None = None
    url_elicitation: bool = False
    on_sampling: Callable[..., Any] | None = None
    sampling_tools: bool = False
    roots: Any = None
    on_log: Callable[..., Any] | None = None
    on_notification: Callable[..., Any] | None = None
    on_message: Callable[..., Any] | None = None
    extensions: Mapping[str, Json] | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"auto|\d{4}-\d\d-\d\d", str(self.protocol_version), re.ASCII):
            known = ", ".join(SUPPORTED)
            raise ConfigError(f"{self.protocol_version!r} is not a protocol version.").with_hint(
                "For ", Option("protocol_version"), f", use 'auto' or one of {known}."
            )
        if self.log_level is not None:
            check_log_level(self.log_level)
        for name in ("timeout", "max_time", "connect_timeout", "max_message_size", "max_idle"):
            check_positive(name, getattr(self, name))
        if self.max_users is not None:
            check_positive("max_users", self.max_users)
        check_handlers({name: getattr(self, name) for name in HandlerOptions.__annotations__})
        _check_function("on_message", self.on_message)
        if self.cache_size != 0:
            check_positive("cache_size", self.cache_size)
        info = self.client_info or {"name": "mcpdial", "version": __version__}
        try:
            info = info if isinstance(info, types.Implementation) else types.Implementation.from_dict(info)
        except ValueError as error:
            raise ConfigError(f"client_info needs a name and a version: {error}") from None
        self.client_info = info.to_dict() | {"version": info.version}

    @property
    def offers(self) -> frozenset[str]:
        """What the handlers can answer, as dotted paths into the client's capabilities."""
        given = {
            "elicitation": self.on_elicitation is not None,
            "elicitation.url": self.url_elicitation,
            "sampling": self.on_sampling is not None,
            "sampling.tools": self.sampling_tools,
            "roots": self.roots is not None,
        }
        return frozenset([path for path, is_given in given.items() if is_given])

    def with_handlers(self, handlers: Mapping[str, Any]) -> "ClientSettings":
        settings = copy(self)
        for name, handler in handlers.items():
            setattr(settings, name, handler)
        return settings


def check_handlers(handlers: Mapping[str, Any]) -> None:
    for name, handler in handlers.items():
        if name not in HandlerOptions.__annotations__:
            raise TypeError(f"unexpected keyword argument {name!r}")
        if name.startswith("on_"):
            _check_function(name, handler)


def _check_function(name: str, value: Any) -> None:
    if value and not callable(value):
        raise ConfigError(f"{name} must be a function.")


def check_log_level(level: str) -> None:
    if level not in LOG_LEVELS:
        raise ConfigError(f"{level!r} is not a log level. Use one of {', '.join(LOG_LEVELS)}.")


def check_positive(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not value > 0:
        raise ConfigError(f"{name} must be a positive number, not {value!r}. For no limit, use math.inf.")


class CallOptions(TypedDict, total=False):
    """The keyword arguments of every operation. See docs/client/options.md."""

    timeout: float | None
    max_time: float | None
    on_progress: Callable[[types.Progress], object] | None
    meta: Mapping[str, Any] | None
    headers: Mapping[str, str] | None
    fresh: bool
    retry: bool
