"""One server of a configuration file, and the step from that to a target."""

import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, cast

from .._logs import logger
from .._secrets import Secrets
from ..client.options import ClientOptions
from ..errors import ConfigError, printable
from ..transports.targets import Http, Stdio
from . import masking
from .dialects import PLAIN
from .fields import EntryFields, has_target, is_switched_off, read_fields
from .folders import absolute
from .restrictions import Restrictions
from .setup import ServerSetup
from .source import SourceFile
from .variables import Expander, InputHandler


class ConfigEntry:
    """A server as its file describes it, with no variable filled in."""

    def __init__(
        self, name: str, raw: Any, source: SourceFile, restrictions: Restrictions, *, is_excluded: bool = False
    ) -> None:
        self.name = name
        self.path: Path = source.path
        self.problem: str | None = restrictions.problem
        """Why the entry cannot be used, if it is broken."""
        self.disabled_reason: str | None = restrictions.why_off(name)
        """Why it is disabled, unless the entry itself says so."""
        self._source, self._restrictions = source, restrictions
        self._fields: EntryFields | None = None
        self._is_off_in_file = is_excluded
        try:
            self._is_off_in_file |= is_switched_off(raw)
            if isinstance(raw, dict) and not has_target(raw, source.dialect) and source.dialect.is_extension(name, raw):
                self.disabled_reason = "it is an extension that only its host can start"
            else:
                self._fields = read_fields(raw, source.dialect)
        except ValueError as error:
            self.problem = str(error)
        self.is_disabled = self._is_off_in_file or self.disabled_reason is not None

    @property
    def transport(self) -> str | None:
        """What the file says: "stdio", "http" or "sse". None if the entry is broken."""
        return self._fields.transport if self._fields else None

    @property
    def display(self) -> str:
        """The command line or URL on one line, with secrets masked, fit for a terminal. Empty if it is broken."""
        return masking.display(self._fields) if self._fields else ""

    def __repr__(self) -> str:
        return f"<ConfigEntry {self.name!r}: {self.problem or self.display or self.disabled_reason}>"

    def resolve(self, on_input: InputHandler | None = None) -> ServerSetup:
        """Fill in the variables. Raises ConfigError if the entry is disabled, broken, unapproved or lacks a value."""
        where, fields = f"The server {self.name!r}", self._fields
        where += "" if self._source.is_dict else f" in {self.path}"
        if self.is_disabled:
            raise ConfigError(f"{where} is disabled{f': {self.disabled_reason}' if self.disabled_reason else ''}.")
        if fields is None or self.problem:
            raise ConfigError(f"{where} cannot be used: {self.problem}.")
        if self._source.check_approval is not None:
            self._source.check_approval()
        expand = self._expander(on_input)
        try:
            target = self._target(fields, expand)
            self._restrictions.check(self.name, target)
        except ValueError as error:
            cause = Secrets(expand.secrets).mask(str(error))
            raise ConfigError(f"{where} cannot be used: {printable(cause).rstrip('.')}.") from None
        if fields.has_vague_timeout:
            logger.warning("%s has a timeout, which is ignored: hosts differ on its unit.", where)
        for key in fields.unapplied + self._restrictions.unapplied(self.name):
            logger.warning("%s may be restricted by %r, which mcpdial does not apply.", where, key[:40])
        options = cast(ClientOptions, dict(fields.timeouts))
        deny = fields.deny + self._restrictions.denied_tools(self.name)
        return ServerSetup(masking.mask_target(target, expand.secrets), options, fields.allow, deny)

    def _expander(self, on_input: InputHandler | None = None) -> Expander:
        return Expander(self._source, on_input, is_process=self.transport == "stdio")

    def _target(self, fields: EntryFields, expand: Expander) -> Stdio | Http:
        return self._stdio(fields, expand) if fields.transport == "stdio" else _http(fields, expand)

    def _stdio(self, fields: EntryFields, expand: Expander) -> Stdio:
        source = self._source
        env = {name: os.environ[name] for name in fields.passed_variables if name in os.environ}
        env |= {name: expand.variable(name) for name in fields.needed_variables if name not in fields.env}
        if fields.env_file:
            env |= source.read_env_file(expand(fields.env_file))
        expand.own = dict(env)
        env |= {name: expand(value) for name, value in fields.env.items() if value is not None}
        unset = {name: None for name, value in fields.env.items() if value is None}
        env = {name: value for name, value in env.items() if name not in unset}
        expand.own, expand.kept = env, () if source.dialect.expands else env
        usual = source.folder if source.is_project or source.dialect.runs_in_project else None
        cwd = source.locate(expand(fields.cwd)) if fields.cwd else usual
        command, *args = map(expand, self._words(fields, expand))
        return Stdio(os.path.expanduser(command), *args, env=env | unset, cwd=cwd)

    def _words(self, fields: EntryFields, expand: Expander) -> list[str]:
        source, words = self._source, fields.words
        if source.dialect.splits_command and len(words) == 1 and not os.path.exists(source.locate(expand(words[0]))):
            return shlex.split(words[0].replace("\\", "\\\\")) or words
        return words

    def _read_includes(self) -> list[Path]:
        """Read the files that `resolve` would, as far as their names are known without asking."""
        # Not `is_disabled`: a switch in another file must not change a fingerprint.
        if self._fields is None or self._is_off_in_file:
            return []
        expand, env_file = Expander(self._source), self._fields.env_file or ""
        names = [name for text in (*self._fields.texts(), env_file) for name in expand.files_in(text)]
        if any("$" in text for text in self._fields.texts()):
            names += self._source.variable_files()
        with suppress(ValueError):
            names += [expand(env_file)] if env_file else []
        for name in names:
            with suppress(ValueError):
                self._source.read_included(name)
        return [self._source.locate(name) for name in names]


def entry_of(name: str, raw: Mapping[str, Any]) -> ConfigEntry:
    """An entry that a program gives as a dict. It reads as one in a file in the current folder would."""
    here = absolute(".")
    source = SourceFile(here / "mcp.json", PLAIN, here, is_dict=True)
    return ConfigEntry(name, _as_parsed(name, raw), source, Restrictions({}, source.path, PLAIN, here))


def _as_parsed(name: str, value: Any) -> Any:
    """A copy, in the types that a file gives. Anything else would be passed over, and it may be a credential."""
    if isinstance(value, Mapping):
        return {str(key): _as_parsed(name, each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_as_parsed(name, each) for each in value]
    if isinstance(value, str | int | float | Decimal | None):
        return Decimal(str(value)) if isinstance(value, float) else value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise ConfigError(
        f"The entry of {name!r} holds a {type(value).__name__}, which a configuration file could not. "
        "Give credentials and handlers as the server's options."
    )


def _http(fields: EntryFields, expand: Expander) -> Http:
    expand.own = fields.url_env
    url = expand(fields.url)
    if not url.strip().lower().startswith(("http://", "https://")):
        raise ValueError("its url must start with http:// or https://")
    return Http(url, {name: expand(value) for name, value in fields.headers.items()})
