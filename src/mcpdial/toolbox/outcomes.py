"""A model's call and its result, in terms that all providers share."""

import base64
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from .._wire.codec import Json, NotJsonError, decode, dump
from ..errors import ConfigError
from ..types import AudioContent, CallToolResult, Content, EmbeddedResource, ImageContent, ResourceLink, TextContent

# The strictest provider's limit, in Base64. A larger image would fail the whole request.
MAX_IMAGE_CHARACTERS = 5 << 20

# Providers refuse an image whose bytes are not of the type that it claims.
_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"(?s)RIFF....WEBP",
}


class ModelCall(NamedTuple):
    """A tool call as a model made it."""

    id: str | None
    name: str
    arguments: Any

    def read_arguments(self) -> Json:
        arguments = self.arguments
        if isinstance(arguments, str):
            try:
                arguments = decode(arguments.encode(errors="replace")) if arguments.strip() else None
            except NotJsonError as error:
                raise ConfigError(f"The tool was not called. Send its arguments as a JSON object: {error}.") from None
        if not isinstance(arguments, dict | None):
            raise ConfigError("The tool was not called. Its arguments must be a JSON object.")
        return arguments or {}


class Image(NamedTuple):
    """An image in Base64."""

    mime_type: str
    data: str


class CallOutcome(NamedTuple):
    """What a model is told about one of its calls."""

    call: ModelCall
    parts: list[str | Image]
    is_error: bool

    @property
    def text(self) -> str:
        return "\n".join(part for part in self.parts if isinstance(part, str))

    @property
    def images(self) -> list[Image]:
        return [part for part in self.parts if isinstance(part, Image)]


def outcome_of(call: ModelCall, result: CallToolResult, image_types: Collection[str]) -> CallOutcome:
    """Never empty, and a failure is all text: providers refuse anything else."""
    accepted = () if result.is_error else image_types
    parts = [part for block in result.content for part in _parts(block, accepted) if part]
    if result.structured_content is not None and not result.text.strip():
        parts.append(dump(result.structured_content).decode())
    return CallOutcome(call, parts or ["The tool gave no output."], result.is_error)


def _parts(block: Content, image_types: Collection[str]) -> Iterator[str | Image]:
    if isinstance(block, TextContent):
        yield block.text if block.text.strip() else ""
    elif isinstance(block, ImageContent | AudioContent):
        yield _media(block.mime_type, block.data, image_types)
    elif isinstance(block, ResourceLink):
        yield " ".join(filter(None, (f"[Resource {block.uri}]", block.name, block.description)))
    elif isinstance(block, EmbeddedResource):
        resource = block.resource
        yield f"[Resource {resource.uri}]"
        if resource.blob is not None:
            yield _media(resource.mime_type or "binary", resource.blob, image_types)
        elif resource.text and resource.text.strip():
            yield resource.text
    else:
        yield f"[Content of type {block.type} was left out.]"


def _media(mime_type: str, data: str, image_types: Collection[str]) -> str | Image:
    kind, data = mime_type.partition(";")[0].strip().lower().replace("/jpg", "/jpeg"), "".join(data.split())
    if kind not in image_types:
        return f"[Content of type {kind} was left out.]"
    if len(data) > MAX_IMAGE_CHARACTERS:
        return "[An image was left out, because it is too large.]"
    with suppress(ValueError):
        decoded = base64.b64decode(data, validate=True)
        if kind := next((each for each in image_types if re.match(_SIGNATURES[each], decoded)), ""):
            return Image(kind, data)
    return "[An image was left out, because its data is damaged or of another type.]"
