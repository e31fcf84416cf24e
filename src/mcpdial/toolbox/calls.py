"""A model's call: as it was written, and as it will be sent."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from .._wire.codec import Json, NotJsonError, decode, dump
from ..errors import ConfigError
from ..hub.values import HubTool
from ..schemas.coercion import coerce
from ..types import Progress, Tool
from ..types._value import member
from . import schemas


class ModelCall(NamedTuple):
    """A tool call as a model made it."""

    id: str | None
    name: str
    arguments: Any


@dataclass(frozen=True)
class ToolCall:
    """A call that is about to be sent. `id` is the model's, if it gave one."""

    id: str | None
    tool: HubTool
    arguments: Json

    @property
    def name(self) -> str:
        """What the model calls the tool."""
        return self.tool.name

    @property
    def server(self) -> str:
        return self.tool.server

    @property
    def is_read_only(self) -> bool:
        return is_read_only(self.tool)

    @property
    def may_be_destructive(self) -> bool:
        return is_destructive(self.tool)


Verdict: TypeAlias = bool | str | Mapping[str, Any]
Approve: TypeAlias = Callable[[ToolCall], Verdict | Awaitable[Verdict]]


class CallProgress(Progress):
    """The progress of one of a reply's calls. `index` is its place among them, since not every model gives ids."""

    call_id: str | None = member(default=None, key="mcpdial/callId")
    tool: str = member(key="mcpdial/tool")
    index: int = member(key="mcpdial/index")


def is_read_only(tool: Tool) -> bool:
    return tool.annotations is not None and tool.annotations.read_only_hint is True


def is_destructive(tool: Tool) -> bool:
    """By the specification's defaults, a tool may be unless it says otherwise."""
    return not is_read_only(tool) and (tool.annotations is None or tool.annotations.destructive_hint is not False)


def read_arguments(arguments: Any) -> Json:
    if isinstance(arguments, str):
        try:
            arguments = decode(arguments.encode(errors="replace")) if arguments.strip() else None
        except NotJsonError as error:
            raise ConfigError(f"The tool was not called. Send its arguments as a JSON object: {error}.") from None
    if not isinstance(arguments, dict | None):
        raise ConfigError("The tool was not called. Its arguments must be a JSON object.")
    return arguments or {}


def coerced(arguments: Json, input_schema: Json) -> Json:
    """With JSON text read where the schema allows no string. What cannot be read is left for the server to judge."""
    schema, result = _open_schema(dump(input_schema)), dict(arguments)
    for name, value in arguments.items():
        with suppress(ValueError):
            result |= coerce({name: value}, schema, schema)
    return result


@lru_cache(256)
def _open_schema(text: bytes) -> Json:
    return schemas.opened(decode(text))
