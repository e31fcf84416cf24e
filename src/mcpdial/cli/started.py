"""When a name stands for a server that `mcpdial start` keeps."""

import os
from pathlib import Path
from typing import cast

from .. import ClientOptions, ConfigError, Stdio
from .._background.records import Files, Record
from .options import TLS, Options


def file_with(name: str, config: str | None) -> Path | None:
    """The configuration file that gives this name its meaning here."""
    if name == "demo" and config is None:
        return None
    from .configs import config_files

    return next((file.path for file in config_files(config) if name in file.entries), None)


def is_from(record: Record, file: Path) -> bool:
    """Whether it was started from that file's entry of its own name."""
    origin = record.origin
    return bool(origin and origin.entry == record.name and os.path.realpath(origin.file) == os.path.realpath(file))


def find_started(name: str, options: Options) -> tuple[Stdio, ClientOptions] | None:
    if (record := (files := Files.of(name)).load()) is None:
        return None
    if (file := file_with(name, options.config)) and not is_from(record, file):
        if options.config is not None:
            return None
        raise ConfigError(
            f"{name!r} was started as {record.target}, but here it is also a server in {file}. "
            f"For that one, pass --config with that file, or run `mcpdial stop` on the other."
        )
    for option in ("header", "env", "protocol_version", *TLS):
        if (given := getattr(options, option)) and given != record.protocol_version:
            raise ConfigError(f"--{option.replace('_', '-')} goes on `mcpdial start`, and {name!r} is started already.")
    from .._background.target import Started

    # In the server's own version, so that a command sees what it would see without the gateway.
    own = record.options | {"protocol_version": record.protocol_version, "restart": False}
    return Started(files, record), cast(ClientOptions, own)
