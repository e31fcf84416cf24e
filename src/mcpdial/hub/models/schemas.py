"""Adapts a copy of a tool's input schema to what providers accept. One refused schema fails a whole request.

Where something cannot be said, less is said: the server remains the judge of the arguments.
"""

from collections.abc import Collection
from typing import Any
from urllib.parse import unquote

from ..._wire.codec import Json, dump

# Past these, references are no longer written out, and nesting is cut.
MAX_NODES, MAX_DEPTH = 5000, 40

_ONE = {"items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames"}
_ONE |= {"unevaluatedProperties", "unevaluatedItems", "contentSchema"}
_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_TABLES = ("properties", "patternProperties", "dependentSchemas")
_SPENT = ("$ref", "$dynamicRef", "$recursiveRef", "$defs", "definitions", "$schema", "$id", "id", "$anchor")
_NOT_AT_ROOT = ("anyOf", "oneOf", "allOf", "enum", "const", "not")
_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
# Worth telling the model in words, where the keyword itself is not accepted.
_ADVICE = ("default", "pattern", "minLength", "maxLength", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")


def adapt(schema: Json, keywords: Collection[str] | None = None) -> Json:
    """A plain object schema in the 2020-12 dialect, with no references. `keywords` are the only ones to keep."""
    root = _as_object(_Writer(schema).write(schema, (id(schema),), 0))
    return root if keywords is None else _narrowed(root, keywords)


class _Writer:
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
        for key, value in _modern(node).items():
            if key in _ONE:
                is_switch = isinstance(value, bool) and key != "items"
                written[key] = value if is_switch else self.write(value, inside, depth + 1)
            elif key in _LISTS:
                if isinstance(value, list) and value:
                    written[key] = [self.write(each, inside, depth + 1) for each in value]
            elif key in _TABLES:
                named = value.items() if isinstance(value, dict) else ()  # PHP writes an empty object as []
                written[key] = {name: self.write(each, inside, depth + 1) for name, each in named}
            elif key not in _SPENT:
                written[key] = value
        if isinstance(target := self._resolve(node.get("$ref")), dict):
            is_cut = inside.count(id(target)) > 1 or self._room <= 0  # a recursive schema is shown two levels deep
            referred = _outline(target) if is_cut else self.write(target, (*inside, id(target)), depth + 1)
            written = _both(referred, written)
        if "array" in _types(written):
            written.setdefault("items", {})
        return written

    def _resolve(self, reference: Any) -> Any:
        """Nothing is fetched: a reference to another document stands for any value."""
        if not isinstance(reference, str) or not reference.startswith("#"):
            return None
        if reference[1:2] not in ("", "/"):
            defined = (self._root.get(key) for key in ("$defs", "definitions"))
            parts = (each for table in defined if isinstance(table, dict) for each in table.values())
            return next(
                (each for each in parts if isinstance(each, dict) and each.get("$anchor") == reference[1:]), None
            )
        node: Any = self._root
        for step in unquote(reference).split("/")[1:]:
            table = {str(n): each for n, each in enumerate(node)} if isinstance(node, list) else node
            node = table.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(table, dict) else None
        return node


def _types(node: Json) -> list[str]:
    kind = node.get("type")
    return [each for each in (kind if isinstance(kind, list) else [kind]) if each in _TYPES]


def _outline(node: Json) -> Json:
    kept = {key: value for key, value in _modern(node).items() if key in ("type", "description")}
    return kept | ({"items": {}} if "array" in _types(kept) else {})


def _modern(node: Json) -> Json:
    """One level, with older dialects' forms and common slips put right."""
    node = {key: value for key, value in node.items() if value is not None or key in ("const", "default")}
    if isinstance(node.get("items"), list):
        node["prefixItems"], node["items"] = node["items"], node.pop("additionalItems", {})
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    if isinstance(required := node.pop("required", None), list):
        node["required"] = list(dict.fromkeys(name for name in required if isinstance(name, str)))
    if not isinstance(node.get("description", ""), str):
        del node["description"]
    if not isinstance(node.get("enum", []), list):
        del node["enum"]
    if not (kinds := _types(node)):
        node.pop("type", None)
    elif isinstance(node["type"], list):
        node["type"] = list(dict.fromkeys(kinds))
    return node


def _both(first: Json, second: Json) -> Json:
    """One schema for two that both apply. Where they clash, the second speaks."""
    merged = first | second
    if "properties" in first and "properties" in second:
        merged["properties"] = first["properties"] | {
            name: _both(first["properties"].get(name, {}), each) for name, each in second["properties"].items()
        }
    if "required" in first and "required" in second:
        merged["required"] = list(dict.fromkeys(first["required"] + second["required"]))
    return merged


def _as_object(schema: Json) -> Json:
    """Providers want `type: object` and `properties` at the root, and no choice there."""
    root = {key: value for key, value in schema.items() if key not in _NOT_AT_ROOT}
    for part in schema.get("allOf", ()):
        root = _both(_as_object(part), root)
    for choice in ("anyOf", "oneOf"):
        branches = [_as_object(each) for each in schema.get(choice, ()) if "object" in (_types(each) or ["object"])]
        if branches:
            root = _with_choice(root, branches)
    return root | {"type": "object", "properties": root.get("properties", {})}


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
    needs = [branch.get("required", []) for branch in branches]
    common = [name for name in needs[0] if all(name in each for each in needs)]
    merged = _both({"properties": properties} | ({"required": common} if common else {}), root)
    extras = [" and ".join(name for name in each if name not in common) for each in needs]
    return _advised(merged, f"Give {', or '.join(dict.fromkeys(extras))}.") if all(extras) else merged


def _advised(node: Json, advice: str) -> Json:
    return node | {"description": f"{node.get('description', '')} {advice}".strip()}


def _narrowed(node: Any, keywords: Collection[str]) -> Any:
    if not isinstance(node, dict):
        return node
    while "allOf" in node:
        parts, node = node["allOf"], {key: value for key, value in node.items() if key != "allOf"}
        for part in parts:
            node = _both(part, node)
    if "const" in node:
        node = node | {"enum": [node["const"]]}
    advice = [key for key in _ADVICE if key in node and key not in keywords]
    dropped = {"additionalProperties"} if "patternProperties" in node else set()
    if not all(type(each) in (str, int, float) for each in node.get("enum", ())):
        advice.append("enum")
        dropped.add("enum")
    if advice:
        node = _advised(node, f"({', '.join(f'{key}: {dump(node[key]).decode()}' for key in advice)})")
    kept = {key: value for key, value in node.items() if key in keywords and key not in dropped}
    for key, value in kept.items():
        if key in _LISTS:
            kept[key] = [_narrowed(each, keywords) for each in value]
        elif key in _TABLES:
            kept[key] = {name: _narrowed(each, keywords) for name, each in value.items()}
        elif key in _ONE:
            kept[key] = _narrowed(value, keywords)
    if "required" in kept:  # a name that is required must be among the properties
        kept["required"] = [name for name in kept["required"] if name in kept.get("properties", ())]
    return kept
