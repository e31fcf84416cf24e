"""Makes up a call that a tool's schema takes, for `describe`."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import click

from .. import ConfigError
from ..schemas import Validator
from .arguments import GivenArguments
from .output import as_json, escape_controls
from .schemas import Schema, as_list

# Of the parts that are made up, of their nesting, and of one text or array.
MAX_PARTS, MAX_DEPTH, MAX_LENGTH = 300, 12, 200
_FORMATS = {
    **dict.fromkeys(("uri", "url"), "https://example.com"),
    "date": "2030-01-31",
    "date-time": "2030-01-31T12:00:00Z",
    "time": "12:00:00Z",
    "email": "name@example.com",
    "uuid": "123e4567-e89b-42d3-a456-426614174000",
    "ipv4": "192.0.2.1",
}
_TEXTS = ("1", "a", "A", "a1", "a/b", "/a", "1.0.0", "A-1", "#a0a0a0", *_FORMATS.values())


def example_words(tool: str, schema: Schema) -> list[str]:
    """What follows SERVER, read back as `call` reads it. Raises ConfigError if `call` would refuse it."""
    value = _Examples().best(schema, "", MAX_DEPTH, is_object=True)
    pairs = [_pair(name, each, schema.member(name)) for name, each in value.items()]
    # The name comes after `--`, or a server could call an argument --output, and have it pasted as an option.
    words = ["--", tool, *pairs] if any(each.startswith("-") for each in (tool, *pairs)) else [tool, *pairs]
    if all(escape_controls(each) == each and "\n" not in each for each in pairs):
        with suppress(ConfigError, click.UsageError):  # a name may hold a `=`
            if GivenArguments(pairs).fit(tool, schema).items() >= value.items():
                return words
    GivenArguments((), whole=as_json(value)).fit(tool, schema)
    return ["--args", as_json(value), "--", tool] if tool.startswith("-") else [tool, "--args", as_json(value)]


def _pair(name: str, value: Any, member: Schema) -> str:
    is_plain = isinstance(value, str) or (type(value) in (int, float, bool) and "string" not in member.types)
    return f"{name}{'=' if is_plain else ':='}{value if isinstance(value, str) else as_json(value)}"


class _Examples:
    """Tries a few values for each part of a schema, and keeps the first that the part takes."""

    def __init__(self) -> None:
        self._left = MAX_PARTS

    def best(self, schema: Schema, name: str, depth: int, *, is_object: bool = False) -> Any:
        return next(self._fitting(schema, name, depth, is_object=is_object))

    def _fitting(self, schema: Schema, name: str, depth: int, *, is_object: bool = False) -> Iterator[Any]:
        """At least one: if none fits, the first, so that its fault can be named."""
        self._left -= 1
        values = self._candidates(schema, name, depth, is_object) if depth > 0 and self._left > 0 else iter([None])
        values = chain((each for each in values if isinstance(each, dict)), [{}]) if is_object else values
        first, has_fitted = next(values, None), False
        with suppress(ConfigError):  # the part cannot be checked by itself
            shared = {key: schema.root[key] for key in ("$schema", "$defs", "definitions") if key in schema.root}
            validator = Validator(shared | schema.node if self._left > 0 else {})
            for value in filter(validator.accepts, chain([first], values)):
                has_fitted = True
                yield value
        if not has_fitted:
            yield first

    def _candidates(self, schema: Schema, name: str, depth: int, is_object: bool) -> Iterator[Any]:
        known = [*as_list(schema.get("examples")), schema.get("default"), *schema.choices]
        yield from (each for each in known if each is not None)
        for each in schema.alternatives:
            yield self.best(each, name, depth - 1, is_object=is_object)
        for kind in ["object"] if is_object else sorted(schema.types, key="null".__eq__) or ["string"]:
            if kind == "object":
                yield from self._objects(schema, depth)
            elif kind == "array":
                yield from self._arrays(schema, name, depth)
            elif kind in ("integer", "number"):
                yield from _numbers(schema)
            elif kind in ("boolean", "null"):
                yield from (True, False) if kind == "boolean" else (None,)
            else:
                yield from _texts(schema, name)

    def _objects(self, schema: Schema, depth: int) -> Iterator[dict[str, Any]]:
        """The required members, and then more, for a schema that counts them or has conditions."""
        value = {key: self.best(schema.member(key), key, depth - 1) for key in dict.fromkeys(schema.required)}
        yield value
        for key in [each for each in schema.properties or ["key"] if each not in value]:
            yield (value := value | {key: self.best(schema.member(key), key, depth - 1)})

    def _arrays(self, schema: Schema, name: str, depth: int) -> Iterator[list[Any]]:
        fixed = as_list(schema.get("prefixItems") or schema.get("items"))
        start = [self.best(Schema(each, schema.root), name, depth - 1) for each in fixed]
        count = max(_size(schema, "minItems", 0) - len(start), 0 if start else 1)
        items = self._fitting(schema.items, name, depth - 1)
        if schema.get("uniqueItems"):
            distinct: dict[str, Any] = {}
            while len(distinct) < count and (more := list(islice(items, 1))):
                distinct[as_json(more[0])] = more[0]
            yield [*start, *distinct.values()]
        elif len(as_json(item := next(items))) * count < 50 * MAX_LENGTH:
            yield start + [item] * count
        yield []


def _size(schema: Schema, keyword: str, default: int) -> int:
    return min(size, MAX_LENGTH) if type(size := schema.get(keyword)) is int else default


def _numbers(schema: Schema) -> Iterator[int | float]:
    keys = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")
    bounds = [each for each in map(schema.get, keys) if type(each) in (int, float) and abs(each) < 1e15]
    step = each if type(each := schema.get("multipleOf")) in (int, float) and 1e-9 < each < 1e15 else 1
    yield 1
    yield from ((math.floor(bound / step) + offset) * step for bound in [*bounds, 0] for offset in (0, 1, -1, 2, 3))
    yield sum(bounds) / max(len(bounds), 1)


def _texts(schema: Schema, name: str) -> Iterator[str]:
    """The name in capitals where any text will do. For a pattern, some usual forms in the lengths that it names."""
    least, most, pattern = _size(schema, "minLength", 0), _size(schema, "maxLength", MAX_LENGTH), schema.text("pattern")
    texts = [_FORMATS.get(schema.text("format"), name.upper()), name.lower(), *_TEXTS]
    texts += [each * int(count) for count in re.findall(r"\{(\d{1,2})\b", pattern)[:4] for each in "1aA"]
    prefix = re.match(r"\^?([\w/:-]*)", pattern)[1]  # type: ignore[index]
    for text in [*texts, *(prefix + each for each in texts if prefix)]:
        yield text.ljust(least, text[-1:] or "x")[:most]
