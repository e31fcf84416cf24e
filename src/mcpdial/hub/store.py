"""The lists of a lazy server, kept in a file from one run to the next."""

import asyncio
import json
import os
import re
import shutil
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from .._files import write_whole
from .._logs import logger
from .._runtime.cancellation import LastingTask
from .._secrets import SECRET_NAME, Secrets, url_secrets
from .._wire import methods
from .._wire.codec import Json, decode, dump, plain
from .._wire.headers import purpose
from .._wire.methods import Method
from ..client.options import ClientSettings
from ..config.text import read_bytes
from ..errors import ConfigError
from ..transports.stdio.launch import environment
from ..transports.targets import Http, Stdio
from ..types._value import TYPES
from .lists import OTHER_LISTS, HubList, Lists

FORMAT_VERSION = 1
DAY = 86_400
MAX_AGE = 7 * DAY  # since the server last confirmed them
MAX_FILE_BYTES = 64 << 20
LOCK_WAIT = 2.0

_LISTINGS = {each.name: each for each in (methods.DISCOVER, methods.LIST_TOOLS, *OTHER_LISTS)}
_PROGRAM_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".jar", ".rb", ".php", ".sh", ".dll")
# These differ from one terminal to the next, and say nothing about the server.
_VOLATILE = ("TERM", "_", "OLDPWD", "SHLVL")
_FILE_NAME = re.compile(r"[0-9a-f]{64}\.(json|new)")


def default_folder() -> Path:
    from platformdirs import user_cache_path

    return user_cache_path("mcpdial", appauthor=False) / "lists"


def fingerprint(target: Stdio | Http, settings: ClientSettings) -> str:
    """A hash of all that is known to shape a server's lists."""
    server: list[Any]
    if isinstance(target, Http):
        server = [target.url, target.headers, target.proxy, str(target.cert), type(target.auth).__name__]
    else:
        env = {
            name: value for name, value in environment(target).items() if name in target.env or name not in _VOLATILE
        }
        cwd = os.path.abspath(os.path.expanduser(target.cwd or "."))
        program = shutil.which(target.command, path=env.get("PATH")) or os.path.expanduser(target.command)
        programs = [program, *(each for each in target.args if each.endswith(_PROGRAM_SUFFIXES))]
        server = [target.command, target.args, env, cwd, [_version_of(Path(cwd, each)) for each in programs]]
    roots = settings.roots if isinstance(settings.roots, list) else None
    client = [settings.protocol_version, settings.client_info, sorted(settings.offers), settings.check_capabilities]
    whole = [FORMAT_VERSION, server, client, roots, plain(settings.extensions)]
    return sha256(json.dumps(whole, sort_keys=True).encode()).hexdigest()


def _version_of(path: Path) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        return (stat := path.stat()).st_mtime_ns, stat.st_size
    return None


def _has_account(target: Stdio | Http) -> bool:
    if not isinstance(target, Http):
        return False
    has_header = any(purpose(name) == "credential" for name in target.headers)
    return bool(target.auth or target.cert or has_header or target.hidden or url_secrets(target.url))


class ListStore:
    """One server's file. It holds the lists as the server gave them, so names and patterns may change."""

    def __init__(self, folder: Path, target: Stdio | Http, settings: ClientSettings, lists: Lists) -> None:
        self._target, self._settings, self._relabel = target, settings, lists.relabel
        self._path = folder / f"{fingerprint(target, settings)}.json"
        self.protocol_version: str | None = None
        self.changes = 0
        """Counts the times that a list has taken another's place."""
        self._lists: dict[str, HubList] = {}
        self._saved: dict[str, list[Json]] = {}
        self._checked_at = self._saved_at = 0.0
        self._is_due = False
        self._writer: asyncio.Task[None] | None = None
        try:
            self._load()
        except (OSError, ConfigError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            if not isinstance(error, FileNotFoundError):
                logger.info("%s is not used, and the server will be asked: %r", self._path, error)

    def _load(self) -> None:
        saved_at, stored = self._path.stat().st_mtime, decode(read_bytes(self._path, MAX_FILE_BYTES))
        if stored["version"] != FORMAT_VERSION:
            raise ValueError("it has another format version")
        lists = {}
        for name, wires in stored["lists"].items():
            kind = TYPES[_LISTINGS[name].type or "DiscoverResult"]
            lists[name] = self._relabel(_LISTINGS[name], [dict(kind.from_dict(each)._wire) for each in wires])[1]
        self._lists, self._saved, self.protocol_version = lists, stored["lists"], str(stored["protocolVersion"])
        self._checked_at = self._saved_at = saved_at

    def get(self, listing: Method) -> HubList | None:
        return self._lists.get(listing.name) if abs(time.time() - self._checked_at) < MAX_AGE else None

    def put(self, listing: Method, wires: list[Json], version: str, secrets: Secrets, *, is_public: bool) -> None:
        """Keep a list that the server has just given, unless it may be one person's. The old one goes either way."""
        name, now, frame = listing.name, time.time(), dump(wires)
        if abs(now - self._checked_at) >= MAX_AGE:
            self._lists, self._saved = {}, {}
        self.protocol_version, self._checked_at = version, now
        before, saved = self._lists.pop(name, None), self._saved.pop(name, None)
        # Resources are a person's data rather than the server's code, wherever it runs.
        is_personal = _has_account(self._target) or (listing is methods.LIST_RESOURCES and wires)
        if is_public or not is_personal:
            self._lists[name] = self._relabel(listing, decode(frame))[1]
            if self._shows_secret(frame.decode(), secrets):
                logger.info("%s: %s quotes a value of its configuration, so it is not stored.", self._target, name)
            else:
                self._saved[name] = decode(frame)
        self.changes += before is not None and before != self._lists.get(name)
        if saved != self._saved.get(name) or (self._saved and abs(now - self._saved_at) > DAY):
            self._is_due, self._saved_at = True, now
            if self._writer is None or self._writer.done():
                self._writer = LastingTask(self._save())

    def _shows_secret(self, text: str, secrets: Secrets) -> bool:
        env = environment(self._target) if isinstance(self._target, Stdio) else {}
        inherited = [value for name, value in env.items() if re.search(rf"{SECRET_NAME}(?![A-Za-z])", name)]
        return Secrets(inherited, secrets).mask(text) != text

    async def _save(self) -> None:
        while self._is_due:
            self._is_due = False
            stored = {"version": FORMAT_VERSION, "protocolVersion": self.protocol_version, "lists": self._saved}
            try:
                await asyncio.to_thread(self._write, dump(stored).decode())
            except (OSError, RuntimeError) as error:  # the latter while Python exits
                logger.warning("%s: its lists cannot be stored, so the next run will start it: %s", self._target, error)

    def _write(self, text: str) -> None:
        from filelock import FileLock

        if fingerprint(self._target, self._settings) != self._path.stem:
            return  # the program, its folder or its environment has changed since the hub was given it
        folder = self._path.parent
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(folder / "lists.lock", timeout=LOCK_WAIT, mode=0o600):
            write_whole(self._path, text)
            for each in folder.iterdir():
                with suppress(OSError):
                    if _FILE_NAME.fullmatch(each.name) and each.stat().st_mtime < time.time() - MAX_AGE:
                        each.unlink()

    async def flush(self) -> None:
        if self._writer is not None:
            await asyncio.wait([self._writer], timeout=2 * LOCK_WAIT)
