"""What arrives while the client waits."""

from typing import Any, Literal, NamedTuple, TypeAlias

from .._wire.codec import Json
from ._value import Value, member

LogLevel: TypeAlias = Literal["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"]
"""The severity of a server's log message, from the least to the most."""


class Progress(Value):
    """How far a call has come."""

    progress: int | float
    total: int | float | None = None
    message: str | None = None


class LogMessage(Value):
    """A server's log message."""

    level: LogLevel = "info"
    logger: str | None = None
    data: Any = None


class SubscriptionFilter(Value):
    """The changes that a subscription covers."""

    tools: bool = member(default=False, key="toolsListChanged")
    prompts: bool = member(default=False, key="promptsListChanged")
    resource_list: bool = member(default=False, key="resourcesListChanged")
    resources: list[str] = member(default=[], key="resourceSubscriptions")


class Event(NamedTuple):
    """A change on the server. One that is `missed` stands for any number of events that were lost."""

    method: str
    uri: str | None = None
    missed: bool = False


class Notification(NamedTuple):
    """Any other notification, as it came."""

    method: str
    params: Json


class WireMessage(NamedTuple):
    """A copy of one message, with secrets masked. `time` is from `time.monotonic()`."""

    direction: Literal["sent", "received"]
    message: Json
    time: float
