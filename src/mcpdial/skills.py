"""The Skills extension: a server's skills, and their files checked against the skill's entry."""

import hashlib
import posixpath
import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import yaml

from ._wire import methods
from ._wire.codec import Json, plain
from ._wire.methods import Method
from .client.call import Call
from .client.features.paging import Listing
from .client.session import Session
from .errors import ConfigError, ProtocolError, printable
from .types import ReadResourceResult, Resource, ResourceContents, Value

__all__ = ["Skill", "SkillError", "SkillFile"]

_EXTENSION = "extensions.io.modelcontextprotocol/skills"
_LIST = Method("skills/list", _EXTENSION, repeatable=True, cacheable=True)
_GET = Method("skills/get", _EXTENSION, repeatable=True, cacheable=True)
_READ_DIRECTORY = Method("resources/directory/read", f"{_EXTENSION}.directoryRead", repeatable=True)
_MAIN_FILE = "SKILL.md"
_FRONT_MATTER = re.compile(r"\ufeff?---[ \t]*\r?\n(.*?\n)---[ \t]*(?:\r?\n|\Z)", re.DOTALL)
MAX_FRONT_MATTER = 1 << 16


class SkillError(ProtocolError):
    """A skill's file is not what its entry describes. It may have changed: get the skill again."""


class SkillFile(Value):
    uri: str
    digest: str
    size: int


class Skill(Value):
    """The entry of one skill. `resources` lists all its files, or is "dynamic" if they cannot be verified."""

    uri: str
    frontmatter: Json
    resources: list[SkillFile] | str

    @property
    def name(self) -> str:
        return str(self.frontmatter.get("name", ""))

    @property
    def description(self) -> str:
        return str(self.frontmatter.get("description", ""))


async def list_skills(session: Session, call: Call) -> list[Skill]:
    return await session.paginator.collect(Listing(_LIST, "skills", Skill, "uri"), call)


async def read_directory(session: Session, uri: str, call: Call) -> list[Resource]:
    return await session.paginator.collect(Listing(_READ_DIRECTORY, "resources", Resource, "uri"), call, {"uri": uri})


async def get_skill(session: Session, uri: str, call: Call) -> Skill:
    result = await session.requests.result(_GET, {"uri": uri}, call)
    skill = session.requests.typed(Skill, _GET, result.get("skill"))
    if skill.uri != uri:
        raise SkillError(f"{session.context.name}: asked for the skill {uri}, it gave {printable(skill.uri, 200)}.")
    return skill


async def read_skill(session: Session, skill: Skill | str, path: str, call: Call) -> ResourceContents:
    if isinstance(skill, str):
        skill = await get_skill(session, skill, call)
    try:
        uri, entry = _locate(skill, path)
        raw = await session.requests.result(methods.READ_RESOURCE, {"uri": uri}, call)
        parts = session.requests.typed(ReadResourceResult, methods.READ_RESOURCE, raw).contents
        if len(parts) != 1:
            raise ValueError(f"the server sent {len(parts)} parts for one file")
        _verify(skill, uri, entry, parts[0].to_bytes())
    except ValueError as fault:
        if fault is call.handler_error or isinstance(fault, ConfigError):
            raise
        session.cache.drop(_LIST.name, _GET.name, methods.READ_RESOURCE.name)
        what = printable(f"{path} of the skill {skill.uri} cannot be used: {fault}", 600)
        raise SkillError(f"{session.context.name}: {what}. If the skill has changed, get it again.") from None
    return parts[0]


def _locate(skill: Skill, path: str) -> tuple[str, SkillFile | None]:
    """A file's URI and its entry, from a path relative to the skill's folder or from a whole URI."""
    folder = skill.uri.removesuffix(_MAIN_FILE)
    if not folder.endswith("/") or folder.split("/")[-2] != skill.name:
        raise ValueError(f"its URI does not end in {skill.name}/{_MAIN_FILE}")
    inside = posixpath.normpath(path.removeprefix(folder))
    if inside.startswith("/") or ".." in unquote(inside).split("/") or "://" in path.removeprefix(folder):
        raise ValueError("it is outside the skill's folder")
    if isinstance(skill.resources, str):
        if skill.resources != "dynamic":
            raise ValueError("the entry lists no files")
        return folder + inside, None
    for entry in skill.resources:
        if folder + inside in (entry.uri, unquote(entry.uri)):
            return entry.uri, entry
    raise ValueError("the entry does not list it")


def _verify(skill: Skill, uri: str, entry: SkillFile | None, data: bytes) -> None:
    if entry is not None and len(data) != entry.size:
        raise ValueError(f"its size is {len(data)} bytes, and the entry says {entry.size}")
    if entry is not None and f"sha256:{hashlib.sha256(data).hexdigest()}" != entry.digest:
        raise ValueError("its digest is not the entry's")
    if uri == skill.uri:
        found = _FRONT_MATTER.match(data[:MAX_FRONT_MATTER].decode(errors="replace"))
        if found is None:
            raise ValueError(f"it does not start with front matter of under {MAX_FRONT_MATTER:,} bytes")
        with suppress(yaml.YAMLError, RecursionError):
            if _says(yaml.compose(found[1], yaml.SafeLoader), skill.frontmatter):
                return
        raise ValueError("its front matter is not the entry's")


def _says(node: yaml.Node | None, expected: Any) -> bool:
    """Compares without building the value, which aliases could make enormous."""
    if isinstance(node, yaml.MappingNode):
        fields = {key.value: value for key, value in node.value if isinstance(key, yaml.ScalarNode)}
        is_alike = isinstance(expected, dict) and len(node.value) == len(fields) and set(fields) == set(expected)
        return is_alike and all(_says(value, expected[key]) for key, value in fields.items())
    if isinstance(node, yaml.SequenceNode):
        is_alike = isinstance(expected, list) and len(node.value) == len(expected)
        return is_alike and all(map(_says, node.value, expected))
    if node is None:
        return False
    # YAML versions differ on whether `no` or a date is text, so the text itself is a fair rendering too.
    if expected == node.value:
        return True
    value = plain(yaml.constructor.SafeConstructor().construct_object(node))
    return bool(value == expected and isinstance(value, bool) == isinstance(expected, bool))
