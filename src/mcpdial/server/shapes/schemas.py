"""Changes to the schemas that msgspec and Pydantic generate."""

from datetime import datetime
from enum import Flag
from types import NoneType, UnionType
from typing import Annotated, Any, NotRequired, Required, Union, get_args, get_origin

from ..._wire.codec import Json
from .hints import alternatives, unaliased

# Python allows more than these do, such as a time with no zone, a `|` in a URL and an umlaut in an address.
_STRICT_FORMATS = ("date-time", "time", "duration", "uri", "email", "ipv6", "regex")


def describe(schema: Json, hint: Any) -> None:
    """Add what the libraries leave out: a description that is plain text in `Annotated`, and a datetime's format."""
    if get_origin(hint) in (Required, NotRequired):
        hint = get_args(hint)[0]
    if get_origin(hint := unaliased(hint)) is list and get_args(hint) and "items" in schema:
        describe(schema["items"], get_args(hint)[0])
    for each in [*(get_args(hint) if get_origin(hint) in (Union, UnionType) else ()), hint]:
        for text in get_args(each)[1:] if get_origin(each) is Annotated else ():
            if isinstance(text, str):
                schema["description"] = text
    if [each for each in alternatives(hint) if each is not NoneType] == [datetime]:
        schema.get("anyOf", [schema])[0].setdefault("format", "date-time")


def allow_combinations(kind: Any, schema: Json) -> Json:
    """Both libraries list only a flag's single members."""
    if isinstance(kind, type) and issubclass(kind, Flag) and schema.pop("enum", None):
        schema["type"] = "integer"
    return schema


def loosen(schema: Json) -> None:
    """Drop what a client judges otherwise than Python does, since it would refuse a good result."""
    if schema.get("format") in _STRICT_FORMATS:
        del schema["format"]
    if isinstance(schema.get("multipleOf"), float):  # by division, 19.99 is no multiple of 0.01
        del schema["multipleOf"]
    # For one that JavaScript cannot compile, as with `\-` in it, the TypeScript client fails the whole list of tools.
    schema.pop("pattern", None)
    for each in schema.pop("patternProperties", {}).values():
        schema["additionalProperties"] = each


def hoist_definitions(root: Json, parts: list[Json]) -> None:
    """Move the parts' recursive definitions to the root, where their references lead."""
    for part in parts:
        for name, definition in part.pop("$defs", {}).items():
            if root.setdefault("$defs", {}).setdefault(name, definition) != definition:
                raise TypeError(f"two different recursive types are called {name}")
