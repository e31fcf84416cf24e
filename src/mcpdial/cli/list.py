import click

from .. import Client
from ..errors import printable
from ._server import target


@click.command("list")
@click.argument("server")
def list_(server: str) -> None:
    """List a server's tools."""
    with Client(target(server)) as client:
        for tool in client.list_tools():
            summary = (tool.description or "").strip().partition("\n")[0]
            click.echo(printable(f"{tool.name}\t{summary}"))
