"""Tells whether a started server is still what its configuration file describes."""

import os

from msgspec.structs import asdict

from ..config import ConfigEntry, ServerSetup, read_config
from ..errors import ConfigError
from .records import Origin, Record, digest

_POLICIES = ("allowedMcpServers", "deniedMcpServers")


def origin_of(entry: ConfigEntry, setup: ServerSetup, key: bytes) -> Origin:
    return Origin(
        file=str(entry.path),
        dialect=entry._source.dialect.name,
        entry=entry.name,
        written=_written(entry, key),
        resolved=_resolved(setup.target, key),
    )


def _written(entry: ConfigEntry, key: bytes) -> str:
    restrictions = entry._restrictions
    policies = [each[name] for each in restrictions._settings.values() for name in _POLICIES if name in each]
    return digest(key, entry._fields and asdict(entry._fields), restrictions.denied_tools(entry.name), policies)


def _resolved(target: object, key: bytes) -> str:
    return digest(key, {name: value for name, value in vars(target).items() if name != "hidden"})


def change_of(record: Record, key: bytes) -> str | None:
    """What has changed, as a clause. Raises ConfigError if the file cannot be read, which says nothing either way."""
    if (origin := record.origin) is None:
        return None
    try:
        entry = read_config(origin.file, dialect=origin.dialect, project=record.folder).entries.get(origin.entry)
    except ConfigError:
        if os.path.exists(origin.file):
            raise
        entry = None
    if entry is None or entry._fields is None or entry.is_disabled or _written(entry, key) != origin.written:
        return f"its configuration in {origin.file} has changed"
    try:
        target = entry._target(entry._fields, entry._expander())
    except ValueError:  # only `start` needs the variables and the inputs
        return None
    if _resolved(target, key) != origin.resolved:
        return f"a variable or a file that its configuration in {origin.file} uses has changed"
    return None
