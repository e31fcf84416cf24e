import click

from ... import Client, McpError, ServerError
from ..completing import names_of, server_argument
from ..failures import suggestion
from ..observing import show_progress
from ..options import ALL, Options, output_option, with_options
from ..results import emit_result
from ..server import find_server


@with_options(*ALL)
@server_argument
@click.argument("uri", shell_complete=names_of("resources"))
@output_option
def command(options: Options, server: str, uri: str, output: str | None) -> None:
    """Read a resource.

    A pipe gets its text or bytes exactly.

    \b
    Examples:
      mcpdial read demo demo://readme
      mcpdial read demo demo://squares/12
      mcpdial read https://example.com/mcp file:///logo.png -o logo.png
    """
    with find_server(server, options).connect() as client:
        try:
            result = client.read_resource(uri, on_progress=show_progress)
        except ServerError as error:
            if hint := _nearest(client, uri):
                error.add_note(hint)
            raise
        emit_result(result, output, is_json=options.json)


def _nearest(client: Client, uri: str) -> str:
    try:
        known = [each.uri for each in client.list_resources(max_time=5)]
    except McpError:
        return ""
    # Any two URIs of one server are much alike.
    return "" if uri in known else suggestion(uri, known, likeness=0.85).strip()
