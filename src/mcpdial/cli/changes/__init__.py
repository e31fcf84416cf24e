"""Compares two sets of a server's definitions, and tells which changes break a caller."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..schemas import as_dict, as_list
from .change import WORDING, from_to, is_same
from .change import Change as Change
from .schemas import SchemaComparison

# Each list of a saved file, what one of its items is called, and what identifies it.
LISTS = {"tools": ("tool", "name"), "prompts": ("prompt", "name"), "resourceTemplates": ("template", "uriTemplate")}

# The value of each hint that a caller may have relied on, to call the tool unasked or again.
_SAFE_HINTS = {"readOnlyHint": True, "destructiveHint": False, "idempotentHint": True}


def compare(before: dict[str, Any], after: dict[str, Any]) -> list[Change]:
    """Those that break come first."""
    changes = []
    if (old := before.get("instructions")) != (new := after["instructions"]):
        changes.append(Change("reworded", "instructions", "", False, old, new))
    for key, (subject, by) in LISTS.items():
        olds, news = ({each[by]: each for each in saved[key]} for saved in (before, after))
        for name in olds | news:
            if name not in news:
                found = [Change("removed", is_breaking=True, before=olds[name])]
            elif name not in olds:
                found = [Change("added", after=news[name])]
            else:
                found = list({repr(each): each for each in _members(olds[name], news[name])}.values())
            changes += [replace(each, subject=subject, name=name) for each in found]
    return sorted(changes, key=lambda each: not each.is_breaking)


def _members(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> Iterator[Change]:
    for key in old | new:
        was, now, path = old.get(key), new.get(key), prefix + key
        if is_same(was, now):
            continue
        if path in ("inputSchema", "outputSchema") and was is not None and now is not None:
            yield from SchemaComparison(was, now, is_input=path == "inputSchema").changes(key.removesuffix("Schema"))
        elif path == "arguments":
            yield from SchemaComparison(_as_schema(was), _as_schema(now), is_input=True).changes("arguments")
        elif path in ("annotations", "execution"):
            yield from _members(as_dict(was), as_dict(now), f"{key}.")
        elif key in WORDING or path == "name":
            yield Change("reworded", path, "", False, was, now)
        else:
            is_lost = (key in ("outputSchema", "mimeType") and was is not None) or was is _SAFE_HINTS.get(key, ...)
            is_breaking = is_lost or (key, now) == ("taskSupport", "required")
            yield Change("changed", path, from_to(key, old, new), is_breaking, was, now)


def _as_schema(arguments: Any) -> dict[str, Any]:
    named = {str(each.get("name")): each for each in map(as_dict, as_list(arguments))}
    properties = {name: {key: each[key] for key in each if key != "required"} for name, each in named.items()}
    return {"properties": properties, "required": [name for name, each in named.items() if each.get("required")]}
