"""What the adapters share."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from .._wire.codec import Json
from ..client.async_client import AsyncClient
from ..client.blocking import Client
from ..client.options import CallOptions
from ..errors import ConfigError
from ..hub.hub import AsyncHub, Hub
from ..toolbox import CallProgress, ModelTools, ToolOptions, schemas
from ..toolbox.outcomes import IMAGE_TYPES
from ..types import Tool

Source: TypeAlias = Client | AsyncClient | Hub | AsyncHub


class AdapterOptions(ToolOptions, total=False):
    """The keyword arguments of every adapter. See docs/hub/frameworks.md."""

    on_progress: Callable[[CallProgress], object] | None


def model_tools(source: Source, options: Mapping[str, Any], *media_types: str) -> tuple[ModelTools, CallOptions]:
    """The tools, and the options for each call of one. `media_types` are what the framework takes besides images."""
    rest = dict(options)
    call_options = CallOptions(on_progress=rest.pop("on_progress", None))
    return ModelTools(source, media_types=(*IMAGE_TYPES, *media_types), **rest), call_options


def check_blocking(source: Source, instead: str) -> None:
    # The wait could block the very loop that an async source runs on.
    if isinstance(source, AsyncClient | AsyncHub):
        raise ConfigError(f"A blocking call needs a Client or a Hub. With an async one, use {instead}.")


def parameters(tool: Tool) -> Json:
    """The server's own schema, which a framework fits to its model. One that it cannot read would end every run."""
    schema = tool.input_schema
    is_object = schema.get("type") == "object" and isinstance(schema.get("properties"), dict)
    is_plain = is_object and schema.keys().isdisjoint(("anyOf", "oneOf", "allOf"))
    return schema if is_plain and schemas.is_sound(schema) else schemas.adapt(schema)
