"""From the SERVER arguments of `gateway` to its upstreams."""

import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath
from urllib.parse import urlsplit

from .. import ConfigError, ConfigFile, Http, ServerSetup, Stdio, read_config
from ..gateway.files import FollowedFile, Sources
from ..gateway.loops import LEADS_BACK
from .configs import config_files, find_entry
from .options import Options
from .targets import adjusted, check_options, direct_target, is_name

_LABELLED = re.compile(r"([^=:/\s]+)=(.+)", re.DOTALL)
_RUNNERS = re.compile(
    r"-[ymuqP]|--yes|npx|bunx?|pnpm|dlx|exec|node|deno|uvx?|tool|pipx|run|py|python[\d.]*|env|cmd|/c|.*=.*"
)


def upstreams_of(arguments: tuple[str, ...], options: Options, *, may_log_in: bool) -> Sources:
    """With no arguments, all of the --config file."""
    options = options._replace(header=tuple(map(_expanded, options.header)))
    flags = [name for name in ("header", "env", "cert", "key") if getattr(options, name)]
    if flags and len(arguments) != 1:
        raise ConfigError(f"--{flags[0]} is for one SERVER. To give several their own, put them in a --config file.")

    def adjust(setup: ServerSetup) -> ServerSetup:
        if len(arguments) == 1:
            check_options(options, is_http=isinstance(setup.target, Http))
        setup = adjusted(setup, options)
        if isinstance(setup.target, Http):
            from ..auth import OAuth  # which loads aiohttp

            if isinstance(setup.target.auth, OAuth):
                setup.target.auth = replace(setup.target.auth, interactive=may_log_in)
        return setup

    def follow(config: ConfigFile, names: dict[str, str] | None) -> FollowedFile:
        return FollowedFile(config, partial(_read_again, config.path, options.config), names, adjust=adjust)

    def follow_named(name: str, own: str) -> FollowedFile:
        """A host's file may have this very gateway under that name. Then the next file's server is meant."""
        first = find_entry(own, options.config, may_ask=False)
        for config in [each for each in config_files(options.config) if own in each.entries]:
            if (file := follow(config, {name: own})).servers:
                return file
        raise ConfigError(f"{LEADS_BACK.format(own)} In {first.path}, give it a URL, a command or another name.")

    if not arguments:
        return Sources({}, [follow(read_config(options.config or ""), None)])
    servers: dict[str, ServerSetup] = {}
    files, taken = [], set[str]()
    for argument in arguments:
        label, text = pair.groups() if (pair := _LABELLED.fullmatch(argument)) else (None, argument)
        target = direct_target(text, options.config)
        name = label or (text if target is None or is_name(text) else _name_for(target))
        if name in taken:
            raise ConfigError(f"Two servers would be called {name!r}. Give each a name of its own, as NAME=SERVER.")
        taken.add(name)
        if target is None:
            files.append(follow_named(name, text))
        else:
            servers[name] = adjust(ServerSetup(target))
    return Sources(servers, files)


def _read_again(path: Path, named: str | None) -> ConfigFile:
    """As it was found at first, which decides its dialect and whether it needs an approval."""
    return next((each for each in config_files(named) if each.path == path), None) or read_config(path)


def _expanded(header: str) -> str:
    """Hosts start a command with no shell, and mcp-remote's users write `Authorization:${TOKEN}`."""

    def value(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise ConfigError(f"--header names the variable {found[1]!r}, which is not set.")
        return os.environ[found[1]]

    return re.sub(r"\$\{(\w+)\}", value, header)


def _name_for(target: Stdio | Http) -> str:
    """The domain, or the program. It goes into tools' names, so it is never from a path, a query or a flag's value."""
    if isinstance(target, Http):
        labels = ((url := urlsplit(target.url)).hostname or "").split(".")
        is_address = re.fullmatch(r"\d+|.*:.*|localhost", labels[-1])
        return f"server{url.port or ''}" if is_address else labels[-2:][0]
    words = [PurePath(re.sub(r"(?<=.)@.*", "", word)).stem for word in (target.command, *target.args)]
    program = next((word for word in words if not _RUNNERS.fullmatch(word)), "")
    return re.sub(r"^-.*|^(mcp[-_])?(server[-_])?|[-_]mcp([-_]server)?$", "", program) or "server"
