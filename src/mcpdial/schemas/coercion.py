"""Brings a JSON value nearer to a schema, before the value is checked or after."""

import re
from collections.abc import Collection
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from .._wire.codec import Json, NotJsonError, decode
from ..errors import printable
from .pointers import follow

_KINDS = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "null",
}
_ANYTHING: Json = {}
_NOT_A_NUMBER = re.compile(r"True|False|\s*[+-]?(nan|inf|infinity)\s*", re.IGNORECASE)
_PADDING = re.compile(r"^0+(?=\d)")


def coerce(value: Any, schema: Any, root: Json, prunes: bool = False) -> Any:
    """Reads JSON text where the schema allows no string, and 2.0 as 2 where it wants an integer.

    Raises ValueError for a member that the schema forbids, and for an inexact integer. `prunes` is for results: it
    reads no text, and drops the members that the schema does not name.
    """
    if type(schema) is not dict:
        return value
    kind = _KINDS.get(type(value), "")
    if schema.get("type") == kind or {"type": kind} in schema.get("anyOf", ()):  # most values, so be quick
        if kind == "object" and "type" in schema:
            return _coerce_object(value, schema, root, prunes)
        if kind == "array" and "type" in schema:
            return _coerce_array(value, schema, root, prunes)
        return value
    choices = _choices(schema, root)
    if type(value) is str and not prunes and not _allowing(choices, "string"):
        with suppress(NotJsonError):
            value = decode(value.encode())
    if type(value) in (str, bool) and _NOT_A_NUMBER.fullmatch(str(value)) and _is_number(choices):
        raise ValueError(f"Expected a number, got {value!r}")  # which Pydantic would take for one
    if type(value) is float and value.is_integer() and not _allowing(choices, "number"):
        if abs(value) < 2**53:
            return int(value)
        if _allowing(choices, "integer"):  # it may have been rounded already
            raise ValueError("Expected an integer. Write one this large in full, with no point or exponent")
    if type(value) not in (list, dict) or not (choices := _allowing(choices, _KINDS[type(value)])):
        return value
    choices = list({id(each): each for each in choices}.values())  # or recursion would double them
    if type(value) is list:
        return _coerce_array(value, _merged_arrays(choices) if choices[1:] else choices[0], root, prunes)
    return _coerce_object(value, _merged_objects(value, choices) if choices[1:] else choices[0], root, prunes)


def from_typed(value: Any, schema: Json) -> Any:
    """Reads `007` and `True`, as a URI or a person writes them, where the schema allows no string."""
    with suppress(ValueError):
        if type(value) is str:
            read = coerce(_PADDING.sub("", value).lower(), schema, schema)
            return read if isinstance(read, int | float) else value
    return value


def _merged_arrays(choices: list[Json]) -> Json:
    """Only the check can tell which one it is, so text stays text if any allows that."""
    return {"items": {"anyOf": [{} if "prefixItems" in each else each.get("items") for each in choices]}}


def _merged_objects(value: Json, choices: list[Json]) -> Json:
    """As for arrays, among those that fit best."""
    distances = [_distance(value, each) for each in choices]
    least = min(distances)
    best = [each for each, distance in zip(choices, distances, strict=True) if distance == least]
    if len(best) == 1 or least[1]:
        return best[0]
    tables = [(each.get("properties", {}), each.get("additionalProperties")) for each in best]
    return {"properties": {name: {"anyOf": [named.get(name, rest) for named, rest in tables]} for name in value}}


def _coerce_array(value: list[Any], schema: Json, root: Json, prunes: bool) -> list[Any]:
    first, rest = schema.get("prefixItems", ()), schema.get("items")
    if not first and (not rest or rest == {"type": "object"}) and str not in map(type, value):
        return value
    return [coerce(each, first[at] if at < len(first) else rest, root, prunes) for at, each in enumerate(value)]


def _coerce_object(value: Json, schema: Json, root: Json, prunes: bool) -> Json:
    named = schema.get("properties", {})
    rest = schema.get("additionalProperties", not (prunes and "properties" in schema))
    if "patternProperties" in schema:
        rest = True
    if rest is False and not value.keys() <= named.keys():
        if not prunes:
            raise ValueError(unknown(next(name for name in value if name not in named), named, value))
        value = {name: each for name, each in value.items() if name in named}
    if not named and rest is True:
        return value
    return {name: coerce(each, named.get(name, rest), root, prunes) for name, each in value.items()}


def _choices(schema: Any, root: Json, depth: int = 0) -> list[Json]:
    """The alternatives, with references followed. One that cannot be told allows anything."""
    if not isinstance(schema, dict) or depth > 8:
        return [_ANYTHING]
    if "type" in schema:
        return [schema]
    others = [follow(root, schema["$ref"])] if "$ref" in schema else schema.get("anyOf") or schema.get("oneOf")
    return [each for other in others for each in _choices(other, root, depth + 1)] if others else [schema]


def _allowing(choices: list[Json], kind: str) -> list[Json]:
    def allows(choice: Json) -> bool:
        if "type" in choice:
            return kind in choice["type"]  # a name or a list of them, and no name is a part of another
        return (listed := _listed(choice)) is None or any(_KINDS[type(each)] == kind for each in listed)

    return list(filter(allows, choices))


def _is_number(choices: list[Json]) -> bool:
    return all(each.get("type") in ("integer", "number", "null") for each in choices)


def _listed(schema: Any) -> list[Any] | None:
    return None if not isinstance(schema, dict) else [schema["const"]] if "const" in schema else schema.get("enum")


def _distance(value: Json, choice: Json) -> tuple[int, int]:
    """How badly an object fits: first by its tags and its required members, then by those that would be lost."""
    named = choice.get("properties", {})
    wrong = sum(name in value and value[name] not in (_listed(each) or [value[name]]) for name, each in named.items())
    is_open = choice.get("additionalProperties", "properties" not in choice) is not False
    return wrong + len({*choice.get("required", ())} - value.keys()), 0 if is_open else len(value.keys() - named.keys())


def unknown(name: str, known: Collection[str], given: Collection[str]) -> str:
    """What to tell a model that has used a name which is not among the known ones."""
    others = {each.lower(): each for each in known if each not in given}
    if len(given) < 100 and (near := get_close_matches(name[:80].lower(), others, 1, 0.5)):
        return f"there is no {printable(name, 80)!r} (did you mean {others[near[0]]!r}?)"
    return f"there is no {printable(name, 80)!r} (there are: {', '.join(known) or 'none'})"
