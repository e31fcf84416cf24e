"""Checks a tool's structured result against its schema, and turns it into the user's type."""

import os
from functools import lru_cache
from time import monotonic
from typing import Any, TypeVar
from urllib.parse import unquote

import msgspec

from .._wire.codec import Json, decode, dump

T = TypeVar("T")

# A schema is refused past these: its size with every `$ref` written out, and the time that its patterns take
# to compile.
MAX_EXPANDED_NODES = 100_000
MAX_PATTERN_SECONDS = 0.5
MAX_BACKTRACKING = 100_000
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_UNAPPLIED = ("$defs", "definitions")


class OutputSchema:
    """Raises ValueError, with the reason, for a schema that cannot be used."""

    def __init__(self, schema: Json) -> None:
        import jsonschema_rs

        self._error = jsonschema_rs.ValidationError
        # `offline`, or the library would fetch a `$ref` from the disk or the network. Formats are annotations.
        options: Json = {
            "offline": True,
            "validate_formats": False,
            "pattern_options": jsonschema_rs.FancyRegexOptions(backtrack_limit=MAX_BACKTRACKING),
        }
        try:
            survey = _Survey(schema)
            deadline = monotonic() + MAX_PATTERN_SECONDS
            for pattern in survey.patterns:
                jsonschema_rs.validator_for({"pattern": pattern}, **options)
                if monotonic() > deadline:
                    raise ValueError("its patterns are too expensive")
            self._validator = jsonschema_rs.validator_for(schema, **options)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        except (jsonschema_rs.ValidationError, jsonschema_rs.ReferencingError) as error:
            raise ValueError(error.message) from None
        self._survey = survey

    def fault(self, value: Any) -> str | None:
        try:
            if self._validator.is_valid(value):
                return None
            if self._survey.is_cheap_to_explain(value):
                self._validator.validate(value)
        except self._error as error:
            return f"at $.{'.'.join(map(str, error.instance_path))}".rstrip(".") + f": {error.message}"
        except ValueError as error:
            return str(error)
        return "it fits none of the schema's alternatives"


class _Survey:
    """What a schema would cost."""

    def __init__(self, root: Json) -> None:
        self.patterns: set[str] = set()
        self._root = root
        self._named: dict[str, Any] = {}
        self._sizes: dict[int, int | None] = {}
        self._loops = 0
        self._has_alternatives = False
        self._index(root)
        self._size = self._expand(root)

    def _index(self, node: Any) -> None:
        if isinstance(node, dict):
            self._has_alternatives |= "anyOf" in node or "oneOf" in node
            for key, prefix in (("$id", ""), ("id", ""), ("$anchor", "#"), ("$dynamicAnchor", "#")):
                if isinstance(node.get(key), str):
                    self._named[prefix + node[key].rpartition("/")[2]] = node
            if isinstance(node.get("pattern"), str):
                self.patterns.add(node["pattern"])
            if isinstance(node.get("patternProperties"), dict):
                self.patterns.update(node["patternProperties"])
        for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
            self._index(child)

    def _expand(self, node: Any) -> int:
        if not isinstance(node, dict | list):
            return 0
        if id(node) in self._sizes:
            self._loops += self._sizes[id(node)] is None
            return self._sizes[id(node)] or 1
        self._sizes[id(node)] = None
        size = 1
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            if key in _REFERENCES and isinstance(child, str):
                size += self._expand(self._resolve(child))
            elif key not in _UNAPPLIED or not isinstance(node, dict) or node is not self._root:
                size += self._expand(child)
        if size > MAX_EXPANDED_NODES:
            raise ValueError(f"with its references written out it has over {MAX_EXPANDED_NODES:,} parts")
        self._sizes[id(node)] = size
        return size

    def _resolve(self, reference: str) -> Any:
        """Near enough to weigh a schema. The validator is what resolves references properly."""
        resource, _, fragment = reference.partition("#")
        node = self._named.get(resource.rpartition("/")[2]) if resource else self._root
        if fragment and not fragment.startswith("/"):
            return self._named.get(f"#{fragment}")
        for step in unquote(fragment).split("/")[1:]:
            if isinstance(node, dict):
                node = node.get(step.replace("~1", "/").replace("~0", "~"))
            else:
                node = node[int(step)] if isinstance(node, list) and step.isdigit() and int(step) < len(node) else None
        return node

    def is_cheap_to_explain(self, value: Any) -> bool:
        """An explanation holds every failed alternative, and in a recursive schema those multiply by level."""
        if not self._has_alternatives:
            return True
        depth, level = 0, [value]
        while self._loops and level and depth < 32:
            nested = (
                each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)
            )
            depth, level = depth + 1, [child for children in nested for child in children]
        return bool(self._size * max(self._loops, 1) ** depth <= 10_000)


@lru_cache(maxsize=512)
def compiled(schema: bytes) -> OutputSchema | str:
    """The schema, or why it cannot be used."""
    try:
        return OutputSchema(decode(schema))
    except ValueError as error:
        return str(error)


def convert(value: Any, into: type[T]) -> T:
    """Raises ValueError or TypeError if the value does not fit."""
    if hasattr(into, "model_validate_json"):
        return _build(into, value)  # type: ignore[no-any-return]
    return msgspec.convert(value, into, str_keys=True, dec_hook=_build)


def _build(kind: Any, value: Any) -> Any:
    if hasattr(kind, "model_validate_json"):
        return kind.model_validate_json(dump(value))
    if isinstance(kind, type) and issubclass(kind, os.PathLike):
        return kind(value)  # type: ignore[call-arg]
    raise TypeError(f"mcpdial cannot build a {kind!r}")
