"""Walks a tool's schema as the server wrote it, valid or not. Nothing is fetched."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from .._wire.codec import Json, plain
from ..schemas import SchemaError, Validator
from ..schemas.pointers import locate, pointer
from ..toolbox.schemas import ONE_SCHEMA, SCHEMA_LISTS, SCHEMA_TABLES

_DEFINITIONS = ("$defs", "definitions")
# The schemas under these describe the same value as the one that has them.
_SAME_VALUE = ("$ref", "allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies")


class Subschema(NamedTuple):
    """A schema within a schema."""

    node: Json | bool
    path: tuple[str, ...]
    keyword: str
    """What leads to it."""
    outermost: Json | bool
    """The outermost schema of the same value."""

    @property
    def place(self) -> str:
        return "/" + "/".join(self.path) if self.path else "its root"


def _children(node: Json, path: tuple[str, ...], root: Json) -> Iterator[tuple[str, tuple[str, ...], Any]]:
    for key, value in node.items():
        if key == "$ref":
            target, names = locate(root, value)
            yield key, tuple(names), target
        elif isinstance(value, list) and key in (*SCHEMA_LISTS, "items"):
            yield from ((key, (*path, key, str(at)), each) for at, each in enumerate(value))
        elif isinstance(value, dict) and key in (*SCHEMA_TABLES, *_DEFINITIONS, "dependencies"):
            yield from ((key, (*path, key, name), each) for name, each in value.items())
        elif key in ONE_SCHEMA or key == "additionalItems":
            yield key, (*path, key), value


def subschemas(root: Json) -> Iterator[Subschema]:
    """Each one once. A definition comes where it is first used, or else at the end."""
    waiting, definitions = deque([Subschema(root, (), "", root)]), deque[Subschema]()
    seen: set[tuple[str, ...]] = set()
    while queue := waiting or definitions:
        if (part := queue.popleft()).path in seen:
            continue
        seen.add(part.path)
        yield part
        for keyword, path, child in _children(part.node, part.path, root) if isinstance(part.node, dict) else ():
            if isinstance(child, dict | bool):
                found = Subschema(child, path, keyword, part.outermost if keyword in _SAME_VALUE else child)
                (definitions if keyword in _DEFINITIONS else waiting).append(found)


def objects(root: Json) -> Iterator[tuple[Subschema, Json]]:
    """The subschemas that are not `true` or `false`."""
    return ((part, part.node) for part in subschemas(root) if isinstance(part.node, dict))


def property_names(outermost: Json | bool, root: Json) -> set[str] | None:
    """The names that any schema of a value describes. None if they cannot all be told."""
    names, seen, waiting = set[str](), set[int](), [outermost]
    while waiting:
        if not isinstance(node := waiting.pop(), dict) or id(node) in seen:
            continue
        seen.add(id(node))
        if node.keys() & {"patternProperties", "propertyNames", "$dynamicRef"}:
            return None
        names.update(node["properties"] if isinstance(node.get("properties"), dict) else ())
        for keyword, _, child in _children({key: node[key] for key in _SAME_VALUE if key in node}, (), root):
            if keyword == "$ref" and child is None:
                return None
            waiting.append(child)
    return names


def refused_defaults(root: Json) -> Iterator[Subschema]:
    """The subschemas that refuse their own `default`. There are none in a schema that cannot be used."""
    if not (parts := [part for part, node in objects(root) if "default" in node]):
        return
    # One validator serves them all: the schema moves into a definition, and a property points at each part.
    moved, prefix = plain(root), "#/definitions/root"
    for _, node in list(objects(moved)):
        if isinstance(reference := node.get("$ref"), str) and f"{reference}/".startswith("#/"):
            node["$ref"] = prefix + reference[1:]
    outer = {key: moved.pop(key) for key in ("$schema", "$id", "id") if key in moved}
    properties = {str(at): {"$ref": prefix + pointer(list(part.path))[1:]} for at, part in enumerate(parts)}
    with suppress(SchemaError):
        validator = Validator(outer | {"definitions": {"root": moved}, "properties": properties})
        for at, part in enumerate(parts):
            if isinstance(part.node, dict) and not validator.accepts({str(at): part.node["default"]}):
                yield part
