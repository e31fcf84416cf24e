"""What a model is told about a call, in terms that all providers share."""

import base64
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from io import BytesIO
from typing import Any, NamedTuple

from .._wire.codec import NotJsonError, decode, dump
from ..types import AudioContent, CallToolResult, Content, EmbeddedResource, ImageContent, ResourceLink, TextContent
from .calls import ModelCall

MAX_OUTPUT = 100_000
# The strictest provider's limits. An image past them would fail this request, and every later one that repeats it.
MAX_IMAGE_CHARACTERS, MAX_IMAGE_SIDE, MAX_IMAGES = 5 << 20, 8000, 20

# Providers refuse an image whose bytes are not of the type that it claims.
_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"(?s)RIFF....WEBP",
}
IMAGE_TYPES = tuple(_SIGNATURES)


class Image(NamedTuple):
    """An image in Base64, or other media if they were asked for."""

    mime_type: str
    data: str


class CallOutcome(NamedTuple):
    """What a model is told about one of its calls. `result` is the whole of what the tool gave, if it answered."""

    call: ModelCall
    parts: list[str | Image]
    is_error: bool
    result: CallToolResult | None = None

    @property
    def text(self) -> str:
        return "\n".join(part for part in self.parts if isinstance(part, str))

    @property
    def images(self) -> list[Image]:
        return [part for part in self.parts if isinstance(part, Image)]


class OutputLimits(NamedTuple):
    """What a model takes of one result. `media_types` are patterns, such as `audio/*`."""

    characters: float
    media_types: Collection[str]
    image_side: float


def outcome_of(call: ModelCall, result: CallToolResult, limits: OutputLimits) -> CallOutcome:
    """Never empty, and a failure is all text: providers refuse anything else."""
    if result.is_error:
        limits = limits._replace(media_types=())
    parts = [part for block in result.content for part in _parts(block, limits) if part]
    if result.structured_content is not None and not _repeats_content(result):
        parts.append(dump(result.structured_content).decode())
    return CallOutcome(call, cut(parts, limits.characters) or ["The tool gave no output."], result.is_error, result)


def cut(parts: Iterable[str | Image], max_characters: float) -> list[str | Image]:
    """What fits, in order, and then a line on what does not."""
    kept: list[str | Image] = []
    length = images = 0
    for part in parts:
        if isinstance(part, Image):
            if (images := images + 1) <= MAX_IMAGES:
                kept.append(part)
            continue
        length += bool(length)  # the line feed that joins it on
        if length + len(part) <= max_characters:
            kept.append(part)
        elif length < max_characters and (start := part[: int(max_characters - length)]).strip():
            kept.append(start)
        length += len(part)
    if images > MAX_IMAGES:
        kept.append(f"[Only the first {MAX_IMAGES} of {images} images are shown.]")
    if length > max_characters:
        shown = f"the first {int(max_characters):,} of {length:,} characters are shown"
        kept.append(f"[The output was cut: {shown}. To see the rest, ask for less at a time.]")
    return kept


def _repeats_content(result: CallToolResult) -> bool:
    """SDKs wrap a value that is not an object in one member, and may give each item of a list a block of its own."""
    data = result.structured_content
    forms = [data, *data.values()] if isinstance(data, dict) and len(data) == 1 else [data]
    texts = [block.text for block in result.content if isinstance(block, TextContent) and block.text.strip()]
    if any(text in forms for text in texts) or (result.content and result._wire.get("content") in forms):
        return True
    values = list(map(_json_or_text, texts))
    return bool(texts) and (texts in forms or values in forms or any(value in forms for value in values))


def _json_or_text(text: str) -> Any:
    with suppress(NotJsonError):
        return decode(text.encode(errors="replace"))
    return text


def _parts(block: Content, limits: OutputLimits) -> Iterator[str | Image]:
    audience = getattr(getattr(block, "annotations", None), "audience", None)
    if audience and "assistant" not in audience:
        yield "[Content that is meant for the user alone was left out.]"
    elif isinstance(block, TextContent):
        yield block.text if block.text.strip() else ""
    elif isinstance(block, ImageContent | AudioContent):
        yield _media(block.mime_type, block.data, limits)
    elif isinstance(block, ResourceLink):
        yield " ".join(filter(None, (f"[Resource {block.uri}]", block.name, block.description)))
    elif isinstance(block, EmbeddedResource):
        resource = block.resource
        yield f"[Resource {resource.uri}]"
        if resource.blob is not None:
            yield _media(resource.mime_type or "binary", resource.blob, limits)
        elif resource.text and resource.text.strip():
            yield resource.text
    else:
        yield f"[Content of type {block.type} was left out.]"


def _media(mime_type: str, data: str, limits: OutputLimits) -> str | Image:
    kind, data = mime_type.partition(";")[0].strip().lower().replace("/jpg", "/jpeg"), "".join(data.split())
    left_out = f"[Content of type {kind} was left out"
    if not _is_taken(kind, limits):
        return f"{left_out}.]"
    if len(data) > MAX_IMAGE_CHARACTERS:
        return f"{left_out}, because it is too large.]"
    with suppress(ValueError):
        decoded = base64.b64decode(data, validate=True)
        if kind not in IMAGE_TYPES:
            return Image(kind, data)
        import imagesize  # type: ignore[import-untyped]

        kind = next((each for each in IMAGE_TYPES if re.match(_SIGNATURES[each], decoded)), "")
        width, height = imagesize.get(BytesIO(decoded)) if kind and _is_taken(kind, limits) else (0, 0)
        if max(width, height) > limits.image_side:
            size = f"{width}x{height} pixels, and a side may have {limits.image_side:g}"
            return f"{left_out}, because it is too large: it has {size}. Ask for a smaller one, or for a part.]"
        if min(width, height) > 0:
            return Image(kind, data)
    return f"{left_out}, because its data is damaged or of another type.]"


def _is_taken(kind: str, limits: OutputLimits) -> bool:
    return any(fnmatchcase(kind, each) for each in limits.media_types)
