"""Local references such as `#/$defs/Point`, including those that a generator wrote without escaping the names."""

import re
from typing import Any
from urllib.parse import quote, unquote

MAX_SLASHES_IN_NAME = 8


def follow(schema: Any, reference: Any) -> Any:
    """The part that a reference such as `#/$defs/Point` points to. None if there is none, or it is no such pointer."""
    return locate(schema, reference)[0]


def locate(schema: Any, reference: Any) -> tuple[Any, list[str]]:
    """The part, and the names on the way to it."""
    if not isinstance(reference, str) or not f"{reference}/".startswith("#/"):
        return None, []
    names = [step.replace("~1", "/").replace("~0", "~") for step in unquote(reference).split("/")[1:]]
    node = schema
    for name in names:
        node = _child(node, name)
    return (node, names) if node is not None else _locate_unescaped(schema, reference.split("/")[1:])


def pointer(names: list[str]) -> str:
    steps = (name.replace("~", "~0").replace("/", "~1") for name in names)
    return "#" + "".join(f"/{quote(step, safe='$', errors='surrogatepass')}" for step in steps)


def _locate_unescaped(node: Any, steps: list[str]) -> tuple[Any, list[str]]:
    """zod-to-json-schema joins names as they are, even `km/h` and `100%25`. The longest name that is there counts."""
    names, at = [], 0
    while at < len(steps) and node is not None:
        joined = ("/".join(steps[at : at + count]) for count in range(MAX_SLASHES_IN_NAME + 1, 1, -1))
        name = next((each for each in joined if _child(node, each) is not None), steps[at])
        node, at = _child(node, name), at + name.count("/") + 1
        names.append(name)
    return node, names


def _child(node: Any, name: str) -> Any:
    if isinstance(node, list) and re.fullmatch("[0-9]{1,9}", name) and int(name) < len(node):
        return node[int(name)]
    return node.get(name) if isinstance(node, dict) else None
