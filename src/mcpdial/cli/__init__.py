"""The command line."""

import sys

import click

from ..errors import AuthError, ConfigError, McpError, RequestTimeoutError, ToolError, TransportError
from .call import call
from .list import list_
from .serve_demo import serve_demo

_EXIT_STATUSES = {ToolError: 1, ConfigError: 2, TransportError: 3, AuthError: 5, RequestTimeoutError: 6, McpError: 4}

commands = click.Group("mcpdial", [list_, call, serve_demo], help="Look at and call MCP servers.")


def main() -> None:
    try:
        commands()
    except McpError as error:
        click.echo(f"mcpdial: {error}", err=True)
        sys.exit(next(status for kind, status in _EXIT_STATUSES.items() if isinstance(error, kind)))
