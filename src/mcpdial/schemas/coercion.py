"""Reads an argument that a model has written as JSON text."""

from contextlib import suppress
from typing import Any

from .._wire.codec import NotJsonError, decode


def allows_string(schema: Any) -> bool:
    """True where that cannot be told, since a string that is allowed must never be parsed."""
    if not isinstance(schema, dict):
        return True
    if "type" in schema:
        return schema["type"] == "string" or (isinstance(schema["type"], list) and "string" in schema["type"])
    if "const" in schema or isinstance(schema.get("enum"), list):
        return any(isinstance(each, str) for each in schema.get("enum") or [schema.get("const")])
    choices = schema.get("anyOf") or schema.get("oneOf")
    return not isinstance(choices, list) or any(map(allows_string, choices))


def from_text(text: str) -> Any:
    """The value that the text spells, or else the text."""
    with suppress(NotJsonError):
        return decode(text.encode())
    return text
