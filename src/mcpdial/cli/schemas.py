"""Reads a JSON Schema as far as signatures and typed values need. Whatever it cannot follow counts as "any"."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

from .. import PromptArgument
from ..schemas import follow
from .output import Span, as_json, one_line

MAX_PARTS = 256
_BRANCHING = ("$ref", "allOf", "anyOf", "oneOf")


class Schema:
    """One node of a JSON Schema, seen through its references and combinators."""

    def __init__(self, node: Any, root: Any = None) -> None:
        self.node: dict[str, Any] = node if isinstance(node, dict) else {}
        self.root = self.node if root is None else root

    def _walk(self, *keywords: str) -> Iterator[dict[str, Any]]:
        """This node, and those that its local references and these keywords lead to, each once."""
        queue, seen = [self.node], set()
        for node in queue:
            if isinstance(node, dict) and id(node) not in seen:
                seen.add(id(node))
                yield node
                queue.append(follow(self.root, node.get("$ref")))
                queue += [each for key in keywords for each in as_list(node.get(key))]

    @cached_property
    def parts(self) -> list[dict[str, Any]]:
        return list(islice(self._walk("allOf", "anyOf", "oneOf"), MAX_PARTS))

    def get(self, keyword: str) -> Any:
        return next((part[keyword] for part in self.parts if part.get(keyword) is not None), None)

    def text(self, keyword: str) -> str:
        return value if isinstance(value := self.get(keyword), str) else ""

    @cached_property
    def choices(self) -> list[Any]:
        return [each for part in self.parts for each in _choices(part)]

    @cached_property
    def types(self) -> list[str]:
        """The types that it takes any value of, as opposed to only some `choices`."""
        has_choices = any(map(_choices, self._walk("allOf")))
        # A type beside alternatives that are all constants says only what the constants are.
        plain = [part for part in self.parts if not (has_choices or _choices(part) or self._is_choice(part))]
        named = [each for part in plain for each in as_list(part.get("type")) or [part.get("type")]]
        types = list(dict.fromkeys(each for each in named if isinstance(each, str)))
        if types == ["null"] and not self.choices and self.node.get("type") != "null":
            return []  # it is what is left of "anything, or null"
        return types or [kind for kind, key in (("object", "properties"), ("array", "items")) if self.get(key)]

    def _is_choice(self, part: dict[str, Any]) -> bool:
        alternatives = as_list(part.get("oneOf") or part.get("anyOf"))
        return bool(alternatives) and all(_choices(as_dict(each)) for each in alternatives)

    @cached_property
    def properties(self) -> dict[str, "Schema"]:
        nodes: dict[str, list[Any]] = {}
        for part in self.parts:
            for name, node in as_dict(part.get("properties")).items():
                nodes.setdefault(name, []).append(node)
        return {name: Schema(each[0] if len(each) == 1 else {"anyOf": each}, self.root) for name, each in nodes.items()}

    @cached_property
    def required(self) -> list[str]:
        return [name for part in self._walk("allOf") for name in as_list(part.get("required")) if isinstance(name, str)]

    @cached_property
    def items(self) -> "Schema":
        return Schema(self.get("items"), self.root)

    @property
    def is_open(self) -> bool:
        """Whether it expects names that it does not list."""
        extra = self.get("additionalProperties")
        is_vague = self.get("properties") is None and extra is None
        return is_vague or extra not in (None, False) or any(map(self.get, ("patternProperties", "if")))

    def member(self, name: str) -> "Schema":
        return self.properties.get(name) or Schema(self.get("additionalProperties"), self.root)

    @cached_property
    def alternatives(self) -> list["Schema"]:
        """Itself with each branch of its `anyOf` or `oneOf` in turn. Empty if it has neither."""
        parts = list(self._walk("allOf"))
        branches = next(filter(None, (as_list(part.get("anyOf") or part.get("oneOf")) for part in parts)), [])
        shared = [{key: each for key, each in part.items() if key not in _BRANCHING} for part in parts]
        return [Schema({"allOf": [branch, *shared]}, self.root) for branch in branches[:MAX_PARTS]]

    def shape_of(self, value: dict[str, Any]) -> "Schema":
        """The one alternative that an object can be meant for, by its types and constants, or else itself."""
        fitting = [
            each
            for each in self.alternatives
            if "object" in each.types
            and all(
                member.types or not member.choices or value[name] in member.choices
                for name, member in each.properties.items()
                if name in value
            )
        ]
        return fitting[0] if len(fitting) == 1 else self

    def label(self, depth: int = 2) -> str:
        """The type, as in `string[] | null`."""
        labels = [one_line(as_json(each), 40) for each in self.choices[:8]] + ["..."] * (len(self.choices) > 8)
        for kind in self.types:
            if kind == "array" and depth:
                item = self.items.label(depth - 1)
                labels.append(f"({item})[]" if " | " in item else f"{item}[]")
            elif not (kind == "integer" and "number" in self.types):
                labels.append(one_line(kind, 20))
        return " | ".join(labels) or "any"


def signature(name: str, schema: Schema) -> list[Span]:
    """As in `search(query: string, limit: integer = 10, after?: string)`."""
    spans = [(one_line(name), "bold"), ("(", "")]
    for number, (key, member) in enumerate(schema.properties.items()):
        default = member.get("default")
        mark = "" if key in schema.required or default is not None else "?"
        suffix = "" if default is None else f" = {one_line(as_json(default), 30)}"
        spans += [(", " if number else "", ""), (one_line(key) + mark, "cyan"), (f": {member.label()}{suffix}", "")]
    return [*spans, (")", "")]


def prompt_schema(arguments: list[PromptArgument]) -> Schema:
    """A prompt's arguments, in the form that a tool's have."""
    properties = {each.name: {"type": "string"} for each in arguments}
    return Schema({"properties": properties, "required": [each.name for each in arguments if each.required]})


def _choices(node: dict[str, Any]) -> list[Any]:
    return [node["const"]] if "const" in node else as_list(node.get("enum"))


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
