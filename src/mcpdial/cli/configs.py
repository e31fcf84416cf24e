"""Servers that have a name in a configuration file, and the approval of a project's file."""

import os
from collections.abc import Iterator
from pathlib import Path

from .. import Approvals, ConfigEntry, ConfigError, ConfigFile, ServerSetup, find_configs, read_config
from .._background.records import Files
from .failures import suggestion
from .forms import ask_for_input, choose
from .output import eprint, one_line


def config_files(named: str | None) -> list[ConfigFile]:
    return [read_config(named)] if named is not None else find_configs()


def find_entry(name: str, named: str | None, *, may_ask: bool) -> ConfigEntry:
    files = config_files(named)
    for number, file in enumerate(files):
        if name not in file.entries:
            continue
        # A file that cannot be read may define the name too, and mean quite another server by it.
        if error := next((each.error for each in files[:number] if each.error), None):
            raise ConfigError(f"{error}\nMend it, or pass --config {file.path} for the {name!r} that is there.")
        entry = file.entries[name]
        if may_ask and not (entry.is_disabled or entry.problem) and lacks_approval(file):
            show_servers(file)
            if user_agrees():
                Approvals().approve(file)
        return entry
    if os.path.exists(Files.of(name).record):
        raise ConfigError(
            f"{name!r} is a started server, which this command does not use. "
            "Give its URL, its command line, or the name that a configuration file has for it."
        )
    # Only the start is shown: the rest of a command line or a URL may hold a secret.
    start = name.partition(" ")[0].partition("?")[0].rpartition("@")[2]
    hint = suggestion(name, ["demo", *(each for file in files for each in file.entries)]) or (
        " `mcpdial servers` lists those that have a name.\n"
        "A URL starts with http:// or https://, and a command line with stdio:, as in 'stdio:python server.py'."
    )
    errors = "".join(f"\n{file.error}" for file in files if file.error)
    raise ConfigError(f"There is no server {start!r}{f' in {named}' if named else ''}.{hint}{errors}")


def find_setup(name: str, named: str | None, *, may_ask: bool) -> tuple[ConfigEntry, ServerSetup]:
    entry = find_entry(name, named, may_ask=may_ask)
    return entry, entry.resolve(ask_for_input if may_ask else None)


def states_of(files: list[ConfigFile], named: str | None) -> Iterator[tuple[ConfigEntry, str]]:
    taken = set() if named else {"demo"}
    for file in files:
        is_unapproved = bool(file.entries) and lacks_approval(file)
        for name, entry in file.entries.items():
            states = {
                "shadowed": name in taken,
                "disabled": entry.is_disabled,
                "broken": entry.problem,
                "unapproved": is_unapproved,
            }
            yield entry, next((each for each in states if states[each]), "configured")
            taken.add(name)


def lacks_approval(file: ConfigFile) -> bool:
    return file.needs_approval and Approvals().state(file) != "approved"


def show_servers(file: ConfigFile) -> None:
    eprint([(short_path(file.path), "bold"), (" lets mcpdial run or reach:", "")])
    for name, entry in file.entries.items():
        note = " (disabled)" if entry.is_disabled else ""
        shown = entry.display or (f"broken, as {entry.problem}" if entry.problem else entry.disabled_reason or "")
        eprint([(f"  {one_line(name)}{note}: ", "cyan"), (shown, "")])
    for path in file.included:
        eprint(f"  It also reads {short_path(path)}")
    eprint([("Read the file itself: a value that is masked here can change what runs.", "yellow")])


def user_agrees() -> bool:
    try:
        return choose("Approve it?", "no", "yes") == "yes"
    except EOFError:
        return False


def short_path(path: Path) -> str:
    for base, prefix in ((Path.cwd(), "."), (Path.home(), "~")):
        if path.is_relative_to(base) and base != base.parent:
            return f"{prefix}/{path.relative_to(base).as_posix()}"
    return str(path)
