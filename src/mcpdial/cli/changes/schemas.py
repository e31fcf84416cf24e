"""Compares two versions of a JSON Schema."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

from ...schemas import follow
from ..output import as_json, one_line
from ..schemas import Schema, as_dict, as_list
from .change import WORDING, Change, from_to, is_same

_UNSEEN = ("$defs", "definitions", "type", "const", "enum", "required")
_LOWER = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties", "minContains")
_UPPER = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties", "maxContains")
_CONSTRAINTS = (
    "pattern",
    "format",
    "multipleOf",
    "uniqueItems",
    "contentEncoding",
    "dependentRequired",
    "$ref",
    "$dynamicRef",
)
_SUBSCHEMAS = (
    *("allOf", "oneOf", "anyOf", "not", "if", "then", "else", "contains", "prefixItems", "items", "propertyNames"),
    *("unevaluatedProperties", "unevaluatedItems", "additionalItems"),
)
_NAMED_SUBSCHEMAS = ("patternProperties", "dependentSchemas", "dependencies")
# Each adds a rule for some parts of a value, and lifts another from them.
_EXEMPTS_FROM = {"prefixItems": "items", "patternProperties": "additionalProperties"}


class SchemaComparison:
    """An input breaks callers when it takes less, and an output when it may give more. In doubt, it breaks."""

    def __init__(self, old: Any, new: Any, *, is_input: bool) -> None:
        self._old, self._new, self._is_input = old, new, is_input
        self._seen: set[tuple[int, int]] = set()

    def changes(self, path: str) -> list[Change]:
        try:
            return list(self._compare(self._old, self._new, path))
        except RecursionError:
            return [Change("changed", path, "it is nested too deeply to say how", True)]

    def _change(self, path: str, detail: str, was: Any, now: Any, *, narrows: bool, widens: bool) -> Change:
        return Change("changed", path, detail, narrows if self._is_input else widens, was, now)

    def _compare(self, old: Any, new: Any, path: str) -> Iterator[Change]:
        """Each pair of parts is compared once, which also ends a schema that contains itself."""
        if isinstance(old, dict) or isinstance(new, dict):
            if (id(old), id(new)) in self._seen:
                return
            self._seen.add((id(old), id(new)))
        elif is_same(old, new):
            return
        olds, news = _alternatives(old, self._old), _alternatives(new, self._new)
        lost, narrows, widens = olds, False, False
        for fits in (is_same, _has_same_members, _is_same_case):  # the nearest pairs first
            olds, lost = lost, []
            for each in olds:
                if (at := _partner(each, news, fits)) is None:
                    lost.append(each)
                else:
                    yield from self._keywords(each, news.pop(at), path)
        for each in lost:
            if (at := _partner(each, news, lambda one, other: _covers(one, other) or _covers(other, one))) is None:
                narrows |= not any(
                    _covers(other, each) and other.keys() <= {"type"} for other in _alternatives(new, self._new)
                )
                continue
            partner = news.pop(at)
            narrows, widens = narrows or not _covers(partner, each), widens or not _covers(each, partner)
            yield from self._keywords(each, partner, path)
        if narrows or widens or news:
            labels = [
                "nothing" if n is False else Schema(n, root).label() for n, root in ((old, self._old), (new, self._new))
            ]
            detail = f"was {labels[0]}, is {labels[1]}" if labels[0] != labels[1] else "its alternatives differ"
            yield self._change(path, detail, old, new, narrows=narrows, widens=widens or bool(news))

    def _keywords(self, old: dict[str, Any], new: dict[str, Any], path: str) -> Iterator[Change]:
        yield from self._choices(old, new, path)
        yield from self._properties(old, new, path)
        for key in old | new:
            was, now = old.get(key), new.get(key)
            if key == "items" and not isinstance(was, list) and not isinstance(now, list):
                yield from self._compare(old.get(key, True), new.get(key, True), f"{path}[]")
            elif key == "additionalProperties":
                others = self._compare(old.get(key, True), new.get(key, True), f"{path}.*")
                # Further members of a result trouble nobody, as a new one does not.
                yield from (
                    each if self._is_input or was is not False else replace(each, is_breaking=False) for each in others
                )
            elif key in (*_SUBSCHEMAS, *_NAMED_SUBSCHEMAS) and was is not None and now is not None:
                yield from self._conditions(key, old, new, path)
            elif key not in (*_UNSEEN, "properties") and not is_same(was, now):
                yield self._keyword(key, old, new, path)

    def _keyword(self, key: str, old: dict[str, Any], new: dict[str, Any], path: str) -> Change:
        was: Any = old.get(key)
        now: Any = new.get(key)
        detail = f"{key} {from_to(key, old, new)}"
        if key in WORDING:
            return Change("reworded", path, key, False, was, now)
        if key in (*_LOWER, *_UPPER) and type(was) in (int, float) and type(now) in (int, float):
            narrows = (now > was) == (key in _LOWER)
            return self._change(path, detail, was, now, narrows=narrows, widens=not narrows)
        if key in _EXEMPTS_FROM and _EXEMPTS_FROM[key] in old | new:
            return self._change(path, detail, was, now, narrows=True, widens=True)
        if key in (*_LOWER, *_UPPER, *_CONSTRAINTS, *_SUBSCHEMAS, *_NAMED_SUBSCHEMAS):
            return self._change(path, detail, was, now, narrows=now is not None, widens=was is not None)
        if key == "nullable":  # OpenAPI's way to allow null, which generators of JSON Schema use too
            return self._change(path, detail, was, now, narrows=was is True, widens=now is True)
        # A caller that leaves the argument out gets something else.
        return Change("changed", path, detail, key == "default" and self._is_input and key in old, was, now)

    def _conditions(self, key: str, old: dict[str, Any], new: dict[str, Any], path: str) -> Iterator[Change]:
        """Under `not` or `if`, less may mean more, so all but a rewording breaks."""
        was, now = old[key], new[key]
        olds, news = (
            as_dict(each) if key in _NAMED_SUBSCHEMAS else dict(enumerate(each if isinstance(each, list) else [each]))
            for each in (was, now)
        )
        if olds.keys() != news.keys():
            yield Change("changed", path, f"{key} {from_to(key, old, new)}", True, was, now)
            return
        for name in olds:
            for each in self._compare(olds[name], news[name], f"{path}({key})"):  # type: ignore[index]
                yield each if key == "allOf" else replace(each, is_breaking=each.kind != "reworded")

    def _choices(self, old: dict[str, Any], new: dict[str, Any], path: str) -> Iterator[Change]:
        was, now = _values(old), _values(new)
        if was is not None and now is not None:
            for values, words, narrows in ((was - now, "no longer", True), (now - was, "now also", False)):
                if values:
                    detail = f"{words} {one_line(', '.join(sorted(values)))}"
                    yield self._change(path, detail, old, new, narrows=narrows, widens=not narrows)
        elif was != now:
            detail = f"was {Schema(old).label()}, is {Schema(new).label()}"
            yield self._change(path, detail, old, new, narrows=was is None, widens=now is None)

    def _properties(self, old: dict[str, Any], new: dict[str, Any], path: str) -> Iterator[Change]:
        olds, news = as_dict(old.get("properties")), as_dict(new.get("properties"))
        needed, needs = (dict.fromkeys(map(str, as_list(each.get("required")))) for each in (old, new))
        for name in olds | news | needed | needs:
            place, is_required = f"{path}.{name}", name in needs
            if name in olds and name not in news:
                yield Change("removed", place, "", True, olds[name])
            elif name in news and name not in olds:
                detail = "required" if is_required else "optional"
                yield Change("added", place, detail, self._is_input and is_required, None, news[name])
            else:
                if is_required != (name in needed):
                    detail = "now required" if is_required else "now optional"
                    yield self._change(place, detail, None, None, narrows=is_required, widens=not is_required)
                if name in olds:
                    yield from self._compare(olds[name], news[name], place)


def _alternatives(node: Any, root: Any, outer: tuple[int, ...] = ()) -> list[dict[str, Any]]:
    """With references followed, and at most one type each, so that two spellings of a schema compare as equal."""
    if node is False or id(node) in outer:
        return []
    own, outer = as_dict(node), (*outer, id(node))
    wrapped = {"$ref": [follow(root, own.get("$ref"))], "allOf": as_list(own.get("allOf"))}
    branches = {key: each for key, each in wrapped.items() if len(each) == 1 and each[0] is not None}
    branches |= {key: own[key] for key in ("anyOf", "oneOf") if as_list(own.get(key))}
    for key, inner in branches.items():
        shared = {name: value for name, value in own.items() if name != key}
        found = [each for branch in inner for each in _alternatives(branch, root, outer)]
        clashes = (name for each in found for name in each.keys() & shared.keys() if each[name] != shared[name])
        if len(found) <= 256 and all(name in WORDING for name in clashes):
            joined = [one for each in found for one in _by_type(_joined(each, shared))]
            # `oneOf` refuses a value that fits twice, so it is a plain choice only if none can.
            is_choice = key != "oneOf" or len(inner) == 1 or "discriminator" in own
            if is_choice or all(_excludes(*pair) or _excludes(*pair[::-1]) for pair in combinations(joined, 2)):
                return joined
        if len(inner) == 1:  # both apply, and neither may hide the other
            return [shared | {"allOf": [*inner, *as_list(shared.get("allOf"))]}]
    return _by_type(own)


def _excludes(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """Whether it is plain that no value fits both."""
    if not (_covers(one, other) or _covers(other, one)) or _have_other_values(one, other):
        return True
    own, others = as_dict(one.get("properties")), as_dict(other.get("properties"))
    is_closed = other.get("additionalProperties") is False and "patternProperties" not in other
    return any(
        _have_other_values(as_dict(own.get(name)), as_dict(others[name])) if name in others else is_closed
        for name in map(str, as_list(one.get("required")))
    )


def _have_other_values(one: dict[str, Any], other: dict[str, Any]) -> bool:
    own, others = as_list(_listed(one)), as_list(_listed(other))
    return bool(own and others) and not any(each in others for each in own)  # by `==`, since 2.0 is 2


def _by_type(node: dict[str, Any]) -> list[dict[str, Any]]:
    kinds = node.get("type")
    return [node | {"type": kind} for kind in kinds] if isinstance(kinds, list) else [node]


def _joined(inner: dict[str, Any], outer: dict[str, Any]) -> dict[str, Any]:
    """Where both have wording, both are kept, so that a change to either shows."""
    twice = [key for key in WORDING if key in inner and key in outer and inner[key] != outer[key]]
    return inner | outer | {key: f"{outer[key]}\n{inner[key]}" for key in twice}


def _values(node: dict[str, Any]) -> set[str] | None:
    return set(map(as_json, values)) if isinstance(values := _listed(node), list) else None


def _listed(node: dict[str, Any]) -> Any:
    return [node["const"]] if "const" in node else node.get("enum")


def _partner(old: dict[str, Any], news: list[dict[str, Any]], fits: Callable[[Any, Any], bool]) -> int | None:
    return next((at for at, new in enumerate(news) if fits(old, new)), None)


def _has_same_members(old: dict[str, Any], new: dict[str, Any]) -> bool:
    return as_dict(old.get("properties")).keys() == as_dict(new.get("properties")).keys() and _is_same_case(old, new)


def _is_same_case(old: dict[str, Any], new: dict[str, Any]) -> bool:
    """By their types and constants."""

    def mark(node: dict[str, Any]) -> tuple[Any, ...]:
        tags = {
            name: each["const"] for name, each in as_dict(node.get("properties")).items() if "const" in as_dict(each)
        }
        return node.get("type"), node.get("const"), tags

    return mark(old) == mark(new)


def _covers(wide: dict[str, Any], narrow: dict[str, Any]) -> bool:
    kinds = wide.get("type"), narrow.get("type")
    return kinds[0] in (None, kinds[1]) or kinds == ("number", "integer")
