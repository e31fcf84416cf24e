"""From the SERVER argument and the shared options to an entry for a configuration file."""

import os
import re
from typing import Any

from .. import ConfigEntry, ConfigError, Http, Stdio
from .._logs import logger
from ..config.entries import entry_of
from ..config.writing import Written, write_entry
from .configs import find_entry
from .options import Options
from .output import can_ask
from .targets import check_options, direct_target, parse_headers

OPTIONS = ("config", "header", "env", "timeout", "connect_timeout", "json")


def written_for(host: str, name: str, text: str, options: Options) -> Written:
    """Warns of whatever the host cannot be told."""
    if re.search("[\ud800-\udfff]", "".join([name, text, *options.env, *options.header])):
        raise ConfigError("The entry is not UTF-8 text.")
    entry = _entry(name, text, options)
    if fields := entry._fields:
        check_options(options, is_http=fields.transport != "stdio")
        added = parse_headers(options.header)
        kept = {key: value for key, value in fields.headers.items() if key.lower() not in map(str.lower, added)}
        fields.headers = kept | added
        # NAME alone is written as a reference, which keeps the value out of the file.
        pairs = (each.partition("=") for each in options.env)
        fields.env |= Stdio("-", env={key: value if equals else f"${{{key}}}" for key, equals, value in pairs}).env
        fields.timeouts |= {key: value for key in ("timeout", "connect_timeout") if (value := getattr(options, key))}
    written = write_entry(entry, name, host)
    for note in written.notes:
        logger.warning("%s", note)
    return written


def _entry(name: str, text: str, options: Options) -> ConfigEntry:
    if re.match(r"\s*https?://.*\$\{", text, re.IGNORECASE):  # with a variable for its port, say, it is no URL yet
        return entry_of(name, {"url": text.strip()})
    if (target := direct_target(text, options.config)) is None:
        entry = find_entry(text, options.config, may_ask=can_ask())
        if check := entry._source.check_approval:  # or a copy would run what nobody has approved
            check()
        return entry
    if isinstance(target, Http):
        return entry_of(name, {"url": target.url})
    raw: dict[str, Any] = {"command": target.command, "args": target.args}
    paths = [target.command] * bool(os.path.dirname(target.command)) + [each.rpartition("=")[2] for each in target.args]
    if any(not os.path.isabs(each) and os.path.exists(each) for each in paths):
        raw["cwd"] = os.getcwd()  # or it would work only in this folder
    return entry_of(name, raw)
