"""What a host's settings say of its servers from outside their entries, in the same file or in others.

These only ever take something away, so an approval need not cover them.
"""

import os
import re
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ..errors import ConfigError
from ..transports.targets import Http, Stdio
from .dialects import Dialect, as_list, as_table, at
from .folders import expand_path, project_folders
from .text import parse, read_bytes

_URL_PATTERN = re.compile(r"(?:(?P<scheme>[^:/]+)://)?(?P<host>\[.*?\]|[^:/]+)(?::(?P<port>[^/]+))?(?P<path>/.*)?")


class Restrictions:
    """The rules of a host's settings that switch off servers or tools."""

    def __init__(self, document: dict[str, Any], path: Path, dialect: Dialect, folder: Path) -> None:
        self.problem: str | None = None
        """Set if a file of settings cannot be read, so that no server is known to be allowed."""
        self._path, self._dialect = path, dialect
        self._settings: dict[Path, dict[str, Any]] = {}
        others = [expand_path(each, project=where) for each in dialect.settings for where in project_folders(folder)]
        self.paths = list(dict.fromkeys([*others, path]))
        """The files that count, whether they exist or not."""
        for each in self.paths:
            try:
                if each == path or os.path.isfile(each):
                    settings = document if each == path else parse(read_bytes(each), each)
                    self._settings[each] = settings | project_settings(settings, each, folder)
            except ConfigError as error:
                self.problem = f"the settings that may switch it off cannot be read: {str(error).rstrip('.')}"

    def why_off(self, name: str) -> str | None:
        dialect = self._dialect
        if (
            dialect.replaced_by
            and (managed := expand_path(dialect.replaced_by)) != self._path
            and os.path.isfile(managed)
        ):
            return f"its host runs only the servers in {managed}"
        off_lists = dialect.off_lists + (dialect.project_off_lists if self._path.name in dialect.project_files else ())
        for path, settings in self._settings.items():
            for key in off_lists:
                if name in as_list(at(settings, key)):
                    return f"it is under {key} in {path}"
            for key in dialect.only_lists:
                if isinstance(only := at(settings, key), list) and name not in only:
                    return f"it is not under {key} in {path}"
            if path.name == dialect.switch_file and at(settings.get(name.lower().strip()), "enabled") is False:
                return f"it is switched off in {path}"
            if any(at(rule, "serverName") == name for rule in as_list(settings.get("deniedMcpServers"))):
                return f"it is under deniedMcpServers in {path}"
        return None

    def check(self, name: str, target: Stdio | Http) -> None:
        """Raise ValueError if a rule on commands or URLs forbids the server, now that its variables are filled in."""
        for path, settings in self._settings.items():
            if any(_covers(rule, target) for rule in as_list(settings.get("deniedMcpServers"))):
                raise ValueError(f"it is under deniedMcpServers in {path}")
        exclusive = [path for path, each in self._settings.items() if each.get("allowManagedMcpServersOnly") is True]
        counted = exclusive[:1] or self._settings
        paths = [path for path in counted if self._settings[path].get("allowedMcpServers") is not None]
        rules = [as_table(rule) for path in paths for rule in as_list(self._settings[path]["allowedMcpServers"])]
        # Anyone can choose a name, so names count only while there is no rule on this kind of target.
        if any(("serverUrl" if isinstance(target, Http) else "serverCommand") in rule for rule in rules):
            is_allowed = any(_covers(rule, target) for rule in rules)
        else:
            is_allowed = any(rule.get("serverName") == name for rule in rules)
        if paths and not is_allowed:
            raise ValueError(f"it is not under allowedMcpServers in {paths[0]}")

    def denied_tools(self, name: str) -> list[str]:
        denied = []
        for key, prefix in product(self._dialect.denied_tools, self._dialect.tool_prefixes):
            start = prefix.format(server=re.sub(r"[^A-Za-z0-9_-]", "_", name))
            rules = [rule for each in self._settings.values() for rule in as_list(at(each, key)) if type(rule) is str]
            for rule in rules:
                if rule.startswith(start):
                    denied.append(rule.removeprefix(start))
                elif f"{rule}__" == start and "__" in rule:  # as `mcp__server`
                    denied.append("*")
                elif start.startswith(rule.partition("*")[0]):
                    denied += _rests(rule, start)
        return denied

    def unapplied(self, name: str) -> list[str]:
        """The keys of the file that have rules for this server which only its host can apply."""
        document = self._settings[self._path]
        return [key for key in self._dialect.unapplied if _mentions(at(document, key), name)]


def project_settings(document: dict[str, Any], path: Path, here: Path) -> dict[str, Any]:
    """What ~/.claude.json holds for the nearest project around a folder.

    Only that file: any other must read the same from every folder, since its approval holds for them all.
    """
    listed = as_table(document.get("projects")) if path.name == ".claude.json" else {}
    projects = {Path(folder): settings for folder, settings in listed.items()}
    return next((as_table(projects[folder]) for folder in (here, *here.parents) if folder in projects), {})


def _rests(pattern: str, start: str) -> list[str]:
    """Patterns for what may follow `start` in a name that matches. A `*` may reach into both parts."""
    ends = (end for end in range(1, len(pattern) + 1) if fnmatchcase(start, pattern[:end]))
    return [rest for end in ends if (rest := pattern[end - (pattern[end - 1] == "*") :])]


def _covers(rule: Any, target: Stdio | Http) -> bool:
    if isinstance(target, Stdio):
        words = [os.path.expandvars(word) for word in as_list(at(rule, "serverCommand")) if isinstance(word, str)]
        return bool(words) and [os.path.expanduser(words[0]), *words[1:]] == [target.command, *target.args]
    pattern = at(rule, "serverUrl")
    if not isinstance(pattern, str) or not (found := _URL_PATTERN.fullmatch(os.path.expandvars(pattern))):
        return False
    # Part by part, lest a `*` for a subdomain reach into the path.
    url, host = urlsplit(target.url), found["host"].strip("[]").rstrip(".").lower()
    usual_port = "443" if url.scheme == "https" else "80"
    return (
        fnmatchcase(url.scheme, (found["scheme"] or "*").lower())
        and fnmatchcase((url.hostname or "").rstrip("."), host)
        and fnmatchcase(str(url.port or usual_port), found["port"] or ("*" if "*" in host else usual_port))
        and fnmatchcase((url.path or "/") + (url.query and f"?{url.query}"), found["path"] or "*")
    )


def _mentions(rules: Any, name: str, depth: int = 3) -> bool:
    return depth > 0 and any(
        name in key or (key == "*" and not isinstance(value, dict)) or _mentions(value, name, depth - 1)
        for key, value in as_table(rules).items()
    )
