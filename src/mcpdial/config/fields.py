"""One entry in any host's spelling, read into one shape. Nothing is expanded yet."""

import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

from msgspec import Struct

from .dialects import ALLOW_KEYS, DENY_KEYS, KEYS, RESTRICTING_KEY, TIMEOUTS, TRANSPORTS, Dialect, at
from .text import check_backslashes


class EntryFields(Struct):
    """An entry's settings, under the same names for every host."""

    transport: str
    words: list[str] = []
    """The command and its arguments."""
    cwd: str | None = None
    env: dict[str, str | None] = {}
    env_file: str | None = None
    passed_variables: list[str] = []
    needed_variables: list[str] = []
    url: str = ""
    url_env: dict[str, str] = {}
    headers: dict[str, str] = {}
    timeouts: dict[str, float] = {}
    has_vague_timeout: bool = False
    allow: list[str] | None = None
    deny: list[str] = []
    unapplied: list[str] = []
    """Keys that seem to restrict something, and are not understood."""

    __repr__ = object.__repr__  # its values may be secrets

    def texts(self) -> list[str]:
        return [each for each in (*self.words, self.cwd, *self.env.values(), self.url, *self.headers.values()) if each]


def is_switched_off(raw: Any) -> bool:
    return isinstance(raw, dict) and (_switch(raw, "disabled") is True or _switch(raw, "enabled") is False)


def has_target(raw: dict[str, Any], dialect: Dialect) -> bool:
    return any(_EntryReader(raw, dialect).find(each)[1] is not None for each in ("command", "url"))


def _switch(raw: dict[str, Any], key: str) -> bool | None:
    if raw.get(key) is None:
        return None
    if (word := str(raw[key]).lower()) not in ("true", "false", "1", "0"):
        raise ValueError(f"{key} must be true or false")
    return word in ("true", "1")


def read_fields(raw: Any, dialect: Dialect) -> EntryFields:
    """Raises ValueError, with the cause. No message quotes a value, which may be a secret."""
    if not isinstance(raw, dict):
        raise ValueError("it must be an object with a command or a url")
    for key in ("transport", "command"):  # newer Cline and older Zed files nest these settings
        if isinstance(inner := raw.get(key), dict):
            raw = raw | {key: inner.get("path")} | inner
    entry = _EntryReader(raw, dialect)
    fields = EntryFields(_transport(entry, dialect))
    _read_tools(fields, raw, entry, dialect)
    if fields.transport == "stdio":
        command = entry.list("command") if isinstance(entry.find("command")[1], list) else [entry.text("command") or ""]
        fields.words = [*(command or ()), *(entry.list("args") or ())]
        fields.cwd, fields.env_file, fields.env = entry.text("cwd"), entry.text("envFile"), entry.table("env")
        fields.passed_variables = entry.list("env_vars", member="name") or []
        fields.needed_variables = entry.list("needs") or []
    else:
        fields.url = entry.text("url") or ""
        fields.url_env = {name: value for name, value in entry.table("url_env").items() if value is not None}
        headers = entry.table("headers")
        if token := entry.text("token"):
            headers.setdefault("Authorization", f"Bearer {token}")
        headers |= {name: f"${{env:{key}}}" for name, key in entry.table("env_http_headers").items() if key}
        if token := entry.text("bearer_token_env_var"):
            headers["Authorization"] = f"Bearer ${{env:{token}}}"
        fields.headers = {name: value for name, value in headers.items() if value is not None}
    key, timeout = entry.find("timeout")
    if timeout is not None and not isinstance(timeout, dict):
        if dialect.timeout_unit is None:
            fields.has_vague_timeout = True
        elif (seconds := entry.number(key) * dialect.timeout_unit) >= dialect.least_timeout:
            fields.timeouts[dialect.timeout_option] = seconds
    for key, (option, unit) in TIMEOUTS.items():
        if at(raw, key) is not None:
            fields.timeouts[option] = entry.number(key) * unit
    return fields


def _read_tools(fields: EntryFields, raw: dict[str, Any], entry: "_EntryReader", dialect: Dialect) -> None:
    lists = {key: entry.list(key) for key in ALLOW_KEYS}
    # For some hosts `tools` is something else, such as a table of settings.
    if isinstance(tools := raw.get("tools"), str):
        lists["tools"] = tools.replace(",", " ").split()
    elif isinstance(tools, list) and all(isinstance(each, str) for each in tools):
        lists["tools"] = tools
    if given := [each for each in lists.values() if each or (each is not None and not dialect.empty_allows_all)]:
        named = dict.fromkeys(tool for each in given for tool in each)
        fields.allow = [tool for tool in named if all(tool in each or "*" in each for each in given)]
    fields.deny = [tool for key in DENY_KEYS for tool in entry.list(key) or ()]
    others = (key for key, value in raw.items() if value and key not in (*lists, *DENY_KEYS))
    fields.unapplied = list(filter(RESTRICTING_KEY.match, others))


def _transport(entry: "_EntryReader", dialect: Dialect) -> str:
    has_command, (url_key, url) = bool(entry.find("command")[1]), entry.find("url")
    if not (spelled := entry.text("type")):
        if has_command and url:
            raise ValueError('it has both a command and a url. Remove one, or say which to use with "type"')
        if not (has_command or url):
            raise ValueError("it lacks a command or a url")
        return "stdio" if has_command else dialect.url_transport if url_key == "url" else "http"
    if (transport := TRANSPORTS.get(re.sub(r"[-_ ]", "", spelled).lower())) is None:
        raise ValueError(f"its type is {spelled[:40]!r}, and mcpdial speaks stdio, http and sse")
    if not (has_command if transport == "stdio" else url):
        raise ValueError(f"its type is {spelled!r}, but it lacks a {'command' if transport == 'stdio' else 'url'}")
    return transport


class _EntryReader:
    """Looks up an entry's settings by their spellings in a dialect, and checks their types."""

    def __init__(self, raw: dict[str, Any], dialect: Dialect) -> None:
        self._raw = raw
        self._keys = {**KEYS, **dialect.keys}

    def find(self, setting: str) -> tuple[str, Any]:
        spelled = ((key, at(self._raw, key)) for key in self._keys.get(setting, (setting,)))
        return next((pair for pair in spelled if pair[1] is not None), (setting, None))

    def text(self, setting: str) -> str | None:
        key, value = self.find(setting)
        return None if value is None else _text(value, key)

    def number(self, key: str) -> float:
        with suppress(ValueError):
            if (number := float(str(at(self._raw, key)))) > 0:
                return number
        raise ValueError(f"{key} must be a positive number")

    def table(self, setting: str) -> dict[str, str | None]:
        key, value = self.find(setting)
        if not isinstance(value or {}, dict):
            raise ValueError(f"{key} must be an object of names and values")
        items = (value or {}).items()
        return {name: None if each is None else _text(each, f"a value in {key}") for name, each in items}

    def list(self, setting: str, member: str | None = None) -> list[str] | None:
        """With `member`, an item may be an object that has the text under that key."""
        key, value = self.find(setting)
        if value is not None and not isinstance(value, list):
            raise ValueError(f"{key} must be a list, in square brackets")
        return value and [_text((member and at(each, member)) or each, f"an item of {key}") for each in value]


def _text(value: Any, what: str) -> str:
    if isinstance(value, str):
        check_backslashes(value, what)
        return value
    if not isinstance(value, int | Decimal):
        raise ValueError(f"{what} must be text")
    return str(value).lower() if isinstance(value, bool) else str(value)
