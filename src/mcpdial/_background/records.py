"""The files of a started server. Its record outlasts its process, so that later commands know that the state is gone.

Two locks guard them. The process holds `lock` for its whole life, and `start` and `stop` take `turn`.
"""

import hmac
import json
import os
import shlex
import time
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

import msgspec

from .._files import data_folder, decode_stored, when_free, write_whole
from ..errors import ConfigError, TransportError

FORMAT_VERSION = 1


class StateLostError(TransportError):
    """A started server no longer has what earlier commands left in it."""


class Origin(msgspec.Struct, kw_only=True):
    """The entry of a configuration file that a server was started from."""

    file: str
    dialect: str
    entry: str
    written: str
    """The digest of the entry as it is written."""
    resolved: str
    """And with its variables filled in."""


class Record(msgspec.Struct, kw_only=True):
    """It holds no secret: `target` is masked, and the digests are keyed."""

    name: str
    target: str
    folder: str
    """Where it was started."""
    settings: str
    """The digest of all that it was started with."""
    origin: Origin | None = None
    options: dict[str, Any] = {}
    """The defaults of the commands that use it."""
    idle: float
    started_at: float
    pid: int | None = None
    address: str | int | None = None
    """A socket's path, or a port on loopback. None until it is ready."""
    protocol_version: str | None = None
    ended: str | None = None
    """Why, in sentences. None if it was killed."""

    def summary(self) -> dict[str, Any]:
        started_at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.started_at))
        about = {"name": self.name, "target": self.target, "file": self.origin and self.origin.file, "pid": self.pid}
        return about | {"protocolVersion": self.protocol_version, "startedAt": started_at, "idleSeconds": self.idle}

    def lost(self, why: str | None = None) -> StateLostError:
        """The first line of `why` is a clause, and the rest are details."""
        cause, _, details = (why or self.ended or "its process has died").partition("\n")
        name = shlex.quote(self.name)
        has_own_name = self.name == "demo" or (self.origin is not None and self.origin.entry == self.name)
        again = name if has_own_name else f"SERVER --as {name}"
        # With a stderr it is the end of a process, and not an outage that a task's poll would wait out.
        error = StateLostError(f"The state of {self.name!r} is gone: {cause.rstrip('.')}.", stderr="")
        advice = f"To begin afresh, run `mcpdial start {again}`, or `mcpdial stop {name}` to forget it."
        return error.with_hint(advice).with_details(details)


def folder() -> Path:
    return data_folder() / "started"


class Files:
    """Those of one name. Any text can be a name, so they are called by its hash."""

    def __init__(self, stem: Path) -> None:
        self.stem = stem
        self.record, self.key, self.socket, self.lock, self.turn, self.log, self.old_log = (
            stem.with_suffix(each) for each in (".json", ".key", ".sock", ".lock", ".turn", ".log", ".log.1")
        )

    @classmethod
    def of(cls, name: str) -> Self:
        return cls(folder() / sha256(name.encode(errors="surrogatepass")).hexdigest()[:16])

    @classmethod
    def all(cls) -> list[Self]:
        return [cls(path.with_suffix("")) for path in folder().glob("*.json")]

    def load(self) -> Record | None:
        if not os.path.exists(self.record):
            return None
        try:
            return decode_stored(when_free(self.record.read_bytes), FORMAT_VERSION, Record)
        except FileNotFoundError:
            return None
        except ValueError as problem:
            advice = "It was left as it is. Move it away."
            raise ConfigError(f"{self.record}, the record of a started server, {problem}. {advice}") from None

    def save(self, record: Record) -> None:
        write_whole(self.record, json.dumps({"version": FORMAT_VERSION} | msgspec.to_builtins(record), indent=2))

    def read_key(self) -> bytes | None:
        """There is one only while the process lives, or if it was killed."""
        try:
            return when_free(self.key.read_bytes)
        except FileNotFoundError:
            return None

    def is_running(self) -> bool:
        from filelock import FileLock, Timeout

        try:
            # Another command may hold it for a moment, to ask the same.
            with FileLock(self.lock, mode=0o600).acquire(timeout=0.05, poll_interval=0.01):
                return False
        except Timeout:
            return True

    def read_log(self) -> str:
        paths = filter(os.path.exists, (self.old_log, self.log))
        return "".join(path.read_text("utf-8", "replace") for path in paths)


def names() -> list[str]:
    return [record.name for files in Files.all() if (record := files.load())]


def remove(*paths: Path) -> None:
    for path in paths:
        when_free(path.unlink, missing_ok=True)


def digest(key: bytes, *values: object) -> str:
    """Keyed, so that a password cannot be guessed from it."""
    return hmac.new(key, json.dumps(values, sort_keys=True, default=str).encode(), "sha256").hexdigest()
