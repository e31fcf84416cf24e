"""From what a function returns to the result that is sent."""

import base64
import mimetypes
import os
from collections.abc import Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from ..._wire.codec import Json, decode, encode
from ...errors import ConfigError
from ...schemas import Validator
from ...types import (
    AudioContent,
    CallToolResult,
    GetPromptResult,
    ImageContent,
    PromptMessage,
    ReadResourceResult,
    ResourceContents,
    Value,
)
from ..shapes import hoist_definitions, shape_of


def image(source: bytes | str | os.PathLike[str], mime_type: str | None = None) -> ImageContent:
    """A block from bytes, which need a `mime_type`, or from the file at a path."""
    return ImageContent(**_media(source, mime_type))


def audio(source: bytes | str | os.PathLike[str], mime_type: str | None = None) -> AudioContent:
    """As `image`."""
    return AudioContent(**_media(source, mime_type))


def _media(source: bytes | str | os.PathLike[str], mime_type: str | None) -> Json:
    if isinstance(source, str | os.PathLike):
        mime_type = mime_type or mimetypes.guess_type(source)[0]
        source = Path(source).read_bytes()
    if mime_type is None:
        raise ConfigError("Give a mime_type, such as 'image/png'.")
    return {"data": base64.b64encode(source).decode(), "mime_type": mime_type}


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else encode(value).decode()


def _is_block(value: Any) -> bool:
    return isinstance(value, Value) and "type" in value._fields


def _block(value: Any) -> Json:
    return decode(encode(value)) if _is_block(value) else text_block(_text(value))


def _is_content(hint: Any) -> bool:
    """Whether an annotation allows content blocks, or says too little for a schema."""
    if isinstance(hint, type) and issubclass(hint, Value):
        return True
    parts = get_args(hint)[:1] if get_origin(hint) is Annotated else get_args(hint)
    return any(_is_content(each) for each in parts if each not in (Any, object)) or hint in (Any, object, bytes)


def _is_text(hint: Any) -> bool:
    return all(
        each in (str, NoneType) for each in (get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint])
    )


class ToolOutput:
    """Checks a tool's values against its annotation or its own `outputSchema`, and makes them results.

    With `objects_only`, data that is not an object is sent as text alone.
    """

    def __init__(self, hint: Any, own_schema: Json | None, *, objects_only: bool) -> None:
        self._texts = (get_args(hint) or (hint,)) if _is_text(hint) else None
        self._shape = None if self._texts or _is_content(hint) else shape_of(hint, is_output=True)
        self._validator = None if own_schema is None else Validator(own_schema)
        self._objects_only = objects_only
        schema = self._shape.schema if self._shape and own_schema is None else own_schema
        self._is_wrapped = schema is not None and schema.get("type") != "object"
        self.schema = self.legacy_schema = None if self._is_wrapped and objects_only else schema
        if self.schema is not None and self._is_wrapped:  # before 2026-07-28, structured content is an object
            inner = dict(self.schema)
            self.legacy_schema = {"type": "object", "properties": {"result": inner}, "required": ["result"]}
            hoist_definitions(self.legacy_schema, [inner])

    def result(self, value: Any, *, is_legacy: bool) -> Json:
        """Raises ValueError if the value does not fit."""
        if isinstance(value, CallToolResult):
            result: Json = {"content": []} | decode(encode(value))
            if self.schema is None or result.get("isError"):
                return result
            self._write(data := result.get("structuredContent"))
            return result | {"structuredContent": {"result": data} if is_legacy and self._is_wrapped else data}
        if self._texts is not None and not isinstance(value, self._texts):
            raise ValueError(f"it returned a {type(value).__name__}, which its annotation does not allow")
        if self._shape is None and self._validator is None and (content := _content(value)) is not None:
            return {"content": content}
        data = decode(frame := self._write(value))
        content = [text_block(data if isinstance(data, str) else frame.decode())]
        is_wrapped = self._is_wrapped if self.schema is not None else not isinstance(data, dict)
        if is_wrapped and self._objects_only:
            return {"content": content}
        return {"content": content, "structuredContent": {"result": data} if is_legacy and is_wrapped else data}

    def _write(self, value: Any) -> bytes:
        frame = encode(value) if self._shape is None else self._shape.write(value)
        if self._validator is not None and (faults := self._validator.faults(decode(frame))):
            raise ValueError(f"its result does not fit its outputSchema: {faults[0]}")
        return frame


def _content(value: Any) -> list[Json] | None:
    """The blocks that a value is, or None if it is data."""
    if value is None:
        return []
    if isinstance(value, str) or _is_block(value):
        return [_block(value)]
    if isinstance(value, bytes):
        raise ValueError("it returned bytes. Say what they are, with image(), audio() or an EmbeddedResource")
    return list(map(_block, value)) if isinstance(value, list | tuple) and any(map(_is_block, value)) else None


def resource_result(value: Any, uri: str, mime_type: str | None) -> Json:
    if isinstance(value, ReadResourceResult):
        return decode(encode(value))  # type: ignore[no-any-return]
    parts = value if isinstance(value, list) else [value]
    if parts and all(isinstance(each, ResourceContents) for each in parts):
        return {"contents": [each.to_dict() | {"uri": each.uri or uri} for each in parts]}
    if isinstance(value, bytes | bytearray):
        body, usual = {"blob": base64.b64encode(value).decode()}, "application/octet-stream"
    else:
        body, usual = {"text": _text(value)}, "text/plain" if isinstance(value, str) else "application/json"
    return {"contents": [{"uri": uri, "mimeType": mime_type or usual, **body}]}


def prompt_result(value: Any) -> Json:
    if isinstance(value, GetPromptResult):
        return {"messages": []} | decode(encode(value))  # type: ignore[no-any-return]
    return {"messages": list(map(_message, value if isinstance(value, list | tuple) else [value]))}


def _message(value: Any) -> Json:
    if isinstance(value, PromptMessage):
        return value.to_dict()
    if isinstance(value, Mapping) and value.keys() == {"role", "content"} and value["role"] in ("user", "assistant"):
        content = value["content"]
        return {"role": value["role"], "content": content if isinstance(content, dict) else _block(content)}
    if value is None:
        raise ValueError("it returned None")
    return {"role": "user", "content": _block(value)}
