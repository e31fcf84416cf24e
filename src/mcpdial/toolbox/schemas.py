"""Adapts a copy of a tool's input schema to what providers accept. One refused schema fails a whole request.

A constraint that a provider cannot take is dropped or put in words. The server still validates the arguments.
"""

from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any

from .._wire.codec import Json, dump
from ..schemas.pointers import follow, locate, pointer
from .drafts import modernize, types_of

# Past these, references are no longer written out, and nesting is cut.
MAX_NODES, MAX_DEPTH = 5000, 40

ONE_SCHEMA = {"items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames"}
ONE_SCHEMA |= {"unevaluatedProperties", "unevaluatedItems", "contentSchema"}
SCHEMA_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
SCHEMA_TABLES = ("properties", "patternProperties", "dependentSchemas")
STRUCTURAL = {"$ref", "$dynamicRef", "$recursiveRef", "$defs", "definitions", "$schema", "$id", "id", "$anchor"}
STRUCTURAL |= {"$dynamicAnchor", "$recursiveAnchor", "$vocabulary", "additionalItems"}
NOT_AT_ROOT = ("anyOf", "oneOf", "allOf", "enum", "const", "not")
# Worth telling the model in words, where the keyword itself is not accepted.
_PATTERNS = ("pattern", "patternProperties")
_BOUNDS = ("minLength", "maxLength", "exclusiveMinimum", "exclusiveMaximum")
_ADVICE = ("default", *_PATTERNS, *_BOUNDS, "multipleOf", "uniqueItems")


def adapt(schema: Json, keywords: Collection[str] | None = None, *, patterns: bool = True) -> Json:
    """A plain object schema in the 2020-12 dialect, with no references. `keywords` are the only ones to keep."""
    root = _as_object(_Inliner(schema).write(schema, (id(schema),), 0))
    if keywords is not None:
        return _map_subschemas(root, lambda node: _narrowed(node, keywords))
    return root if patterns else _map_subschemas(root, lambda node: _in_words(node, _PATTERNS))


def is_sound(schema: Json) -> bool:
    """Whether it is in the 2020-12 dialect with no slips, and each reference is a proper pointer to a part of it."""
    nodes: list[Any] = [schema]
    for node in nodes:
        if isinstance(node, bool):
            continue
        if not isinstance(node, dict) or modernize(node) != node:
            return False
        for key, value in node.items():
            if key in ONE_SCHEMA:
                nodes.append(value)
            elif key in SCHEMA_LISTS:
                nodes += value if isinstance(value, list) else [None]
            elif key in SCHEMA_TABLES or key in ("$defs", "definitions"):
                nodes += value.values() if isinstance(value, dict) else [None]
            elif key == "$ref":
                target, names = locate(schema, value)
                if not isinstance(target, dict) or pointer(names) != value:
                    return False
    return True


def opened(schema: Json) -> Json:
    """Adapted for reading arguments by: each `allOf` is merged, and no member is forbidden."""

    def change(node: Json) -> Json:
        node = _flattened(node)
        return node | {"additionalProperties": True} if node.get("additionalProperties") is False else node

    return _map_subschemas(adapt(schema), change)


class _Inliner:
    """Copies a schema with its references written out, within the limits."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._room = MAX_NODES

    def write(self, node: Any, inside: tuple[int, ...], depth: int) -> Json:
        """`inside` are the referenced schemas that are being written out around this one."""
        if not isinstance(node, dict):
            return {"not": {}} if node is False else {}
        self._room -= 1
        if depth > MAX_DEPTH:
            return _outline(node)
        written: Json = {}
        for key, value in modernize(node).items():
            if key in ONE_SCHEMA:
                is_switch = isinstance(value, bool) and key != "items"
                written[key] = value if is_switch else self.write(value, inside, depth + 1)
            elif key in SCHEMA_LISTS:
                if isinstance(value, list) and value:
                    written[key] = [self.write(each, inside, depth + 1) for each in value]
            elif key in SCHEMA_TABLES:
                named = value.items() if isinstance(value, dict) else ()  # PHP writes an empty object as []
                written[key] = {name: self.write(each, inside, depth + 1) for name, each in named}
            elif key not in STRUCTURAL:
                written[key] = value
        if isinstance(target := self._resolve(node.get("$ref")), dict):
            is_cut = inside.count(id(target)) > 1 or self._room <= 0  # a recursive schema is shown two levels deep
            referred = _outline(target) if is_cut else self.write(target, (*inside, id(target)), depth + 1)
            written = _merged(referred, written)
        if "array" in types_of(written):
            written.setdefault("items", {})
        return written

    def _resolve(self, reference: Any) -> Any:
        """Nothing is fetched: a reference to another document stands for any value."""
        if isinstance(reference, str) and reference.startswith("#") and reference[1:2] not in ("", "/"):
            return self._anchored.get(reference[1:])
        return follow(self._root, reference)

    @cached_property
    def _anchored(self) -> dict[str, Json]:
        defined = (self._root.get(key) for key in ("$defs", "definitions"))
        parts = [each for table in defined if isinstance(table, dict) for each in table.values()]
        return {str(each["$anchor"]): each for each in reversed(parts) if isinstance(each, dict) and "$anchor" in each}


def _outline(node: Json) -> Json:
    kept = {key: value for key, value in modernize(node).items() if key in ("type", "description")}
    return kept | ({"items": {}} if "array" in types_of(kept) else {})


def _merged(*parts: Json) -> Json:
    """One schema for several that all apply. Where they clash, the last wins."""
    merged: Json = {}
    forms: dict[str, list[Json]] = {}
    for part in parts:
        merged |= part
        for name, each in part.get("properties", {}).items():
            forms.setdefault(name, []).append(each)
    if forms:
        merged["properties"] = {name: _merged(*each) if len(each) > 1 else each[0] for name, each in forms.items()}
    if "required" in merged:
        merged["required"] = list(dict.fromkeys(name for part in parts for name in part.get("required", ())))
    if "allOf" in merged:  # in which the first wins
        merged["allOf"] = [each for part in reversed(parts) for each in part.get("allOf", ())]
    return merged


def _as_object(schema: Json) -> Json:
    """Providers want `type: object` and `properties` at the root, and no choice there."""
    parts = _parts(schema)
    root = {key: value for key, value in _merged(*reversed(parts)).items() if key not in NOT_AT_ROOT}
    conditions = [{key: part[key] for key in ("if", "then", "else") if key in part} for part in parts if "if" in part]
    if len(conditions) > 1:  # the root has room for one, so that one holds them all
        root |= {"if": {}, "then": {"allOf": conditions}}
        root.pop("else", None)
    for choice in (part.get(key, ()) for part in parts for key in ("anyOf", "oneOf")):
        if branches := [_as_object(each) for each in choice if "object" in (types_of(each) or ["object"])]:
            root = _with_choice(root, branches)
    return root | {"type": "object", "properties": root.get("properties", {})}


def _parts(schema: Json) -> list[Json]:
    """Itself and the parts of its `allOf`, at any depth. Where they clash, the first wins."""
    own = {key: value for key, value in schema.items() if key != "allOf"}
    return [own, *(part for each in schema.get("allOf", ()) for part in _parts(each))]


def _with_choice(root: Json, branches: list[Json]) -> Json:
    """Every branch's properties. Only what all of them require is required, and the rest is put in words."""
    forms: dict[str, dict[bytes, Json]] = {}
    for branch in branches:
        for name, each in branch["properties"].items():
            forms.setdefault(name, {})[dump(each)] = each
    properties = {}
    for name, by_text in forms.items():
        # A branch that is silent on a property of the root allows all that the root does.
        if name not in root.get("properties", {}) or all(name in each["properties"] for each in branches):
            first, *others = by_text.values()
            properties[name] = {"anyOf": [first, *others]} if others else first
    in_all = set.intersection(*(set(branch.get("required", ())) for branch in branches))
    common = [name for name in branches[0].get("required", ()) if name in in_all]
    merged = _merged({"properties": properties} | ({"required": common} if common else {}), root)
    ways = list(dict.fromkeys(_branch_summary(branch, in_all, properties) for branch in branches))
    return _with_note(merged, f"Give {', or '.join(way or 'none of these' for way in ways)}.") if any(ways) else merged


def _branch_summary(branch: Json, common: set[str], merged: Json) -> str:
    """What sets a branch apart: the values that choose it, and what else it requires."""
    tags = {}
    for name, each in branch["properties"].items():
        values = [each["const"]] if "const" in each else each.get("enum", ())
        if len(values) == 1 and merged.get(name) != each:
            tags[name] = f"{name}={dump(values[0]).decode()}"
    rest = (name for name in branch.get("required", ()) if name not in common and name not in tags)
    return " and ".join([*tags.values(), *rest])


def _with_note(node: Json, advice: str) -> Json:
    return node | {"description": f"{node.get('description', '')} {advice}".strip()}


def _in_words(node: Json, keys: Collection[str]) -> Json:
    """Move these keywords into the description."""
    if not (said := [f"{key}: {dump(node[key]).decode()}" for key in keys if key in node]):
        return node
    gone = {*keys, "additionalProperties"} if "patternProperties" in node else keys  # which would now forbid too much
    return _with_note({key: value for key, value in node.items() if key not in gone}, f"({', '.join(said)})")


def _flattened(node: Json) -> Json:
    return _merged(*reversed(_parts(node))) if "allOf" in node else node


def _narrowed(node: Json, keywords: Collection[str]) -> Json:
    node = _flattened(node)
    if "const" in node:
        node = node | {"enum": [node["const"]]}
    is_plain_enum = all(type(each) in (str, int, float) for each in node.get("enum", ()))
    node = _in_words(node, _ADVICE if is_plain_enum else (*_ADVICE, "enum"))
    kept = {key: value for key, value in node.items() if key in keywords}
    if "required" in kept:  # a name that is required must be among the properties
        kept["required"] = [name for name in kept["required"] if name in kept.get("properties", ())]
    return kept


def _map_subschemas(node: Json, change: Callable[[Json], Json]) -> Json:
    """Change a schema that has been written out, and then each one inside it."""
    changed = dict(change(node))
    for key, value in changed.items():
        if key in SCHEMA_LISTS:
            changed[key] = [_map_subschemas(each, change) for each in value]
        elif key in SCHEMA_TABLES:
            changed[key] = {name: _map_subschemas(each, change) for name, each in value.items()}
        elif key in ONE_SCHEMA and isinstance(value, dict):
            changed[key] = _map_subschemas(value, change)
    return changed
