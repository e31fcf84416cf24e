"""Puts a member into a text of JSON with comments, or takes one out, and leaves the rest of the text as it is."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_TOKEN = re.compile(r'//[^\r\n]*|/\*.*?\*/|("(?:[^"\\]|\\.)*+"|[][{}:,]|[^][{}:,\s"/\ufeff]+)', re.DOTALL)


class _Member(NamedTuple):
    """Where one member of an object is in the text."""

    name: str
    start: int
    value: int
    end: int
    comma: int | None


def _tokens(text: str, start: int) -> Iterator[re.Match[str]]:
    return (each for each in _TOKEN.finditer(text, start) if each[1])


def _members(text: str, start: int) -> tuple[list[_Member], int]:
    """Of the object that opens at `start`, in text that is known to be valid; and where it closes."""
    members, tokens = [], _tokens(text, start + 1)
    token = next(tokens)
    while token[0] not in ("}", ","):
        key, _, value = token, next(tokens), next(tokens)
        token, depth = value, int(value[0] in ("{", "["))
        while depth:
            token = next(tokens)
            depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
        end, token = token.end(), next(tokens)
        comma = token.start() if token[0] == "," else None
        members.append(_Member(json.loads(key[0]), key.start(), value.start(), end, comma))
        token = token if comma is None else next(tokens)
    return members, token.start()


def _find(text: str, start: int, name: str) -> list[_Member]:
    """The last one counts."""
    return [each for each in _members(text, start)[0] if each.name == name]


def put_member(text: str, holder: str | None, name: str, entry: Any) -> str:
    """Into the object under the key `holder`, or with None into the outermost."""
    newline = found[0] if (found := re.search(r"\r\n?|\n", text)) else "\n"
    if not any(_tokens(text, 0)):
        text += (newline if text.strip("\ufeff")[-1:].strip() else "") + "{}" + newline
    start = next(_tokens(text, 0)).start()
    if holder is not None:
        wrappers = _find(text, start, holder)
        if wrappers and text[wrappers[-1].value] == "{":
            start = wrappers[-1].value
        else:
            name, entry = holder, {name: entry}
    members, close = _members(text, start)
    unit = found[1] if (found := re.search(r'[\r\n]([ \t]+)"', text)) else "  "
    outer = _indent_at(text, start)
    indent = _indent_at(text, members[-1].start) if members else outer
    indent = indent if len(indent) > len(outer) else outer + unit
    written = json.dumps(entry, indent=unit, ensure_ascii=False).replace("\n", newline + indent)
    if same := _find(text, start, name):
        return text[: same[-1].value] + written + text[same[-1].end :]
    before = text[:close].rstrip()
    gap = text[len(before) : close]
    gap = gap if gap.strip(" \t") else newline + outer
    if members and members[-1].comma is None:
        before = before[: members[-1].end] + "," + before[members[-1].end :]
    trailing = "," if members and members[-1].comma is not None else ""
    return f"{before}{newline}{indent}{json.dumps(name, ensure_ascii=False)}: {written}{trailing}{gap}{text[close:]}"


def _indent_at(text: str, place: int) -> str:
    line = text[max(text.rfind("\n", 0, place), text.rfind("\r", 0, place)) + 1 : place]
    return line.removesuffix(line.lstrip(" \t"))


def remove_member(text: str, holder: str | None, name: str) -> str:
    start = next(_tokens(text, 0)).start()
    if holder is not None and (wrappers := _find(text, start, holder)) and text[wrappers[-1].value] == "{":
        start = wrappers[-1].value
    while same := _find(text, start, name):
        gone, members = same[-1], _members(text, start)[0]
        before = text[: gone.start]
        after = text[gone.end :] if gone.comma is None else text[gone.end : gone.comma] + text[gone.comma + 1 :]
        if gone.comma is None and len(members) > 1 and (comma := members[-2].comma) is not None:
            before = before[:comma] + before[comma + 1 :]
        if re.match(r"[ \t]*[\r\n]", after):  # its line goes with it, unless something else is on it
            before = before.rstrip(" \t").removesuffix("\n").removesuffix("\r")
        text = before + after
    return text
