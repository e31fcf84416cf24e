"""Validates against a JSON Schema that a server sent: nothing is fetched, and the cost has limits."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from itertools import islice
from time import monotonic
from typing import Any, Literal, NamedTuple

from .._wire.codec import Json, plain
from ..errors import ConfigError
from .pointers import follow, locate, pointer

__all__ = ["SchemaError", "SchemaFault", "Validator", "follow"]

# A schema is refused past these: the parts that apply to one value, with every `$ref` written out, and the time
# that its patterns take to compile.
MAX_EXPANDED_NODES = 100_000
MAX_PATTERN_SECONDS = 0.5
MAX_BACKTRACKING = 100_000
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_SAME_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_UNAPPLIED = ("$defs", "definitions")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "dependencies", *_UNAPPLIED)
_DATA = ("const", "enum", "default", "examples")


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


class SchemaFault(NamedTuple):
    """One way in which a value does not fit. `value` is its part at `path`."""

    path: tuple[str | int, ...]
    message: str
    value: Any

    def __str__(self) -> str:
        return f"at {'.'.join(map(str, ('$', *self.path)))}: {self.message}"


class Validator:
    """Checks values against one schema. `formats` checks `format` too, and `mask` stands for values in messages."""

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
            schema = plain(schema)
            self._schema_index = _SchemaIndex(schema)
            deadline = monotonic() + MAX_PATTERN_SECONDS

            @cache
            def usable(pattern: str) -> str:
                """One that is no pattern stays as it is: it may be only a member of an unknown keyword."""
                from .patterns import in_strict_syntax

                if monotonic() > deadline:
                    raise SchemaError("expensive", "its patterns are too expensive")
                strict = in_strict_syntax(pattern)
                return strict if _is_pattern(strict, options) else pattern

            for node in self._schema_index.subschemas:
                # Annotations, which only under draft 7 the library would check, refusing Base64 with line breaks.
                node.pop("contentEncoding", None)
                node.pop("contentMediaType", None)
                if isinstance(node.get("pattern"), str):
                    node["pattern"] = usable(node["pattern"])
                if isinstance(by_pattern := node.get("patternProperties"), dict):
                    node["patternProperties"] = {usable(pattern): each for pattern, each in by_pattern.items()}
            for node, key, reference in self._schema_index.respelled:
                node[key] = reference
            self._validator = jsonschema_rs.validator_for(schema, mask=mask, **options)
        except RecursionError:
            raise SchemaError("expensive", "it is nested too deeply") from None
        except (jsonschema_rs.ValidationError, jsonschema_rs.ReferencingError) as error:
            raise _schema_error(error.message, getattr(error, "instance_path", ())) from None
        except SchemaError:
            raise
        except ValueError as error:  # past a limit of the library's own
            raise SchemaError("expensive", str(error)) from None

    def accepts(self, value: Any) -> bool:
        """Whether the value fits."""
        return self._validator.is_valid(value)

    def faults(self, value: Any, limit: int = 1) -> list[SchemaFault]:
        """Empty if the value fits. Where the faults would take too long to find, there is one, in less detail."""
        index = self._schema_index
        try:
            if self._validator.is_valid(value):
                return []
            if limit > 1 and index.is_cheap_to_explain(value):
                return list(map(_fault, islice(self._validator.iter_errors(value), limit)))
            if not index.has_alternatives or index.is_cheap_to_explain(value):
                self._validator.validate(value)
        except self._error as error:
            return [_fault(error)]
        except ValueError as error:
            return [SchemaFault((), str(error), value)]
        return [SchemaFault((), "it fits none of the schema's alternatives", value)]


def _fault(error: Any) -> SchemaFault:
    return SchemaFault(tuple(error.instance_path), error.message, error.instance)


def _schema_error(message: str, path: Sequence[str | int]) -> SchemaError:
    """The library tells these apart only in words."""
    if "Unknown meta-schema" in message:
        return SchemaError("dialect", message)
    if remote := re.match(r"Resource '(.*)' is not present in a registry", message):
        return SchemaError("remote", message, uri=remote[1])
    return SchemaError("invalid", message, path=path)


def _is_pattern(text: str, options: Json) -> bool:
    import jsonschema_rs

    try:
        jsonschema_rs.validator_for({"pattern": text}, **options)
    except jsonschema_rs.ValidationError:
        return False
    return True


def _children(node: Any) -> Iterable[Any]:
    return node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()


class _SchemaIndex:
    """A schema's subschemas and references, and a rough estimate of what validating against it costs."""

    def __init__(self, root: Json) -> None:
        self.subschemas: list[Json] = []
        """The objects that are schemas, as opposed to tables of them or data such as a `const`."""
        self.respelled: list[tuple[Json, str, str]] = []
        """Where a reference is not a proper URI, and how it should read."""
        self.has_alternatives = False
        self._named: dict[str, Any] = {}
        self._references: list[tuple[Json, str, Json]] = []
        self._index(root, root, "schema")
        self._targets: dict[int, list[Any]] = {}
        schemas = set(map(id, self.subschemas))
        for node, key, resource in self._references:
            target, reference = self._resolve(node[key], resource)
            self._targets.setdefault(id(node), []).append(target)
            if reference != node[key] and id(node) in schemas:
                self.respelled.append((node, key, reference))
        self._loops = 0
        sizes: dict[int, float | None] = {}
        for node, _, _ in self._references:
            if self._expand(node, sizes, _SAME_VALUE) > MAX_EXPANDED_NODES:
                raise SchemaError("expensive", f"it applies over {MAX_EXPANDED_NODES:,} parts to one value")
        self._size = self._expand(root, {}, None)
        if any(None in targets for targets in self._targets.values()):
            self._size = math.inf

    def _index(self, node: Any, resource: Json, role: Literal["schema", "table", "data"]) -> None:
        if isinstance(node, dict):
            self.has_alternatives |= "anyOf" in node or "oneOf" in node
            for key, prefix in (("$id", ""), ("id", ""), ("$anchor", "#"), ("$dynamicAnchor", "#")):
                if isinstance(name := node.get(key), str):
                    name = prefix + name.rpartition("/")[2]
                    self._named[name] = None if name in self._named else node  # two of one name are not told apart
            if isinstance(node.get("$id"), str) and not node["$id"].startswith("#"):
                resource = node
            self._references += [(node, key, resource) for key in _REFERENCES if isinstance(node.get(key), str)]
            if role == "schema":
                self.subschemas.append(node)
            for key, child in node.items():
                if not isinstance(child, dict | list):
                    continue
                if role == "schema":
                    self._index(child, resource, "table" if key in _BY_NAME else "data" if key in _DATA else "schema")
                else:
                    self._index(child, resource, "schema" if role == "table" else "data")
        else:
            for child in _children(node):
                self._index(child, resource, role)

    def _expand(self, node: Any, sizes: dict[int, float | None], keywords: Collection[str] | None) -> float:
        """The size with references written out: under these keywords, or under all that are applied."""
        if not isinstance(node, dict | list):
            return 0
        if id(node) in sizes:
            self._loops += sizes[id(node)] is None
            return sizes[id(node)] or 1
        sizes[id(node)] = None
        parts = node
        if isinstance(node, dict):
            parts = [child for key, child in node.items() if (key in keywords if keywords else key not in _UNAPPLIED)]
        size = 1.0
        for part in (*parts, *self._targets.get(id(node), ())):
            size += self._expand(part, sizes, keywords)
        sizes[id(node)] = size
        return size

    def _resolve(self, reference: str, resource: Json) -> tuple[Any, str]:
        """The target, and the proper spelling of the reference."""
        name, _, fragment = reference.partition("#")
        if fragment and not fragment.startswith("/"):
            return self._named.get(f"#{fragment}"), reference
        target, names = locate(self._named.get(name.rpartition("/")[2]) if name else resource, f"#{fragment}")
        return target, reference if target is None or not names else name + pointer(names)

    def is_cheap_to_explain(self, value: Any) -> bool:
        """A full explanation holds every failed branch, and in a recursive schema those multiply by level."""
        depth, level = 0, [value]
        while self._loops and level and depth < 32:
            depth, level = depth + 1, [child for each in level for child in _children(each)]
        return bool(self._size * max(self._loops, 1) ** depth <= 10_000)
