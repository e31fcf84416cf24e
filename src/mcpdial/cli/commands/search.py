import logging

import click

from ... import Hub, HubTool, McpError, ServerSetup, ServerStatus
from ..._logs import logger
from ..configs import config_files, states_of
from ..failures import message_of
from ..layout import catalogue
from ..options import OUTPUT, TLS, Options, with_options
from ..output import Styled, counted, eprint, first_sentence, one_line, show_json, status
from ..schemas import Schema, signature
from ..targets import adjusted

PATIENCE = 20.0


@with_options("config", *TLS, "timeout", *OUTPUT)
@click.argument("words", nargs=-1, required=True)
@click.option("-n", "--count", type=click.IntRange(1), default=10, metavar="N", help="Show so many. Default: 10.")
@click.option("--fresh", is_flag=True, help="Ask every server again.")
def command(options: Options, words: tuple[str, ...], count: int, fresh: bool) -> int:
    """Search the tools of all configured servers, best match first.

    The first search starts each server, and waits 20 s for it. Later ones use the lists that it stored. It exits with
    1 if nothing matches.

    \b
    Examples:
      mcpdial search take a screenshot
      mcpdial search pull requests --json | jq -r '.tools[0].server'
    """
    setups, skipped = _servers(options)
    status([(f"Searching {counted(len(setups), 'server')}...", "dim")])
    logger.addFilter(_is_not_from_hub)
    with Hub(setups, lazy=True, patience=options.timeout or PATIENCE) as hub:
        if fresh:
            hub.list_tools(fresh=True)
        tools = hub.search_tools(" ".join(words), count)
        skipped |= {name: _problem(each) for name, each in hub.status().items() if each.state not in ("idle", "ready")}
        status()
        if options.json:
            problems = [{"server": name, "problem": problem} for name, problem in skipped.items()]
            show_json({"tools": list(map(_to_dict, tools)), "skipped": problems})
        else:
            catalogue(list(map(_row, tools)), ["SERVER AND TOOL", "DESCRIPTION"])
            for name, problem in skipped.items():
                eprint([(f"{one_line(name)} was not searched: ", "yellow"), (problem.partition("\n")[0], "")])
            if not tools:
                eprint("No tool matches." if setups else "No server is ready. See `mcpdial servers` and `mcpdial add`.")
    return 0 if tools else 1


def _servers(options: Options) -> tuple[dict[str, ServerSetup], dict[str, str]]:
    """Those that other commands would reach by their names, and why any other is left out."""
    files = config_files(options.config)
    setups, skipped = {}, {str(file.path): str(file.error) for file in files if file.error}
    for entry, state in states_of(files, options.config):
        if state not in ("shadowed", "disabled"):
            try:
                setups[entry.name] = adjusted(entry.resolve(), options, is_login_optional=True)
            except McpError as error:
                skipped[entry.name] = message_of(error)
    return setups, skipped


def _is_not_from_hub(record: logging.LogRecord) -> bool:
    """Its warnings of servers that it goes without are for programs. The command names those itself."""
    return not str(record.msg).startswith("The hub ")


def _problem(health: ServerStatus) -> str:
    if not health.error:
        return "It is still starting. To wait longer, raise --timeout."
    return message_of(health.error).replace("--connect-timeout", "--timeout")  # the only one that this command has


def _to_dict(tool: HubTool) -> dict[str, object]:
    return tool.to_wire() | {"name": tool.own_name, "server": tool.server}


def _row(tool: HubTool) -> list[Styled]:
    call = [(one_line(tool.server) + " ", "green"), *signature(tool.own_name, Schema(tool.input_schema))]
    return [call, first_sentence(tool.description or tool.title or "")]
