"""The blocks that tool results, prompts and sampled messages are made of."""

import binascii
from typing import Any, Literal, TypeAlias

from .._wire.codec import Json
from ._value import Value, member

Role: TypeAlias = Literal["user", "assistant"]


class Annotations(Value):
    audience: list[Role] | None = None
    priority: float | None = None
    last_modified: str | None = None


class Icon(Value):
    src: str
    mime_type: str | None = None
    sizes: list[str] | str | None = None
    theme: str | None = None


class ResourceContents(Value):
    """One part of a resource: `text`, or `blob` in Base64."""

    uri: str = ""
    mime_type: str | None = None
    text: str | None = None
    blob: str | None = None
    meta: Json | None = None

    def to_bytes(self) -> bytes:
        return (self.text or "").encode() if self.blob is None else binascii.a2b_base64(self.blob)


class Resource(Value):
    uri: str
    name: str = ""
    title: str | None = None
    description: str | None = None
    mime_type: str | None = None
    size: int | float | None = None
    icons: list[Icon] | None = None
    annotations: Annotations | None = None
    meta: Json | None = None


class _Block(Value):
    annotations: Annotations | None = None
    meta: Json | None = None


class TextContent(_Block):
    type: Literal["text"] = "text"
    text: str


class _Media(_Block):
    data: str
    mime_type: str

    def to_bytes(self) -> bytes:
        return binascii.a2b_base64(self.data)


class ImageContent(_Media):
    type: Literal["image"] = "image"


class AudioContent(_Media):
    type: Literal["audio"] = "audio"


class ResourceLink(Resource):
    type: Literal["resource_link"] = "resource_link"


class EmbeddedResource(_Block):
    type: Literal["resource"] = "resource"
    resource: ResourceContents


class UnknownContent(Value):
    """A block of a type that mcpdial does not know, or a malformed one. `to_dict()` has all of it."""

    type: Any = None


Content: TypeAlias = TextContent | ImageContent | AudioContent | ResourceLink | EmbeddedResource | UnknownContent


class ToolUseContent(Value):
    type: Literal["tool_use"] = "tool_use"
    id: str
    name: str
    input: Json = member(default={})
    meta: Json | None = None


class ToolResultContent(Value):
    type: Literal["tool_result"] = "tool_result"
    tool_use_id: str
    content: list[Content] = member(default=[])
    structured_content: Any = None
    is_error: bool = False
    meta: Json | None = None


SamplingContent: TypeAlias = (
    TextContent | ImageContent | AudioContent | ToolUseContent | ToolResultContent | UnknownContent
)
