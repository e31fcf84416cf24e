"""Reads one configuration file into entries."""

import os
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

from ..errors import ConfigError, printable
from ..transports.targets import StrPath
from . import dialects
from .dialects import KEYS, Dialect, as_list, as_table, at
from .entries import ConfigEntry
from .folders import absolute
from .restrictions import Restrictions, project_settings
from .source import SourceFile
from .text import is_yaml, parse, read_bytes, unique


class ConfigFile:
    """One file as it was when it was read. Read it again to see changes."""

    def __init__(self, source: SourceFile, data: bytes, entries: dict[str, ConfigEntry]) -> None:
        self.path = source.path
        self.dialect = source.dialect.name
        self.entries = entries
        self.needs_approval = False
        """Set on a project's file that was found rather than named."""
        self.error: ConfigError | None = None
        """Set on a file that was found but could not be read."""
        self._source = source
        self._digest = sha256(data).digest()

    def __repr__(self) -> str:
        return f"<ConfigFile {self.path}>"

    def entry(self, name: str) -> ConfigEntry:
        """The server of that name. Raises `ConfigError` if the file has none."""
        if name not in self.entries:
            known = printable(", ".join(self.entries)) or "none"
            raise ConfigError(f"{self.path} has no server called {name!r}. It has: {known}.")
        return self.entries[name]

    @cached_property
    def included(self) -> list[Path]:
        """The env files and other files that its entries pull in. From here on, they use these as they are now."""
        paths = sorted({path for entry in self.entries.values() for path in entry._read_includes()})
        self._source.contents = {path: data for path, data in self._source.contents.items() if path in paths}
        self._source.is_sealed = True
        return paths

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the file and of those that it pulls in."""
        whole = sha256(self._digest)
        for path in self.included:
            data = self._source.contents.get(path)
            whole.update(sha256(os.fsencode(path.as_posix().removeprefix(self._source.folder.as_posix()))).digest())
            whole.update(sha256(data).digest() if isinstance(data, bytes) else bytes(32))
        return whole.hexdigest()


def read_config(path: StrPath, *, dialect: str | None = None, project: StrPath | None = None) -> ConfigFile:
    """Read a file's entries, expanding nothing and starting nothing. A broken entry raises only when it is used.

    `dialect` overrides what the file's name and place imply. `project` is the folder being worked in, for the
    files of a user that refer to one; by default, the current folder.
    """
    file, here = absolute(path), absolute(project or ".")
    data = read_bytes(file)
    document = parse(data, file)
    placed, holder = dialects.by_path(file) or (None, None)
    marked = next((each for each in dialects.DIALECTS if each.schema and each.schema == document.get("$schema")), None)
    known = dialects.named(dialect) if dialect else placed or marked
    chosen = known or dialects.guess(document, is_yaml=is_yaml(file))
    is_project = holder is not None and holder != Path.home()
    if holder == Path.home() and chosen.runs_in_project:
        holder = None  # it is the user's file, though it is named like a project's
    source = SourceFile(file, chosen, holder or (here if placed else file.parent), is_project, _inputs(document))
    servers = _servers(document, chosen, file, is_expected=placed is None)
    servers = servers | as_table(project_settings(document, file, here).get("mcpServers"))
    if chosen.shared_timeout and (shared := as_table(at(document, chosen.shared_timeout))) and not _is_entry(shared):
        servers = {name: _with_timeout(raw, shared) for name, raw in servers.items() if raw is not shared}
    restrictions = Restrictions(document, file, chosen, source.folder)
    entries = {
        name: ConfigEntry(name, raw, source, restrictions, is_excluded=_is_excluded(document, name))
        for name, raw in servers.items()
    }
    return ConfigFile(source, data, entries)


def _servers(document: dict[str, Any], dialect: Dialect, path: Path, *, is_expected: bool) -> dict[str, Any]:
    servers = dialects.servers_in(document, dialect)
    more = as_table(at(document, dialect.more_servers)) if dialect.more_servers else {}
    if servers is None:  # people paste one host's snippet into another's file
        servers = document.get("mcpServers", document.get("servers"))
    # A host's file of general settings may have a `url` or a `command` for something else.
    is_only_servers = "mcp" in path.name or (is_expected and path.name != "settings.json")
    if servers is None and is_only_servers and any(map(_is_entry, document.values())):
        servers = {name: raw for name, raw in document.items() if isinstance(raw, dict)}  # as in a plugin's file
    if servers is None and document and not more and (is_expected or path.name.endswith("mcp.json")):
        raise ConfigError(f'{path} has no servers. They belong under a key such as "{dialect.wrappers[0]}".')
    if isinstance(servers, list) and dialect.lists_servers:
        servers = unique(path, [(_name(raw, number), raw) for number, raw in enumerate(servers, 1)])
    if not isinstance(servers or {}, dict):
        raise ConfigError(f"{path}: {dialect.wrappers[0]} must be an object, with each server under its name.")
    return (servers or {}) | {name: raw for name, raw in more.items() if name not in (servers or {})}


def _name(raw: Any, number: int) -> str:
    name = at(raw, "name") or at(raw, "uses")
    return name if isinstance(name, str) else f"server-{number}"


def _is_excluded(document: dict[str, Any], name: str) -> bool:
    """A fingerprint leaves out the files of these servers. For stored approvals' sake, no other key counts."""
    allowed = at(document, "mcp.allowed")
    return name in as_list(at(document, "mcp.excluded")) or (isinstance(allowed, list) and name not in allowed)


def _is_entry(raw: Any) -> bool:
    return isinstance(raw, dict) and any(key in raw for key in ("command", *KEYS["url"]))


def _with_timeout(raw: Any, shared: dict[str, Any]) -> Any:
    if not isinstance(raw, dict) or not isinstance(own := raw.get("timeout", {}), dict):
        return raw
    return raw | {"timeout": shared | own}


def _inputs(document: dict[str, Any]) -> dict[str, dict[str, Any]]:
    declared = as_list(document.get("inputs") or at(document, "mcp.inputs"))
    return {str(each.get("id")): each for each in declared if isinstance(each, dict)}
