"""Where logins are kept."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Awaitable
from pathlib import Path
from typing import Any

from .._files import data_folder, draft_of, when_free, write_whole
from ..errors import ConfigError
from ..transports.targets import StrPath

# What this process holds. A forked child holds none of it, so each entry has the process id.
_held: dict[tuple[int, str], Any] = {}


class Store(ABC):
    """Keeps a JSON text for each key. Keys are short and safe as file names; the texts are secret.

    The methods may be called from any thread. With `AsyncClient` they may be async.
    """

    _locks = _held

    @abstractmethod
    def load(self, key: str) -> str | Awaitable[str | None] | None:
        """The text, or None if there is none."""

    @abstractmethod
    def save(self, key: str, text: str) -> Awaitable[None] | None:
        """Replace the text, whole or not at all."""

    @abstractmethod
    def delete(self, key: str) -> Awaitable[None] | None:
        """Forget the text for a key, if there is one."""

    def try_lock(self, name: str) -> bool | Awaitable[bool]:
        """Take a lock if it is free, without waiting. A store that processes share must override this and `unlock`."""
        mine = object()
        return self._locks.setdefault((os.getpid(), name), mine) is mine

    def unlock(self, name: str) -> Awaitable[None] | None:
        """Give up a lock that `try_lock` took."""
        del self._locks[os.getpid(), name]
        return None

    def describe(self, key: str) -> str:
        """Where a text is, for error messages."""
        return f"{type(self).__name__}[{key!r}]"


class MemoryStore(Store):
    """Keeps logins for as long as it lives. A pickled copy is empty: a refresh token can be used only once."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._locks = {}

    def load(self, key: str) -> str | None:
        return self._texts.get(key)

    def save(self, key: str, text: str) -> None:
        self._texts[key] = text

    def delete(self, key: str) -> None:
        self._texts.pop(key, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class FileStore(Store):
    """A file for each server, which only the user can read. By default in the user's own data folder."""

    def __init__(self, folder: StrPath | None = None) -> None:
        self.folder = Path(data_folder() / "logins" if folder is None else folder).expanduser().absolute()
        if os.path.isfile(self.folder):
            raise ConfigError(f"{self.folder} is a file, and a FileStore needs a folder.")

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.json"

    def load(self, key: str) -> str | None:
        text, draft = _read(self._path(key)), _read(draft_of(self._path(key)))
        # A process that was killed before it could rename its draft has left the only good refresh token there.
        return draft if _is_whole(draft) and (text is None or _is_whole(text)) else text

    def save(self, key: str, text: str) -> None:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        path = self._path(key)
        if _is_whole(_read(draft_of(path))):
            when_free(draft_of(path).replace, path)
        write_whole(path, text)

    def delete(self, key: str) -> None:
        when_free(draft_of(self._path(key)).unlink, missing_ok=True)
        when_free(self._path(key).unlink, missing_ok=True)

    def try_lock(self, name: str) -> bool:
        from filelock import FileLock, Timeout

        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        lock = FileLock(self.folder / f"{name}.lock", mode=0o600, thread_local=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return False
        _held[os.getpid(), str(self.folder / name)] = lock
        return True

    def unlock(self, name: str) -> None:
        _held.pop((os.getpid(), str(self.folder / name))).release()

    def describe(self, key: str) -> str:
        return str(self._path(key))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FileStore) and self.folder == other.folder

    def __hash__(self) -> int:
        return hash(self.folder)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.folder)!r})"


def _read(path: Path) -> str | None:
    try:
        # Bytes that are not text come out as damage, which is reported with the file's name.
        return when_free(path.read_text, "utf-8-sig", errors="surrogateescape")
    except FileNotFoundError:
        return None


def _is_whole(text: str | None) -> bool:
    try:
        return isinstance(json.loads(text or ""), dict)
    except ValueError:
        return False
