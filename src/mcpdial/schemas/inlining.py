"""Writes a generated schema's references out, since many hosts choke on `$ref`."""

from typing import Any

from .._wire.codec import Json, plain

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
)
_TYPES = {str: "string", int: "integer", bool: "boolean"}


def inline(schema: Json, *, keeps_titles: bool = True) -> Json:
    """Only recursion keeps a reference. An array gets `items`, and an enum its `type`."""
    definitions, recursive = schema.get("$defs", {}), list[str]()
    dropped = {"$defs", "$ref", "discriminator", *(() if keeps_titles else ["title"])}

    def write(node: Any, within: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [write(each, within) for each in node]
        if not isinstance(node, dict):
            return node
        written: Json = {}
        if (name := node.get("$ref", "").removeprefix(_PREFIX)) in within:
            written["$ref"] = node["$ref"]
            recursive.extend({name} - {*recursive})
        elif name in definitions:
            written = write(definitions[name], (*within, name))
        for key, value in node.items():
            if key in _BY_NAME:
                written[key] = {member: write(each, within) for member, each in value.items()}
            elif key not in dropped:
                written[key] = write(value, within) if key in _NESTED else plain(value)
        if written.get("type") == "array":
            written.setdefault("items", {})
        if len(kinds := {type(each) for each in written.get("enum", ())}) == 1 and (kind := _TYPES.get(kinds.pop())):
            written.setdefault("type", kind)
        return written

    root: Json = write(schema, ())
    for name in recursive:  # which may grow meanwhile
        root.setdefault("$defs", {})[name] = write(definitions[name], (name,))
    return root
