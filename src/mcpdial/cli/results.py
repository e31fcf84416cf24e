"""Prints and saves the content of a tool's result, a resource or a prompt."""

import os
import sys
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from .. import types
from ..errors import ConfigError, ProtocolError, printable
from .output import (
    as_json,
    counted,
    eprint,
    escape_controls,
    is_terminal,
    one_line,
    show,
    show_json,
    show_safe,
    status,
    write,
)

ContentResult = types.CallToolResult | types.GetPromptResult | types.ReadResourceResult

MAX_FILES = 1000
# A server's MIME type can pick only among these, so it cannot make a file that something else would run.
_ENDINGS = {"png", "jpeg", "gif", "webp", "avif", "wav", "ogg", "flac", "mp4", "pdf", "zip"}


class ContentPart(NamedTuple):
    """One piece of a result, as text or bytes. `role` is set on a prompt's messages."""

    body: str | bytes
    mime_type: str = ""
    source: Any = None
    role: str = ""


def parts_of(result: ContentResult) -> list[ContentPart]:
    if isinstance(result, types.GetPromptResult):
        return [_part(each.content, each.role) for each in result.messages]
    if isinstance(result, types.ReadResourceResult):
        return list(map(_part, result.contents))
    parts = list(map(_part, result.content))
    if result.structured_content is not None and not result.text:
        parts.append(ContentPart(as_json(result.structured_content)))
    return parts


def _part(block: types.Content | types.ResourceContents, role: str = "") -> ContentPart:
    inner = block.resource if isinstance(block, types.EmbeddedResource) else block
    is_text = isinstance(inner, types.ResourceContents) and inner.blob is None
    if isinstance(inner, types.ImageContent | types.AudioContent | types.ResourceContents) and not is_text:
        try:
            return ContentPart(inner.to_bytes(), inner.mime_type or "binary", block, role)
        except ValueError as error:
            raise ProtocolError(f"The server sent data that is not Base64: {error}.") from None
    if isinstance(inner, types.TextContent | types.ResourceContents):
        return ContentPart(inner.text or "", role=role)
    return ContentPart(inner.uri if isinstance(inner, types.ResourceLink) else as_json(inner.to_dict()), role=role)


def masked(failed: types.CallToolResult) -> types.CallToolResult:
    """A copy without the client's secrets. A tool that fails often quotes the key that it was refused with."""
    quote = getattr(failed, "_quote", printable)

    def mask(value: Any) -> Any:
        if isinstance(value, dict):
            return {mask(key): mask(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(mask, value))
        if not isinstance(value, str):
            return value
        # Quoting also trims and escapes, which text with no secret in it is spared.
        quoted = quote(value, sys.maxsize)
        return value if quoted == printable(value.strip(), sys.maxsize) else quoted

    return types.CallToolResult.from_dict(mask(failed.to_dict()))


def check_destination(path: str) -> str:
    """Before anything is sent, so that no tool runs for a result that has nowhere to go."""
    if os.path.isdir(path) or not os.path.exists(path):
        folder = path if os.path.isdir(path) else os.path.dirname(path) or "."
        if not (path and os.path.isdir(folder) and os.access(folder, os.W_OK)):
            raise ConfigError(f"Cannot save to {path!r}: {folder} is not a folder that can be written in.")
    return path


def emit_result(result: ContentResult, path: str | None, *, is_json: bool) -> None:
    """JSON alone is not split into parts, since it must show even a result that cannot be decoded."""
    status()
    try:
        parts = [] if is_json and path is None else parts_of(result)
    except ProtocolError as error:  # a tool has run by now, so the rest of what it said must not be lost
        show_json(result.to_dict())
        error.add_note("The result went to stdout as JSON.")
        raise
    if path is not None:
        files = [part for part in parts if isinstance(part.body, bytes)]
        try:
            _save(files or [ContentPart(_piped(parts), "text/plain")], Path(path), is_json=is_json)
        except OSError as error:
            emit_result(result, None, is_json=is_json)
            raise ConfigError(f"Cannot save to {path}: {error.strerror}. The result went to stdout.") from None
        parts = [part for part in parts if files and isinstance(part.body, str)]
    if is_json:
        show_json(result.to_dict())
    elif is_terminal(sys.stdout):
        for number, part in enumerate(parts):
            _show(part, is_first=number == 0)
    else:
        write(_piped(parts))


def _piped(parts: Sequence[ContentPart]) -> bytes:
    """One part is exactly what was sent. Among several, bytes keep their wire form, so that they can be told apart."""
    if len(parts) == 1:
        return parts[0].body.encode() if isinstance(parts[0].body, str) else parts[0].body
    texts = (each.body if isinstance(each.body, str) else as_json(each.source.to_dict()) for each in parts)
    headed = (f"[{each.role}]\n{text}" if each.role else text for each, text in zip(parts, texts, strict=True))
    return "\n".join(headed).encode()


def _show(part: ContentPart, *, is_first: bool) -> None:
    if part.role:
        show([("" if is_first else "\n", ""), (f"[{one_line(part.role)}]", "bold")])
    if isinstance(part.body, str):
        show_safe(escape_controls(part.body).removesuffix("\n"))
    else:
        show([(f"[{_described(part)}: -o PATH saves it]", "dim")])


def _described(part: ContentPart) -> str:
    return f"{one_line(part.mime_type, 60)}, {counted(len(part.body), 'byte')}"


def _save(parts: Sequence[ContentPart], path: Path, *, is_json: bool) -> None:
    """Only the file that the user named is ever replaced. The others get numbers that are free."""
    if len(parts) > MAX_FILES:
        raise OSError(0, f"the result has more than {MAX_FILES:,} files")
    is_stream = path.is_char_device()  # such as /dev/null, which takes them all
    numbers = count(1 if path.is_dir() else 2)
    for part in parts:
        is_named, place = is_stream or (part is parts[0] and not path.is_dir()), path
        while not is_named and os.path.lexists(place):
            number = next(numbers)
            name = f"result-{number}.{_ending(part)}"
            place = path / name if path.is_dir() else path.with_stem(f"{path.stem}-{number}")
        with place.open("wb" if is_named else "xb") as file:
            file.write(part.body.encode() if isinstance(part.body, str) else part.body)
        if is_json:
            eprint(as_json({"saved": {"path": str(place), "mimeType": part.mime_type, "bytes": len(part.body)}}))
        else:
            eprint(f"Saved {place} ({_described(part)})")


def _ending(part: ContentPart) -> str:
    kind = part.mime_type.partition(";")[0].strip().lower()
    subtype = kind.partition("/")[2]
    return {"text/plain": "txt", "audio/mpeg": "mp3"}.get(kind, subtype if subtype in _ENDINGS else "bin")
