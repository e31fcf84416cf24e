"""From what a function returns to the result that is sent."""

import base64
import mimetypes
import os
import re
from collections.abc import Awaitable, Coroutine, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from types import NoneType
from typing import Any, Never, NoReturn, Union, get_args, get_origin

from ..._wire.codec import Json, decode, dump, encode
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
from ..request import Request
from ..shapes.building import shape_of
from ..shapes.hints import alternatives, constrained_alternatives

_SAY_WHAT_BYTES_ARE = "say what bytes are, with image(), audio() or an EmbeddedResource"
_REFERENCE_TO_ROOT = re.compile(rb'"\$ref":"#(?=["/])(?!/\$defs/)')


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
    if value is None:
        raise ValueError("it returned None, where text or a block belongs")
    if isinstance(value, bytes | bytearray):
        raise ValueError(f"it returned bytes: {_SAY_WHAT_BYTES_ARE}")
    return decode(encode(value)) if _is_block(value) else text_block(_text(value))


def _is_content(hint: Any) -> bool:
    """Whether an annotation allows content blocks, or says too little for a schema."""
    if get_origin(hint) in (list, tuple, Sequence) or hint in (list, tuple, Sequence):
        return any(_is_content(each) for item in get_args(hint) or [Any] for each in alternatives(item))
    return hint in (Any, object) or (isinstance(hint, type) and issubclass(hint, Value))


def _classes(hint: Any) -> Any:
    """What a value must be an instance of, for an annotation of text, bytes or content."""
    if (get_origin(hint) or hint) in (list, tuple, Sequence):
        return list, tuple
    return object if hint is Any else (bytes, bytearray) if hint is bytes else hint


class Returned:
    """What a return annotation allows. Raises TypeError if data in it has no JSON form."""

    def __init__(self, hint: Any) -> None:
        if get_origin(hint) in (Awaitable, Coroutine) and get_args(hint):
            hint = get_args(hint)[-1]
        pairs = constrained_alternatives(NoneType if hint in (NoReturn, Never) else hint)
        self.choices = choices = [each for each, _ in pairs]
        self.listed = [item for each in choices for inner in get_args(each) for item in alternatives(inner)]
        content = [each for each in choices if each is bytes or _is_content(each)]
        data = [each for each in choices if each not in (str, NoneType, *content)]
        is_all_data = bool(data) and not content
        self._classes = () if is_all_data else tuple(_classes(each) for each in choices if each not in data)
        shaped = tuple(whole for each, whole in pairs if each in data or (each is str and whole is not str))
        self._shape = shape_of(hint if is_all_data else Union[shaped], is_output=True) if shaped else None  # noqa: UP007
        self.schema = self._shape.schema if self._shape and is_all_data else None
        # Among the values that `is_free` lets through, those of which the annotation says more.
        self._sequences = [each for each in content if _classes(each) == (list, tuple)]
        self._items = {item: Returned(item) for each in self._sequences for item in get_args(each) if item is not ...}
        self._checked: tuple[type, ...] = (str,) if str in choices and (str, str) not in pairs else ()
        if self._sequences and all({*get_args(each)} - {Any, object, ...} for each in self._sequences):
            self._checked += (list, tuple)

    def is_free(self, value: Any) -> bool:
        """Whether it is allowed as text or content, or by an annotation that says too little to check it."""
        return isinstance(value, self._classes)

    def fitted(self, value: Any) -> Any:
        """With its data as `write` leaves it, and its blocks as they are. Raises ValueError if it does not fit."""
        if self.is_free(value) and not isinstance(value, self._checked):
            return value
        for each in self._sequences if isinstance(value, list | tuple) else ():
            items = get_args(each)
            if get_origin(each) is not tuple or ... in items:
                items = items[:1] * len(value)
            with suppress(ValueError):
                return [self._items[item].fitted(part) for item, part in zip(items, value, strict=True)]
        return decode(self._write_data(value))

    def write(self, value: Any) -> bytes:
        """Raises ValueError if the value does not fit."""
        return encode(self.fitted(value), mends=True) if self.is_free(value) else self._write_data(value)

    def _write_data(self, value: Any) -> bytes:
        if self._shape is None:
            raise ValueError(f"its annotation does not allow the {type(value).__name__} that it returned")
        return self._shape.write(value)


class ToolOutput:
    """Checks a tool's values against its annotation or its own `outputSchema`, and makes them results.

    With `objects_only`, data that is not an object is sent as text alone.
    """

    def __init__(self, hint: Any, own_schema: Json | None, *, objects_only: bool) -> None:
        self._returned = returned = Returned(hint)
        if bytes in returned.choices:
            raise TypeError(_SAY_WHAT_BYTES_ARE)
        self._lists_blocks = any(isinstance(each, type) and issubclass(each, Value) for each in returned.listed)
        self._validator = None if own_schema is None else Validator(own_schema)
        self._objects_only = objects_only
        schema = returned.schema if own_schema is None else own_schema
        self.schema = self.legacy_schema = (
            None if objects_only and schema and schema.get("type") != "object" else schema
        )
        self._is_wrapped = self.schema is not None and self.schema.get("type") != "object"
        if self.schema is not None and self._is_wrapped:
            self.legacy_schema = wrapped_schema(self.schema)

    def result(self, value: Any, request: Request) -> Json:
        """Raises ValueError if the value does not fit."""
        result = self._result(value, request)
        for each in result["content"]:
            add_zone(each)
        if request.is_stateless:
            return result
        return result | {"content": [for_version(each, request.protocol_version) for each in result["content"]]}

    def _result(self, value: Any, request: Request) -> Json:
        if isinstance(value, CallToolResult):
            result: Json = {"content": []} | decode(encode(value))
            data = result.get("structuredContent")
            if not result.get("isError") and (self.schema is not None or (self._returned.schema and data is not None)):
                data = data if self._returned.schema is None else self._returned.fitted(data)
                self._validate(encode(data))
            elif data is None:
                return result
            return result | self._structured(data, isinstance(data, dict), request)
        is_free = self._validator is None and self._returned.is_free(value)
        if is_free and (content := _content(self._returned.fitted(value), self._lists_blocks)) is not None:
            return {"content": content}
        frame = self._validate(self._returned.write(value))
        # The check against a schema has parsed it already. Only a `Raw` in the value can bring a line break.
        is_sound = self.schema is not None and frame.startswith((b"{", b"[")) and b"\n" not in frame
        data = request.member_of(frame) if is_sound else decode(frame)
        is_object = frame.startswith(b"{") or isinstance(data, dict)
        if self.schema is None and data is None:
            return {"content": []}
        content = [text_block(data if isinstance(data, str) else frame.decode())]
        if self._objects_only and not is_object:
            return {"content": content}
        return {"content": content} | self._structured(data, is_object, request)

    def _structured(self, data: Any, is_object: bool, request: Request) -> Json:
        is_wrapped = not request.is_stateless and (self._is_wrapped or not is_object)
        return {"structuredContent": {"result": data} if is_wrapped else data}

    def _validate(self, frame: bytes) -> bytes:
        if self._validator is not None and (faults := self._validator.faults(decode(frame))):
            raise ValueError(f"its result does not fit its outputSchema: {faults[0]}")
        return frame


def _content(value: Any, lists_blocks: bool) -> list[Json] | None:
    """The blocks that a value is, or None if it is data."""
    if value is None:
        return []
    if isinstance(value, str | bytes | bytearray) or _is_block(value):
        return [_block(value)]
    if not isinstance(value, list | tuple):
        return None
    are_blocks = any(map(_is_block, value)) or (lists_blocks and all(isinstance(each, str) for each in value))
    return list(map(_block, value)) if are_blocks else None


def wrapped_schema(schema: Json) -> Json:
    """Before 2026-07-28, structured content is an object."""
    inner = decode(_REFERENCE_TO_ROOT.sub(rb"\g<0>/properties/result", dump(schema)))
    of_the_root = {name: inner.pop(name) for name in ("$schema", "$id", "$defs") if name in inner}
    return {"type": "object", "properties": {"result": inner}, "required": ["result"]} | of_the_root


def add_zone(item: Json) -> None:
    """The TypeScript clients refuse a whole list or result for one `lastModified` that has none."""
    if "annotations" in item:
        with suppress(KeyError, TypeError, ValueError, OSError):
            if (when := datetime.fromisoformat(item["annotations"]["lastModified"])).tzinfo is None:
                item["annotations"]["lastModified"] = when.astimezone().isoformat()


def for_version(block: Json, version: str) -> Json:
    """A client refuses a whole result for one block that its version does not have."""
    if block.get("type") == "resource_link" and version < "2025-06-18":
        return text_block(_text(block))
    if block.get("type") == "audio" and version < "2025-03-26":
        resource = {"uri": "audio:inline", "mimeType": block.get("mimeType"), "blob": block.get("data")}
        return {"type": "resource", "resource": resource}
    return block


def resource_result(value: Any, returned: Returned, uri: str, mime_type: str | None) -> Json:
    if isinstance(value, ReadResourceResult):
        return {"contents": []} | decode(encode(value))  # type: ignore[no-any-return]
    parts = _listed(value)
    if (parts or ResourceContents in returned.listed) and all(isinstance(each, ResourceContents) for each in parts):
        declared = {"mimeType": mime_type} if mime_type else {}
        return {"contents": [declared | each.to_dict() | {"uri": each.uri or uri} for each in parts]}
    if isinstance(value, ImageContent | AudioContent):
        body, mime_type = {"blob": value.data}, value.mime_type
    elif isinstance(value, bytes | bytearray):
        body, mime_type = {"blob": base64.b64encode(value).decode()}, mime_type or "application/octet-stream"
    elif isinstance(value, str):
        body, mime_type = (
            {"text": returned.fitted(value) if returned.is_free(value) else value},
            mime_type or "text/plain",
        )
    else:
        body, mime_type = {"text": returned.write(value).decode()}, mime_type or "application/json"
    return {"contents": [{"uri": uri, "mimeType": mime_type, **body}]}


def prompt_result(value: Any, returned: Returned, version: str) -> Json:
    if returned.is_free(value) or not all(isinstance(each, str | Value) for each in _listed(value)):
        value = returned.fitted(value)
    if isinstance(value, GetPromptResult):
        result: Json = {"messages": []} | decode(encode(value))
    else:
        result = {"messages": [message for each in _listed(value) for message in _messages(each)]}
    for message in result["messages"]:
        add_zone(message["content"])
        message["content"] = for_version(message["content"], version)
    return result


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _messages(value: Any) -> list[Json]:
    """A message has one block, so one with several becomes several."""
    if isinstance(value, PromptMessage):
        return [value.to_dict()]
    if not (isinstance(value, Mapping) and value.keys() == {"role", "content"}):
        return [{"role": "user", "content": _block(value)}]
    if (role := value["role"]) not in ("user", "assistant"):
        raise ValueError(f"a message's role is 'user' or 'assistant', not {role!r}")
    return [
        {"role": role, "content": decode(encode(each)) if isinstance(each, dict) and "type" in each else _block(each)}
        for each in _listed(value["content"])
    ]
