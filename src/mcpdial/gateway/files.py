"""The upstreams that a configuration file gives, as that file changes."""

import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

from .._logs import logger
from ..config.approvals import Approvals
from ..config.files import ConfigFile
from ..config.restrictions import Restrictions
from ..config.setup import ServerSetup
from ..config.text import read_bytes, to_text
from ..config.variables import InputHandler
from ..errors import ConfigError, McpError
from ..transports.targets import Http, Stdio
from .loops import serves_file


class FollowedFile:
    """Any thread may use it.

    `read` reads the file again. `names` has the file's name for each upstream, unless all of its servers are wanted.
    `adjust` adds to what an entry says.
    """

    def __init__(
        self,
        config: ConfigFile,
        read: Callable[[], ConfigFile],
        names: Mapping[str, str] | None = None,
        *,
        adjust: Callable[[ServerSetup], ServerSetup] = lambda setup: setup,
        on_input: InputHandler | None = None,
    ) -> None:
        self.path, self._read, self._names, self._adjust, self._on_input = config.path, read, names, adjust, on_input
        self.servers: dict[str, Any] = {}
        """Replaced and never changed. A server stays the same object for as long as its entry means the same."""
        self.known: frozenset[str] = frozenset(names or ())
        """Each name that it has had, also of entries that are disabled or left out."""
        self._setups: dict[str, ServerSetup] = {}
        # Whoever named a project's file has vouched for it as it was then, and not for what a pull brings.
        self._first = config.fingerprint if config._source.is_project else None
        self._lock = threading.Lock()
        self._take(config, is_first=True)
        if not self.servers and names is None:
            logger.warning("%s has no servers for the gateway, so far.", self.path)
        self._seen = self._stamps()
        # A file that has just been saved may have been saved again since it was read.
        is_new = any(each and each[0] > time.time_ns() - 5e9 for each in self._seen)
        self._taken = None if is_new else self._seen

    def _stamps(self) -> list[Any]:
        return [_stamp(path) for path in self._watched]

    def poll(self, *, waits: bool = True) -> None:
        """If it `waits`, a change counts once two polls in a row have seen it, as the file may be half written."""
        with self._lock:
            earlier, self._seen = self._seen, self._stamps()
            if self._seen == self._taken or (waits and self._seen != earlier):
                return
            self._taken = self._seen
            config = None
            try:
                self._check(config := self._read())
                if self._stamps() != self._seen:  # a save has gone on meanwhile, which a later poll takes up
                    return
                self._take(config, is_first=False)
            except McpError as error:
                logger.warning("The gateway keeps its servers as they were. %s", error)
            if config is not None and (rules := _restrictions_of(config)) and rules.problem is None:
                self._restrict(rules)

    def _restrict(self, rules: Restrictions) -> None:
        """They hold also for a server that is kept as it was, since its entry is broken or waits for an approval."""
        servers, setups = dict(self.servers), dict(self._setups)
        for name, setup in self._setups.items():
            own = self._names[name] if self._names else name
            if why := _why_forbidden(rules, own, setup):
                logger.warning("The gateway stops %r all the same: %s.", name, why)
                del servers[name], setups[name]
            elif more := [each for each in rules.denied_tools(own) if each not in setup.deny]:
                deny = [*setup.deny, *more]
                servers[name], setups[name] = replace(servers[name], deny=deny), replace(setup, deny=deny)
        self.servers, self._setups = servers, setups

    def _check(self, config: ConfigFile) -> None:
        if config.error is not None:
            raise config.error
        if self._setups and not config.entries and not to_text(read_bytes(self.path), self.path).strip():
            raise ConfigError(f"{self.path} is empty.")
        if config.needs_approval or (self._first is not None and config.fingerprint != self._first):
            Approvals().check(config)

    def _take(self, config: ConfigFile, *, is_first: bool) -> None:
        servers: dict[str, Any] = {}
        setups: dict[str, ServerSetup] = {}
        for name, own in ({each: each for each in config.entries} if self._names is None else self._names).items():
            is_needed = is_first and self._names is not None
            entry = config.entry(own) if is_needed else config.entries.get(own)
            if entry is None or (entry.is_disabled and not is_needed):
                continue
            setup = None
            try:
                setup = entry.resolve(self._on_input)
                if not serves_file(setup, self.path, own if self._names else None):
                    servers[name] = self.servers[name] if setup == self._setups.get(name) else self._adjust(setup)
                    setups[name] = setup
            except McpError as error:
                if is_needed:
                    raise
                if name in self._setups:
                    logger.warning("The gateway keeps %r as it was. %s", name, error)
                    servers[name], setups[name] = self.servers[name], self._setups[name]
                elif setup is None:
                    servers[name] = entry  # the hub says what is wrong with it
                else:
                    logger.warning("The gateway leaves out %r. %s", name, error)
        self.servers, self._setups, self.known = servers, setups, self.known.union(config.entries)
        rules = found.paths if (found := _restrictions_of(config)) else []
        approvals = [Approvals().path] if config.needs_approval or self._first else []
        self._watched = [self.path, *approvals, *rules, *config._source.contents]


def _restrictions_of(config: ConfigFile) -> Restrictions | None:
    return next((entry._restrictions for entry in config.entries.values()), None)


def _why_forbidden(rules: Restrictions, name: str, setup: ServerSetup) -> str | None:
    try:
        rules.check(name, cast(Stdio | Http, setup.target))
    except ValueError as error:
        return str(error)
    return rules.why_off(name)


def _stamp(path: Path) -> tuple[int, ...] | None:
    with suppress(OSError):
        return (found := os.stat(path)).st_mtime_ns, found.st_ctime_ns, found.st_size, found.st_ino
    return None


class Sources(NamedTuple):
    """Upstreams that are given as they are, and files that have more."""

    servers: Mapping[str, Any]
    files: list[FollowedFile]
