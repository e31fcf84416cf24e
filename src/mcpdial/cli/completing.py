"""What the shell offers on Tab. A failure offers nothing, and says nothing."""

import logging
from collections.abc import Callable
from contextlib import suppress

import click

from .. import Client, McpError
from .options import Options
from .server import find_server, is_name

TIMEOUT = 5.0


def _servers(ctx: click.Context, _: click.Parameter, start: str) -> list[str]:
    from .configs import config_files

    logging.disable()
    names = ["demo"]
    with suppress(McpError, OSError):
        names += [name for file in config_files(ctx.params.get("config")) for name in file.entries]
    return _safe_matches(names, start)


server_argument = click.argument("server", shell_complete=_servers)


def names_of(kind: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Asks only a server that has a name. Tab never runs a command line or visits a URL that is still being typed."""

    def complete(ctx: click.Context, _: click.Parameter, start: str) -> list[str]:
        logging.disable()
        with suppress(McpError, OSError):
            if is_name(text := ctx.params["server"]):
                server = find_server(text, Options(config=ctx.params.get("config")), may_ask=False)
                with Client(server.target, timeout=TIMEOUT, connect_timeout=TIMEOUT) as client:
                    if kind == "resources":
                        return _safe_matches([each.uri for each in client.list_resources()], start)
                    listed = server.tools(client) if kind == "tools" else client.list_prompts()
                    return _safe_matches([each.name for each in listed], start)
        return []

    return complete


def _safe_matches(names: list[str], start: str) -> list[str]:
    """The shell puts a name on the command line unquoted, so it must be one that means nothing there."""
    plain = (name for name in dict.fromkeys(names) if all(each.isalnum() or each in "_-./:@+" for each in name))
    return [name for name in plain if name.startswith(start) and not name.startswith("-")]
