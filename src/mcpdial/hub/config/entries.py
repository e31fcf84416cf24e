"""One server of a configuration file, and the step from that to a target."""

import io
import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from ..._secrets import Secrets
from ..._session.options import ClientOptions
from ...errors import ConfigError, printable
from ...transports.channel import logger
from ...transports.targets import Http, Stdio
from ..setup import ServerSetup
from . import masking
from .fields import Fields, is_switched_off, read_fields
from .origin import Origin
from .variables import Expander, InputHandler


class ConfigEntry:
    """A server as its file describes it, with no variable filled in."""

    def __init__(self, name: str, raw: Any, origin: Origin, *, is_disabled: bool = False) -> None:
        self.name = name
        self.path: Path = origin.path
        self.is_disabled = is_disabled
        self.problem: str | None = None
        """Why the entry cannot be used, if it is broken."""
        self._origin = origin
        self._fields: Fields | None = None
        try:
            self.is_disabled |= is_switched_off(raw)
            self._fields = read_fields(raw, origin.dialect)
        except ValueError as error:
            self.problem = str(error)

    @property
    def transport(self) -> str | None:
        """What the file says: "stdio", "http" or "sse". None if the entry is broken."""
        return self._fields.transport if self._fields else None

    @property
    def display(self) -> str:
        """The command line or URL on one line, with secrets masked, fit for a terminal. Empty if it is broken."""
        return masking.display(self._fields) if self._fields else ""

    def __repr__(self) -> str:
        return f"<ConfigEntry {self.name!r}: {self.problem or self.display}>"

    def resolve(self, on_input: InputHandler | None = None) -> ServerSetup:
        """Fill in the variables. Raises ConfigError if the entry is disabled, broken, unapproved or lacks a value."""
        where, fields = f"The server {self.name!r} in {self.path}", self._fields
        if self.is_disabled:
            raise ConfigError(f"{where} is disabled.")
        if fields is None:
            raise ConfigError(f"{where} cannot be used: {self.problem}.")
        if self._origin.check_approval is not None:
            self._origin.check_approval()
        expand = Expander(self._origin, on_input)
        try:
            target = self._stdio(fields, expand) if fields.transport == "stdio" else _http(fields, expand)
        except ValueError as error:
            cause = Secrets(expand.secrets).mask(str(error))
            raise ConfigError(f"{where} cannot be used: {printable(cause).rstrip('.')}.") from None
        if fields.has_vague_timeout:
            logger.warning("%s has a timeout, which is ignored: hosts differ on its unit.", where)
        options = cast(ClientOptions, dict(fields.timeouts))
        return ServerSetup(masking.hiding(target, expand.secrets), options, fields.allow, fields.deny)

    def _stdio(self, fields: Fields, expand: Expander) -> Stdio:
        origin = self._origin
        env = {name: os.environ[name] for name in fields.passed_variables if name in os.environ}
        if fields.env_file:
            env |= _read_env(origin.pull(expand(fields.env_file)))
        expand.own = dict(env)
        env |= {name: expand(value) for name, value in fields.env.items() if value is not None}
        unset = {name: None for name, value in fields.env.items() if value is None}
        env = {name: value for name, value in env.items() if name not in unset}
        expand.own, expand.kept = env, () if origin.dialect.expands else env
        cwd = origin.locate(expand(fields.cwd)) if fields.cwd else origin.folder if origin.is_project else None
        words = fields.words
        if origin.dialect.splits_command and len(words) == 1 and not os.path.exists(origin.locate(expand(words[0]))):
            words = shlex.split(words[0].replace("\\", "\\\\")) or words
        command, *args = map(expand, words)
        return Stdio(os.path.expanduser(command), *args, env=env | unset, cwd=cwd)

    def _pull_files(self) -> list[Path]:
        """Read the files that `resolve` would, as far as their names are known without asking."""
        if self._fields is None or self.is_disabled:
            return []
        expand, env_file = Expander(self._origin), self._fields.env_file or ""
        names = [name for text in (*self._fields.texts(), env_file) for name in expand.files_in(text)]
        with suppress(ValueError):
            names += [expand(env_file)] if env_file else []
        for name in names:
            with suppress(ValueError):
                self._origin.pull(name)
        return [self._origin.locate(name) for name in names]


def _http(fields: Fields, expand: Expander) -> Http:
    url = expand(fields.url)
    if not url.strip().lower().startswith(("http://", "https://")):
        raise ValueError("its url must start with http:// or https://")
    return Http(url, {name: expand(value) for name, value in fields.headers.items()})


def _read_env(text: str) -> dict[str, str]:
    from dotenv import dotenv_values

    values = dotenv_values(stream=io.StringIO(text), interpolate=False)
    return {name: value for name, value in values.items() if value is not None}
