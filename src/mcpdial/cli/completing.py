"""What the shell offers on Tab. A failure offers nothing, and says nothing."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from .. import Client, McpError
from .options import Options
from .schemas import Schema, prompt_schema
from .server import SelectedServer, find_server
from .targets import is_name

TIMEOUT = 5.0


def complete_server(ctx: click.Context, _: click.Parameter, start: str) -> list[str]:
    from .._background import records
    from .configs import config_files

    logging.disable()
    names = ["demo"]
    with suppress(McpError, OSError):
        names += [name for file in config_files(ctx.params.get("config")) for name in file.entries]
        names += records.names()
    return _safe_matches(names, start)


server_argument = click.argument("server", shell_complete=complete_server)


def names_of(kind: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Asks only a server that has a name. Tab never runs a command line or visits a URL that is still being typed."""

    def complete(ctx: click.Context, _: click.Parameter, start: str) -> list[str]:
        logging.disable()
        try:
            if (held := ctx.find_object(SelectedServer)) and held.client:
                return _safe_matches(_names(kind, held, held.client, ctx.params), start)
            if is_name(text := ctx.params["server"]):
                server = find_server(text, Options(config=ctx.params.get("config")), may_ask=False)
                with Client(server.target, timeout=TIMEOUT, connect_timeout=TIMEOUT) as client:
                    return _safe_matches(_names(kind, server, client, ctx.params), start)
        except (McpError, OSError):
            pass
        finally:
            logging.disable(logging.NOTSET)
        return []

    return complete


def _names(kind: str, server: SelectedServer, client: Client, given: dict[str, Any]) -> list[str]:
    if kind == "resources":
        return [each.uri for each in client.list_resources(max_time=TIMEOUT)]
    if kind == "prompts" or (kind == "arguments" and "name" in given):
        schemas = {each.name: prompt_schema(each.arguments) for each in client.list_prompts(max_time=TIMEOUT)}
    else:
        tools = client.list_tools(max_time=TIMEOUT)
        schemas = {each.name: Schema(each.input_schema) for each in tools if server.allows(each.name)}
    if kind != "arguments":
        return list(schemas)
    return [f"{name}=" for name in schemas.get(given.get("tool") or given.get("name") or "", Schema({})).properties]


def argument_options(function: Callable[..., int | None]) -> Callable[..., int | None]:
    """The three ways to give arguments, for `GivenArguments`. They come last among a command's arguments."""
    whole = click.option("--args", "whole", metavar="JSON", help="The arguments as a JSON object, or - for stdin.")
    files = click.option(
        "--file", "files", metavar="NAME=PATH", multiple=True, help="Take a value from a file, or - for stdin."
    )
    pairs = click.argument(
        "pairs", metavar="[NAME=VALUE | NAME:=JSON]...", nargs=-1, shell_complete=names_of("arguments")
    )
    return pairs(files(whole(function)))


def _safe_matches(names: list[str], start: str) -> list[str]:
    """The shell puts a name on the command line unquoted, so it must be one that means nothing there."""
    plain = (name for name in dict.fromkeys(names) if all(each.isalnum() or each in "_-./:@+=" for each in name))
    return [name for name in plain if name.startswith(start) and not name.startswith("-")]
