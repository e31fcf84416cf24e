"""The options of a client and of a call: as users write them, and as the engine holds them."""

import math
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, TypeAlias, TypedDict, TypeVar

from msgspec import Struct

from .._bridge import Errand
from .._version import __version__
from .._wire.codec import Json
from .._wire.names import LOG_LEVELS
from .._wire.versions import SUPPORTED
from ..errors import ConfigError
from ..transports.targets import StrPath
from ..types import (
    CreateMessageParams,
    CreateMessageResult,
    ElicitParams,
    ElicitResult,
    Implementation,
    InputKind,
    LogLevel,
    LogMessage,
    Notification,
    Progress,
    Root,
    WireMessage,
)

A = TypeVar("A")
R = TypeVar("R")
Handler: TypeAlias = Callable[[A], R | Awaitable[R]]
Roots: TypeAlias = Iterable[StrPath | Root | Json]


class ClientOptions(TypedDict, total=False):
    """The keyword arguments of `Client` and `AsyncClient`. See docs/client/options.md."""

    protocol_version: str
    client_info: Implementation | Json | None
    log_level: LogLevel | None
    timeout: float
    max_time: float
    connect_timeout: float
    max_message_size: int
    cache_size: int
    validate_output: bool
    restart: bool
    on_elicitation: Handler[ElicitParams, ElicitResult | Json] | None
    url_elicitation: bool
    on_sampling: Handler[CreateMessageParams, CreateMessageResult | Json] | None
    sampling_tools: bool
    roots: Roots | Callable[[], Roots | Awaitable[Roots]] | None
    on_log: Callable[[LogMessage], object] | None
    on_notification: Callable[[Notification], object] | None
    on_message: Callable[[WireMessage], object] | None
    extensions: Mapping[str, Json] | None


class Settings(Struct, kw_only=True):
    protocol_version: str = "auto"
    client_info: Any = None
    log_level: str | None = None
    timeout: float = 60
    max_time: float = 3600
    connect_timeout: float = 120
    max_message_size: int = 64 << 20
    cache_size: int = 32 << 20
    validate_output: bool = True
    restart: bool = True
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
            raise ConfigError(f"protocol_version is {self.protocol_version!r}. Use 'auto' or one of {known}.")
        if self.log_level is not None:
            check_log_level(self.log_level)
        for name in ("timeout", "max_time", "connect_timeout", "max_message_size"):
            check_positive(name, getattr(self, name))
        for name in self.__struct_fields__:
            if name.startswith("on_") and not callable(getattr(self, name) or print):
                raise ConfigError(f"{name} must be a function.")
        if self.cache_size != 0:
            check_positive("cache_size", self.cache_size)
        info = self.client_info or {"name": "mcpdial", "version": __version__}
        try:
            info = info if isinstance(info, Implementation) else Implementation.from_dict(info)
        except ValueError as error:
            raise ConfigError(f"client_info needs a name and a version: {error}") from None
        self.client_info = info.to_dict() | {"version": info.version}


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
    on_progress: Callable[[Progress], object] | None
    meta: Mapping[str, Any] | None
    headers: Mapping[str, str] | None
    fresh: bool
    retry: bool


class Call(Struct, eq=False):
    """One operation, over all the requests that it takes."""

    timeout: float = math.inf
    max_time: float = math.inf
    started: float = 0
    on_progress: Callable[..., Any] | None = None
    meta: Mapping[str, Any] | None = None
    headers: Mapping[str, str] | None = None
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
    errand: Errand | None = None
    """The handler that is running for it."""
    handler_error: Exception | None = None
    """What a handler raised. It may look like a failure of this call, if the handler called the client."""

    @property
    def ceiling(self) -> float:
        return self.started + self.max_time

    def aside(self, started: float, timeout: float | None = None) -> "Call":
        """A background call on this one's behalf. It has the same headers, which may be its credentials."""
        timeout = timeout or self.timeout
        return Call(timeout, self.max_time, started, headers=self.headers, fresh=True, is_background=True)
