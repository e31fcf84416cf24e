"""Skills, read from folders. The files are kept in memory, so that what is served always has the listed digest."""

import hashlib
import mimetypes
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import yaml

from ..._wire.codec import Json, decode, encode
from ...errors import ConfigError
from ...skills import MAIN_FILE, front_matter, verify
from ...types.skills import Skill
from ..request import Request
from ..services import Services
from . import results
from .entries import ResourceEntry
from .function import Function

# The extension's limits for one skill.
MAX_FILES, MAX_SIZE = 512, 16 << 20
_NAME = re.compile(r"(?=.{1,64}\Z)[a-z0-9]+(-[a-z0-9]+)*")
_DIRECTORY = "inode/directory"
_LEFT_BEHIND = ("__pycache__", "node_modules", "Thumbs.db", "desktop.ini")
_NOT_TEXT = re.compile(r"|~|null|true|false|[-+]?(0|[1-9]\d*)(\.\d*(e[-+]\d+)?)?|\.\d+|0x[\da-f]+", re.IGNORECASE)


class _Loader(yaml.SafeLoader):
    """PyYAML reads YAML 1.1, in which `no` is false and `12:30` is 750. Since 1.2 they are text."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        is_text = kind is yaml.ScalarNode and not _NOT_TEXT.fullmatch(value)
        return self.DEFAULT_SCALAR_TAG if is_text else super().resolve(kind, value, implicit)


class SkillEntry(ResourceEntry):
    """It is listed as the resource of its SKILL.md, and answers for its other files too."""

    def __init__(self, folder: Path, prefix: list[str], options: Json, hints: Json) -> None:
        try:
            files = _read_files(folder)
            said = _read_front_matter(files[MAIN_FILE])
            root = "skill://" + "/".join(quote(_checked_name(each)) for each in [*prefix, said["name"]] if each)
        except (OSError, ValueError) as error:
            raise ConfigError(f"The skill in {folder} cannot be served: {error}.") from None
        self.folder = folder
        members = {"description": said["description"], "mimeType": "text/markdown"} | options
        super().__init__(Function(lambda: None, None), f"{root}/{MAIN_FILE}", said["name"], members, {}, hints)
        self.files = {f"{root}/{quote(path)}": (data, _type_of(path, data)) for path, data in files.items()}
        self.directories: dict[str, dict[str, Json]] = {}
        """The children of each, by URI."""
        for path in files:
            parent = root
            for number, name in enumerate(parts := path.split("/"), 1):
                uri = f"{parent}/{quote(name)}"
                kind = self.files[uri][1] if number == len(parts) else _DIRECTORY
                self.directories.setdefault(parent, {})[uri] = {"uri": uri, "name": name, "mimeType": kind}
                parent = uri
        listed = [
            {"uri": uri, "digest": f"sha256:{hashlib.sha256(data).hexdigest()}", "size": len(data)}
            for uri, (data, _) in self.files.items()
        ]
        self.skill = skill = {"uri": self.definition["uri"], "frontmatter": said, "resources": listed}
        try:
            verify(Skill.from_dict(skill), skill["uri"], None, files[MAIN_FILE])
        except ValueError:
            text = "its front matter has no form in JSON, as when a key is there twice or is not text"
            raise ConfigError(f"The skill in {folder} cannot be served: {text}.") from None

    def has_file(self, uri: str) -> bool:
        return _as_spelt_here(uri) in self.files

    def children_of(self, uri: str) -> list[Json] | None:
        children = self.directories.get(_as_spelt_here(uri).removesuffix("/"))
        return None if children is None else [dict(each) for each in children.values()]

    async def answer(self, request: Request, services: Services) -> Json:
        uri = request.params["uri"]
        data, kind = self.files[_as_spelt_here(uri)]
        text = _as_text(data)
        result = results.resource_result(data if text is None else text, self._returned, uri, kind)
        return self._hints | result if request.is_stateless else result


def _as_spelt_here(uri: str) -> str:
    scheme, separator, path = uri.partition("://")
    parts = [quote(unquote(each), safe="", errors="replace") for each in path.split("/")]
    return scheme + separator + "/".join(parts)


def _checked_name(name: str) -> str:
    if name.encode(errors="replace").decode() != name:
        raise ValueError(f"the name {name!a} is not in UTF-8, which a URI needs")
    return name


def read_skills(folder: Path, prefix: str, options: Json, hints: Json) -> dict[str, SkillEntry]:
    """Those in or under a folder, by URI. The folders that lead to each are part of that."""
    if not isinstance(prefix, str) or {".", ".."} & set(prefix.split("/")):
        raise ConfigError(f"A prefix is a path such as 'acme/billing', not {prefix!r}.")
    if not folder.is_dir():
        raise ConfigError(f"{folder} is not a folder. A skill is a folder with a {MAIN_FILE}.")
    try:
        found = list(_find_skills(folder, ()))
    except OSError as error:
        raise ConfigError(f"The skills in {folder} cannot be read: {error}.") from None
    skills: dict[str, SkillEntry] = {}
    for each in found:
        entry = SkillEntry(each, [*prefix.split("/"), *each.relative_to(folder).parts[:-1]], dict(options), hints)
        if (first := skills.setdefault(entry.definition["uri"], entry)) is not entry:
            raise ConfigError(f"The skills in {first.folder} and {each} have one name, {entry.definition['name']!r}.")
    return skills


def _find_skills(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """A link to a skill is how many are installed, so links are followed as far as a skill's own folder."""
    children = [each for each in sorted(folder.iterdir()) if not _is_left_out(each.name)]
    if any(each.name.lower().removesuffix(".txt") == MAIN_FILE.lower() for each in children):  # or meant to be one
        yield folder
    elif folder.resolve() not in above:
        for each in children:
            if stat.S_ISDIR(each.stat().st_mode):  # unlike `is_dir`, it raises for a link that leads nowhere
                yield from _find_skills(each, (*above, folder.resolve()))


def _is_left_out(name: str) -> bool:
    """Such as .env and .git, and what tools leave behind."""
    return name.startswith(".") or name.endswith("~") or name in _LEFT_BEHIND


def _read_files(folder: Path) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    room, top = MAX_SIZE, folder.resolve()

    def fail(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(top, onerror=fail):
        folders[:] = sorted(each for each in folders if not _is_left_out(each))
        for path in [Path(parent, each) for each in [*folders, *sorted(names)] if not _is_left_out(each)]:
            name, target = _checked_name(path.relative_to(top).as_posix()), Path(os.path.realpath(path))
            is_inside = target.is_relative_to(top) and not any(map(_is_left_out, target.relative_to(top).parts))
            if path.is_symlink() and not (is_inside and target.is_file()):
                raise ValueError(f"{name} is a link to something that is not one of its files")
            if path.is_file():
                if (room := room - path.stat().st_size) < 0 or len(files) >= MAX_FILES:
                    raise ValueError(f"it has over {MAX_FILES} files or {MAX_SIZE:,} bytes")
                files[name] = path.read_bytes()
    if MAIN_FILE not in files:
        raise ValueError(f"its main file must be called exactly {MAIN_FILE}")
    return files


def _read_front_matter(data: bytes) -> Json:
    if _as_text(data) is None:
        raise ValueError(f"{MAIN_FILE} must be saved as UTF-8")
    try:
        text = "\n" + front_matter(data)  # so that an error has the file's line
        if any(isinstance(each, yaml.AliasEvent) for each in yaml.parse(text, yaml.SafeLoader)):
            raise ValueError("its front matter has an alias. Put quotes around a value that starts with *")
        said = decode(encode(yaml.load(text, _Loader)))
    except yaml.MarkedYAMLError as error:
        line = (mark.line + 1) if (mark := error.problem_mark) else 1
        advice = "Indent with spaces, and put quotes around a value that has a colon or starts with punctuation"
        raise ValueError(f"line {line} of {MAIN_FILE} is not YAML: {error.problem}. {advice}") from None
    except (yaml.YAMLError, TypeError, RecursionError) as error:
        raise ValueError(f"its front matter cannot be read: {error}") from None
    if not (isinstance(said, dict) and "name" in said and isinstance(said.get("description"), str)):
        raise ValueError("its front matter needs a name and a description")
    if not said["description"].strip():
        raise ValueError("its description is empty")
    if not (isinstance(said["name"], str) and _NAME.fullmatch(said["name"])):
        raise ValueError(f"its name must be text of up to 64 of a-z, 0-9 and single hyphens, not {said['name']!r}")
    return said


def _as_text(data: bytes) -> str | None:
    try:
        return None if b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return None


def _type_of(path: str, data: bytes) -> str:
    known = "text/markdown" if path.lower().endswith(".md") else mimetypes.guess_type(Path(path).name)[0]
    if _as_text(data) is None:
        return known or "application/octet-stream"
    return known if known and not known.startswith(("audio/", "video/")) else "text/plain"  # .ts is also a video
