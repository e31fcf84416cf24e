"""From the SERVER arguments of `gateway` to its upstreams."""

import os
import re
from dataclasses import replace
from pathlib import PurePath
from typing import Any
from urllib.parse import urlsplit

from .. import ConfigError, Http, ServerSetup, Stdio, read_config
from ..auth import OAuth
from .options import Options
from .server import SelectedServer, adjusted, configured, find_server, is_name

_LABELLED = re.compile(r"([^=:/\s]+)=(.+)", re.DOTALL)
_RUNNERS = re.compile(r"-.*|npx|bunx?|pnpm|dlx|exec|node|deno|uvx?|tool|pipx|run|py|python[\d.]*|env|cmd|/c|.*=.*")


def upstreams_of(arguments: tuple[str, ...], options: Options, *, may_log_in: bool) -> dict[str, Any]:
    options = replace(options, header=tuple(map(_expanded, options.header)))
    if len(arguments) != 1:
        for flag in [name for name in ("header", "env", "cert", "key") if getattr(options, name)]:
            raise ConfigError(f"--{flag} is for one SERVER. To give several their own, put them in a --config file.")

    def setup(server: SelectedServer, of: ServerSetup | None = None) -> ServerSetup:
        if isinstance(server.target, Http) and isinstance(server.target.auth, OAuth):
            server.target.auth = replace(server.target.auth, interactive=may_log_in)
        return ServerSetup(server.target, server.options, *((of.allow, of.deny) if of else ()))

    def of_entry(resolved: ServerSetup) -> ServerSetup:
        return setup(adjusted(configured(resolved), options), resolved)

    if not arguments:
        entries = read_config(options.config or "").entries
        return {name: of_entry(each.resolve()) for name, each in entries.items() if not each.is_disabled}
    found: dict[str, Any] = {}
    for argument in arguments:
        label, text = pair.groups() if (pair := _LABELLED.fullmatch(argument)) else (None, argument)
        server = find_server(text, options, may_ask=False)
        name = label or (text if is_name(text) else _name_for(server.target))
        if is_name(text) and text != "demo":
            from .configs import find_entry

            found[name] = of_entry(find_entry(text, options.config, may_ask=False).resolve())
        else:
            found[name] = setup(server)
    return found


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
        labels = (urlsplit(target.url).hostname or "").split(".")
        return "server" if re.fullmatch(r"\d+|.*:.*", labels[-1]) else labels[-2:][0]
    words = [PurePath(re.sub(r"(?<=.)@.*", "", word)).stem for word in (target.command, *target.args[:3])]
    program = next((word for word in words if not _RUNNERS.fullmatch(word)), "")
    return re.sub(r"^(mcp[-_])?(server[-_])?|[-_]mcp([-_]server)?$", "", target.secrets().mask(program)) or "server"
