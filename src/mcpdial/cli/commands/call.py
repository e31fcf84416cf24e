from contextlib import suppress

import click

from ... import Client, OutputValidationError, ServerError, ToolError
from ..arguments import GivenArguments
from ..completing import names_of, server_argument
from ..observing import show_progress
from ..options import ALL, Options, output_option, with_options
from ..output import show_json, status
from ..results import emit_result, masked, parts_of
from ..schemas import Schema
from ..server import find_server


@with_options(*ALL)
@server_argument
@click.argument("tool", shell_complete=names_of("tools"))
@click.argument("pairs", metavar="[NAME=VALUE | NAME:=JSON]...", nargs=-1)
@click.option("--file", "files", metavar="NAME=PATH", multiple=True, help="Take a value from a file, or - for stdin.")
@click.option("--args", "whole", metavar="JSON", help="The arguments as a JSON object, or - for stdin.")
@output_option
@click.option("--no-validate", is_flag=True, help="Check neither the name, the arguments nor the result.")
def command(
    options: Options,
    server: str,
    tool: str,
    pairs: tuple[str, ...],
    files: tuple[str, ...],
    whole: str | None,
    output: str | None,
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
    with found.connect() as client:
        schema = _schema_if_any(client, tool) if no_validate else found.tool(client, tool).input_schema
        arguments = given.fit(tool, Schema(schema), validate=not no_validate)
        status([(f"Calling {tool}...", "dim")])
        try:
            result = client.call_tool(tool, arguments, on_progress=show_progress)
        except OutputValidationError as error:
            if error.result is not None:  # the tool has run, so what it said must not be lost
                emit_result(error.result, output, is_json=options.json)
            raise
        if result.is_error:
            status()
            result = masked(result)
            if options.json:
                show_json(result.to_dict())
            reason = result.text or "\n".join(part.body for part in parts_of(result) if isinstance(part.body, str))
            raise ToolError(f"{tool} failed: {reason or 'it gave no reason.'}", result)
        emit_result(result, output, is_json=options.json)


def _schema_if_any(client: Client, name: str) -> object:
    with suppress(ServerError):
        return next((each.input_schema for each in client.list_tools() if each.name == name), None)
    return None
