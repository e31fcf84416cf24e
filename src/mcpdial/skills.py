"""Checks a skill's files against its entry. `locate` and `verify` raise ValueError with the cause."""

import hashlib
import posixpath
import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import yaml

from ._wire.codec import plain
from .errors import ProtocolError
from .types.skills import Skill, SkillFile

__all__ = ["Skill", "SkillError", "SkillFile"]

MAIN_FILE = "SKILL.md"
_FRONT_MATTER = re.compile(r"\ufeff?---[ \t]*\r?\n(.*?\n)---[ \t]*(?:\r?\n|\Z)", re.DOTALL)
MAX_FRONT_MATTER = 1 << 16


class SkillError(ProtocolError):
    """A skill's file is not what its entry describes. It may have changed: get the skill again."""


def locate(skill: Skill, path: str) -> tuple[str, SkillFile | None]:
    """A file's URI and its entry, from a path relative to the skill's folder or from a whole URI."""
    folder = skill.uri.removesuffix(MAIN_FILE)
    if not folder.endswith("/") or folder.split("/")[-2] != skill.name:
        raise ValueError(f"its URI does not end in {skill.name}/{MAIN_FILE}")
    inside = posixpath.normpath(path.removeprefix(folder))
    if inside.startswith("/") or ".." in unquote(inside).split("/") or "://" in path.removeprefix(folder):
        raise ValueError("it is outside the skill's folder")
    if isinstance(skill.resources, str):
        if skill.resources != "dynamic":
            raise ValueError("the entry lists no files")
        return folder + inside, None
    exact = [each for each in skill.resources if each.uri == folder + inside]
    named = [each for each in skill.resources if unquote(each.uri) == unquote(folder) + inside]
    # A file may have an escape in its name, so it matters whether a URI or a path was given.
    for entry in [*exact, *named] if path.startswith(folder) else [*named, *exact]:
        return entry.uri, entry
    raise ValueError("the entry does not list it")


def verify(skill: Skill, uri: str, entry: SkillFile | None, data: bytes) -> None:
    if entry is not None and len(data) != entry.size:
        raise ValueError(f"its size is {len(data)} bytes, and the entry says {entry.size}")
    if entry is not None and f"sha256:{hashlib.sha256(data).hexdigest()}" != entry.digest:
        raise ValueError("its digest is not the entry's")
    if uri == skill.uri:
        text = front_matter(data)
        with suppress(yaml.YAMLError, RecursionError):
            if _equals(yaml.compose(text, yaml.SafeLoader), skill.frontmatter):
                return
        raise ValueError("its front matter is not the entry's")


def front_matter(data: bytes) -> str:
    if (found := _FRONT_MATTER.match(data[:MAX_FRONT_MATTER].decode(errors="replace"))) is None:
        raise ValueError(
            f"it does not start with front matter, of under {MAX_FRONT_MATTER:,} bytes between lines of ---"
        )
    return found[1]


def _equals(node: yaml.Node | None, expected: Any) -> bool:
    """Compares without building the value, which aliases could make enormous."""
    if isinstance(node, yaml.MappingNode):
        fields = {key.value: value for key, value in node.value if isinstance(key, yaml.ScalarNode)}
        is_alike = isinstance(expected, dict) and len(node.value) == len(fields) and set(fields) == set(expected)
        return is_alike and all(_equals(value, expected[key]) for key, value in fields.items())
    if isinstance(node, yaml.SequenceNode):
        is_alike = isinstance(expected, list) and len(node.value) == len(expected)
        return is_alike and all(map(_equals, node.value, expected))
    if node is None:
        return False
    # YAML versions differ on whether `no` or a date is text, so the text itself is a fair rendering too.
    if expected == node.value:
        return True
    value = plain(yaml.constructor.SafeConstructor().construct_object(node))
    return bool(value == expected and isinstance(value, bool) == isinstance(expected, bool))
