"""Makes one level of a schema valid JSON Schema 2020-12, from an older dialect or with the usual slips in it."""

from collections.abc import Callable
from typing import Any

from .._wire.codec import Json

_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


# What each keyword's value must be. One that is anything else is dropped.
_RULES: dict[str, Callable[[Any], bool]] = {
    "title description format pattern $comment contentEncoding contentMediaType": lambda value: type(value) is str,
    "uniqueItems deprecated readOnly writeOnly": lambda value: type(value) is bool,
    "enum examples required": lambda value: type(value) is list,
    "minimum maximum exclusiveMinimum exclusiveMaximum": _is_number,
    "multipleOf": lambda value: _is_number(value) and value > 0,
    "minLength maxLength minItems maxItems minProperties maxProperties minContains maxContains": (
        lambda value: _is_number(value) and value >= 0 and value % 1 == 0
    ),
    "const default": lambda value: True,
}
_IS_VALID = {keyword: rule for keywords, rule in _RULES.items() for keyword in keywords.split()}


def types_of(node: Json) -> list[str]:
    kind = node.get("type")
    if kind in _TYPES:
        return [kind]
    named = (each.lower() for each in (kind if isinstance(kind, list) else [kind]) if isinstance(each, str))
    return list(dict.fromkeys(each for each in named if each in _TYPES))


def modernize(old: Json) -> Json:
    node = {key: each for key, each in old.items() if (_IS_VALID[key](each) if key in _IS_VALID else each is not None)}
    if isinstance(node.get("items"), list):
        node["prefixItems"], node["items"] = node["items"], node.pop("additionalItems", {})
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if bound in node and old.get(exclusive) is True:
            node[exclusive] = node.pop(bound)
    if kinds := types_of(node):
        if node.pop("nullable", False) is True and "null" not in kinds:  # OpenAPI 3.0
            kinds.append("null")
        node["type"] = kinds if len(kinds) > 1 else kinds[0]
    else:
        node.pop("type", None)
    if isinstance(properties := node.get("properties"), dict):
        flagged = [name for name, each in properties.items() if isinstance(each, dict) and each.get("required") is True]
        if flagged:  # draft 3
            node["required"] = node.get("required", []) + flagged
    if "required" in node:
        node["required"] = _names(node["required"])
    if "dependencies" in node or "dependentRequired" in node:
        _split_dependencies(node)
    return node


def _split_dependencies(node: Json) -> None:
    tables = [node.pop(key, None) for key in ("dependencies", "dependentRequired")]
    pairs = [pair for table in tables if isinstance(table, dict) for pair in table.items()]
    if lists := {name: _names(each) for name, each in pairs if isinstance(each, list)}:
        node["dependentRequired"] = lists
    if schemas := {name: each for name, each in pairs if isinstance(each, dict)}:
        node.setdefault("dependentSchemas", schemas)


def _names(listed: list[Any]) -> list[str]:
    return list(dict.fromkeys(name for name in listed if isinstance(name, str)))
