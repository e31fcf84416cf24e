"""Which project files the user has approved. A file that was merely found is someone else's command line."""

import json
import os
from pathlib import Path
from typing import Literal

from .._files import data_folder, decode_stored, write_whole
from ..errors import ConfigError
from ..transports.targets import StrPath
from .files import ConfigFile
from .folders import absolute
from .text import read_bytes

FORMAT_VERSION = 1
LOCK_WAIT = 10.0


class Approvals:
    """The path and fingerprint of each approved file, kept by default in the user's data folder."""

    def __init__(self, path: StrPath | None = None) -> None:
        self.path: Path = absolute(path or data_folder() / "approvals.json")

    def state(self, config: ConfigFile) -> Literal["approved", "changed", "new"]:
        """Whether the file is "new", "approved", or "changed" since it was approved."""
        approved = self._load().get(str(config.path))
        return "new" if approved is None else "approved" if approved == config.fingerprint else "changed"

    def check(self, config: ConfigFile) -> None:
        """Raise ConfigError unless the file is approved as it was read."""
        if (state := self.state(config)) != "approved":
            changed = "or a file that it pulls in has changed since its approval"
            problem = "is not approved" if state == "new" else changed
            raise ConfigError(f"{config.path} {problem}. Read it, and if you trust it, run `mcpdial trust` on it.")

    def approve(self, config: ConfigFile) -> None:
        """Approve the bytes that were read, whatever is on disk by now."""
        if config.error is not None:
            raise ConfigError(f"A file that cannot be read cannot be approved. {config.error}")
        self._set(config.path, config.fingerprint)

    def revoke(self, path: StrPath) -> bool:
        """Says whether there was an approval."""
        return self._set(absolute(path), None)

    def _load(self) -> dict[str, str]:
        if not os.path.lexists(self.path):
            return {}
        data = read_bytes(self.path)
        try:
            return decode_stored(data, FORMAT_VERSION, dict[str, str], "files")
        except ValueError as problem:
            advice = "It was left as it is. Move it away, and approve your files again."
            raise ConfigError(f"{self.path} {problem}. {advice}") from None

    def _set(self, path: Path, fingerprint: str | None) -> bool:
        from filelock import FileLock

        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(f"{self.path}.lock", timeout=LOCK_WAIT, mode=0o600):
                files = self._load()
                before = files.pop(str(path), None)
                if fingerprint is not None:
                    files[str(path)] = fingerprint
                write_whole(self.path, json.dumps({"version": FORMAT_VERSION, "files": files}, indent=2))
        except OSError as error:  # the lock's timeout is one too
            raise ConfigError(f"{self.path} cannot be written: {error}") from None
        return before is not None
