"""Writes one server's entry as a host spells it. No variable is looked up, so no secret of the environment gets in."""

import json
import math
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..errors import ConfigError
from .dialects import KEYS, Dialect, named
from .entries import ConfigEntry
from .variables import Expander, _parts

# A reference to a variable, between reading and writing. No command line or header can hold a NUL.
_REFERENCE = re.compile("\0([^\0\1]+)(?:\1([^\0]*))?\0")


class Spelling(NamedTuple):
    """What a host wants beyond its `Dialect`. None stands for what it has no way to say."""

    types: tuple[str | None, str | None, str | None] = (None, None, None)
    """The `type` of stdio, http and sse."""
    urls: tuple[str, str] | None = ("url", "url")
    """The key of an http and of an sse address."""
    variable: str | None = "${%s}"
    has_defaults: bool = False
    """Whether `${NAME:-default}` works."""
    cwd: str | None = None
    allow: str | None = None
    deny: str | None = None
    keys: Mapping[str, str] = {}
    always: Mapping[str, Any] = {}


_TYPED, _ENV = ("stdio", "http", "sse"), "${env:%s}"
_GEMINI = Spelling(urls=("httpUrl", "url"), cwd="cwd", allow="includeTools", deny="excludeTools")
SPELLINGS = {
    "plain": Spelling(has_defaults=True, cwd="cwd", allow="includeTools", deny="excludeTools"),
    "claude-code": Spelling(_TYPED, has_defaults=True),
    "claude-desktop": Spelling(urls=None, variable=None),
    "cursor": Spelling(variable=_ENV),
    "vscode": Spelling(_TYPED, variable=_ENV, cwd="cwd"),
    "windsurf": Spelling(urls=("serverUrl", "serverUrl"), variable=_ENV, deny="disabledTools"),
    "gemini": _GEMINI,
    "gemini-extension": _GEMINI,
    "cline": Spelling(("stdio", "streamableHttp", "sse"), variable=_ENV, cwd="cwd"),
    "codex": Spelling(
        variable=None, cwd="cwd", allow="enabled_tools", deny="disabled_tools", keys={"headers": "http_headers"}
    ),
    "zed": Spelling(variable=None),
    "opencode": Spelling(("local", "remote", "remote"), variable="{env:%s}", keys={"env": "environment"}),
    "copilot": Spelling(("local", "http", "sse"), cwd="cwd", allow="tools", always={"tools": ["*"]}),
    "crush": Spelling(_TYPED, has_defaults=True, allow="enabled_tools", deny="disabled_tools"),
    "roo": Spelling(("stdio", "streamable-http", "sse"), variable=_ENV, cwd="cwd", deny="disabledTools"),
    "kiro": Spelling(deny="disabledTools"),
    "goose": Spelling(
        ("stdio", "streamable_http", "sse"), ("uri", "uri"), None, allow="available_tools", always={"enabled": True}
    ),
    "continue": Spelling(("stdio", "streamable-http", "sse"), variable="${{ secrets.%s }}", cwd="cwd"),
}


class Written(NamedTuple):
    """An entry, a whole file that holds only it, and what the host could not be told."""

    entry: dict[str, Any]
    text: str
    notes: list[str]


def write_entry(entry: ConfigEntry, name: str, host: str) -> Written:
    writer = _Writer(entry, named(host), SPELLINGS[host])
    try:
        raw = writer.entry(name)
    except ValueError as error:
        raise ConfigError(f"The server {entry.name!r} cannot be written for {host}: {error}.") from None
    return Written(raw, _as_file(name, raw, named(host)), list(dict.fromkeys(writer.notes)))


class _Marker(Expander):
    """Fills in what depends on the entry's file, such as its folder, and marks each reference to a variable."""

    def __init__(self, entry: ConfigEntry, notes: list[str]) -> None:
        super().__init__(entry._source, is_process=entry.transport == "stdio")
        self._notes = notes

    def _fill(self, found: re.Match[str]) -> str:
        kind, name = _parts(found.groupdict())
        if kind in ("input", "inputs", "file"):
            variable = re.sub(r"[^A-Z\d]+", "_", name.upper()).strip("_")
            self._notes.append(f"The {kind.removesuffix('s')} {name!r} has become the variable {variable}.")
            return self.variable(variable)
        if found["default"] is not None and name not in (*self._built_in, *self.kept, *self.own):
            if "\0" in (default := self(found["default"])):
                raise ValueError(f"the default of {name} refers to another variable")
            return f"\0{name}\1{default}\0"
        return super()._fill(found)

    def _look_up(self, name: str) -> str:
        return self.variable(name)

    def variable(self, name: str) -> str:
        return self.own.get(name, f"\0{name}\0")


class _Writer:
    """From an entry's fields to a host's keys."""

    def __init__(self, entry: ConfigEntry, dialect: Dialect, spelling: Spelling) -> None:
        self._entry, self._dialect, self._spelling = entry, dialect, spelling
        self.notes: list[str] = []
        self._mark = _Marker(entry, self.notes)
        if entry._fields is None or entry.problem:
            raise ConfigError(f"The server {entry.name!r} cannot be written: {entry.problem or entry.disabled_reason}.")
        self._fields = entry._fields

    def entry(self, name: str) -> dict[str, Any]:
        fields, spelling, host = self._fields, self._spelling, self._dialect.name
        raw: dict[str, Any] = {"name": name} if self._dialect.is_yaml else {}
        if kind := spelling.types[_TYPED.index(fields.transport)]:
            raw["type"] = kind
        raw |= (self._process() if fields.transport == "stdio" else self._address()) | self._timeouts()
        raw |= {key: value for key, value in spelling.always.items() if key not in raw}
        deny = fields.deny + self._entry._restrictions.denied_tools(self._entry.name)
        for key, tools in ((spelling.allow, fields.allow), (spelling.deny, deny or None)):
            if tools is None or (tools == ["*"] and tools is fields.allow):
                continue
            is_plain = host == "plain" or not any("*" in each or "?" in each for each in tools)
            if key and is_plain and (tools or not self._dialect.empty_allows_all):
                raw[key] = tools
            else:
                self.notes.append(f"Its list of tools is left out, so {host} will offer some that are switched off.")
        self.notes += [f"Its setting {key[:40]!r} is left out." for key in fields.unapplied]
        self.notes += ["It is disabled where it comes from, and not here."] * self._entry.is_disabled
        return raw

    def _key(self, setting: str) -> str:
        return self._spelling.keys.get(setting) or self._dialect.keys.get(setting, (setting,))[0]

    def _process(self) -> dict[str, Any]:
        fields, source, mark, host = self._fields, self._entry._source, self._mark, self._dialect.name
        env = {name: mark.variable(name) for name in fields.passed_variables + fields.needed_variables}
        env |= {name: mark(value) for name, value in fields.env.items() if value is not None}
        unset = [name for name, value in fields.env.items() if value is None]
        mark.own, mark.kept = env, () if source.dialect.expands else env
        words = [self._spelled(mark(each)) for each in self._entry._words(fields, mark)]
        if host != "plain":  # a host may start the command with no shell, and take `~` for a folder's name
            words[0] = os.path.expanduser(words[0])
        raw: dict[str, Any] = (
            {"command": words} if host == "opencode" else {self._key("command"): words[0], "args": words[1:]}
        )
        passing = {"codex": "env_vars", "goose": "env_keys"}.get(host)
        passed = [name for name, value in env.items() if passing and value == f"\0{name}\0"]
        settings: dict[str, str | None] = {name: self._spelled(env[name]) for name in env if name not in passed}
        for name in unset:
            if host in ("plain", "vscode"):
                settings[name] = None
            else:
                self.notes.append(f"It unsets {name}, which {host} cannot be told.")
        if settings:
            raw[self._key("env")] = settings
        if passing and passed:
            raw[passing] = passed
        if fields.env_file and host in ("plain", "vscode", "cursor"):
            raw["envFile"] = self._spelled(str(source.locate(mark(fields.env_file))))
        elif fields.env_file:
            self.notes.append(f"Its env file is left out, since {host} has none.")
        if fields.cwd or source.is_project or source.dialect.runs_in_project:
            folder = mark(fields.cwd or "")
            folder = self._spelled(folder if folder.startswith("\0") else str(source.locate(folder)))
            if self._spelling.cwd:
                raw[self._spelling.cwd] = folder
            else:
                self.notes.append(f"It runs in {folder}, which {host} cannot be told. Make its paths absolute.")
        return raw

    def _address(self) -> dict[str, Any]:
        fields, host = self._fields, self._dialect.name
        if self._spelling.urls is None:
            raise ValueError("that file takes only commands. Add a URL in the host's own settings")
        self._mark.own = fields.url_env
        raw: dict[str, Any] = {self._spelling.urls[fields.transport == "sse"]: self._spelled(self._mark(fields.url))}
        for name, value in fields.headers.items():
            marked = self._mark(value)
            whole = re.fullmatch("(Bearer )?\0(\\w+)\0", marked) if host == "codex" else None
            if whole and whole[1] and name.lower() == "authorization":
                raw["bearer_token_env_var"] = whole[2]
            elif whole and not whole[1]:
                raw.setdefault("env_http_headers", {})[name] = whole[2]
            else:
                place = raw.setdefault("requestOptions", {}) if host == "continue" else raw
                place.setdefault(self._spelling.keys.get("headers", KEYS["headers"][0]), {})[name] = self._spelled(
                    marked
                )
        if host == "goose" and (
            used := [each[1] for text in fields.texts() for each in _REFERENCE.finditer(self._mark(text))]
        ):
            raw["env_keys"] = list(dict.fromkeys(used))
        return raw

    def _timeouts(self) -> dict[str, Any]:
        dialect, raw = self._dialect, {}
        for option, seconds in self._fields.timeouts.items():
            if not math.isfinite(seconds):
                raise ValueError(f"its {option} is not a finite number")
            if dialect.name in ("plain", "codex"):
                key = "tool_timeout_sec" if option == "timeout" else "startup_timeout_sec"
                raw[key] = int(seconds) if seconds == int(seconds) else seconds
            elif dialect.timeout_unit and option == dialect.timeout_option:
                raw[self._key("timeout")] = math.ceil(round(seconds / dialect.timeout_unit, 3))
            else:
                self.notes.append(f"Its {option.replace('_', ' ')} is left out, since {dialect.name} has none.")
        return raw

    def _spelled(self, marked: str) -> str:
        host, spelling = self._dialect.name, self._spelling
        is_filled = self._dialect.expands or (host == "goose" and self._fields.transport != "stdio")
        if host == "crush":  # which reads each value as a shell would
            marked = re.sub(r"[$`\\]", r"\\\g<0>", marked)
        elif is_filled and re.search(rf"\$\{{|{self._dialect.variables}", marked):
            self.notes.append(f"A value has text that {host} will take for a variable.")

        def spell(found: re.Match[str]) -> str:
            name, default = found.groups()
            if host == "plain" and not name.isidentifier():  # without its kind, it might be read as text
                name = f"env:{name}"
            if default is not None and spelling.has_defaults:
                return f"${{{name}:-{default}}}"
            if default is not None:
                self.notes.append(f"The default of {name} is left out, since {host} has none.")
            if spelling.variable is None and not (host == "goose" and is_filled):
                self.notes.append(f"Put the value in place of ${{{name}}}: {host} does not fill it in.")
            return (spelling.variable or "${%s}") % name

        return _REFERENCE.sub(spell, marked)


def _as_file(name: str, raw: dict[str, Any], dialect: Dialect) -> str:
    if dialect.name == "codex":
        lines = [f"{_toml_key(key)} = {_toml(value)}" for key, value in raw.items()]
        return "\n".join([f"[{dialect.wrappers[0]}.{_toml_key(name)}]", *lines])
    wrapper = min(dialect.wrappers, key=len)
    document = {wrapper: [raw] if dialect.lists_servers else {name: raw}}
    if not dialect.is_yaml:
        return json.dumps(document, indent=2, ensure_ascii=False)
    import yaml

    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True).rstrip()


def _toml_key(key: str) -> str:
    return key if re.fullmatch(r"[\w-]+", key, re.ASCII) else _toml(key)


def _toml(value: Any) -> str:
    """But for its tables, TOML takes these values as JSON writes them."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_toml_key(key)} = {_toml(each)}" for key, each in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
