from contextlib import suppress
from functools import partial

import click

from ... import Client, ConfigError, ServerError, Stdio, Task
from ..._logs import logger
from ..._wire.versions import is_stateless
from ..answers import Answers
from ..arguments import GivenArguments
from ..calls import finish_call
from ..completing import argument_options, names_of, server_argument
from ..options import ALL, ANSWERS, Options, output_option, with_options
from ..output import status
from ..schemas import Schema
from ..server import SelectedServer, call_options, find_server


@with_options(*ALL, *ANSWERS)
@server_argument
@click.argument("tool", shell_complete=names_of("tools"))
@argument_options
@output_option
@click.option("--detach", is_flag=True, help="Print the id of its task, for `mcpdial task`, and do not wait.")
@click.option("--no-validate", is_flag=True, help="Check neither the name, the arguments nor the result.")
def command(
    options: Options,
    server: str,
    tool: str,
    pairs: tuple[str, ...],
    files: tuple[str, ...],
    whole: str | None,
    output: str | None,
    detach: bool,
    no_validate: bool,
) -> None:
    """Call a tool.

    NAME=VALUE takes its type from the tool's schema, and NAME:=JSON is sent as it is written. Give an array as JSON,
    or repeat its name.

    \b
    Examples:
      mcpdial call demo add a=2 b=3
      mcpdial call demo count --file text=README.md --json
      echo '{"a": 2, "b": 3}' | mcpdial call demo add --args -
      mcpdial call https://example.com/mcp chart 'points:=[1, 2]' -o chart.png
    """
    given = GivenArguments(pairs, files, whole)
    found = find_server(server, options)
    found.check_allowed(tool)
    found.options["validate_output"] = found.options["check_capabilities"] = not no_validate
    if detach:  # or its task could not ask what `task result` is there to answer
        found.answers = found.answers or Answers((), is_json=options.json)
    with found.connect() as client:
        if detach:
            _check_task_survives(found, client)
        schema = _schema_if_any(client, tool) if no_validate else found.tool(client, tool).input_schema
        arguments = given.fit(tool, Schema(schema), validate=not no_validate)
        status([(f"Calling {tool}...", "dim")])
        call = partial(client.start_task if detach else client.call_tool, tool, arguments, **call_options(options))
        outcome = finish_call(tool, call, output, is_json=options.json, validate=not no_validate)
        if isinstance(outcome, Task):
            found.tasks[outcome.task_id] = outcome
        elif detach:
            logger.warning("The server made no task, so that is the result itself.")


def _check_task_survives(server: SelectedServer, client: Client) -> None:
    is_kept = server.client is not None or server.is_started
    if not is_kept and (isinstance(server.target, Stdio) or not is_stateless(client.protocol_version)):
        holder = "process" if isinstance(server.target, Stdio) else "session"
        raise ConfigError(
            f"A task would end with the server's {holder}, when this command does, so the tool was not called. "
            "Leave out --detach, or use `mcpdial start` or `mcpdial shell`."
        )


def _schema_if_any(client: Client, name: str) -> object:
    with suppress(ServerError):
        return next((each.input_schema for each in client.list_tools() if each.name == name), None)
    return None
