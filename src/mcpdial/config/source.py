"""The file that entries came from, and the other files that they pull in."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import ConfigError
from .dialects import Dialect
from .envfile import read_env
from .folders import expand_path
from .text import read_bytes, to_text

MAX_INCLUDED_BYTES = 1 << 20


class SourceFile:
    """Where entries came from. Included files are read once and kept, so the approved bytes are the ones used."""

    def __init__(
        self,
        path: Path,
        dialect: Dialect,
        folder: Path,
        is_project: bool = False,
        inputs: dict[str, dict[str, Any]] | None = None,
        *,
        is_dict: bool = False,
    ) -> None:
        self.path, self.dialect, self.is_project, self.inputs = path, dialect, is_project, inputs or {}
        self.folder = folder
        """What `${workspaceFolder}` and relative paths refer to."""
        self.is_dict = is_dict
        """The program gave the entry, and there is no file."""
        self.check_approval: Callable[[], None] | None = None
        self.contents: dict[Path, bytes | str] = {}
        """The contents of each file, or why there are none."""
        self.is_sealed = False

    def read_included(self, name: str) -> str:
        path = self.locate(name)
        if path not in self.contents:
            if self.is_sealed:
                raise ValueError(f"{path} is not among the files that an approval covers")
            try:
                # Opening a pipe or a device could wait for ever.
                content = read_bytes(path, MAX_INCLUDED_BYTES) if path.is_file() else f"{path} is not a file"
            except (ConfigError, OSError) as error:
                content = str(error)
            self.contents[path] = content
        if isinstance(data := self.contents[path], str):
            raise ValueError(data)
        return to_text(data, path)

    def read_env_file(self, name: str) -> dict[str, str]:
        return read_env(self.read_included(name), self.dialect.env_comment)

    def variable_files(self) -> list[str]:
        """The host's env files for variables, if they exist or did when they were read."""
        folders = {"project": self.folder, "beside": self.path.parent}
        paths = (expand_path(each, **folders) for each in self.dialect.variable_files)
        return [str(path) for path in paths if path in self.contents or (not self.is_sealed and os.path.isfile(path))]

    def locate(self, name: str) -> Path:
        return self.folder / os.path.expanduser(name)
