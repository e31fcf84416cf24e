"""The blocks that tool results, prompts and sampled messages are made of."""

import binascii
from collections.abc import Mapping
from typing import Any, Literal, Self, TypeAlias

from .._wire.codec import Json, plain
from ._value import Value, member

Role: TypeAlias = Literal["user", "assistant"]


class Annotations(Value):
    """Whom content is for, and how much it matters."""

    audience: list[Role] | None = None
    priority: float | None = None
    last_modified: str | None = None


class Icon(Value):
    """An image for a user interface."""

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
        """The blob decoded, or the text as UTF-8."""
        return (self.text or "").encode() if self.blob is None else binascii.a2b_base64(self.blob)


class Resource(Value):
    """A resource as a list describes it."""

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
    """What most blocks have."""

    annotations: Annotations | None = None
    meta: Json | None = None


class TextContent(_Block):
    """A block of text."""

    type: Literal["text"] = "text"
    text: str


class _Media(_Block):
    """`data` is in Base64."""

    data: str
    mime_type: str

    def to_bytes(self) -> bytes:
        """The data, decoded from Base64."""
        return binascii.a2b_base64(self.data)


class ImageContent(_Media):
    """A block with an image."""

    type: Literal["image"] = "image"


class AudioContent(_Media):
    """A block with audio."""

    type: Literal["audio"] = "audio"


class ResourceLink(Resource):
    """A block that points to a resource."""

    type: Literal["resource_link"] = "resource_link"


class EmbeddedResource(_Block):
    """A block with a resource's contents."""

    type: Literal["resource"] = "resource"
    resource: ResourceContents


class UnknownContent(Value):
    """A block of a type that mcpdial does not know, or a malformed one. `to_dict()` has all of it.

    One that is not even an object, such as null, shows as `{"value": ...}`. Its result keeps it as it came.
    """

    __slots__ = ("_is_wrapped",)

    type: Any = None

    @classmethod
    def from_dict(cls, wire: Any) -> Self:
        if isinstance(wire, Mapping):
            return super().from_dict(wire)
        block = super().from_dict({"value": wire})
        block._is_wrapped = True  # type: ignore[attr-defined]
        return block

    def to_dict(self) -> Json:
        return plain(super().__wire__())  # type: ignore[no-any-return]

    def __wire__(self) -> Any:
        return self._wire["value"] if hasattr(self, "_is_wrapped") else super().__wire__()


Content: TypeAlias = TextContent | ImageContent | AudioContent | ResourceLink | EmbeddedResource | UnknownContent
"""A block of a tool's result or of a prompt's message."""


class ToolUseContent(Value):
    """A sampled model's call of a tool."""

    type: Literal["tool_use"] = "tool_use"
    id: str
    name: str
    input: Json = member(default={})
    meta: Json | None = None


class ToolResultContent(Value):
    """The answer to such a call."""

    type: Literal["tool_result"] = "tool_result"
    tool_use_id: str
    content: list[Content] = member(default=[])
    structured_content: Any = None
    is_error: bool = False
    meta: Json | None = None


SamplingContent: TypeAlias = (
    TextContent | ImageContent | AudioContent | ToolUseContent | ToolResultContent | UnknownContent
)
"""A block of a message to or from a sampled model."""
