"""Writes a generated schema's references out, since many hosts choke on `$ref`."""

from collections.abc import Iterator
from typing import Any

from .._wire.codec import Json, plain
from .._wire.headers import ANNOTATION

_PREFIX = "#/$defs/"
_BY_NAME = ("properties", "patternProperties", "dependentSchemas")
_NESTED = (
    "items",
    "prefixItems",
    "additionalProperties",
    "propertyNames",
    "anyOf",
    "oneOf",
    "allOf",
    "not",
    "contains",
    "contentSchema",
)
_TYPES = {str: "string", int: "integer", bool: "boolean"}


def inline(schema: Json, *, closes: bool, keeps_titles: bool = True) -> Json:
    """Only recursion keeps a reference. An array gets `items`, and an enum its `type`.

    With `closes`, an object that names its members and says nothing of others forbids them.
    """
    definitions, kept = schema.get("$defs", {}), list[str]()
    recursive = {name for name in definitions if name in _reached(definitions[name], definitions, set())}
    dropped = {"$defs", "$ref", "discriminator", *(() if keeps_titles else ["title"])}

    def write(node: Any, is_in_recursion: bool) -> Any:
        if isinstance(node, list):
            return [write(each, is_in_recursion) for each in node]
        if not isinstance(node, dict):
            return node
        written: Json = {}
        # Types that refer to each other, written out along every path, would grow factorially.
        if (name := node.get("$ref", "").removeprefix(_PREFIX)) in recursive and is_in_recursion:
            written["$ref"] = node["$ref"]
            kept.extend({name} - {*kept})
        elif name in definitions:
            written = write(definitions[name], is_in_recursion or name in recursive)
        for key, value in node.items():
            if key in _BY_NAME:
                written[key] = {member: write(each, is_in_recursion) for member, each in value.items()}
            elif key not in dropped:
                written[key] = write(value, is_in_recursion) if key in _NESTED else plain(value)
        if written.get("type") == "array":
            # `maxItems` ends a tuple. A client that reads draft 7 would hold all its members to `items: false`.
            written["items"] = written.get("items") or {}
        if closes and "properties" in written:
            written.setdefault("additionalProperties", False)
        if len(kinds := {type(each) for each in written.get("enum", ())}) == 1 and (kind := _TYPES.get(kinds.pop())):
            written.setdefault("type", kind)
        if written.get("propertyNames", {}).get("type") == "integer":  # Pydantic's for an enum, but a key is text
            del written["propertyNames"]
        # A header needs a plain type, so one that is optional is only left out.
        return bare if closes and ANNOTATION in (bare := without_null(written)) else written

    root: Json = write(schema, False)
    for name in kept:  # which may grow meanwhile
        root.setdefault("$defs", {})[name] = write(definitions[name], True)
    return root


def subschemas(node: Any) -> Iterator[Json]:
    """Itself first. Data, such as a default, is not looked into."""
    if isinstance(node, dict):
        yield node
        named = [each for key in (*_BY_NAME, "$defs") for each in node.get(key, {}).values()]
        node = [*named, *map(node.get, _NESTED)]
    for each in node if isinstance(node, list) else ():
        yield from subschemas(each)


def _reached(node: Any, definitions: Json, found: set[str]) -> set[str]:
    """Adds the names of the definitions that a part refers to, directly or not."""
    name = str(node.get("$ref")).removeprefix(_PREFIX) if isinstance(node, dict) else ""
    if name in definitions and name not in found:
        found.add(name)
        _reached(definitions[name], definitions, found)
    for each in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        _reached(each, definitions, found)
    return found


def without_null(schema: Json) -> Json:
    """The schema of `X`, given that of `X | None`."""
    bare = {key: value for key, value in schema.items() if value is not None}
    if len(choices := [each for each in bare.get("anyOf", ()) if each.get("type") != "null"]) == 1:
        del bare["anyOf"]
        return {**choices[0], **bare}
    return bare
