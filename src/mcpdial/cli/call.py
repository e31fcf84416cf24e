import json
from typing import Any

import click

from .. import Client
from ._server import target


@click.command()
@click.argument("server")
@click.argument("tool")
@click.argument("pairs", metavar="[NAME=VALUE]...", nargs=-1)
def call(server: str, tool: str, pairs: tuple[str, ...]) -> None:
    """Call a tool. Each value takes its type from the tool's schema."""
    if malformed := [pair for pair in pairs if "=" not in pair]:
        raise click.UsageError(f"{malformed[0]!r} is not NAME=VALUE.")
    with Client(target(server)) as client:
        schemas = {each.name: each.input_schema.get("properties", {}) for each in client.list_tools()}
        texts = dict(pair.split("=", 1) for pair in pairs)
        arguments = {name: _typed(text, schemas.get(tool, {}).get(name, {})) for name, text in texts.items()}
        click.echo(client.call_tool(tool, arguments).raise_for_error().text)


def _typed(text: str, schema: Any) -> Any:
    try:
        return text if schema.get("type") == "string" else json.loads(text)
    except ValueError:
        return text
