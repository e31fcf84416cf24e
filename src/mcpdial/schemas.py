"""Validates against a JSON Schema that a server sent: nothing is fetched, and the cost has limits."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from time import monotonic
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

from ._wire.codec import Json
from .errors import ConfigError

__all__ = ["Fault", "SchemaError", "Validator"]

# A schema is refused past these: its size with every `$ref` written out, and the time that its patterns take
# to compile.
MAX_EXPANDED_NODES = 100_000
MAX_PATTERN_SECONDS = 0.5
MAX_BACKTRACKING = 100_000
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_UNAPPLIED = ("$defs", "definitions")


class SchemaError(ConfigError):
    """A schema cannot be used. `path` is where it is invalid, and `uri` is what a remote `$ref` points to."""

    def __init__(
        self,
        reason: Literal["invalid", "dialect", "remote", "expensive"],
        text: str,
        *,
        path: Sequence[str | int] = (),
        uri: str | None = None,
    ) -> None:
        super().__init__(text)
        self.reason, self.path, self.uri = reason, tuple(path), uri


class Fault(NamedTuple):
    """One way in which a value does not fit. `value` is its part at `path`."""

    path: tuple[str | int, ...]
    message: str
    value: Any

    def __str__(self) -> str:
        return f"at {'.'.join(map(str, ('$', *self.path)))}: {self.message}"


class Validator:
    """Raises SchemaError. `formats` checks `format` too, and `mask` stands for the value in every message."""

    def __init__(self, schema: Json, *, formats: bool = False, mask: str | None = None) -> None:
        import jsonschema_rs

        self._error = jsonschema_rs.ValidationError
        # `offline`, or the library would fetch a `$ref` from the disk or the network.
        options: Json = {
            "offline": True,
            "validate_formats": formats,
            "pattern_options": jsonschema_rs.FancyRegexOptions(backtrack_limit=MAX_BACKTRACKING),
        }
        try:
            self._survey = _Survey(schema)
            deadline = monotonic() + MAX_PATTERN_SECONDS
            for pattern in self._survey.patterns:
                with suppress(self._error):  # it may be only an example's or a default's member of that name
                    jsonschema_rs.validator_for({"pattern": pattern}, **options)
                if monotonic() > deadline:
                    raise SchemaError("expensive", "its patterns are too expensive")
            self._validator = jsonschema_rs.validator_for(schema, mask=mask, **options)
        except RecursionError:
            raise SchemaError("expensive", "it is nested too deeply") from None
        except (jsonschema_rs.ValidationError, jsonschema_rs.ReferencingError) as error:
            raise _refusal(error.message, getattr(error, "instance_path", ())) from None
        except SchemaError:
            raise
        except ValueError as error:  # past a limit of the library's own
            raise SchemaError("expensive", str(error)) from None

    def faults(self, value: Any, limit: int = 1) -> list[Fault]:
        """Empty if the value fits. Where the faults would take too long to find, there is one, in less detail."""
        survey = self._survey
        try:
            if self._validator.is_valid(value):
                return []
            if limit > 1 and survey.is_cheap_to_explain(value):
                return list(map(_fault, islice(self._validator.iter_errors(value), limit)))
            if not survey.has_alternatives or survey.is_cheap_to_explain(value):
                self._validator.validate(value)
        except self._error as error:
            return [_fault(error)]
        except ValueError as error:
            return [Fault((), str(error), value)]
        return [Fault((), "it fits none of the schema's alternatives", value)]


def _fault(error: Any) -> Fault:
    return Fault(tuple(error.instance_path), error.message, error.instance)


def _refusal(message: str, path: Sequence[str | int]) -> SchemaError:
    """The library tells these apart only in words."""
    if "Unknown meta-schema" in message:
        return SchemaError("dialect", message)
    if remote := re.match(r"Resource '(.*)' is not present in a registry", message):
        return SchemaError("remote", message, uri=remote[1])
    return SchemaError("invalid", message, path=path)


class _Survey:
    """What a schema would cost."""

    def __init__(self, root: Json) -> None:
        self.patterns: set[str] = set()
        self._root = root
        self._named: dict[str, Any] = {}
        self._sizes: dict[int, int | None] = {}
        self._loops = 0
        self.has_alternatives = False
        self._index(root)
        self._size = self._expand(root)

    def _index(self, node: Any) -> None:
        if isinstance(node, dict):
            self.has_alternatives |= "anyOf" in node or "oneOf" in node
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
            raise SchemaError("expensive", f"with its references written out it has over {MAX_EXPANDED_NODES:,} parts")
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
        """A full explanation holds every failed branch, and in a recursive schema those multiply by level."""
        depth, level = 0, [value]
        while self._loops and level and depth < 32:
            nested = (
                each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)
            )
            depth, level = depth + 1, [child for children in nested for child in children]
        return bool(self._size * max(self._loops, 1) ** depth <= 10_000)
